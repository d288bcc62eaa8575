"""The predictive distribution at new rows."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special

from pbnn import _checks, _limits
from pbnn._display import Summarised
from pbnn._errors import InputError, counted
from pbnn._posterior import _scores
from pbnn._posterior._belief import Belief
from pbnn.models._families import ClassFamily, Outputs

_KEPT_VALUES = 25_000_000  # below this, the mixture is computed once and kept


class _NotApplicable(InputError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` and tab completion see no such member."""


class Predictive(Summarised):
    """What `Posterior.predict` returns: NumPy arrays in the user's units and labels.

    Numbers have the shape of y: (rows,) or (rows, targets). Members are computed when first
    asked for, in chunks of rows.
    """

    def __init__(self, belief: Belief, features: np.ndarray, index: pd.Index | None = None) -> None:
        self._belief, self._x = belief, torch.from_numpy(features)
        self._family, self._targets = belief.program.family, belief.program.data.targets
        self._index = pd.RangeIndex(len(features)) if index is None else index
        self._kept: dict[int, Outputs] = {}

    def __len__(self) -> int:
        return len(self._x)

    def _chunks(self) -> Iterator[tuple[slice, Outputs]]:
        belief = self._belief
        for rows in _limits.chunks(len(self), belief.values_per_row):
            outputs = self._kept.get(rows.start)
            if outputs is None:
                with torch.no_grad():
                    outputs = belief.outputs(self._x[rows].to(belief.program.device)).cpu()
                _check_finite(outputs, self._index[rows])
                if len(self) * outputs.mean[:, 0].numel() * self._family.width <= _KEPT_VALUES:
                    self._kept[rows.start] = outputs
            yield rows, outputs

    def _rowwise(self, compute: Callable[[Outputs, slice], Any]) -> np.ndarray:
        result = None
        for rows, outputs in self._chunks():
            part = np.asarray(compute(outputs, rows))
            # Filled in place: small parts left among large temporaries fragment the heap.
            result = (
                np.empty((len(self), *part.shape[1:]), part.dtype) if result is None else result
            )
            result[rows] = part
        assert result is not None
        return result

    def _observed(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Targets in the user's units, with a stand-in for gaps, and which rows have none."""
        values = self._targets.read(y, len(self))
        known = ~np.isnan(values).reshape(len(self), -1).any(axis=1)
        return np.nan_to_num(values), known

    def _log_prob(self, values: np.ndarray) -> np.ndarray:
        y = torch.from_numpy(self._targets.standardise(values))
        found = self._rowwise(lambda out, rows: self._family.predictive_log_prob(out, y[rows]))
        return found - self._targets.log_scale

    def log_prob(self, y: Any) -> np.ndarray:
        """The log density, or log probability, of each row's target."""
        values, known = self._observed(y)
        if not known.all():
            raise InputError(
                f"y is missing in {counted((~known).sum(), 'row')}, first in row "
                f"{self._index[known.argmin()]}. Predict the other rows, or use score(), which "
                "leaves gaps out."
            )
        return self._log_prob(values)

    def sample(self, n: int, *, seed: int = 0) -> np.ndarray:
        """n simulated targets for each row, (n, rows[, targets]), independent between rows."""
        n, rng = _checks.whole("n", n), np.random.default_rng(_checks.seed(seed))
        values = n * len(self) * self._family.width
        _checks.storable(f"{n:,} draws at {len(self):,} rows", values, "Ask for fewer.")

        def draw(outputs: Outputs, _: slice) -> np.ndarray:
            return self._family.sample(*outputs.draw(n, rng), rng).swapaxes(0, 1)

        return self._targets.shaped(self._targets.restore(self._rowwise(draw).swapaxes(0, 1)))

    def score(self, y: Any) -> dict[str, float]:
        """Mean scores over the rows that have a target.

        Numbers get `log_likelihood`, `rmse`, `crps` and `coverage` (of 90% intervals); classes
        get `log_likelihood`, `accuracy`, `brier` and `calibration_error`.
        """
        return _scores.summarise(_scores.per_row(self, y))

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """One row per input row, with the columns that `pbnn predict` writes."""
        if isinstance(self._family, ClassFamily):
            columns = {"label": self.labels}
            columns |= {f"p_{name}": p for name, p in zip(self.classes, self.probs.T, strict=True)}
            columns |= {"entropy": self.entropy, "mutual_information": self.mutual_information}
            return pd.DataFrame(columns, index=self._index)
        lower, upper = self.interval(level)
        parts = {"mean": self.mean, "std": self.std, "epistemic_std": self.epistemic_std}
        parts |= {"lower": lower, "upper": upper}
        names = self._targets.names
        columns = {
            f"{name}_{part}" if len(names) > 1 else part: values.reshape(len(self), -1)[:, index]
            for index, name in enumerate(names)
            for part, values in parts.items()
        }
        return pd.DataFrame(columns, index=self._index)

    # Numbers

    def _require_numbers(self, member: str) -> None:
        if isinstance(self._family, ClassFamily):
            raise _NotApplicable(
                f"{member} applies to numbers, and this fit predicts classes. Use probs, labels, "
                "entropy or mutual_information."
            )

    @cached_property
    def _moments(self) -> np.ndarray:
        """The mean and the two variances, standardised: (3, rows, targets)."""
        moments = self._family.predictive_moments
        return self._rowwise(lambda outputs, _: torch.stack(moments(outputs), 1)).swapaxes(0, 1)

    def _deviation(self, member: str, parts: slice) -> np.ndarray:
        self._require_numbers(member)
        return self._targets.shaped(np.sqrt(self._moments[parts].sum(0)) * self._targets.scale)

    @property
    def mean(self) -> np.ndarray:
        self._require_numbers("mean")
        return self._targets.shaped(self._targets.restore(self._moments[0]))

    @property
    def std(self) -> np.ndarray:
        """The whole spread of a new observation: std² = epistemic_std² + aleatoric_std²."""
        return self._deviation("std", slice(1, 3))

    @property
    def epistemic_std(self) -> np.ndarray:
        """The uncertainty about the mean, which more data would shrink."""
        return self._deviation("epistemic_std", slice(1, 2))

    @property
    def aleatoric_std(self) -> np.ndarray:
        """The noise about the mean, which more data would not."""
        return self._deviation("aleatoric_std", slice(2, 3))

    def quantile(self, q: Any) -> np.ndarray:
        """The q-quantile of a new observation. A list of q adds a first axis."""
        self._require_numbers("quantile")
        levels = [_checks.between("q", level, 0.0, 1.0) for level in np.ravel(q).tolist() or [q]]

        def find(outputs: Outputs, _: slice) -> np.ndarray:
            quantities = self._family.quantities(outputs)
            return np.stack([quantities.quantile(level) for level in levels], axis=1)

        found = self._targets.shaped(self._targets.restore(self._rowwise(find).swapaxes(0, 1)))
        return found if np.ndim(q) else found[0]

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds a new observation with probability `level`."""
        self._require_numbers("interval")
        tail = (1 - _checks.between("level", level, 0.0, 1.0)) / 2
        lower, upper = self.quantile([tail, 1 - tail])
        return lower, upper

    # Classes

    def _class_family(self, member: str) -> ClassFamily:
        if not isinstance(self._family, ClassFamily):
            raise _NotApplicable(
                f"{member} applies to classes, and this fit predicts numbers. Use mean, std, "
                "quantile or interval."
            )
        return self._family

    @cached_property
    def _probs(self) -> np.ndarray:
        family = self._class_family("probs")
        return self._rowwise(lambda outputs, _: family.predictive_log_probs(outputs).exp())

    @property
    def probs(self) -> np.ndarray:
        """(rows, classes), in the order of `classes`."""
        return self._probs.copy()

    @property
    def classes(self) -> np.ndarray:
        self._class_family("classes")
        return self._targets.labels

    @property
    def labels(self) -> np.ndarray:
        """The most probable class of each row."""
        self._class_family("labels")
        return self.classes[self._probs.argmax(1)]

    @property
    def entropy(self) -> np.ndarray:
        """The whole uncertainty about the class, in nats."""
        self._class_family("entropy")
        return special.entr(self._probs).sum(1)

    @property
    def mutual_information(self) -> np.ndarray:
        """The part of the entropy that more data would remove."""
        family = self._class_family("mutual_information")
        found = self._rowwise(lambda outputs, _: family.mutual_information(outputs))
        return np.minimum(found, self.entropy)

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        head = Predictive(self._belief, self._x[:5].numpy(), self._index[:5])
        facts = {
            str(name): "  ".join(
                f"{value:.4g}" if isinstance(value, float) else str(value) for value in column
            )
            + ("  ..." if len(self) > 5 else "")
            for name, column in head.to_frame().items()
        }
        return (
            f"Predictive of {', '.join(self._targets.names)} at {counted(len(self), 'row')}",
            facts,
        )


def _check_finite(outputs: Outputs, index: pd.Index) -> None:
    finite = (outputs.mean.abs().amax((0, 2)) < 1e150) & outputs.variance.sum((0, 2)).isfinite()
    if not finite.all():
        row = index[int(finite.int().argmin())]
        raise InputError(f"X, row {row}: the network's output overflows. Check the row's values.")
