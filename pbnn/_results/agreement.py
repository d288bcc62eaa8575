"""How far chains agree on what they predict, which both the verdict and the stopping rule read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch

from pbnn._results.draws import Draws
from pbnn.models.bound import BoundModel
from pbnn.models.mlp import MLPNetwork
from pbnn.models.rows import Rows

_PROBE_VALUES = 60  # outputs watched at training rows, and as many away from them
_MIN_PROBES = 12  # rows of each kind, however many outputs a row has
_MAX_LEVERAGE = 0.7  # the correction for leverage would grow without bound near one
_CLASS_VARIANCE_FLOOR = (
    0.01  # or a tiny difference at a row whose class is certain would look large
)
_SLOWEST = 0.1  # the quantile of the probes at which the chains' speed is read


def probe_rows(model: BoundModel, data: Rows) -> Rows:
    """Some training rows, and then as many points between and beyond them."""
    generator, x, network = torch.Generator().manual_seed(0), data.x, model.network
    count = min(len(x), max(_MIN_PROBES, _PROBE_VALUES // network.width))
    near = x[chosen := torch.randperm(len(x), generator=generator)[:count]]
    partners = x[torch.randint(len(x), (count,), generator=generator)]
    along = 2 * torch.rand(count, generator=generator, dtype=x.dtype).to(x.device) - 0.5
    away = torch.lerp(near, partners, along.view(-1, *[1] * (x.ndim - 1)))
    for column, span in zip(model.inputs.used, model.inputs.spans, strict=True):
        for waves in column.season_spans(span).values():  # a blend of two is no date's
            away[:, waves] = partners[:, waves]
    for effect in network.effects:
        away[:, effect.column] = partners[:, effect.column]
    if not isinstance(network, MLPNetwork):  # a module may look its whole numbers up in a table
        away = partners.where((near == near.round()).all(0), away)
    return replace(data[chosen.repeat(2)].unobserved(), x=torch.cat([near, away]))


class Shares(NamedTuple):
    """An error as a share of the predictive sd, near the data and away from it.

    Each is a root mean square over the probes, for the worst target.
    """

    near: float
    away: float


@dataclass(frozen=True, eq=False)
class Agreement:
    """What each draw predicts at the probe rows: (chains, draws, probes, outputs or targets)."""

    f: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    is_class: bool

    @classmethod
    @torch.no_grad()
    def of(cls, approximation: Draws, probes: Rows) -> Self:
        likelihood, sample = approximation.model.likelihood, approximation.export()
        f = likelihood.outputs.identified(sample.functions(probes.x))
        parts = f, *likelihood.moments(f, sample.beta[:, None], probes)
        f, mean, variance = (part.unflatten(0, approximation.shape).cpu().numpy() for part in parts)
        return cls(f, mean, variance, approximation.model.targets.kind == "class")

    def _summary(self, draws: slice) -> np.ndarray:
        """Each chain's predictive mean and noise: (chains, 2, probes, targets)."""
        return np.stack([self.mean[:, draws].mean(1), self.variance[:, draws].mean(1) ** 0.5], 1)

    @cached_property
    def _halves(self) -> np.ndarray:
        middle = (self.mean.shape[1] + 1) // 2
        return np.stack([self._summary(slice(middle)), self._summary(slice(middle, None))])

    @cached_property
    def _total(self) -> np.ndarray:
        return np.maximum(self.mean.var((0, 1), ddof=1) + self.variance.mean((0, 1)), 1e-300)

    def _shares(self, squares: np.ndarray) -> Shares:
        # Classes share one distribution, so their terms pool; separate targets must each agree.
        squares, total = squares.sum(0), self._total
        if self.is_class:
            squares = squares.sum(-1, keepdims=True)
            total = total.sum(-1, keepdims=True) + _CLASS_VARIANCE_FLOOR
        parts = np.split(squares / total, 2)
        return Shares(*(float(np.sqrt(np.maximum(part.mean(0).max(), 0.0))) for part in parts))

    @cached_property
    def disagreement(self) -> Shares:
        """Between half-chains, as in split R-hat, so that one that drifts disagrees with itself."""
        return self._shares(self._halves.var((0, 1), ddof=1))

    @cached_property
    def _within_chain_error(self) -> Shares:
        """The pooled prediction's error, if each chain's halves were independent."""
        return self._shares(self._halves.var(0, ddof=1).mean(0) / 2 / len(self.mean))

    @cached_property
    def error(self) -> Shares:
        """The pooled prediction's Monte Carlo error. Chains are independent however they mix."""
        if (chains := len(self.mean)) == 1:
            return self._within_chain_error
        between = self._shares(self._halves.mean(0).var(0, ddof=1) / chains)
        return Shares(*np.maximum(between, self._within_chain_error).tolist())

    @property
    def error_at_new_rows(self) -> float:
        """The error at the data, raised by their leverage: a fit is tighter at its own rows."""
        near = slice(len(self._total) // 2)
        spread, noise = self.mean[:, :, near].var((0, 1)), self.variance[:, :, near].mean((0, 1))
        if self.is_class:
            spread, noise = spread.sum(-1), noise.sum(-1) + _CLASS_VARIANCE_FLOOR
        leverage = np.minimum(spread / np.maximum(noise, 1e-300), _MAX_LEVERAGE).mean()
        return self.error.near * float(np.sqrt((1 + leverage) / (1 - leverage)))

    @property
    def lasting_share(self) -> float:
        """The part of the squared error that only more chains would remove."""
        return 1 - (self._within_chain_error.near / max(self.error.near, 1e-300)) ** 2

    @cached_property
    def drift(self) -> float:
        """How far the pooled prediction at the data moved between halves, beyond its own noise."""
        change = self._halves[1] - self._halves[0]
        noise = change.var(0, ddof=1) / len(change) if len(change) > 1 else 0.0
        return self._shares(change.mean(0) ** 2 - noise).near

    @property
    def jump(self) -> float:
        """One minus the correlation of successive draws, at the probes where they are slowest."""
        jumps = np.square(np.diff(self.f, axis=1)).mean((0, 1)) / 2
        return float(np.quantile(jumps / np.maximum(self.f.var((0, 1)), 1e-300), _SLOWEST))

    def nested_rhat(self, starts: np.ndarray) -> float | None:
        """The median over the probes, between groups of chains that share a kind of start.

        Margossian et al. (2024). It needs two groups of at least two chains.
        """
        groups = [self.f[starts == one] for one in np.unique(starts) if sum(starts == one) > 1]
        if len(groups) < 2:
            return None
        between = np.var([group.mean((0, 1)) for group in groups], axis=0, ddof=1)
        within = [group.mean(1).var(0, ddof=1) + group.var(1, ddof=1).mean(0) for group in groups]
        return float(np.sqrt(1 + np.median(between / np.maximum(np.mean(within, 0), 1e-300))))
