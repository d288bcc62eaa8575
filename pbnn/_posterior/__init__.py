"""What was learnt: beliefs, predictions, diagnostics, the ArviZ export and archives."""

from pbnn._posterior._diagnostics import Diagnostics
from pbnn._posterior._posterior import Posterior, load
from pbnn._posterior._predictive import Predictive

__all__ = ["Diagnostics", "Posterior", "Predictive", "load"]
