"""From a model and data to a posterior."""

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
from pbnn._results.learning import learn
from pbnn._results.method import Method, MissingMethod, check_method
from pbnn._results.result import Result, keeping
from pbnn.inference.mcmc.budget import default_sampler
from pbnn.models.bnn import BNN, check_model

MethodOrAuto = Method | Literal["auto"]


def check_method_or_auto(method: Any) -> MethodOrAuto:
    return "auto" if isinstance(method, str) and method == "auto" else check_method(method)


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
    y: Any = None,
    method: MethodOrAuto = "auto",
    *,
    sample_weight: Any = None,
    y_std: Any = None,
    censored: Any = None,
    weight_kind: Literal["auto", "counts", "relative"] = "auto",
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
) -> Posterior:
    """Fit a model to data. A verdict of "misfit" or "failed" gives a `ConvergenceWarning`.

    Args:
        X: an array, a list, a tensor, or any frame with named columns, with one row a case.
            A module also takes a dict or tuple of tensors, or a `DataLoader` in place of X and y.
        y: the targets, likewise: one column or several.
        method: `NUTS()`, `HMC()`, `SGHMC()`, `Laplace()`, `Dropout()`, `SVI()`, `GPLimit()`, or a
            `Method` of your own. "auto" is `NUTS()` up to 3,000 rows, and beyond them a short run
            of `SGHMC`, whose draws are approximate.
        sample_weight: how much each row counts. Like the next two, it is one value for all, one a
            row, or one for each cell of y.
        y_std: each target's known error, in the units of y. It adds in quadrature to the noise.
            Under a transform it goes through the tangent at y, which suits errors well under y.
        censored: −1 where the truth is at most y, 0 where y is exact, and 1 where it is at least y.
        weight_kind: "counts" takes each row as seen that many times, and keeps rows that repeat.
            "relative" scales the weights to average one. "auto" takes whole weights as counts,
            and others as relative. Under those two, exact copies of a measured row count once.
            Under `Heteroscedastic` and `Mixture`, whose noise would shrink onto a heavier row,
            relative weights are scaled until none is over 1.5.
        seed: the same seed gives the same fit; no global random state is read or changed.
        progress: show a bar always, never, or ("auto") in a terminal or a notebook.
        device: "cpu" or "cuda".

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.diamonds()
        >>> posterior = pbnn.fit(pbnn.BNN(transform="log"), X[:100], y[:100], pbnn.GPLimit())
        >>> posterior.importance().index[0]
        'carat'
    """
    method, seed = check_method_or_auto(method), _checks.seed(seed)
    with monitored(progress) as monitor:
        given = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
        training = check_model(model)._encode(X, y, weight_kind=weight_kind, **given)
        posterior = fit_encoded(model, training, method, seed, check_device(device), monitor)
    posterior.diagnostics()
    return posterior


def fit_encoded(
    model: BNN,
    training: TrainingData,
    method: MethodOrAuto,
    seed: int,
    device: torch.device,
    monitor: Monitor,
) -> Posterior:
    """`fit`, for rows that are already read. It leaves the verdict until that is asked for."""
    if method == "auto":
        method = default_sampler(model._bind(training, device)[0], training.row_count)

    def posterior_of(result: Result) -> Posterior:
        return Posterior(model, training, method, method._to_dict(), result)

    with keeping(posterior_of):
        return posterior_of(learn(model, training, method, seed, device, monitor))


@torch_defaults()
def sample_prior(model: BNN, X: Any, y: Any, *, draws: int = 1_000, seed: int = 0) -> Posterior:
    """Networks drawn from the prior, to check it by. The data give only shapes and units.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> pbnn.sample_prior(pbnn.BNN(), X, y).sample_functions(X, n=10).shape
        (10, 16)
    """
    draws, rng = _checks.whole("draws", draws), np.random.default_rng(_checks.seed(seed))
    training = check_model(model)._encode(X, y)
    approximation = Draws.from_prior(model._bind(training)[0], draws, rng)
    advice = "These are exact, independent draws from the prior. Fit the model to use the targets."
    result = Result(approximation, diagnostics=Diagnostics("converged", advice))
    return Posterior(model, training, MissingMethod.named("prior"), {"method": "prior"}, result)
