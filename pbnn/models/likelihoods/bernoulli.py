"""Two classes, for one target or for each of several."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError, listing
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import BuiltInLikelihood
from pbnn.models.outputs import OutputMixture
from pbnn.models.quadrature import log_mean_exp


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
    is_log_concave = True

    def target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        is_own = type(self).distribution is Bernoulli.distribution
        return super().target_settings(standardize, transform)._replace(takes_binaries=is_own)

    def bind(self, targets: TargetEncoder, sizes: TargetSizes) -> Any:
        if targets.answers:
            return _Binaries()._with(outputs=len(targets.names), _name=self._name)
        if len(targets.classes) > 2:
            raise InputError(
                f"Bernoulli() takes two classes, but the target {targets.names[0]!r} has "
                f"{len(targets.classes)}: {listing(targets.classes, 5)}. Use Categorical()."
            )
        return super().bind(targets, sizes)

    def distribution(self, f: Tensor) -> dist.Distribution:
        return dist.Bernoulli(logits=f[..., 0], validate_args=False)

    def class_log_probs(self, f: Tensor) -> Tensor:
        return torch.nn.functional.logsigmoid(torch.cat([-f, f], dim=-1))

    def information(self, f: Tensor) -> Tensor:
        return torch.sigmoid(f) * torch.sigmoid(-f)

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("bernoulli")

    def predictive_class_log_probs(self, outputs: OutputMixture) -> Tensor:
        """MacKay's moderated output, sigmoid(κ f) with κ = (1 + π s² / 8)^−½."""
        kappa = (1 + torch.pi * outputs.variance / 8).rsqrt()
        return log_mean_exp(self.class_log_probs(kappa * outputs.mean))


class _Binaries(BuiltInLikelihood):
    """What `Bernoulli()` becomes for several targets, which are independent given the outputs."""

    target_kind = "binary"
    is_log_concave = is_cellwise = True

    def distribution(self, f: Tensor) -> dist.Distribution:
        return dist.Bernoulli(logits=f, validate_args=False).to_event(1)

    def information(self, f: Tensor) -> Tensor:
        return torch.sigmoid(f) * torch.sigmoid(-f)

    def moments(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return torch.sigmoid(f), self.information(f)

    def simulate(self, f: Tensor, rng: np.random.Generator) -> np.ndarray:
        return (rng.logistic(size=f.shape) < f.numpy()).astype(float)

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("bernoulli")

    def __repr__(self) -> str:
        return "Bernoulli()"
