"""From a table to a stack, with nothing to choose.

Every member first has a short run. Their weights and their chains' disagreement then decide how
much more work is worth spending, and on which of them.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from pbnn import _checks
from pbnn._data.training import TrainingData
from pbnn._errors import InputWarning, listing
from pbnn._isolation import torch_defaults
from pbnn._progress import Monitor, monitored
from pbnn._results import Posterior, Stack
from pbnn._results.agreement import Agreement, probe_rows
from pbnn._results.draws import Draws
from pbnn._results.result import Interrupted
from pbnn._workflow.choosing import chosen_model
from pbnn._workflow.fitting import check_device, fit_encoded
from pbnn.inference.jobs import as_they_finish, spawn_seeds
from pbnn.inference.mcmc.budget import Costs
from pbnn.inference.mcmc.method import HMC, SGHMC
from pbnn.models import members
from pbnn.models.bnn import BNN

# The budget, in the units of `inference/mcmc/budget.py`: this much at that many rows. It grows
# slowly at first, since a longer table needs fewer passes, and at last in step with the rows.
_WORK, _ROWS, _GROWTH, _WORK_PER_ROW = 2.8e11, 750, 0.27, 6e6
_FIRST_SHARE = 0.25  # of the budget, for the short runs
_MAX_FIRST_SHARE = 0.5  # members past the first are left out if even their least runs exceed this
# Allowed work = what is left × min(1, the pool's Monte Carlo error / this many predictive sd)²
_ERROR_FOR_FULL_BUDGET = 0.15
_LOSING_SHARE = 0.2  # a member with under this share of an equal weight gets no more work


def auto_fit(
    X: Any,
    y: Any,
    *,
    effort: float = 1.0,
    sample_weight: Any = None,
    y_std: Any = None,
    censored: Any = None,
    exposure: str | None = None,
    trials: str | None = None,
    random_effects: Sequence[str] | None = None,
    weight_kind: Literal["auto", "counts", "relative"] = "auto",
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
) -> Stack:
    """Choose a few models for a table, sample them, and stack them. Start here.

    The members are jobs of joblib, so they use every core, or a Dask cluster. After Ctrl-C, the
    `KeyboardInterrupt`'s `kept` is a stack of those that had finished.

    Args:
        effort: scales the work. At 1, a table of 1,000 rows takes up to about twenty seconds of
            one core, and one of 15,000 about twice that. It counts work and not time, so a seed
            repeats a fit. A small budget goes to fewer members, and from about 2 they get more
            chains.

    The other arguments are those of `BNN.for_data` and `fit`.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(50)
        >>> pool = pbnn.auto_fit(X, y, effort=0.1)
        >>> pool.predict([0.25]).mean.round()
        array([1.])
    """
    effort, seed = _checks.between("effort", effort, 0.0, 1e6), _checks.seed(seed)
    given, target = {"sample_weight": sample_weight, "censored": censored}, check_device(device)
    with monitored(progress) as monitor, torch_defaults():
        columns = {"exposure": exposure, "trials": trials, "random_effects": random_effects}
        chosen, reasons = chosen_model(
            X, y, [], additive_noise=y_std is not None, **columns, **given
        )

        def encode(model: BNN) -> TrainingData:
            return model._encode(X, y, weight_kind, y_std=y_std, **given)

        training = encode(chosen)
        monitor.say(f"The target {', and '.join(reasons)}.")
        if chosen.random_effects:
            monitor.say(f"Each level of {listing(chosen.random_effects)} gets a random effect.")
        found = _Race(effort, monitor, target).run(chosen, training, encode, seed)
        weights = zip(found._named, found.weights, strict=True)
        monitor.say(f"Weights: {', '.join(f'{name} {weight:.2f}' for name, weight in weights)}.")
    return found


@dataclass(frozen=True, eq=False)
class _Member:
    """A model, ready to be sampled."""

    model: BNN
    training: TrainingData
    costs: Costs


class _Race:
    """Shares one budget among the members, and keeps their latest fits."""

    def __init__(self, effort: float, monitor: Monitor, device: torch.device) -> None:
        self.effort, self.monitor, self.device = effort, monitor, device
        self.chains = 2 * max(1, round(math.sqrt(effort)))  # of each member; one shows nothing
        self.members: dict[str, _Member] = {}
        self.fits: dict[str, Posterior] = {}

    def run(
        self, chosen: BNN, training: TrainingData, encode: Callable[[BNN], TrainingData], seed: int
    ) -> Stack:
        rows = training.row_count
        budget = self.effort * max(_WORK * (rows / _ROWS) ** _GROWTH, _WORK_PER_ROW * rows)
        self._enter(chosen, training, encode, budget)
        for name, one in self.members.items():
            self.monitor.say(f"Member {name}: {one.model.network!r}, {one.model.likelihood!r}")
        self.monitor.begin("auto_fit", budget)
        try:
            spent = self._start(budget, seed)
            if len(self.members) > 1:
                self._go_on(budget - spent)
            (found := self._stack()).diagnostics()
        except KeyboardInterrupt as interruption:
            if not self.fits:
                if not isinstance(interruption, Interrupted):
                    raise
                self.fits[next(iter(self.members))] = interruption.kept  # its draws so far
            raise Interrupted(self._stack()) from None
        return found

    def _enter(
        self,
        chosen: BNN,
        training: TrainingData,
        encode: Callable[[BNN], TrainingData],
        budget: float,
    ) -> None:
        least, by_likelihood = 0.0, {chosen.likelihood: training}
        for name, model in members.variants(chosen, training.row_count, self.effort).items():
            if model.likelihood not in by_likelihood:
                with warnings.catch_warnings(action="ignore", category=InputWarning):  # once told
                    by_likelihood[model.likelihood] = encode(model)
            own = by_likelihood[model.likelihood]
            bound, data = model._bind(own, self.device)
            costs = Costs.of(bound, own.row_count)
            shortest = costs.sampler(0, self.chains)
            if not self.members:
                shortest._prepare(bound, data, self.monitor)
            elif least + costs.total(shortest) > _MAX_FIRST_SHARE * budget:
                continue
            least += costs.total(shortest)
            self.members[name] = _Member(model, own, costs)

    def _stack(self) -> Stack:
        names = [name for name in self.members if name in self.fits]
        return Stack._of([self.fits[name] for name in names], names)

    def _start(self, budget: float, seed: int) -> float:
        """The short runs, or a lone member's only one. Returns the work that they took."""
        work = budget * (_FIRST_SHARE / len(self.members) if len(self.members) > 1 else 1.0)
        seeds, jobs = spawn_seeds(seed, len(self.members)), {}
        samplers = {
            name: one.costs.sampler(work, self.chains) for name, one in self.members.items()
        }
        for (name, one), own in zip(self.members.items(), seeds, strict=True):
            jobs[name] = partial(
                fit_encoded, one.model, one.training, samplers[name], own, self.device
            )
        return self._run(jobs, samplers)

    def _go_on(self, left: float) -> None:
        weights = self._stack().weights
        errors = np.array([_error(self.fits[name]) for name in self.members])
        left *= min(1.0, np.linalg.norm(weights * errors) / _ERROR_FOR_FULL_BUDGET) ** 2
        shares = np.sqrt(weights) * (weights >= _LOSING_SHARE / len(weights))
        samplers = {}
        for (name, one), work in zip(
            self.members.items(), left * shares / shares.sum(), strict=True
        ):
            first = self.fits[name]._method
            assert isinstance(first, HMC | SGHMC)
            if work > one.costs.total(first):  # or the new draws would be no better
                samplers[name] = one.costs.sampler(work, self.chains, is_warm=True)
        self._run({k: partial(_rerun, self.fits[k], one) for k, one in samplers.items()}, samplers)

    def _run(
        self,
        jobs: Mapping[str, Callable[[Monitor], Posterior]],
        samplers: Mapping[str, HMC | SGHMC],
    ) -> float:
        work = {name: self.members[name].costs.total(samplers[name]) for name in jobs}
        parts = {name: self.monitor.part(work[name]) for name in jobs}
        self.monitor.expect(sum(work.values()))
        is_weighed = len(self.members) > 1
        named = {
            name: partial(_weighed, job, parts[name], is_weighed) for name, job in jobs.items()
        }
        for name, fit in as_they_finish(named, self.monitor):
            self.fits[name] = fit
            parts[name].finish()
        return sum(work.values())


def _weighed(job: Callable[[Monitor], Posterior], monitor: Monitor, is_weighed: bool) -> Posterior:
    """The worker also finds what the stack will weigh the fit by."""
    fit = job(monitor)
    if is_weighed:
        fit._left_out_scores  # noqa: B018 (which the fit keeps)
    return fit


@torch_defaults()
def _rerun(fit: Posterior, sampler: HMC | SGHMC, monitor: Monitor) -> Posterior:
    """The same chains go on, and all their iterations so far become warm-up."""
    bound = fit._predictor.model
    result = sampler._continue(fit._result, bound, fit._training_rows.to(bound.device), monitor)
    method = replace(sampler, warmup=int(result.state["iteration"][0]) - int(sampler.draws))
    return Posterior(fit.model, fit._training, method, method._to_dict(), result)


@torch.no_grad()
def _error(fit: Posterior) -> float:
    """The Monte Carlo error of its prediction, in predictive standard deviations."""
    draws = fit._approximation
    assert isinstance(draws, Draws)
    agreement = Agreement.of(draws, probe_rows(draws.model, fit._training_rows))
    return float(np.nan_to_num(agreement.error_at_new_rows, nan=1.0))
