"""Classes that have an order."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from pbnn._data.names import label_text
from pbnn._data.target_values import storable
from pbnn._data.targets import TargetEncoder, TargetSettings
from pbnn._errors import InputError, counted
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import BuiltInLikelihood
from pbnn.models.priors import Learned, Scale, checked_scale, fixed_scale, parse_scale

_GAP_DEFAULT = Learned(0.1, shape=0.5)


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
    outputs = 1
    target_kind = "class"
    is_log_concave = True
    scale_name, starting_scale = "gaps", 1.0

    order: Sequence[Any] | None = None
    _: KW_ONLY
    gaps: Scale | Sequence[float] = Learned()

    if TYPE_CHECKING:  # set by `given`, and so no argument
        beta: Tensor = field(init=False)

    def __post_init__(self) -> None:
        if self.order is not None:
            is_list = hasattr(self.order, "__iter__") and not isinstance(self.order, str | set)
            order = tuple(map(storable, self.order)) if is_list else ()
            if not 2 <= len({label_text(level) for level in order}) == len(order):
                raise InputError(
                    f"order must list two or more levels, once each, not {self.order!r}."
                )
            self._set("order", order)
        if isinstance(self.gaps, list | tuple):
            self._set("gaps", tuple(fixed_scale("gaps", gap) for gap in self.gaps))
        else:
            self._check("gaps", checked_scale, _GAP_DEFAULT)

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        return parse_scale(key, value) if key == "gaps" else value

    def target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        return TargetSettings("class", is_ordered=True, order=self.order)

    def noise_scales(self, targets: TargetEncoder) -> dict[str, Scale]:
        names = [str(level) for level in targets.classes[1:-1]]
        if not isinstance(self.gaps, Sequence):
            return dict.fromkeys(names, self.gaps)
        if len(self.gaps) != len(names):
            raise InputError(
                f"gaps has {counted(len(self.gaps), 'value')}, but {len(targets.classes)} levels "
                f"have {len(names)}."
            )
        return dict(zip(names, self.gaps, strict=True))

    def given(self, beta: Tensor) -> Self:
        return self._with(beta=beta)

    def _above_cuts(self, f: Tensor) -> Tensor:
        cuts = pad(self.beta.rsqrt().cumsum(-1), (1, 0))
        return f - cuts + cuts.mean(-1, keepdim=True)

    def distribution(self, f: Tensor) -> dist.Distribution:
        return dist.Categorical(logits=self.class_log_probs(f), validate_args=False)

    def class_log_probs(self, f: Tensor) -> Tensor:
        """The difference of two sigmoids is their product, one mirrored, times 1 − exp(−gap)."""
        above, widths = self._above_cuts(f), (-torch.expm1(-self.beta.rsqrt())).log()
        return (
            pad(logsigmoid(-above), (0, 1)) + pad(logsigmoid(above), (1, 0)) + pad(widths, (1, 1))
        )

    def information(self, f: Tensor) -> Tensor:
        above = self._above_cuts(f).sigmoid()
        bends = pad(above * (1 - above), (1, 1))
        curvatures = bends[..., :-1] + bends[..., 1:]
        return (self.class_log_probs(f).exp() * curvatures).sum(-1, keepdim=True)

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("ordinal", one_hot=True)
