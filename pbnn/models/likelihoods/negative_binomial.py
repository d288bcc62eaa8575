"""Counts that scatter more than Poisson's do."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pyro.distributions as dist
from torch import Tensor
from torch.nn.functional import logsigmoid

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import ClosedForms
from pbnn.models.likelihoods.count_marginals import CountMixture
from pbnn.models.likelihoods.counts import MAX_LOG_RATE, CountLikelihood, LogRate
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.links import Predicted
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.likelihoods.parameters import Spread
from pbnn.models.outputs import OutputMixture
from pbnn.models.priors import NOISE_DEFAULT, Learned, Scale
from pbnn.models.rows import Rows

_STARTING_NOISE = 0.5


@dataclass(frozen=True, repr=False)
class NegativeBinomial(CountLikelihood):
    """Counts of mean μ = exp f and variance μ + (noise × μ)².

    When standardising, f is relative to the mean rate. From about twice the largest rate in the
    training rows, μ grows only linearly in f.

    Args:
        noise: how far the rate varies between rows with the same inputs, as a share of its mean.
            It is fixed, fixed per target (a list), or `Learned`. Near zero, this is `Poisson`.
        exposure: the column of X that μ is proportional to, such as a time at risk or a
            population. It is then no input of the network.

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.NegativeBinomial())
        >>> x, y = [1, 2, 3, 4, 5, 6], [0, 14, 2, 41, 5, 63]
        >>> posterior = pbnn.fit(model, x, y, pbnn.Laplace())
        >>> print(posterior.predict([4]).std ** 2 > posterior.predict([4]).mean)
        [ True]
    """

    _name = "negative-binomial"
    _scales = {"noise": NOISE_DEFAULT}

    noise: Scale | Sequence[float] = Learned()
    _: KW_ONLY
    exposure: str | None = None

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _NegativeBinomialForms


class _NegativeBinomialForms(LogRate):
    """beta, which is 1/noise², is the shape of the Gamma distribution that the rate follows."""

    def _declare(self, sizes: TargetSizes) -> list[Predicted | Spread]:
        return [
            *super()._declare(sizes),
            Spread("noise", self._by_target("noise"), _STARTING_NOISE),
        ]

    def _logits(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        return self.log_rate(f, rows) - beta.log()

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        logits = self._logits(f, beta, rows)
        return dist.NegativeBinomial(beta, logits=logits, validate_args=False).to_event(1)

    def kernel(self) -> KernelSpec:
        return KernelSpec("negative-binomial", self.constants)

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        # In float64, because the two log-gammas all but cancel.
        y, shape, logits = rows.y, beta.double(), self._logits(f, beta, rows)
        ways = ((y + shape).lgamma() - shape.lgamma()).to(f) - (y + 1).lgamma()
        return ways + y * logsigmoid(logits) + beta * logsigmoid(-logits)

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        return DiagonalFisher(
            beta * self._logits(f, beta, rows).sigmoid() * self._link.slope(f) ** 2
        )

    def log_prob_of_zero(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        return beta * logsigmoid(-self._logits(f, beta, rows))

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        rate = self.rate(f, rows)
        return rate, rate + rate**2 / beta

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        rates = rng.gamma(beta.numpy(), (self.rate(f, rows) / beta).numpy())
        return rng.poisson(rates.clip(max=np.exp(MAX_LOG_RATE))).astype(float)

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        f, beta, weights = outputs.points(tails)
        return CountMixture(self.rate(f, rows).numpy(), weights, beta.expand_as(f).numpy())
