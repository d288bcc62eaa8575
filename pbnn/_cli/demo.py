"""`pbnn demo`: one model of diamonds' prices under three methods, beside a linear model."""

import io
import time
import warnings
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

import pbnn
from pbnn import plot
from pbnn._cli.destinations import DEMO_MARK
from pbnn._cli.output import note, result, table
from pbnn._files import write_atomically

_TRAINING_ROWS = 600


def run(picture: Path) -> None:
    (X, X_test), (y, y_test) = (
        (part[:_TRAINING_ROWS], part[_TRAINING_ROWS:]) for part in pbnn.datasets.diamonds()
    )
    model = pbnn.BNN.for_data(X, y)
    result(f"The prices of {len(X)} diamonds, from their {', '.join(X)}.")
    result(f"Model: {model}")

    linear = replace(model, network=pbnn.MLP(()), likelihood=pbnn.Gaussian())
    fits = {}
    for name, own, method in [
        ("NUTS", model, pbnn.NUTS()),
        ("Laplace", model, pbnn.Laplace()),
        ("Dropout", model, pbnn.Dropout()),
        ("Linear", linear, pbnn.Laplace()),
    ]:
        began = time.perf_counter()
        # The verdict is printed, under the fit's name.
        with warnings.catch_warnings(action="ignore", category=pbnn.ConvergenceWarning):
            fits[name] = pbnn.fit(own, X, y, method)
            result(f"\n{name}, {time.perf_counter() - began:.0f} s. {fits[name].diagnostics()}")

    result(f"\nOn {len(X_test)} held-out diamonds, best first (coverage is of 90% intervals):")
    scores = pbnn.compare(fits, X_test, y_test)
    table(scores[["log_likelihood", "diff", "diff_se", "rmse", "crps", "coverage", "verdict"]])

    figure, content = Figure(figsize=(13, 6.5), layout="constrained"), io.BytesIO()
    columns = figure.subplots(2, len(fits), sharex="row", sharey="row").T
    for (name, posterior), (top, bottom) in zip(fits.items(), columns, strict=True):
        plot.predicted_vs_observed(posterior.predict(X_test), y_test, ax=top).set_title(name)
        plot.effect(posterior, "carat", ax=bottom)
    figure.suptitle("Held-out diamonds with 90% intervals (top); the effect of weight (bottom)")
    figure.savefig(content, format="png", dpi=110, metadata={"Software": DEMO_MARK})
    write_atomically(picture, content.getvalue())
    note(f"Saved {picture}.")
