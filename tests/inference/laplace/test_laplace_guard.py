"""Tables on which the textbook procedure ends in a constant, an overfit or absurd intervals."""

from dataclasses import replace

import numpy as np
import pyro
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import pbnn
from pbnn.inference.laplace import tuning
from tests.cases import quiet_fit
from tests.truths import assert_mean

# Among so many new rows, a few always lie outside the training rows.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.* outside what the fit saw:pbnn.InputWarning"),
]


def laplace(network, likelihood, X, y, **settings):
    return quiet_fit(pbnn.BNN(network, likelihood), X, y, pbnn.Laplace(**settings))


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_is_ranked_about_as_well_as_by_logistic_regression(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4750, 12))
    y = rng.random(4750) < special.expit(-3.7 + X[:, :4] @ [0.7, -0.6, 0.5, 0.4])
    probs = laplace(pbnn.MLP([12]), pbnn.Bernoulli(), X[:750], y[:750]).predict(X[750:]).probs
    linear = LogisticRegression().fit(X[:750], y[:750]).decision_function(X[750:])
    assert roc_auc_score(y[750:], probs[:, 1]) > roc_auc_score(y[750:], linear) - 0.05


@pytest.mark.parametrize("seed", range(2))
def test_overdispersed_counts_get_means_of_the_datas_size(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(5, size=(1300, 10))
    y = rng.poisson(np.exp(1 + 0.4 * np.tanh(X[:, 0])) * rng.gamma(0.4, 2.5, 1300))
    predictive = laplace(pbnn.MLP([12]), pbnn.Poisson(), X[:300], y[:300]).predict(X[300:])
    assert predictive.mean.max() < 2 * y.max()
    assert np.mean((predictive.mean - y[300:]) ** 2) ** 0.5 < 1.5 * y[300:].std()


@pytest.mark.parametrize("seed", [0, 2])
def test_few_rows_are_predicted_no_worse_than_by_a_constant(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1060, 8))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=1060)
    found = laplace(pbnn.MLP([20]), pbnn.Gaussian(), X[:60], y[:60]).predict(X[60:])
    constant = stats.norm.logpdf(y[60:], y[:60].mean(), y[:60].std())
    assert found.log_prob(y[60:]).mean() > constant.mean() - 0.2


def test_more_columns_than_rows_get_intervals_that_fit_and_draws_that_agree():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(540, 100))
    y = np.sin(2 * X[:, 0]) + 0.8 * X[:, 1] + 0.1 * rng.normal(size=540)
    posterior = laplace(pbnn.MLP([50]), pbnn.Gaussian(), X[:40], y[:40])
    predictive = posterior.predict(X[40:])
    assert predictive.std.mean() < 1.5 * y.std() and predictive.score(y[40:])["coverage"] > 0.85
    program, few = posterior.to_pyro(), posterior.predict(X[40:43])
    through_pyro = pyro.infer.Predictive(
        program, guide=posterior.guide, num_samples=800, parallel=True
    )
    for f in (
        posterior.sample_functions(X[40:43], 4000),
        program.restore(through_pyro(X[40:43]))["f"],
    ):
        assert_mean((np.reshape(np.asarray(f), (-1, 3)) - few.mean) ** 2, few.epistemic_std**2)


def test_many_classes_are_not_underconfident():
    rng = np.random.default_rng(0)
    y = rng.integers(30, size=1450)
    X = 2 * rng.normal(size=(30, 8))[y] + rng.normal(size=(1450, 8))
    posterior = laplace(pbnn.MLP([16]), pbnn.Categorical(), X[:450], y[:450], curvature="kron")
    scores = posterior.predict(X[450:]).score(y[450:])
    assert scores["accuracy"] > 0.8 and scores["calibration_error"] < 0.1


def test_a_predicted_noise_does_not_collapse_onto_the_residuals():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, 12))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * np.exp(0.5 * X[:, 2]) * rng.normal(size=1150)
    posterior = laplace(pbnn.MLP([12]), pbnn.Heteroscedastic(), X[:150], y[:150])
    assert 0.82 < posterior.predict(X[150:]).score(y[150:])["coverage"] < 0.97


@pytest.mark.parametrize(
    "likelihood",
    [pbnn.Heteroscedastic(), pbnn.Mixture(), pbnn.Hurdle(pbnn.Mixture()), pbnn.Hurdle()],
    ids=repr,
)
def test_every_kind_of_noise_takes_the_held_out_rows_factor(likelihood, monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 1))
    y = 10 + X[:, 0] + 0.2 * rng.normal(size=60)
    y[:10] *= not isinstance(likelihood, pbnn.Hurdle)
    monkeypatch.setattr(tuning, "ROUNDS", 4)
    monkeypatch.setattr(tuning, "HOLDOUT", replace(tuning.HOLDOUT, enough_rows=1))

    def spread(factor):
        """Of the upper part, which a hurdle's zeros leave alone."""
        monkeypatch.setattr(tuning, "NOISE_FACTORS", (factor,))
        laplace(pbnn.MLP([2]), likelihood, X, y).save(path := tmp_path / f"{factor}.pbnn")
        return np.diff(pbnn.load(path).predict([[0.0]]).quantile([0.6, 0.95])[:, 0])[0]

    # Four times the variance is twice the noise. The doubt about the mean stays as it was.
    assert 1.4 < spread(4.0) / spread(1.0) < 2.1


@pytest.mark.parametrize("seed", range(6))
def test_the_uncertainty_in_a_gap_stays(seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([-1, 1], 80) * rng.uniform(1, 3, 80)
    y = np.sin(2 * x) + 0.3 * x + 0.15 * rng.standard_normal(80)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP([20])), x, y, pbnn.Laplace())
    in_gap, *at_data = posterior.predict([0.0, -2.0, 2.0]).epistemic_std
    assert in_gap > 2 * max(at_data)
