"""The verdict on a fit."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from pbnn._display import Summarised

_LABELS = {
    "max_rhat": "largest R-hat",
    "median_rhat": "median R-hat",
    "min_ess": "least ESS",
    "min_bulk_ess": "least bulk ESS",
    "min_tail_ess": "least tail ESS",
    "disagreement": "chains' disagreement / predictive sd",
    "disagreement_away": "the same, away from the data",
    "mcse_share": "Monte Carlo error / predictive sd",
    "drift": "drift / predictive sd",
    "nested_rhat": "nested R-hat, between kinds of start",
    "settled_apart": "chains settled, but apart",
    "approximate": "approximate draws",
    "min_ebfmi": "least E-BFMI",
    "gamma": "well-determined weights (gamma)",
    "distance_to_mode": "distance to the mode, in sd",
    "rate": "drop rate",
    "weight_converged": "weight of the members that converged",
    "weight_failed": "weight of those that failed",
}


@dataclass(frozen=True, repr=False)
class Diagnostics(Summarised):
    """Whether a fit can be trusted.

    Attributes:
        verdict: "converged" or "usable"; "misfit" if the model does not reproduce its data, and
            the computation is not the cause; or "failed" if the computation did.
        advice: why, and what to do next.
        model_fit: in words, whether the model passes the checks of `Posterior.check`.
        computation: in words, how the method fared.
        max_rhat: the largest rank-normalised R-hat of the predictions, noise and log joint.
        min_ess: their least effective sample size, bulk or tail.
        divergences: the number of divergent transitions.
        details: the method's other figures, by name.

    The three figures are None where there are no Markov chains.

    Among a sampler's `details`, three are shares of the predictive standard deviation:
    `disagreement` is the spread between half-chains, `mcse_share` the pooled prediction's Monte
    Carlo error at new rows, and `drift` how far it moved between the halves of the run. Trees that
    reach `max_depth` are usual for networks, and cost efficiency but not correctness.

    Laplace's `distance_to_mode` is the length of a Newton step, in posterior standard deviations
    per weight. Unlike the gradient's norm, it does not grow as the noise shrinks. For dropout and
    SVI, `late_fall_per_row` is how far the loss was still falling, in nats.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(50)
        >>> diagnostics = pbnn.fit(pbnn.BNN(), X, y, pbnn.GPLimit()).diagnostics()
        >>> diagnostics.verdict, diagnostics.max_rhat
        ('converged', None)
    """

    verdict: Literal["converged", "usable", "misfit", "failed"]
    advice: str
    _: KW_ONLY
    model_fit: str = ""
    computation: str = ""
    max_rhat: float | None = None
    min_ess: float | None = None
    divergences: int | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def figures(self) -> dict[str, str]:
        """Every figure of the computation, labelled and rounded for a reader."""
        headline = {name: getattr(self, name) for name in ("max_rhat", "min_ess", "divergences")}
        return {
            _LABELS.get(name, name.replace("_", " ")): _shown(name, value)
            for name, value in {**headline, **self.details}.items()
            if value is not None
        }

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        text = f"{self.model_fit}\n{self.computation}" if self.model_fit else self.advice
        return f"{self.verdict.capitalize()}. {text}", self.figures


def _shown(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    if name.endswith("rhat"):
        return f"{value:.3f}"
    return f"{value:,.0f}" if name.endswith("ess") or 100 <= value < 1e6 else f"{value:.3g}"
