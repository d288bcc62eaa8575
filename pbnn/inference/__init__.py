"""How it is learnt: the inference methods, and their Pyro guides. Importing one here lists it."""

from pbnn._results.method import Method
from pbnn.inference.built_in import read_method
from pbnn.inference.dropout import AutoDropout, Dropout
from pbnn.inference.gp import GPLimit
from pbnn.inference.laplace import AutoNetworkLaplace, Laplace
from pbnn.inference.mcmc import HMC, NUTS, SGHMC
from pbnn.inference.svi import SVI

__all__ = [
    "HMC",
    "NUTS",
    "SGHMC",
    "SVI",
    "AutoDropout",
    "AutoNetworkLaplace",
    "Dropout",
    "GPLimit",
    "Laplace",
    "Method",
    "read_method",
]
