"""The columns of `Predictive.to_frame`, from the points of all the members."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pbnn._data import TargetEncoder
from pbnn._data.outline import Outline
from pbnn._results.onnx_export import gaps, likelihoods
from pbnn._results.onnx_export.distributions import Distribution
from pbnn._results.onnx_export.graph import Value, concatenate, stack
from pbnn._results.onnx_export.networks import ChosenDraws, Tangent
from pbnn._results.onnx_export.special import entropy
from pbnn.models.bound import BoundModel

Member = ChosenDraws | Tangent

NUMBERS = "mean", "std", "epistemic_std", "lower", "upper"  # of each target that is one

_PARTS, _ROUNDS = 16, 4  # a quantile's bracket is cut into so many parts, so many times
_LEAST = 1e-12  # of the bracket's top, below which an amount is not told from zero


def columns(
    table: Value, outline: Outline, donors: np.ndarray, members: Sequence[Member], level: float
) -> list[Value]:
    """Rows are taken one at a time, so memory is flat, and only a row with a gap pays for it."""
    targets = outline.targets
    groups = _by_likelihood(members)
    shares = [np.concatenate([one.shares for one in group]) for group in groups]
    pool = _Pool(shares, level, targets.kind == "count")
    summarise = pool.classes if targets.has_labels else pool.numbers

    def of_row(row: Value) -> Value:
        completed = gaps.completions(row, outline, donors)
        each = (_predictions(group, row, completed) for group in groups)
        return concatenate([summarise(own) for own in zip(*each, strict=True)], 0)

    if targets.has_labels:
        width = sum(len(one) + 2 for one in targets.binary_labels or [targets.classes])
        return _with_labels(table.graph.each_row(of_row, table, width), targets)
    found = table.graph.each_row(of_row, table, width := len(NUMBERS) * len(targets.names))
    return [found.take(at, 1) for at in range(width)]


def _by_likelihood(members: Sequence[Member]) -> list[list[Member]]:
    """Members that read their outputs alike share those nodes, whose number sets a row's time."""
    groups: dict[Any, list[Member]] = {}
    for one in members:
        model = one.part.approximation.model
        spec = model.likelihood.kernel()
        assert spec is not None
        kind = spec._replace(constants=tuple(spec.constants)), model.likelihood.targets
        groups.setdefault((*kind, len(one.beta), *_size_columns(model)), []).append(one)
    return list(groups.values())


def _size_columns(model: BoundModel) -> list[int]:
    """The place of the exposure or the trials, if there is one."""
    return [at for at, column in enumerate(model.inputs.needed) if column.role]


def _predictions(group: Sequence[Member], row: Value, completed: Value) -> list[Any]:
    """For each target, the probabilities or the distribution at all the group's points."""
    model, order = group[0].part.approximation.model, group[0].part.order
    f = concatenate([one.outputs(completed) for one in group], 2)
    beta = np.hstack([one.beta for one in group])
    if model.likelihood.targets.has_labels:
        probs = likelihoods.probabilities(model.likelihood, f, beta)
        return [one if isinstance(order, slice) else one.take(order) for one in probs]
    size = next(map(row.take, _size_columns(model)), None)
    return likelihoods.distributions(model.likelihood, f, beta, size)


class _Pool:
    """Its methods take one target's part from each group, and give that target's figures."""

    def __init__(self, shares: Sequence[np.ndarray], level: float, are_counts: bool) -> None:
        self._shares, self._tail, self._are_counts = shares, (1 - level) / 2, are_counts

    def _average(self, each: Sequence[Value]) -> Value:
        """Over the completions and the points, which are the last two axes."""
        terms = [one.weighted_sum(shares) for one, shares in zip(each, self._shares, strict=True)]
        return sum(terms[1:], terms[0]).mean(-1)

    def classes(self, each: Sequence[Value]) -> Value:
        """The probabilities, their entropy and the mutual information."""
        total = entropy(probs := self._average(each))
        information = (total - self._average([entropy(one) for one in each])).at_least(0)
        return concatenate([probs, stack([total, information])], 0)

    def numbers(self, each: Sequence[Distribution]) -> Value:
        mean = self._average([one.mean for one in each])
        epistemic = self._average([(one.mean - mean) * (one.mean - mean) for one in each])
        std = (epistemic + self._average([one.variance for one in each])).sqrt()
        return concatenate([stack([mean, std, epistemic.sqrt()]), self._ends(each, mean, std)], 0)

    def _ends(self, each: Sequence[Distribution], mean: Value, std: Value) -> Value:
        """The least values at which the pool reaches each level. Cantelli's bounds bracket them."""
        reach = std * np.full((2, 1), 1 / math.sqrt(self._tail))
        lowest, highest = min(one.lowest for one in each), max(one.highest for one in each)
        low, high = (mean - reach).at_least(lowest), (mean + reach).at_most(highest)

        def at_depth(depth: Value) -> Value:
            """From `high` at 0 to `low` at 1. A skewed amount needs steps in its logarithm."""
            if lowest < 0:
                return high - (high - low) * depth
            share = (_LEAST + (1 - _LEAST) * low / high.at_least(1e-300)).log()
            return (high * (((share * depth).exp() - _LEAST) / (1 - _LEAST))).at_least(0)

        depth = high.like(np.zeros((2, 1)))
        for step in (1 / _PARTS) ** np.arange(1, _ROUNDS + 1):
            grid = at_depth(depth + step * np.arange(1, _PARTS + 1)).reshape(-1, 1, 1)
            below = self._average([one.cdf(grid) for one in each]).reshape(2, _PARTS)
            is_past = below >= [[self._tail], [1 - self._tail]]
            depth += step * is_past.astype(float).sum(1, keepdims=True)
        found = at_depth(depth).where(depth > 0, high).reshape(2)
        return found.floor() if self._are_counts else found


def _with_labels(found: Value, targets: TargetEncoder) -> list[Value]:
    """A target of yes or no, among several, shows only its second probability."""
    shown, start = [], 0
    for classes in targets.binary_labels or [targets.classes]:
        labels, own = np.array(classes), start + np.arange(len(classes) + 2)
        if labels.dtype.kind not in "biuf":
            labels = np.array([str(one) for one in classes], object)
        likeliest = found.take(own[:-2], 1).argmax(1)
        shown.append(found.graph.constant(labels, labels.dtype).take(likeliest))
        shown += [found.take(at, 1) for at in own[bool(targets.binary_labels) :]]
        start += len(own)
    return shown
