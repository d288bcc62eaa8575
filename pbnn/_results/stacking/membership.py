"""Which fits can be stacked: those of the same rows, whose densities mean the same thing."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch.utils._pytree import tree_leaves

from pbnn._data import TargetEncoder
from pbnn._data.new_rows import NewRows
from pbnn._data.training import TrainingData
from pbnn._errors import InputError, listing
from pbnn.models.likelihoods.bound import BoundLikelihood

_ROUNDING = 1e-11  # of a column's largest value, which an encoder and its inverse may lose
_KINDS = {"real": "densities", "count": "counts", "class": "classes", "binary": "yes or no"}


class Candidate(NamedTuple):
    """What decides whether a fit can be a member. It is known before the fit is."""

    training: TrainingData
    likelihood: BoundLikelihood


def check_members(candidates: Mapping[str, Candidate]) -> None:
    """The keys are what a message calls them."""
    (first, one), *others = candidates.items()
    for name, other in others:
        pair = f"Members {first} and {name}"
        kinds = one.training.targets.kind, other.training.targets.kind
        if kinds[0] != kinds[1]:
            raise InputError(
                f"{pair} cannot be stacked: {one.likelihood!r} predicts {_KINDS[kinds[0]]} and "
                f"{other.likelihood!r} {_KINDS[kinds[1]]}, whose scores are on different scales. "
                "Use likelihoods of one kind."
            )
        if difference := _difference(one.training, other.training):
            raise InputError(
                f"{pair} were fitted to different rows: {difference}. A stack needs the same X, "
                "y and qualifiers in the same order."
            )
        _check_atoms(pair, one, other)


def _check_atoms(pair: str, one: Candidate, other: Candidate) -> None:
    training = one.training
    if training.targets.kind != "real":
        return
    exact = training.observed[training.qualifiers.is_exact(training.observed)]
    for has, lacks in ((one.likelihood, other.likelihood), (other.likelihood, one.likelihood)):
        for atom in has.atoms:
            if atom not in lacks.atoms and (exact == atom).any():
                raise InputError(
                    f"{pair} cannot be stacked: some targets are exactly {atom:g}, to which "
                    f"{has!r} gives a probability and {lacks!r} a density, so their scores are on "
                    "different scales. Use likelihoods of one kind."
                )


def _is_close(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row."""
    one, other = (part.reshape(len(part), -1).astype(float) for part in (one, other))
    size = np.nan_to_num(np.abs(one)).max(initial=0.0)
    return np.asarray(np.isclose(one, other, 0, _ROUNDING * size, equal_nan=True).all(1))


def _layout(targets: TargetEncoder) -> tuple[object, ...]:
    names = targets.names if len(targets.names) > 1 else ()  # one target needs no name
    return names, set(targets.classes), targets.binary_labels, targets.units


def _difference(one: TrainingData, other: TrainingData) -> str | None:
    if len(one.rows) != len(other.rows):
        return f"one has {len(one.rows):,} and the other {len(other.rows):,}"
    if _layout(one.targets) != _layout(other.targets):
        return "they have different targets or classes"
    if one.inputs.names != other.inputs.names:
        return f"one reads {listing(one.inputs.names)} and the other {listing(other.inputs.names)}"
    for own, theirs in zip(one.inputs.needed, other.inputs.needed, strict=True):
        if type(own) is not type(theirs):
            return f"only one has a random effect of {own.name!r}, and leaves its levels out whole"
        if (own.kind, own.levels, own.unit) != (theirs.kind, theirs.levels, theirs.unit):
            return f"column {own.name!r} differs in its type, levels or unit"
    first, second = _values(one, one.targets), _values(other, one.targets)
    for name in first | second:
        if name not in first or name not in second:
            return f"only one has {name}"
        if first[name].shape != second[name].shape:
            return f"{name} differs in its shape"
        if not (is_same := _is_close(first[name], second[name])).all():
            return f"{name} differs, first in row {one.rows[is_same.argmin()]}"
    return None


def _values(training: TrainingData, targets: TargetEncoder) -> dict[str, np.ndarray]:
    """Apart from any encoder, and with the classes numbered as in `targets`."""
    observed, found = training.observed, training.qualifiers.arrays()
    if targets.classes:
        positions = np.array([targets.classes.index(one) for one in training.targets.classes])
        observed = positions[observed.astype(int)]
    if "sample_weight" in found:  # a likelihood may scale relative weights as it needs
        found["sample_weight"] = found["sample_weight"] / found["sample_weight"].max()
    if training.inputs.columns:
        inputs = {f"column {name!r}": one for name, one in NewRows.of(training).cells().items()}
    else:
        tensors = enumerate(tree_leaves(training.decoded()[0]))
        inputs = {f"tensor {at} of X" if at else "X": np.asarray(one) for at, one in tensors}
    return {"y": observed} | inputs | found
