"""The columns that a fit expects of a file, and those that qualified its own rows."""

import math
from typing import NamedTuple

import numpy as np

from pbnn._results.fitted import Fitted


class Schema(NamedTuple):
    """Each column's name, with its kind as `Table.typed` takes it."""

    inputs: dict[str, str]
    targets: dict[str, str]
    by_name: bool
    width: int  # the number of input columns, for a file that is read by position
    left_out: dict[str, str]  # columns that the fit did not use, but an update might
    qualifiers: dict[str, list[str]]  # the columns that the command line gave for each
    values_per_row: int  # of a row's features and classes


def schema_of(posterior: Fitted, for_update: bool = False) -> Schema:
    """`left_out` and `qualifiers` need the fit's rows, so they are filled only for an update."""
    inputs, targets = posterior._outline.inputs, posterior._outline.targets
    left_out, qualifiers = {}, {}
    if for_update and (source := posterior._training.source) is not None:
        qualifiers = source.given
        if source.X is not None:
            unused = source.X.drop(columns=inputs.names)
            left_out = {name: "category" * bool(one.notna().any()) for name, one in unused.items()}
    return Schema(
        {column.name: column.kind for column in inputs.needed},
        dict.fromkeys(targets.names, "category" if targets.has_labels else "number"),
        inputs.by_name,
        len(inputs.columns) or inputs.shape[0],
        left_out,
        qualifiers,
        math.prod(inputs.shape) + len(targets.classes),
    )


def qualifier_columns(posterior: Fitted) -> dict[str, list[str]]:
    """Each qualifier that the fit was given, with its columns if those were a file's."""
    source = posterior._training.source
    return {} if source is None else source.given


def training_qualifiers(posterior: Fitted) -> dict[str, np.ndarray]:
    """The weights, known errors and censoring of `training_data`, where it has any."""
    return posterior._training.qualifiers.arrays()
