"""What the checks found. It holds only summaries, so that a fit's file can keep it."""

from dataclasses import dataclass, replace

import pandas as pd

from pbnn._errors import counted
from pbnn._results.diagnostics import Diagnostics

_MODEL_FIRST = "Most chains show a misfit by themselves, so mend the model before the computation."


@dataclass(frozen=True)
class Outcome:
    """The checks of one fit."""

    figures: dict[str, list[float]]  # by check: observed, lower and upper
    faults: str = ""  # of those that failed, as part of a sentence
    remedy: str = ""
    outlasts_disagreement: bool = False  # asked only of chains that have settled apart

    def frame(self) -> pd.DataFrame:
        index = pd.Index(list(self.figures), name="check")
        table = pd.DataFrame(
            list(self.figures.values()), index, ["observed", "lower", "upper"], float
        )
        return table.assign(ok=table["observed"].between(table["lower"], table["upper"]))

    def verdict(self, computation: Diagnostics) -> Diagnostics:
        """Joined to the computation's. If that failed, it may itself have caused a misfit."""
        has_failed = computation.verdict == "failed"
        state = {"converged": "converged", "usable": "is usable", "failed": "failed"}
        found = replace(
            computation,
            computation=f"The computation {state[computation.verdict]}. {computation.advice}",
        )
        if not self.figures:
            return replace(
                found, model_fit="The targets do not vary, so there is nothing to check."
            )
        if not self.faults:
            passed = f"it passes all {counted(len(self.figures), 'check')} on rows left out"
            if has_failed:
                return replace(found, model_fit=f"The fit cannot be trusted, though {passed}.")
            return replace(found, model_fit=f"The model reproduces its data: {passed}.")
        misfit = f"The model does not reproduce its data: {self.faults}. {self.remedy}"
        if self.outlasts_disagreement:
            found = replace(found, computation=f"{_MODEL_FIRST} {computation.advice}")
        elif has_failed:
            advice = f"{computation.advice} The model may be the cause. {misfit}"
            return replace(found, advice=advice, model_fit=misfit)
        return replace(found, verdict="misfit", advice=misfit, model_fit=misfit)
