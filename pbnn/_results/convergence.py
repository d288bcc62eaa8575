"""Diagnostics of Markov chains, on what the network predicts rather than on its weights.

Weights never look converged: permuting units or flipping their signs leaves the function as it
was, and each chain keeps to one of those copies.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pbnn._errors import counted
from pbnn._results import arviz_bridge
from pbnn._results.agreement import Agreement, probe_rows
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.draws import Draws
from pbnn._results.result import Result
from pbnn.models.mlp import MLPNetwork
from pbnn.models.rows import Rows

# The thresholds; docs/diagnostics.md gives the reasons.
MAX_RHAT, MIN_ESS, MIN_EBFMI = 1.01, 400, 0.3
MAX_DISAGREEMENT, MAX_DISAGREEMENT_AWAY, MAX_DIVERGENT = 0.35, 0.9, 0.1
MIN_DRAWS, MIN_MOVING = 50, 0.1
USUAL_CHAINS = 4  # more may disagree by more, as long as their pool's error is no larger
MAX_DRIFT, MAX_NESTED_RHAT = 0.35, 1.4

_NOISELESS = 0.01  # of the mean's spread over the rows, below which a noise makes the walls steep
_FEW_FOR_THE_GP = 2_000  # rows


class _Remedies(NamedTuple):
    gentler: str = "target_accept"  # the setting that calms trajectories
    longer: str = "Raise warmup and draws"
    finer: str = "For finer detail, extend the fit or run more chains"


def diagnose(result: Result, data: Rows, method: Mapping[str, Any]) -> Diagnostics:
    approximation, stats = result.approximation, result.stats
    assert isinstance(approximation, Draws)
    model, (chains, draws) = approximation.model, approximation.shape
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else None
    if draws < 8:
        return Diagnostics("failed", _too_short(draws), divergences=divergences)

    agreement = Agreement.of(approximation, probe_rows(model.network, data.x))
    watched = [
        agreement.f,
        approximation.beta[..., model.likelihood.parameters.learned].log().numpy(),
        stats["lp"],
    ]
    quantities = np.concatenate([part.reshape(chains, draws, -1) for part in watched], axis=2)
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
        lengths = result.state.get("length")
        max_depth = method["max_depth"] if lengths is None else int(lengths[0]).bit_length()
        details["mean_tree_depth"] = float(stats["tree_depth"].mean())
        details["share_at_max_depth"] = float((stats["tree_depth"] == max_depth).mean())
    figures = {
        "max_rhat": float(rhat.max()),
        "min_ess": min(bulk, tail),
        "divergences": divergences,
    }
    moving = (approximation.weights.diff(dim=1) != 0).any(-1).double().mean(1).numpy()
    if "acceptance_rate" in stats:  # rounding moves the weights even if no trajectory does
        moving = np.minimum(moving, stats["acceptance_rate"].mean(1))
    remedies = _remedies(result, method["method"], agreement, len(data))
    verdict, advice = _judge(figures | details, moving, draws, remedies)
    advice += " SGHMC's draws are approximate." * (method["method"] == "sghmc")
    return Diagnostics(verdict, advice, details=details, **figures)  # type: ignore[arg-type]


def _remedies(result: Result, method: str, agreement: Agreement, rows: int) -> _Remedies:
    if method == "sghmc":
        return _Remedies(gentler="batch_size")
    signal, model = agreement.mean.mean((0, 1)).var(0), result.approximation.model
    noise = np.median(agreement.variance.mean((1, 2)), 0)  # one chain may lag far behind
    is_noiseless = (noise < _NOISELESS**2 * signal).any()
    if not is_noiseless or "n_steps" not in result.stats:
        return _Remedies()
    steps = int(result.stats["n_steps"].max())
    setting = f"max_depth={steps.bit_length() + 2}" if method == "nuts" else f"steps={4 * steps}"
    is_gaussian = (
        model.likelihood.gaussian_precision(result.approximation.precisions()[1]) is not None
    )
    suits_gp = is_gaussian and isinstance(model.network, MLPNetwork)
    options = "GPLimit(), or else " * (suits_gp and rows <= _FEW_FOR_THE_GP) + setting
    text = f"The data have almost no noise, so more draws gain little. Use {options}"
    return _Remedies(longer=text, finer=text)


def _too_short(draws: int) -> str:
    return (
        f"{counted(draws, 'draw')} a chain are too few to judge. Take at least {MIN_DRAWS}, "
        "or extend the fit."
    )


def chains_needed(near: float, away: float) -> float:
    """For a pool as steady as the usual chains' at the most disagreement; zero if that is less."""
    excess = np.nan_to_num(np.max([near / MAX_DISAGREEMENT, away / MAX_DISAGREEMENT_AWAY]), nan=9)
    return USUAL_CHAINS * excess**2 if excess > 1 else 0.0


def _failure(
    found: dict[str, Any], moving: np.ndarray, draws: int, remedies: _Remedies
) -> str | None:
    """Why the draws should not be used, and what to do."""
    gentler, longer, _ = remedies
    near, away, error = found["disagreement"], found["disagreement_away"], found["mcse_share"]
    if (share := (found["divergences"] or 0) / (len(moving) * draws)) > MAX_DIVERGENT:
        return (
            f"{share:.0%} of the transitions diverged, so the draws may be biased. "
            f"Raise {gentler} and warmup."
        )
    if moving.min() < MIN_MOVING:
        return (
            f"Chain {moving.argmin()} is stuck: it moved in {moving.min():.0%} of its "
            f"transitions. Raise warmup and {gentler}."
        )
    if draws < MIN_DRAWS:
        return _too_short(draws)
    if found["drift"] > MAX_DRIFT:
        return (
            f"The chains are still drifting: their pooled prediction moved by {found['drift']:.0%} "
            "of its standard deviation between the halves of the run. Raise warmup."
        )
    if needed := chains_needed(near, away):
        differ = (
            f"The chains predict different things: they disagree by {near:.0%} of the predictive "
            f"standard deviation at the data, and by {away:.0%} away from it"
        )
        if found.get("nested_rhat", 1) > MAX_NESTED_RHAT:
            return f"{differ}, according to how they started. {longer}."
        if len(moving) < needed:
            return f"{differ}. {longer}, or pool {math.ceil(1.5 * needed)} chains."
    if found["max_rhat"] > 1.1 and error < 1e-3:
        return f"The chains have hardly moved from where they began. {longer}."
    return None


def _judge(
    found: dict[str, Any], moving: np.ndarray, draws: int, remedies: _Remedies
) -> tuple[str, str]:
    if failure := _failure(found, moving, draws, remedies):
        return "failed", failure
    chains, divergences = len(moving), found["divergences"] or 0
    has_mixed = found["max_rhat"] <= MAX_RHAT and found["min_ess"] >= MIN_ESS
    if has_mixed and not divergences and chains > 1 and found.get("min_ebfmi", 1) >= MIN_EBFMI:
        return "converged", "The chains agree on every prediction checked. Go on to use the fit."
    advice = (
        f"The chains have not fully mixed: they differ by {found['disagreement']:.0%} of the "
        "predictive standard deviation. Use their pooled prediction, whose Monte Carlo error is "
        f"{found['mcse_share']:.0%} of it. {remedies.finer}."
    )
    if has_mixed:
        advice = "The chains agree, but the sampler had some trouble. Use the predictions."
    if chains == 1:
        advice = "One chain cannot show convergence, though its two halves agree. Run four."
    if divergences:
        advice += f" {counted(divergences, 'transition')} diverged: raise {remedies.gentler}."
    return "usable", advice
