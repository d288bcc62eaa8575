"""Means and variances of the targets in the user's units, through any transform."""

import torch
from torch import Tensor

from pbnn import _limits
from pbnn._data.transforms import Log
from pbnn._errors import warn
from pbnn.models.bound import BoundModel
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows

STAND_INS = "The median, and the spread of the middle half, stand in for them."

_FAR = 1e6  # where the tail of the noise is probed, in the model's units
# Twice as far out, the log density is 4 times as large for a Gaussian, twice for an exponential
# tail, and hardly larger for a power.
_POWER_TAIL_RATIO = 1.5


def has_mean(model: BoundModel) -> bool:
    """Under a log transform, y has no mean if the tail of the noise falls only as a power."""
    if not any(isinstance(one, Log) for one in model.targets.transforms):
        return True
    likelihood, beta = model.likelihood, model.likelihood.parameters.value
    y = beta.new_tensor([[_FAR], [2 * _FAR]]).expand(-1, len(model.targets.names))
    far, farther = likelihood.log_prob(beta.new_zeros(2, len(likelihood.outputs)), beta, Rows(y, y))
    return not farther / far < _POWER_TAIL_RATIO


def no_mean(model: BoundModel) -> str:
    return f'Under transform="log", {model.likelihood!r} has no mean or standard deviation.'


def warn_of_stand_ins(model: BoundModel) -> None:
    warn(f"{no_mean(model)} {STAND_INS}")


def given_outputs(model: BoundModel, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
    """The mean and variance, or each class's probability. Without a mean, the median and zero."""
    targets, likelihood = model.targets, model.likelihood
    mean, variance = likelihood.moments(f, beta, rows)
    if targets.kind == "class":
        return mean, variance
    centre = targets.restore(mean)
    if not targets.transforms:
        return centre, variance * f.new_tensor(targets.scale) ** 2
    first, second = torch.zeros_like(centre), torch.zeros_like(centre)
    for values, weight in likelihood.nodes(f, beta, rows) if has_mean(model) else ():
        excess = targets.restore(values) - centre
        first.add_(excess, alpha=weight)
        second.addcmul_(excess, excess, value=weight)
    return centre + first, (second - first**2).clamp(min=0)


def of_mixture(
    model: BoundModel, outputs: OutputMixture, rows: Rows
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the epistemic variance and the aleatoric variance."""
    if not model.targets.transforms:
        mean, epistemic, aleatoric = model.likelihood.predictive_moments(outputs, rows)
        square = mean.new_tensor(model.targets.scale) ** 2
        return model.targets.restore(mean), epistemic * square, aleatoric * square
    f, beta, weights = model.likelihood.marginal_points(outputs)
    shares = f.new_full([len(f)], 1 / len(f)) if weights is None else torch.from_numpy(weights)
    means, variances = (f.new_empty(*f.shape[:2], len(model.targets.names)) for _ in range(2))
    for block in _limits.chunks(len(f), means[0].numel(), _limits.CACHED_VALUES):
        means[block], variances[block] = given_outputs(model, f[block], beta[block], rows)
    mean = torch.tensordot(shares, means, 1)
    return (
        mean,
        torch.tensordot(shares, (means - mean) ** 2, 1),
        torch.tensordot(shares, variances, 1),
    )
