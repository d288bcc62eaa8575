"""From a model and data to a posterior."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from pbnn import _checks
from pbnn._data.training import TrainingData
from pbnn._errors import InputError
from pbnn._isolation import torch_defaults
from pbnn._progress import Monitor, monitored
from pbnn._results import Diagnostics, Posterior
from pbnn._results.draws import Draws
from pbnn._results.result import Fit, Result, keeping
from pbnn._workflow.units import warn_of_units
from pbnn.inference import NUTS
from pbnn.inference.mcmc.method import sampler_of
from pbnn.inference.method import Method, check_method
from pbnn.models.bnn import BNN, check_model
from pbnn.models.qualifiers import warn_of_repeats
from pbnn.models.scales import Precisions

DEFAULT_METHOD = NUTS()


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
    sample_weight: Any = None,
    y_std: Any = None,
    censored: Any = None,
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
) -> Posterior:
    """Fit a model to data. A fit that fails its diagnostics raises `ConvergenceWarning`.

    Args:
        X: an array, a list, a tensor, or a pandas or Polars frame, with one row a case.
        y: the targets, likewise: one column or several.
        method: `Laplace()`, `NUTS()`, `HMC()`, `SGHMC()`, `Dropout()`, `SVI()`, `GPLimit()`,
            or a `Method` of your own.
        sample_weight: how many rows each one counts as. Like the next two, it is one value for
            all, one a row, or one for each cell of y.
        y_std: each target's known error, in the units of y. It adds in quadrature to the noise.
        censored: −1 where the truth is at most y, 0 where y is exact, and 1 where it is at least y.
        seed: the same seed gives the same fit; no global random state is read or changed.
        progress: show a bar always, never, or ("auto") in a terminal or a notebook.
        device: "cpu" or "cuda".
    """
    method, seed = check_method(method), _checks.seed(seed)
    with monitored(progress) as monitor:
        given = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
        training, target = check_model(model)._encode(X, y, **given), check_device(device)
        posterior = fit_encoded(model, training, method, seed, target, monitor)
    posterior.diagnostics()
    return posterior


@torch_defaults()
def fit_encoded(
    model: BNN,
    training: TrainingData,
    method: Method,
    seed: int,
    device: torch.device,
    monitor: Monitor,
) -> Posterior:
    bound, data = model._bind(training, device)
    warn_of_units(model, bound, data)
    warn_of_repeats(model.likelihood, data)

    def posterior_of(result: Result) -> Posterior:
        if result.log_evidence is not None:
            change_of_units = float(training.log_jacobian.sum())
            result = replace(result, log_evidence=result.log_evidence + change_of_units)
        settings = method._to_dict()
        return Posterior(Fit(model, training, settings, result, sampler_of(settings, result)))

    with keeping(posterior_of):
        return posterior_of(method._fit(bound, data, seed, monitor))


@torch_defaults()
def sample_prior(model: BNN, X: Any, y: Any, *, draws: int = 1_000, seed: int = 0) -> Posterior:
    """Networks drawn from the prior, to check it by. The data give only shapes and units."""
    draws, rng = _checks.whole("draws", draws), np.random.default_rng(_checks.seed(seed))
    training = check_model(model)._encode(X, y)
    bound, _ = model._bind(training)
    size = bound.network.size
    _checks.storable(f"{draws:,} draws of {size:,} weights", draws * size, "Take fewer draws.")

    def draw(scales: Precisions) -> torch.Tensor:
        values = rng.gamma(scales.shape.numpy(), 1 / scales.rate.numpy(), (draws, len(scales)))
        # A vague Gamma underflows to zero now and then.
        return torch.where(scales.learned, torch.from_numpy(values).clamp(min=1e-30), scales.value)

    alpha, beta = draw(bound.prior.precisions), draw(bound.noise)
    weights = torch.from_numpy(rng.standard_normal((draws, size)))
    weights *= bound.prior.per_weight(alpha).rsqrt_()
    belief = Draws(bound, weights[None], alpha[None], beta[None], origin="prior")
    advice = "These are exact, independent draws from the prior. Fit the model to use the targets."
    result = Result(belief, diagnostics=Diagnostics("converged", advice))
    return Posterior(Fit(model, training, {"method": "prior"}, result))
