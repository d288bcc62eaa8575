"""What all methods share: their base class, the posterior, predictions, diagnostics, archives."""

from pbnn._results.diagnostics import Diagnostics
from pbnn._results.explaining.explanation import Explanation
from pbnn._results.posterior import Posterior
from pbnn._results.predictive import Predictive
from pbnn._results.stacking.stack import Stack, stack

__all__ = ["Diagnostics", "Explanation", "Posterior", "Predictive", "Stack", "stack"]
