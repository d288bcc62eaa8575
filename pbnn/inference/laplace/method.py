"""Laplace's settings, and the course of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from pbnn.inference.laplace import post_hoc, tuning
from pbnn.inference.laplace.belief import LaplaceBelief
from pbnn.inference.laplace.curvature import CURVATURES, chosen_curvature, covariance_at
from pbnn.inference.laplace.evidence import Point
from pbnn.inference.laplace.guard import Width
from pbnn.inference.laplace.guides import AutoNetworkLaplace
from pbnn.inference.laplace.procedure import OUTCOMES, Tuned, retune, tune
from pbnn.inference.laplace.search import ModeSearch
from pbnn.inference.laplace.verdict import Found, diagnose, diagnose_kept, measured
from pbnn.models.bound import BoundModel
from pbnn.models.modules.network import ModuleNetwork
from pbnn.models.modules.trained import check_trained
from pbnn.models.observations import Observations
from pbnn.models.program import Program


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
        refit: False keeps a trained module's weights as the mode, and tunes only the scales.
            The guard then holds no rows out, since the module may have seen them all.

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

    def _fit(self, model: BoundModel, data: Observations, seed: int, monitor: Monitor) -> Result:
        if isinstance(model.network, ModuleNetwork):
            if self.curvature == "hessian" and model.network.uses_autograd:
                raise InputError(
                    "torch cannot take the exact Hessian of a module that calls autograd.grad in "
                    'forward. Use curvature="full", its Gauss-Newton form.'
                )
            if not self.refit:
                check_trained(model, data)
        return super()._fit(model, data, seed, monitor)

    def _infer(self, model: BoundModel, data: Observations, seed: int, monitor: Monitor) -> Result:
        if self.refit:
            return self._from([None] * self.modes, model, data, seed, monitor)
        if not isinstance(model.network, ModuleNetwork):
            raise InputError(
                "refit=False is for a trained torch module. An MLP has no weights yet."
            )
        return self._about(model.network.initial(torch.Generator()), model, data, monitor)

    @torch.no_grad()
    def _about(
        self, weights: Tensor, model: BoundModel, data: Observations, monitor: Monitor
    ) -> Result:
        curvature = chosen_curvature(self.curvature, model.network)
        monitor.begin(f"Laplace ({curvature})", tuning.ROUNDS)
        search = self._search(model, data, curvature, monitor)
        mode, is_settled = post_hoc.tune_scales(search, weights.to(model.device))
        if curvature == "hessian":
            exact = covariance_at(model, data, mode.weights, mode.alpha, mode.beta, curvature)
            mode = replace(mode, covariance=exact)
        outcome = (
            "still moving" if not is_settled else "settled" if model.learns_scales else "fixed"
        )
        found = measured(search, mode, outcome)
        diagnostics = diagnose_kept(found, curvature)
        if self.guard and model.likelihood.target_kind != "real":
            mode = post_hoc.narrowed(search, mode)
        return Result(
            LaplaceBelief(model, [mode]),
            log_evidence=found.log_evidence,
            diagnostics=downgraded_on_few_rows(diagnostics, model, len(data)),
        )

    def _search(
        self, model: BoundModel, data: Observations, curvature: str, monitor: Monitor
    ) -> ModeSearch:
        structure = "full" if curvature == "hessian" else curvature
        return ModeSearch(model, data, structure, self.engine, monitor)

    def _resume(
        self, model: BoundModel, data: Observations, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        assert isinstance(earlier.belief, LaplaceBelief)
        if not self.refit:
            return self._about(earlier.belief.modes[0].weights, model, data, monitor)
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
            diagnostics=downgraded_on_few_rows(diagnose(found, curvature), model, len(data)),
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
    ) -> Found:
        search_on = partial(self._search, model, curvature=curvature, monitor=monitor)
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
        found = measured(search, mode, outcome)
        if width is None:
            return found
        return found._replace(mode=width.applied(model, data, mode), width=width)
