"""`NegativeBinomial` and `Ordinal`, against SciPy and against generated truths."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import special, stats

import pbnn
from pbnn.models.likelihoods.count_marginals import CountMixture
from pbnn.models.rows import Rows
from tests.cases import LIKELIHOODS, METHODS, bound, data, expects_outside, fitted, quiet_fit
from tests.truths import assert_mean

RECOVERING = {name: METHODS[name] for name in ("laplace", "nuts")}
CUTS, LEVELS = np.array([-2.0, -0.5, 0.2, 2.3]), ["none", "mild", "fair", "bad", "worst"]


@pytest.mark.parametrize("method", RECOVERING)
@pytest.mark.slow
def test_negative_binomial_recovers_its_rate_and_noise(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 1500)
    y = rng.poisson(np.exp(2 + 0.7 * x) * rng.gamma(1 / 0.6**2, 0.6**2, 1500))
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(()), pbnn.NegativeBinomial()), x, y, RECOVERING[method])
    predictive = posterior.predict([-1.0, 1.0])
    assert (np.abs(predictive.mean - np.exp([1.3, 2.7])) < 4 * predictive.epistemic_std).all()
    assert posterior.hyperparameters["noise"] == pytest.approx(0.6, abs=0.06)  # 4 standard errors


@pytest.mark.parametrize("rate", [0.3, 8.0, 350.0, 20_000.0])
@pytest.mark.parametrize("shape", [None, 0.5, 30.0])
def test_count_mixtures_equal_sums_over_the_counts(shape, rate):
    rates = rate * np.array([0.5, 1.0, 1.2])
    each = stats.poisson(rates) if shape is None else stats.nbinom(shape, shape / (shape + rates))
    counts = np.arange(int(each.ppf(1 - 1e-10).max()) + 1)
    below = each.cdf(counts[:, None]).mean(1)
    y = np.array([-2.0, 0.0, 0.7 * rate + 0.25, np.round(2 * rate)])[:, None]
    cells = np.tile(rates[:, None, None], (1, 4, 1))
    mixture = CountMixture(cells, None, None if shape is None else np.full_like(cells, shape))
    np.testing.assert_allclose(mixture.cdf(y)[:, 0], each.cdf(y).mean(1), atol=1e-10)
    for q in (0.01, 0.5, 0.999):
        assert (mixture.quantile(q) == np.searchsorted(below, q)).all()
    exact = np.abs(counts - y) @ np.diff(below, prepend=0) - below @ (1 - below)
    np.testing.assert_allclose(mixture.crps(y, None)[:, 0], exact, rtol=2e-3)


def test_a_target_that_is_no_count_makes_the_log_likelihood_infinite():
    posterior, (X, _) = fitted("nuts", "negative-binomial"), data()
    with pytest.warns(pbnn.InputWarning, match="outside .* 2 rows"):
        scores = posterior.predict(X[:3]).score([2.5, -1, 3])
    assert scores.pop("log_likelihood") == -np.inf and np.isfinite(list(scores.values())).all()


def ordinal_probs(x):
    return np.diff(special.expit(CUTS - 1.5 * x[:, None]), prepend=0, append=1)


@pytest.mark.parametrize("method", RECOVERING)
@pytest.mark.slow
def test_ordinal_recovers_its_cut_points(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 1500)
    y = np.array(LEVELS)[np.digitize(1.5 * x + rng.logistic(size=1500), CUTS)]
    bnn = pbnn.BNN(pbnn.MLP(()), pbnn.Ordinal(LEVELS))
    posterior, at = quiet_fit(bnn, x, y, RECOVERING[method]), np.array([-1.5, 0.0, 1.0])
    assert list(posterior.predict(at).classes) == LEVELS
    # Each to four standard errors.
    np.testing.assert_allclose(posterior.predict(at).probs, ordinal_probs(at), atol=0.07)
    np.testing.assert_allclose(posterior.hyperparameters["gaps"], np.diff(CUTS), rtol=0.3)
    assert bnn.fix(posterior.hyperparameters).likelihood.gaps == posterior.hyperparameters["gaps"]


@pytest.mark.parametrize("name", ["negative-binomial", "ordinal"])
def test_information_is_the_variance_of_the_score(name):
    likelihood = {"ordinal": pbnn.Ordinal(["low", "mid", "high"])}.get(
        name, pbnn.NegativeBinomial()
    )
    net, _ = bound(pbnn.BNN(likelihood=likelihood), *data(name))
    bound_likelihood, beta = net.likelihood, torch.tensor([0.5]).double()
    f = torch.tensor([[-1.0], [0.4]]).double().repeat(20_000, 1, 1).requires_grad_()
    rows = Rows.at(torch.zeros(2, 1))
    y = torch.from_numpy(
        bound_likelihood.simulate(f.detach(), beta, rows, np.random.default_rng(0))
    )
    (score,) = torch.autograd.grad(bound_likelihood.log_prob(f, beta, Rows(rows.x, y)).sum(), f)
    assert_mean(score**2, bound_likelihood.fisher(f[0].detach(), beta, rows).diagonal().numpy())


@pytest.mark.parametrize(
    ("y", "order", "classes"),
    [
        (pd.Series(pd.Categorical(list("bab"), list("cba"), ordered=True)), None, list("cba")),
        (pl.Series(list("bab"), dtype=pl.Enum(list("cba"))), None, list("cba")),
        ([10, 2, 2], None, [2, 10]),
        ([0.5, 1.5, 1.0], None, [0.5, 1.0, 1.5]),
        ([1, 3, 3], ["3", "2", "1"], [3, "2", 1]),
        (["Low", "high", "high"], ["low", "high"], ["Low", "high"]),
    ],
)
def test_where_the_order_comes_from(y, order, classes):
    prior = pbnn.sample_prior(pbnn.BNN(likelihood=pbnn.Ordinal(order)), [1, 2, 3], y, draws=3)
    assert list(prior.predict([1]).classes) == classes
    assert prior.predict([1, 2, 3]).log_prob(y).shape == (3,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "labels with no order"),
        ({"order": ["low", "high"]}, "row 0: mid is not in the order"),
        ({"order": ["low", "low"]}, "once each"),
        ({"order": "low,high"}, "order must list"),
        ({"order": ["low", "mid", "high"], "gaps": [1.0, 2.0]}, "3 levels have 1"),
    ],
)
def test_a_wrong_order_is_named(settings, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(pbnn.BNN(likelihood=pbnn.Ordinal(**settings)), [1, 2, 3], ["mid", "low", "high"])


def test_ordinal_and_categorical_fits_compare():
    fits = {name: fitted("nuts", name) for name in ("ordinal", "categorical")}
    assert pbnn.compare(fits, *data("ordinal", seed=1))["mean_gap"].max() < 0.5
    assert len(pbnn.compare(fits)) == 2


@pytest.mark.parametrize("name", ["poisson", "negative-binomial"])
@pytest.mark.parametrize("method", ["laplace", "hmc", "gp"])
@expects_outside
@pytest.mark.slow
def test_far_outside_the_data_a_mean_count_grows_no_faster_than_a_line(method, name):
    x = np.linspace(0, 4, 40)
    y = np.random.default_rng(0).poisson(np.exp(x))
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(()), LIKELIHOODS[name]), x, y, METHODS[method])
    edge, near, far, farther = posterior.predict([4.0, 10.0, 30.0, 50.0]).mean
    assert edge == pytest.approx(np.exp(4), rel=0.25)
    assert farther - far <= 1.01 * (far - near) and farther < 150 * y.max()


@pytest.mark.parametrize("name", ["poisson", "negative-binomial"])
def test_the_link_leaves_the_exponential_along_its_tangent(name):
    X, y = data(name)
    net, rows = bound(pbnn.BNN(likelihood=LIKELIHOODS[name]), X, y)
    (ceiling,), (offset,), forms = net.targets.ceilings, net.targets.offsets, net.likelihood
    assert 1.5 <= ceiling / y.max() < 2.2 and np.log2(ceiling**2) == pytest.approx(
        round(np.log2(ceiling**2))
    )
    past, beta = torch.tensor([[-1.0], [0.5], [30.0]]).double(), torch.tensor([3.0]).double()
    f, zeros = past + np.log(ceiling) - offset, Rows(rows.x[:3], 0 * rows.y[:3])
    mean, variance = forms.moments(f, beta, zeros)
    np.testing.assert_allclose(mean[:, 0], ceiling * np.array([np.exp(-1), 1.5, 31]))
    np.testing.assert_allclose(forms.distribution(f, beta, zeros).mean, mean)
    slopes = ceiling * past.clamp(max=0).exp()
    np.testing.assert_allclose(forms.fisher(f, beta, zeros).diagonal(), slopes**2 / variance)
    np.testing.assert_allclose(
        forms.log_prob_of_zero(f, beta, zeros)[:, 0], forms.log_prob(f, beta, zeros)
    )
