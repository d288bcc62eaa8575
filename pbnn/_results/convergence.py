"""Diagnostics of Markov chains, on what the network predicts rather than on its weights.

Weights never look converged: permuting units or flipping their signs leaves the function as it
was, and each chain keeps to one of those copies.
"""

import math
from typing import Any

import numpy as np

from pbnn._errors import counted
from pbnn._results import arviz_bridge
from pbnn._results.agreement import Agreement, probe_rows
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.draws import Draws
from pbnn._results.method import Advice, Method
from pbnn._results.result import Result
from pbnn.models.rows import Rows

# To be "converged", a fit must meet the usual thresholds (Vehtari et al. 2021; Betancourt 2016):
MAX_RHAT, MIN_ESS, MIN_EBFMI = 1.01, 400, 0.3

# It has "failed" if it misses one of these:
MIN_DRAWS = 50  # in each chain
MAX_DIVERGENT = 0.1  # the share of all transitions
MIN_MOVING = 0.1  # the share of its transitions in which each chain moves
MAX_DRIFT = 0.35  # between the halves of the run, in predictive standard deviations
# Between chains: at the data, where an eighth of the predictive variance then lies between them,
# and away from it, where nearly all the spread is uncertainty about the function.
MAX_DISAGREEMENT, MAX_DISAGREEMENT_AWAY = 0.35, 0.9
USUAL_CHAINS = 4  # more may disagree by more, as long as their pool's error is no larger
MAX_NESTED_RHAT = 1.4  # but not by their kind of start, which makes the pool's weights arbitrary

_MIN_DRAWS_FOR_RHAT = 8  # it splits each chain, and needs four draws in each half
_FROZEN_RHAT, _FROZEN_ERROR = 1.1, 1e-3  # unmixed chains agree this closely only if they never left
_SPARE_CHAINS = 1.5  # advise this many times the chains needed, since that estimate is noisy
_UNKNOWN_EXCESS = 9  # a disagreement that is NaN counts as this many times its limit


def diagnose(result: Result, data: Rows, method: Method) -> Diagnostics:
    approximation, stats = result.approximation, method._sample_stats(result)
    assert isinstance(approximation, Draws)
    model, (chains, draws) = approximation.model, approximation.shape
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else None
    if draws < _MIN_DRAWS_FOR_RHAT:
        return Diagnostics("failed", _too_short(draws), divergences=divergences)

    agreement = Agreement.of(approximation, probe_rows(model, data))
    watched = [
        agreement.f,
        approximation.beta[..., model.likelihood.parameters.learned].log().numpy(),
        approximation.alpha[..., model.prior.group[model.network.shared_size :].unique()].log(),
        stats["lp"],
    ]
    quantities = np.concatenate(
        [np.asarray(part).reshape(chains, draws, -1) for part in watched], axis=2
    )
    # A constant output has no R-hat and is left out. A constant log joint means a stuck chain.
    varies = np.append(np.ptp(quantities[..., :-1], axis=(0, 1)) > 0, True)
    mixing = arviz_bridge.mixing(quantities[..., varies])
    rhat = np.nan_to_num(mixing.rhat, nan=np.inf, posinf=np.inf)
    bulk, tail = (float(np.nan_to_num(ess).min()) for ess in (mixing.bulk_ess, mixing.tail_ess))

    details: dict[str, Any] = {
        "median_rhat": float(np.median(rhat)),
        "min_bulk_ess": bulk,
        "min_tail_ess": tail,
        "disagreement": agreement.disagreement.near,
        "disagreement_away": agreement.disagreement.away,
        "mcse_share": agreement.error_at_new_rows,
        "drift": agreement.drift,
    }
    if nested := agreement.nested_rhat(result.state.get("start", np.zeros(chains))):
        details["nested_rhat"] = nested
    if "energy" in stats:
        energy = stats["energy"]
        ebfmi = np.square(np.diff(energy)).mean(1) / np.maximum(energy.var(1), 1e-300)
        details["min_ebfmi"] = float(ebfmi.min())
    if "tree_depth" in stats:
        details["mean_tree_depth"] = float(stats["tree_depth"].mean())
    if "reached_max_treedepth" in stats:
        details["share_at_max_depth"] = float(stats["reached_max_treedepth"].mean())
    figures = {
        "max_rhat": float(rhat.max()),
        "min_ess": min(bulk, tail),
        "divergences": divergences,
    }
    moving = (approximation.weights.diff(dim=1) != 0).any(-1).double().mean(1).numpy()
    if "acceptance_rate" in stats:  # rounding moves the weights even if no trajectory does
        moving = np.minimum(moving, stats["acceptance_rate"].mean(1))
    advice = method._advice(result, agreement, len(data))
    found = figures | details
    if failure := _unsettled(found, moving, draws, advice):
        verdict, text = "failed", failure
    elif failure := _apart(found, chains, advice):
        verdict, text, details["settled_apart"] = "failed", failure, True
    else:
        verdict, text = _passed(found, chains, advice)
    if advice.caveat:
        text, details["approximate"] = f"{text} {advice.caveat}", True
    return Diagnostics(verdict, text, details=details, **figures)  # type: ignore[arg-type]


def _too_short(draws: int) -> str:
    return (
        f"{counted(draws, 'draw')} a chain are too few to judge. Take at least {MIN_DRAWS}, "
        "or extend the fit."
    )


def chains_needed(near: float, away: float) -> float:
    """How many chains that disagree this much give as small an error as the usual ones may have.

    It is zero if the disagreement is within its limits.
    """
    ratios = [near / MAX_DISAGREEMENT, away / MAX_DISAGREEMENT_AWAY]
    excess = np.nan_to_num(np.max(ratios), nan=_UNKNOWN_EXCESS)
    return USUAL_CHAINS * excess**2 if excess > 1 else 0.0


def _unsettled(found: dict[str, Any], moving: np.ndarray, draws: int, advice: Advice) -> str | None:
    """Why not even one chain's draws can be believed, and what to do."""
    if (share := (found["divergences"] or 0) / (len(moving) * draws)) > MAX_DIVERGENT:
        return (
            f"{share:.0%} of the transitions diverged, so the draws may be biased. "
            f"Raise {advice.stabiliser} and warmup."
        )
    if moving.min() < MIN_MOVING:
        return (
            f"Chain {moving.argmin()} is stuck: it moved in {moving.min():.0%} of its "
            f"transitions. Raise warmup and {advice.stabiliser}."
        )
    if draws < MIN_DRAWS:
        return _too_short(draws)
    if found["drift"] > MAX_DRIFT:
        return (
            f"The chains are still drifting: their pooled prediction moved by {found['drift']:.0%} "
            "of its standard deviation between the halves of the run. Raise warmup."
        )
    if found["max_rhat"] > _FROZEN_RHAT and found["mcse_share"] < _FROZEN_ERROR:
        return f"The chains have hardly moved from where they began. {advice.if_failed}."
    return None


def _apart(found: dict[str, Any], chains: int, advice: Advice) -> str | None:
    """Why the chains' pool cannot be believed, and what to do."""
    near, away = found["disagreement"], found["disagreement_away"]
    if needed := chains_needed(near, away):
        differ = (
            f"The chains predict different things: they disagree by {near:.0%} of the predictive "
            f"standard deviation at the data, and by {away:.0%} away from it"
        )
        if found.get("nested_rhat", 1) > MAX_NESTED_RHAT:
            return f"{differ}, according to how they started. {advice.if_failed}."
        if chains < needed:
            return (
                f"{differ}. {advice.if_failed}, or pool {math.ceil(_SPARE_CHAINS * needed)} chains."
            )
    return None


def _passed(found: dict[str, Any], chains: int, advice: Advice) -> tuple[str, str]:
    divergences = found["divergences"] or 0
    has_mixed = found["max_rhat"] <= MAX_RHAT and found["min_ess"] >= MIN_ESS
    if has_mixed and not divergences and chains > 1 and found.get("min_ebfmi", 1) >= MIN_EBFMI:
        return "converged", "The chains agree on every prediction checked. Go on to use the fit."
    text = (
        f"The chains have not fully mixed: they differ by {found['disagreement']:.0%} of the "
        "predictive standard deviation. Use their pooled prediction, whose Monte Carlo error is "
        f"{found['mcse_share']:.0%} of it. {advice.if_unmixed}."
    )
    if has_mixed:
        text = "The chains agree, but the sampler had some trouble. Use the predictions."
    if chains == 1:
        text = "One chain cannot show convergence, though its two halves agree. Run four."
    if divergences:
        text += f" {counted(divergences, 'transition')} diverged: raise {advice.stabiliser}."
    return "usable", text
