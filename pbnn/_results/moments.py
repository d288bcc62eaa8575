"""Means and variances of the targets in the user's units, through any transform."""

import torch
from torch import Tensor

from pbnn import _limits
from pbnn.models.bound import BoundModel
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows


def expected(model: BoundModel, outputs: OutputMixture, rows: Rows) -> Tensor:
    """The mean of each target, or each class's probability."""
    if model.targets.kind == "class":
        return model.likelihood.predictive_class_log_probs(outputs, rows).exp()
    return of_mixture(model, outputs, rows)[0]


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
        means[block], variances[block] = model.likelihood.restored_moments(
            f[block], beta[block], rows
        )
    mean = torch.tensordot(shares, means, 1)
    return (
        mean,
        torch.tensordot(shares, (means - mean) ** 2, 1),
        torch.tensordot(shares, variances, 1),
    )
