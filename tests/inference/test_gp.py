import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels

import pbnn
from pbnn._progress import Monitor
from pbnn.inference.gp.evidence import Evidence
from pbnn.models.kernels import Kernel
from tests.cases import LIKELIHOODS, bound, data, fitted
from tests.truths import assert_mean

PRIOR = pbnn.Prior(weight=1.7, bias=0.6)


class Arcsine(kernels.Kernel):
    """Williams's formula for PRIOR and two inputs."""

    def __init__(self): ...

    def __call__(self, X, Y=None, eval_gradient=False):
        Y = X if Y is None else Y

        def inner(a, b):
            return 2 * (0.6**2 + 1.7**2 / 2 * a @ b.T)

        norms = np.sqrt(np.outer(1 + np.diag(inner(X, X)), 1 + np.diag(inner(Y, Y))))
        return 0.6**2 + 1.7**2 * 2 / np.pi * np.arcsin(inner(X, Y) / norms)

    def diag(self, X):
        return np.diag(self(X)).copy()

    def is_stationary(self):
        return False


def erf_model(likelihood):
    return pbnn.BNN(pbnn.MLP(activation="erf"), likelihood, PRIOR, standardize=False)


@pytest.mark.parametrize("targets", ["gaussian", "two-targets"])
def test_regression_equals_scikit_learns(targets):
    (X, y), (X_new, _) = data(targets), data(rows=9, seed=1)
    expected = GaussianProcessRegressor(Arcsine(), alpha=0.5**2, optimizer=None).fit(X, y)
    posterior = pbnn.fit(erf_model(pbnn.Gaussian(0.5)), X, y, pbnn.GPLimit())
    found, (mean, std) = posterior.predict(X_new), expected.predict(X_new, return_std=True)
    np.testing.assert_allclose(found.mean, mean, rtol=1e-9)
    np.testing.assert_allclose(found.epistemic_std, std, rtol=1e-8)
    assert posterior.log_evidence == pytest.approx(expected.log_marginal_likelihood_value_)


@pytest.mark.parametrize("activation", ["erf", "relu"])
def test_data_without_noise_do_not_break_the_search(activation):
    x = np.linspace(-3, 3, 150)
    posterior = pbnn.fit(
        pbnn.BNN(pbnn.MLP([9, 9], activation=activation)), x, np.sin(3 * x), pbnn.GPLimit()
    )
    np.testing.assert_allclose(
        posterior.predict(x[1:] - 0.02).mean, np.sin(3 * (x[1:] - 0.02)), atol=0.01
    )


def test_two_classes_equal_scikit_learns():
    X, y = data("bernoulli")
    expected = GaussianProcessClassifier(Arcsine(), optimizer=None).fit(X, y)
    posterior = pbnn.fit(erf_model(pbnn.Bernoulli()), X, y, pbnn.GPLimit())
    assert posterior.log_evidence == pytest.approx(
        expected.log_marginal_likelihood_value_, abs=1e-5
    )
    np.testing.assert_allclose(posterior.predict(X).probs, expected.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("likelihood", ["categorical", "poisson", "bernoulli"])
def test_linear_kernel_equals_laplace_over_the_weights(likelihood):
    X, y = data(likelihood)
    bnn = pbnn.BNN(pbnn.MLP(()), LIKELIHOODS[likelihood], PRIOR)
    gp, weights = (pbnn.fit(bnn, X, y, method) for method in (pbnn.GPLimit(), pbnn.Laplace()))
    assert gp.log_evidence == pytest.approx(weights.log_evidence, abs=1e-5)
    np.testing.assert_allclose(gp.predict(X).log_prob(y), weights.predict(X).log_prob(y), atol=1e-5)


def test_class_draws_have_the_predictive_covariance():
    posterior, (X, _) = fitted("gp", "categorical"), data(rows=3, seed=1)
    outputs = posterior._approximation.outputs(posterior.to_pyro().encode(X))
    f = posterior.sample_functions(X, 20_000) - outputs.mean.numpy()
    assert_mean(f, 0)
    assert_mean(f[..., None] * f[..., None, :], outputs.covariance[0].numpy())


@pytest.mark.parametrize("likelihood", ["two-targets", "categorical", "bernoulli", "poisson"])
def test_evidence_gradient_equals_finite_differences(likelihood):
    net, rows = bound(pbnn.BNN(pbnn.MLP(), LIKELIHOODS[likelihood]), *data(likelihood, rows=20))
    evidence, beta = Evidence(net, rows, Monitor()), net.likelihood.start(rows, 0.5)
    gram, other = (
        Kernel.of(net, net.prior.precisions.starting_at(s)).gram(rows.x) for s in (1.0, 2.0)
    )
    with torch.no_grad():
        _, by_gram, by_beta = evidence.at(gram, beta)
        ends = [evidence.at(gram + h * other, beta * (1 + h))[0] for h in (1e-4, -1e-4)]
    slope = (by_gram * other).sum() + by_beta @ beta
    assert slope.item() == pytest.approx((ends[0] - ends[1]) / 2e-4, rel=1e-3)
