"""The Laplace approximation, with empirical Bayes (MacKay 1992)."""

from pbnn.inference.laplace.guides import AutoNetworkLaplace
from pbnn.inference.laplace.method import Laplace

__all__ = ["AutoNetworkLaplace", "Laplace"]
