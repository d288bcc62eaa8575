"""What else the outputs of a trained module may mean, besides what its likelihood takes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import elu, one_hot, pad, softplus

from pbnn import _limits
from pbnn._data import InputEncoder
from pbnn._errors import listing
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods.links import (
    IdentityLink,
    LogitLink,
    LogLink,
    SoftmaxLink,
    SoftplusLink,
)
from pbnn.models.rows import Rows, weighted_variance

SD_AS_S = "s = sd + torch.log(-torch.expm1(-sd))"  # softplus, inverted without overflow
_TINY = 1e-12
_MIN_MOVE = 0.3  # of the outputs' spread; a smaller change of units may suit them by chance

Reader = Callable[[Tensor], Tensor]
# What the output o is, and the noise's sd as the user would write it. The commonest come first.
_NOISE_LINKS: list[tuple[str, str, Reader]] = [
    ("an sd before its softplus", "softplus(o)", softplus),
    ("a log variance", "torch.exp(o / 2)", lambda o: (o / 2).exp()),
    ("a log sd", "torch.exp(o)", torch.exp),
    ("a log precision", "torch.exp(-o / 2)", lambda o: (-o / 2).exp()),
    ("an sd", "o.abs()", torch.abs),
    ("a variance", "o.abs().sqrt()", lambda o: o.abs().sqrt()),
    ("a precision", "o.abs().rsqrt()", lambda o: o.abs().rsqrt()),
    ("a variance before its softplus", "softplus(o).sqrt()", lambda o: softplus(o).sqrt()),
    ("a precision before its softplus", "softplus(o).rsqrt()", lambda o: softplus(o).rsqrt()),
    ("an sd before its ELU", "elu(o) + 1", lambda o: elu(o) + 1),
]
_RATE_LINKS: list[tuple[str, str, Reader]] = [
    ("rates", "o", lambda o: o),
    ("rates before their softplus", "softplus(o)", softplus),
    ("logs of one more than the rate", "torch.expm1(o)", torch.expm1),
]
_MIN_RATE = 1e-3  # for outputs that were trained by least squares, and dip below zero


class Interpretation(NamedTuple):
    """The outputs as the likelihood takes them if this reading is true, and what to say then."""

    f: Tensor
    message: str


def trained_outputs(model: BoundModel, x: Tensor) -> Tensor:
    network, weights = model.network, model.network.initial(torch.Generator()).to(x)
    chunks = _limits.chunks(len(x), network.values_per_row)
    return torch.cat([network(weights, x[rows]) for rows in chunks])


def other_readings(model: BoundModel, data: Rows, f: Tensor) -> Iterator[Interpretation]:
    yield from _unstandardised(model, data.x, f)
    outputs = model.likelihood.outputs
    if model.targets.has_labels and (
        outputs.linked_by(LogitLink) or outputs.linked_by(SoftmaxLink)
    ):
        yield _reordered(model, data, f)
    if outputs.linked_by(LogLink):
        yield from _rates(model, f)
    if outputs.linked_by(IdentityLink):
        yield from _other_units(model, data, f)
    if outputs.linked_by(SoftplusLink):
        yield from _noises(model, f)


def without_floor(model: BoundModel, f: Tensor) -> Tensor:
    """A module that was trained with a plain softplus, and so is right, knows of no floor."""
    means, s = f.chunk(2, -1)
    return _with_noise(model, means, softplus(s))


def _with_noise(model: BoundModel, means: Tensor, sd: Tensor) -> Tensor:
    link = cast(SoftplusLink, model.likelihood.outputs.links["noise"])
    return torch.cat([means, link.inverse(sd, _TINY)], -1)


def _noises(model: BoundModel, f: Tensor) -> Iterator[Interpretation]:
    count = f.shape[1] // 2
    halves, pairs = np.arange(2 * count).reshape(2, -1), np.arange(2 * count).reshape(-1, 2).T
    for means, noises in [halves, halves[::-1], *[pairs, pairs[::-1]] * (count > 1)]:
        for name, formula, link in _NOISE_LINKS:
            yield Interpretation(
                _with_noise(model, f[:, means], link(f[:, noises])),
                f"The rows suggest that the module's f[:, {means.tolist()}] is the mean, and that "
                f"o = f[:, {noises.tolist()}] is {name}. But {model.likelihood!r} takes all the "
                "means and then all the s, and the noise's sd is softplus(s). Wrap the module in "
                f"one that returns torch.cat([mean, s], 1), with {SD_AS_S} and sd = {formula}, or "
                "as in its training.",
            )


def _rates(model: BoundModel, f: Tensor) -> Iterator[Interpretation]:
    for name, formula, link in _RATE_LINKS:
        yield Interpretation(
            link(f).clamp(min=_MIN_RATE).log() - f.new_tensor(model.targets.offsets),
            f"The rows suggest that the module's outputs o are {name}, but {model.likelihood!r} "
            "takes log rates. Wrap the module in one that returns "
            f"{formula}.clamp(min={_MIN_RATE}).log().",
        )


def _reordered(model: BoundModel, data: Rows, f: Tensor) -> Interpretation:
    y = data.y.reshape(len(f), -1)
    if model.likelihood.outputs.linked_by(SoftmaxLink):
        probs = f.softmax(-1)
        members = one_hot(y[:, 0].long(), f.shape[1]).to(f)
        overlap = members.T @ (probs / probs.sum(0).clamp(min=_TINY))
        order = linear_sum_assignment(overlap.nan_to_num().cpu(), maximize=True)[1].tolist()
        f, formula = f[:, order], f"f[:, {order}]"
    else:
        is_kept = ((f - f.mean(0)) * y).sum(0) >= 0
        flipped = (~is_kept).nonzero()[:, 0].tolist()
        formula = f"-f for the columns {flipped}" if is_kept.any() else "-f"
        f = f.where(is_kept, -f)
    classes = listing(model.targets.classes or model.targets.binary_labels)
    return Interpretation(
        f,
        "The rows suggest that the module has the classes in another order than "
        f"{model.likelihood!r}: {classes}. Give y "
        f"as it was coded in training, or wrap the module in one that returns {formula}.",
    )


def _rescaled(model: BoundModel, f: Tensor, means: Tensor, scale: Tensor) -> Tensor:
    if not model.likelihood.outputs.linked_by(SoftplusLink):
        return torch.cat([means, f[:, means.shape[1] :]], -1)
    return _with_noise(model, means, scale * softplus(f.chunk(2, -1)[1]))


def _moves(f: Tensor, other: Tensor) -> bool:
    return bool((other - f).norm() > _MIN_MOVE * (f - f.mean(0)).norm())


def _other_units(model: BoundModel, data: Rows, f: Tensor) -> Iterator[Interpretation]:
    y, weights = data.y, data.cell_weights
    means, spread = f[:, : y.shape[1]], weighted_variance(y, weights).sqrt()
    centre = (weights * y).sum(0) / weights.sum(0)
    for name, restored, scale in [
        ("standardised targets", means * spread + centre, spread),
        ("the targets' logarithms", means.exp(), means.exp()),
    ]:
        if _moves(means, restored):
            yield Interpretation(
                _rescaled(model, f, restored, scale),
                f"The rows suggest that the module was trained on {name}, but its outputs are "
                "taken in the units of y. Give y as it was in training, or wrap the module in one "
                "that returns those units.",
            )


def _unstandardised(model: BoundModel, x: Tensor, f: Tensor) -> Iterator[Interpretation]:
    """With `standardize` or `transform`, the module may have known only the user's X, or y."""
    message = (
        "The rows suggest that the module was trained on other values than standardize or "
        "transform now gives it. Leave those out of BNN, and give X and y as they were in training."
    )
    raw_x = x.new_tensor(_unscaled(model.inputs, x.cpu().numpy()))
    of_raw_x = f if torch.allclose(raw_x, x) else trained_outputs(model, raw_x)
    yield Interpretation(_in_model_units(model, of_raw_x), message)
    for partly in (of_raw_x, _in_model_units(model, f)):
        if _moves(f, partly):
            yield Interpretation(partly, message)


def _unscaled(inputs: InputEncoder, features: np.ndarray) -> np.ndarray:
    if not inputs.columns:
        return inputs.relearnt(features, np.arange(len(features)), False, None)[1]
    blocks = []
    for column, span in zip(inputs.used, inputs.spans, strict=True):
        plain = replace(column, centred=False, gain=1.0, squash=0.0)
        own = column if column.kind == "date" else plain  # dates are always scaled
        blocks.append(own.features(column.values(features[:, span])))
    return np.hstack(blocks)


def _in_model_units(model: BoundModel, f: Tensor) -> Tensor:
    targets, outputs = model.targets, model.likelihood.outputs
    if any(targets.offsets):
        return f - pad(f.new_tensor(targets.offsets), (0, f.shape[1] - len(targets.offsets)))
    if not outputs.linked_by(IdentityLink):
        return f
    means = f[:, : len(targets.names)].cpu().numpy()
    with np.errstate(all="ignore"):  # outside a transform's support
        standard, slope = targets.standardise(means), np.exp(targets.log_slope(means))
    return _rescaled(model, f, f.new_tensor(standard), f.new_tensor(slope))
