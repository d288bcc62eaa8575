"""What is assumed: a network, a likelihood and a prior."""

from pbnn.models._bnn import BNN, read_model
from pbnn.models._likelihoods import (
    Bernoulli,
    Categorical,
    Gaussian,
    Heteroscedastic,
    Poisson,
    StudentT,
)
from pbnn.models._mlp import MLP
from pbnn.models._priors import Learned, Prior

__all__ = [
    "BNN",
    "MLP",
    "Bernoulli",
    "Categorical",
    "Gaussian",
    "Heteroscedastic",
    "Learned",
    "Poisson",
    "Prior",
    "StudentT",
    "read_model",
]
