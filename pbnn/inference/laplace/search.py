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
from pbnn.inference.laplace.density import JointDensity, Objective, PyroDensity, TorchDensity
from pbnn.inference.laplace.guides import AutoNetworkLaplace
from pbnn.inference.laplace.mode import Mode, Position
from pbnn.inference.laplace.woodbury import RowCurvature
from pbnn.models.bound import BoundModel
from pbnn.models.compiled import CompiledObjective, suits_compiling
from pbnn.models.program import Program
from pbnn.models.rows import Rows


class ModeSearch:
    """Moves weights towards a mode of the posterior of some rows, under the scales it is given.

    The caller holds the weights. From round to round the search keeps only its damping, its last
    gain and any `allow_for`, so each path to a mode wants a search of its own.
    """

    def __init__(
        self, model: BoundModel, data: Rows, curvature: str, engine: str, monitor: Monitor
    ) -> None:
        self.model, self.data, self.monitor = model, data, monitor
        self.final_curvature, self.engine = curvature, engine
        self.structure = "full" if curvature == "hessian" else curvature  # while searching
        self.density = self._fitted = self._density_of(data)
        self.damping, self._last_fall = tuning.INITIAL_DAMPING, math.inf
        cells = max(tuning.SAMPLE_CELLS, tuning.SAMPLE_CELLS_PER_WEIGHT * model.network.size)
        levels = max((effect.site.shape[1] for effect in model.network.effects), default=0)
        least = max(tuning.SAMPLE_ROWS, tuning.SAMPLE_ROWS_PER_LEVEL * levels)
        stride = max(1, len(data) // max(cells // model.network.width, least))
        order = holdout.shuffled(len(data), torch.Generator().manual_seed(0))
        self.sample = data if stride == 1 else data[order[::stride]]  # for the curvature

    def on(self, data: Rows) -> "ModeSearch":
        """A fresh search with the same settings, on these rows."""
        return ModeSearch(self.model, data, self.final_curvature, self.engine, self.monitor)

    @property
    def work(self) -> float:
        """About how many multiplications a round takes."""
        size, rows = self.model.network.size, len(self.sample) * self.model.network.width
        if self.structure == "full":
            return size**2 * (rows + 2 * size)
        return tuning.FACTORED_WORK * self.model.network.shared_size * rows

    def _density_of(self, data: Rows) -> JointDensity:
        kind = PyroDensity if self.engine == "pyro" else TorchDensity
        return kind(self.model, data, self.monitor)

    def allow_for(self, variance: Tensor) -> None:
        """From now on, add this variance of the mean to each squared residual.

        Each row becomes two of half the weight, with targets y ± √variance. A noise that the
        network predicts would otherwise learn from residuals that the fit has itself shrunk, and
        collapse. This is the EM step to which MacKay's γ is a short cut.
        """
        twice = self.data[torch.arange(len(self.data)).repeat(2)]
        shift = variance.sqrt().expand_as(self.data.y)
        y = twice.y + torch.cat([shift, -shift])
        self._fitted = self._density_of(replace(twice, y=y, weight=twice.cell_weights / 2))
        vars(self).pop("_compiled", None)

    def gradient(self, mode: Mode) -> Tensor:
        """Of the objective, in float64 and over all the rows."""
        return self._fitted.objective(mode.alpha, mode.beta)(mode.weights)[1]

    def gaussian(self, position: Position) -> Mode:
        """The Laplace approximation there, with the final curvature, from all the rows."""
        guide = AutoNetworkLaplace(Program(self.model, self.data), curvature=self.final_curvature)
        guide.hold(*position)
        (mode,) = guide.laplace_approximation().modes
        return mode

    def curvature(self, weights: Tensor, beta: Tensor) -> Curvature | RowCurvature:
        """The likelihood's Gauss-Newton curvature, in the cheapest form that serves a search."""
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
            if tuning.FAR_FROM_ROUNDING * self._compiled.rounding(weights) < self._last_fall:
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
        """One round, with `effort` times the usual L-BFGS steps.

        Returns the new weights and how far the objective fell.
        """
        evaluate = self._fastest_objective(weights, alpha, beta)
        precision = self.model.prior.per_weight(alpha)
        before, gradient = evaluate(weights)
        for _ in range(tuning.DAMPING_TRIES):
            preconditioner = curvature.covariance(precision * (1 + self.damping))
            step = -preconditioner.solve(gradient)
            predicted = -0.5 * float(gradient @ step)
            value, new_gradient = evaluate(weights + step)
            fall = before - value
            if fall > tuning.ACCEPTED_FALL * predicted or predicted < tuning.NEGLIGIBLE_FALL:
                is_good = fall > tuning.GOOD_FALL * predicted
                self.damping /= tuning.DAMPING_FACTOR if is_good else tuning.GENTLE_DAMPING_FACTOR
                break
            self.damping = tuning.DAMPING_FACTOR * self.damping + tuning.ADDED_DAMPING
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

    def converge(self, start: Position, rounds: int) -> Position:
        """Up to this many rounds under the scales of `start`, until one gains next to nothing."""
        weights, alpha, beta = start
        work = len(self.data) * len(weights)
        tolerance = max(tuning.MIN_TOLERANCE, (work / tuning.TOLERANCE_WORK) ** 2)
        tolerance = min(tolerance, tuning.MAX_TOLERANCE_PER_WEIGHT * len(weights))
        for _ in range(rounds):
            curvature = self.curvature(weights, beta)
            weights, fall = self.improve(
                weights, alpha, beta, curvature, effort=tuning.FINAL_EFFORT
            )
            self.monitor.advance()
            if fall < tolerance:
                break
        return Position(weights, alpha, beta)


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
        if float(step @ change) > tuning.MIN_SECANT_CURVATURE:
            moves[kept], changes[kept], kept = step, change, kept + 1
        direction = -_quasi_newton(preconditioner, moves[:kept], changes[:kept], gradient)
        slope, length = float(gradient @ direction), 1.0
        if not slope < -tuning.MIN_SLOPE:
            break
        for _ in range(tuning.BACKTRACKS):
            new_value, new_gradient = evaluate(weights + length * direction)
            if new_value <= value + tuning.SUFFICIENT_DECREASE * length * slope:
                break
            # To the minimum of the parabola through both values and the first slope.
            factor = -slope * length / 2 / (new_value - value - slope * length)
            length *= max(tuning.MIN_BACKTRACK, min(tuning.MAX_BACKTRACK, factor))
        else:
            break
        step, change = length * direction, new_gradient - gradient
        weights, value, gradient = weights + step, new_value, new_gradient
    return weights, value


def _quasi_newton(
    preconditioner: Covariance, moves: Tensor, changes: Tensor, gradient: Tensor
) -> Tensor:
    """L-BFGS's two loops, each as one triangular solve (Byrd, Nocedal and Schnabel 1994)."""
    products = moves @ changes.T
    shares = solve_triangular(products, (moves @ gradient)[:, None], upper=True)[:, 0]
    step = preconditioner.solve(gradient - shares @ changes)
    missing = products.diagonal() * shares - changes @ step
    return step + solve_triangular(products.T, missing[:, None], upper=False)[:, 0] @ moves
