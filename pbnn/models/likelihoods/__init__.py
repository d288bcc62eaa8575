"""How targets scatter about the network's output. Importing a likelihood here lists it."""

from pbnn.models.likelihoods.base import Likelihood
from pbnn.models.likelihoods.bernoulli import Bernoulli
from pbnn.models.likelihoods.binomial import Binomial
from pbnn.models.likelihoods.categorical import Categorical
from pbnn.models.likelihoods.gaussian import Gaussian
from pbnn.models.likelihoods.heteroscedastic import Heteroscedastic
from pbnn.models.likelihoods.hurdle import Hurdle
from pbnn.models.likelihoods.mixture import Mixture
from pbnn.models.likelihoods.negative_binomial import NegativeBinomial
from pbnn.models.likelihoods.ordinal import Ordinal
from pbnn.models.likelihoods.poisson import Poisson
from pbnn.models.likelihoods.proportion import Proportion
from pbnn.models.likelihoods.student_t import StudentT

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Gaussian",
    "Heteroscedastic",
    "Hurdle",
    "Likelihood",
    "Mixture",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Proportion",
    "StudentT",
]
