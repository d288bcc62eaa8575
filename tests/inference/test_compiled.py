"""The compiled engine against the Pyro program, and against its own joint distribution."""

import numba
import numpy as np
import pytest
import torch
from pyro import poutine
from scipy import special

import pbnn
from pbnn._compiled import _functions, _simd
from pbnn._compiled._density import blocked
from pbnn.inference._mcmc._compiled._chain import Sampler, _doublings
from pbnn.inference._mcmc._compiled._trajectories import GRADIENT
from pbnn.inference._mcmc._plan import Plan
from tests.cases import LIKELIHOODS, data, fitted
from tests.truths import MOST_Z, z_scores

PRIORS = [
    pbnn.Prior(groups="shared", fan_in=False),
    pbnn.Prior(groups="layer", bias=0.7),
    pbnn.Prior(groups="ard"),
]
NEVER = np.zeros(1, np.uint8)


def pyro_log_joint(program, weights, alpha, beta):
    conditioned = poutine.condition(
        program.pyro_model, data=program.site_values(weights, alpha, beta)
    )
    return poutine.trace(conditioned).get_trace().log_prob_sum()


def compiled_energy(program, weights, alpha, beta):
    """A step of length zero evaluates the density where the chain stands, turned axes and all."""
    sampler = Sampler(program, Plan(1, 0, 0.8, steps=1), weights.detach(), NEVER)
    sampler.state.prior.value[:], sampler.state.noise.value[:] = alpha, beta
    _, potential = sampler.step(np.random.default_rng(0), 0.0, draw_scales=False)
    np.testing.assert_allclose(sampler.weights(), weights.detach(), atol=1e-10)
    gradient, axes = sampler.phase.ends[0, GRADIENT].copy(), sampler.metric.axes
    if len(axes):
        first = gradient[: program.network.layers[0].index.numel()].reshape(-1, len(axes))
        first[:] = first @ np.linalg.inv(axes)
    return potential, gradient[np.argsort(sampler.order)]


def assert_same_density(program):
    generator = torch.Generator().manual_seed(0)
    alpha, beta = (
        scales.starting_at(0.5 + torch.rand(len(scales), generator=generator, dtype=torch.float64))
        for scales in (program.prior.precisions, program.noise)
    )
    values = []
    for _ in range(2):
        weights = program.network.initial(generator).requires_grad_()
        log_joint = pyro_log_joint(program, weights, alpha, beta)
        (expected,) = torch.autograd.grad(-log_joint, weights)
        potential, gradient = compiled_energy(program, weights, alpha, beta)
        np.testing.assert_allclose(gradient, expected, atol=2e-5 * expected.abs().max().item())
        values.append(potential + log_joint.item())
    assert values[0] == pytest.approx(values[1], abs=1e-5 * len(program))  # one constant apart


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("hidden", [[], [7], [11, 2], [5, 6, 3]], ids=str)
@pytest.mark.parametrize("activation", ["tanh", "erf", "sigmoid", "relu"])
def test_density_and_gradient_equal_the_pyro_programs(activation, hidden, likelihood):
    for prior, rows in zip(PRIORS, (13, 96, 205), strict=True):
        model = pbnn.BNN(pbnn.MLP(hidden, activation=activation), LIKELIHOODS[likelihood], prior)
        assert_same_density(model._bind(*data(likelihood, rows)))


@pytest.mark.parametrize(
    ("rows", "columns", "targets", "likelihood"),
    [
        (13_000, 2, 1, pbnn.Gaussian()),
        (40, 150, 1, pbnn.Gaussian()),
        (40, 9, 6, pbnn.Gaussian(shared=True)),
        (40, 1, 3, pbnn.Heteroscedastic()),
        (1, 3, 2, pbnn.StudentT()),
    ],
)
def test_density_at_unusual_shapes(rows, columns, targets, likelihood):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(rows, columns)), rng.normal(size=(rows, targets))
    y[:, -1] = (3 * y[:, -1]).round()  # which gives it a noise floor of its own
    assert_same_density(pbnn.BNN(pbnn.MLP([10]), likelihood)._bind(X, y))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_recorded_log_joint_is_the_pyro_programs(likelihood):
    posterior = fitted("nuts", likelihood)
    belief, lp = posterior._belief, posterior.to_arviz().sample_stats["lp"].to_numpy()
    for at in [(0, 0), (0, 77), (1, 30)]:
        expected = pyro_log_joint(
            belief.program, belief.weights[at], belief.alpha[at], belief.beta[at]
        )
        assert lp[at] == pytest.approx(expected.item(), abs=2e-3)


@pytest.mark.parametrize(
    ("name", "exact", "points"),
    [
        ("tanh", np.tanh, np.linspace(-12, 12, 40_000)),
        ("erf", special.erf, np.linspace(-6, 6, 40_000)),
        ("exp", np.exp, np.linspace(-40, 80, 40_000)),
        ("log", np.log, np.geomspace(1e-6, 1e30, 40_000)),
    ],
)
def test_elementary_functions_are_good_to_float32_rounding(name, exact, points):
    function, load, store = getattr(_functions, name), _simd.load, _simd.store

    @numba.njit
    def apply(values):
        for at in range(0, len(values), 8):
            store(values, at, function(load(values, at)))

    values = points.astype(np.float32)
    expected = exact(values.astype(float))
    values[0] = expected[0] = np.nan
    apply(values)
    np.testing.assert_allclose(values, expected, rtol=4 * np.finfo(np.float32).eps)


def geweke_z_scores(likelihood, plan, damage=lambda sampler: None, iterations=24_000):
    """Alternate transitions with fresh targets: a right sampler then keeps the prior."""
    learnt, rng = pbnn.Learned(0.8, shape=4), np.random.default_rng(0)
    noisy = {"gaussian": pbnn.Gaussian(learnt), "student-t": pbnn.StudentT(noise=learnt)}
    bnn = pbnn.BNN(
        pbnn.MLP([3]),
        noisy.get(likelihood, LIKELIHOODS[likelihood]),
        pbnn.Prior(weight=learnt, bias=learnt),
    )
    X, y = data(likelihood, rows=8)
    program = bnn._bind(X + X[:, :1], y)  # correlated, so that the axes really turn
    family, width = program.family, program.family.width
    sampler = Sampler(program, plan, program.network.initial(torch.Generator()), NEVER)
    state, density = sampler.state, sampler.density
    damage(sampler)
    sampler.step(rng, 0.1, draw_scales=False)
    records = []
    for _ in range(iterations):
        f = torch.from_numpy(density.f.reshape(width, -1)[:, :8].T.astype(float))
        y = family.sample(f, torch.from_numpy(state.noise.value), rng).reshape(8, -1)
        density.y[:] = blocked(y == np.arange(width) if family.coupled else y)
        sampler.step(rng, rng.uniform(0.3, 0.9), draw_scales=True)
        precisions = np.concatenate([state.prior.value, state.noise.value])
        z = state.weights * np.sqrt(state.prior.value[state.prior.group] * state.multiplier)
        records.append([*np.log(precisions), *precisions, *z, *z**2, np.mean(z**2)])
    rate, groups, size = 4 * 0.8**2, len(precisions), len(z)
    expected = [special.digamma(4) - np.log(rate)] * groups + [4 / rate] * groups
    return np.abs(z_scores(records[500:], expected + [0] * size + [1] * (size + 1)))


SAMPLERS = {"nuts": Plan(1, 0, 0.8, max_depth=5), "hmc": Plan(1, 0, 0.8, steps=6)}


@pytest.mark.parametrize("likelihood", ["gaussian", "student-t", "categorical"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_gewekes_joint_distribution(sampler, likelihood):
    assert geweke_z_scores(likelihood, SAMPLERS[sampler]).max() < MOST_Z


def test_gewekes_test_notices_a_slightly_wrong_gibbs_step():
    def miscount(sampler):
        sampler.state.noise.counts[:] += 1

    assert geweke_z_scores("gaussian", SAMPLERS["hmc"], miscount, 8_000).max() > MOST_Z


@pytest.mark.parametrize("method", ["nuts", "dropout"])
@pytest.mark.parametrize("likelihood", ["gaussian", "two-targets", "categorical"])
def test_compiled_prediction_equals_torchs(method, likelihood, monkeypatch):
    posterior, (X, _) = fitted(method, likelihood), data(rows=205, seed=1)
    exact = posterior.sample_functions(X, 20)
    monkeypatch.setattr("pbnn._posterior._draws._LEAST_COMPILED_WORK", 0)
    error = np.abs(posterior.sample_functions(X, 20) - exact).max()
    assert 0 < error < 1e-5 * np.abs(exact).max()


def test_inputs_too_large_for_float32_are_predicted_in_float64(monkeypatch):
    posterior, X = fitted("nuts"), np.array([[0.0, 1.0], [1e39, 1e39], [-3.4e38, -3.4e38]])
    exact = posterior.sample_functions(X, 20)
    monkeypatch.setattr("pbnn._posterior._draws._LEAST_COMPILED_WORK", 0)
    np.testing.assert_array_equal(posterior.sample_functions(X, 20), exact)
    assert np.isfinite(exact).all()


def test_warm_up_starts_on_rows_that_show_a_rare_column():
    X, y = data(rows=3200)
    shuffle, found = torch.arange(3200), []
    for first in (0, 500, 3000):
        X[:, 1] = np.arange(3200) == first
        found.append(_doublings(pbnn.BNN(pbnn.MLP(()))._bind(X, y), shuffle))
    assert found == [3, 2, 0]
