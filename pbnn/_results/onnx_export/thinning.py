"""Which of a fit's draws, or which directions of its Gaussian, the file keeps.

Both are chosen to reproduce the whole fit's predictions at some rows, which beats chance by far.
"""

import math

import numpy as np
import torch
from scipy import optimize, special, stats
from torch import Tensor

from pbnn._data.new_rows import NewRows
from pbnn._results.approximation import GaussianMode, normal
from pbnn._results.onnx_export.columns import Member
from pbnn._results.onnx_export.networks import ChosenDraws, Tangent
from pbnn._results.parts import Part
from pbnn._results.predictive import Predictive
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows

_MAX_CANDIDATES = 2_000  # draws of one part
_MAX_VALUES = 25_000_000  # in the matrix that either choice is made from
_BLUR = 0.15  # in standard deviations, so that a sharp draw counts near an end as well as at it
_TAIL_WEIGHT = 0.15  # small, since a draw is only roughly Gaussian
_RIDGE = 1e-3  # which spreads the weights, where the rows alone would leave them free
_EXACT_SHARE = 0.75  # of the directions. The rest are random, and stand for all the others.
_POWER_STEPS = 6  # that find the former


def thinned(parts: list[Part], whole: Predictive, draws: int, level: float) -> list[Member]:
    """The parts that have draws share so many, and each Gaussian has as many directions."""
    members: list[Member] = []
    for part in parts:
        model, modes = part.approximation.model, part.approximation.gaussians
        own = Rows.new(whole._rows.as_read_by(part.outline))
        members += [
            Tangent(part, part.weight / len(modes), one, _steps(model, one, own, draws))
            for one in modes
        ]
    sampled = [part for part in parts if not part.approximation.gaussians]
    return members + (_herded(sampled, whole, draws, level) if sampled else [])


def _herded(parts: list[Part], whole: Predictive, count: int, level: float) -> list[Member]:
    indices = [np.array(_candidates(part)) for part in parts]
    sizes = [len(one) for one in indices]
    shares = np.repeat([part.weight for part in parts], sizes) / np.repeat(sizes, sizes)
    if len(shares) > count:
        figures = 2 * len(whole._targets.classes) or 6 * len(whole._targets.names)
        whole = whole.take(slice(max(1, _MAX_VALUES // (figures * len(shares)))))
        each = (_moments(part, whole._rows) for part in parts)
        mean, variance = map(np.concatenate, zip(*each, strict=True))
        pulls = _pulls(mean, variance, whole, level)
        pulls -= shares @ pulls / shares.sum()
        shares = shares.sum() * _balancing_weights(pulls, count)
    chosen = zip(parts, indices, np.split(shares, np.cumsum(sizes)[:-1]), strict=True)
    return [
        ChosenDraws(part, own[own > 0], torch.from_numpy(at[own > 0]))
        for part, at, own in chosen
        if own.any()
    ]


def _candidates(part: Part) -> range:
    count = math.prod(part.approximation.export_shape(None))
    return range(0, count, -(-count // _MAX_CANDIDATES))


def _pulls(mean: np.ndarray, variance: np.ndarray, whole: Predictive, level: float) -> np.ndarray:
    """About how far each draw moves each of the file's figures, in the units of its error."""
    if whole._targets.has_labels:
        return np.hstack([mean, special.entr(mean.clip(min=0))])
    std = whole._std().ravel().clip(min=1e-150)
    z, spread = (mean - whole._mean().ravel()) / std, np.sqrt(variance) / std
    # Moments alone leave the tails free. A draw counts as Gaussian, to each side of each end.
    ends = (whole._quantiles([(1 - level) / 2, (1 + level) / 2]) - whole._mean()).reshape(
        2, -1
    ) / std
    gain = _TAIL_WEIGHT / stats.norm.pdf(special.ndtri((1 + level) / 2))
    places = (end + side for end in ends for side in (-_BLUR, _BLUR))
    tails = [gain * special.ndtr((at - z) / np.hypot(spread, _BLUR)) for at in places]
    return np.hstack([z, (z**2 + spread**2) / 2, *tails])


def _moments(part: Part, rows: NewRows) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of every cell under each candidate: (draws, cells)."""
    samples, own = part.approximation, Rows.new(rows.as_read_by(part.outline))
    draws, means, variances = slice(None, None, _candidates(part).step), [], []
    for chunk in own.chunks(samples.values_per_row):
        f, beta, _ = samples.outputs(chunk.x, draws).points()
        mean, variance = samples.model.likelihood.restored_moments(f, beta, chunk)
        means.append(mean[..., part.order].flatten(1))
        variances.append(variance.expand_as(mean)[..., part.order].flatten(1))
    return torch.cat(means, 1).numpy(), torch.cat(variances, 1).numpy()


def _balancing_weights(pulls: np.ndarray, count: int) -> np.ndarray:
    """On at most `count` rows, so that their average is nearest zero: kernel herding.

    Each step adds the row that lowers the error most, and weighs those so far afresh.
    """
    squares, chosen = np.square(pulls).sum(1), list[int]()
    products, weights = np.empty((0, len(pulls))), np.empty(0)
    for _ in range(count):
        inner = weights @ products
        error = weights @ inner[chosen]
        gains = (error - inner).clip(min=0) ** 2 / (squares - 2 * inner + error + 1e-300)
        gains[chosen] = -1
        chosen.append(int(gains.argmax() if chosen else squares.argmin()))
        products = np.vstack([products, pulls @ pulls[chosen[-1]]])
        # With a constant added to the products, least squares under a sum of one is a rescaling.
        gram = products[:, chosen] + 1 + (_RIDGE * squares.mean() + 1e-9) * np.eye(len(chosen))
        root = np.linalg.cholesky(gram)
        weights = optimize.nnls(root.T, np.linalg.solve(root, np.ones(len(chosen))))[0]
        weights /= weights.sum()
    return np.bincount(chosen, weights, len(pulls))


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
