"""Stochastic variational inference with any Pyro guide."""

from pbnn.inference.svi.method import SVI

__all__ = ["SVI"]
