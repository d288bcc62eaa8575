"""Classes that have an order."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from pbnn._data import TargetEncoder
from pbnn._data.names import label_text
from pbnn._data.outline import TargetSizes
from pbnn._data.target_values import storable
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError, counted
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.categorical import ManyClasses
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.links import LogitLink, Predicted
from pbnn.models.likelihoods.parameters import Spread
from pbnn.models.priors import Learned, Scale
from pbnn.models.rows import Rows

_GAP_DEFAULT, _STARTING_GAP = Learned(0.1, shape=0.5), 1.0


@dataclass(frozen=True, repr=False)
class Ordinal(BuiltInLikelihood):
    """Ordered classes: P(y ≤ level k) = sigmoid(cₖ − f), with cut points c that average zero.

    Args:
        order: the levels, lowest first. By default, an ordered categorical's, or that of numbers.
        gaps: the distances between neighbouring cut points, one for each level but the two ends.
            They are `Learned`, fixed, or fixed one by one (a list).

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Ordinal(["poor", "fair", "good"]))
        >>> x, y = [1, 2, 3, 4, 5, 6], ["poor", "poor", "fair", "fair", "good", "good"]
        >>> posterior = pbnn.fit(model, x, y, pbnn.Laplace())
        >>> posterior.predict([6]).classes.tolist()
        ['poor', 'fair', 'good']
    """

    _name = "ordinal"
    _scales = {"gaps": _GAP_DEFAULT}
    outputs = 1
    target_kind = "class"

    order: Sequence[Any] | None = None
    _: KW_ONLY
    gaps: Scale | Sequence[float] = Learned()

    def __post_init__(self) -> None:
        if self.order is not None:
            is_list = hasattr(self.order, "__iter__") and not isinstance(self.order, str | set)
            order = tuple(map(storable, self.order)) if is_list else ()
            if not 2 <= len({label_text(level) for level in order}) == len(order):
                raise InputError(
                    f"order must list two or more levels, once each, not {self.order!r}."
                )
            self._set("order", order)
        super().__post_init__()

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        return TargetSettings("class", is_ordered=True, order=self.order)

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _OrdinalForms


class _OrdinalForms(ManyClasses):
    """One logit, and a gap between each two cut points, of which beta holds 1/gap²."""

    likelihood: Ordinal

    def _declare(self, sizes: TargetSizes) -> list[Predicted | Spread]:
        levels, gaps = [str(level) for level in self.targets.classes[1:-1]], self.likelihood.gaps
        each = gaps if isinstance(gaps, Sequence) else [gaps] * len(levels)
        if len(each) != len(levels):
            raise InputError(
                f"gaps has {counted(len(each), 'value')}, but {len(levels) + 2} levels "
                f"have {len(levels)}."
            )
        return [
            Predicted("position", LogitLink(), self.targets.names),
            Spread("gaps", dict(zip(levels, each, strict=True)), _STARTING_GAP, "level"),
        ]

    def _above_cuts(self, f: Tensor, beta: Tensor) -> Tensor:
        cuts = pad(beta.rsqrt().cumsum(-1), (1, 0))
        return f - cuts + cuts.mean(-1, keepdim=True)

    def class_log_probs(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        """The difference of two sigmoids is their product, one mirrored, times 1 − exp(−gap)."""
        above, widths = self._above_cuts(f, beta), (-torch.expm1(-beta.rsqrt())).log()
        return (
            pad(logsigmoid(-above), (0, 1)) + pad(logsigmoid(above), (1, 0)) + pad(widths, (1, 1))
        )

    def kernel(self) -> KernelSpec:
        return KernelSpec("ordinal")

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        above = self._above_cuts(f, beta).sigmoid()
        bends = pad(above * (1 - above), (1, 1))
        curvatures = bends[..., :-1] + bends[..., 1:]
        probs = self.class_log_probs(f, beta, rows).exp()
        return DiagonalFisher((probs * curvatures).sum(-1, keepdim=True))
