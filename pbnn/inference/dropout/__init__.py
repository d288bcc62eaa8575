"""Bernoulli dropout as variational inference (Gal and Ghahramani 2016)."""

from pbnn.inference.dropout.guide import AutoDropout
from pbnn.inference.dropout.method import Dropout

__all__ = ["AutoDropout", "Dropout"]
