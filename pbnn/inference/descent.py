"""What dropout and SVI share: the plan of their gradient descent, and its diagnosis."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyro
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._results.diagnostics import Diagnostics
from pbnn._settings import Settings

_STEADY = 0.6  # the share of the steps taken at the full learning rate, before it falls to zero
ADAM_DECAYS = (0.9, 0.99)  # the second is below Adam's usual 0.999, which is slow for a short run
# "auto" passes over the table in this many batches, within these sizes. A smaller batch is noisy
# and saves no time; a larger one costs more than its precision is worth.
_AUTO_BATCHES, _MIN_AUTO_BATCH, _MAX_AUTO_BATCH = 8, 64, 512
_MAX_STEPS = 10**8  # each has a stored learning rate and loss

MIN_STEPS = 100  # in which a trend of the loss can be told from its noise
_LEVEL_FALL, _FAILED_FALL = 0.02, 0.3  # nats a row, late in the run
_FALL_ERRORS = 2  # standard errors by which a fall must pass those, so that noise does not

# In the names of the matrices by which Pyro's guides correlate the weights.
_FACTORS = ("scale_tril", "cov_factor", ".prec_sqrts.", ".deps.", ".transform$$$")


@dataclass(frozen=True)
class DescentPlan:
    """How a gradient descent runs: its steps, its batches and its learning rate."""

    steps: int
    batch_size: int | Literal["auto"]
    lr: float

    @staticmethod
    def check(method: Settings) -> None:
        """Validate the settings of a method that has these three fields."""
        method._check("steps", _checks.whole, 1, _MAX_STEPS)
        method._check("lr", _checks.between, 0.0)
        method._check("batch_size", _checks.whole_or_auto)

    def rows(self, available: int) -> int:
        """The size of a batch, from a table with this many rows."""
        if self.batch_size != "auto":
            return min(self.batch_size, available)
        return min(_MAX_AUTO_BATCH, max(_MIN_AUTO_BATCH, available // _AUTO_BATCHES), available)

    def learning_rates(self) -> np.ndarray:
        return self.lr * np.minimum(1.0, (1 - np.arange(self.steps) / self.steps) / (1 - _STEADY))

    def batches(self, available: int, generator: torch.Generator) -> Iterator[Tensor]:
        """The positions of each step's rows, shuffled afresh for each pass."""
        size, waiting = self.rows(available), torch.zeros(0)
        for _ in range(self.steps):
            if len(waiting) < size:
                waiting = torch.randperm(available, generator=generator, device="cpu")
            yield waiting[:size]
            waiting = waiting[size:]


class _JointAdam(pyro.optim.PyroOptim):
    """One Adam for all the parameters. Pyro's own keeps one for each, which is much slower."""

    def __init__(self) -> None:
        self.rate = 0.0
        self._adam: torch.optim.Adam | None = None
        self._known: set[Tensor] = set()

    def __call__(self, parameters: Iterable[Tensor], *_: Any) -> None:
        for parameter in set(parameters) - self._known:
            self._known.add(parameter)
            # Adam moves every entry equally far. Along a row of a covariance factor those moves
            # add up, so it gets a smaller share of the learning rate.
            name = pyro.get_param_store().param_name(parameter)
            is_factor = parameter.ndim > 1 and any(word in name for word in _FACTORS)
            group = {
                "params": [parameter],
                "share": parameter.shape[-1] ** -0.5 if is_factor else 1,
            }
            if self._adam is None:
                self._adam = torch.optim.Adam([group], betas=ADAM_DECAYS)
            else:
                self._adam.add_param_group(group)
        if self._adam is not None:
            for group in self._adam.param_groups:
                group["lr"] = group["share"] * self.rate
            self._adam.step()


def run_svi(
    model: Callable[[], Any],
    guide: Callable[[], Any],
    plan: DescentPlan,
    after: Callable[[int], None],
    particles: int = 1,
) -> Tensor:
    """Train the guide, inside `isolated_pyro`. Returns the loss at each step."""
    optimiser = _JointAdam()
    elbo = pyro.infer.Trace_ELBO(particles, max_plate_nesting=1, vectorize_particles=particles > 1)
    svi = pyro.infer.SVI(model, guide, optimiser, elbo)

    def take_step(rate: float) -> float:
        optimiser.rate = rate
        return svi.step()

    return descend(take_step, plan, after)


def descend(
    take_step: Callable[[float], float], plan: DescentPlan, after: Callable[[int], None]
) -> Tensor:
    """Take a step at each learning rate, as long as the loss that it returns is finite."""
    losses = []
    with torch.enable_grad():
        for step, rate in enumerate(plan.learning_rates()):
            with pyro.validation_enabled(step == 0):  # once is enough to catch a wrong guide
                losses.append(take_step(float(rate)))
                if not math.isfinite(losses[-1]):
                    break
                after(step)
    return torch.tensor(losses, dtype=torch.float64, device="cpu")


def check_finite(*results: Tensor) -> None:
    if not all(result.isfinite().all() for result in results):
        raise InputError("The loss became NaN or infinite. Lower lr, or standardise the data.")


def diagnose_losses(losses: Tensor, details: dict[str, Any]) -> Diagnostics:
    """Compare two windows at the full learning rate: once it falls, any loss levels off."""
    if len(losses) < MIN_STEPS:
        advice = (
            f"{len(losses)} steps are too few to tell whether the loss levelled off. Raise steps."
        )
        return Diagnostics("failed", advice, details=details | {"levelled_off": False})
    end = int(_STEADY * len(losses))
    earlier, later = losses[end // 2 : end].chunk(2)
    fall = float(earlier.mean() - later.mean())
    error = float((earlier.diff().var() + later.diff().var()) / 2 / len(later)) ** 0.5
    is_level = fall < _LEVEL_FALL + _FALL_ERRORS * error
    details = details | {"levelled_off": is_level, "late_fall_per_row": fall}
    if is_level:
        advice = (
            "The loss levelled off. That does not show the approximation to be a good one: "
            "check it on held-out rows, or against NUTS."
        )
        return Diagnostics("converged", advice, details=details)
    advice = f"The loss was still falling, by {fall:.2g} nats a row late in the run. Raise steps."
    return Diagnostics(
        "usable" if fall < _FAILED_FALL + _FALL_ERRORS * error else "failed",
        advice,
        details=details,
    )
