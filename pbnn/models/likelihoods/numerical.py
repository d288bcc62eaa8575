"""What can be worked out from any Pyro distribution, where a likelihood gives no closed form."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import torch
from pyro.distributions import Distribution
from torch import Tensor
from torch.distributions import kl_divergence

from pbnn import _limits
from pbnn._errors import warn
from pbnn._isolation import seeded, unvalidated

Family = Callable[[Tensor], Distribution]

_STEP = 1e-3  # of the differences that give the divergence's curvature, to about six digits
_SCORES = 200_000  # simulated over all the rows, so that their sum is good to about 0.5%
_MIN_SCORES, _MAX_SCORES = 32, 4_096  # at one row
_VALUES = 256  # that stand in for a distribution with no formula for its moments
NORMAL_IQR = 1.349
# At which a distribution is tried. At zero, many a density is finite on the edge of its support
# only by chance.
ORDINARY_OUTPUT = 0.3


def log_prob(distribution: Distribution, y: Tensor) -> Tensor:
    """Minus infinity outside the support, where a formula may give anything."""
    found = distribution.log_prob(y)
    return torch.where(is_in_support(distribution, y), found, -math.inf)


def is_in_support(distribution: Distribution, y: Tensor) -> Tensor:
    try:
        return distribution.support.check(y)
    except (NotImplementedError, AttributeError, ValueError):  # it declares none
        return torch.ones((), dtype=torch.bool, device=y.device)


def fisher_information(family: Family, f: Tensor) -> Tensor:
    """(rows, outputs, outputs): exact if torch knows the divergence, and otherwise simulated."""
    with seeded(0, f.device), unvalidated():
        try:
            return _curvature_of_divergence(family, f.detach())
        except NotImplementedError:
            return _variance_of_score(family, f.detach())


def _curvature_of_divergence(family: Family, f: Tensor) -> Tensor:
    """By differences, since autograd misses the curvature at a kink such as |x|'s."""
    here, axes = family(f), torch.eye(f.shape[-1]).to(f)

    def along(direction: Tensor) -> Tensor:
        ahead, behind = (family(f + sign * _STEP * direction) for sign in (1, -1))
        return (kl_divergence(here, ahead) + kl_divergence(here, behind)) / _STEP**2

    information = torch.diag_embed(torch.stack([along(axis) for axis in axes], -1))
    for i, j in combinations(range(len(axes)), 2):
        both = along(axes[i] + axes[j]) - information[:, i, i] - information[:, j, j]
        information[:, i, j] = information[:, j, i] = both / 2
    if not information.isfinite().all():  # as where the support moves with f
        raise NotImplementedError
    return information


def _variance_of_score(family: Family, f: Tensor) -> Tensor:
    draws = min(_MAX_SCORES, max(_MIN_SCORES, _SCORES // len(f)))
    with torch.enable_grad():
        copies = f.expand(draws, -1, -1).clone().requires_grad_()
        distribution = family(copies)
        (score,) = torch.autograd.grad(distribution.log_prob(distribution.sample()).sum(), copies)
    score = score.nan_to_num(0.0, 0.0, 0.0)  # a draw that rounds to the edge of the support
    return torch.einsum("snv,snw->nvw", score, score) / draws


def curvature_along(
    log_prob: Callable[[Tensor], Tensor], f: Tensor, directions: Sequence[Tensor]
) -> list[Tensor]:
    """Minus each row's Hessian of `log_prob` at f, times each direction."""
    keeps_graph = f.requires_grad
    with torch.enable_grad():
        f = f if keeps_graph else f.detach().requires_grad_()
        (slope,) = torch.autograd.grad(-log_prob(f).sum(), f, create_graph=True)
        return [
            torch.autograd.grad((slope * one).sum(), f, None, True, keeps_graph)[0]
            for one in directions
        ]


def moments(
    name: str, family: Callable[[Tensor, Tensor], Distribution], f: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and the variance, (..., rows, targets)."""
    with unvalidated():
        distribution, shape = family(f, beta), (*f.shape[:-1], -1)
        try:
            mean, variance = distribution.mean.reshape(shape), distribution.variance.reshape(shape)
        except NotImplementedError:
            return _summarised(family, f, beta, lambda values: (values.mean(0), values.var(0)))
    if mean.isfinite().all() and variance.isfinite().all():
        return mean.to(f), variance.to(f)
    warn(
        f"{name} has no finite mean or variance at some rows. There, the median and the spread "
        "of the middle half stand in for them; quantiles and densities are not affected."
    )
    median, spread = _summarised(family, f, beta, _median_and_spread)
    return mean.where(mean.isfinite(), median), variance.where(variance.isfinite(), spread)


def nodes(family: Family, f: Tensor) -> Iterator[tuple[Tensor, float]]:
    """Evenly spaced quantiles, or failing those draws: (..., rows, targets) each."""
    for index in range(_VALUES):
        with seeded(index, f.device), unvalidated():
            distribution = family(f)
            try:
                values = distribution.icdf(f.new_tensor((index + 0.5) / _VALUES))
            except NotImplementedError:
                values = distribution.sample()
        yield values.reshape(*f.shape[:-1], -1).to(f), 1 / _VALUES


def _median_and_spread(values: Tensor) -> tuple[Tensor, Tensor]:
    ordered = values.sort(0).values
    lower, median, upper = (ordered[k * _VALUES // 4 - 1 :][:2].mean(0) for k in (1, 2, 3))
    return median, ((upper - lower) / NORMAL_IQR) ** 2


def _summarised(
    family: Callable[[Tensor, Tensor], Distribution],
    f: Tensor,
    beta: Tensor,
    summary: Callable[[Tensor], tuple[Tensor, Tensor]],
) -> tuple[Tensor, Tensor]:
    """A summary of evenly spaced quantiles, or failing those of draws."""
    shape, parts = f.shape[:-1], []
    f, beta = (
        one.expand(*shape, -1).reshape(shape[:-1].numel(), shape[-1], one.shape[-1])
        for one in (f, beta)
    )
    levels = ((torch.arange(_VALUES) + 0.5) / _VALUES).to(f)[:, None, None]
    with seeded(0, f.device), unvalidated():
        for some in _limits.chunks(len(f), _VALUES * f[0].numel()):
            distribution = family(f[some], beta[some])
            try:
                values = distribution.icdf(levels)
            except NotImplementedError:
                values = distribution.sample([_VALUES])
            parts.append(summary(values.to(f)))
    centre, spread = (torch.cat(part).reshape(*shape, -1) for part in zip(*parts, strict=True))
    return centre, spread
