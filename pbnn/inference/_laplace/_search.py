"""The search for a mode under fixed scales.

A round takes one Levenberg-Marquardt step, then L-BFGS steps that use the same damped curvature
as their first guess. Gradients are far cheaper than curvature, and they supply what Gauss-Newton
leaves out of the Hessian. They come from the compiled float32 network for as long as the progress
stands clear of its rounding.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pbnn._compiled import suits_compiling
from pbnn._posterior._covariance import Covariance
from pbnn._progress import Monitor
from pbnn.inference._laplace._curvature import Curvature, gauss_newton
from pbnn.models._program import Program

if TYPE_CHECKING:
    from pbnn._compiled._objective import CompiledObjective

Objective = Callable[[Tensor], tuple[float, Tensor]]

STEPS = 8
_SUFFICIENT_DECREASE = 1e-4
_LEAST_COMPILED_WORK = 50_000  # rows × weights; less is done before Numba has loaded


class ModeSearch:
    def __init__(self, program: Program, structure: str, monitor: Monitor) -> None:
        self.program, self.structure, self.monitor = program, structure, monitor
        self.damping = 10.0  # in units of the prior's precision
        self._last_fall = math.inf
        # While searching, a spread of rows gives the curvature well enough.
        enough = max(8_000, 6 * program.network.size) // program.family.width
        stride = max(1, len(program) // max(enough, 2_000))
        order = torch.randperm(
            len(program), generator=torch.Generator().manual_seed(0), device="cpu"
        )
        self.sample = program if stride == 1 else program.subset(order[::stride])

    def curvature(self, weights: Tensor, beta: Tensor) -> Curvature:
        found = gauss_newton(self.sample, weights, beta, self.structure)
        return (
            found
            if self.sample is self.program
            else found.scaled(len(self.program) / len(self.sample))
        )

    def objective(self, alpha: Tensor, beta: Tensor) -> Objective:
        precision = self.program.prior.per_weight(alpha)
        parts = [self.program.subset(rows) for rows in self.program.chunks()]

        def evaluate(weights: Tensor) -> tuple[float, Tensor]:
            gradient = precision * weights
            value = 0.5 * float(gradient @ weights)
            for part in parts:
                self.monitor.check()
                log_likelihood, slope = part.log_likelihood_and_gradient(weights, beta)
                value, gradient = value - log_likelihood, gradient - slope
            return value if math.isfinite(value) else math.inf, gradient

        return evaluate

    @cached_property
    def _compiled(self) -> "CompiledObjective | None":
        work = len(self.program) * self.program.network.size
        is_linear = len(self.program.network.layers) == 1  # and so is owed an exact answer
        if work < _LEAST_COMPILED_WORK or is_linear or not suits_compiling(self.program):
            return None
        from pbnn._compiled._objective import CompiledObjective

        return CompiledObjective(self.program, self.monitor)

    def _fastest_objective(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> Objective:
        if self._compiled is not None:
            self._compiled.fix_scales(alpha, beta)
            if 10 * self._compiled.rounding(weights) < self._last_fall:
                return self._compiled
        return self.objective(alpha, beta)

    def improve(
        self, weights: Tensor, alpha: Tensor, beta: Tensor, curvature: Curvature, effort: int = 1
    ) -> tuple[Tensor, float]:
        """One round. Returns the new weights and how far the objective fell."""
        evaluate = self._fastest_objective(weights, alpha, beta)
        precision = self.program.prior.per_weight(alpha)
        before, gradient = evaluate(weights)
        for _ in range(12):
            guess = curvature.covariance(precision * (1 + self.damping))
            step = -guess.solve(gradient)
            promised = -0.5 * float(gradient @ step)
            value, new_gradient = evaluate(weights + step)
            if before - value > 0.25 * promised or promised < 1e-10:
                self.damping /= 5 if before - value > 0.5 * promised else 1.5
                break
            self.damping = 5 * self.damping + 0.1
        else:
            self.damping, self._last_fall = 10.0, 0.0  # a kink, which no damping smooths
            return weights, 0.0
        move = (step, new_gradient - gradient)
        weights, value = _lbfgs(
            evaluate, guess, weights + step, value, new_gradient, move, effort * STEPS
        )
        self._last_fall = before - value
        return weights, self._last_fall

    def converge(self, weights: Tensor, alpha: Tensor, beta: Tensor, rounds: int) -> Tensor:
        # In nats. Rounds on a long table are dear, and this much is still a small part of the
        # half a nat a weight by which a typical draw falls short of the mode.
        work = len(self.program) * len(weights)
        tolerance = min(max(1e-6, (work / 2e6) ** 2), 0.001 * len(weights))
        for _ in range(rounds):
            curvature = self.curvature(weights, beta)
            weights, fall = self.improve(weights, alpha, beta, curvature, effort=5)
            self.monitor.advance()
            if fall < tolerance:
                break
        return weights


def _lbfgs(
    evaluate: Objective,
    guess: Covariance,
    weights: Tensor,
    value: float,
    gradient: Tensor,
    last_move: tuple[Tensor, Tensor],
    steps: int,
) -> tuple[Tensor, float]:
    """Written out because neither torch's nor SciPy's takes a first guess at the curvature."""
    moves, changes = weights.new_empty(2, steps, len(weights))
    (step, change), kept = last_move, 0
    for _ in range(steps):
        if float(step @ change) > 1e-14:
            moves[kept], changes[kept], kept = step, change, kept + 1
        direction = -_quasi_newton(guess, moves[:kept], changes[:kept], gradient)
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


def _quasi_newton(guess: Covariance, moves: Tensor, changes: Tensor, gradient: Tensor) -> Tensor:
    """L-BFGS's two loops, each as one triangular solve (Byrd, Nocedal and Schnabel 1994)."""
    bends = moves @ changes.T
    shares = solve_triangular(bends, (moves @ gradient)[:, None], upper=True)[:, 0]
    step = guess.solve(gradient - shares @ changes)
    missing = bends.diagonal() * shares - changes @ step
    return step + solve_triangular(bends.T, missing[:, None], upper=False)[:, 0] @ moves
