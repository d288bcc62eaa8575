"""Beliefs that are a set of networks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from pbnn import _limits
from pbnn._compiled import suits_compiling
from pbnn._posterior._belief import Belief, Sample
from pbnn._posterior._guides import ResamplingGuide
from pbnn.models._families import Outputs
from pbnn.models._program import Program

_CACHE_VALUES = 250_000  # a block of hidden units this size stays in the processor's cache
_LEAST_COMPILED_WORK = 1e9  # rows × draws × weights; less is done before Numba has loaded
_LARGEST_COMPILED_INPUT = 1e12  # float32 could overflow on more
ORIGINS = ("chains", "guide", "prior")


class Networks(Belief):
    """Draws are numbered chain after chain."""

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
        return self.count * self.program.family.width

    def functions(self, index: Tensor, x: Tensor) -> Tensor:
        network = self.program.network
        f = x.new_empty(len(index), len(x), network.width)
        work = len(x) * len(index) * network.size
        evaluate: Callable[[Tensor, Tensor], Tensor] = network
        values_per_row = network.values_per_row
        budget = _CACHE_VALUES if network.is_batched and not x.is_cuda else _limits.CHUNK_VALUES
        is_large = work >= _LEAST_COMPILED_WORK and suits_compiling(self.program)
        if is_large and max(-x.min(), x.max()) < _LARGEST_COMPILED_INPUT:
            from pbnn._compiled import _prediction

            # It keeps no hidden units, so its chunks are sized by the time until Ctrl-C is seen.
            evaluate, budget = partial(_prediction.outputs, self.program), _limits.CHUNK_VALUES
            values_per_row = network.width + network.size // 2_000
        for rows in _limits.chunks(len(x), network.values_per_row, budget):
            per_draw = network.size + (rows.stop - rows.start) * values_per_row
            for draws in _limits.chunks(len(index), per_draw, budget):
                f[draws, rows] = evaluate(self.weights_of(index[draws]), x[rows])
        return f

    def outputs(self, x: Tensor) -> Outputs:
        index = torch.arange(self.count)
        return Outputs(self.functions(index, x), None, self.precisions_of(index)[1][:, None])

    def _sample_of(self, index: Tensor, chains: int) -> Sample:
        functions, weights = partial(self.functions, index), partial(self.weights_of, index)
        return Sample(chains, *self.precisions_of(index), functions, weights)

    def sample(self, count: int, generator: torch.Generator) -> Sample:
        """No draw repeats until all have been used."""
        order = torch.randperm(self.count, generator=generator)
        return self._sample_of(order[torch.arange(count) % self.count], 1)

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
class Draws(Networks):
    """Weights and precisions, (chains, draws, ...), from Markov chains, a guide or the prior."""

    kind = "draws"
    program: Program
    weights: Tensor
    alpha: Tensor
    beta: Tensor
    origin: str = "chains"

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[0], self.weights.shape[1]

    @property
    def learns_prior(self) -> bool:
        return self.origin != "prior"

    def weights_of(self, index: Tensor) -> Tensor:
        return self.weights.flatten(0, 1)[index]

    def precisions_of(self, index: Tensor) -> tuple[Tensor, Tensor]:
        return self.alpha.flatten(0, 1)[index], self.beta.flatten(0, 1)[index]

    def guide(self) -> Any:
        if self.origin != "guide":
            return None
        sites = self.program.site_values(self.weights[0], self.alpha[0], self.beta[0])
        return ResamplingGuide(sites)

    def tensors(self) -> dict[str, Tensor]:
        origin = torch.tensor([ORIGINS.index(self.origin)])
        return {"weights": self.weights, "alpha": self.alpha, "beta": self.beta, "origin": origin}

    @classmethod
    def restore(cls, program: Program, tensors: Mapping[str, Tensor]) -> Self:
        origin = ORIGINS[int(tensors["origin"])]
        return cls(program, tensors["weights"], tensors["alpha"], tensors["beta"], origin)
