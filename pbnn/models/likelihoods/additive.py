"""What the likelihoods share whose targets are a mean plus a noise."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pbnn._data.outline import TargetSizes
from pbnn.models.likelihoods.built_in import ClosedForms
from pbnn.models.likelihoods.links import IdentityLink, Predicted
from pbnn.models.likelihoods.parameters import Spread
from pbnn.models.priors import NOISE_DEFAULT, Scale
from pbnn.models.rows import Rows

_FEW_ROWS, _FEW_ROWS_NOISE = 5, 0.3  # the soft floor there, as a share of the targets' spread

# For a noise that varies from row to row:
_MIN_FLOOR = 1e-3
# It can shrink onto one row. The prior holds it back only if that row counts as well under two.
MAX_WEIGHT = 1.5


def noise_floors(sizes: TargetSizes) -> Tensor:
    """Without the rounding error, the density grows spikes at the commonest whole numbers."""
    return torch.from_numpy(np.maximum(_MIN_FLOOR, sizes.rounding))


class AdditiveNoise(ClosedForms):
    """Its targets may have known errors, and may be censored."""

    _is_cellwise = _takes_errors = True

    def planes(self, rows: Rows) -> list[Tensor]:
        extras = () if rows.is_exact else (rows.known_variance, rows.censored)
        return super().planes(rows) + [0 * rows.y if one is None else one for one in extras]


class ConstantNoise(AdditiveNoise):
    """The outputs are the means, and beta is the precision of each target's noise, or of all."""

    def _declare(self, sizes: TargetSizes) -> list[Predicted | Spread]:
        mean = Predicted("mean", IdentityLink(), self.targets.names)
        return [mean, Spread("noise", self._noises(sizes))]

    def _noises(self, sizes: TargetSizes) -> dict[str, Scale]:
        """A few rows are easily fitted exactly, and the default hyperprior would believe it."""
        spread = min(1.0, float(sizes.spread.min()))
        floor = _FEW_ROWS_NOISE * spread * min(1.0, _FEW_ROWS / int(sizes.rows[-1])) ** 3
        raised = replace(NOISE_DEFAULT, scale=max(floor, NOISE_DEFAULT.scale or 0))
        noises = self._by_target("noise")
        return {name: raised if one == NOISE_DEFAULT else one for name, one in noises.items()}

    def _precision(self, beta: Tensor, rows: Rows) -> Tensor:
        """Of the noise and any known error together."""
        return beta if rows.known_variance is None else 1 / (1 / beta + rows.known_variance)

    @abstractmethod
    def _squares(self, residuals: Tensor, beta: Tensor) -> Tensor:
        """Each cell's part in the conjugate update of its noise."""

    def noise_squares(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor | None:
        if not rows.is_exact:
            return None
        return (rows.cell_weights * self._squares(rows.y - f, beta)).sum(0)

    def curvature_gain(self, beta: Tensor, earlier: Tensor, rows: Rows) -> Tensor | None:
        return beta / earlier if rows.is_exact and self.own_fisher is None else None

    def noise_terms(self, rows: Rows) -> np.ndarray:
        weights, variance = rows.cell_weights, torch.zeros_like(rows.y[0])
        if (known := rows.known_variance) is not None:
            # The harmonic mean, since the most precise rows count most.
            variance = weights.sum(0) / (weights / known.clamp(min=1e-100)).sum(0)
        return torch.stack([weights.mean(0), variance.nan_to_num()], dim=1).numpy()

    def fixed_noises(self) -> list[float]:
        if self.parameters.any_learned:
            return []
        return self.parameters.value.rsqrt().expand(len(self.outputs)).tolist()

    def widened(self, beta: Tensor, factor: float) -> Tensor:
        return beta.where(~self.parameters.learned.to(beta.device), beta / factor)
