"""A stack's predictions, against draws from its members that NumPy mixes."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

import pbnn
from tests.cases import expects_outside, quiet_fit
from tests.results.stacking.pools import LINE, NUMBERS, pooled, table, weighted

pytestmark = [pytest.mark.slow, expects_outside]
DRAWS, ERRORS = 40_000, 4.5


def brute_force(pool, X, joint=False):
    counts = np.rint(DRAWS * pool.weights).astype(int)
    pairs = zip(pool.members, counts, strict=True)
    return np.concatenate([one.predict(X).sample(n, seed=1, joint=joint) for one, n in pairs])


def assert_mean_is(values, expected, slack=0.0):
    """A Gaussian's fixed points, and a quadrature, need a little slack."""
    error = values.std(0) / len(values) ** 0.5
    assert (np.abs(values.mean(0) - expected) <= ERRORS * error + slack).all()


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers_are_those_of_brute_force(name):
    pool, (X, y) = pooled(name), table(name, 5, seed=3)
    found, draws, y = pool.predict(X), brute_force(pool, X), np.asarray(y)
    assert_mean_is(draws, found.mean)
    assert_mean_is((draws - draws.mean(0)) ** 2, found.std**2, 0.01 * found.std**2)
    assert_mean_is(draws <= y, found.cdf(y), 1e-3)
    for level in (0.002, 0.05, 0.5, 0.8, 0.97):
        quantile, error = found.quantile(level), ERRORS * (level * (1 - level) / DRAWS) ** 0.5
        assert ((draws < quantile).mean(0) <= level + error).all()
        assert ((draws <= quantile).mean(0) >= level - error).all()

    others = np.random.default_rng(0).permutation(draws)
    crps = (np.abs(draws - y) - np.abs(draws - others) / 2).reshape(DRAWS, -1).mean(1)
    scores = found.score(y)
    assert_mean_is(crps, scores["crps"], 1e-3 * scores["crps"])
    densities = [np.exp(one.predict(X).log_prob(y)) for one in pool.members]
    assert scores["log_likelihood"] == pytest.approx(np.log(pool.weights @ densities).mean())

    own = found.sample(DRAWS, seed=2)
    assert_mean_is(own <= y, found.cdf(y), 1e-3)
    offsets = (own - own.mean(0)).reshape(DRAWS, 5, -1)
    assert_mean_is(offsets[:, 0] * offsets[:, 2], 0.0)


@pytest.mark.parametrize("name", ["mixture", "poisson", "hurdle", "proportion"])
def test_a_quantile_inverts_the_distribution_function(name):
    found = pooled(name).predict(table(name, 30, seed=3)[0])
    for level in (0.001, 0.999):  # where both use the same points
        quantile = found.quantile(level)
        assert (found.cdf(quantile) >= level - 1e-7).all()
        assert (found.cdf(np.nextafter(quantile, -np.inf)) <= level + 1e-7).all()


def test_joint_draws_take_one_member_and_one_function():
    pool, X = pooled("mixture"), np.array([[1.0, 0.3]]).repeat(6, 0) + np.arange(6)[:, None] / 50
    found, truth = pool.predict(X), brute_force(pool, X, joint=True).sum(1)
    draws = found.sample(DRAWS, joint=True)
    for value in np.quantile(truth, [0.05, 0.5, 0.95]):
        assert_mean_is(1.0 * (draws.sum(1) <= value) - (truth <= value), 0.0)
    offsets = draws - draws.mean(0)
    assert_mean_is(offsets[:, 0] * offsets[:, 5], found.cov[0, 5])
    np.testing.assert_allclose(found.cov.diagonal(), found.epistemic_std**2, rtol=1e-3)
    np.testing.assert_array_equal(found.sample(9, joint=True), found.sample(9, joint=True))


@pytest.mark.parametrize("name", ["mixture", "categorical"])
def test_the_interval_of_the_mean_holds_its_draws(name):
    pool, X = pooled(name), table(name, 4, seed=3)[0]
    lower, upper = pool.predict(X).interval(0.8, of="mean")
    (draws,) = pool.mean_draws(X, draws=4_000)
    # A member has only 40 draws, and an end lies between two.
    assert_mean_is((lower <= draws) & (draws <= upper), 0.8, pool.weights.max() / 40)


@pytest.mark.parametrize("name", ["categorical", "bernoulli"])
def test_classes_are_matched_by_label(name):
    pool, (X, y) = pooled(name), table(name, 6, seed=3)
    found, each = pool.predict(X), [one.predict(X) for one in pool.members]
    assert each[0].classes.tolist() != each[1].classes.tolist()
    frames = [pd.DataFrame(one.probs, columns=one.classes)[found.classes] for one in each]
    probs = np.tensordot(pool.weights, frames, 1)
    np.testing.assert_allclose(found.probs, probs)
    np.testing.assert_allclose(np.exp(found.log_prob(y)), probs[y[:, None] == found.classes])
    assert_mean_is(found.sample(DRAWS)[..., None] == found.classes, probs, 1e-3)
    noise = special.entr(pool.mean_draws(X, draws=4_000)[0]).sum(-1)
    assert_mean_is(found.entropy - noise, found.mutual_information, 1e-3)


@pytest.mark.parametrize("name", ["mixture", "two-targets", "categorical", "bernoulli"])
def test_slopes_are_those_of_the_prediction_in_numpy_and_in_torch(name):
    pool, X = pooled(name), table(name, 3, seed=3)[0]

    def centre(X):
        found = pool.predict(X)
        return (found.probs if hasattr(found, "probs") else found.mean).reshape(3, -1)

    step = np.array([1e-4, 0])
    slopes = (centre(X + step) - centre(X - step)) / 2e-4
    found = pool.gradient(X).mean.to_numpy()[:, ::2]
    np.testing.assert_allclose(found, slopes[:, -found.shape[1] :], atol=5e-3)
    means, _ = pool.to_torch(2_000)(torch.tensor(X))
    assert len(means) == 2_000
    assert_mean_is(means.numpy(), centre(X))


def test_importance_is_of_the_pooled_mean():
    """Opposite slopes for a column cancel, as the members' own importances would not."""
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = X[:, 0]
    model = pbnn.BNN(LINE, pbnn.Gaussian(1.0), pbnn.Prior(weight=1.0, bias=1.0), standardize=False)
    sites = pbnn.sample_prior(model, X, y, draws=2).to_arviz(weights=True).posterior
    weight, bias = (next(name for name in sites if word in name) for word in ("weight", "bias"))
    members = []
    for sign in (1.0, -1.0):
        draws = {weight: 0 * sites[weight].values + [1.0, sign], bias: 0 * sites[bias].values}
        members.append(pbnn.Posterior.from_draws(model, X, y, draws))
    own, found = members[0].importance(), weighted(members, [3, 1]).importance()
    np.testing.assert_allclose(found["importance"], own["importance"][found.index] * [1, 0.5])


def test_chunks_and_gaps_change_nothing(monkeypatch):
    pool, (X, y) = pooled("mixture"), table("mixture", 12, seed=3)
    X[4, 0] = np.nan
    with pytest.warns(pbnn.InputWarning, match="missing value") as caught:
        whole = pool.predict(X)
    assert sum("missing" in str(one.message) for one in caught) == 1
    with pytest.warns(pbnn.InputWarning):
        means = [one.predict(X).mean for one in pool.members]
    np.testing.assert_allclose(whole.mean, pool.weights @ means)
    frame, scores, parts = whole.to_frame(), whole.score(y), whole.take(slice(None))
    monkeypatch.setattr(pbnn._limits.chunks, "__defaults__", (5_000,))
    pd.testing.assert_frame_equal(parts.to_frame(), frame, rtol=1e-5)
    assert parts.score(y) == pytest.approx(scores, rel=1e-5)


def test_weights_and_bounds_of_new_rows_are_scored_after_pooling():
    pool, (X, y) = pooled("mixture"), table("mixture", 8, seed=3)
    found, weight, side = pool.predict(X), np.arange(8) / 2, np.arange(8) % 2
    each = np.where(side, np.log1p(-found.cdf(y)), found.log_prob(y))
    scores = found.score(y, sample_weight=weight, censored=side)
    assert scores["log_likelihood"] == pytest.approx(np.average(each, weights=weight), abs=1e-3)


def test_an_atom_that_no_training_row_had_is_not_mixed_with_a_density():
    X, y = table("proportion")
    y = y.clip(0.02, 0.98)
    shares = quiet_fit(pbnn.BNN(LINE, pbnn.Proportion()), X, y, pbnn.Laplace(guard=False))
    pool = weighted([quiet_fit(pbnn.BNN(LINE), X, y, pbnn.GPLimit()), shares], [1, 1])
    found, own = pool.predict(X[:1]), shares.predict(X[:1])
    assert found.log_prob([0.0]) == pytest.approx(own.log_prob([0.0]) + np.log(0.5))


def test_a_wild_member_does_not_blur_the_quadrature():
    X, y = table("mixture")
    models = pbnn.BNN(LINE), pbnn.BNN(LINE, pbnn.Gaussian(1e4))
    with pytest.warns(pbnn.InputWarning, match="fixed noise"):
        pool = weighted([quiet_fit(one, X, y, pbnn.GPLimit()) for one in models], [0.99, 0.01])
    each = [one.predict(X) for one in pool.members]
    mean, std = (np.array([getattr(one, name) for one in each]) for name in ("mean", "std"))

    def distance(gap, std):  # E|N(gap, std²)|
        z = gap / std
        return gap * special.erf(z / 2**0.5) + std * (2 / np.pi) ** 0.5 * np.exp(-(z**2) / 2)

    apart = distance(mean[:, None] - mean, np.hypot(std[:, None], std))
    crps = pool.weights @ distance(mean - y, std) - pool.weights @ (pool.weights @ apart) / 2
    assert pool.predict(X).score(y)["crps"] == pytest.approx(crps.mean(), rel=5e-3)
