"""Training data: the rows that count, encoded."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pbnn._data import blurring, roles
from pbnn._data.bins import Binning
from pbnn._data.bundles import Bundle, BundleEncoder
from pbnn._data.cases import Cases, Weighting, require_every_target
from pbnn._data.clusters import find_clusters
from pbnn._data.copula import Copula
from pbnn._data.coverage import Coverage
from pbnn._data.frames import as_frame, dimensions, is_labelled
from pbnn._data.groups import group_columns
from pbnn._data.inputs import InputEncoder, Scaling
from pbnn._data.outline import Outline, StoredOutline, TargetSizes
from pbnn._data.qualifiers import NONE, Qualifiers, columns_of
from pbnn._data.source import Source
from pbnn._data.summaries import is_wild
from pbnn._data.targets import TargetEncoder, TargetSettings
from pbnn._errors import InputError, counted, warn

_MAX_NAMED_CELLS = 6


class InputSettings(NamedTuple):
    """How a model wants its inputs."""

    scaling: Scaling
    has_seasons: bool
    groups: tuple[str, ...]  # the columns of its random effects


@dataclass(frozen=True, eq=False)
class TrainingData(Outline):
    """The rows that a fit learns from, with the encoders that they gave."""

    inputs: InputEncoder
    targets: TargetEncoder
    features: np.ndarray
    observed: np.ndarray  # in the user's units with NaN where not measured, or class positions
    rows: np.ndarray  # the position of each in the user's table
    qualifiers: Qualifiers = NONE
    source: Source | None = None  # None for a fold
    known: roles.Known = field(default_factory=dict)

    @classmethod
    def encode(
        cls,
        X: Any,
        y: Any,
        wanted: InputSettings,
        settings: TargetSettings,
        weighting: Weighting,
        **given: Any,
    ) -> Self:
        """`given` holds the arguments of `Qualifiers.read`."""
        length, width = as_frame(y, "y").shape
        scaling, settings = wanted.scaling, settings.for_columns(width)
        every = Cases.read(X, y, settings, given)
        cases = every if weighting.kind == "counts" else every.without_copies(weighting.is_forced)
        qualifiers = cases.weighted(weighting).qualifiers

        flat = dimensions(y, "y") == 1
        with_roles = roles.columns_with(settings.roles, cases.X)
        known = {one.role: roles.read(one, cases.X[name]) for name, one in with_roles.items()}
        groups = group_columns(wanted.groups, cases.X)
        for name in groups.keys() & with_roles.keys():
            raise InputError(f"{name!r} cannot be both a group and the {with_roles[name].role}.")
        if known:
            roles.check_counts(known, cases.y.to_numpy(float), list(cases.y), cases.y.index)
        sizes = roles.sizes(known)
        targets = TargetEncoder.learn(cases.y, flat, settings, qualifiers, sizes)
        observed = targets.read(cases.y, len(cases.y))
        weights = qualifiers.row_weights(observed)
        inputs = (
            BundleEncoder.of(cases.X, scaling, weights)
            if isinstance(cases.X, Bundle)
            else InputEncoder.learn(
                cases.X, is_labelled(X), scaling, weights, with_roles | groups, wanted.has_seasons
            )
        )
        kept = every if inputs.columns else cases
        source = Source(
            kept.X.copy() if inputs.columns else None,
            observed if kept is cases else targets.read(kept.y, len(kept.y)),
            kept.qualifiers,
            kept.positions,
            ends=[length],
            forced=np.zeros(0, int),
            weight_kind=weighting.kind,
            given=columns_of(given),
        )
        features = inputs.encode_training(cases.X)
        data = cls(inputs, targets, features, observed, cases.positions, qualifiers, source, known)
        data._warn_of_wild_cells(getattr(cases.X, "index", cases.y.index), scaling, settings)
        return data

    @cached_property
    def target_sizes(self) -> TargetSizes:  # type: ignore[override]
        return TargetSizes.of(self.targets, self.observed)

    @cached_property
    def coverage(self) -> Coverage:  # type: ignore[override]
        return Coverage.of(*self.inputs.numeric(self.inputs.values(self.features), self.features))

    @cached_property
    def copula(self) -> Copula | None:  # type: ignore[override]
        return Copula.of(self.inputs, self.features) if self.inputs.columns else None

    @cached_property
    def blends(self) -> np.ndarray:  # type: ignore[override]
        return blurring.blends(self.features)

    @cached_property
    def feature_spreads(self) -> np.ndarray:  # type: ignore[override]
        return self.features.std(0) if self.inputs.columns else np.zeros(0)

    @cached_property
    def clusters(self) -> np.ndarray | None:
        return find_clusters(self.inputs, self.features, self.observed)

    def binning(self, bins: int) -> Binning:
        if bins not in self.binnings:
            self.binnings[bins] = Binning.of(self.inputs, self.features, bins)
        return self.binnings[bins]

    def _warn_of_wild_cells(
        self, index: pd.Index, scaling: Scaling, settings: TargetSettings
    ) -> None:
        found: list[str] = []
        remedies: dict[str, None] = {}  # a set that keeps its order

        def look(name: str, values: np.ndarray, judged: np.ndarray, remedy: str) -> None:
            if len(rows := np.flatnonzero(is_wild(judged))):
                found.extend(_cells(name, index[rows], values[rows]))
                remedies[remedy] = None

        squashed = "Robust scaling limits their pull."
        advice = 'If an input is right, use standardize="robust", or its other values will blur.'
        for column, span in zip(self.inputs.used, self.inputs.spans, strict=True):
            if column.kind == "number":
                values = column.values(self.features[:, span])
                look(column.name, values, values, squashed if scaling == "robust" else advice)
        (targets, observed), settings = (
            self.targets.modelled(self.observed),
            settings.positive or settings,
        )
        if targets.kind == "real" and not settings.has_outliers:
            columns = observed.T, targets.standardise(observed).T
            for name, values, judged in zip(targets.names, *columns, strict=True):
                look(name, values, judged, settings.if_wild)
        if found:
            warn(
                f"{counted(len(found), 'cell')} far from the rest of the column: "
                f"{_named(found)}. Make a mistake, or a code for a "
                f"missing value, into a gap. {' '.join(remedies)}"
            )

    def only(
        self, kept: np.ndarray, scaling: Scaling, settings: TargetSettings
    ) -> tuple[Self, np.ndarray]:
        """These rows, standardised by themselves alone, and every row's features under that.

        Column types, levels and classes stay those of the whole table.
        """
        targets, observed, qualifiers = self.targets, self.observed[kept], self.qualifiers[kept]
        known = roles.at_rows(self.known, kept)
        if not targets.has_labels:
            frame = targets.as_table(observed, pd.RangeIndex(len(observed)))
            require_every_target(frame)
            # As the whole table's, whatever these rows look like.
            settings = settings.of_kind(targets.kind)._replace(if_counts=None)
            targets = TargetEncoder.learn(
                frame, targets.flat, settings, qualifiers, roles.sizes(known)
            )
        weights = qualifiers.row_weights(observed)
        inputs, features = self.inputs.relearnt(self.features, kept, scaling, weights)
        training = type(self)(
            inputs, targets, features[kept], observed, self.rows[kept], qualifiers, known=known
        )
        return training, features

    @property
    def log_jacobian(self) -> np.ndarray:
        return self.targets.log_jacobian(self.observed, self.qualifiers)

    def decoded(self) -> tuple[pd.DataFrame | np.ndarray, pd.DataFrame | pd.Series]:
        """X and y in the user's units and labels, indexed by position in the user's table."""
        index = pd.Index(self.rows)
        y = self.targets.as_table(self.observed, index)
        X = self.inputs.with_known(self.inputs.decode(self.features, index), self.known)
        return X, y.iloc[:, 0] if self.targets.flat else y


def with_rows(outline: Outline) -> TrainingData:
    if isinstance(outline, StoredOutline):
        raise InputError(f"This needs {outline.absence}. Prediction works without them.")
    assert isinstance(outline, TrainingData)
    return outline


def _cells(name: str, rows: Any, values: np.ndarray) -> list[str]:
    return [f"{name!r}, row {row} ({value:g})" for row, value in zip(rows, values, strict=True)]


def _named(cells: list[str]) -> str:
    more = len(cells) - _MAX_NAMED_CELLS
    return "; ".join(cells[:_MAX_NAMED_CELLS]) + f" and {more:,} more" * (more > 0)
