"""How far the groups of each random effect differ, in the units of the prediction."""

import numpy as np
import pandas as pd
import torch

from pbnn import _checks, _limits
from pbnn._data.groups import NO_GROUP
from pbnn._data.outline import Outline
from pbnn._errors import InputError
from pbnn._results.draws import Draws
from pbnn._results.parts import Part, allotted
from pbnn._results.pooled_mean import by_output
from pbnn.models.quadrature import normal_points
from pbnn.models.rows import Rows

_DRAWS, _ROWS, _LEVELS = 1_000, 32, 64


def group_spread(parts: list[Part], outline: Outline, level: float) -> pd.DataFrame:
    tail = (1 - _checks.between("level", level, 0.0, 1.0)) / 2
    names = [column.name for column in outline.inputs.groups]
    if not names:
        raise InputError("This fit has no random_effects, so no spread between groups.")
    draws = np.concatenate([_draws(part, count, names) for part, count in allotted(parts, _DRAWS)])
    found = np.stack([draws.mean(0), *np.quantile(draws, [tail, 1 - tail], axis=0)], -1)
    if any(map(_picks_spread, parts)):
        found[..., 1:] = np.nan
    return by_output(found, pd.Index(names), ["mean", "lower", "upper"], outline.targets)


def _picks_spread(part: Part) -> bool:
    """Whether it chose one value of a learnt spread, and so cannot say how sure that is."""
    model, prior = part.approximation.model, part.approximation.model.prior
    is_learnt = prior.precisions.learned[prior.group[model.network.shared_size :]].any()
    return bool(is_learnt) and not isinstance(part.approximation, Draws)


def _draws(part: Part, count: int, names: list[str]) -> np.ndarray:
    """(draws, columns, outputs). Each level has the same rows, with no effect but its own."""
    model, rows = part.approximation.model, _typical_rows(part)
    sample = part.approximation.sample(count, torch.Generator().manual_seed(0))
    f, spreads = sample.functions(rows.x), model.new_levels(sample.alpha).spreads
    own, found = [column.name for column in model.inputs.groups], []
    for at in map(own.index, names):
        effect, each = model.network.effects[at], []
        z = effect.added(f.new_zeros(f.shape[-1]), normal_points(len(effect.outputs), _LEVELS))
        for some in _limits.chunks(count, _LEVELS * f[0].numel(), _limits.CACHED_VALUES):
            shifted = f[some, None] + (spreads[some, None, at] * z)[:, :, None]
            beta = sample.beta[some, None].repeat_interleave(_LEVELS, 0)
            means, _ = model.likelihood.restored_moments(shifted.flatten(0, 1), beta, rows)
            each.append(means.mean(1).unflatten(0, (-1, _LEVELS)).std(1, correction=0))
        found.append(torch.cat(each).numpy()[:, part.order])
    return np.stack(found, 1)


def _typical_rows(part: Part) -> Rows:
    """Made-up ones, so that a saved fit needs none. Counts are for one unit of their size."""
    inputs, features = part.outline.inputs, part.outline.donors[:_ROWS].copy()
    features[:, -len(inputs.groups) :] = NO_GROUP
    return Rows.at(features, {one.role: np.ones((_ROWS, 1)) for one in inputs.needed if one.role})
