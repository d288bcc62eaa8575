"""Whether a module's last activation keeps its outputs from where the likelihood needs them."""

import math

import numpy as np
import torch
from torch import Tensor

from pbnn._errors import InputError
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.links import (
    IdentityLink,
    LogitLink,
    LogLink,
    SoftmaxLink,
    SoftplusLink,
)
from pbnn.models.modules.network import ModuleNetwork
from pbnn.models.modules.readings import SD_AS_S
from pbnn.models.rows import Rows

_TRIES = 32  # so many that a free output takes both signs
_WILD_SCALE = 30.0  # of weights that drive any squashing to its limits
_SLACK = 0.01  # for the epsilon that is often added to a probability or a rate
_UNBENT = 2.0  # above which a softplus changes its argument by a few percent at most
_MAX_ROWS, _MAX_COLUMNS, _TREES = 2_000, 200, 30  # that look for targets out of reach
_STANDARD_ERRORS, _MIN_EXCESS = 5.0, 0.05  # the latter in standard deviations of the target


def check_ranges(model: BoundModel, data: Rows, network: ModuleNetwork, x: Tensor) -> None:
    """`network` and x may be the head and a few rows' features."""
    likelihood, generator = model.likelihood, torch.Generator().manual_seed(0)
    outputs = likelihood.outputs
    draws = (torch.randn(network.size, generator=generator).to(x) for _ in range(_TRIES))
    wild = torch.stack([network(_WILD_SCALE * weights, x) for weights in draws]).cpu()
    for link, what in [(LogLink, "log rates"), (LogitLink, "logits"), (SoftmaxLink, "logits")]:
        _check_is_unsquashed(
            likelihood, wild[..., outputs.linked_by(link)], what, link is SoftmaxLink
        )
    own = network(network.initial(generator).to(x), x)
    for output in outputs.linked_by(SoftplusLink):
        # Where the noise is large, a second softplus does no harm.
        if own[:, output].min() < _UNBENT:
            _check_noise_can_vanish(likelihood, output, wild[..., output])
    for output in outputs.linked_by(IdentityLink):
        for side in (1, -1):
            _check_reaches(model, data, output, side, _floor(side * wild[..., output]))


def _floor(wild: Tensor) -> float:
    """The bound below one output, from its values under wild weights, (tries, rows)."""
    wild = wild.nan_to_num(math.inf, math.inf, -math.inf)
    least, runner_up = float(wild.min()), float(wild.kthvalue(3, 0).values.max())
    if runner_up - least < _SLACK * min(1.0, float(wild.max()) - least):
        return least  # several tries pile up there, at every row
    # A square or an absolute value only touches its bound.
    return 0.0 if least >= 0 and wild.max() > _WILD_SCALE + 2 * least else -math.inf


def _check_is_unsquashed(
    likelihood: BoundLikelihood, f: Tensor, what: str, is_softmax: bool
) -> None:
    if not len(f := f[~f.isnan()]):
        return
    nearer, further = sorted([abs(float(f.min())), abs(float(f.max()))])
    # A softmax ignores a shift, so log probabilities are logits too.
    if (is_bounded := further < 1 + _SLACK) or (nearer < _SLACK and not is_softmax):
        span = "stay between −1 and 1" if is_bounded else "never cross zero"
        raise InputError(
            f"The module's outputs {span} whatever its weights, but {likelihood!r} takes {what} "
            "and would squash them again. Remove the last Softmax, Sigmoid or other activation. "
            f"If it was trained with one, wrap it in a module that returns its {what}."
        )


def _check_noise_can_vanish(likelihood: BoundLikelihood, output: int, wild: Tensor) -> None:
    if (floor := _floor(wild)) > -_SLACK or max(-floor, -_floor(-wild)) < 1 + _SLACK:
        raise InputError(
            f"The module's output {output} stays above {round(floor, 2):g} whatever its weights, "
            f"but {likelihood!r} takes all the means and then all the s, and the noise's sd is "
            f"softplus(s). So it could never fall below {np.logaddexp(0, floor):.2g}. Remove that "
            "output's Softplus, exp or other activation. If it was trained with one, wrap it in a "
            f"module that turns its sd into {SD_AS_S}."
        )


def _check_reaches(model: BoundModel, data: Rows, output: int, side: int, floor: float) -> None:
    """For a bound on a target's mean: from below if `side` is 1, and mirrored if it is −1."""
    is_exact = data.cell_weights[:, output] > 0
    if data.censored is not None:
        is_exact &= data.censored[:, output] == 0
    if not (side * data.y[is_exact, output] < floor).any():
        return
    rows = data[is_exact.nonzero()[:: 1 + int(is_exact.sum()) // _MAX_ROWS, 0]]
    if not _has_mean_below(rows.x.flatten(1).cpu(), side * rows.y[:, output].cpu(), floor):
        return
    is_scaled = model.targets.scale[output] != 1 or model.targets.transforms
    raise InputError(
        f"The module's output {output} stays {'above' if side > 0 else 'below'} "
        f"{round(side * floor, 2) + 0:g} whatever its weights, but the target "
        f"{model.targets.names[output]!r} lies beyond that by more than its noise. Remove the last "
        "ReLU, Sigmoid or other activation, or "
        + ("leave out standardize and transform, which move y." if is_scaled else "rescale y.")
    )


def _has_mean_below(x: Tensor, y: Tensor, floor: float) -> bool:
    """Noise alone takes some targets past a bound. So half of the rows say where the mean is
    beyond it, and the other half test that."""
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import, and seldom needed

    # A copy of a row must not vouch for it.
    table = np.unique(torch.column_stack([x[:, :: 1 + x.shape[1] // _MAX_COLUMNS], y]), axis=0)
    if len(table) < 4:
        return False
    table = np.random.default_rng(0).permutation(table)
    forest = ExtraTreesRegressor(_TREES, min_samples_leaf=3, random_state=0)
    parts = []
    for seen, unseen in [(table[::2], table[1::2]), (table[1::2], table[::2])]:
        is_beyond = forest.fit(seen[:, :-1], seen[:, -1]).predict(unseen[:, :-1]) < floor
        parts.append(floor - unseen[is_beyond, -1])
    if len(excess := np.concatenate(parts)) < 5:
        return False
    error = excess.std(ddof=1) / math.sqrt(len(excess))
    return bool(excess.mean() > max(_STANDARD_ERRORS * error, _MIN_EXCESS * float(y.std())))
