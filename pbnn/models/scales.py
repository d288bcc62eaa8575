"""A model's scales as tensors: which are learnt, and which weights each one governs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from pbnn._data import InputEncoder
from pbnn._data.seasons import CYCLES
from pbnn._errors import InputError, suggestion
from pbnn.models.network import Network
from pbnn.models.priors import WEIGHT_DEFAULT, Learned, OutputPrior, Prior, Scale

_IMPLAUSIBLE = 1e-4  # the probability in each tail of a hyperprior that no method starts from
_MIN_PRECISION = 1e-30  # of a draw, since a vague Gamma underflows to zero now and then
# Lower than the other weights' floor, so that a column can all but do without its bins or a season.
_BINS_DEFAULT = Learned(0.05, shape=WEIGHT_DEFAULT.shape)
# Nearly flat in the log of the spread between groups, down to a twentieth of the targets' own.
_EFFECT_DEFAULT = Learned(0.1, shape=0.25)


@dataclass(frozen=True, eq=False)
class Precisions:
    """A vector of precisions, 1/scale², each fixed or with a Gamma(shape, rate) prior."""

    site: str
    names: tuple[str, ...]
    learned: Tensor
    shape: Tensor
    value: Tensor  # the fixed precision, or the prior's mean

    @classmethod
    def of(cls, site: str, scales: dict[str, Scale], device: torch.device) -> Self:
        rows = [
            (1.0, scale.shape, scale.scale) if isinstance(scale, Learned) else (0.0, 1.0, scale)
            for scale in scales.values()
        ]
        learned, shape, scale = torch.tensor(rows, dtype=torch.float64, device=device).view(-1, 3).T
        return cls(site, tuple(scales), learned > 0, shape, scale**-2)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def rate(self) -> Tensor:
        return self.shape / self.value

    @cached_property
    def any_learned(self) -> bool:
        return bool(self.learned.any())

    def hyperprior(self) -> dist.Distribution:
        return dist.Gamma(self.shape[self.learned], self.rate[self.learned]).to_event(1)

    def priors(self) -> dict[str, dist.Distribution]:
        return {self.site: self.hyperprior()} if self.any_learned else {}

    def from_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        return self.filled(sites[self.site]) if self.any_learned else self.value

    def filled(self, learnt: Tensor) -> Tensor:
        """The whole vector, (..., all), from its learnt entries, (..., learnt)."""
        position = (self.learned.cumsum(0) - 1).clamp(min=0)
        return torch.where(self.learned, learnt[..., position], self.value)

    def starting_at(self, scale: float | Tensor, tail: float = _IMPLAUSIBLE) -> Tensor:
        """The learnt precisions at this scale, or as near to it as their hyperprior allows."""
        tails = [[tail], [1 - tail]]
        bounds = self.value.new_tensor(special.gammaincinv(self.shape.cpu().numpy(), tails))
        wanted = (torch.ones_like(self.value) / scale**2).clamp(*(bounds / self.rate))
        return torch.where(self.learned, wanted, self.value)

    def draws(self, count: int, rng: np.random.Generator) -> Tensor:
        values = rng.gamma(self.shape.numpy(), 1 / self.rate.numpy(), (count, len(self)))
        drawn = torch.from_numpy(values).clamp(min=_MIN_PRECISION)
        return torch.where(self.learned, drawn, self.value)

    def log_prob(self, precision: Tensor) -> Tensor:
        if not self.any_learned:
            return precision.new_zeros(precision.shape[:-1])
        return self.hyperprior().log_prob(precision[..., self.learned])

    def log_jacobian(self, precision: Tensor) -> Tensor:
        """Of the learnt precisions against their logarithms."""
        return precision[..., self.learned].log().sum(-1)

    def log_prob_of_logs(self, precision: Tensor) -> Tensor:
        """The density of the log precisions, up to a constant."""
        terms = self.shape * precision.log() - self.rate * precision
        return terms[self.learned].sum()

    def reestimated(self, count: Tensor, squares: Tensor) -> Tensor:
        """The precision count / squares, with the hyperprior's pseudo-counts added to both."""
        estimate = (count + 2 * self.shape) / (squares + 2 * self.rate)
        return torch.where(self.learned, estimate, self.value)

    def sites(self, precision: Tensor) -> dict[str, Tensor]:
        return {self.site: precision[..., self.learned]} if self.any_learned else {}


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """Weight i has the precision `alpha[group[i]] * multiplier[i]`."""

    precisions: Precisions
    group: Tensor
    multiplier: Tensor
    input_groups: tuple[int, ...]  # under ARD, the group of each of the encoder's features
    bin_groups: Mapping[str, int]  # and by a column's name, that of its bins if it has any

    @classmethod
    def of(
        cls,
        prior: Prior,
        network: Network,
        inputs: InputEncoder,
        outputs: Sequence[OutputPrior | None],
        device: torch.device,
    ) -> Self:
        grouping = network.default_groups if prior.groups == "auto" else prior.groups
        if grouping == "ard" and not (inputs.columns and network.input_site):
            raise InputError(
                'groups="ard" needs a table whose columns go straight into a trainable linear '
                'layer. Use groups="layer".'
            )
        if len(network.declared_scales) == len(network.sites) and prior != Prior(
            scales=prior.scales
        ):
            raise InputError(
                f"The module declares a prior for every weight, so {prior!r} would have no effect."
            )
        fixed = dict(prior.scales)
        scales: dict[str, Scale] = {}
        group = torch.zeros(network.size, dtype=torch.long)
        multiplier = torch.ones(network.size, dtype=torch.float64)
        input_groups, bin_groups = [], {}
        for site in network.sites[: len(network.sites) - len(network.effects)]:
            scale = prior.weight if site.fan_in else prior.bias
            if prior.fan_in and site.fan_in:
                # A column's bins together have the variance of one input.
                multiplier[site.span] = inputs.shape[0] if site is network.bin_site else site.fan_in
            if site is network.bin_site and scale == WEIGHT_DEFAULT:
                scale = _BINS_DEFAULT
            if (declared := network.declared_scales.get(site.name)) is not None:
                typical = float(declared.square().mean().sqrt())
                multiplier[site.span] = (typical / declared.flatten()) ** 2
                group[site.span] = len(scales)
                scales[site.name] = fixed.get(site.name, typical)
            elif grouping == "shared":
                scales["shared"] = fixed.get("shared", prior.weight)
                group[site.span] = list(scales).index("shared")
            elif grouping == "ard" and site is network.input_site:
                for column, span in zip(inputs.used, inputs.spans, strict=True):
                    if span.start >= site.fan_in:  # the groups
                        break
                    name = f"{site.name}[{column.name}]"
                    site.take(group)[:, span] = len(scales)
                    scales[name] = fixed.get(name, fixed.get(site.name, scale))
                    inherited = _BINS_DEFAULT if scales[name] == WEIGHT_DEFAULT else scales[name]
                    for season, waves in column.season_spans(span).items():
                        name = f"{site.name}[{column.name}]({season.name})"
                        site.take(group)[:, waves] = len(scales)
                        scales[name] = fixed.get(name, inherited)
                input_groups = site.take(group)[0].tolist()
            elif grouping == "ard" and site is network.bin_site:
                assert network.binning is not None
                names = {
                    span.start: one.name
                    for one, span in zip(inputs.used, inputs.spans, strict=True)
                }
                for feature, span in network.binning.spans.items():
                    name = f"{site.name}[{names[feature]}]"
                    site.take(group)[:, span] = bin_groups[names[feature]] = len(scales)
                    scales[name] = fixed.get(name, fixed.get(site.name, scale))
            else:
                group[site.span] = len(scales)
                scales[site.name] = fixed.get(site.name, scale)
            is_split = grouping != "shared" and site in network.output_sites
            for output, own in enumerate(outputs[: site.shape[0]]) if is_split else ():
                if own and (tight := own.weight if site.fan_in else own.bias):
                    name, default = (
                        f"{site.name}({own.name})",
                        tight if scale in (WEIGHT_DEFAULT, _BINS_DEFAULT) else scale,
                    )
                    scales[name] = fixed.get(name, default)
                    site.take(group)[output] = list(scales).index(name)
        sites = [] if grouping == "shared" else [site.name for site in network.sites]
        for effect, column in zip(network.effects, inputs.groups, strict=True):
            sites.append(stem := f"random_effect[{column.name}]")
            for at, label in enumerate(effect.labels):
                name = f"{stem}({label})" if label else stem
                inherited = fixed.get(stem, fixed.get(effect.site.name, _EFFECT_DEFAULT))
                scales[name] = fixed.get(name, inherited)
                effect.site.take(group)[at] = list(scales).index(name)
        if sites and network.binning is not None:  # on fewer rows, a column may lose its bins
            sites += ["weight_bins", *(f"weight_bins[{one.name}]" for one in inputs.used)]
        if grouping == "ard" and network.input_site:  # and a date its seasons
            dates = (
                f"{network.input_site.name}[{c.name}]" for c in inputs.used if c.kind == "date"
            )
            sites += [f"{date}({season})" for date in dates for season in CYCLES]
        _check_names(list(fixed), [*scales, *sites])
        precisions = Precisions.of("prior_precision", scales, device)
        return cls(
            precisions, group.to(device), multiplier.to(device), tuple(input_groups), bin_groups
        )

    def per_weight(self, alpha: Tensor, span: slice = slice(None)) -> Tensor:
        return alpha[..., self.group[span]] * self.multiplier[span]

    def summed(self, values: Tensor) -> Tensor:
        """The total of one value a weight, for each group."""
        return values.new_zeros(len(self.precisions)).index_add(0, self.group, values)

    def log_prob(self, weights: Tensor, alpha: Tensor) -> Tensor:
        precision = self.per_weight(alpha)
        return 0.5 * ((precision / (2 * torch.pi)).log() - precision * weights**2).sum(-1)


def _check_names(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"The prior has no group {name!r} to fix. {suggestion(name, known)}")
