"""Any number of classes."""

from dataclasses import dataclass
from typing import Self

import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import BuiltInLikelihood


@dataclass(frozen=True, repr=False)
class Categorical(BuiltInLikelihood):
    """Two or more classes, with the probabilities softmax(f) in sorted order.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> import pbnn
        >>> X, y = load_iris(return_X_y=True)
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Categorical())
        >>> predictive = pbnn.fit(model, X, y, pbnn.Laplace()).predict(X[[0, 60, 120]])
        >>> predictive.labels.tolist(), predictive.probs.shape
        ([0, 1, 2], (3, 3))
    """

    _name = "categorical"
    target_kind = "class"
    is_log_concave = is_softmax = True

    def bind(self, targets: TargetEncoder, sizes: TargetSizes) -> Self:
        return super().bind(targets, sizes)._with(outputs=len(targets.classes))

    def distribution(self, f: Tensor) -> dist.Distribution:
        return dist.Categorical(logits=f, validate_args=False)

    def class_log_probs(self, f: Tensor) -> Tensor:
        return f.log_softmax(-1)

    def information(self, f: Tensor) -> Tensor:
        """p, which stands for diag(p) − p pᵀ wherever `is_softmax` is set."""
        return f.softmax(-1)

    def curvature_root(self, f: Tensor) -> Tensor:
        probs = f.softmax(-1)
        return torch.diag_embed(probs.sqrt()) - probs[..., None] * probs.sqrt()[..., None, :]

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("categorical", one_hot=True)

    def identified(self, f: Tensor) -> Tensor:
        return f - f.mean(-1, keepdim=True)

    def output_names(self, targets: TargetEncoder) -> list[str]:
        return [str(label) for label in targets.classes]
