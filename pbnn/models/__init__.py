"""What is assumed: a network, a likelihood and a prior."""

from pbnn.models import likelihoods
from pbnn.models.bnn import BNN, read_model
from pbnn.models.likelihoods import *  # noqa: F403
from pbnn.models.mlp import MLP
from pbnn.models.priors import Learned, Prior

__all__ = ["BNN", "MLP", "Learned", "Prior", "read_model"]
__all__ += likelihoods.__all__
