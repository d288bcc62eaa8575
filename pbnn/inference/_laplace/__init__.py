"""The Laplace approximation, with empirical Bayes (MacKay 1992)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from pbnn import _checks, _limits
from pbnn._errors import InputError
from pbnn._posterior._diagnostics import Diagnostics
from pbnn._posterior._modes import Mode, Modes
from pbnn._posterior._result import Result
from pbnn._progress import Monitor
from pbnn.inference._jobs import run_jobs, spawn_seeds
from pbnn.inference._laplace import _evidence
from pbnn.inference._laplace._guide import NetworkLaplace
from pbnn.inference._laplace._search import ModeSearch
from pbnn.inference._method import Method, wary_of_few_rows
from pbnn.models._program import Program

_FINAL_ROUNDS = 40
_FINAL_ROWS = 1_000_000  # rounds × rows, which bounds the last search on a long table
_MOST_AUTO_DENSE = 2_500  # weights


class _Found(NamedTuple):
    mode: Mode
    log_evidence: float
    gamma: float
    gradient_norm: float
    distance: float  # of a Newton step, in posterior standard deviations per weight
    outcome: str


@dataclass(frozen=True, repr=False, kw_only=True)
class Laplace(Method):
    """A Gaussian at a mode of the posterior, with learnt scales chosen by the evidence.

    Args:
        modes: average this many approximations, each from its own starting weights.
        curvature: Gauss-Newton as "full", "kron" (Kronecker factors) or "diag"; the exact
            "hessian"; or "auto", which is "full" up to 2,500 weights and "kron" above.
        guard: stop updating the scales where held-out rows show that they overfit.
            Without it, and below 50 rows, the textbook updates run to their end.
    """

    _name = "laplace"
    modes: int = 1
    curvature: str = "auto"
    guard: bool = True

    def __post_init__(self) -> None:
        self._check("modes", _checks.whole)
        self._check("curvature", _checks.one_of, ("auto", "full", "kron", "diag", "hessian"))
        self._check("guard", _checks.flag)

    def _run(self, program: Program, seed: int, monitor: Monitor) -> Result:
        curvature = self._chosen_curvature(program)
        monitor.begin(f"Laplace ({curvature})", self.modes * (2 * _evidence.ROUNDS + _FINAL_ROUNDS))
        jobs = [
            partial(_find_mode, program, curvature, self.guard, index, mode_seed, monitor)
            for index, mode_seed in enumerate(spawn_seeds(seed, self.modes))
        ]
        found = sorted(run_jobs(jobs, monitor, threads=False), key=lambda one: -one.log_evidence)
        return Result(
            Modes(program, [one.mode for one in found]),
            log_evidence=found[0].log_evidence - len(program) * program.data.targets.log_scale,
            diagnostics=wary_of_few_rows(program, _diagnose(found, curvature)),
        )

    def _chosen_curvature(self, program: Program) -> str:
        network, curvature = program.network, self.curvature
        if curvature == "auto":
            curvature = "full" if network.size <= _MOST_AUTO_DENSE else "kron"
        sides = {
            "kron": [side for layer in network.layers for side in layer.weight.shape],
            "diag": [],
        }.get(curvature, [network.size])
        if max(sides, default=0) > _limits.DENSE_WEIGHTS:
            remedy = "diag" if curvature == "kron" else "kron"
            raise InputError(
                f"curvature={curvature!r} needs a matrix of side {max(sides):,}, and the limit is "
                f"{_limits.DENSE_WEIGHTS:,}. Use curvature={remedy!r}."
            )
        values = self.modes * (sum(side**2 for side in sides) + 2 * network.size)
        _checks.storable(f"{self.modes} modes with their curvature", values, "Use fewer modes.")
        return curvature


@torch.no_grad()
def _find_mode(
    program: Program, curvature: str, guard: bool, index: int, seed: int, monitor: Monitor
) -> _Found:
    generator = torch.Generator().manual_seed(seed)
    start = program.network.initial(generator, index).to(program.device)
    structure = "full" if curvature == "hessian" else curvature
    tuned = _evidence.tune(program, start, structure, guard, generator, monitor)
    guide = NetworkLaplace(program, tuned.weights, tuned.alpha, tuned.beta, curvature)
    guide.find_mode(min(_FINAL_ROUNDS, max(6, _FINAL_ROWS // len(program))), monitor)
    (mode,) = guide.laplace_approximation().modes

    _, gradient = ModeSearch(program, structure, monitor).objective(mode.alpha, mode.beta)(
        mode.weights
    )
    return _Found(
        mode,
        _evidence.log_evidence(program, mode),
        float(_evidence.well_determined(program, mode.covariance, mode.alpha).sum()),
        float(gradient.norm()),
        math.sqrt(float(gradient @ mode.covariance.solve(gradient)) / len(gradient)),
        tuned.outcome,
    )


def _diagnose(found: list[_Found], curvature: str) -> Diagnostics:
    distance = max(one.distance for one in found)
    outcomes = sorted({one.outcome for one in found})
    details = {
        "curvature": curvature,
        "gradient_norm": max(one.gradient_norm for one in found),
        "distance_to_mode": distance,
        "gamma": found[0].gamma,
        "evidence": ", ".join(outcomes),
    }
    if not distance < 1:
        return Diagnostics(
            "failed",
            "The search ended far from a mode. Standardise the data, use a smooth activation "
            "or a stronger prior, or sample with NUTS.",
            details=details,
        )
    if distance > 0.05 or "still moving" in outcomes:
        what = "weights" if distance > 0.05 else "scales"
        return Diagnostics(
            "usable",
            f"The {what} were still creeping when the search ended, by less than the posterior's "
            "spread. Check the predictions on held-out rows, or average more modes.",
            details=details,
        )
    return Diagnostics(
        "converged",
        "The search reached a mode. That does not show the Gaussian to be a good approximation: "
        "compare with NUTS if you can.",
        details=details,
    )
