"""`pbnn demo`: one model under three methods, on the diabetes data of Efron et al. (2004)."""

import io
import time
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import pbnn
from pbnn import plot
from pbnn._cli.output import note, result, table
from pbnn._files import write_atomically


def run(picture: Path) -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X, X_test, y, y_test = train_test_split(
        X, y.rename("progression"), test_size=0.25, random_state=0
    )
    model = pbnn.BNN(pbnn.MLP([50]), pbnn.Gaussian())
    result(
        f"A year's progression of diabetes, from {X.shape[1]} measurements of {len(X)} patients."
    )
    result(f"Model: {model}")

    fits = {}
    for method in (pbnn.Laplace(), pbnn.Dropout(), pbnn.NUTS()):
        name, began = type(method).__name__, time.perf_counter()
        fits[name] = pbnn.fit(model, X, y, method)
        result(f"\n{name}, {time.perf_counter() - began:.0f} s. {fits[name].diagnostics()}")

    result(f"\nOn {len(X_test)} held-out patients, best first (coverage is of 90% intervals):")
    scores = pbnn.compare(fits, X_test, y_test)
    table(scores[["log_likelihood", "diff", "diff_se", "rmse", "crps", "coverage", "verdict"]])

    figure, content = Figure(figsize=(11, 6.5), layout="constrained"), io.BytesIO()
    for (name, posterior), (top, bottom) in zip(
        fits.items(), figure.subplots(2, 3, sharey="row").T, strict=True
    ):
        plot.predicted_vs_observed(posterior.predict(X_test), y_test, ax=top).set_title(name)
        plot.effect(posterior, "bmi", ax=bottom)
    figure.suptitle(
        "Held-out patients with 90% intervals (top); the effect of body mass index (bottom)"
    )
    figure.savefig(content, format="png", dpi=110)
    write_atomically(picture, content.getvalue())
    note(f"Saved {picture}.")
