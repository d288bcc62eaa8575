"""Every method against Bayesian linear regression, where the answer is known."""

import numpy as np
import pytest
from pyro.infer import autoguide
from scipy import optimize, stats

import pbnn
from tests.cases import quiet_fit
from tests.truths import LINEAR, NOISE, assert_mean, linear_data, linear_regression

X, Y = linear_data()
X_NEW, Y_NEW = linear_data(6, seed=1)
TRUTH = linear_regression(X, Y)
EXACT = [*(pbnn.Laplace(curvature=name) for name in ("full", "kron", "hessian")), pbnn.GPLimit()]


def weight_draws(posterior):
    draws = posterior.to_arviz(weights=True).posterior
    return np.concatenate([draws["weight_1"][:, :, 0], draws["bias_1"]], axis=-1).reshape(-1, 4)


@pytest.mark.parametrize("method", [*EXACT, pbnn.Laplace(modes=2)], ids=repr)
def test_exact_methods_agree_to_rounding(method):
    posterior = pbnn.fit(LINEAR, X, Y, method)
    predictive, (mean, variance) = posterior.predict(X_NEW), TRUTH.at(X_NEW)
    normal = stats.norm(mean, np.sqrt(variance + NOISE**2))
    assert posterior.log_evidence == pytest.approx(TRUTH.log_evidence, abs=1e-9)
    np.testing.assert_allclose(predictive.mean, mean, atol=1e-9)
    np.testing.assert_allclose(predictive.epistemic_std**2, variance, rtol=1e-9)
    np.testing.assert_allclose(predictive.log_prob(Y_NEW), normal.logpdf(Y_NEW), atol=1e-8)
    np.testing.assert_allclose(predictive.interval(0.8), normal.interval(0.8), atol=1e-8)


@pytest.mark.parametrize("method", EXACT, ids=repr)
def test_function_draws_have_the_joint_covariance(method):
    f = pbnn.fit(LINEAR, X, Y, method).sample_functions(X_NEW, 20_000) - TRUTH.at(X_NEW)[0]
    rows = np.column_stack([X_NEW, np.ones(6)])
    assert_mean(f, 0)
    assert_mean(f[:, :, None] * f[:, None, :], rows @ TRUTH.covariance @ rows.T)


@pytest.mark.parametrize(
    "method",
    [
        pbnn.NUTS(draws=5000),
        pbnn.HMC(draws=5000, steps=5),
        pbnn.NUTS(draws=600, warmup=60, chains=1, engine="pyro"),
        pbnn.HMC(draws=600, warmup=60, chains=1, steps=7, engine="pyro"),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_samplers_agree_within_monte_carlo_error(method):
    errors = weight_draws(pbnn.fit(LINEAR, X, Y, method)) - TRUTH.mean
    assert_mean(errors, 0)
    assert_mean(errors[:, :, None] * errors[:, None, :], TRUTH.covariance)


@pytest.mark.slow
def test_full_rank_svi_is_within_a_fifth_of_a_standard_deviation():
    method = pbnn.SVI(autoguide.AutoMultivariateNormal, steps=2000, draws=10)
    fitted = quiet_fit(LINEAR, X, Y, method).guide.get_posterior()
    spread = np.sqrt(np.diag(TRUTH.covariance))
    assert np.abs((fitted.mean.detach().numpy() - TRUTH.mean) / spread).max() < 0.2
    error = fitted.covariance_matrix.detach().numpy() - TRUTH.covariance
    assert np.abs(error / np.outer(spread, spread)).max() < 0.2


@pytest.mark.parametrize("method", [pbnn.Laplace(guard=False), pbnn.GPLimit()], ids=repr)
def test_learnt_scales_maximise_the_exact_evidence(method):
    learnt = pbnn.Learned(0.5, shape=1.0)
    prior = pbnn.Prior(weight=learnt, bias=learnt, groups="layer", fan_in=False)
    model = pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(learnt), prior, standardize=False)

    def objective(log_scales):
        precisions = np.exp(-2 * log_scales)
        hyperprior = np.sum(np.log(precisions) - 0.25 * precisions)
        return -linear_regression(X, Y, *np.exp(log_scales)).log_evidence - hyperprior

    best = np.exp(optimize.minimize(objective, np.zeros(3)).x)
    found = pbnn.fit(model, X, Y, method).hyperparameters
    np.testing.assert_allclose(list(found.values()), best, rtol=5e-3)


def test_each_target_gets_its_own_noise_and_gamma():
    other = X[:, 0] + 0.05 * np.random.default_rng(1).normal(size=len(X))
    model = pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(), LINEAR.prior, standardize=False)
    both = pbnn.fit(model, X, np.column_stack([Y, other]), pbnn.Laplace())
    apart = [pbnn.fit(model, X, y, pbnn.GPLimit()) for y in (Y, other)]
    assert both.hyperparameters["noise"] == pytest.approx(
        [p.hyperparameters["noise"] for p in apart], rel=5e-3
    )
    assert both.log_evidence == pytest.approx(sum(p.log_evidence for p in apart), abs=1e-2)
