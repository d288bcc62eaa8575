"""The compiled engine against the Pyro program."""

from dataclasses import replace
from itertools import pairwise

import numba
import numpy as np
import pytest
import torch
from pyro import poutine
from scipy import special, stats

import pbnn
from pbnn._numba import functions, real_costs, simd
from pbnn._numba.layers import KIND, LayerSpec, tabulate
from pbnn._numba.metric import to_velocity
from pbnn._numba.trajectories import FORCE
from pbnn._progress import Monitor
from pbnn.inference.mcmc.chain import ChainState
from pbnn.inference.mcmc.compiled_engine import CompiledEngine
from pbnn.inference.mcmc.trajectory import Trajectory
from pbnn.models.compiled import CompiledObjective, compiled_outputs, obstacle
from tests.cases import (
    LIKELIHOODS,
    SIZED,
    bound,
    compiled_sampler,
    data,
    fitted,
    model,
    program_for,
    qualified,
    quiet_fit,
    sized_data,
)

PRIORS = [
    pbnn.Prior(groups="shared", fan_in=False),
    pbnn.Prior(groups="layer", bias=0.7),
    pbnn.Prior(groups="ard"),
]


def pyro_log_joint(program, weights, alpha, beta):
    conditioned = poutine.condition(program, data=program.model.site_values(weights, alpha, beta))
    return poutine.trace(conditioned).get_trace().log_prob_sum()


def compiled_energy(program, weights, alpha, beta):
    """A step of length zero evaluates the density where the chain stands.

    Returns the negative log-likelihood, and the gradient in the weights and in the log scales.
    """
    position = {"weights": weights.detach().numpy(), "alpha": alpha.numpy(), "beta": beta.numpy()}
    sampler = compiled_sampler(program, 1, **position)
    system, size = sampler.system, len(weights)
    sampler.state.offsets[:] = 0.5
    sampler.state.prior.learned[:] = sampler.state.noise.learned[:] = False  # so none is drawn
    cost = -sampler.step(np.random.default_rng(0), 0.0, draws_scales=True).lp
    np.testing.assert_allclose(sampler.position()[0], weights.detach(), atol=1e-10)
    root = system.metric.root
    gradient = sampler.workspace.ends[0, FORCE] / np.where(root > 0, root, 1)
    for axes in system.metric.axes:
        if inputs := len(axes.matrix) and len(axes.spreads):
            matrix = axes.matrix.reshape(len(axes.matrix), inputs, -1).swapaxes(0, 1)
            part = gradient[axes.at :][: axes.units * inputs].reshape(-1, inputs)
            part[:] = np.linalg.solve(
                matrix.reshape(inputs, -1)[:, :inputs].astype(float), part.T
            ).T
    bins = system.metric.bin_axes
    for column, (start, stop) in enumerate(pairwise(bins.starts)):
        count, plain = stop - start, gradient[: bins.at].reshape(bins.units, -1)
        matrix = bins.matrices[column, : count * (count + 2)].reshape(count, -1).astype(float)
        part = gradient[bins.at :][start * bins.units : stop * bins.units].reshape(count, -1)
        from_plain = matrix[:, :2] @ plain[:, [-1, bins.moments.inputs[column]]].T
        part[:] = np.linalg.solve(matrix[:, 2:], part - from_plain)
    in_weights = gradient[:size] / system.scale_ratio[system.groups.members]
    with np.errstate(invalid="ignore"):
        from_window = 4 * np.log(system.scale_ratio) ** 3 / system.window_width**4
    return cost, in_weights[np.argsort(sampler.order)], gradient[size:] - from_window


def assert_same_density(program):
    generator, net = torch.Generator().manual_seed(0), program.model
    prior, noise = net.prior.precisions, net.likelihood.parameters

    def drawn(scales):
        return scales.starting_at(0.5 + torch.rand(len(scales), generator=generator).double())

    alpha, values = drawn(prior), []
    for _ in range(2):
        beta = drawn(noise)
        weights = net.network.initial(generator).requires_grad_()
        log_ratio = torch.zeros_like(alpha).requires_grad_()
        rescaled = weights * log_ratio[net.prior.group].exp(), alpha * (-2 * log_ratio).exp()
        log_joint = pyro_log_joint(program, *rescaled, beta)
        log_jacobian = log_ratio[net.prior.group].sum() - 2 * log_ratio.sum()
        expected = torch.autograd.grad(-log_joint - log_jacobian, (weights, log_ratio))
        cost, *gradients = compiled_energy(program, weights, alpha, beta)
        for found, truth, kept in zip(
            gradients, expected, (..., prior.learned.numpy()), strict=True
        ):
            np.testing.assert_allclose(
                found[kept], truth[kept], atol=2e-5 * truth.abs().max().item()
            )
        log_prior = noise.log_prob(beta) + net.prior.log_prob(weights, alpha)
        values.append(cost + (log_joint - log_prior).item())
    assert values[0] == pytest.approx(values[1], abs=1e-5 * len(program.rows))  # one constant apart


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("hidden", [[], [7], [11, 2], [5, 6, 3]], ids=str)
@pytest.mark.parametrize(
    "activation",
    ["tanh", *(pytest.param(one, marks=pytest.mark.slow) for one in ("erf", "sigmoid", "relu"))],
)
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


@pytest.mark.parametrize("likelihood", ["gaussian", "mixture"])
@pytest.mark.parametrize("hidden", [[], [7], [19, 5], [48, 24], [101]], ids=str)
def test_density_with_bins(hidden, likelihood):
    for prior, rows, bins in zip(PRIORS, (23, 96, 205), (1, 16, 5), strict=True):
        X, y = data(likelihood, rows)
        X = np.column_stack([X[:, 0] > 0, X, X[:, 1].round()])
        bnn = pbnn.BNN(pbnn.MLP(hidden, skip=True, bins=bins), LIKELIHOODS[likelihood], prior)
        assert_same_density(bnn.to_pyro(X, y))


@pytest.mark.parametrize("likelihood", SIZED)
@pytest.mark.parametrize("ceiling", [None, 0.05], ids=["own ceiling", "low ceiling"])
def test_density_with_an_exposure_or_trials(ceiling, likelihood, monkeypatch):
    if ceiling:  # so that many rows are on the link's straight part
        monkeypatch.setattr("pbnn._data.targets._CEILING_MARGIN", ceiling)
    X, y = sized_data(likelihood, rows=110)
    Y = np.column_stack([y, y // 2])
    weights = np.random.default_rng(0).uniform(0.2, 3, Y.shape)
    bnn = pbnn.BNN(pbnn.MLP([6, 3], skip=True), SIZED[likelihood])
    assert_same_density(program_for(bnn, X, Y, sample_weight=weights))


@pytest.mark.parametrize(
    "positive",
    [pbnn.StudentT(), pbnn.Heteroscedastic(), pbnn.Mixture(), *list(SIZED.values())[:2]],
    ids=repr,
)
def test_density_behind_a_hurdle(positive):
    X, y = sized_data("negative-binomial with exposure", rows=110)
    Y = np.column_stack([y, y // 2])
    given = {"sample_weight": np.random.default_rng(0).uniform(0.2, 3, Y.shape)}
    given |= {"censored": 1 * (Y > 9)} if positive.target_kind == "real" else {}
    bnn = pbnn.BNN(pbnn.MLP([6, 3], skip=True), pbnn.Hurdle(positive))
    assert_same_density(program_for(bnn, X, Y, **given))


@pytest.mark.parametrize("components", [1, 2, 5])
def test_density_of_mixtures_for_two_targets(components):
    X, y, given = qualified("two-targets", rows=110)
    bnn = pbnn.BNN(pbnn.MLP([6, 3], skip=True), pbnn.Mixture(components))
    assert_same_density(program_for(bnn, X, y, **given))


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
        (300, 150, 1, pbnn.Gaussian()),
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


@pytest.mark.parametrize("hidden", [[], [11, 3]], ids=str)
@pytest.mark.parametrize(("dense_columns", "bins"), [(0, 0), (2, 0), (2, 3)])
def test_density_where_most_inputs_nearly_always_have_one_value(dense_columns, bins, hidden):
    rng = np.random.default_rng(0)
    X = 3 + (rng.random((230, 52)) < 0.06) * rng.normal(size=(230, 52))
    X[:, 1 : 1 + dense_columns] = rng.normal(size=(230, dense_columns))
    bnn = pbnn.BNN(pbnn.MLP(hidden, skip=True, bins=bins), pbnn.Heteroscedastic())
    program = bnn.to_pyro(X, rng.normal(size=230))
    assert compiled_sampler(program, 1).engine.layout.sparse_columns == 52 - dense_columns
    assert_same_density(program)

    posterior = quiet_fit(bnn, X, X[:, 1], pbnn.NUTS(draws=5, warmup=5, chains=1, max_depth=4))
    approximation, lp = posterior._approximation, posterior._result.stats["lp"][0]
    draws = zip(
        approximation.weights[0], approximation.alpha[0], approximation.beta[0], strict=True
    )
    expected = [pyro_log_joint(posterior.to_pyro(), *one) for one in draws]
    np.testing.assert_allclose(lp, expected, atol=0.01)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.slow
def test_recorded_log_joint_is_the_pyro_programs(likelihood):
    posterior = fitted("nuts", likelihood)
    approximation, lp = posterior._approximation, posterior.to_arviz().sample_stats["lp"].to_numpy()
    for at in [(0, 0), (0, 77), (1, 30)]:
        expected = pyro_log_joint(
            posterior.to_pyro(),
            approximation.weights[at],
            approximation.alpha[at],
            approximation.beta[at],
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


def test_a_kind_of_layer_that_the_kernels_do_not_know_raises():
    with pytest.raises(NotImplementedError, match="of the kind 'other'"):
        tabulate([LayerSpec("other", 3, 1, 0, 1)], 0)
    objective = CompiledObjective(*bound(model(), *data()), Monitor())
    objective._density.layers[-1, KIND] = 99
    with pytest.raises(NotImplementedError, match="for this layer"):
        objective(torch.zeros(25, dtype=torch.float64))


def test_a_layer_without_a_kernel_is_not_compiled(monkeypatch):
    monkeypatch.setattr("pbnn.models.layers.LinearPath.kind", "other")
    net, _ = bound(pbnn.BNN(pbnn.MLP([3], skip=True)), *data())
    assert obstacle(net) == "a layer of the kind 'other' has no compiled kernel"


def test_a_kind_of_trajectory_that_the_kernels_do_not_know_raises():
    sampler = compiled_sampler(model().to_pyro(*data()), 1)
    sampler.settings = sampler.settings._replace(kind=99)
    with pytest.raises(NotImplementedError, match="for this trajectory"):
        sampler.step(np.random.default_rng(0), 0.1, draws_scales=False)


@pytest.mark.parametrize("method", ["nuts", "dropout"])
@pytest.mark.parametrize("likelihood", ["gaussian", "two-targets", "categorical"])
def test_compiled_prediction_equals_torchs(method, likelihood, monkeypatch):
    posterior, (X, _) = fitted(method, likelihood), data(rows=205, seed=1)
    exact = posterior.sample_functions(X, 20)
    monkeypatch.setattr("pbnn._results.draws._MIN_COMPILED_WORK", 0)
    error = np.abs(posterior.sample_functions(X, 20) - exact).max()
    assert 0 < error < 1e-5 * np.abs(exact).max()


@pytest.mark.parametrize("hidden", [[], [20, 3]], ids=str)
def test_compiled_prediction_with_bins_within_and_beyond_their_knots(hidden):
    net, rows = bound(pbnn.BNN(pbnn.MLP(hidden, bins=6), pbnn.Mixture()), *data(rows=205))
    generator, x = torch.Generator().manual_seed(0), 2 * rows.x
    weights = torch.stack([net.network.initial(generator) for _ in range(3)])
    np.testing.assert_allclose(
        compiled_outputs(net, weights, x), net.network(weights, x), atol=1e-5
    )


@pytest.mark.slow
def test_the_mass_is_the_curvature_of_an_additive_model_of_one_column():
    """There its guess is exact, so the ramps' correlations must cost nothing."""
    X, y = data(rows=300)
    bnn = pbnn.BNN(pbnn.MLP((), bins=12), pbnn.Gaussian(0.1), standardize=False)
    program = bnn.to_pyro(np.exp(X[:, :1]), y)
    sampler, net = compiled_sampler(program, 1), program.model
    sampler.step(np.random.default_rng(0), 0.0, draws_scales=False)
    metric, size = sampler.system.metric, net.network.size
    axes = numba.njit(lambda one, unit, column: to_velocity(one, unit, column))
    root = np.zeros((size, len(metric.root)))
    for unit, column in zip(np.eye(len(metric.root)), root, strict=False):
        axes(metric, unit, column)
    design = net.network.linearise(torch.zeros(size).double(), program.rows.x).jacobian()[:, 0]
    design, root = design.numpy()[:, sampler.order], root[:, :size]
    curvature = design.T @ design / 0.1**2 + np.diag(sampler.system.density.precision)
    np.testing.assert_allclose(root @ curvature @ root.T, np.eye(size), atol=1e-4)


@pytest.mark.parametrize("likelihood", ["gaussian", "student-t", "mixture"])
def test_a_pass_over_the_minibatches_that_serves_again_changes_no_draw(likelihood):
    net, rows = bound(pbnn.BNN(pbnn.MLP([5], bins=3), LIKELIHOODS[likelihood]), *data(rows=300))
    engine = CompiledEngine(net, rows, Trajectory("fixed length"), 0.8, batch_size=96)
    state, found = ChainState.first(net, rows, 0, 0, 7), []
    for forgets in (False, True):
        stepper, rng = engine.stepper(state, len(rows), Monitor()), np.random.default_rng(0)
        for _ in range(6):
            stepper.system.last_pass[:] *= np.nan if forgets else 1.0
            stats = stepper.step(rng, 0.02, draws_scales=True)
        found.append(np.concatenate([stats, *stepper.position()]))
    np.testing.assert_array_equal(*found)
    whole = replace(engine, batch_size=None).stepper(state, len(rows), Monitor())
    parts = engine.stepper(state, len(rows), Monitor())
    energies = [one.step(np.random.default_rng(0), 0.0, True).energy for one in (whole, parts)]
    assert energies[0] == pytest.approx(energies[1], rel=1e-5)
    forces = [one.workspace.ends[0, FORCE] for one in (whole, parts)]
    np.testing.assert_allclose(*forces, atol=1e-5 * np.abs(forces[0]).max())


def test_inputs_too_large_for_float32_are_predicted_in_float64(monkeypatch):
    posterior, X = fitted("nuts"), np.array([[0.0, 1.0], [1e39, 1e39], [-3.4e38, -3.4e38]])
    exact = posterior.sample_functions(X, 20)
    monkeypatch.setattr("pbnn._results.draws._MIN_COMPILED_WORK", 0)
    np.testing.assert_array_equal(posterior.sample_functions(X, 20), exact)
    assert np.isfinite(exact).all()


def test_warm_up_starts_on_rows_that_show_a_rare_column():
    (X, y), found = data(rows=3200), []
    order = CompiledEngine(*bound(model(), X, y), Trajectory.NO_U_TURN, 0.8).order
    for first in (0, 500, 3000):
        X[:, 1] = np.arange(3200) == int(order[first])
        found.append(CompiledEngine(*bound(model(), X, y), Trajectory.NO_U_TURN, 0.8).doublings)
    assert found == [3, 2, 0]


def test_a_blurred_engine_shares_the_inputs_and_has_the_density_of_a_fresh_one():
    network, rows = bound(model("mixture"), *data("mixture"))
    engine = CompiledEngine(network, rows, Trajectory.NO_U_TURN, 0.8)
    start, energies = ChainState.first(network, rows, 0, 0, 1), []
    for one in engine, (blurred := engine.blurred_engines[0]), replace(blurred):
        stepper = one.stepper(start, len(rows), Monitor())
        energies.append(stepper.step(np.random.default_rng(0), 0.0, False).energy)
    assert blurred.density.x is engine.density.x
    assert energies[0] != energies[1] == energies[2]
