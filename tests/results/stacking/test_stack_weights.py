"""What a stack's weights must do, and the left-out scores that they come from."""

import numpy as np
import pytest
from scipy import optimize, stats

import pbnn
from pbnn._results import left_out_scores
from pbnn._results.stacking.weights import stacking_weights
from tests.cases import quiet_fit
from tests.results.stacking.pools import HMC, LAPLACE, LINE, pooled, quiet_stack, table


def weights_of(y, *members, doubt=0.0, row_weight=1.0):
    """Each member is a Gaussian, with any other mean that it claims last."""
    densities = np.array([stats.norm(*one[:2]).logpdf(y) for one in members])
    errors = np.array([one[2 if len(one) > 2 else 0] - y for one in members])[..., None]
    doubts = np.zeros_like(densities) + np.reshape(doubt, (-1, 1))
    return stacking_weights(densities, errors, doubts, row_weight + 0 * y)


@pytest.mark.parametrize("seed", range(5))
def test_the_true_model_among_wrong_ones_gets_nearly_all(seed):
    y = np.random.default_rng(seed).normal(size=2_000)
    assert weights_of(y, (1, 1), (0, 1), (0, 3), (-2, 0.5))[1] > 0.9


def test_with_many_rows_it_is_stacking_of_the_log_score():
    rng = np.random.default_rng(0)
    y = rng.normal(size=20_000) * np.where(rng.random(20_000) < 0.7, 1, 4)
    narrow, wide = stats.norm(0, 1).pdf(y), stats.norm(0, 4).pdf(y)
    best = optimize.minimize_scalar(
        lambda w: -np.log(w * narrow + (1 - w) * wide).sum(), bounds=(0, 1)
    )
    assert weights_of(y, (0, 1), (0, 4))[0] == pytest.approx(best.x, abs=1e-3)


@pytest.mark.parametrize("size", [1e2, 1e6, 1e50])
def test_wild_means_cost_a_member_its_weight_whatever_its_density(size):
    y = np.random.default_rng(0).normal(size=300)
    wild = np.where(np.arange(300) < 3, size, 0.0)
    assert weights_of(y, (0, 1, wild), (0, 1.5))[0] < (0.03 if size < 1e3 else 1e-300)


@pytest.mark.slow
def test_a_fit_that_runs_through_its_rows_is_not_flattered():
    rng, prior = np.random.default_rng(0), pbnn.Prior(weight=1.0, bias=1.0, fan_in=False)
    X = rng.normal(size=(200, 140))
    design = np.column_stack([X, np.ones(200)])
    y = design @ rng.normal(size=141) + rng.normal(size=200)
    model = pbnn.BNN(LINE, pbnn.Gaussian(1.0), prior, standardize=False)
    found = quiet_fit(model, X, y, pbnn.HMC(draws=50, chains=2, steps=20))._left_out_scores
    precision = np.linalg.inv(design @ design.T + np.eye(200))
    errors, spreads = precision @ y / precision.diagonal(), precision.diagonal() ** -0.5
    # Importance weights alone find about half of these errors, and a third of a nat too much.
    assert 0.75 < np.linalg.norm(found.error) * y.std() / np.linalg.norm(errors) < 1.33
    assert abs(found.log_density.mean() - stats.norm.logpdf(errors, 0, spreads).mean()) < 0.25


@pytest.mark.slow
def test_several_targets_do_not_add_up_their_leverages():
    rng, prior = np.random.default_rng(0), pbnn.Prior(weight=1.0, bias=1.0)
    X = rng.normal(size=(60, 8))
    y = X @ rng.normal(size=(8, 6)) / 3 + 0.3 * rng.normal(size=(60, 6))
    model = pbnn.BNN(LINE, pbnn.Gaussian(0.3), prior, standardize=False)
    methods = pbnn.HMC(draws=200, chains=2, steps=10), LAPLACE  # which is exact here
    found, exact = (quiet_fit(model, X, y, one)._left_out_scores.error for one in methods)
    assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(exact), rel=0.05)


def test_few_rows_or_doubt_draw_the_weights_together():
    y, members = np.random.default_rng(0).normal(size=1_000), ((0, 1), (0.5, 1.2))
    sure = weights_of(y, *members)[0]
    assert 0.3 < weights_of(y[:4], *members)[0] < 0.7 < sure
    assert 0.5 < weights_of(y, *members, doubt=1.0)[0] < sure - 0.1
    assert weights_of(y, (0, 1), (0, 1), doubt=[0.5, 0.0])[0] < 0.3
    np.testing.assert_allclose(weights_of(y, (0, 1), (0, 1), (0, 1)), 1 / 3)


def test_rows_count_by_their_weights_and_may_be_impossible():
    y = np.random.default_rng(0).normal(size=600) + np.repeat([0, 3], 300)
    assert weights_of(y, (0, 1), (3, 1), row_weight=np.repeat([1, 1e-3], 300))[0] > 0.9
    densities = np.array([[-np.inf, -np.inf, 0.0, 0.0], [-np.inf, 0.0, 0.0, 0.0]])
    first, second = stacking_weights(densities, np.ones((2, 4, 1)), np.zeros((2, 4)), np.ones(4))
    assert (first, second) == pytest.approx((1 / 3, 2 / 3), abs=1e-4)  # of ln w₂ + ln w₁w₂


@pytest.mark.slow
def test_the_true_transform_wins_in_the_users_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = 1e3 * np.exp(X @ [1.0, -0.5] + 0.4 * rng.normal(size=400))
    models = [pbnn.BNN(LINE), pbnn.BNN(LINE, transform="log"), pbnn.BNN(LINE, pbnn.StudentT())]
    members = [quiet_fit(model, X, y, LAPLACE) for model in models]
    pool = pbnn.stack(members)  # the misfits among them give no warning
    assert pool.weights[1] > 0.9 and members[0]._diagnostics.verdict == "misfit"
    assert pool.check()["ok"].all()


@pytest.mark.slow
@pytest.mark.parametrize("method", [pbnn.GPLimit(), pbnn.NUTS(draws=250, chains=2)], ids=repr)
def test_left_out_scores_are_those_of_refits(method):
    rng, prior = np.random.default_rng(0), pbnn.Prior(weight=1.0, bias=1.0, fan_in=False)
    design = np.column_stack([rng.normal(size=(30, 2)), np.ones(30)])
    z, counts = design @ [0.5, -0.3, 1.0] + 0.3 * rng.normal(size=30), 1 + np.arange(30) % 2
    model = pbnn.BNN(LINE, pbnn.Gaussian(0.3), prior, standardize=False, transform="log")
    given = {"sample_weight": counts, "weight_kind": "counts"}
    found = quiet_fit(model, design[:, :2], y := np.exp(z), method, **given)._left_out_scores
    truth = []
    for row, x in enumerate(design):
        scaled = design.T * (counts - (np.arange(30) == row)) / 0.09
        covariance = np.linalg.inv(scaled @ design + np.eye(3))
        std = np.sqrt(x @ covariance @ x + 0.09)
        own = stats.lognorm(std, scale=np.exp(x @ covariance @ scaled @ z))
        truth.append((own.logpdf(y[row]), (own.mean() - y[row]) / y.std()))
    tolerance = 0.03 if found.doubt.any() else 1e-3  # 500 draws miss by about half of that
    for own, exact in zip((found.log_density, found.error[:, 0]), np.transpose(truth), strict=True):
        assert np.sqrt(np.mean((own - exact) ** 2)) < tolerance
    np.testing.assert_array_equal(found.weight, counts)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["categorical", "bernoulli"])
def test_the_errors_of_classes_share_one_order(name, monkeypatch):
    monkeypatch.setattr(left_out_scores, "_MAX_LEVERAGE", 0.0)  # whose correction parts the two
    y = table(name)[1]
    is_own = y[:, None] == np.unique(y)
    for member in pooled(name).members:
        found = left_out_scores.left_out_scores(
            member._predictor, member._training, member._training_rows
        )
        np.testing.assert_array_equal(found.error < 0, is_own)
        np.testing.assert_allclose(1 + found.error[is_own], np.exp(found.log_density), atol=5e-3)


@pytest.mark.slow
def test_a_large_table_is_weighed_on_a_sample(monkeypatch):
    monkeypatch.setattr("pbnn._results.left_out_scores._MAX_ROWS", 20)
    X, y = table("mixture")
    side = 1 * (y > 12)
    given = {"censored": side, "sample_weight": np.linspace(0.5, 4, 48)}
    models = pbnn.BNN(LINE), pbnn.BNN(LINE, pbnn.StudentT())
    pool = quiet_stack([quiet_fit(one, X, np.minimum(y, 12), HMC, **given) for one in models])
    first, second = (one._left_out_scores for one in pool.members)
    assert len(first.weight) == 20 and np.ptp(first.weight / second.weight) < 1e-12
    assert pool.weights.min() > 0.1
