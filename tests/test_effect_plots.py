"""Pictures of averaged effects and of explanations, and the report's effects."""

import html

import numpy as np
import pandas as pd
import pytest

import pbnn
from pbnn import _report, plot
from pbnn._workflow.comparison import beside_baselines
from tests.cases import BRIEF, quiet_fit
from tests.results.stacking.pools import pooled
from tests.shared_fits import shared

NAME = r"$\oops$<i>"  # typesetting it would raise an error


def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(size=90), "treated": rng.integers(0, 2, 90)})
    X[NAME], X["old"] = rng.choice([r"$\bad{$", "b", "c"], 90), 5.0 * (X["age"] > 0)
    return X, X["treated"] * (1 + X["age"] ** 2) + 0.3 * rng.normal(size=90)


@shared
def trial(kind):
    X, y = table()
    y, likelihood = (y, pbnn.Gaussian()) if kind == "numbers" else (y > 0.5, pbnn.Bernoulli())
    return quiet_fit(pbnn.BNN(pbnn.MLP([6]), likelihood), X, y.rename(NAME + "!"), BRIEF["hmc"])


@pytest.mark.parametrize(("kind", "target"), [("numbers", None), ("classes", "False")])
def test_two_values_are_two_points_and_the_interval_of_their_difference(kind, target):
    posterior, (X, _) = trial(kind), table()
    ax = plot.effect(posterior, "treated", average=True, target=target)
    predictives = [posterior.predict(X.assign(treated=value)) for value in (0, 1)]
    heights = [(one.probs[:, 0] if target else one.mean).mean() for one in predictives]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), list(enumerate(heights)))
    assert ax.lines[0].get_linestyle() == "None"
    assert [one.get_text() for one in ax.get_xticklabels()] == ["0", "1"]
    bounds = posterior.contrast(X, "treated", [0, 1]).loc[1, ["lower", "upper"]]
    bounds = np.sort(-bounds) if target else bounds
    np.testing.assert_allclose(ax.collections[0].get_segments()[1][:, 1], heights[0] + bounds)
    assert float(ax.get_title().split()[1]) == pytest.approx(heights[1] - heights[0], abs=0.005)
    assert plot.effect(posterior, "treated").get_title().startswith("Difference +")


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
def test_an_averaged_curve_is_the_mean_prediction_over_the_rows():
    posterior, (X, _) = trial("numbers"), table()
    ages, heights = plot.effect(posterior, "age", average=True).lines[0].get_data()
    expected = [posterior.predict(X.assign(age=age)).mean.mean() for age in ages[::5]]
    np.testing.assert_allclose(heights[::5], expected)
    assert (np.diff(ages) > 0).all()


@pytest.mark.slow
def test_the_report_gives_a_difference_and_tells_of_poor_overlap():
    page = html.unescape(_report.render(trial("numbers"), None, beside_baselines))
    title = plot.effect(trial("numbers"), "treated", average=True).get_title()
    assert f"<figcaption>Effect of treated on {NAME}!. {title}</figcaption>" in page
    assert "Poor overlap" in page.split("<figcaption>Effect of old")[1].split("</figcaption>")[0]


@pytest.mark.slow
def test_explanations_are_drawn_as_bars_or_dots_with_text_as_text():
    found = trial("numbers").explain(table()[0][:5])
    bars, dots = plot.explanation(found, row=2, most=3), plot.explanation(found)
    values = found.mean.iloc[2].sort_values(key=abs, ascending=False)
    np.testing.assert_allclose([bar.get_width() for bar in bars.patches], values)
    lower, upper = bars.collections[0].get_segments()[0][:, 0]
    assert upper - lower == pytest.approx(3.29 * found.std.iloc[2][values.index[0]], rel=1e-3)
    assert bars.get_yticklabels()[-1].get_text() == "1 more"
    first = dots.get_yticklabels()[0].get_text()
    np.testing.assert_allclose(dots.collections[0].get_offsets()[:, 0], found.mean[first])
    for ax in (plot.explanation(found, row=0), dots):
        ax.figure.canvas.draw()


@pytest.mark.slow
def test_a_class_is_chosen_by_its_name():
    found = pooled("categorical").explain([[0.5, 0.5]])
    ax = plot.explanation(found, target="mid")
    assert sorted(bar.get_width() for bar in ax.patches) == sorted(found.mean["mid"].iloc[0])
    assert ax.get_xlabel() == "Shapley value for P(mid)"
    for given, options, message in [
        (found, {"target": "mad"}, "Did you mean 'mid'"),
        (found, {"row": 1}, "from 0 to 0"),
        (found.mean, {}, "takes an Explanation"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            plot.explanation(given, **options)
