"""Counts."""

from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import ClosedForms
from pbnn.models.likelihoods.count_marginals import CountMixture
from pbnn.models.likelihoods.counts import CountLikelihood, LogRate
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows


@dataclass(frozen=True, repr=False)
class Poisson(CountLikelihood):
    """Counts of mean exp f. When standardising, f is relative to the mean rate.

    From about twice the largest rate in the training rows, the mean grows only linearly in f.

    Args:
        exposure: the column of X that the mean is proportional to, such as a time at risk or a
            population. It is then no input of the network.

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Poisson())
        >>> x, y = [1, 2, 3, 4, 5, 6], [1, 3, 4, 9, 15, 33]
        >>> posterior = pbnn.fit(model, x, y, pbnn.Laplace())
        >>> posterior.predict([4]).median
        array([9.])
    """

    _name = "poisson"

    exposure: str | None = None

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _PoissonForms


class _PoissonForms(LogRate):
    """The rate is the mean, the variance and the Fisher information about its logarithm."""

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        return dist.Poisson(self.log_rate(f, rows).exp(), validate_args=False).to_event(1)

    def kernel(self) -> KernelSpec:
        return KernelSpec("poisson", self.constants)

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        log_rate = self.log_rate(f, rows)  # which stays finite where the rate underflows
        return rows.y * log_rate - log_rate.exp() - (rows.y + 1).lgamma()

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        return DiagonalFisher(self.rate(f, rows) * self._link.slope(f) ** 2)

    def log_prob_of_zero(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        return -self.log_rate(f, rows).exp()

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        rate = self.rate(f, rows)
        return rate, rate

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(self.rate(f, rows).numpy()).astype(float)

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        f, _, weights = outputs.points(tails)
        return CountMixture(self.rate(f, rows).numpy(), weights)
