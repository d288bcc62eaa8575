"""The Gaussian process that a network tends to as it widens (Neal 1996; Williams 1998)."""

from pbnn.inference.gp.method import GPLimit

__all__ = ["GPLimit"]
