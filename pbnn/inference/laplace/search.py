"""The search for a mode under fixed scales.

A round takes one Levenberg-Marquardt step, then L-BFGS steps that use the same damped curvature
as their preconditioner. Gradients are far cheaper than curvature, and they supply what Gauss-Newton
leaves out of the Hessian. They come from the compiled float32 network for as long as the progress
stands clear of its rounding.
"""

import math
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pbnn._progress import Monitor
from pbnn.inference import holdout
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.covariance import Covariance
from pbnn.inference.laplace.curvature import Curvature, gauss_newton
from pbnn.inference.laplace.density import Density, Objective, PyroDensity, TorchDensity
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.woodbury import RowCurvature
from pbnn.models.bound import BoundModel
from pbnn.models.compiled import CompiledObjective, suits_compiling
from pbnn.models.rows import Rows

_SUFFICIENT_DECREASE = 1e-4  # Armijo's condition, at its usual value


class ModeSearch:
    def __init__(
        self, model: BoundModel, data: Rows, structure: str, engine: str, monitor: Monitor
    ) -> None:
        self.model, self.data, self.monitor = model, data, monitor
        self.structure, self.engine = structure, engine
        self.density = self._fitted = self._density_of(data)
        self.damping, self._last_fall = tuning.INITIAL_DAMPING, math.inf
        # While searching, a sample of the rows gives the curvature well enough.
        enough = max(8_000, 6 * model.network.size) // model.network.width
        stride = max(1, len(data) // max(enough, 2_000))
        order = holdout.shuffled(len(data), torch.Generator().manual_seed(0))
        self.sample = data if stride == 1 else data[order[::stride]]

    @property
    def work(self) -> float:
        """About how many multiplications a round takes."""
        size, rows = self.model.network.size, len(self.sample) * self.model.network.width
        return size**2 * (rows + 2 * size) if self.structure == "full" else 100 * size * rows

    def _density_of(self, data: Rows) -> Density:
        return (PyroDensity if self.engine == "pyro" else TorchDensity)(
            self.model, data, self.monitor
        )

    def allow_for(self, variance: Tensor) -> None:
        """Fit each target as if it lay this variance further from the mean: half on either side.

        A noise that the network predicts would otherwise learn from residuals that the fit has
        itself shrunk, and collapse. This is the EM step to which MacKay's γ is a short cut.
        """
        twice = self.data[torch.arange(len(self.data)).repeat(2)]
        shift = variance.sqrt().expand_as(self.data.y)
        y = twice.y + torch.cat([shift, -shift])
        self._fitted = self._density_of(replace(twice, y=y, weight=twice.cell_weights / 2))
        vars(self).pop("_compiled", None)

    def gradient(self, mode: Mode) -> Tensor:
        return self._fitted.objective(mode.alpha, mode.beta)(mode.weights)[1]

    def curvature(self, weights: Tensor, beta: Tensor) -> Curvature | RowCurvature:
        network = self.model.network
        is_short = len(self.data) * network.width < tuning.MAX_ROWS_PER_WEIGHT * network.size
        if self.structure == "full" and is_short and not network.is_linear:
            return RowCurvature.at(self.model, self.data, weights, beta)
        found = gauss_newton(self.model, self.sample, weights, beta, self.structure)
        return (
            found if self.sample is self.data else found.scaled(len(self.data) / len(self.sample))
        )

    @cached_property
    def _compiled(self) -> CompiledObjective | None:
        network = self.model.network
        is_small = len(self.data) * network.size < tuning.MIN_COMPILED_WORK
        is_linear = network.is_linear  # float64 makes its answer exact
        if self.engine == "pyro" or is_small or is_linear or not suits_compiling(self.model):
            return None
        return CompiledObjective(self.model, self._fitted.data, self.monitor)

    def _fastest_objective(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> Objective:
        if self._compiled is not None:
            self._compiled.fix_scales(alpha, beta)
            if 10 * self._compiled.rounding(weights) < self._last_fall:
                return self._compiled
        return self._fitted.objective(alpha, beta)

    def improve(
        self,
        weights: Tensor,
        alpha: Tensor,
        beta: Tensor,
        curvature: Curvature | RowCurvature,
        effort: int = 1,
    ) -> tuple[Tensor, float]:
        """One round. Returns the new weights and how far the objective fell."""
        evaluate = self._fastest_objective(weights, alpha, beta)
        precision = self.model.prior.per_weight(alpha)
        before, gradient = evaluate(weights)
        for _ in range(12):
            preconditioner = curvature.covariance(precision * (1 + self.damping))
            step = -preconditioner.solve(gradient)
            promised = -0.5 * float(gradient @ step)
            value, new_gradient = evaluate(weights + step)
            if before - value > 0.25 * promised or promised < 1e-10:
                self.damping /= 5 if before - value > 0.5 * promised else 1.5
                break
            self.damping = 5 * self.damping + 0.1
        else:
            self.damping, self._last_fall = tuning.INITIAL_DAMPING, 0.0  # stuck at a kink
            return weights, 0.0
        move = (step, new_gradient - gradient)
        weights, value = _lbfgs(
            evaluate,
            preconditioner,
            weights + step,
            value,
            new_gradient,
            move,
            effort * tuning.LBFGS_STEPS,
        )
        self._last_fall = before - value
        return weights, self._last_fall

    def converge(self, weights: Tensor, alpha: Tensor, beta: Tensor, rounds: int) -> Tensor:
        # The tolerance is in nats, and looser where rounds are dear. Its ceiling is far below the
        # half a nat per weight by which a typical draw falls short of the mode.
        work = len(self.data) * len(weights)
        tolerance = min(max(1e-6, (work / 2e6) ** 2), 0.001 * len(weights))
        for _ in range(rounds):
            curvature = self.curvature(weights, beta)
            weights, fall = self.improve(
                weights, alpha, beta, curvature, effort=tuning.FINAL_EFFORT
            )
            self.monitor.advance()
            if fall < tolerance:
                break
        return weights


def _lbfgs(
    evaluate: Objective,
    preconditioner: Covariance,
    weights: Tensor,
    value: float,
    gradient: Tensor,
    last_move: tuple[Tensor, Tensor],
    steps: int,
) -> tuple[Tensor, float]:
    """Written out because neither torch's nor SciPy's takes a preconditioner."""
    moves, changes = weights.new_empty(2, steps, len(weights))
    (step, change), kept = last_move, 0
    for _ in range(steps):
        if float(step @ change) > 1e-14:
            moves[kept], changes[kept], kept = step, change, kept + 1
        direction = -_quasi_newton(preconditioner, moves[:kept], changes[:kept], gradient)
        slope, length = float(gradient @ direction), 1.0
        if not slope < -1e-12:
            break
        for _ in range(8):
            new_value, new_gradient = evaluate(weights + length * direction)
            if new_value <= value + _SUFFICIENT_DECREASE * length * slope:
                break
            length *= max(0.1, min(0.5, -slope * length / 2 / (new_value - value - slope * length)))
        else:
            break
        step, change = length * direction, new_gradient - gradient
        weights, value, gradient = weights + step, new_value, new_gradient
    return weights, value


def _quasi_newton(
    preconditioner: Covariance, moves: Tensor, changes: Tensor, gradient: Tensor
) -> Tensor:
    """L-BFGS's two loops, each as one triangular solve (Byrd, Nocedal and Schnabel 1994)."""
    bends = moves @ changes.T
    shares = solve_triangular(bends, (moves @ gradient)[:, None], upper=True)[:, 0]
    step = preconditioner.solve(gradient - shares @ changes)
    missing = bends.diagonal() * shares - changes @ step
    return step + solve_triangular(bends.T, missing[:, None], upper=False)[:, 0] @ moves
