"""Bernoulli dropout as variational inference (Gal and Ghahramani 2016)."""

from dataclasses import dataclass, replace
from typing import Literal

import torch

from pbnn import _checks
from pbnn._compiled import suits_compiling
from pbnn._errors import InputError
from pbnn._posterior._masked import mask_widths
from pbnn._posterior._result import Result
from pbnn._progress import Monitor
from pbnn.inference._descent import Descent, Trained, diagnose_losses
from pbnn.inference._dropout import _objective, _pyro_engine
from pbnn.inference._dropout._objective import Candidate
from pbnn.inference._dropout._selection import MOST_FOLDS, belief_of, choose, folds_for
from pbnn.inference._jobs import spawn_seeds
from pbnn.inference._method import Method, is_compiled, wary_of_few_rows
from pbnn.models._program import Program

_RATES = (0.002, 0.01, 0.04, 0.12)
_USUAL_RATE = 0.05


@dataclass(frozen=True, repr=False, kw_only=True)
class Dropout(Method):
    """A variational posterior that drops each input of each linear layer at random.

    Whatever is left to it (the rate, the prior's scale and with them the noise) it chooses on
    held-out rows, before fitting them all.

    Args:
        rate: the drop probability, or "auto".
        steps: of Adam.
        batch_size: rows a step; "auto" grows with the table, from 64 to 512.
        lr: Adam's learning rate, which falls to zero over the last 40% of the steps.
        draws: masks to predict with, each of which is one function.
        engine: "pyro" trains the guide by Pyro's SVI, and "torch" by an equal, faster loss.
            "compiled" is that loss in Numba, for an `MLP` on the CPU. "auto" takes the fastest.
    """

    _name = "dropout"
    rate: float | Literal["auto"] = "auto"
    steps: int = 6_000
    batch_size: int | Literal["auto"] = "auto"
    lr: float = 0.01
    draws: int = 1_000
    engine: str = "auto"

    def __post_init__(self) -> None:
        if self.rate != "auto":
            self._set("rate", _checks.between('rate (if not "auto")', self.rate, 0.0, 1.0))
        Descent.check(self)
        self._check("draws", _checks.whole)
        self._check("engine", _checks.one_of, ("auto", "compiled", "torch", "pyro"))

    def _run(self, program: Program, seed: int, monitor: Monitor) -> Result:
        if not program.network.layers:
            raise InputError(
                "Dropout needs a trainable nn.Linear that sees one vector a row, and the module "
                "has none. Use Laplace or SVI."
            )
        units = sum(mask_widths(program.network))
        _checks.storable(f"{self.draws:,} masks", self.draws * units, "Take fewer draws.")
        train, most_folds = _pyro_engine.train if self.engine == "pyro" else _objective.train, 1
        if is_compiled(self.engine, program, suits_compiling(program)):
            from pbnn.inference._dropout import _compiled_engine  # Numba is slow to import

            _compiled_engine.prepare(program, monitor)
            train, most_folds = _compiled_engine.train, MOST_FOLDS
        descent = Descent(self.steps, self.batch_size, self.lr)
        fit_seed, mask_seed, *trial_seeds = spawn_seeds(seed, 2 + most_folds)
        generator = torch.Generator().manual_seed(mask_seed)

        tried = _objective.candidates(program, _RATES if self.rate == "auto" else [self.rate])
        chosen = Candidate(
            _USUAL_RATE if self.rate == "auto" else self.rate, _objective.MIDDLE_SCALE
        )
        folds = min(most_folds, folds_for(len(program))) if len(tried) > 1 else 0
        monitor.begin("Dropout", self.steps * (1 + folds))

        def trial(rows: Program, fold: int) -> list[Trained]:
            return train(rows, tried, descent, trial_seeds[fold], monitor)

        beta = None
        if folds:
            _, chosen, beta = choose(program, tried, trial, folds, generator)
        (trained,) = train(program, [chosen], descent, fit_seed, monitor)
        trained = trained if beta is None else replace(trained, beta=beta)
        belief = belief_of(program, chosen, trained, self.draws, generator)
        found = diagnose_losses(trained.losses, {"rate": chosen.rate})
        return Result(belief, diagnostics=wary_of_few_rows(program, found))
