"""Pictures of a fit or a stack. Each function draws on `ax`, or on new axes, and returns them.

Where a fit has several targets, `target` names the one to show; for classes, it names the class.
"""

from pbnn.plot.calibration import pit, predicted_vs_observed, reliability, survival
from pbnn.plot.curves import bands, decision_surface, effect, functions
from pbnn.plot.draws import importance, relevance, softmax_scatter, traces
from pbnn.plot.explanations import explanation

__all__ = [
    "bands",
    "decision_surface",
    "effect",
    "explanation",
    "functions",
    "importance",
    "pit",
    "predicted_vs_observed",
    "relevance",
    "reliability",
    "softmax_scatter",
    "survival",
    "traces",
]
