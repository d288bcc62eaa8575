"""Laplace's settings, and the course of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._progress import Monitor
from pbnn._results.result import Result
from pbnn.inference.built_in import BuiltInMethod, downgraded_on_few_rows
from pbnn.inference.jobs import run_jobs, spawn_seeds
from pbnn.inference.laplace import post_hoc, procedure, tuning
from pbnn.inference.laplace.approximation import LaplaceApproximation
from pbnn.inference.laplace.curvature import CURVATURES, chosen_curvature
from pbnn.inference.laplace.result import OUTCOMES, SearchResult
from pbnn.inference.laplace.search import ModeSearch
from pbnn.inference.laplace.verdict import diagnose, diagnose_kept
from pbnn.models.bound import BoundModel
from pbnn.models.modules.network import ModuleNetwork
from pbnn.models.modules.trained import check_trained
from pbnn.models.rows import Rows

Procedure = Callable[[ModeSearch], SearchResult]


@dataclass(frozen=True, repr=False, kw_only=True)
class Laplace(BuiltInMethod):
    """A Gaussian at a mode of the posterior, with learnt scales chosen by the evidence.

    Args:
        modes: average this many approximations, each from its own starting weights.
        curvature: Gauss-Newton as "full", "kron" (Kronecker factors) or "diag"; the exact
            "hessian"; or "auto", which is "full" up to 2,500 weights (fewer with over five
            outputs) and "kron" above.
        guard: start from the linear model too, hold the size of the upper layers, let held-out
            rows stop the updates of the scales, and cap the variance at unusual rows. Without
            it, this is the textbook procedure.
        engine: "pyro" takes the density and its gradient from the Pyro program. "auto" takes
            the same density from faster code.
        refit: False keeps a trained module's weights as the mode, and tunes only the scales.
            No rows are then held out, since the module may have seen them all. For classes and
            counts, `guard` shrinks the covariance instead.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> model = pbnn.BNN(pbnn.MLP([5]))
        >>> posterior = pbnn.fit(model, X, y, pbnn.Laplace(modes=2))
        >>> posterior.predict([0.25]).mean.round()
        array([1.])
    """

    _name = "laplace"
    modes: int = 1
    curvature: str = "auto"
    guard: bool = True
    engine: str = "auto"
    refit: bool = True

    def __post_init__(self) -> None:
        self._check("modes", _checks.whole)
        self._check("curvature", _checks.one_of, CURVATURES)
        self._check("guard", _checks.flag)
        self._check("engine", _checks.one_of, ("auto", "pyro"))
        self._check("refit", _checks.flag)
        if not self.refit and self.modes > 1:
            raise InputError("refit=False keeps one set of weights, so modes must be 1.")

    @property
    def _keeps_weights(self) -> bool:
        return not self.refit

    def _fit(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        if isinstance(model.network, ModuleNetwork):
            if self.curvature == "hessian" and model.network.uses_autograd:
                raise InputError(
                    "torch cannot take the exact Hessian of a module that calls autograd.grad in "
                    'forward. Use curvature="full", its Gauss-Newton form.'
                )
            if not self.refit:
                check_trained(model, data)
        return super()._fit(model, data, seed, monitor)

    def _infer(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        if self.refit:
            chosen_curvature(self.curvature, model.network, self.modes)  # refuses too many at once
            procedures = [
                partial(procedure.search_afresh, index=index, seed=own, is_textbook=not self.guard)
                for index, own in enumerate(spawn_seeds(seed, self.modes))
            ]
            return self._search(procedures, model, data, monitor)
        if not isinstance(model.network, ModuleNetwork):
            raise InputError(
                "refit=False is for a trained torch module. An MLP has no weights yet."
            )
        return self._about(model.network.initial(torch.Generator()), model, data, monitor)

    @torch.no_grad()
    def _about(self, weights: Tensor, model: BoundModel, data: Rows, monitor: Monitor) -> Result:
        curvature = chosen_curvature(self.curvature, model.network)
        monitor.begin(f"Laplace ({curvature})", tuning.ROUNDS)
        search = ModeSearch(model, data, curvature, self.engine, monitor)
        found = post_hoc.about(search, weights, may_shrink=self.guard)
        return Result(
            LaplaceApproximation(model, [found.mode]),
            log_evidence=found.log_evidence,
            diagnostics=downgraded_on_few_rows(diagnose_kept(found, curvature), model, len(data)),
        )

    def _resume(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        assert isinstance(earlier.approximation, LaplaceApproximation)
        if not self.refit:
            return self._about(earlier.approximation.modes[0].weights, model, data, monitor)
        if "outcome" not in earlier.state:  # a version 1 archive
            return self._infer(model, data, seed, monitor)
        states = zip(earlier.state["outcome"], earlier.state["width"].tolist(), strict=True)
        procedures = [
            partial(
                procedure.search_again,
                position=mode.position,
                outcome=OUTCOMES[outcome],
                is_capped=mode.cap is not None,
                noise_factor=noise_factor,
                temperature=temperature,
            )
            for mode, (outcome, (noise_factor, temperature)) in zip(
                earlier.approximation.modes, states, strict=True
            )
        ]
        return self._search(procedures, model, data, monitor)

    def _search(
        self, procedures: Sequence[Procedure], model: BoundModel, data: Rows, monitor: Monitor
    ) -> Result:
        """One job for each mode."""
        curvature = chosen_curvature(self.curvature, model.network, self.modes)
        rounds = 2 * tuning.ROUNDS + tuning.FINAL_ROUNDS
        monitor.begin(f"Laplace ({curvature})", self.modes * rounds)
        jobs = [
            partial(self._find_mode, one, model, data, curvature, monitor) for one in procedures
        ]
        found = sorted(run_jobs(jobs, monitor, threads=False), key=lambda one: -one.log_evidence)
        return Result(
            LaplaceApproximation(model, [one.mode for one in found]),
            log_evidence=found[0].log_evidence,
            diagnostics=downgraded_on_few_rows(diagnose(found, curvature), model, len(data)),
            state={
                "outcome": np.array([OUTCOMES.index(one.outcome) for one in found]),
                "width": np.array([(one.noise_factor, one.temperature) for one in found]),
            },
        )

    @torch.no_grad()
    def _find_mode(
        self, find: Procedure, model: BoundModel, data: Rows, curvature: str, monitor: Monitor
    ) -> SearchResult:
        return find(ModeSearch(model, data, curvature, self.engine, monitor))
