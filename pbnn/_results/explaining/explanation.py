"""What `explain` returns."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from pbnn._display import Summarised
from pbnn._errors import counted

_SHOWN_ROWS, _SHOWN_COLUMNS = 3, 12  # in the printed summary


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Summarised):
    """What `explain` returns: each column's share of a row's predicted mean, less the base.

    Shares are in the units of y, or of a probability: for two classes, the second one's. More
    classes, or several targets, add a level of columns: `mean["yield"]` is one target's frame,
    and `base["yield"]` its base.

    Attributes:
        mean: the Shapley values, as a frame of rows by columns.
        std: their standard deviations under the posterior.
        base: the mean prediction over the training rows. With an exposure or trials it is at
            each row's own, and so a series by row.
        inputs: the rows as the fit read them, with a gap for whatever is unknown.
        of: what is explained, such as `("price",)` or `("P(yes)",)`.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.diamonds()
        >>> posterior = pbnn.fit(pbnn.BNN(transform="log"), X[:80], y[:80], pbnn.GPLimit())
        >>> explanation = posterior.explain(X[:1])
        >>> explanation.mean.abs().idxmax(axis=1).tolist()
        ['carat']
        >>> total = explanation.base + explanation.mean.sum(axis=1)
        >>> (total - posterior.predict(X[:1]).mean).abs().round(6).tolist()
        [0.0]
    """

    mean: pd.DataFrame
    std: pd.DataFrame
    base: float | pd.Series | pd.DataFrame
    inputs: pd.DataFrame
    of: tuple[str, ...]

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        facts, more = {}, "  ..." * (len(self.mean) > _SHOWN_ROWS)
        for name in self.mean.abs().mean().nlargest(_SHOWN_COLUMNS).index:
            pairs = zip(self.mean[name][:_SHOWN_ROWS], self.std[name], strict=False)
            label = ": ".join(map(str, name)) if isinstance(name, tuple) else name
            facts[label] = "  ".join(f"{mean:+.4g} ± {std:.3g}" for mean, std in pairs) + more
        base = f", from a base of {self.base:.4g}" if isinstance(self.base, float) else ""
        rows = counted(len(self.mean), "row")
        return f"Explanation of {', '.join(self.of)} at {rows}{base}", facts
