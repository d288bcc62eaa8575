"""`Laplace(refit=False)`."""

import numpy as np
import pytest
import torch
from scipy import optimize
from torch import nn

import pbnn
from tests.cases import data, expects_misfit
from tests.models.modules.written import Written


def trained(width=1, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, width)).double()


def explained_by(module, X, likelihood="gaussian"):
    """Targets for which the module's weights are the true ones."""
    f, rng = module(torch.as_tensor(X)).detach().double().numpy(), np.random.default_rng(0)
    if likelihood == "categorical":
        return (f + rng.gumbel(size=f.shape)).argmax(1)
    return rng.poisson(np.exp(f[:, 0])) if likelihood == "poisson" else rng.normal(f[:, 0], 0.1)


@pytest.mark.parametrize("curvature", ["full", "kron", "diag"])
@pytest.mark.parametrize("likelihood", ["gaussian", "poisson", "categorical"])
def test_the_weights_and_the_outputs_stay(likelihood, curvature):
    module, X = trained(3 if likelihood == "categorical" else 1), data()[0]
    y = explained_by(module, X, likelihood)
    bnn = pbnn.BNN(module, getattr(pbnn, likelihood.title())())
    posterior = pbnn.fit(bnn, X, y, pbnn.Laplace(refit=False, curvature=curvature))
    x = torch.tensor(X)
    outputs = posterior._approximation.outputs(x)
    np.testing.assert_allclose(outputs.mean[0], module(x).detach())
    covariance = posterior._approximation.modes[0].covariance
    np.testing.assert_allclose(covariance.scaled(0.3).variances(), 0.3 * covariance.variances())
    assert (outputs.variance > 0).all() and posterior.diagnostics().verdict == "usable"


@expects_misfit
def test_the_scales_maximise_the_evidence_and_the_spread_is_its_gaussians():
    module, (X, y) = trained(), data()
    x, y = torch.tensor(X), y - 10
    weights = nn.utils.parameters_to_vector(module.parameters()).detach().numpy()
    slopes = [torch.autograd.grad(module(row), module.parameters()) for row in x]
    J = np.array([nn.utils.parameters_to_vector(one).numpy() for one in slopes])
    squares = np.square(module(x).detach().numpy()[:, 0] - y).sum()

    def precision(logs):
        return np.exp(logs[0]) * np.eye(len(weights)) + np.exp(logs[1]) * J.T @ J

    def cost(logs):
        fit = np.exp(logs) @ [weights @ weights, squares] - logs @ [len(weights), len(y)]
        return (fit + np.linalg.slogdet(precision(logs))[1] + len(y) * np.log(2 * np.pi)) / 2

    best, vague = optimize.minimize(cost, [0.0, 0.0]), pbnn.Learned(1.0, shape=1e-6)
    prior = pbnn.Prior(weight=vague, groups="shared", fan_in=False)
    bnn = pbnn.BNN(module, pbnn.Gaussian(vague), prior)
    posterior = pbnn.fit(bnn, X, y, pbnn.Laplace(refit=False))
    assert posterior.log_evidence == pytest.approx(-best.fun, abs=0.01)
    variance = np.diag(J @ np.linalg.solve(precision(best.x), J.T))
    np.testing.assert_allclose(posterior.predict(X).epistemic_std ** 2, variance, rtol=0.02)


def test_an_update_after_loading_keeps_the_stored_weights(tmp_path):
    X, module = data()[0], trained()
    y = explained_by(module, X)
    pbnn.fit(pbnn.BNN(module), X[:30], y[:30], pbnn.Laplace(refit=False)).save(tmp_path / "a.pbnn")
    updated = pbnn.load(tmp_path / "a.pbnn", network=trained(seed=1)).update(X[30:], y[30:])
    np.testing.assert_allclose(updated.predict(X).mean, module(torch.tensor(X)).detach()[:, 0])


def test_it_needs_one_set_of_weights():
    with pytest.raises(pbnn.InputError, match="trained torch module"):
        pbnn.fit(pbnn.BNN(), *data(), pbnn.Laplace(refit=False))
    with pytest.raises(pbnn.InputError, match="modes must be 1"):
        pbnn.Laplace(refit=False, modes=2)


def test_pixels_reach_the_module_as_they_were_given():
    module = Written(
        lambda p, x: p.net(x / 255 if x.dtype == torch.uint8 else x), net=trained().float()
    )
    X = torch.arange(80, dtype=torch.uint8).reshape(40, 2)
    posterior = pbnn.fit(pbnn.BNN(module), X, explained_by(module, X), pbnn.Laplace(refit=False))
    np.testing.assert_allclose(posterior.predict(X).mean, module(X).detach()[:, 0], atol=1e-6)


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_weights_that_were_never_trained_on_such_rows_are_refused(likelihood):
    bnn = pbnn.BNN(nn.Linear(2, 1), getattr(pbnn, likelihood.title())())
    nn.utils.vector_to_parameters(torch.zeros(3), bnn.network.parameters())
    with pytest.raises(pbnn.InputError, match="worse than a constant.*refit=True"):
        pbnn.fit(bnn, *data(likelihood), pbnn.Laplace(refit=False))


def test_shrinkage_makes_draws_cost_what_the_curvature_says():
    module, x = trained(3), torch.tensor(data(rows=200)[0])
    module[2].weight.data *= 60
    module[2].bias.data -= module(x).detach().mean(0)
    f = module(x).detach()
    probs, y = f.softmax(1), f.argmax(1)
    bnn, information = (
        pbnn.BNN(module, pbnn.Categorical()),
        probs.diag_embed() - probs[:, None] * probs[..., None],
    )
    plain, shrunk = (
        pbnn.fit(bnn, x, y, pbnn.Laplace(refit=False, guard=guard)) for guard in (False, True)
    )

    def cost(posterior):
        draws = torch.tensor(posterior.sample_functions(x, 2000))
        losses = f.log_softmax(-1) - draws.log_softmax(-1)
        return losses[:, range(200), y].sum(1)

    shifts = torch.tensor(plain.sample_functions(x, 2000)) - f
    quadratic = torch.einsum("dni,nij,dnj->d", shifts, information, shifts) / 2
    # The shrinkage's two figures each come from 16 draws.
    error = (cost(shrunk).var() + quadratic.var()).sqrt() / 4
    assert (
        abs(cost(shrunk).mean() - quadratic.mean())
        < 3 * error
        < cost(plain).mean() - quadratic.mean()
    )
    assert shrunk.log_evidence == plain.log_evidence
