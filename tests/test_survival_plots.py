"""Pictures and reports of censored and weighted rows."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import pbnn
from pbnn import _report, plot
from pbnn._workflow.comparison import beside_baselines
from pbnn.plot import kaplan_meier
from tests.cases import data, expects_outside, fitted
from tests.truths import MAX_Z

pytestmark = expects_outside


def new_axes():
    return Figure().subplots()


def bounded(side, rows=200):
    """Times with ties, each censored at a limit of its own, and whole weights."""
    rng = np.random.default_rng(0)
    truth, limit = rng.exponential(10, (2, rows)).round()
    is_bound = side * truth > side * limit
    return np.where(is_bound, limit, truth), side * is_bound, rng.integers(1, 4, rows)


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
def test_kaplan_meier_and_its_error_are_scipys():
    y, side, counts = bounded(1)
    curve = kaplan_meier.estimate(y, side, counts)
    expected = stats.ecdf(
        stats.CensoredData.right_censored(y.repeat(counts), side.repeat(counts))
    ).sf
    np.testing.assert_allclose(curve.above, expected.evaluate(curve.values), atol=1e-12)
    upper = expected.confidence_interval(2 * stats.norm.cdf(1) - 1).high.evaluate(curve.values)
    np.testing.assert_allclose((curve.above + curve.std)[:-1], upper[:-1])


def test_left_censoring_is_right_censoring_of_the_negative():
    y, side, counts = bounded(-1)
    curve = kaplan_meier.estimate(y, side, counts)
    mirrored = stats.CensoredData.right_censored(-y.repeat(counts), side.repeat(counts) < 0)
    expected = stats.ecdf(mirrored).cdf.evaluate(-curve.values - 0.5)
    np.testing.assert_allclose(curve.above, expected, atol=1e-12)


def test_bounds_on_both_sides_give_the_likeliest_curve():
    rng = np.random.default_rng(0)
    y, side, weight = rng.integers(0, 5, 150), rng.integers(-1, 2, 150), rng.uniform(1, 2, 150)
    places = np.arange(-1, 6)
    allowed = np.sign(places - y[:, None]) == side[:, None]
    best = optimize.minimize(lambda z: -weight @ np.log(allowed @ special.softmax(z)), 0.0 * places)
    expected = 1 - special.softmax(best.x).cumsum()[1:-1]
    np.testing.assert_allclose(kaplan_meier.estimate(y, side, weight).above, expected, atol=1e-4)


@pytest.mark.parametrize("sides", [[1], [-1], [-1, 1]])
def test_a_fits_own_samples_look_calibrated_when_censored(sides):
    rows, rng = 3000, np.random.default_rng(1)
    predictive = fitted("gp").predict(data(rows=rows, seed=1)[0])
    y, side = predictive.sample(1, seed=2)[0], np.zeros(rows)
    for one in sides:
        limit = 10 + one * rng.uniform(0, 6, rows)
        y, side = np.where(one * y > one * limit, (limit, np.full(rows, one)), (y, side))
    bars = plot.pit(predictive, y, censored=side, ax=new_axes()).containers[0].datavalues
    assert np.abs(bars - rows / 10).max() < MAX_Z * np.sqrt(rows * 0.09)
    claimed, found = (
        plot.reliability(predictive, y, censored=side, ax=new_axes()).lines[1].get_data()
    )
    assert np.abs(claimed - found).max() < MAX_Z * np.sqrt(0.25 / rows)
    steps, (grid, predicted) = (
        line.get_data() for line in plot.survival(predictive, y, censored=side, ax=new_axes()).lines
    )
    assert predicted[9] == pytest.approx(1 - predictive.cdf(grid[9]).mean())
    middle = abs(grid - 10) < 3  # where half the rows or more are still uncensored
    errors = (np.interp(grid, *steps) - predicted)[middle]
    assert np.abs(errors).max() < MAX_Z * np.sqrt(0.25 / (rows / 2))
    dots, *arrows, _ = plot.predicted_vs_observed(predictive, y, censored=side, ax=new_axes()).lines
    assert np.isin(dots.get_xdata(), y[side == 0]).all() and len(arrows) == len(sides)


@pytest.mark.parametrize("likelihood", ["gaussian", "categorical"])
def test_a_weight_is_drawn_as_a_repeated_row(likelihood):
    posterior, (X, y), counts = fitted("gp", likelihood), data(likelihood), np.arange(48) % 3
    for draw in [plot.reliability, *[plot.survival] * (likelihood == "gaussian")]:
        found = draw(posterior.predict(X), y, sample_weight=counts, ax=new_axes())
        expected = draw(posterior.predict(X.repeat(counts, 0)), y.repeat(counts), ax=new_axes())
        for one, other in zip(found.lines, expected.lines, strict=True):
            np.testing.assert_allclose(one.get_xydata(), other.get_xydata(), atol=1e-9)


@pytest.mark.slow
def test_the_report_scores_the_training_rows_with_their_bounds():
    X, y = data(rows=150)
    y, side = y.clip(max=10), 1 * (y > 10)
    posterior = pbnn.fit(pbnn.BNN(), X, y, pbnn.GPLimit(), censored=side)
    page = _report.render(posterior, None, beside_baselines)
    scores = posterior.predict(X).score(y, censored=side)
    assert f"<th>Concordance</th><td>{scores['concordance']:.3f}</td>" in page
    assert f"Censored: {side.sum()}," in page and "Survival" in page and "<td>0.500</td>" in page
    assert "<th>RMSE" not in page and "not clearly better than" not in page


@pytest.mark.slow
def test_the_predicted_curve_of_a_count_falls_in_steps():
    posterior, (X, y) = fitted("gp", "poisson"), data("poisson")
    predictive, at = posterior.predict(X), np.arange(3) + 0.99
    curve = plot.survival(predictive, y, ax=new_axes()).lines[1].get_data()
    np.testing.assert_allclose(np.interp(at, *curve), 1 - predictive.cdf(at[:, None]).mean(1))
