"""Each target beside simulations of it, from predictions that leave its own row out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from pbnn._data.clusters import numbers_of, sampled_rows
from pbnn._data.training import TrainingData
from pbnn._results.approximation import Approximation
from pbnn._results.checking import tuning
from pbnn._results.left_out import LeftOut, own_shares
from pbnn.models.network import Network
from pbnn.models.rows import Rows

_LARGEST = 1e100  # a simulation that overflows counts as this, whose square is still a float


@dataclass(frozen=True, eq=False, kw_only=True)
class Replicates:
    """One target, at the rows that have it. A censored one is completed by a simulation."""

    name: str
    observed: np.ndarray  # (rows,), in the user's units; for labels, ranks as `_ranked` gives them
    simulated: np.ndarray  # (replicates, rows), likewise
    step: float  # the least gap between two values, to which they may have been rounded
    weight: np.ndarray  # (rows,), adding up to one
    own_share: np.ndarray  # of each row's weight, the part that is left out
    x: np.ndarray
    values: np.ndarray  # (rows, 1) in the model's units, or for labels an indicator of each
    means: np.ndarray  # of those, as predicted
    table_mean: float  # over all the training rows, with any bounds as they were given
    labels: tuple[object, ...] = ()
    clusters: np.ndarray | None = None  # whose rows were left out together, and may err together

    def error_of_mean(self, deviations: np.ndarray) -> float:
        """The standard error of a weighted mean, from each row's deviation."""
        terms = self.weight * deviations
        if self.clusters is not None:
            terms = np.bincount(numbers_of(self.clusters), terms)
        return float(np.linalg.norm(terms))

    @cached_property
    def rows(self) -> int:
        """As many independent, equally weighted ones as would be as precise (Kish 1965)."""
        design_effect = 1.0
        if self.clusters is not None:
            places = np.sign(self.observed - self.simulated).mean(0)
            places -= self.weight @ places
            alone = np.linalg.norm(self.weight * places) or 1.0
            design_effect = max(1.0, (self.error_of_mean(places) / alone) ** 2)
        return round(1 / (self.weight @ self.weight) / design_effect)


class Simulations(NamedTuple):
    """Of all the targets at some rows: (replicates, rows, targets or classes) each."""

    y: np.ndarray  # in the model's units, or the positions of labels
    restored: np.ndarray  # in the user's units, or those positions again
    predicted: np.ndarray  # what the means average: values like y, or for labels probabilities


def replicates(
    approximation: Approximation, training: TrainingData, data: Rows, rng: np.random.Generator
) -> Iterator[Replicates]:
    """Of each target that varies, at a random sample of the rows if they are many."""
    chosen = chosen_rows([approximation.model.network], training, rng)
    found = simulations(approximation, data.grouped(training)[chosen], rng)
    return by_target(found, training, data, chosen)


def chosen_rows(
    networks: Iterable[Network], training: TrainingData, rng: np.random.Generator
) -> np.ndarray:
    size = min(map(_affordable_rows, networks))
    return sampled_rows(training.clusters, len(training.rows), size, rng)


def simulations(approximation: Approximation, rows: Rows, rng: np.random.Generator) -> Simulations:
    likelihood, targets = approximation.model.likelihood, approximation.model.targets
    left_out = LeftOut.of(approximation, rows, tuning.REPLICATES)
    f, beta, _ = left_out.draw(tuning.REPLICATES, rng)
    y = _bounded(likelihood.simulate(f, beta, rows, rng).reshape(len(f), len(rows), -1))
    # The means take no first-order step, whose excess would pass for errors beyond a baseline's.
    unstepped = f if left_out.step is None else f + left_out.step
    if targets.has_labels:  # the first draw orders the classes
        probs = likelihood.moments(torch.cat([f[:1], unstepped[1:]]), beta, rows)[0].numpy()
        return Simulations(y, y, probs)
    predicted = y
    if left_out.step is not None:
        some = slice(tuning.REPLICATES // 4)
        predicted = _bounded(likelihood.simulate(unstepped[some], beta[some], rows, rng))
    return Simulations(y, _bounded(targets.restore(y)), np.resize(predicted, y.shape))


def by_target(
    found: Simulations, training: TrainingData, data: Rows, chosen: np.ndarray
) -> Iterator[Replicates]:
    targets, rows, all_weights = (
        training.targets,
        data.grouped(training)[chosen],
        data.cell_weights.numpy(),
    )
    table = np.nan_to_num(training.observed).reshape(all_weights.shape)
    weights, recorded = all_weights[chosen], table[chosen]
    values, observed = rows.y.numpy().reshape(weights.shape), recorded
    if rows.censored is not None:
        values = _completed(values, rows.censored.numpy(), found.y)
        observed = np.where(values == rows.y.numpy(), recorded, _bounded(targets.restore(values)))
    simulated, probs, means = found.restored, found.predicted, found.predicted.mean(0)

    for at, name in enumerate(targets.names):
        kept = weights[:, at] > 0
        if len(distinct := np.unique(recorded[kept, at])) < 2:
            continue
        target = Replicates(
            name=name,
            observed=observed[kept, at],
            simulated=simulated[:, kept, at],
            step=np.diff(distinct).min(),
            weight=weights[kept, at] / weights[kept, at].sum(),
            own_share=own_shares(rows).numpy()[kept],
            x=training.inputs.without_groups(rows.x.numpy()).reshape(len(rows), -1)[kept],
            values=values[kept, at, None],
            means=means[kept, at, None],
            table_mean=np.average(table[:, at], weights=all_weights[:, at]),
            clusters=rows[kept].clusters,
        )
        if targets.binary_labels:
            yes = probs[:, kept, at]
            target = _ranked(target, targets.binary_labels[at], np.stack([1 - yes, yes], -1))
        yield _ranked(target, targets.classes, probs[:, kept]) if targets.classes else target


def _affordable_rows(network: Network) -> int:
    by_memory = tuning.MAX_VALUES / tuning.REPLICATES / network.width
    by_work = tuning.MAX_WORK / tuning.REPLICATES / max(network.shared_size, network.values_per_row)
    return int(min(tuning.MAX_ROWS, by_memory, max(tuning.MIN_ROWS, by_work)))


def _bounded(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(float), nan=_LARGEST).clip(-_LARGEST, _LARGEST)


def _completed(y: np.ndarray, side: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """Each bound becomes a simulation that lies past it (Gelman et al. 2005), if any does."""
    is_past = side * (simulated - y) > 0
    first = np.take_along_axis(simulated, is_past.argmax(0)[None], 0)[0]
    return np.where(is_past.any(0), first, y)


def _ranked(target: Replicates, labels: tuple[object, ...], probs: np.ndarray) -> Replicates:
    """With each row's classes numbered from the likeliest down, under one draw.

    Not under the mean, since of classes that tie, a row's own comes last once it is left out.
    """
    ranks = (-probs[0]).argsort(1).argsort(1).T
    both = np.take_along_axis(ranks, np.vstack([target.observed, target.simulated]).astype(int), 0)
    return replace(
        target,
        observed=both[0],
        simulated=both[1:],
        step=1.0,
        values=(target.values == np.arange(len(labels))).astype(float),
        means=probs.mean(0),
        labels=labels,
    )
