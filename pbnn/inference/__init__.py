"""How it is learnt: the inference methods."""

from pbnn.inference._catalogue import read_method
from pbnn.inference._dropout import Dropout
from pbnn.inference._gp import GPLimit
from pbnn.inference._laplace import Laplace
from pbnn.inference._mcmc import HMC, NUTS
from pbnn.inference._svi import SVI

__all__ = ["HMC", "NUTS", "SVI", "Dropout", "GPLimit", "Laplace", "read_method"]
