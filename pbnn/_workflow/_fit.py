"""From a model and data to a posterior."""

from typing import Any, Literal

import numpy as np
import torch

from pbnn import _checks
from pbnn._errors import InputError, warn
from pbnn._posterior import Diagnostics, Posterior
from pbnn._posterior._draws import Draws
from pbnn._posterior._result import Result
from pbnn._progress import monitored
from pbnn.inference import NUTS
from pbnn.inference._method import Method
from pbnn.models._bnn import BNN, check_model
from pbnn.models._program import Program
from pbnn.models._scales import Precisions

DEFAULT_METHOD = NUTS()


def check_method(method: Any) -> Method:
    if not isinstance(method, Method):
        raise InputError(f"method must be a value such as Laplace() or NUTS(), not {method!r}.")
    return method


def check_device(device: Any) -> torch.device:
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError):
        found = None
    if found is None or found.type not in ("cpu", "cuda"):
        raise InputError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}.')
    if found.type == "cuda" and (found.index or 0) >= torch.cuda.device_count():
        raise InputError(f'torch finds no GPU for device={device!r}. Use device="cpu".')
    return found if found.type == "cuda" else torch.device("cpu")


def fit(
    model: BNN,
    X: Any,
    y: Any,
    method: Method = DEFAULT_METHOD,
    *,
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
) -> Posterior:
    """Fit a model to data. A fit that fails its diagnostics raises `ConvergenceWarning`.

    Args:
        X: an array, a list, a tensor, or a pandas or Polars frame, with one row a case.
        y: the targets, likewise: one column or several.
        method: `Laplace()`, `NUTS()`, `HMC()`, `Dropout()`, `SVI()` or `GPLimit()`.
        seed: the same seed gives the same fit; no global random state is read or changed.
        progress: show a bar always, never, or ("auto") in a terminal or a notebook.
        device: "cpu" or "cuda".
    """
    method, seed = check_method(method), _checks.seed(seed)
    with monitored(progress) as monitor:
        program = check_model(model)._bind(X, y, check_device(device))
        _warn_of_units(program)
        posterior = Posterior(method._run(program, seed, monitor), method._to_dict())
    posterior.diagnostics()
    return posterior


def _warn_of_units(program: Program) -> None:
    """Learnt scales start near one, and from there no method finds data in the thousands."""
    if program.model._standardizes or not program.prior.precisions.any_learned:
        return
    is_real = program.data.targets.kind == "real"
    for name, values in [("X", program.x), *[("y", program.y)] * is_real]:
        size = float(values.norm()) / values.numel() ** 0.5
        if size > 50 or 0 < size < 0.005:
            warn(
                f"{name} is not standardised and its values are of size {size:.2g}, so the fit "
                "may learn nothing. Rescale it, or use BNN(..., standardize=True)."
            )


def sample_prior(model: BNN, X: Any, y: Any, *, draws: int = 1_000, seed: int = 0) -> Posterior:
    """Networks drawn from the prior, to check it by. The data give only shapes and units."""
    draws, rng = _checks.whole("draws", draws), np.random.default_rng(_checks.seed(seed))
    program = check_model(model)._bind(X, y)
    size = program.network.size
    _checks.storable(f"{draws:,} draws of {size:,} weights", draws * size, "Take fewer draws.")

    def draw(scales: Precisions) -> torch.Tensor:
        values = rng.gamma(scales.shape.numpy(), 1 / scales.rate.numpy(), (draws, len(scales)))
        # A vague Gamma underflows to zero now and then.
        return torch.where(scales.learned, torch.from_numpy(values).clamp(min=1e-30), scales.value)

    alpha, beta = draw(program.prior.precisions), draw(program.noise)
    weights = torch.from_numpy(rng.standard_normal((draws, size)))
    weights *= program.prior.per_weight(alpha).rsqrt_()
    belief = Draws(program, weights[None], alpha[None], beta[None], origin="prior")
    advice = "These are exact, independent draws from the prior. Fit the model to use the targets."
    return Posterior(
        Result(belief, diagnostics=Diagnostics("converged", advice)), {"method": "prior"}
    )
