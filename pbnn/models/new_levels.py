"""What random effects add at levels that a fit never saw: fresh draws, with the learnt spread."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

from pbnn.models.network import RandomEffect

_MIXERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # of SplitMix64 (Steele et al. 2014)


@dataclass(frozen=True, eq=False)
class NewLevels:
    """What the effects add at rows whose levels a fit never saw, under each of some draws."""

    effects: Sequence[RandomEffect]
    spreads: Tensor  # (draws, effects, the network's outputs), with zeros where none is added

    def _are_new(self, x: Tensor) -> Tensor:
        return x[..., [effect.column for effect in self.effects]] <= -1

    def variances(self, x: Tensor) -> Tensor:
        """(draws, rows, outputs)."""
        return self._are_new(x).to(x) @ self.spreads.square()

    def covariance(self, x: Tensor) -> Tensor:
        """For sets of rows: (draws, sets, rows × outputs, rows × outputs)."""
        codes = x[..., [effect.column for effect in self.effects]]
        is_shared = (codes[:, :, None] == codes[:, None]) & self._are_new(x)[:, None]
        variances = torch.diag_embed(self.spreads.square())
        found = torch.einsum("sije,deab->dsiajb", is_shared.to(x), variances)
        return found.flatten(4).flatten(2, 3)

    def even(self, x: Tensor, draws: Tensor) -> Tensor:
        """For rows that are taken one by one: the same even spread of draws for every new level."""
        return self._are_new(x).to(x) @ self.evenly(draws)

    def evenly(self, draws: Tensor) -> Tensor:
        """What those draws add, in the shape of `spreads`."""
        steps = torch.tensor(_irrationals(self.spreads[0].numel())).view(self.spreads.shape[1:])
        z = torch.special.ndtri((draws[:, None, None] + 1) * steps % 1)
        return self.spreads * z.to(self.spreads)

    def drawn(self, x: Tensor, draws: Tensor, seed: int, of_all: bool = False) -> Tensor:
        """Each level has its own, the same in every call. `of_all` takes known levels too."""
        f = x.new_zeros(len(draws), len(x), self.spreads.shape[-1])
        for at, effect in enumerate(self.effects):
            codes = x[:, effect.column].detach()
            (rows,) = torch.where(codes % 1 == 0 if of_all else codes <= -1)
            levels, places = codes[rows].unique(return_inverse=True)
            keys = np.ix_(draws.numpy(), levels.cpu().numpy().astype(int), np.arange(f.shape[-1]))
            z = torch.from_numpy(_normal(np.array([seed]), np.array([at]), *keys)).to(x)
            f[:, rows] += (z * self.spreads[:, at, None])[:, places]
        return f


def _irrationals(count: int) -> np.ndarray:
    """Whose multiples fill a cube of so many dimensions evenly (Roberts 2018)."""
    root = 2.0
    for _ in range(60):
        root = (1 + root) ** (1 / (count + 1))
    return np.asarray(root ** -np.arange(1.0, count + 1))


def _normal(*keys: np.ndarray) -> np.ndarray:
    """A standard normal value for each combination of the keys, which broadcast."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = state + key.astype(np.uint64) + np.uint64(_MIXERS[0])
        for mixer in _MIXERS:
            state = (state ^ (state >> np.uint64(30))) * np.uint64(mixer)
        state ^= state >> np.uint64(31)
    return np.asarray(special.ndtri(((state >> np.uint64(12)) + 0.5) / 2**52))
