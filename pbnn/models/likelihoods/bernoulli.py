"""Two classes, for one target or for each of several."""

from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError, listing
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.links import LogitLink, Predicted
from pbnn.models.outputs import OutputMixture
from pbnn.models.quadrature import log_mean_exp
from pbnn.models.rows import Rows


@dataclass(frozen=True, repr=False)
class Bernoulli(BuiltInLikelihood):
    """Two classes, of which the second in sorted order has the probability sigmoid(f).

    With several target columns, each has an output and two classes of its own.

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Bernoulli())
        >>> x, y = [1, 2, 3, 4, 5, 6], ["no", "no", "no", "yes", "yes", "yes"]
        >>> posterior = pbnn.fit(model, x, y, pbnn.Laplace())
        >>> posterior.predict([1, 6]).labels.tolist()
        ['no', 'yes']
    """

    _name = "bernoulli"
    outputs = 1
    target_kind = "class"

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        return super()._target_settings(standardize, transform)._replace(takes_binaries=True)

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _SeveralTargetForms if targets.binary_labels else _OneTargetForms


class _BernoulliForms(ClosedForms):
    """A logit for each target."""

    _is_log_concave = True

    def _declare(self, sizes: TargetSizes) -> list[Predicted]:
        if len(classes := self.targets.classes) > 2:
            raise InputError(
                f"Bernoulli() takes two classes, but the target {self.targets.names[0]!r} has "
                f"{len(classes)}: {listing(classes, 5)}. Use Categorical()."
            )
        return [Predicted("probability", LogitLink(), self.targets.names)]

    def kernel(self) -> KernelSpec:
        return KernelSpec("bernoulli")

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        return DiagonalFisher(torch.sigmoid(f) * torch.sigmoid(-f))


class _OneTargetForms(_BernoulliForms):
    """Its target is the position of a class."""

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        return dist.Bernoulli(logits=f[..., 0], validate_args=False)

    def class_log_probs(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        return logsigmoid(torch.cat([-f, f], dim=-1))

    def predictive_class_log_probs(self, outputs: OutputMixture, rows: Rows) -> Tensor:
        """MacKay's moderated output, sigmoid(κ f) with κ = (1 + π s² / 8)^−½."""
        kappa = (1 + torch.pi * outputs.variance / 8).rsqrt()
        return log_mean_exp(self.class_log_probs(kappa * outputs.mean, outputs.beta, rows))


class _SeveralTargetForms(_BernoulliForms):
    """Its targets are zeros and ones, which are independent given the outputs."""

    _is_cellwise = True

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        return dist.Bernoulli(logits=f, validate_args=False).to_event(1)

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        return torch.sigmoid(f), self._fisher(f, beta, rows).diagonal()

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return (rng.logistic(size=f.shape) < f.numpy()).astype(float)
