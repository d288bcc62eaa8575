"""Weights and copied rows get their right meaning unasked."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pbnn
from tests.cases import BRIEF, METHODS, data, every_method, model, quiet_fit
from tests.truths import MAX_Z

pytestmark = pytest.mark.filterwarnings("error::pbnn.InputWarning")
STRAIGHT = pbnn.BNN(pbnn.MLP(()))


def encoded(X, y, bnn=STRAIGHT, **given):
    return bnn._encode(X, y, **{"weight_kind": "auto"} | given)


def measured(kind, seed, rows=300):
    """Tables whose repeats, if they have any, are all by chance."""
    rng = np.random.default_rng(seed)
    is_designed = kind.startswith("designed")
    X = rng.integers(0, 4, (rows, 2)) if is_designed else rng.normal(size=(rows, 2))
    y = 3 * X[:, 0] + X[:, 1] + rng.normal(size=rows)
    targets = {
        "rounded": y.round(1),
        "whole": (5 * y).round(),
        "precise": (y - 0.95 * (y - 3 * X[:, 0] - X[:, 1])).round(1),
        "zeros": np.abs(y) * (rng.random(rows) < 0.2),
        "limit": y.clip(min=1),
        "ratings": np.digitize(y, [0, 2, 4, 6]),
    }
    return X, 1.0 * targets.get(kind.split()[-1], y)


KINDS = ["plain", "rounded", "whole", "zeros", "limit"]
KINDS += [f"designed {kind}" for kind in (*KINDS, "precise", "ratings")]


@pytest.mark.filterwarnings("ignore:.* far from the rest")
@pytest.mark.parametrize("kind", KINDS)
def test_chance_repeats_stay_and_a_repeated_table_counts_once(kind):
    for seed, times in enumerate([2, 2, 3, 5]):
        X, y = measured(kind, seed)
        clean = encoded(X, y)
        assert len(clean.rows) == len(y)
        with pytest.warns(
            pbnn.InputWarning, match=f"{300 * (times - 1):,} rows left out as copies"
        ):
            found = encoded(np.tile(X, (times, 1)), np.tile(y, times))
        assert sorted(found.observed[:, 0]) == sorted(y)


@pytest.mark.filterwarnings("ignore:.* far from the rest")
@pytest.mark.parametrize("kind", ["plain", "rounded", "whole", "zeros", "limit", "designed plain"])
def test_rows_pasted_in_again_are_left_out_whatever_their_value(kind):
    X, y = measured(kind, 0)
    rows = np.append(range(300), np.random.default_rng(0).integers(300, size=100))
    frame = pd.DataFrame(X[rows]).assign(record=[f"r{row}" for row in range(400)])
    with pytest.warns(pbnn.InputWarning) as caught:
        assert encoded(frame, y[rows]).rows.tolist() == list(range(300))
    assert str(caught[0].message).startswith("100 rows left out as copies, first row 300")
    assert len(encoded(X[rows], y[rows], weight_kind="counts").rows) == 400


@every_method
@pytest.mark.slow
def test_every_row_twice_gives_the_fit_of_the_clean_table(method):
    X, y = data()
    frame = pd.DataFrame(X).assign(id=[f"p{row}" for row in range(48)])
    with pytest.warns(pbnn.InputWarning) as caught:
        twice = quiet_fit(model(), pd.concat([frame] * 2), np.tile(y, 2), BRIEF[method])
    assert "48 rows left out as copies" in str(caught[0].message)
    once = quiet_fit(model(), X, y, BRIEF[method])
    np.testing.assert_allclose(twice.predict(frame).to_frame(), once.predict(X).to_frame(), 1e-6)


def test_copies_neither_sway_the_choice_of_model_nor_straddle_folds():
    X, y = data(rows=60)
    twice = np.tile(X, (2, 1)), np.tile(y, 2)
    assert pbnn.BNN.for_data(*twice) == pbnn.BNN.for_data(X, y)
    with pytest.warns(pbnn.InputWarning, match="copies"):
        found = pbnn.cross_validate(STRAIGHT, *twice, pbnn.Laplace(), folds=2)
    pd.testing.assert_frame_equal(
        found, pbnn.cross_validate(STRAIGHT, X, y, pbnn.Laplace(), folds=2)
    )


@pytest.mark.parametrize(
    ("factor", "kind"), [(1 / 48, "auto"), (1000.1, "auto"), (1e-9, "auto"), (7, "relative")]
)
def test_relative_weights_are_scaled_to_average_one(factor, kind):
    (X, y), weights = data(), np.tile([0, 1, 3, 2], 12)
    given = {"sample_weight": factor * weights, "weight_kind": kind}
    found = pbnn.fit(STRAIGHT, X, y, pbnn.GPLimit(), **given)
    given = {"sample_weight": weights / 2, "weight_kind": "counts"}
    assert found.log_evidence == pytest.approx(
        pbnn.fit(STRAIGHT, X, y, pbnn.GPLimit(), **given).log_evidence
    )


@pytest.mark.parametrize("kind", ["plain", "designed plain", "designed ratings", "classes"])
@pytest.mark.parametrize("span", [(500, 1500), (20, 60), (1000, 1001)], ids=str)
def test_whole_survey_weights_are_not_taken_for_counts(kind, span):
    X, y = measured(kind, 0)
    bnn, y = (model("bernoulli"), y > 0) if kind == "classes" else (STRAIGHT, y)
    weights = np.random.default_rng(0).integers(*span, len(y))
    with pytest.raises(pbnn.InputError, match='weight_kind="relative"'):
        encoded(X, y, bnn, sample_weight=weights)


def test_small_whole_weights_are_counts_only_of_what_can_repeat():
    weights = np.random.default_rng(0).integers(1, 4, 300)
    with pytest.raises(pbnn.InputError, match="would hardly repeat"):
        encoded(*measured("plain", 0), model(), sample_weight=weights)
    cases = [("ratings", model(name)) for name in ("gaussian", "categorical", "poisson")]
    for kind, bnn in [*cases, ("plain", STRAIGHT)]:  # a line cannot bend to them
        found = encoded(*measured(kind, 0), bnn, sample_weight=weights).qualifiers.sample_weight
        np.testing.assert_array_equal(found[:, 0], weights)


@pytest.mark.parametrize("likelihood", ["gaussian", "categorical"])
@pytest.mark.parametrize("rows", [300, 30_000])
def test_a_table_of_frequencies_keeps_its_counts(likelihood, rows):
    X, y = measured("designed ratings", 0, rows)
    cells, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    found = encoded(cells[:, :2], cells[:, 2], model(likelihood), sample_weight=counts)
    np.testing.assert_array_equal(found.qualifiers.sample_weight[:, 0], counts)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["gaussian", "heteroscedastic"])
@pytest.mark.parametrize(
    "weights", [stats.uniform(500, 1000), stats.uniform(0, 0.01), stats.expon()]
)
def test_intervals_cover_under_relative_weights(likelihood, weights):
    X, y = data(rows=600, seed=1)
    given = {"sample_weight": weights.rvs(200, random_state=0)}
    posterior = quiet_fit(model(likelihood), X[:200], y[:200], METHODS["hmc"], **given)
    with pytest.warns(pbnn.InputWarning, match="outside"):
        scores = posterior.predict(np.vstack([X[200:], [50, 0]])).take(slice(400)).score(y[200:])
    assert abs(scores["coverage"] - 0.9) < MAX_Z * np.sqrt(0.09 / 400) and scores["rmse"] < 0.8


@every_method
@pytest.mark.parametrize("side", [-1, 1])
def test_a_target_that_is_all_bounds_on_one_side_is_refused(method, side):
    X, y = data("two-targets")
    for targets, given in [
        (y[:, 0], {"censored": side}),
        (y, {"censored": np.tile([0, side], (48, 1))}),
        (y[:, 0], {"censored": [0] + [side] * 47, "sample_weight": [0] + [1] * 47}),
    ]:
        with pytest.raises(pbnn.InputError, match="Every value of the target 'y1?' is censored"):
            pbnn.fit(model(), X, targets, BRIEF[method], **given)
