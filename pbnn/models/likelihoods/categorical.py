"""Any number of classes."""

from dataclasses import dataclass

import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.fisher import Fisher, SoftmaxFisher
from pbnn.models.likelihoods.links import Predicted, SoftmaxLink
from pbnn.models.rows import Rows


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

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _CategoricalForms


class ManyClasses(ClosedForms):
    """A distribution that is given by `class_log_probs`. Kernels take the classes as indicators."""

    _is_log_concave = True

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        return dist.Categorical(logits=self.class_log_probs(f, beta, rows), validate_args=False)

    def planes(self, rows: Rows) -> list[Tensor]:
        indicators = (rows.y[:, None] == torch.arange(len(self.targets.classes))).double()
        return [indicators, rows.cell_weights.expand_as(indicators)]


class _CategoricalForms(ManyClasses):
    """A logit for each class."""

    def _declare(self, sizes: TargetSizes) -> list[Predicted]:
        labels = [str(label) for label in self.targets.classes]
        return [Predicted("probabilities", SoftmaxLink(), labels)]

    def class_log_probs(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        return f.log_softmax(-1)

    def kernel(self) -> KernelSpec:
        return KernelSpec("categorical")

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        return SoftmaxFisher(f.softmax(-1))

    def curvature(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        return self.curvature_form(rows.cell_weights * f.softmax(-1))

    def curvature_form(self, values: Tensor) -> Fisher:
        return SoftmaxFisher(values, values.sum(-1, keepdim=True))
