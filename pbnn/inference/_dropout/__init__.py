"""Bernoulli dropout as variational inference (Gal and Ghahramani 2016)."""

from dataclasses import dataclass, replace
from typing import Literal

import torch

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._posterior._masked import Masked, mask_widths
from pbnn._posterior._result import Result
from pbnn._progress import Monitor
from pbnn.inference._descent import Descent, Trained, check_finite, diagnose_losses
from pbnn.inference._dropout import _objective, _pyro_engine
from pbnn.inference._dropout._objective import Candidate
from pbnn.inference._jobs import spawn_seeds
from pbnn.inference._method import Method, wary_of_few_rows
from pbnn.models._program import Program

_RATES = (0.002, 0.01, 0.05, 0.15)
_FEWEST_ROWS = 30  # to hold some out from
_USUAL_RATE = 0.05


@dataclass(frozen=True, repr=False, kw_only=True)
class Dropout(Method):
    """A variational posterior that drops each input of each linear layer at random.

    Whatever is left to it (the rate, the prior's scale and with them the noise) it chooses on a
    fifth of the rows, before fitting them all.

    Args:
        rate: the drop probability, or "auto".
        steps: of Adam.
        batch_size: rows a step; "auto" grows with the table, from 64 to 512.
        lr: Adam's learning rate, which falls to zero over the last 40% of the steps.
        draws: masks to predict with, each of which is one function.
        engine: "pyro" trains the guide by Pyro's SVI; "auto" and "torch" by an equal, faster loss.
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
        self._check("engine", _checks.one_of, ("auto", "torch", "pyro"))

    def _run(self, program: Program, seed: int, monitor: Monitor) -> Result:
        if not program.network.layers:
            raise InputError(
                "Dropout needs a trainable nn.Linear that sees one vector a row, and the module "
                "has none. Use Laplace or SVI."
            )
        units = sum(mask_widths(program.network))
        _checks.storable(f"{self.draws:,} masks", self.draws * units, "Take fewer draws.")
        train = _pyro_engine.train if self.engine == "pyro" else _objective.train
        descent = Descent(self.steps, self.batch_size, self.lr)
        trial_seed, fit_seed, mask_seed = spawn_seeds(seed, 3)
        generator = torch.Generator().manual_seed(mask_seed)

        tried = _objective.candidates(program, _RATES if self.rate == "auto" else [self.rate])
        chosen = Candidate(
            _USUAL_RATE if self.rate == "auto" else self.rate, _objective.MIDDLE_SCALE
        )
        chooses, beta = len(tried) > 1 and len(program) >= _FEWEST_ROWS, None
        monitor.begin("Dropout", self.steps * (1 + chooses))
        if chooses:
            training, held_out = program.split(min(len(program) // 5, 2_000), generator)
            trials = train(training, tried, descent, trial_seed, monitor)
            scored = [
                (*_best_noise(held_out, _belief(held_out, one, trial, 300, generator)), one)
                for one, trial in zip(tried, trials, strict=True)
            ]
            _, beta, chosen = max(scored, key=lambda one: one[0])

        (trained,) = train(program, [chosen], descent, fit_seed, monitor)
        trained = trained if beta is None else replace(trained, beta=beta)
        belief = _belief(program, chosen, trained, self.draws, generator)
        found = diagnose_losses(trained.losses, {"rate": chosen.rate})
        return Result(belief, diagnostics=wary_of_few_rows(program, found))


def _belief(
    program: Program, candidate: Candidate, trained: Trained, draws: int, generator: torch.Generator
) -> Masked:
    check_finite(trained.losses, trained.weights)
    alpha = candidate.alpha(program)
    return Masked.drawn(
        program, trained.weights, alpha, trained.beta, candidate.rate, draws, generator
    )


def _best_noise(held_out: Program, belief: Masked) -> tuple[float, torch.Tensor]:
    """The best held-out log-likelihood, and the noise precisions that give it.

    The loss counts the masks' scatter as noise, and the prediction adds it again.
    """
    outputs = belief.outputs(held_out.x)

    def score(beta: torch.Tensor) -> float:
        scaled = replace(outputs, beta=beta.expand_as(outputs.beta))
        return float(held_out.family.predictive_log_prob(scaled, held_out.y).mean())

    beta = belief.beta
    for index in held_out.noise.learned.nonzero()[:, 0]:
        options = beta.repeat(37, 1)
        options[:, index] *= 2 ** torch.linspace(-12, 6, 37, dtype=beta.dtype, device=beta.device)
        beta = max(options, key=score)
    return score(beta), beta
