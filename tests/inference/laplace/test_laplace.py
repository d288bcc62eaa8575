import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoLaplaceApproximation, init_to_value
from scipy import special, stats
from sklearn.datasets import load_iris

import pbnn
from pbnn import datasets
from pbnn._progress import Monitor
from pbnn.inference import AutoNetworkLaplace
from pbnn.inference.laplace.curvature import chosen_curvature, gauss_newton
from pbnn.inference.laplace.search import ModeSearch, _quasi_newton
from pbnn.inference.laplace.woodbury import RowCurvature
from pbnn.models.network import Linearisation
from pbnn.models.rows import Rows
from tests.cases import LIKELIHOODS, bound, data, fitted, model, quiet_fit
from tests.truths import LINEAR, assert_mean, design, linear_data, linear_regression


def test_exact_hessian_equals_stock_pyro():
    X, y = data()
    bnn = pbnn.BNN(pbnn.MLP([2]), pbnn.Gaussian(0.3), pbnn.Prior(weight=1.0, bias=1.0))
    guide = pbnn.fit(bnn, X, y, pbnn.Laplace(curvature="hessian")).guide
    with pyro.get_param_store().scope():
        stock = AutoLaplaceApproximation(bnn.to_pyro(X, y), init_to_value(values=guide.median()))
        expected = stock.laplace_approximation().get_posterior()
    np.testing.assert_allclose(
        guide.get_posterior().covariance_matrix, expected.covariance_matrix, atol=1e-9
    )


def test_indefinite_hessian_is_a_clear_error():
    guide = AutoNetworkLaplace(pbnn.BNN().to_pyro(*datasets.toy()), curvature="hessian")
    with pytest.raises(pbnn.InputError, match='not positive definite.*curvature="full"'):
        guide.laplace_approximation()


@pytest.mark.parametrize("curvature", ["full", "kron", "diag"])
def test_fifty_units_on_sixteen_points_stopped_early(curvature, monkeypatch):
    monkeypatch.setattr("pbnn.inference.laplace.tuning.ROUNDS", 1)
    monkeypatch.setattr("pbnn.inference.laplace.tuning.FINAL_ROUNDS", 0)
    posterior = quiet_fit(pbnn.BNN(), *datasets.toy(), pbnn.Laplace(curvature=curvature))
    with pytest.warns(pbnn.InputWarning, match="outside what the fit saw"):
        spread = posterior.predict(np.linspace(-1, 2, 50)).epistemic_std
    assert np.isfinite(spread).all() and (spread > 0).all()
    assert posterior._diagnostics.verdict != "converged"


@pytest.mark.slow
def test_predictions_and_exported_draws_keep_the_modes_accuracy_on_iris():
    X, y = load_iris(return_X_y=True)
    posterior = pbnn.fit(pbnn.BNN(pbnn.MLP([20]), pbnn.Categorical()), X, y, pbnn.Laplace())
    assert (posterior.predict(X).labels == y).mean() > 0.95
    assert (posterior.to_arviz().posterior["f"].to_numpy().argmax(-1) == y).mean() > 0.9


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.slow
def test_gradient_is_near_zero_under_the_returned_scales(likelihood):
    posterior = fitted("laplace", likelihood)
    weights = {
        name: value.clone().requires_grad_() for name, value in posterior.guide.median().items()
    }
    program = posterior.model.fix(posterior.hyperparameters).to_pyro(*data(likelihood))
    poutine.trace(poutine.condition(program, data=weights)).get_trace().log_prob_sum().backward()
    norm = torch.cat([value.grad.flatten() for value in weights.values()]).norm().item()
    assert norm < 1e-2
    assert posterior.diagnostics().details["gradient_norm"] == pytest.approx(norm, abs=1e-6)


@pytest.mark.parametrize("structure", ["full", "kron", "diag"])
def test_chunked_curvature_equals_unchunked(structure, monkeypatch):
    net, rows = bound(model("categorical"), *data("categorical"))
    weights, beta = net.network.initial(torch.Generator()), net.likelihood.parameters.value
    whole = gauss_newton(net, rows, weights, beta, structure)
    monkeypatch.setattr(
        Rows, "chunks", lambda rows, _: [rows[at : at + 7] for at in range(0, 48, 7)]
    )
    torch.testing.assert_close(gauss_newton(net, rows, weights, beta, structure).parts, whole.parts)


def test_full_and_diagonal_curvature_equal_the_formula():
    net, rows = bound(pbnn.BNN(pbnn.MLP([40]), pbnn.Categorical()), *data("categorical"))
    weights, beta = net.network.initial(torch.Generator()), net.likelihood.parameters.value
    J = torch.func.jacrev(lambda w: net.network(w, rows.x))(weights).numpy()
    p = special.softmax(net.network(weights, rows.x).numpy(), axis=1)
    middle = p[:, :, None] * (np.eye(3) - p[:, None, :])
    prior = torch.linspace(1, 2, len(weights), dtype=torch.float64)
    precision = np.einsum("nap,nab,nbq->pq", J, middle, J, optimize=True) + np.diag(prior)
    for structure, expected in [("full", precision), ("diag", np.diag(np.diag(precision)))]:
        covariance = gauss_newton(net, rows, weights, beta, structure).covariance(prior)
        inverse = np.linalg.inv(expected)
        np.testing.assert_allclose(covariance.variances(), np.diag(inverse))
        assert covariance.log_det_precision() == pytest.approx(np.linalg.slogdet(expected)[1])
        found = covariance.output_covariance(net.network.linearise(weights, rows.x))
        np.testing.assert_allclose(found, J @ inverse @ J.swapaxes(1, 2), atol=1e-10)


@pytest.mark.parametrize("likelihood", ["two-targets", "mixture", "hurdle"])
def test_curvature_by_pairs_of_layers_equals_the_formula(likelihood, monkeypatch):
    monkeypatch.delattr(Linearisation, "jacobian")  # so that no other way can give the answer
    bnn = pbnn.BNN(pbnn.MLP([4, 3], skip=True), LIKELIHOODS[likelihood])
    net, rows = bound(bnn, *data(likelihood))
    weights, beta = net.network.initial(torch.Generator()), net.likelihood.parameters.value
    J = torch.func.jacrev(lambda w: net.network(w, rows.x))(weights)
    root = net.likelihood.curvature_root(net.network(weights, rows.x), beta, rows)
    (found,) = gauss_newton(net, rows, weights, beta, "full").parts[-1]
    torch.testing.assert_close(found, (J.mT @ root @ root.mT @ J).sum(0))


@pytest.mark.parametrize("likelihood", ["heteroscedastic", "categorical"])
@pytest.mark.parametrize("has_other_weights", [False, True])
def test_curvature_by_way_of_the_rows_equals_the_dense_one(has_other_weights, likelihood):
    (X, y), bnn = data(likelihood), model(likelihood)
    network = pbnn.MLP([16, 9], skip=True)
    if has_other_weights:
        last = torch.nn.Linear(9, 2 if likelihood == "heteroscedastic" else 3)
        network = torch.nn.Sequential(torch.nn.Linear(2, 9), torch.nn.LayerNorm(9), last)
    net, rows = bound(pbnn.BNN(network, bnn.likelihood), X, y)
    weights, beta = net.network.initial(torch.Generator()), net.likelihood.parameters.value
    scales = torch.linspace(0.5, 2, len(net.prior.precisions), dtype=torch.float64)
    prior = net.prior.per_weight(net.prior.precisions.starting_at(scales))
    dense = gauss_newton(net, rows, weights, beta, "full").scaled(3.0)
    truth = torch.linalg.inv(dense.parts[-1][0] + prior.diag())
    linear = net.network.linearise(weights, rows.x + 1)
    for curvature in (dense, RowCurvature.at(net, rows, weights, beta).scaled(3.0)):
        found, jacobian = curvature.covariance(prior), linear.jacobian()
        torch.testing.assert_close(found.solve(weights), truth @ weights)
        torch.testing.assert_close(found.variances(), truth.diagonal())
        torch.testing.assert_close(found.output_covariance(linear), jacobian @ truth @ jacobian.mT)
        assert found.log_det_precision() == pytest.approx(-truth.logdet().item())


def test_kronecker_equals_full_for_one_layer_with_several_outputs():
    X, y = data("two-targets")
    bnn = pbnn.BNN(pbnn.MLP(()))
    full, kron = (pbnn.fit(bnn, X, y, pbnn.Laplace(curvature=name)) for name in ("full", "kron"))
    assert kron.log_evidence == pytest.approx(full.log_evidence, abs=1e-6)
    np.testing.assert_allclose(kron.predict(X).to_frame(), full.predict(X).to_frame(), atol=1e-6)
    draws = kron.guide.get_posterior().sample([5])
    np.testing.assert_allclose(
        *(p.guide.get_posterior().log_prob(draws) for p in (full, kron)), atol=1e-4
    )


def test_gamma_counts_the_well_determined_weights():
    X, y = linear_data(5)
    expected = np.trace(linear_regression(X, y).covariance @ design(X).T @ design(X)) / 0.4**2
    assert pbnn.fit(LINEAR, X, y, pbnn.Laplace()).diagnostics().details["gamma"] == pytest.approx(
        expected
    )


def test_auto_picks_by_size_and_says_so():
    assert fitted("laplace").diagnostics().details["curvature"] == "full"
    bnn = pbnn.BNN(pbnn.MLP([60, 60]), pbnn.Gaussian(0.3), pbnn.Prior(weight=1.0, bias=1.0))
    assert pbnn.fit(bnn, *data(), pbnn.Laplace()).diagnostics().details["curvature"] == "kron"


@pytest.mark.parametrize(("likelihood", "expected"), [("gaussian", "full"), ("mixture", "kron")])
def test_auto_allows_fewer_weights_to_many_outputs(likelihood, expected):
    net, _ = bound(pbnn.BNN(pbnn.MLP([40, 40]), LIKELIHOODS[likelihood]), *data(likelihood))
    assert chosen_curvature("auto", net.network) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* outside what the fit saw:pbnn.InputWarning")
def test_early_stopping_keeps_the_updates_from_overfitting_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2300, 8))
    y = X[:, 0] + np.sin(2 * X[:, 1]) * X[:, 2] + rng.standard_t(4, 2300)
    guarded, textbook = (
        quiet_fit(pbnn.BNN(pbnn.MLP([25])), X[:300], y[:300], pbnn.Laplace(guard=guard)).predict(
            X[300:]
        )
        for guard in (True, False)
    )
    gain = guarded.log_prob(y[300:]) - textbook.log_prob(y[300:])
    assert gain.mean() > 3 * stats.sem(gain)


def test_modes_form_an_equal_mixture():
    X, y = data()
    posterior = pbnn.fit(model(), X, y, pbnn.Laplace(modes=3))
    with pytest.warns(pbnn.InputWarning, match="outside what the fit saw"):
        predictive = posterior.predict(3 * X[:4])
    assert len({mode.weights.numpy().tobytes() for mode in posterior._approximation.modes}) == 3
    f = posterior.sample_functions(3 * X[:4], 20_000)
    assert_mean(f, predictive.mean)
    assert_mean((f - predictive.mean) ** 2, predictive.epistemic_std**2)


def test_curvature_from_a_sample_of_rows_still_finds_the_exact_mode():
    X, y = linear_data(20_000)
    assert len(ModeSearch(*bound(LINEAR, X, y), "full", "auto", Monitor()).sample) < len(X)
    A = design(X)
    covariance = np.linalg.inv(A.T @ A / 0.4**2 + np.diag([0.8**-2] * 3 + [1.5**-2]))
    found = pbnn.fit(LINEAR, X, y, pbnn.Laplace()).guide.get_posterior()
    np.testing.assert_allclose(found.mean, covariance @ A.T @ y / 0.4**2, atol=1e-7)
    np.testing.assert_allclose(found.covariance_matrix, covariance, atol=1e-14)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_compiled_objective_equals_the_exact_one_within_rounding(likelihood):
    net, rows = bound(
        pbnn.BNN(pbnn.MLP([50]), LIKELIHOODS[likelihood]), *data(likelihood, rows=300)
    )
    search, generator = ModeSearch(net, rows, "full", "auto", Monitor()), torch.Generator()
    scales = net.starting_prior(2.0, 0.7), net.likelihood.start(rows, 0.3)
    points = [net.network.initial(generator) for _ in range(2)]
    exact, compiled = (
        search.density.objective(*scales),
        search._fastest_objective(points[0], *scales),
    )
    assert compiled is search._compiled
    for point in points:
        expected = exact(point)[1]
        np.testing.assert_allclose(compiled(point)[1], expected, atol=2e-5 * expected.abs().max())
    offsets = [compiled(point)[0] - exact(point)[0] for point in points]
    assert abs(offsets[0] - offsets[1]) < 1e-5 * len(rows)


def test_quasi_newton_step_is_that_of_the_bfgs_recursion():
    generator, (net, rows) = torch.Generator().manual_seed(0), bound(model(), *data())
    size = net.network.size
    weights, gradient, *moves = torch.randn(6, size, generator=generator, dtype=torch.float64)
    moves = torch.stack(moves)
    changes = moves * (1 + torch.rand(moves.shape, generator=generator))
    curvature = gauss_newton(net, rows, weights, net.likelihood.start(rows, 1.0), "full")
    guess, identity = curvature.covariance(torch.ones_like(weights)), torch.eye(size).double()
    inverse = guess.solve(identity)
    for move, change in zip(moves, changes, strict=True):
        projection = identity - move.outer(change) / (move @ change)
        inverse = projection @ inverse @ projection.T + move.outer(move) / (move @ change)
    found = _quasi_newton(guess, moves, changes, gradient)
    torch.testing.assert_close(found, inverse @ gradient)
