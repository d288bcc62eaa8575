"""Dropout's settings, and the course of a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

from pbnn import _checks
from pbnn._progress import Monitor
from pbnn._results.result import Result
from pbnn.inference import weight_decay
from pbnn.inference.built_in import BuiltInMethod, downgraded_on_few_rows, runs_compiled
from pbnn.inference.descent import DescentPlan, diagnose_losses
from pbnn.inference.dropout import pyro_engine, tuning
from pbnn.inference.dropout.approximation import DropoutApproximation
from pbnn.inference.dropout.guide import check_suits
from pbnn.inference.dropout.selection import choose, plan_folds
from pbnn.inference.jobs import spawn_seeds
from pbnn.inference.weight_decay import Candidate, Trained
from pbnn.models.bound import BoundModel
from pbnn.models.compiled import is_small_mlp
from pbnn.models.rows import Rows

# An engine: it trains each candidate on these rows, from this seed.
_Train = Callable[[BoundModel, Rows, list[Candidate], DescentPlan, int, Monitor], list[Trained]]


@dataclass(frozen=True, repr=False, kw_only=True)
class Dropout(BuiltInMethod):
    """A variational posterior that drops each input of each linear layer at random.

    Whatever is left to it (the rate, the prior's scale and with them the noise) it chooses on
    held-out rows, before fitting them all.

    Args:
        rate: the drop probability, or "auto".
        steps: of Adam.
        batch_size: rows a step; "auto" grows with the table, from 64 to 512.
        lr: Adam's learning rate, which falls to zero over the last 40% of the steps.
        draws: masks to predict with, each of which is one function.
        engine: "pyro" trains `AutoDropout` by Pyro's SVI, and "torch" by an equal, faster loss.
            "compiled" is that loss in Numba, for an `MLP` on the CPU. "auto" takes the fastest.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> model = pbnn.BNN(pbnn.MLP([5]))
        >>> posterior = pbnn.fit(model, X, y, pbnn.Dropout(rate=0.1))
        >>> posterior.diagnostics().details["rate"]
        0.1
    """

    _name = "dropout"
    _takes_random_effects = False
    rate: float | Literal["auto"] = "auto"
    steps: int = 6_000
    batch_size: int | Literal["auto"] = "auto"
    lr: float = 0.01
    draws: int = 1_000
    engine: str = "auto"

    def __post_init__(self) -> None:
        if self.rate != "auto":
            self._set("rate", _checks.between('rate (if not "auto")', self.rate, 0.0, 1.0))
        DescentPlan.check(self)
        self._check("draws", _checks.whole)
        self._check("engine", _checks.one_of, ("auto", "compiled", "torch", "pyro"))

    def _infer(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        return self._from(None, model, data, seed, monitor)

    def _resume(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        """It keeps what held-out rows chose, which is most of the work."""
        assert isinstance(earlier.approximation, DropoutApproximation)
        return self._from(earlier.approximation, model, data, seed, monitor)

    def _from(
        self,
        earlier: DropoutApproximation | None,
        model: BoundModel,
        data: Rows,
        seed: int,
        monitor: Monitor,
    ) -> Result:
        check_suits(model.network)
        units = sum(model.network.mask_widths)
        _checks.storable(f"{self.draws:,} masks", self.draws * units, "Take fewer draws.")
        train: _Train = pyro_engine.train if self.engine == "pyro" else weight_decay.train
        if runs_compiled(self.engine, model, is_small_mlp(model.network)):
            from pbnn.inference.dropout import compiled_engine  # Numba is slow to import

            compiled_engine.prepare(model, data, monitor)
            train = compiled_engine.train
        plan = DescentPlan(self.steps, self.batch_size, self.lr)
        fit_seed, mask_seed, *trial_seeds = spawn_seeds(seed, 2 + tuning.HOLDOUT.max_folds)
        generator = torch.Generator().manual_seed(mask_seed)

        tried = weight_decay.candidates(model, tuning.RATES if self.rate == "auto" else [self.rate])
        has_choice = len(tried) > 1 and tuning.HOLDOUT.can_split(len(data))
        folds = plan_folds(model, data, generator) if has_choice and earlier is None else []
        monitor.begin("Dropout", self.steps * (1 + len(folds)))

        def trial(rows: Rows, fold: int) -> list[Trained]:
            return train(model, rows, tried, plan, trial_seeds[fold], monitor)

        rate = tuning.USUAL_RATE if self.rate == "auto" else self.rate
        chosen, beta = Candidate(rate, weight_decay.MIDDLE_SCALE), None
        if has_choice and earlier is not None:
            # The approximation stores alpha, so take the scale that gives the nearest one.
            scale = min(
                (one.scale for one in tried),
                key=lambda one: float(Candidate(0, one).alpha(model).cpu().dist(earlier.alpha)),
            )
            chosen, beta = Candidate(float(earlier.rate), scale), earlier.beta.to(model.device)
        elif folds:
            chosen, beta = choose(model, data, tried, trial, folds, generator)
        (trained,) = train(model, data, [chosen], plan, fit_seed, monitor)
        if beta is not None:
            # Only the scales come from the folds. Other parameters must match the final weights.
            is_chosen = model.likelihood.parameters.learned_scales
            trained = trained._replace(beta=beta.where(is_chosen, trained.beta))
        approximation = DropoutApproximation.drawn(model, chosen, trained, self.draws, generator)
        found = diagnose_losses(
            trained.losses * len(data) / data.total_weight, {"rate": chosen.rate}
        )
        return Result(approximation, diagnostics=downgraded_on_few_rows(found, model, len(data)))
