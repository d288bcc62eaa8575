"""What all methods share: the posterior, predictions, diagnostics, the export and archives."""

from pbnn._results.diagnostics import Diagnostics
from pbnn._results.posterior import Posterior
from pbnn._results.predictive import Predictive

__all__ = ["Diagnostics", "Posterior", "Predictive"]
