"""How well a fit predicts rows that are left out, in terms that all fits of those rows share."""

from typing import NamedTuple

import numpy as np
import torch

from pbnn import _limits
from pbnn._data.clusters import sampled_rows, whole_parts
from pbnn._data.training import TrainingData
from pbnn._results import moments
from pbnn._results.approximation import Approximation
from pbnn._results.left_out import LeftOut, by_cluster, log_probs
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows

_MAX_ROWS = 4_000  # which tell apart fits that differ by about 0.01 nats a row
_DRAWS = 500  # more would hardly help, since importance weights converge so slowly
# Importance weights cannot reach beyond the draws, so they catch only the first order of the
# 1/(1 − h) by which a mean leverage h inflates the errors. The rest, −ln(1 − h) − h in its log, is
# put back. A network's hidden units have seen the row too, and on 32 real tables this multiple of
# it explained most of how far one member was flattered over another.
_MAX_LEVERAGE, _HIDDEN_OPTIMISM = 0.9, 1.5
_MAX_FALL = 2.0  # the most that one row adds to the deviance's estimate of the leverage
_LARGEST = 1e50  # an error that overflows counts as this


class LeftOutScores(NamedTuple):
    """At the same rows for every fit of a table, and for one unit of each row's weight."""

    log_density: np.ndarray  # (rows,), in the user's units
    # The mean less the target, (rows, targets), in the target's standard deviations; or for labels
    # each probability less its indicator. A bound has an error only if the mean falls short of it.
    error: np.ndarray
    # (rows,): how far the log density fell when the row was left out, or zero if that was exact.
    # The further it fell, the more an approximation understates the fall.
    doubt: np.ndarray
    weight: np.ndarray  # (rows,)


def left_out_scores(
    approximation: Approximation, training: TrainingData, data: Rows
) -> LeftOutScores:
    data, model, found = data.grouped(training), approximation.model, []
    rng = np.random.default_rng(0)
    chosen = sampled_rows(training.clusters, len(data), _MAX_ROWS, rng)
    size = max(1, _limits.CHUNK_VALUES // (2 * _DRAWS * model.network.width))
    parts = whole_parts(
        data[chosen].clusters, np.arange(len(chosen)), size, -(-len(chosen) // size)
    )
    for part in parts:
        left_out = LeftOut.of(approximation, data[chosen[part]], _DRAWS)
        fitted = model.likelihood.predictive_log_prob(left_out.fitted, left_out.rows)
        unit = left_out.rows.cell_weights.amax(1)
        found.append(
            (
                left_out.log_prob() / unit,
                fitted / unit,
                _means(model, left_out),
                _leverages(model, left_out),
            )
        )
    log_density, fitted_density, means, leverages = (
        torch.cat(one).numpy()[np.concatenate(parts).argsort()] for one in zip(*found, strict=True)
    )
    log_density = np.nan_to_num(log_density, nan=-np.inf, neginf=-np.inf)
    with np.errstate(invalid="ignore"):
        fall = np.nan_to_num(fitted_density - log_density, posinf=0.0).clip(min=0)

    cells, given = data[chosen].cell_weights.numpy(), training.qualifiers[chosen]
    weight = cells.max(1)
    jacobian = training.targets.log_jacobian(training.observed[chosen], given) / weight
    error = _errors(means, training, chosen) * np.sqrt(cells / weight[:, None])
    doubt = fall * (not approximation.has_exact_curvature)
    leverage = np.average(leverages, 0, weight).max().clip(0, _MAX_LEVERAGE)
    missed = -np.log1p(-leverage) - leverage  # for each target
    missed *= 1 if model.network.is_linear else _HIDDEN_OPTIMISM
    log_density = log_density + jacobian - missed * cells.sum(1) / weight
    return LeftOutScores(log_density, error * np.exp(missed), doubt, weight)


def _leverages(model: BoundModel, left_out: LeftOut) -> torch.Tensor:
    """Two estimates for each row's targets, or zeros unless the draws have importance weights.

    One is the mean's variance over the noise's, which a hurdle's zeros dilute. The other is the
    deviance's (Spiegelhalter et al. 2002), which a mixture's average outputs understate.
    """
    likelihood, rows, f, beta = (
        left_out.likelihood,
        left_out.rows,
        left_out.fitted.mean,
        left_out.fitted.beta,
    )
    # A level that is left out has a fresh effect, which is most of the variance and not flattered.
    if left_out.weights is None or (model.network.effects and rows.group is not None):
        return f.new_zeros(len(rows), 2)
    means, variances = likelihood.moments(f, beta, rows)
    share = means.var(0, correction=0).sum(-1) / variances.mean(0).sum(-1)
    at_centre = log_probs(likelihood, f.mean(0, True), beta.mean(0, True), rows)
    fall = 2 * (at_centre - log_probs(likelihood, f, beta, rows)).mean(0) / rows.cell_weights.sum(1)
    share, fall = by_cluster(torch.stack([share, fall]).nan_to_num(), rows)
    return torch.stack([share.clamp(max=1), fall.clamp(-_MAX_FALL, _MAX_FALL)], 1)


def _means(model: BoundModel, left_out: LeftOut) -> torch.Tensor:
    outputs, rows = left_out.outputs, left_out.rows
    if left_out.weights is not None:
        each = rows.x.new_empty(
            *left_out.weights.shape, len(model.targets.classes or model.targets.names)
        )
        for block in _limits.chunks(len(each), each[0].numel(), _limits.CACHED_VALUES):
            each[block], _ = model.likelihood.restored_moments(
                outputs.mean[block], outputs.beta[block], rows
            )
        return (left_out.weights[..., None] * each).sum(0)
    points = len(outputs[:1].points().f) * model.network.width
    return torch.cat(
        [
            moments.expected(model, outputs[chunk], rows[chunk])
            for chunk in _limits.chunks(len(rows), points)
        ]
    )


def _errors(means: np.ndarray, training: TrainingData, chosen: np.ndarray) -> np.ndarray:
    targets, observed = training.targets, training.observed[chosen]
    if targets.classes:  # in an order that every fit shares
        order = np.argsort([str(label) for label in targets.classes])
        return means[:, order] - (observed[:, None] == order)
    error = np.nan_to_num(means, nan=_LARGEST) - observed
    if (side := training.qualifiers.censored) is not None:
        error = np.where(side[chosen] * error > 0, 0.0, error)
    spreads = 1.0 if targets.has_labels else np.nanstd(training.observed, axis=0)
    return np.nan_to_num(error / np.where(spreads, spreads, 1.0)).clip(-_LARGEST, _LARGEST)
