"""Each likelihood's density, curvature and predictive distribution."""

from pbnn.models._families._base import Family, Outputs, Quantities
from pbnn.models._families._classes import BernoulliFamily, CategoricalFamily, ClassFamily
from pbnn.models._families._counts import PoissonFamily
from pbnn.models._families._real import GaussianFamily, HeteroscedasticFamily, StudentTFamily

__all__ = [
    "BernoulliFamily",
    "CategoricalFamily",
    "ClassFamily",
    "Family",
    "GaussianFamily",
    "HeteroscedasticFamily",
    "Outputs",
    "PoissonFamily",
    "Quantities",
    "StudentTFamily",
]
