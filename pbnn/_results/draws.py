"""Approximations that are a set of networks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pbnn import _checks, _limits
from pbnn._results.approximation import EVERY, Approximation, Sample, seed_for_levels
from pbnn._results.guides import ResamplingGuide
from pbnn.models.bound import BoundModel
from pbnn.models.compiled import compiled_outputs, suits_compiling
from pbnn.models.outputs import OutputMixture
from pbnn.models.program import Program
from pbnn.models.rows import Rows

_CACHE_VALUES = 250_000  # a block of hidden units this size stays in the processor's cache
_MIN_COMPILED_WORK = 1e9  # rows × draws × weights; less is done before Numba has loaded
_LARGEST_COMPILED_INPUT = 1e12  # float32 could overflow on more
_WEIGHTS_PER_VALUE = 2_000  # in a compiled chunk's budget, this many count as one stored value
ORIGINS = ("chains", "guide", "prior")  # an archive stores the position

Evaluator = Callable[[Tensor, Tensor], Tensor]


class WeightSamples(Approximation):
    """An approximation made of draws of the weights, which are numbered chain after chain."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Chains and draws."""

    @abstractmethod
    def weights_of(self, index: Tensor) -> Tensor: ...

    @abstractmethod
    def precisions_of(self, index: Tensor) -> tuple[Tensor, Tensor]: ...

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def values_per_row(self) -> int:
        return self.count * self.model.network.width

    def _evaluator(self, draws: int, x: Tensor, is_large: bool) -> tuple[Evaluator, int, int]:
        """How to run this many networks, the values that a row takes, and a chunk's budget."""
        network = self.model.network.head
        if x.requires_grad:  # the graph keeps every chunk, so small ones would only add to it
            return network, network.values_per_row, _limits.STORED_VALUES
        is_large |= draws * len(x) * network.shared_size >= _MIN_COMPILED_WORK
        if is_large and suits_compiling(self.model) and x.abs().max() < _LARGEST_COMPILED_INPUT:
            # It keeps no hidden units, so its chunks are sized by the time until Ctrl-C is seen.
            values_per_row = network.width + network.shared_size // _WEIGHTS_PER_VALUE
            return partial(compiled_outputs, self.model), values_per_row, _limits.CHUNK_VALUES
        budget = _CACHE_VALUES if network.is_batched and not x.is_cuda else _limits.CHUNK_VALUES
        return network, network.values_per_row - network.shared_values, budget

    def functions(self, index: Tensor, x: Tensor, is_large: bool = False) -> Tensor:
        """With nothing for any new level. `is_large` says that this is one of many such calls."""
        network, x = self.model.network.head, self.model.network.features(x)
        evaluate, values_per_row, budget = self._evaluator(len(index), x, is_large)
        f = x.new_empty(len(index), len(x), network.width)
        for rows in _limits.chunks(len(x), network.values_per_row, budget):
            per_draw = network.size + (rows.stop - rows.start) * values_per_row
            for draws in _limits.chunks(len(index), per_draw, budget):
                f[draws, rows] = evaluate(self.weights_of(index[draws]), x[rows])
        return f

    def outputs(self, x: Tensor, draws: slice = EVERY) -> OutputMixture:
        index = torch.arange(self.count)[draws]
        f, (alpha, beta) = self.functions(index, x), self.precisions_of(index)
        if self.model.network.effects and len(index):
            f += self.model.new_levels(alpha).even(x, index)
        return OutputMixture(f, None, beta[:, None])

    def joint(self, x: Tensor, draws: slice = EVERY) -> OutputMixture:
        sample = self._sample_of(torch.arange(self.count), 1)
        f, width = sample.functions(x.flatten(0, 1), draws), x.shape[1] * self.model.network.width
        return OutputMixture(f.view(len(f), len(x), width), None, sample.beta[draws, None])

    def _sample_of(
        self, index: Tensor, chains: int, seed: int = 0, is_large: bool = False
    ) -> Sample:
        alpha, beta = self.precisions_of(index)

        def functions(x: Tensor, draws: slice = EVERY) -> Tensor:
            f = self.functions(index[draws], x, is_large)
            if self.model.network.effects:
                turns = torch.arange(len(index))[draws]
                f = f + self.model.new_levels(alpha[draws]).drawn(x, turns, seed)
            return f

        return Sample(chains, alpha, beta, functions, partial(self.weights_of, index))

    def _picked(self, count: int, generator: torch.Generator) -> Tensor:
        """No draw repeats until all have been used."""
        order = torch.randperm(self.count, generator=generator)
        return order[torch.arange(count) % self.count]

    def sample(self, count: int, generator: torch.Generator) -> Sample:
        index = self._picked(count, generator)
        return self._sample_of(index, 1, seed_for_levels(self.model, generator))

    def paths(self, count: int, generator: torch.Generator) -> Sample:
        index, seed = self._picked(count, generator), seed_for_levels(self.model, generator)
        return self._sample_of(index, 1, seed, is_large=not self.model.network.is_linear)

    def kept_draws(self, most: int | None) -> slice:
        return slice(None, None, -(-self.shape[1] // (most or self.shape[1])))

    def export_shape(self, most: int | None) -> tuple[int, int]:
        return self.shape[0], len(range(self.shape[1])[self.kept_draws(most)])

    def export(self, most: int | None = None) -> Sample:
        index = torch.arange(self.count).view(self.shape)[:, self.kept_draws(most)]
        return self._sample_of(index.flatten(), self.shape[0])

    def precisions(self) -> tuple[Tensor, Tensor]:
        # Not torch.median, which returns garbage for an expanded tensor.
        alpha, beta = (part.sort(0).values for part in self.precisions_of(torch.arange(self.count)))
        return alpha[self.count // 2], beta[self.count // 2]


@dataclass(eq=False)
class Draws(WeightSamples):
    """Weights and precisions, (chains, draws, ...), from Markov chains, a guide or the prior."""

    kind = "draws"
    model: BoundModel
    weights: Tensor
    alpha: Tensor
    beta: Tensor
    origin: str = "chains"

    @classmethod
    def from_prior(cls, model: BoundModel, draws: int, rng: np.random.Generator) -> Self:
        size = model.network.size
        _checks.storable(f"{draws:,} draws of {size:,} weights", draws * size, "Take fewer draws.")
        alpha = model.prior.precisions.draws(draws, rng)
        beta = model.likelihood.parameters.draws(draws, rng)
        weights = torch.from_numpy(rng.standard_normal((draws, size)))
        weights *= model.prior.per_weight(alpha).rsqrt_()
        return cls(model, weights[None], alpha[None], beta[None], origin="prior")

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[0], self.weights.shape[1]

    @property
    def learns_prior(self) -> bool:
        return self.origin != "prior"

    @property
    def has_seen_targets(self) -> bool:
        return self.origin != "prior"

    @property
    def has_chains(self) -> bool:
        return self.origin == "chains"

    def each_chain(self) -> list[Self]:
        chains = zip(self.weights.split(1), self.alpha.split(1), self.beta.split(1), strict=True)
        return [type(self)(self.model, *one, self.origin) for one in chains]

    def weights_of(self, index: Tensor) -> Tensor:
        return self.weights.flatten(0, 1)[index]

    def precisions_of(self, index: Tensor) -> tuple[Tensor, Tensor]:
        return self.alpha.flatten(0, 1)[index], self.beta.flatten(0, 1)[index]

    def guide(self, program: Program) -> Any:
        if self.origin != "guide":
            return None
        sites = self.model.site_values(self.weights[0], self.alpha[0], self.beta[0])
        return ResamplingGuide(sites)

    def tensors(self) -> dict[str, Tensor]:
        origin = torch.tensor([ORIGINS.index(self.origin)])
        return {"weights": self.weights, "alpha": self.alpha, "beta": self.beta, "origin": origin}

    @classmethod
    def restore(cls, model: BoundModel, data: Rows, tensors: Mapping[str, Tensor]) -> Self:
        origin = ORIGINS[int(tensors["origin"])]
        return cls(model, tensors["weights"], tensors["alpha"], tensors["beta"], origin)
