"""Fitting, prior draws and comparison."""

from pbnn._workflow._compare import compare
from pbnn._workflow._fit import fit, sample_prior
from pbnn._workflow._folds import cross_validate

__all__ = ["compare", "cross_validate", "fit", "sample_prior"]
