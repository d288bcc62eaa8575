"""Diagnostics of Markov chains, on what the network predicts rather than on its weights.

Weights never look converged: permuting units or flipping their signs leaves the function as it
was, and each chain keeps to one of those copies.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbnn._errors import counted
from pbnn._results import arviz_bridge
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.draws import Draws
from pbnn.models.likelihoods import Likelihood
from pbnn.models.observations import Observations

# The thresholds; docs/diagnostics.md gives the reasons.
MOST_RHAT, LEAST_ESS, LEAST_EBFMI = 1.01, 400, 0.3
MOST_DISAGREEMENT, MOST_DISAGREEMENT_AWAY, MOST_DIVERGENT = 0.35, 0.9, 0.1
FEWEST_DRAWS, LEAST_MOVING = 50, 0.1

_PROBE_VALUES = 60  # outputs watched at training rows, and as many away from them


def probe_rows(x: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
    """Some training rows, and as many points between and beyond them."""
    generator = torch.Generator().manual_seed(0)
    count = min(len(x), max(12, _PROBE_VALUES // outputs))
    near = x[torch.randperm(len(x), generator=generator)[:count]]
    partners = x[torch.randint(len(x), (count,), generator=generator)]
    along = 2 * torch.rand(count, generator=generator, dtype=x.dtype) - 0.5
    return near, torch.lerp(near, partners, along.view(-1, *[1] * (x.ndim - 1)))


def diagnose(
    belief: Draws, data: Observations, stats: dict[str, np.ndarray], max_depth: int | None
) -> Diagnostics:
    model, (chains, draws) = belief.model, belief.shape
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else None
    if draws < 8:
        return Diagnostics("failed", _too_short(draws), divergences=divergences)

    sample = belief.export()
    probes = torch.cat(probe_rows(data.x, model.network.width))
    f = model.likelihood.identified(sample.functions(probes))
    watched = [
        f.flatten(1),
        sample.beta[:, model.noise.learned].log(),
        torch.from_numpy(stats["lp"]).view(-1, 1),
    ]
    quantities = torch.cat(watched, dim=1).view(chains, draws, -1).numpy()
    # A constant output has no R-hat and is left out. A constant log joint means a stuck chain.
    varies = np.append(np.ptp(quantities[..., :-1], axis=(0, 1)) > 0, True)
    mixing = arviz_bridge.mixing(quantities[..., varies])
    rhat = np.nan_to_num(mixing.rhat, nan=np.inf, posinf=np.inf)
    bulk, tail = (float(np.nan_to_num(ess).min()) for ess in (mixing.bulk_ess, mixing.tail_ess))

    details: dict[str, Any] = {
        "median_rhat": float(np.median(rhat)),
        "min_bulk_ess": bulk,
        "min_tail_ess": tail,
    }
    details |= _shares_of_spread(model.likelihood.given(sample.beta[:, None]), f, chains)
    if "energy" in stats:
        energy = stats["energy"]
        ebfmi = np.square(np.diff(energy)).mean(1) / np.maximum(energy.var(1), 1e-300)
        details["min_ebfmi"] = float(ebfmi.min())
    if "tree_depth" in stats:
        details["mean_tree_depth"] = float(stats["tree_depth"].mean())
        details["share_at_max_depth"] = float((stats["tree_depth"] == max_depth).mean())
    figures = {
        "max_rhat": float(rhat.max()),
        "min_ess": min(bulk, tail),
        "divergences": divergences,
    }
    moving = (belief.weights.diff(dim=1) != 0).any(-1).double().mean(1).numpy()
    if "acceptance_rate" in stats:  # rescaling moves the weights even if no trajectory does
        moving = np.minimum(moving, stats["acceptance_rate"].mean(1))
    verdict, advice = _judge(figures | details, moving, draws)
    return Diagnostics(verdict, advice, details=details, **figures)  # type: ignore[arg-type]


def _shares_of_spread(likelihood: Likelihood, f: Tensor, chains: int) -> dict[str, float]:
    """Root-mean-square figures over the probes, each as a share of the predictive sd there."""
    mean, variance = likelihood.moments(f)
    total = (mean.var(0) + variance.mean(0)).clamp(min=1e-300)
    # Half-chains, as in split R-hat, so that a chain that drifts disagrees with itself.
    halves = [half.mean(0) for chain in mean.chunk(chains) for half in chain.chunk(2)]
    noises = torch.stack(
        [half.mean(0).sqrt() for chain in variance.chunk(chains) for half in chain.chunk(2)]
    )
    between = torch.stack(halves).var(0) + noises.var(0)
    # Classes share one distribution, so their terms pool; separate targets must each agree.
    if likelihood.target_kind == "class":
        shares = between.sum(-1, keepdim=True) / (total.sum(-1, keepdim=True) + 0.01)
    else:
        shares = between / total
    near, away = (float(part.mean(0).max().sqrt()) for part in shares.chunk(2))

    series = mean.flatten(1).view(chains, -1, total.numel()).numpy()
    errors = arviz_bridge.mean_errors(series) / total.flatten().sqrt().numpy()
    return {
        "disagreement": near,
        "disagreement_away": away,
        "mcse_share": float(np.sqrt(np.nanmean(errors**2))),
    }


def _too_short(draws: int) -> str:
    return f"{counted(draws, 'draw')} a chain are too few to judge. Take at least {FEWEST_DRAWS}."


def _judge(found: dict[str, Any], moving: np.ndarray, draws: int) -> tuple[str, str]:
    chains, divergences = len(moving), found["divergences"] or 0
    near, away = found["disagreement"], found["disagreement_away"]
    if divergences > MOST_DIVERGENT * chains * draws:
        return "failed", (
            f"{divergences / (chains * draws):.0%} of the transitions diverged, so the draws may "
            "be biased. Raise target_accept and warmup."
        )
    if moving.min() < LEAST_MOVING:
        return "failed", (
            f"Chain {moving.argmin()} is stuck: it moved in {moving.min():.0%} of its "
            "transitions. Raise warmup and target_accept."
        )
    if draws < FEWEST_DRAWS:
        return "failed", _too_short(draws)
    longer = "Raise warmup and draws, or lengthen the trajectories (max_depth, steps)"
    if not (near <= MOST_DISAGREEMENT and away <= MOST_DISAGREEMENT_AWAY):
        return "failed", (
            f"The chains predict different things: they disagree by {near:.0%} of the predictive "
            f"standard deviation at the data, and by {away:.0%} away from it. {longer}."
        )
    has_mixed = found["max_rhat"] <= MOST_RHAT and found["min_ess"] >= LEAST_ESS
    if has_mixed and not divergences and chains > 1 and found.get("min_ebfmi", 1) >= LEAST_EBFMI:
        return "converged", "The chains agree on every prediction checked. Go on to use the fit."
    if found["max_rhat"] > 1.1 and found["mcse_share"] < 1e-3:
        return "failed", f"The chains have hardly moved from where they began. {longer}."
    advice = (
        f"The chains have not fully mixed, but their predictions differ by only {near:.0%} of the "
        f"predictive standard deviation ({away:.0%} away from the data). Use the pooled "
        "predictions; for finer detail, run longer."
    )
    if chains == 1:
        advice = "One chain cannot show convergence, though its two halves agree. Run four."
    if divergences:
        advice += f" {counted(divergences, 'transition')} diverged: raise target_accept."
    return "usable", advice
