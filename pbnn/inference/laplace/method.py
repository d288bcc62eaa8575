"""Laplace's settings, and the course of a fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from pbnn import _checks
from pbnn._progress import Monitor
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.result import Result
from pbnn.inference.built_in import BuiltInMethod, downgraded_on_few_rows
from pbnn.inference.jobs import run_jobs, spawn_seeds
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.belief import LaplaceBelief
from pbnn.inference.laplace.curvature import CURVATURES, chosen_curvature
from pbnn.inference.laplace.evidence import Point
from pbnn.inference.laplace.guard import Width
from pbnn.inference.laplace.guides import AutoNetworkLaplace
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.procedure import HALTED, OUTCOMES, Tuned, retune, tune
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.bound import BoundModel
from pbnn.models.observations import Observations
from pbnn.models.program import Program


class _Found(NamedTuple):
    mode: Mode
    log_evidence: float
    gamma: float
    gradient_norm: float
    distance: float  # of a Newton step, in posterior standard deviations per weight
    outcome: str
    width: Width


@dataclass(frozen=True, repr=False, kw_only=True)
class Laplace(BuiltInMethod):
    """A Gaussian at a mode of the posterior, with learnt scales chosen by the evidence.

    Args:
        modes: average this many approximations, each from its own starting weights.
        curvature: Gauss-Newton as "full", "kron" (Kronecker factors) or "diag"; the exact
            "hessian"; or "auto", which is "full" up to 2,500 weights and "kron" above.
        guard: let held-out rows choose where the updates of the scales stop, and bound the
            variance at unusual rows. Without it, this is the textbook procedure.
        engine: "pyro" takes the density and its gradient from the Pyro program. "auto" takes
            the same density from faster code.
    """

    _name = "laplace"
    modes: int = 1
    curvature: str = "auto"
    guard: bool = True
    engine: str = "auto"

    def __post_init__(self) -> None:
        self._check("modes", _checks.whole)
        self._check("curvature", _checks.one_of, CURVATURES)
        self._check("guard", _checks.flag)
        self._check("engine", _checks.one_of, ("auto", "pyro"))

    def _infer(self, model: BoundModel, data: Observations, seed: int, monitor: Monitor) -> Result:
        return self._from([None] * self.modes, model, data, seed, monitor)

    def _resume(
        self, model: BoundModel, data: Observations, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        assert isinstance(earlier.belief, LaplaceBelief)
        if "outcome" not in earlier.state:  # a version 1 archive
            return self._infer(model, data, seed, monitor)
        starts = []
        states = zip(earlier.state["outcome"], earlier.state["width"].tolist(), strict=True)
        for mode, (outcome, factors) in zip(earlier.belief.modes, states, strict=True):
            width = None if mode.bounds is None else Width(*factors)
            beta = Width(1 / factors[0]).widened(model, mode.beta)
            point = Point(*(part.to(model.device) for part in (mode.weights, mode.alpha, beta)))
            starts.append(Tuned(point, OUTCOMES[outcome], width))
        return self._from(starts, model, data, seed, monitor)

    def _from(
        self,
        starts: Sequence[Tuned | None],
        model: BoundModel,
        data: Observations,
        seed: int,
        monitor: Monitor,
    ) -> Result:
        curvature = chosen_curvature(self.curvature, model.network, self.modes)
        rounds = 2 * tuning.ROUNDS + tuning.FINAL_ROUNDS
        monitor.begin(f"Laplace ({curvature})", self.modes * rounds)
        jobs = [
            partial(
                self._find_mode, model, data, curvature, starts[index], index, mode_seed, monitor
            )
            for index, mode_seed in enumerate(spawn_seeds(seed, self.modes))
        ]
        found = sorted(run_jobs(jobs, monitor, threads=False), key=lambda one: -one.log_evidence)
        return Result(
            LaplaceBelief(model, [one.mode for one in found]),
            log_evidence=found[0].log_evidence,
            diagnostics=downgraded_on_few_rows(_diagnose(found, curvature), model, len(data)),
            state={
                "outcome": np.array([OUTCOMES.index(one.outcome) for one in found]),
                "width": np.array([one.width for one in found]),
            },
        )

    @torch.no_grad()
    def _find_mode(
        self,
        model: BoundModel,
        data: Observations,
        curvature: str,
        earlier: Tuned | None,
        index: int,
        seed: int,
        monitor: Monitor,
    ) -> _Found:
        def search_on(rows: Observations) -> ModeSearch:
            structure = "full" if curvature == "hessian" else curvature
            return ModeSearch(model, rows, structure, self.engine, monitor)

        generator = torch.Generator().manual_seed(seed)
        start = model.network.initial(generator, index).to(model.device)
        search = search_on(data)
        (weights, alpha, beta), outcome, width = (
            retune(search, earlier)
            if earlier
            else tune(search, search_on, start, self.guard, generator)
        )
        guide = AutoNetworkLaplace(Program(model, data), curvature=curvature)
        guide.hold(weights, alpha, beta)
        (mode,) = guide.laplace_approximation().modes
        gradient = search.gradient(mode)
        return _Found(
            mode if width is None else width.applied(model, data, mode),
            search.density.log_evidence(mode),
            float(mode.gamma(model).sum()),
            float(gradient.norm()),
            math.sqrt(float(gradient @ mode.covariance.solve(gradient)) / len(gradient)),
            outcome,
            width or Width(),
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
    if not distance < tuning.FAILED_DISTANCE:
        return Diagnostics(
            "failed",
            "The search ended far from a mode. Standardise the data, use a smooth activation "
            "or a stronger prior, or sample with NUTS.",
            details=details,
        )
    if HALTED in outcomes:
        return Diagnostics(
            "usable",
            "The search was stopped short of a mode, which predicted held-out rows worse. Use the "
            "predictions, but not the evidence; NUTS is likely to do better.",
            details=details,
        )
    if distance > tuning.USABLE_DISTANCE or "still moving" in outcomes:
        what = "weights" if distance > tuning.USABLE_DISTANCE else "scales"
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
