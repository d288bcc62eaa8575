"""Checks that weights and censoring leave a fit something to learn from."""

from collections.abc import Sequence

from pbnn._errors import InputError, warn
from pbnn.models.likelihoods import Likelihood
from pbnn.models.likelihoods.binding import max_weight
from pbnn.models.rows import Rows


def warn_of_repeats(likelihood: Likelihood, data: Rows) -> None:
    if data.cell_weights.max() > max_weight(likelihood) * (1 + 1e-9):
        warn(
            f"A count over one is a row repeated exactly, and the noise of {likelihood!r} can "
            'collapse onto it. Use Gaussian(), or weight_kind="relative".'
        )


def require_exact_targets(names: Sequence[str], data: Rows) -> None:
    """Refuse a target that is all bounds on one side, which any prediction past them would meet."""
    if data.censored is None:
        return
    for name, sides, weights in zip(names, data.censored.T, data.cell_weights.T, strict=True):
        if (found := sides[weights > 0].unique().tolist()) in ([-1], [1]):
            side = "at least" if found == [1] else "at most"
            raise InputError(
                f"Every value of the target {name!r} is censored, as {side} y, so nothing says "
                "how far past its bound the truth lies. Some rows must be exact (censored 0)."
            )
