"""The compiled density under fixed scales, as a function of torch vectors."""

import numpy as np
import torch
from torch import Tensor

from pbnn._compiled._density import Density, build_density, energy, weight_order
from pbnn._compiled._jit import announced, entry_point
from pbnn._progress import Monitor
from pbnn.models._program import Program


@entry_point
def _evaluate(density: Density, position: np.ndarray, gradient: np.ndarray) -> float:
    return energy(density, position, gradient)


class CompiledObjective:
    """The negative log density of the weights, up to a constant, and its gradient."""

    def __init__(self, program: Program, monitor: Monitor) -> None:
        self._program, self._monitor = program, monitor
        self._density, self._order = build_density(program), weight_order(program)
        self._back = self._order.argsort()
        with announced(monitor, "the gradient"):
            self(torch.zeros(program.network.size, dtype=torch.float64))

    def fix_scales(self, alpha: Tensor, beta: Tensor) -> None:
        self._density.precision[:] = self._program.prior.per_weight(alpha).numpy()[self._order]
        self._density.beta[:] = beta.numpy() if len(beta) else 1.0

    def __call__(self, weights: Tensor) -> tuple[float, Tensor]:
        self._monitor.check()
        gradient = np.empty(len(weights))
        value = _evaluate(self._density, weights.numpy()[self._order], gradient)
        return value if np.isfinite(value) else np.inf, torch.from_numpy(gradient[self._back])

    def rounding(self, weights: Tensor) -> float:
        """About how far float32 moves the value here: its scatter under nudges of a few bits."""
        values = [self(weights * (1 + bits * 1e-7))[0] for bits in (-2, 0, 2, 4)]
        return float(np.abs(np.diff(values, n=2)).max()) if np.isfinite(values).all() else np.inf
