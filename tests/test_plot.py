import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pbnn
from pbnn import _report, datasets, plot
from pbnn._workflow.comparison import beside_baselines
from tests.cases import (
    BRIEF,
    METHODS,
    data,
    every_method,
    expects_outside,
    fitted,
    model,
    quiet_fit,
)

# Typesetting this would raise an error.
NAME, LABELS = (
    r"$\oops$<script>alert(1)</script>",
    {"low": "_hidden", "mid": r"$\bad{$", "high": "<b>&"},
)


def new_axes():
    return Figure().subplots()


@every_method
def test_bands_and_functions_show_the_prediction(method):
    X, y = datasets.toy()
    posterior, grid = quiet_fit(model(), X, y, BRIEF[method]), np.linspace(0, 0.5, 9)
    predictive, ax = posterior.predict(grid), new_axes()
    assert plot.bands(posterior, grid, level=0.8, ax=ax) is ax
    np.testing.assert_allclose(
        ax.lines[0].get_xydata(), np.column_stack([grid, predictive.mean]), atol=1e-12
    )
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.column_stack([X, y]))
    heights, (lower, upper) = (
        ax.collections[1].get_paths()[0].vertices[:, 1],
        predictive.interval(0.8),
    )
    assert (heights.min(), heights.max()) == pytest.approx((lower.min(), upper.max()))
    assert len(plot.functions(posterior, n=7).lines) == 7 + 1


def test_effect_holds_the_other_columns_at_their_medians():
    posterior, (X, _) = fitted("laplace", "two-targets"), data()
    x, mean = plot.effect(posterior, "x0", target="y1").lines[0].get_data()
    expected = posterior.predict(np.column_stack([x, np.full(len(x), np.median(X[:, 1]))])).mean[
        :, 1
    ]
    np.testing.assert_allclose(mean, expected)


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
@expects_outside
def test_calibration_plots_of_a_fits_own_samples_look_calibrated(likelihood):
    predictive = fitted("nuts", likelihood).predict(data(rows=3000, seed=1)[0])
    y = predictive.sample(1)[0]
    bars = [bar.get_height() for bar in plot.pit(predictive, y).containers[0]]
    assert np.abs(np.array(bars) - 300).max() < 5 * np.sqrt(3000 * 0.09)
    claimed, found = plot.reliability(predictive, y).lines[1].get_data()
    assert np.abs(claimed - found).max() < 5 * np.sqrt(0.25 / 3000)
    observed, predicted = plot.predicted_vs_observed(predictive, y).lines[0].get_data()
    np.testing.assert_allclose([observed[0], predicted[0]], [y[0], predictive.mean[0]])


def test_traces_are_the_exported_chains():
    lines = plot.traces(fitted("nuts"), row=3).lines
    np.testing.assert_allclose(
        [line.get_ydata() for line in lines], fitted("nuts").to_arviz().posterior["f"][..., 3]
    )


@pytest.fixture(scope="module")
def hostile():
    X, y = data("categorical")
    X = pd.DataFrame({NAME: X[:, 0], "b": X[:, 1]})
    y = pd.Series(y, name=NAME + "!").map(LABELS)
    return quiet_fit(model("categorical"), X, y, METHODS["nuts"]), X, y


@pytest.mark.slow
def test_names_and_labels_are_drawn_as_text(hostile):
    posterior, X, y = hostile
    for ax in (
        plot.effect(posterior, NAME, target=LABELS["mid"]),
        plot.relevance(posterior),
        plot.traces(posterior),
        plot.reliability(posterior.predict(X), y),
        plot.softmax_scatter(posterior, X[:5], outputs=True),
        plot.decision_surface(posterior),
    ):
        ax.figure.canvas.draw()
    shown = {text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()}
    assert shown == set(LABELS.values())
    assert "<script>" not in posterior._repr_html_() + posterior.predict(X)._repr_html_()


@pytest.mark.slow
def test_report_is_self_contained_escaped_and_in_order(hostile):
    posterior, X, y = hostile
    page, tags = _report.render(posterior, (X, y), beside_baselines), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert re.findall("<b>(.*?)</b>", page) == [
        posterior._diagnostics.model_fit,
        "The fit has seen them all",
    ]
    assert all(found["src"].startswith("data:image/png") for tag, found in tags if tag == "img")
    assert "&lt;script&gt;" in page
    headings = re.findall(r"<h2>(\w+)", page)
    assert headings == [
        "Verdict",
        "Checks",
        "Scores",
        "Calibration",
        "Importance",
        "Effects",
        "Traces",
        "The",
        "The",
    ]


@pytest.mark.parametrize(
    ("method", "likelihood"),
    [("dropout", "two-targets"), ("gp", "bernoulli"), ("laplace", "poisson")],
)
@pytest.mark.slow
def test_report_without_test_rows_says_so(method, likelihood):
    page = _report.render(fitted(method, likelihood), None, beside_baselines)
    assert "training rows</b>, which flatter" in page and "<h2>Traces" not in page


def test_an_effect_spans_the_bulk_of_a_skewed_column():
    X, y = data()
    X[:, 0], X[0, 0] = X[:, 0].clip(-2, 2), 30
    posterior = pbnn.fit(pbnn.BNN(pbnn.MLP(())), X, y, pbnn.Laplace())
    assert 1 < plot.effect(posterior, 0).get_xlim()[1] < 2.5


def test_plots_that_do_not_apply_name_those_that_do():
    for draw, message in [
        (lambda: plot.bands(fitted("gp")), "1 input column, not 2. Use effect"),
        (lambda: plot.effect(fitted("gp"), "x9"), "no column 'x9'"),
        (lambda: plot.effect(fitted("gp"), "x0", target="z"), "no target 'z'"),
        (lambda: plot.pit(fitted("gp"), data()[1]), "takes a Predictive"),
        (lambda: plot.decision_surface(fitted("gp")), "is for classes"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            draw()
