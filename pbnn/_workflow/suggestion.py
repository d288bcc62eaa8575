"""Which experiments to run next."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from scipy import special

from pbnn import _checks, _limits
from pbnn._data import TargetEncoder
from pbnn._data.frames import as_frame, as_row
from pbnn._data.names import match_labels
from pbnn._data.new_rows import NewRows
from pbnn._data.summaries import row_keys
from pbnn._errors import InputError, counted, listing, suggestion
from pbnn._isolation import torch_defaults
from pbnn._results.fitted import Fitted
from pbnn._results.parts import MeanFunctions
from pbnn._settings import located

_DRAWS = 1_000  # of the mean function, on which a whole batch is chosen
_SCREENING_DRAWS = 50  # enough to tell which training rows might be the best
_SHORTLIST, _INCUMBENTS = 2_000, 200  # the most candidates and training rows in one joint draw
_SOFTNESS = 0.01  # of the draws' spread; it ranks candidates that improve on nothing in any draw
_FAR_BELOW = -30  # under this, ln softplus(z) is z to rounding


@torch_defaults()
@torch.no_grad()
def suggest(
    posterior: Fitted,
    candidates: Any,
    *,
    goal: Literal["max", "min", "learn"] = "max",
    n: int = 1,
    target: Any = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The n candidates most worth measuring together, best first, with their predictions.

    No two have the same inputs. Rows that the fit has measured come after new ones, and rows with
    a missing input come last.

    Args:
        candidates: a table with the fit's input columns. Its index and other columns are kept.
        goal: "max" or "min" picks by the expected improvement on the best row so far. "learn"
            picks what would tell most about the mean. Counts with an exposure or trials are best by
            their rate or share.
        target: the one to judge by, among several; or the class whose probability counts.

    Examples:
        >>> import pandas as pd
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> posterior = pbnn.fit(pbnn.BNN(), X, y, pbnn.GPLimit())
        >>> candidates = pd.DataFrame({"x": [0.15, 0.25, 0.35]})
        >>> pbnn.suggest(posterior, candidates, goal="max")["x"].tolist()
        [0.25]
    """
    if not isinstance(posterior, Fitted):
        raise InputError(f"suggest takes a fit, from pbnn.fit, not a {type(posterior).__name__}.")
    goal, n = _checks.one_of("goal", goal, ("max", "min", "learn")), _checks.whole("n", n)  # type: ignore[assignment]
    training, seed = posterior._training, _checks.seed(seed)
    outputs = _chosen_outputs(training.targets, target, goal)
    candidates = as_row(candidates, training.inputs.names)
    with located("candidates"):
        table, rows = as_frame(candidates, "X"), NewRows.read(training, candidates)
    known, keys = row_keys(training.inputs.values(training.features)), row_keys(rows.values)
    distinct = np.sort(np.unique(keys, return_index=True)[1])
    if len(distinct) < n:
        raise InputError(
            f"n is {n:,}, but the candidates hold only {counted(len(distinct), 'different row')}."
        )

    search = _Search(posterior, outputs, goal, seed)
    # New rows go first, then measured ones, then those with a gap. A gap widens a prediction, which
    # would look promising, but no experiment can choose the lucky end of it.
    ranks, chosen = (np.isin(keys, known) + 2 * rows.incomplete)[distinct], np.zeros(0, int)
    for pool in (distinct[ranks == rank] for rank in np.unique(ranks)):
        if wanted := min(len(pool), n - len(chosen)):
            chosen = np.append(chosen, pool[search.batch(rows[pool], wanted)])
    rows[chosen].warn_of_outside()
    predicted = posterior._predictive(rows[chosen]).to_frame()
    if predicted.columns.isin(table.columns).any():
        predicted = predicted.add_prefix("predicted_")
    kept = candidates if isinstance(candidates, pd.DataFrame) else table
    return kept.iloc[chosen].assign(**{name: one.to_numpy() for name, one in predicted.items()})


def _chosen_outputs(targets: TargetEncoder, target: Any, goal: str) -> slice:
    options = [str(one) for one in targets.classes or targets.names]
    if target is None and (goal == "learn" or len(options) == 1):
        return slice(None)
    position = -1 if target is None else match_labels([target], options)[0]
    if position >= 0:
        return slice(position, position + 1)
    if targets.classes and target in (None, *targets.names):
        raise InputError(
            f"The target {targets.names[0]!r} holds classes, which have no {goal}imum. Give as "
            f"target the class whose probability counts, one of {listing(options)}; or learn."
            if goal != "learn"
            else f"To learn of {target!r}, leave target out."
        )
    if target is None:
        raise InputError(f"The fit has several targets. Give as target one of {listing(options)}.")
    kind = "class" if targets.classes else "target"
    raise InputError(f"There is no {kind} {target!r}. {suggestion(str(target), options)}")


class _Search:
    """A batch is built one row at a time, on one set of draws of the mean function."""

    def __init__(self, posterior: Fitted, outputs: slice, goal: str, seed: int) -> None:
        self._outputs, self._sample = outputs, MeanFunctions(posterior._parts, _DRAWS, seed)
        self._sign, training = {"max": 1, "min": -1, "learn": 0}[goal], posterior._training
        self._incumbents = NewRows.of(training)
        if self._sign and len(self._incumbents) > _INCUMBENTS:
            few = MeanFunctions(posterior._parts, _SCREENING_DRAWS, seed)
            means = [self._draws(self._incumbents[part], few)[0].mean(0) for part in self._parts()]
            order = (-self._sign * np.concatenate(means)[:, 0]).argsort()
            self._incumbents = self._incumbents[order[:_INCUMBENTS]]

    def _parts(self, rows: NewRows | None = None) -> list[slice]:
        return _limits.chunks(len(rows or self._incumbents), 1, _SHORTLIST)

    def _draws(
        self, rows: NewRows, sample: MeanFunctions | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The means, (draws, rows, outputs), and the noise's variance, (rows, outputs)."""
        # The best row has the best rate, not the most exposure; but more of that does tell more.
        means, variances = (sample or self._sample)(rows, per_unit=bool(self._sign))
        return means[..., self._outputs].numpy(), variances[..., self._outputs].mean(0).numpy()

    def _scorer(self, rows: NewRows) -> "_Improvement | _Information":
        if not self._sign:
            return _Information(*self._draws(rows))
        means = self._sign * self._draws(rows + self._incumbents)[0][..., 0]
        return _Improvement(means[:, : len(rows)], means[:, len(rows) :].max(1))

    def batch(self, rows: NewRows, count: int) -> np.ndarray:
        listed = np.arange(len(rows))
        if len(rows) > max(_SHORTLIST, count):
            scores = np.concatenate([self._scorer(rows[one]).scores() for one in self._parts(rows)])
            listed = (-scores).argsort()[: max(_SHORTLIST, count)]
        scorer, is_left, chosen = self._scorer(rows[listed]), np.ones(len(listed), bool), []
        for _ in range(count):
            best = np.flatnonzero(is_left)[scorer.scores()[is_left].argmax()]
            scorer.take(best)
            is_left[best] = False
            chosen.append(listed[best])
        return np.array(chosen)


class _Improvement:
    """The log of the expected improvement, on the best that each draw has reached so far."""

    def __init__(self, means: np.ndarray, best: np.ndarray) -> None:
        self._means, self._best = means, best
        self._softness = _SOFTNESS * (best.std() or means.std() or 1.0)

    def scores(self) -> np.ndarray:
        z = (self._means - self._best[:, None]) / self._softness
        logs = np.where(z < _FAR_BELOW, z, np.log(np.logaddexp(0, z.clip(min=_FAR_BELOW))))
        return special.logsumexp(logs, axis=0) + np.log(self._softness)

    def take(self, row: int) -> None:
        self._best = np.maximum(self._best, self._means[:, row])


class _Information:
    """What a measurement would tell of the mean, were the draws Gaussian (MacKay 1992)."""

    def __init__(self, means: np.ndarray, noise: np.ndarray) -> None:
        self._errors, self._noise = (means - means.mean(0)) / len(means) ** 0.5, noise + 1e-300

    def scores(self) -> np.ndarray:
        return np.log1p(np.square(self._errors).sum(0) / self._noise).sum(1)

    def take(self, row: int) -> None:
        """The square-root Kalman update, which needs no measured value."""
        own, noise = self._errors[:, row], self._noise[row]
        total = np.square(own).sum(0) + noise
        gains = np.einsum("so,sno->no", own, self._errors) / (total + np.sqrt(total * noise))
        self._errors = self._errors - own[:, None] * gains
