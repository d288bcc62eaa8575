"""What dropout and SVI share: the schedule of their gradient descent, and its diagnosis."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import pyro
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._posterior._diagnostics import Diagnostics
from pbnn._progress import Monitor
from pbnn._settings import Settings

_STEADY = 0.6  # the share of the steps taken at the full learning rate
_FEWEST_STEPS = 100


@dataclass(frozen=True, eq=False)
class Trained:
    weights: Tensor
    beta: Tensor
    losses: Tensor  # per row, at each step


@dataclass(frozen=True)
class Descent:
    steps: int
    batch_size: int | Literal["auto"]
    lr: float

    @staticmethod
    def check(method: Settings) -> None:
        method._check("steps", _checks.whole, 1, 10**8)
        method._check("lr", _checks.between, 0.0)
        if (size := vars(method)["batch_size"]) != "auto":
            method._set("batch_size", _checks.whole('batch_size (if not "auto")', size))

    def rows(self, available: int) -> int:
        size = min(512, max(64, available // 8)) if self.batch_size == "auto" else self.batch_size
        return min(size, available)

    def learning_rate(self, step: int) -> float:
        return self.lr * min(1.0, (1 - step / self.steps) / (1 - _STEADY))

    def batches(self, available: int, generator: torch.Generator) -> Iterator[Tensor]:
        size, waiting = self.rows(available), torch.zeros(0)
        for _ in range(self.steps):
            if len(waiting) < size:
                waiting = torch.randperm(available, generator=generator, device="cpu")
            yield waiting[:size]
            waiting = waiting[size:]


def run_svi(
    model: Callable[[], Any],
    guide: Callable[[], Any],
    descent: Descent,
    monitor: Monitor,
    progress_per_step: float = 1.0,
) -> Tensor:
    """Train the guide, inside `isolated_pyro`. Returns the loss at each step."""
    store = pyro.get_param_store()
    losses: list[float] = []

    def share(parameter: Tensor) -> float:
        # Adam moves every entry alike, so a row of a covariance factor would random-walk away.
        is_factor = store.param_name(parameter).endswith(("scale_tril", "cov_factor"))
        return parameter.shape[-1] ** -0.5 if is_factor else 1.0

    def adam(parameters: list[Tensor]) -> torch.optim.Adam:
        group = {"params": parameters, "share": share(parameters[0])}
        optimiser = torch.optim.Adam([group], betas=(0.9, 0.99))
        optimiser.register_step_pre_hook(set_rate)
        return optimiser

    def set_rate(optimiser: torch.optim.Optimizer, *_: Any) -> None:
        group = optimiser.param_groups[0]
        group["lr"] = group["share"] * descent.learning_rate(len(losses))

    elbo = pyro.infer.Trace_ELBO(max_plate_nesting=1)
    svi = pyro.infer.SVI(model, guide, pyro.optim.PyroOptim(adam, {}), elbo)
    with torch.enable_grad():
        for step in range(descent.steps):
            with pyro.validation_enabled(step == 0):  # once is enough to catch a wrong guide
                losses.append(svi.step())
            if not math.isfinite(losses[-1]):
                break
            monitor.advance(progress_per_step)
    return torch.tensor(losses, dtype=torch.float64, device="cpu")


def check_finite(losses: Tensor, weights: Tensor) -> None:
    if not (losses.isfinite().all() and weights.isfinite().all()):
        raise InputError("The loss became NaN or infinite. Lower lr, or standardise the data.")


def diagnose_losses(losses: Tensor, details: dict[str, Any]) -> Diagnostics:
    """Compare two stretches at the full learning rate: once it falls, any loss levels off."""
    if len(losses) < _FEWEST_STEPS:
        advice = (
            f"{len(losses)} steps are too few to tell whether the loss levelled off. Raise steps."
        )
        return Diagnostics("failed", advice, details=details | {"levelled_off": False})
    end = int(_STEADY * len(losses))
    earlier, later = losses[end // 2 : end].chunk(2)
    fall = float(earlier.mean() - later.mean())
    error = float((earlier.diff().var() + later.diff().var()) / 2 / len(later)) ** 0.5
    is_level = fall < 0.02 + 2 * error
    details = details | {"levelled_off": is_level, "late_fall_per_row": fall}
    if is_level:
        advice = (
            "The loss levelled off. That does not show the approximation to be a good one: "
            "check it on held-out rows, or against NUTS."
        )
        return Diagnostics("converged", advice, details=details)
    advice = f"The loss was still falling, by {fall:.2g} nats a row late in the run. Raise steps."
    return Diagnostics("usable" if fall < 0.3 + 2 * error else "failed", advice, details=details)
