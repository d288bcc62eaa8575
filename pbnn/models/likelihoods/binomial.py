"""Successes out of a known number of trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.roles import Roles
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError
from pbnn.models.likelihoods import beta_binomial
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.links import LogitLink, Predicted
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.likelihoods.parameters import Spread
from pbnn.models.likelihoods.proportion import MAX_LOGIT, beta_noise
from pbnn.models.outputs import OutputMixture
from pbnn.models.priors import NOISE_DEFAULT, Learned, Scale
from pbnn.models.rows import Rows


@dataclass(frozen=True, repr=False)
class Binomial(BuiltInLikelihood):
    """Successes out of a row's trials, each with a chance whose mean is sigmoid(f).

    The chance is beta distributed between rows with the same inputs, so y is beta-binomial. Targets
    and predictions are counts of successes. When standardising, the mean is sigmoid(f + c), where
    c is the logit of the overall share.

    Args:
        trials: the column of X that holds each row's trials. It is then no input of the network.
        noise: how far the chance varies: the beta's two shapes add up to 1/noise². It is fixed,
            fixed per target (a list), or `Learned`. Near zero, this is the binomial.

    Examples:
        >>> import pbnn
        >>> X = {"dose": [1, 2, 3, 4, 5, 6], "tested": [40, 30, 50, 50, 30, 40]}
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Binomial(trials="tested"))
        >>> posterior = pbnn.fit(model, X, [3, 6, 19, 31, 24, 37], pbnn.Laplace())
        >>> posterior.predict({"dose": [3.5, 3.5], "tested": [10, 100]}).mean.round()
        array([ 5., 50.])
    """

    _name = "binomial"
    _scales = {"noise": NOISE_DEFAULT}
    target_kind = "count"

    trials: str | None = None
    noise: Scale | Sequence[float] = Learned()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("trials", _checks.column)

    @property
    def _roles(self) -> Roles:
        if self.trials is None:
            raise InputError(
                'Binomial needs the column of X that holds the trials: give trials="COL" '
                "(--trials COL). For one trial a row, use Bernoulli()."
            )
        return {"trials": self.trials}

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        return super()._target_settings(standardize, transform)._replace(offset=_logit_of_mean)

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _BinomialForms


def _logit_of_mean(shares: np.ndarray, weights: np.ndarray) -> float:
    return math.log((weights @ shares + 0.5) / (weights @ (1 - shares) + 0.5))


class _BinomialForms(ClosedForms):
    """beta, which is 1/noise², is the sum of the two shapes."""

    _is_cellwise = True
    fisher_steps = (-0.02, 0.02)  # over many trials it is summed in strides, which move with beta

    def _declare(self, sizes: TargetSizes) -> list[Predicted | Spread]:
        self._link = LogitLink(self.targets.offsets)
        noise = beta_noise(self._by_target("noise"), self.targets.offsets)
        return [Predicted("chance", self._link, self.targets.names), noise]

    def _cells(self, f: Tensor, beta: Tensor, rows: Rows) -> Sequence[Tensor]:
        """The two shapes and the trials. In float64, because the log-gammas all but cancel."""
        assert rows.trials is not None
        logit = self._link.shifted(f.double()).clamp(-MAX_LOGIT, MAX_LOGIT)
        shapes = beta * logit.sigmoid(), beta * (-logit).sigmoid()
        return torch.broadcast_tensors(*shapes, rows.trials.double())

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        return dist.BetaBinomial(*self._cells(f, beta, rows), validate_args=False).to_event(1)

    def kernel(self) -> KernelSpec:
        return KernelSpec("binomial", [MAX_LOGIT, *self.targets.offsets])

    def planes(self, rows: Rows) -> list[Tensor]:
        assert rows.trials is not None
        return [*super().planes(rows), rows.trials - rows.y]

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        return beta_binomial.log_mass(rows.y.double(), *self._cells(f, beta, rows)).to(f)

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        return DiagonalFisher(beta_binomial.information(*self._cells(f, beta, rows)).to(f))

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        mean, variance = beta_binomial.moments(*self._cells(f, beta, rows))
        return mean.to(f), variance.to(f)

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        first, second, trials = (one.numpy() for one in self._cells(f, beta, rows))
        return beta_binomial.draws(first, second, trials, rng)

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        f, beta, weights = outputs.points(tails)
        first, second, trials = self._cells(f, beta, rows)
        return beta_binomial.BetaBinomialMixture(first, second, trials[0].numpy(), weights)
