"""Which of a fit's draws, or which directions of its Gaussian, the file keeps.

Both are chosen to reproduce the whole fit's predictions at some rows, which beats chance by far.
"""

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from pbnn._data.new_rows import NewRows
from pbnn._results.approximation import GaussianMode, normal
from pbnn._results.draws import WeightSamples
from pbnn._results.onnx_export.columns import Member
from pbnn._results.onnx_export.networks import ChosenDraws, Tangent
from pbnn._results.parts import Part
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows

_MAX_CANDIDATES = 2_000  # draws of one part
_MAX_VALUES = 25_000_000  # in the matrix that either choice is made from
_EXACT_SHARE = 0.75  # of the directions. The rest are random, and stand for all the others.
_POWER_STEPS = 6  # that find the former


def thinned(parts: list[Part], rows: NewRows, draws: int) -> list[Member]:
    """The parts that have draws share so many, and each Gaussian has as many directions."""
    members: list[Member] = []
    for part in parts:
        model, modes = part.approximation.model, part.approximation.gaussians
        own = Rows.new(rows.as_read_by(part.outline))
        members += [
            Tangent(part, part.weight / len(modes), one, _steps(model, one, own, draws))
            for one in modes
        ]
    sampled = [part for part in parts if not part.approximation.gaussians]
    return members + (_herded(sampled, rows, draws) if sampled else [])


def _herded(parts: list[Part], rows: NewRows, count: int) -> list[Member]:
    outputs = len(rows.outline.targets.classes or rows.outline.targets.names)
    rows = rows[: max(1, _MAX_VALUES // (2 * outputs * _MAX_CANDIDATES * len(parts)))]
    indices, means, variances = zip(*(_moments(part, rows) for part in parts), strict=True)
    sizes = [len(one) for one in indices]
    shares = np.repeat([part.weight for part in parts], sizes) / np.repeat(sizes, sizes)
    total, (mean, variance) = shares.sum(), map(np.concatenate, (means, variances))
    if len(shares) > count:
        mean -= shares @ mean / total
        square = mean**2 + variance
        spread = shares @ square / total
        # What each draw adds to the mean and to the standard deviation, in units of the latter.
        unit = 1.0 if rows.outline.targets.has_labels else spread.clip(min=1e-300)
        effects = np.hstack([mean / unit**0.5, (square - spread) / unit / 2])
        shares = total * _balancing_weights(effects, count)
    each = zip(parts, indices, np.split(shares, np.cumsum(sizes)[:-1]), strict=True)
    return [ChosenDraws(part, own[own > 0], at[own > 0]) for part, at, own in each if own.any()]


def _moments(part: Part, rows: NewRows) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """Some draws, with the mean and variance of every cell under each: (draws, cells)."""
    samples, own = part.approximation, Rows.new(rows.as_read_by(part.outline))
    assert isinstance(samples, WeightSamples)
    draws, means, variances = slice(None, None, -(-samples.count // _MAX_CANDIDATES)), [], []
    for chunk in own.chunks(samples.values_per_row):
        f, beta, _ = samples.outputs(chunk.x, draws).points()
        mean, variance = samples.model.likelihood.restored_moments(f, beta, chunk)
        means.append(mean[..., part.order].flatten(1))
        variances.append(variance.expand_as(mean)[..., part.order].flatten(1))
    index = torch.arange(samples.count)[draws]
    return index, torch.cat(means, 1).numpy(), torch.cat(variances, 1).numpy()


def _balancing_weights(effects: np.ndarray, count: int) -> np.ndarray:
    """On at most `count` rows, so that their average is nearest zero: kernel herding.

    Each step adds the row that lowers the error most, and weighs those so far afresh.
    """
    squares, chosen = np.square(effects).sum(1), list[int]()
    products, weights = np.empty((0, len(effects))), np.empty(0)
    for _ in range(count):
        inner = weights @ products
        error = weights @ inner[chosen]
        gains = (error - inner).clip(min=0) ** 2 / (squares - 2 * inner + error + 1e-300)
        gains[chosen] = -1
        chosen.append(int(gains.argmax() if chosen else squares.argmin()))
        products = np.vstack([products, effects @ effects[chosen[-1]]])
        # With a constant added to the products, least squares under a sum of one is a rescaling.
        gram = products[:, chosen] + 1 + 1e-9 * (1 + squares.max()) * np.eye(len(chosen))
        root = np.linalg.cholesky(gram)
        weights = optimize.nnls(root.T, np.linalg.solve(root, np.ones(len(chosen))))[0]
        weights /= weights.sum()
    return np.bincount(chosen, weights, len(effects))


def _steps(model: BoundModel, mode: GaussianMode, rows: Rows, count: int) -> Tensor:
    """Whose outer products add up to the covariance: exactly, along what moves predictions most."""
    network, covariance = model.network, mode.covariance
    if network.size <= count:
        return covariance.colour(torch.eye(network.size, dtype=torch.float64))
    rows = rows[: max(1, _MAX_VALUES // network.size // network.width)]
    linear = network.linearise(mode.weights, rows.x)
    linear = linear.scaled(model.likelihood.fisher(linear.outputs, mode.beta, rows).root())
    # In units of each row's whole spread, against weights whose covariance is the identity.
    slopes = covariance.whiten(covariance.solve(linear.jacobian()))
    slopes = (slopes / (1 + slopes.square().sum((1, 2), keepdim=True)).sqrt()).flatten(0, 1)
    exact, generator = int(_EXACT_SHARE * count), torch.Generator().manual_seed(0)
    main, others = (normal(generator, network.size, size) for size in (exact, count - exact))
    for _ in range(_POWER_STEPS):
        main = torch.linalg.qr(slopes.T @ (slopes @ main)).Q
    axes = torch.linalg.qr(torch.cat([main, others], 1)).Q
    axes[:, exact:] *= ((network.size - exact) / (count - exact)) ** 0.5
    return covariance.colour(axes.T)
