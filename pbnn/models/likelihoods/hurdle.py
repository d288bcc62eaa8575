"""Targets that are often exactly zero, and otherwise positive."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.roles import Roles
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError
from pbnn._settings import from_tagged, located
from pbnn.models.likelihoods.binding import is_built_in
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import LIKELIHOODS, BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.counts import CountLikelihood, log_exposure
from pbnn.models.likelihoods.fisher import DenseFisher, Fisher
from pbnn.models.likelihoods.gaussian import Gaussian
from pbnn.models.likelihoods.heteroscedastic import Heteroscedastic
from pbnn.models.likelihoods.links import Link, LogitLink, Predicted
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.likelihoods.mixture import Mixture
from pbnn.models.likelihoods.negative_binomial import NegativeBinomial
from pbnn.models.likelihoods.parameters import Spread
from pbnn.models.likelihoods.positive import Amounts, PositiveCounts, PositivePart
from pbnn.models.likelihoods.student_t import StudentT
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows

_POSITIVE_PARTS = Gaussian, StudentT, Heteroscedastic, Mixture, CountLikelihood


@dataclass(frozen=True, repr=False)
class Hurdle(BuiltInLikelihood):
    """An exact zero with a probability of its own, and otherwise a positive amount or count.

    The network's first output is the logit of a zero, and the others are the positive part's.

    Args:
        positive: the likelihood of the positive values. That of an amount, which is `Gaussian`,
            `StudentT`, `Heteroscedastic` or `Mixture`, applies under the model's transform, by
            default "power". That of a count, `Poisson` or `NegativeBinomial`, is cut off below one,
            and the odds against a zero are proportional to any exposure that it has. None is
            `NegativeBinomial()` for small whole numbers that lie next to each other and are not
            censored, else `Gaussian()`.

    Examples:
        >>> import pbnn
        >>> x, y = [1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 0, 12.5, 0, 31.0, 48.2, 95.0]
        >>> posterior = pbnn.fit(pbnn.BNN(pbnn.MLP(()), pbnn.Hurdle()), x, y, pbnn.Laplace())
        >>> posterior.predict([1, 8]).cdf(0) > 0.5  # the probability of a zero
        array([ True, False])
    """

    _name = "hurdle"

    positive: Any = None

    def __post_init__(self) -> None:
        part = self.positive
        if part is not None and not (isinstance(part, _POSITIVE_PARTS) and is_built_in(part)):
            raise InputError(
                "positive must be Gaussian(), StudentT(), Heteroscedastic(), Mixture(), Poisson() "
                f"or NegativeBinomial(), not {part!r}."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.positive is None else repr(self.positive)})"

    @property
    def target_kind(self) -> str:  # type: ignore[override]
        return "real" if self.positive is None else self.positive.target_kind

    @property
    def _max_weight(self) -> float:  # type: ignore[override]
        return math.inf if self.positive is None else self.positive._max_weight

    @property
    def _roles(self) -> Roles:
        return {} if self.positive is None else self.positive._roles

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        def around(part: BuiltInLikelihood) -> TargetSettings:
            kind = part.target_kind
            own = part._target_settings(
                standardize, transform or "power" if kind == "real" else None
            )
            return TargetSettings(kind, standardize, offset=_logit_of_zeros, positive=own)

        if self.positive is not None or transform:
            return around(self.positive or Gaussian())
        return around(Gaussian())._replace(if_counts=around(NegativeBinomial()))

    def _with_constant_noise(self) -> BuiltInLikelihood:
        return replace(self, positive=self.positive and self.positive._with_constant_noise())

    def _with_scales(self, values: dict[str, Any]) -> Self:
        if self.positive is None and "noise" in values:
            raise InputError(
                "To fix its noise, give Hurdle its positive part: Hurdle(Gaussian()) for amounts, "
                "or Hurdle(NegativeBinomial()) for counts."
            )
        return replace(self, positive=self.positive and self.positive._with_scales(values))

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _HurdleForms

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        with located(key):
            table = {"kind": value} if isinstance(value, str) else value
            return from_tagged(table, "kind", LIKELIHOODS) if isinstance(table, Mapping) else value


def _logit_of_zeros(values: np.ndarray, weights: np.ndarray) -> float:
    return math.log((weights @ (values == 0) + 0.5) / (weights @ (values > 0) + 0.5))


class _HurdleForms(ClosedForms):
    """The targets stay in the user's units. The positive part has an encoder of its own."""

    atoms = (0.0,)
    _is_cellwise = True

    def __init__(
        self, likelihood: Hurdle, targets: TargetEncoder, sizes: TargetSizes, device: torch.device
    ) -> None:
        is_count, units = targets.kind == "count", targets.positive
        if units is None:
            raise InputError(f"{likelihood!r} has no distribution until a fit has seen its rows.")
        part = likelihood.positive or (NegativeBinomial() if is_count else Gaussian())
        forms = part._forms(units)(part, units, sizes, device)
        self._positive: PositivePart = PositiveCounts(forms) if is_count else Amounts(forms)
        self._inner = forms
        super().__init__(likelihood, targets, sizes, device)
        self.outputs.labels[: len(targets.names)] = [f"zero[{name}]" for name in targets.names]

    def _declare(self, sizes: TargetSizes) -> list[Predicted | Spread]:
        self._link = LogitLink(self.targets.offsets)
        # Their links are hidden, since they do not lead to the units that these targets are in.
        inner = [
            one._replace(link=Link()) if isinstance(one, Predicted) else one
            for one in self._inner.declared
        ]
        return [Predicted("zero", self._link, self.targets.names), *inner]

    def _split(self, f: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """The positive part's outputs, and the logits of a zero."""
        count = len(self.targets.names)
        return f[..., count:], self._link.shifted(f[..., :count]) - log_exposure(rows)

    def restored(self, f: Tensor) -> Tensor:
        own, logits = self._split(f, Rows.at(f))
        return torch.cat([logits, self._inner.restored(own)], -1)

    def check_qualifiers(self, rows: Rows) -> None:
        super().check_qualifiers(replace(rows, censored=None))
        if rows.censored is None:
            return
        self._inner.check_qualifiers(self._positive.rows(rows))
        if ((rows.censored < 0) | (rows.censored > 0) & (rows.y == 0)).any():
            raise InputError(
                f"{self!r} must know whether each target is zero, so censored can only say that a "
                "positive one is at least y. Use Mixture(), or give censored to BNN.for_data too."
            )

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        return _ZeroOrPositive(self, f, beta, rows).to_event(1)

    def kernel(self) -> KernelSpec | None:
        spec = self._inner.kernel()
        return spec and spec._replace(has_hurdle=True)

    def planes(self, rows: Rows) -> list[Tensor]:
        shifts = self._link.shifted(torch.zeros_like(rows.y)) - log_exposure(rows)
        own = [(rows.y == 0).to(rows.y), rows.cell_weights, shifts]
        return self._inner.planes(self._positive.rows(rows)) + own

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        own, logits = self._split(f, rows)
        positive = logsigmoid(-logits) + self._positive.log_density(own, beta, rows)
        return positive.where(rows.y > 0, logsigmoid(logits).where(rows.y == 0, -math.inf))

    def _log_tail(self, f: Tensor, beta: Tensor, rows: Rows, side: Tensor) -> Tensor:
        own, logits = self._split(f, rows)
        tail = self._inner._log_tail(own, beta, self._positive.rows(rows), side)
        return logsigmoid(-logits) + tail

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        own, logits = self._split(f, rows)
        shares, count = (-logits).sigmoid(), logits.shape[-1]
        inner = self._positive.information(own, beta, rows)
        inner = inner if inner.ndim > own.ndim else torch.diag_embed(inner)
        values = torch.diag_embed(torch.cat([shares * logits.sigmoid(), 0 * own], -1))
        values[:, count:, count:] = inner * self._inner.by_output(shares)[..., None]
        return DenseFisher(values)

    def widened(self, beta: Tensor, factor: float) -> Tensor:
        return self._inner.widened(beta, factor)

    def start(self, rows: Rows, share: float) -> Tensor:
        return self._inner.start(self._positive.rows(rows), share)

    def blurred(self, rows: Rows, share: float) -> Rows:
        return self._inner.blurred(rows, share)

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        own, logits = self._split(f, rows)
        (mean, variance), shares = self._positive.moments(own, beta, rows), (-logits).sigmoid()
        return shares * mean, shares * (variance + logits.sigmoid() * mean**2)

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        own, logits = self._split(f, rows)
        values = self._positive.simulate(own, beta, rows, rng)
        return np.where(rng.logistic(size=values.shape) < logits.numpy(), 0.0, values)

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        points = outputs.points(tails)
        own, logits = self._split(points.f, rows)
        return self._positive.marginals(points._replace(f=own), logits, rows)


class _ZeroOrPositive(dist.TorchDistribution):
    """The hurdle's closed forms as a Pyro distribution, with a batch dimension for the targets."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.nonnegative

    def __init__(self, forms: _HurdleForms, f: Tensor, beta: Tensor, rows: Rows) -> None:
        batch = torch.broadcast_shapes(f.shape[:-1], beta.shape[:-1])
        self._forms, self._f, self._beta, self._rows = forms, f.expand(*batch, -1), beta, rows
        super().__init__(torch.Size([*batch, len(forms.targets.names)]), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "_ZeroOrPositive":
        f = self._f.expand(*batch_shape[:-1], -1)
        return _ZeroOrPositive(self._forms, f, self._beta, self._rows)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._forms._log_density(self._f, self._beta, replace(self._rows, y=value))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        f, rng = self._f.expand(*sample_shape, *self._f.shape), np.random.default_rng(_seed())
        given = f.detach().cpu(), self._beta.detach().cpu(), self._rows.to(torch.device("cpu"))
        return torch.from_numpy(self._forms.simulate(*given, rng)).to(f)

    @property
    def mean(self) -> Tensor:
        return self._forms.moments(self._f, self._beta, self._rows)[0]

    @property
    def variance(self) -> Tensor:
        return self._forms.moments(self._f, self._beta, self._rows)[1]


def _seed() -> int:
    """From torch's generator, which Pyro's users seed."""
    return int(torch.randint(2**62, (), device="cpu"))
