"""The compiled engine against the Pyro program."""

import numba
import numpy as np
import pytest
import torch
from pyro import poutine
from scipy import special, stats

import pbnn
from pbnn._numba import functions, real_costs, simd
from pbnn._numba.trajectories import GRADIENT
from pbnn._progress import Monitor
from pbnn.inference.mcmc.chain import ChainSettings
from pbnn.inference.mcmc.compiled_engine import Sampler, _doublings
from pbnn.models.compiled import CompiledObjective
from tests.cases import LIKELIHOODS, bound, data, fitted, model, program_for, qualified

PRIORS = [
    pbnn.Prior(groups="shared", fan_in=False),
    pbnn.Prior(groups="layer", bias=0.7),
    pbnn.Prior(groups="ard"),
]
NEVER = np.zeros(1, np.uint8)


def pyro_log_joint(program, weights, alpha, beta):
    conditioned = poutine.condition(program, data=program.model.site_values(weights, alpha, beta))
    return poutine.trace(conditioned).get_trace().log_prob_sum()


def compiled_energy(program, weights, alpha, beta):
    """A step of length zero evaluates the density where the chain stands, rotated axes and all."""
    sampler = Sampler(
        program.model,
        program.observations,
        ChainSettings(1, 0, 0.8, steps=1),
        weights.detach(),
        NEVER,
    )
    sampler.state.prior.value[:], sampler.state.noise.value[:] = alpha, beta
    _, potential = sampler.step(np.random.default_rng(0), 0.0, draw_scales=False)
    np.testing.assert_allclose(sampler.weights(), weights.detach(), atol=1e-10)
    gradient, axes = sampler.workspace.ends[0, GRADIENT].copy(), sampler.metric.axes
    if sampler._skip_axes is not None:
        sampler._rotate_skip(gradient, sampler._skip_axes.T)
    if len(axes):
        first = gradient[: program.model.network.layers[0].index.numel()].reshape(-1, len(axes))
        first[:] = first @ np.linalg.inv(axes)
    return potential, gradient[np.argsort(sampler.order)]


def assert_same_density(program):
    generator = torch.Generator().manual_seed(0)
    prior, noise = program.model.prior.precisions, program.model.noise

    def drawn(scales):
        return scales.starting_at(0.5 + torch.rand(len(scales), generator=generator).double())

    alpha, values = drawn(prior), []
    for _ in range(2):
        beta = drawn(noise)
        weights = program.model.network.initial(generator).requires_grad_()
        log_joint = pyro_log_joint(program, weights, alpha, beta)
        (expected,) = torch.autograd.grad(-log_joint, weights)
        potential, gradient = compiled_energy(program, weights, alpha, beta)
        np.testing.assert_allclose(gradient, expected, atol=2e-5 * expected.abs().max().item())
        values.append(potential + (log_joint - noise.log_prob(beta)).item())
    assert values[0] == pytest.approx(
        values[1], abs=1e-5 * len(program.observations)
    )  # one constant apart


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("hidden", [[], [7], [11, 2], [5, 6, 3]], ids=str)
@pytest.mark.parametrize("activation", ["tanh", "erf", "sigmoid", "relu"])
def test_density_and_gradient_equal_the_pyro_programs(activation, hidden, likelihood):
    for prior, rows in zip(PRIORS, (13, 96, 205), strict=True):
        bnn = pbnn.BNN(pbnn.MLP(hidden, activation=activation), LIKELIHOODS[likelihood], prior)
        assert_same_density(bnn.to_pyro(*data(likelihood, rows)))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("names", [["sample_weight"], ["y_std", "censored", "sample_weight"]])
def test_density_with_a_linear_path_and_qualified_targets(names, likelihood):
    X, y, given = qualified(likelihood, rows=110)
    bnn = pbnn.BNN(pbnn.MLP([6, 3], skip=True), LIKELIHOODS[likelihood])
    assert_same_density(program_for(bnn, X, y, **{name: given.get(name) for name in names}))


@pytest.mark.parametrize("df", [2.1, 4.0, 30.0, 2000.0, np.inf])
def test_tail_probabilities(df):
    z = np.array([-35, -29, -8, -3.1, -2.9, -1, 0, 0.3, 2, 3.5, 9])
    exact = stats.norm.logcdf(z) if df == np.inf else stats.t.logcdf(z, df)
    compiled = numba.njit(lambda z, df: real_costs._log_cdf(z, df))
    np.testing.assert_allclose([compiled(one, df) for one in z], exact, rtol=1e-8, atol=1e-12)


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
    assert_same_density(pbnn.BNN(pbnn.MLP([10]), likelihood).to_pyro(X, y))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_recorded_log_joint_is_the_pyro_programs(likelihood):
    posterior = fitted("nuts", likelihood)
    belief, lp = posterior._belief, posterior.to_arviz().sample_stats["lp"].to_numpy()
    for at in [(0, 0), (0, 77), (1, 30)]:
        expected = pyro_log_joint(
            posterior.to_pyro(), belief.weights[at], belief.alpha[at], belief.beta[at]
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
    function, load, store = getattr(functions, name), simd.load, simd.store

    @numba.njit
    def apply(values):
        for at in range(0, len(values), 8):
            store(values, at, function(load(values, at)))

    values = points.astype(np.float32)
    expected = exact(values.astype(float))
    values[0] = expected[0] = np.nan
    apply(values)
    np.testing.assert_allclose(values, expected, rtol=4 * np.finfo(np.float32).eps)


@pytest.mark.parametrize("part", ["activation", "likelihood"])
def test_a_case_that_the_kernels_do_not_know_raises(part):
    objective = CompiledObjective(*bound(model(), *data()), Monitor())
    unknown = 99 if part == "activation" else objective._density.likelihood._replace(kind=99)
    objective._density = objective._density._replace(**{part: unknown})
    with pytest.raises(NotImplementedError, match=f"for this {part}"):
        objective(torch.zeros(25, dtype=torch.float64))


@pytest.mark.parametrize("method", ["nuts", "dropout"])
@pytest.mark.parametrize("likelihood", ["gaussian", "two-targets", "categorical"])
def test_compiled_prediction_equals_torchs(method, likelihood, monkeypatch):
    posterior, (X, _) = fitted(method, likelihood), data(rows=205, seed=1)
    exact = posterior.sample_functions(X, 20)
    monkeypatch.setattr("pbnn._results.draws._LEAST_COMPILED_WORK", 0)
    error = np.abs(posterior.sample_functions(X, 20) - exact).max()
    assert 0 < error < 1e-5 * np.abs(exact).max()


def test_inputs_too_large_for_float32_are_predicted_in_float64(monkeypatch):
    posterior, X = fitted("nuts"), np.array([[0.0, 1.0], [1e39, 1e39], [-3.4e38, -3.4e38]])
    exact = posterior.sample_functions(X, 20)
    monkeypatch.setattr("pbnn._results.draws._LEAST_COMPILED_WORK", 0)
    np.testing.assert_array_equal(posterior.sample_functions(X, 20), exact)
    assert np.isfinite(exact).all()


def test_warm_up_starts_on_rows_that_show_a_rare_column():
    X, _ = data(rows=3200)
    shuffle, found = torch.arange(3200), []
    for first in (0, 500, 3000):
        X[:, 1] = np.arange(3200) == first
        found.append(_doublings(torch.from_numpy(X), 3, shuffle))
    assert found == [3, 2, 0]
