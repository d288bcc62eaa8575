"""From a model and data to a posterior."""

import math
from dataclasses import dataclass, replace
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
from pbnn._settings import from_tagged
from pbnn._storage import pair
from pbnn._workflow.units import check_units
from pbnn.inference import NUTS
from pbnn.inference.built_in import METHODS
from pbnn.inference.mcmc.method import sampler_of
from pbnn.inference.method import Method, check_method
from pbnn.models.bnn import BNN, check_model
from pbnn.models.bound import BoundModel
from pbnn.models.qualifiers import require_exact_targets, warn_of_repeats

DEFAULT_METHOD = NUTS()
# An update keeps choices that its fit made. They are made afresh when the table has grown by a
# quarter, each update counting for at least a tenth of that.
_MOST_AGE, _LEAST_GROWTH = 0.25, 0.025
_MOST_RESCALING = 0.1  # or when the targets' unit has moved this far, since a noise is kept in it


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
    method: Method = DEFAULT_METHOD,
    *,
    sample_weight: Any = None,
    y_std: Any = None,
    censored: Any = None,
    weight_kind: Literal["auto", "counts", "relative"] = "auto",
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
) -> Posterior:
    """Fit a model to data. A fit that fails its diagnostics gives a `ConvergenceWarning`.

    Args:
        X: an array, a list, a tensor, or any frame with named columns, with one row a case.
            A module also takes a dict or tuple of tensors, or a `DataLoader` in place of X and y.
        y: the targets, likewise: one column or several.
        method: `NUTS()`, which is the default; `HMC()`, `SGHMC()`, `Laplace()`, `Dropout()`,
            `SVI()`, `GPLimit()`, or a `Method` of your own.
        sample_weight: how much each row counts. Like the next two, it is one value for all, one a
            row, or one for each cell of y.
        y_std: each target's known error, in the units of y. It adds in quadrature to the noise.
        censored: −1 where the truth is at most y, 0 where y is exact, and 1 where it is at least y.
        weight_kind: "counts" takes each row as seen that many times, and keeps rows that repeat.
            "relative" scales the weights to average one. "auto" takes whole weights as counts,
            and others as relative. Under those two, exact copies of a measured row count once.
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
    method, seed = check_method(method), _checks.seed(seed)
    with monitored(progress) as monitor:
        given = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
        training = check_model(model)._encode(X, y, weight_kind=weight_kind, **given)
        posterior = fit_encoded(model, training, method, seed, check_device(device), monitor)
    posterior.diagnostics()
    return posterior


def fit_encoded(
    model: BNN,
    training: TrainingData,
    method: Method,
    seed: int,
    device: torch.device,
    monitor: Monitor,
) -> Posterior:
    with keeping(Posterior):
        return Posterior(_learn(model, training, method, None, seed, device, monitor))


@torch_defaults()
def _learn(
    model: BNN,
    training: TrainingData,
    method: Method,
    earlier: Fit | None,
    seed: int,
    device: torch.device,
    monitor: Monitor,
) -> Fit:
    bound, data = model._bind_afresh(training, device)
    if not method._keeps_weights:  # trained weights already suit the units
        check_units(model, bound, data)
    require_exact_targets(training.targets.names, data)
    warn_of_repeats(model.likelihood, data)
    age = math.inf if earlier is None else _age(earlier, bound, training)

    def fit_of(result: Result) -> Fit:
        if result.log_evidence is not None:
            change_of_units = float(training.log_jacobian.sum())
            result = replace(result, log_evidence=result.log_evidence + change_of_units)
        if age <= _MOST_AGE:
            result = replace(result, state=result.state | {"age": np.array([age])})
        settings = method._to_dict()
        fit = Fit(model, training, settings, result, sampler_of(settings, result), Refit(method))
        if earlier is None:
            return fit
        rows = pair.key_of({"features": training.features, "observed": training.observed})
        return replace(fit, lineage=(*earlier.lineage, rows))

    with keeping(fit_of):
        if earlier is None or (age > _MOST_AGE and not method._keeps_weights):
            return fit_of(method._fit(bound, data, seed, monitor))
        return fit_of(method._update(bound, data, earlier.result, seed, monitor))


def _age(earlier: Fit, model: BoundModel, training: TrainingData) -> float:
    """How far the table has grown since its last fresh fit; endlessly, if the network changed."""
    old, new = (
        [(c.name, c.levels, c.flagged, c.gain > 0) for c in one.inputs.used] + [one.targets.classes]
        for one in (earlier.result.belief.model, model)
    )
    if old != new:
        return math.inf
    before = earlier.training
    slopes = (one.targets.log_slope(before.observed) for one in (before, training))
    with np.errstate(invalid="ignore"):  # at gaps, and at bounds that the transform rules out
        rescaling = np.nan_to_num(np.abs(np.subtract(*slopes))).mean(0).max() / _MOST_RESCALING
    growth = max(_LEAST_GROWTH, len(training.rows) / len(before.rows) - 1, _MOST_AGE * rescaling)
    return float(earlier.result.state.get("age", [0.0])[0]) + growth


@dataclass(frozen=True)
class Refit:
    """A fit's method, for `Posterior.update`. A stored fit has only its settings."""

    method: Method | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Refit, ()  # a user's method or guide may not pickle

    def __call__(
        self, fit: Fit, training: TrainingData, seed: int, device: torch.device, monitor: Monitor
    ) -> Fit:
        try:
            method = self.method or from_tagged(fit.method, "method", METHODS)
        except InputError:
            raise InputError(
                "This fit was made by code of your own, or from the prior, and a stored fit holds "
                "no code. Fit all the rows; `training_data` has the old ones."
            ) from None
        return _learn(fit.model, training, method, fit, seed, device, monitor)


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
    belief = Draws.from_prior(model._bind(training)[0], draws, rng)
    advice = "These are exact, independent draws from the prior. Fit the model to use the targets."
    result = Result(belief, diagnostics=Diagnostics("converged", advice))
    return Posterior(Fit(model, training, {"method": "prior"}, result))
