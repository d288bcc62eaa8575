"""Fitting, loading, prior draws, comparison and the next experiment."""

from pbnn._workflow.automatic import auto_fit
from pbnn._workflow.comparison import compare
from pbnn._workflow.fitting import fit, sample_prior
from pbnn._workflow.folds import cross_validate
from pbnn._workflow.loading import load
from pbnn._workflow.suggestion import suggest

__all__ = ["auto_fit", "compare", "cross_validate", "fit", "load", "sample_prior", "suggest"]
