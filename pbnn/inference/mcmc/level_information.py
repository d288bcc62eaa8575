"""How much each level's rows tell of its random effect, for the compiled engine's mass."""

from collections.abc import Mapping

import numpy as np

from pbnn._numba.density import Density
from pbnn.inference.mcmc import tuning
from pbnn.models.bound import BoundModel


class LevelInformation:
    """Each array has an entry for each weight of the random effects."""

    def __init__(
        self, model: BoundModel, density: Density, adapted: Mapping[str, np.ndarray]
    ) -> None:
        network, effects, self._calls = model.network, density.effects, 0
        blocks = effects.places[: len(density.x)].swapaxes(1, 2)
        by_row = blocks.reshape(blocks.shape[0] * blocks.shape[1], -1 if effects.size else 0)
        self._places, self._terms = by_row[: density.rows] - network.shared_size, effects.outputs
        self._counts = np.bincount(self._places.ravel(), minlength=effects.size)
        each = [np.repeat(one.outputs, one.site.shape[1]) for one in network.effects]
        self.outputs = np.concatenate([np.zeros(0, np.int64), *each])
        # The information of a level's average row, over that of the table's.
        self.relative = np.ones(effects.size) * adapted.get("level_information", 1.0)
        self.rows = self._counts * self.relative

    def is_due(self) -> bool:
        """To be asked once in each iteration that adapts."""
        self._calls += 1
        return bool(len(self.rows)) and self._calls % tuning.LEVELS_EVERY == 1

    def follow(self, information: np.ndarray, remembers: bool) -> None:
        """Given that of each row in each output. `rows` changes in place."""
        own = information[:, self._terms]
        own = own / own.mean(0).clip(min=tuning.MIN_INFORMATION)
        sums = np.bincount(self._places.ravel(), own.ravel(), len(self.rows))
        found = np.where(self._counts, sums / self._counts.clip(min=1), 1.0)
        found = np.nan_to_num(found, nan=1.0).clip(min=tuning.MIN_LEVEL_INFORMATION)
        self.relative = (self.relative + found) / 2 if remembers else found
        self.rows[:] = self._counts * self.relative
