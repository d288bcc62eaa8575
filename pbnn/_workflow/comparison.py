"""Fits side by side."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special

from pbnn._data.frames import computed
from pbnn._data.new_rows import NewRows
from pbnn._data.training import TrainingData
from pbnn._errors import InputError, counted
from pbnn._isolation import CPU, torch_defaults
from pbnn._results import Predictive, arviz_bridge, export
from pbnn._results.fitted import Fitted
from pbnn._results.method import Method
from pbnn._results.parts import Part, heaviest
from pbnn._results.scores import RowScores, area_under_curve, average, summarise
from pbnn._results.scoring import row_scores
from pbnn._workflow import baselines
from pbnn._workflow.folds import Evaluation, fit_folds, held_out, scored
from pbnn._workflow.splits import split_rows
from pbnn.models import BNN

# A network beats a baseline if its mean log-likelihood leads by both of these.
_MIN_STANDARD_ERRORS, _MIN_LEAD = 2, 0.01

# PSIS-LOO (Vehtari et al. 2024)
_MIN_DRAWS = 100  # with fewer, the tail of the weights is too short to fit
_MAX_K = 0.7  # the largest Pareto k that can be trusted; it is lower for few draws
_MAX_BAD_K = 0.05  # the share of rows past that, from which K-fold is advised
_ESS_ROWS = 50  # enough for a median effective sample size
_MIN_RELATIVE_ESS = 0.01  # so that stuck chains still get an estimate


def compare(
    posteriors: Mapping[str, Fitted],
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    censored: Any = None,
) -> pd.DataFrame:
    """One row a fit, best first: scores on held-out X and y, or without them PSIS-LOO.

    `log_likelihood` is a mean over rows, `diff` is its distance from the best fit's, and
    `diff_se` is the standard error of that distance, paired row by row. If a sampler's fit is
    among them, `mean_gap` and `spread_ratio` show how far each prediction lies from its one:
    the distance between the means in its standard deviations, and the median ratio of the spreads.
    Classes also get `auc`. Under PSIS-LOO, `bad_pareto_k` is the share of rows whose estimate is
    unreliable, and `note` says when to use folds instead.

    `sample_weight` and `censored` are those of the held-out rows, as in `Predictive.score`.

    A fit that calls a row impossible has a log-likelihood of minus infinity, and a column
    `impossible` then counts such rows.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(200)
        >>> models = {"line": pbnn.BNN(pbnn.MLP(())), "network": pbnn.BNN()}
        >>> fits = {
        ...     name: pbnn.fit(model, X[:100], y[:100], pbnn.GPLimit())
        ...     for name, model in models.items()
        ... }
        >>> pbnn.compare(fits, X[100:], y[100:]).index.tolist()
        ['network', 'line']
    """
    _check_comparable(posteriors)
    if (X is None) != (y is None):
        raise InputError("Give both X and y for held-out scores, or neither for PSIS-LOO.")
    given = {"sample_weight": sample_weight, "censored": censored}
    if X is None:
        for name in (name for name, value in given.items() if value is not None):
            raise InputError(f"{name} is for held-out X and y. PSIS-LOO takes the fits' own.")
        return _leave_one_out(posteriors)
    entries, X = {}, computed(X)
    for name, posterior in posteriors.items():
        predictive = posterior.predict(X)
        entries[name] = _evaluation(posterior, predictive, row_scores(predictive, y, **given))
    return tabulate(entries)


def compare_by_folds(
    model: BNN,
    X: Any,
    y: Any,
    methods: Mapping[str, Method],
    folds: int,
    seed: int,
    groups: Any = None,
    **given: Any,
) -> tuple[pd.DataFrame, str | None]:
    """The table of `compare` with the baselines in it, and a sentence if they are not beaten.

    Each row is scored by the fit that left its fold out.
    """
    data, entries = model._encode(X, y, **given), {}
    splits = split_rows(data, y, folds, groups, seed)
    for name, method in methods.items():
        entries[name] = Evaluation.joined(fit_folds(model, data, method, splits, seed, "auto", CPU))
    for name in baselines.BASELINES:
        each = (baselines.predict(name, model, *held_out(model, data, one)) for one in splits)
        entries[name] = Evaluation.joined(
            [scored(found, data, split) for found, split in zip(each, splits, strict=True)]
        )
    return tabulate(entries), _shortfall(entries)


def beside_baselines(
    posterior: Fitted, X: Any, y: Any, **given: Any
) -> tuple[pd.DataFrame, str | None]:
    """As `compare_by_folds`, for one fit on these rows. The table calls it "network"."""
    main, rows = heaviest(posterior._parts), posterior._read(X)
    each = {"network": posterior._predictive(rows)}
    each |= {
        name: baselines.predict(name, main.model, main.training, rows.as_read_by(main.outline))
        for name in baselines.BASELINES
    }
    entries = {
        name: Evaluation(row_scores(found, y, **given), found._mean_and_std())
        for name, found in each.items()
    }
    return tabulate(entries).loc[list(entries)], _shortfall(entries)


def _shortfall(entries: Mapping[str, Evaluation]) -> str | None:
    """Plain words, if the best network rules rows out or is not clearly ahead of a baseline."""
    network = next(name for name in _best_first(entries) if name not in baselines.BASELINES)
    best, weight = (entries[network].scores[part] for part in ("log_likelihood", "weight"))
    sentences, rows = [], "these rows"
    if impossible := int(np.isneginf(best).sum()):
        rows = "the other rows"
        sentences.append(
            f"The network calls {counted(impossible, 'row')} impossible, so its log-likelihood is "
            "minus infinity."
        )
    for name, what in {"constant": "a constant", "linear": "a linear model"}.items():
        lead, error = _difference(best, entries[name].scores["log_likelihood"], weight)
        if math.isfinite(lead) and lead <= max(_MIN_STANDARD_ERRORS * error, _MIN_LEAD):
            sentences.append(
                f"The network is not clearly better than {what} on {rows}: its log-likelihood "
                f"differs by {lead:+.3f} a row, with a standard error of {error:.3f}."
            )
            break
    return " ".join(sentences) or None


def _check_comparable(posteriors: Any) -> None:
    is_mapping = isinstance(posteriors, Mapping) and len(posteriors) > 0
    if not is_mapping or not all(isinstance(one, Fitted) for one in posteriors.values()):
        raise InputError('compare takes fits by name, as in {"laplace": posterior, ...}.')
    first, *others = posteriors
    expected = posteriors[first]._outline.targets
    for name in others:
        targets = posteriors[name]._outline.targets
        if (set(targets.classes), len(targets.names)) != (
            set(expected.classes),
            len(expected.names),
        ):
            raise InputError(f"{first!r} and {name!r} predict different targets or classes.")


def _evaluation(posterior: Fitted, predictive: Predictive, scores: RowScores) -> Evaluation:
    verdict = posterior._diagnostics.verdict
    return Evaluation(scores, predictive._mean_and_std(), verdict, posterior._has_chains)


def _standard_error(values: np.ndarray, weight: np.ndarray) -> float:
    """The standard error of the weighted mean, over the rows that have a value."""
    if np.isinf(values).any():
        return np.nan
    errors = np.nan_to_num(weight * (values - average(values, weight)))
    rows, total = np.sum(~np.isnan(values)), weight @ ~np.isnan(values)
    return math.sqrt(errors @ errors * rows / max(1, rows - 1)) / total if total else np.nan


def _difference(own: np.ndarray, other: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The mean lead and its error. A row that both call impossible does not tell them apart."""
    with np.errstate(invalid="ignore"):
        leads = own - other
    if np.isneginf(leads).any():
        return -np.inf, np.nan
    return average(leads, weight), _standard_error(leads, weight)


def _best_first(entries: Mapping[str, Evaluation]) -> list[str]:
    """By the weight of the rows that each calls impossible, and then by its mean on the others."""

    def loss(name: str) -> tuple[float, float]:
        own, weight = (entries[name].scores[part] for part in ("log_likelihood", "weight"))
        is_impossible = np.isneginf(own)
        mean = average(np.where(is_impossible, np.nan, own), weight)
        return float(weight @ is_impossible), -mean

    return sorted(entries, key=loss)


def tabulate(entries: Mapping[str, Evaluation]) -> pd.DataFrame:
    log_probs = {name: entry.scores["log_likelihood"] for name, entry in entries.items()}
    order = _best_first(entries)
    best, weight = log_probs[order[0]], entries[order[0]].scores["weight"]
    has_impossible = np.isneginf(list(log_probs.values())).any()
    samplers = [entries[name] for name in order if entries[name].has_chains]
    reference = min(samplers, key=lambda entry: entry.verdict == "failed", default=None)
    rows = []
    for name in order:
        entry, own = entries[name], log_probs[name]
        row: dict[str, Any] = {
            "log_likelihood": average(own, weight),
            "se": _standard_error(own, weight),
        }
        row["diff"], row["diff_se"] = _difference(own, best, weight)
        if has_impossible:
            row["impossible"] = int(np.isneginf(own).sum())
        row |= {key: value for key, value in summarise(entry.scores).items() if key not in row}
        if "truth" in entry.scores:
            row["auc"] = area_under_curve(entry.scores)
        if reference is not None and len(entries) > 1:
            (centre, spread), (true_centre, true_spread) = entry.moments, reference.moments
            row["mean_gap"] = math.sqrt(
                np.square(centre - true_centre).mean() / np.square(true_spread).mean()
            )
            row["spread_ratio"] = float(np.median(spread / np.maximum(true_spread, 1e-300)))
        rows.append(row | {"verdict": entry.verdict})
    return pd.DataFrame(rows, index=pd.Index(order, name="fit"))


def _have_same_targets(one: TrainingData, other: TrainingData) -> bool:
    def parts(data: TrainingData) -> list[Any]:
        given = data.qualifiers
        extras = [0 if part is None else part for part in (given.sample_weight, given.censored)]
        values = data.observed
        if data.targets.classes:  # whose positions differ between an ordinal fit and another
            values = np.unique(data.targets.restore(values).astype(str), return_inverse=True)[1]
        return [values, *extras]

    pairs = zip(parts(one), parts(other), strict=True)
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


@torch_defaults()
@torch.no_grad()
def _leave_one_out(posteriors: Mapping[str, Fitted]) -> pd.DataFrame:
    first = next(iter(posteriors))
    for name, posterior in posteriors.items():
        if not _have_same_targets(posterior._training, posteriors[first]._training):
            raise InputError(
                f"{first!r} and {name!r} were fitted to different rows, so PSIS-LOO cannot "
                "compare them. Give held-out X and y."
            )
        draws = (math.prod(part.approximation.export_shape(None)) for part in posterior._parts)
        if min(draws) < _MIN_DRAWS:
            raise InputError(f"{name!r} has fewer than the {_MIN_DRAWS} draws that PSIS-LOO needs.")
    entries, bad_k, notes = {}, {}, {}
    for name, posterior in posteriors.items():
        training, (log_probs, is_bad) = posterior._training, psis_loo(posterior)
        predictive = posterior._predictive(NewRows.of(training))
        weight = _row_weights(training)
        scores = {"weight": weight, "log_likelihood": log_probs / weight}
        entries[name], bad_k[name] = _evaluation(posterior, predictive, scores), is_bad.mean()
        remarks = [] if posterior._has_chains else ["approximate posterior: LOO is optimistic"]
        if len(posterior._parts) > 1:
            remarks.append("weighed on these rows: a little optimistic")
        if bad_k[name] > _MAX_BAD_K:
            remarks.append("bad Pareto k: use K-fold (cross_validate)")
        notes[name] = "; ".join(remarks)
    table = tabulate(entries)
    table.insert(4, "bad_pareto_k", pd.Series(bad_k))
    return table.assign(note=pd.Series(notes))


def _row_weights(training: TrainingData) -> np.ndarray:
    weights = training.qualifiers.row_weights(training.observed)
    return np.ones(len(training.rows)) if weights is None else weights


def psis_loo(posterior: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Each training row's log density if it were left out, and whether that is unreliable.

    In a stack it is, if most of the density comes from members in which it is.
    """
    parts = posterior._parts
    log_probs, is_bad = map(np.array, zip(*map(_psis_loo, parts), strict=True))
    each = log_probs / [_row_weights(part.training) for part in parts]
    each += np.log([part.weight for part in parts])[:, None]
    pooled = special.logsumexp(each, axis=0)
    share = special.logsumexp(np.where(is_bad, each, -np.inf), axis=0)
    return pooled * _row_weights(posterior._training), ~(share < pooled - math.log(2))


def _psis_loo(part: Part) -> tuple[np.ndarray, np.ndarray]:
    sample, _, log_likelihood = export.at_training_rows(
        part.approximation, part.training, None, "Give held-out X and y."
    )
    draws, rows = log_likelihood.shape
    by_chain, relative_ess = log_likelihood.reshape(sample.chains, -1, rows), 1.0
    if part.approximation.has_chains:
        some_rows = by_chain[..., :: max(1, rows // _ESS_ROWS)]
        ess = np.nan_to_num(arviz_bridge.mixing(some_rows).bulk_ess, nan=1.0)
        relative_ess = float(np.clip(np.median(ess) / draws, _MIN_RELATIVE_ESS, 1.0))
    found = arviz_bridge.leave_one_out(by_chain, relative_ess)
    return found.log_prob, ~(found.pareto_k <= min(_MAX_K, 1 - 1 / math.log10(draws)))
