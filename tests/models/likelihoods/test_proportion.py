import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import pbnn
from tests.cases import BRIEF, METHODS, data, quiet_fit
from tests.truths import assert_mean

LINEAR = pbnn.BNN(pbnn.MLP(()), pbnn.Proportion(), pbnn.Prior(weight=30.0, bias=30.0))


@pytest.mark.slow
def test_without_ends_or_hidden_units_it_is_beta_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = rng.beta(12 * special.expit(0.8 * x - 1), 12 * special.expit(1 - 0.8 * x))

    def cost(point):
        mean, total = special.expit(point[0] + point[1] * x), np.exp(point[2])
        return -stats.beta.logpdf(y, mean * total, (1 - mean) * total).sum()

    classical = optimize.minimize(cost, [0, 0, 2]).x
    posterior = pbnn.fit(LINEAR, x, y, pbnn.Laplace())
    predictive = posterior.predict([-1.0, 0.0, 1.0])
    expected = special.expit(classical[0] + classical[1] * np.array([-1, 0, 1]))
    assert (np.abs(predictive.mean - expected) < 0.2 * predictive.epistemic_std).all()
    assert posterior.hyperparameters["noise"] ** -2 == pytest.approx(np.exp(classical[2]), rel=0.02)
    assert (predictive.cdf(0.0) < 1e-3).all()


@pytest.mark.parametrize("noise", [0.02, 0.3, 2.0])
def test_the_distribution_function_and_the_quantiles_are_the_mixtures(noise):
    likelihood, (X, y) = pbnn.Proportion(noise, zeros=0.1, ones=0.05), data("proportion")
    bnn = pbnn.BNN(pbnn.MLP(()), likelihood, pbnn.Prior(weight=1.0, bias=1.0), standardize=False)
    prior = pbnn.sample_prior(bnn, X, y, draws=30)
    f, predictive = prior.sample_functions(X, 30), prior.predict(X)
    zero, between, _ = special.softmax([np.log(0.1) - f, 0 * f, np.log(0.05) + f], axis=0)
    each = stats.beta(special.expit(f) / noise**2, special.expit(-f) / noise**2)
    value = y.clip(max=0.99)
    np.testing.assert_allclose(predictive.cdf(value), (zero + between * each.cdf(value)).mean(0))
    assert (predictive.cdf(-1e-9) == 0).all() and (predictive.cdf(1.0) == 1).all()
    for q in (0.01, 0.3, 0.5, 0.7, 0.99):
        found = predictive.quantile(q)
        margin = 1e-7 * np.minimum(found, 1 - found) + np.where(found < 0.5, 1e-300, 4e-16)
        assert (predictive.cdf(found - margin) <= q).all()
        assert (predictive.cdf(found + margin) >= q).all()
    assert (predictive.quantile(0.01) == 0).all() and (predictive.quantile(0.99) == 1).all()
    assert_mean(predictive.take(slice(3)).sample(20_000) == 0, zero.mean(0)[:3])


@pytest.mark.parametrize("method", ["laplace", "nuts"])
@pytest.mark.parametrize("size", [1e-4, 1e-8, -1e-6])
@pytest.mark.slow
def test_shares_near_an_end_keep_their_size_and_their_scatter(size, method):
    rng = np.random.default_rng(0)
    x, gaps = rng.normal(size=100), abs(size) * rng.gamma(25, 1 / 25, 100)
    bnn = pbnn.BNN(pbnn.MLP(()), pbnn.Proportion())
    predictive = quiet_fit(bnn, x, gaps if size > 0 else 1 - gaps, METHODS[method]).predict([0.0])
    ends = np.ravel(predictive.interval(0.9))
    expected = stats.gamma(25, scale=abs(size) / 25).interval(0.9)
    np.testing.assert_allclose(ends if size > 0 else 1 - ends[::-1], expected, rtol=0.15)
    assert predictive.cdf(0.0) < 0.005


@pytest.mark.parametrize("method", ["laplace", "nuts"])
@pytest.mark.slow
def test_two_targets_have_their_own_ends_and_may_have_gaps(method):
    X, y = data("proportion", rows=150)
    Y = pd.DataFrame({"a": y.clip(min=0.01), "b": y.clip(max=0.99)})
    Y.iloc[:5, 0] = np.nan
    with pytest.warns(pbnn.InputWarning, match="not measured"):
        found = quiet_fit(LINEAR, X, Y, BRIEF[method]).hyperparameters
    assert found["zeros"][0] < 0.2 * found["zeros"][1] and found["ones"][1] < 0.2 * found["ones"][0]


def test_what_is_no_share_is_refused_by_its_row():
    x, y = [1, 2, 3, 4], [0.0, 0.5, 1.2, 1.0]
    with pytest.raises(pbnn.InputError, match="row 2: 1.2 is not a share"):
        pbnn.fit(LINEAR, x, y, pbnn.NUTS(draws=10**5))
    with pytest.raises(pbnn.InputError, match="leave transform out"):
        pbnn.fit(pbnn.BNN(likelihood=pbnn.Proportion(), transform="log"), x, y, pbnn.Laplace())
    predictive = pbnn.fit(LINEAR, x, np.minimum(y, 0.8), pbnn.Laplace()).predict(x)
    with pytest.warns(pbnn.InputWarning, match="outside what the fit can predict.*row 2"):
        assert np.isneginf(predictive.log_prob(y)).tolist() == [False, False, True, False]
