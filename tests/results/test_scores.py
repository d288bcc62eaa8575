import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from sklearn import calibration, metrics

import pbnn
from pbnn._data import TargetEncoder
from pbnn.models.likelihoods.count_marginals import CountMixture
from pbnn.models.likelihoods.marginals import LocationScaleMixture
from tests.cases import data, expects_outside, fitted

UNITS = TargetEncoder("real", ("y",), flat=True)


def test_regression_scores_match_independent_ones():
    posterior, (X, y) = fitted("nuts"), data(rows=20, seed=1)
    exported = posterior.to_arviz(weights=True).posterior
    W1, b1, W2, b2 = (
        np.concatenate(exported[n].to_numpy()) for n in ("weight_1", "bias_1", "weight_2", "bias_2")
    )
    X_fit, y_fit = data()
    hidden = np.tanh((X - X_fit.mean(0)) / X_fit.std(0) @ W1.swapaxes(1, 2) + b1[:, None])
    mu = ((hidden @ W2.swapaxes(1, 2))[..., 0] + b2) * y_fit.std() + y_fit.mean()
    sigma = exported["noise"].to_numpy().reshape(-1, 1)

    def folded_mean(m, s):
        return stats.foldnorm.mean(np.abs(m) / s, scale=s)

    pairs = folded_mean(mu[:, None] - mu, np.hypot(sigma[:, None], sigma)).mean((0, 1))
    lower, upper = posterior.predict(X).interval(0.9)
    scores, crps = posterior.predict(X).score(y), folded_mean(y - mu, sigma).mean(0) - pairs / 2
    assert scores.pop("crps") == pytest.approx(crps.mean(), rel=1e-4)  # pbnn's is by quadrature
    assert scores == pytest.approx(
        {
            "log_likelihood": np.mean(
                special.logsumexp(stats.norm.logpdf(y, mu, sigma), 0) - np.log(300)
            ),
            "rmse": metrics.root_mean_squared_error(y, mu.mean(0)),
            "coverage": np.mean((lower <= y) & (y <= upper)),
        }
    )
    np.testing.assert_allclose(stats.norm.cdf(upper, mu, sigma).mean(0), 0.95)


@pytest.mark.parametrize("likelihood", ["bernoulli", "categorical"])
@expects_outside
def test_class_scores_match_scikit_learns(likelihood):
    X, y = data(likelihood, rows=300, seed=1)
    predictive = fitted("laplace", likelihood).predict(X)
    probs, is_right = predictive.probs, predictive.labels == y
    accuracy, confidence = calibration.calibration_curve(is_right, probs.max(1), n_bins=10)
    rows = np.histogram(probs.max(1), np.linspace(0, 1, 11))[0]
    assert predictive.score(y) == pytest.approx(
        {
            "log_likelihood": -metrics.log_loss(y, probs),
            "accuracy": metrics.accuracy_score(y, predictive.labels),
            "brier": metrics.brier_score_loss(y, probs),
            "calibration_error": np.average(np.abs(accuracy - confidence), weights=rows[rows > 0]),
        }
    )
    np.testing.assert_allclose(predictive.entropy, stats.entropy(probs, axis=1))


@pytest.mark.parametrize("y", [0.3, -40.0])
@pytest.mark.parametrize("df", [None, 3.0])
def test_crps_of_a_lopsided_mixture_is_its_integral(df, y):
    loc, scale = np.array([0, 0.5, 2.0]), np.array([0.5, 1, 3.0])
    parts = stats.norm(loc, scale) if df is None else stats.t(df, loc, scale)
    below = integrate.quad(lambda t: parts.cdf(t).mean() ** 2, -np.inf, y)[0]
    above = integrate.quad(lambda t: parts.sf(t).mean() ** 2, y, np.inf)[0]
    mixture = LocationScaleMixture(loc.reshape(3, 1, 1), scale.reshape(3, 1, 1), df=df)
    assert mixture.crps(np.array([[y]]), UNITS).item() == pytest.approx(below + above, rel=1e-4)


def test_crps_of_many_draws_is_the_closed_form_in_every_cell():
    rng = np.random.default_rng(0)
    loc = rng.standard_t(3, (1000, 3, 2)) * [[0.01], [0.3], [3]]  # tails of unlike lengths
    scale, y = rng.uniform(0.5, 1.5, loc.shape), rng.normal(size=(3, 2))

    def mean_size(mean, sd):
        return mean * (2 * stats.norm.cdf(mean / sd) - 1) + 2 * sd * stats.norm.pdf(mean / sd)

    between = mean_size(loc - loc[:, None], np.hypot(scale, scale[:, None])).mean((0, 1))
    expected = mean_size(loc - y, scale).mean(0) - between / 2
    found = LocationScaleMixture(loc, scale).crps(y, UNITS)
    np.testing.assert_allclose(found[:2], expected[:2], rtol=5e-5)
    # A lone draw far from the others is a step between two points of the grid.
    np.testing.assert_allclose(found[2], expected[2], rtol=1e-2)


@pytest.mark.parametrize("size", [0.1, 5, 3000])
def test_crps_and_quantiles_of_counts_are_their_sums(size):
    rate, counts, y = size * np.array([0.8, 1, 1.5]), np.arange(10_000), round(size)
    cdf, mixture = (
        stats.poisson.cdf(counts[:, None], rate).mean(1),
        CountMixture(rate.reshape(3, 1, 1)),
    )
    assert mixture.crps(np.array([[y]]), UNITS).item() == pytest.approx(
        np.sum((cdf - (counts >= y)) ** 2), rel=1e-3
    )
    assert mixture.quantile(0.9).item() == np.argmax(cdf >= 0.9)


def test_gaps_are_left_out_of_scores_and_refused_by_log_prob():
    posterior, (X, y) = fitted("laplace"), data()
    gappy = pd.Series(y).mask(np.arange(48) == 0)
    with pytest.warns(pbnn.InputWarning, match="1 row with no target"):
        assert posterior.predict(X).score(gappy) == pytest.approx(
            posterior.predict(X[1:]).score(y[1:])
        )
    with pytest.raises(pbnn.InputError, match="first in row 0"):
        posterior.predict(X).log_prob(gappy)
    with pytest.raises(pbnn.InputError, match="'huge' is not among the classes"):
        fitted("laplace", "categorical").predict(X[:2]).log_prob(["low", "huge"])


@pytest.mark.parametrize("q", [1e-9, 0.05, 0.5, 0.999])
@pytest.mark.parametrize("df", [None, 2.1, 4.0, 500.0])
def test_quantiles_of_wild_mixtures_invert_scipys_distribution_function(df, q):
    rng = np.random.default_rng(0)
    loc = rng.normal(size=(7, 200, 1)) * 10 ** rng.uniform(-2, 3, (200, 1))
    scale, weights = 10 ** rng.uniform(-2, 4, loc.shape), rng.dirichlet(np.ones(7))
    mixture = LocationScaleMixture(loc, scale, weights, df)
    parts, found = (
        stats.norm(loc, scale) if df is None else stats.t(df, loc, scale),
        mixture.quantile(q),
    )
    expected = np.tensordot(weights, parts.cdf(found), 1)
    np.testing.assert_allclose(expected, q, rtol=1e-7)
    np.testing.assert_allclose(mixture.cdf(found), expected, rtol=1e-7)
