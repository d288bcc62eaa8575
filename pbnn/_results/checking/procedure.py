"""Running every check on a fit."""

from collections.abc import Iterable

import numpy as np

from pbnn._data.training import TrainingData
from pbnn._results.approximation import Approximation
from pbnn._results.checking import tuning
from pbnn._results.checking.outcome import Outcome
from pbnn._results.checking.remedies import remedy
from pbnn._results.checking.replicates import Replicates, replicates
from pbnn._results.checking.statistics import findings
from pbnn.models.bnn import BNN
from pbnn.models.rows import Rows

_MAX_FAULTS = 2  # that the verdict spells out


def check(model: BNN, approximation: Approximation, training: TrainingData, data: Rows) -> Outcome:
    """The same fit always has the same outcome."""
    rng = np.random.default_rng(0)
    targets = replicates(approximation, training, data, rng)
    return outcome(targets, model, approximation, training, rng)


def outcome(
    targets: Iterable[Replicates],
    model: BNN,
    approximation: Approximation,
    training: TrainingData,
    rng: np.random.Generator,
) -> Outcome:
    """Any remedy is for this model."""
    count = len(training.targets.names)
    figures: dict[str, list[float]] = {}
    faults, advice = [], ""
    for target in targets:
        suffix, prefix = (f"[{target.name}]", f"for {target.name!r}, ") if count > 1 else ("", "")
        found = list(findings(target, tuning.CHANCE / count, rng))
        figures |= {one.check + suffix: list(map(float, one[1:4])) for one in found}
        if failed := [one for one in found if not one.is_ok]:
            faults += [prefix + one.fault for one in failed]
            checks = {one.check for one in failed}
            advice = advice or remedy(checks, target, model, approximation, training)
    text = "; ".join(faults[:_MAX_FAULTS])
    if more := len(faults[_MAX_FAULTS:]):
        text += f"; and check() shows {more} more"
    return Outcome(figures, text, advice)


def outlasts_disagreement(
    approximation: Approximation, training: TrainingData, data: Rows, log_joint: np.ndarray
) -> bool:
    """Whether most chains are a misfit by themselves, and the likeliest is one of them.

    Chains that mixed would spend their time where that one is, so they would not mend the misfit.
    """
    rng, chance = np.random.default_rng(0), tuning.CHANCE / len(training.targets.names)

    def fails(chain: Approximation) -> bool:
        targets = replicates(chain, training, data, rng)
        return not all(one.is_ok for target in targets for one in findings(target, chance, rng))

    failed = np.array([fails(chain) for chain in approximation.each_chain()])
    return bool(failed[log_joint.mean(1).argmax()] and failed.mean() > 0.5)
