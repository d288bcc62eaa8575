"""Checks that a model's scales suit the units of its data."""

import torch

from pbnn._errors import InputError, warn
from pbnn.models.bnn import BNN
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods import binding
from pbnn.models.rows import Rows

# Data that are not standardised:
_MIN_SIZE, _MAX_SIZE = 0.005, 50  # the root mean squares that scales starting near one can reach
_MAX_MISMATCH = 20  # the ratio between the sizes of a module's outputs and of y
_TRIED_ROWS = 32  # at which the module is run to see

# A fixed noise that may have been meant in the units of y:
_MAX_NOISE = 1.5  # times a linear model's residuals, past which it cannot be right
_MAX_ROWS, _MAX_COLUMNS = 5_000, 500  # so that the linear model is quick


def check_units(model: BNN, bound: BoundModel, data: Rows) -> None:
    if not model._scaling and bound.prior.precisions.any_learned:
        _check_raw_data(bound, data, is_chosen=model.standardize is False)
    if model._target_settings.standardize:
        _warn_of_fixed_noise(bound, data[:: 1 + len(data) // _MAX_ROWS])


def _size(values: torch.Tensor) -> float:
    return float(values.norm()) / values.numel() ** 0.5


def _is_far_from_one(size: float) -> bool:
    return size > _MAX_SIZE or 0 < size < _MIN_SIZE


@torch.no_grad()
def _check_raw_data(model: BoundModel, data: Rows, is_chosen: bool) -> None:
    """Learnt scales start near one, and from there no method finds data in the thousands.

    A module may make up for their size itself. Where it plainly does not, the user must choose.
    """
    settings = binding.target_settings(model.likelihood.likelihood, True, None)
    could_standardize_y = settings.standardize and settings.offset is None
    x = torch.from_numpy(model.inputs.reals(data.x.cpu().numpy()))
    for name, values in [("X", x), *[("y", data.y)] * could_standardize_y]:
        if not _is_far_from_one(size := _size(values)):
            continue
        cause = f"{name} is not standardised and its values are of size {size:.2g}"
        if is_chosen or _may_rescale(model, data, name):
            warn(
                f"{cause}, so the fit may learn nothing. Rescale it, or use "
                "BNN(..., standardize=True)."
            )
        else:
            raise InputError(
                f"{cause}, which the module does not make up for, so the fit would learn little. "
                "Use BNN(..., standardize=True), or standardize=False to fit them as they are."
            )


def _may_rescale(model: BoundModel, data: Rows, name: str) -> bool:
    network, x = model.network, data.x[:: 1 + len(data) // _TRIED_ROWS]
    weights = network.initial(torch.Generator().manual_seed(0), run=1).to(x)
    if name == "y":
        ratio = _size(network(weights, x)[:, : data.y.shape[1]]) / _size(data.y)
        return 1 / _MAX_MISMATCH < ratio < _MAX_MISMATCH
    first = network.input_site
    return first is None or not _is_far_from_one(
        _size(network.inputs_of(x) @ first.take(weights).T)
    )


def _warn_of_fixed_noise(model: BoundModel, data: Rows) -> None:
    if not (noises := model.likelihood.fixed_noises()):
        return
    x, y = model.network.inputs_of(data.x).flatten(1).cpu(), data.y.cpu()
    x = x if x.shape[1] <= min(len(x) // 4, _MAX_COLUMNS) else x[:, :0]
    x = torch.nn.functional.pad(x, (0, 1), value=1.0)
    residuals = y - x @ torch.linalg.lstsq(x, y, driver="gelsd").solution
    scatters = (residuals.square().sum(0) / max(1, len(x) - x.shape[1])).sqrt().tolist()
    targets = model.targets
    for name, noise, scatter, scale in zip(
        targets.names, noises, scatters, targets.scale, strict=True
    ):
        if noise > _MAX_NOISE * scatter and scale > _MAX_NOISE:
            warn(
                f"A fixed noise is in standard deviations of the target, so noise={noise:.3g} "
                f"means {noise * scale:.3g} for {name!r}, which is more than it scatters. For a "
                "known error in the units of y, leave the noise to be learnt and pass y_std to fit."
            )
            return
