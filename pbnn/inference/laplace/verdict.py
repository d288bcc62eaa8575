"""The verdict on a fit's searches."""

from dataclasses import replace

from pbnn._results.diagnostics import Diagnostics
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.result import STILL_MOVING, STOPPED_SHORT, SearchResult


def diagnose(found: list[SearchResult], curvature: str) -> Diagnostics:
    """By the worst of the searches, which come best evidence first."""
    distance = max(one.distance for one in found)
    outcomes = sorted({one.outcome for one in found})
    details = {
        "curvature": curvature,
        "gradient_norm": max(one.gradient_norm for one in found),
        "distance_to_mode": distance,
        "gamma": found[0].gamma,
        "evidence": ", ".join(outcomes),
    }
    if not distance < tuning.FAILED_DISTANCE:
        return Diagnostics(
            "failed",
            "The search ended far from a mode. Standardise the data, use a smooth activation "
            "or a stronger prior, or sample with NUTS.",
            details=details,
        )
    if STOPPED_SHORT in outcomes:
        return Diagnostics(
            "usable",
            "The search was stopped short of a mode, which predicted held-out rows worse. Use the "
            "predictions, but not the evidence; NUTS is likely to do better.",
            details=details,
        )
    if distance > tuning.USABLE_DISTANCE or STILL_MOVING in outcomes:
        what = "weights" if distance > tuning.USABLE_DISTANCE else "scales"
        return Diagnostics(
            "usable",
            f"The {what} were still creeping when the search ended, by less than the posterior's "
            "spread. Check the predictions on held-out rows, or average more modes.",
            details=details,
        )
    return Diagnostics(
        "converged",
        "The search reached a mode. That does not show the Gaussian to be a good approximation: "
        "compare with NUTS if you can.",
        details=details,
    )


def diagnose_kept(found: SearchResult, curvature: str) -> Diagnostics:
    """For a trained module's weights. No search was made, so none can have failed."""
    diagnostics = diagnose([found], curvature)
    if diagnostics.verdict == "converged":
        return diagnostics
    advice = (
        "The module's weights were kept, and are no mode for these rows and this prior. So the "
        "evidence is rough: check the error bars on rows that the module has not seen."
    )
    return replace(diagnostics, verdict="usable", advice=advice)
