"""Whether weights that a fit will keep explain the rows, as the likelihood reads their outputs.

Nothing is learnt from the rows then, so outputs that mean something else would stay misread.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from pbnn._errors import InputError
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods.links import SoftplusLink
from pbnn.models.modules.readings import (
    SD_AS_S,
    Interpretation,
    other_readings,
    trained_outputs,
    without_floor,
)
from pbnn.models.rows import Rows

_MAX_ROWS, _ITERATIONS = 1_000, 60
_DEAREST = 1e3  # more than the asinh of any float
# Gains in log-likelihood. A false reading gains t nats with a probability below exp(−t).
_MIN_TOTAL = 8.0
_MAX_PER_ROW = 5.0  # so that one outlier decides nothing
_READING_GAIN = 0.025  # a row, as when intervals of 90% cover 85%
_FREE_GAIN = 0.2  # likewise 74%; more, since a right module may be only roughly trained
_WIDE_GAIN = 1.0  # as for a noise 4.5 times too wide; training with dropout leaves it wide
_MAX_LEFT = 0.5  # of a reading's gain, that shifting and scaling it may add if it is the true one
_NEAR_BEST = 0.9  # of the best gain, within which the rows cannot tell two readings apart
_OTHERWISE = (
    "Otherwise give X and y as they were in training, without standardize, or let refit=True "
    "train it on these."
)


@torch.no_grad()
def check_trained(model: BoundModel, data: Rows) -> None:
    data = data[:: 1 + len(data) // _MAX_ROWS]
    rows, f = _Fits(model, data), trained_outputs(model, data.x)
    own = rows.fit(f)
    if has_noise := model.likelihood.outputs.linked_by(SoftplusLink):
        own = max(own, rows.fit(without_floor(model, f)), key=lambda fit: float(fit.sum()))
    readings = list(other_readings(model, data, f))
    # Label smoothing or class weights can leave true logits worse than a constant.
    constant = own if model.targets.has_labels else rows.adjusted(f.mean(0).expand_as(f))
    _check_no_better_reading(rows, own, constant, readings)
    if has_noise:
        _check_noise(model, rows, own, f)
    if rows.gain(constant, own) > rows.least(_FREE_GAIN):
        raise InputError(
            f"The module explains these rows worse than a constant does, as {model.likelihood!r} "
            "reads its outputs. If they have another link or other units, wrap it in a module "
            f"that converts them, or write a Likelihood. {_OTHERWISE}"
        )


def _check_no_better_reading(
    rows: "_Fits", own: Tensor, constant: Tensor, readings: list[Interpretation]
) -> None:
    fits = [rows.fit(reading.f) for reading in readings]
    gains = [rows.gain(fit, own) for fit in fits]
    for reading, fit, gain in zip(readings, fits, gains, strict=True):
        is_best = gain > max(rows.least(_READING_GAIN), _NEAR_BEST * max(gains))
        if not is_best or not rows.gain(fit, constant) > rows.least(_READING_GAIN):
            continue
        if rows.gain(rows.adjusted(reading.f), fit) < _MAX_LEFT * gain:
            raise InputError(reading.message)


def _check_noise(model: BoundModel, rows: "_Fits", own: Tensor, f: Tensor) -> None:
    means, s = f.chunk(2, -1)
    is_wide = rows.fit(torch.cat([means, s + 0.1], -1)).sum() < rows.fit(f).sum()
    gain = rows.gain(rows.adjusted(f, means.shape[1]), own)
    if gain > rows.least(_WIDE_GAIN if is_wide else _FREE_GAIN):
        raise InputError(
            f"The module's noise is far too {'wide' if is_wide else 'narrow'} for these rows, as "
            f"{model.likelihood!r} reads it: all the means and then all the s, where the noise's "
            "sd is softplus(s). If it has another order or link, wrap it in a module that returns "
            f"torch.cat([mean, s], 1), with {SD_AS_S}. {_OTHERWISE}"
        )


class _Fits:
    """Each row's log-likelihood under given outputs, with any noise at its best for them."""

    def __init__(self, model: BoundModel, data: Rows) -> None:
        self._model, self._data = model, data
        self._weight = data.total_weight / len(data)

    def least(self, gain: float) -> float:
        return max(gain, _MIN_TOTAL / len(self._data))

    def gain(self, fit: Tensor, other: Tensor) -> float:
        gains = (fit - other).nan_to_num(0.0, math.inf, -math.inf) / self._weight
        return float(gains.clamp(max=_MAX_PER_ROW).mean())

    def fit(self, f: Tensor) -> Tensor:
        return self._best(lambda _: f, 0)

    def adjusted(self, f: Tensor, first: int = 0) -> Tensor:
        """With the best shift and scale of each output from `first` on."""
        is_free = torch.arange(f.shape[1], device=f.device) >= first
        is_real = self._model.targets.kind == "real" and not first
        unit = (self._data.y.std(correction=0) if is_real else f.abs().mean(0)).clamp(min=1)
        centred = (f - f.mean(0)) / f.std(0, correction=0).clamp(min=1e-6)

        def outputs(free: Tensor) -> Tensor:
            shift, scale = unit * free.view(2, -1) * is_free
            return f + shift + scale * centred

        return self._best(outputs, 2 * f.shape[1])

    def _best(self, outputs: Callable[[Tensor], Tensor], count: int) -> Tensor:
        model, data = self._model, self._data

        def fit_at(point: Tensor) -> Tensor:
            return model.likelihood.log_prob(outputs(point[:count]), point[count:].exp(), data)

        @torch.enable_grad()
        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            point = logs.new_tensor(values).requires_grad_()
            # Compressed, so that a start that is off by many powers of ten is not too steep.
            value = (-fit_at(point).mean() / self._weight).asinh()
            slope = torch.autograd.grad(value, point)[0].cpu().numpy()
            is_finite = value.isfinite() and np.isfinite(slope).all()
            return (value.item(), slope) if is_finite else (_DEAREST, np.zeros_like(slope))

        logs = model.likelihood.start(data, 1.0).log()
        values = np.concatenate([np.zeros(count), logs.cpu().numpy()])
        if len(values):
            options = {"maxiter": _ITERATIONS}
            values = optimize.minimize(cost, values, (), "L-BFGS-B", True, options=options).x
        return fit_at(logs.new_tensor(values)).nan_to_num(-math.inf, math.inf, -math.inf)
