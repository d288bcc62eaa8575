"""How well the chains' predictions mix, under the defaults and under ideas for doing better.

Chains from modes and the dense mass matrix are experiments, made here from pbnn's private parts.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import torch
from timing import print_table
from uci import settings
from uci_sets import DATA_HELP, Split, load_split

import pbnn
from pbnn._progress import Monitor
from pbnn._results import arviz_bridge
from pbnn.inference.laplace.curvature import gauss_newton
from pbnn.inference.mcmc.chain import ChainSettings
from pbnn.inference.mcmc.compiled_engine import Sampler, StepSize
from pbnn.models.compiled import CompiledObjective

Draw = tuple[torch.Tensor, ...]  # weights, prior precisions and noise precisions
MODEL = pbnn.BNN()


def fitted(model: pbnn.BNN, method: pbnn.NUTS | pbnn.HMC, split: Split) -> pbnn.Posterior:
    return pbnn.fit(model, split.X, split.y, method, progress=False)


def pooled(split: Split, chains: list[Iterator[Draw]]) -> pbnn.Posterior:
    stacked = [[torch.stack(part) for part in zip(*chain, strict=True)] for chain in chains]
    parts = (torch.stack(part) for part in zip(*stacked, strict=True))
    sites = MODEL.to_pyro(split.X, split.y).model.site_values(*parts)
    return pbnn.Posterior.from_draws(MODEL, split.X, split.y, sites)


def from_modes(split: Split) -> pbnn.Posterior:
    """Eight chains of 30 + 100 iterations, each from a mode that Laplace found."""
    belief = pbnn.fit(MODEL, split.X, split.y, pbnn.Laplace(modes=8), progress=False)._belief
    data = MODEL.to_pyro(split.X, split.y).observations
    plan, rng = ChainSettings(100, 30, 0.8, steps=150), np.random.default_rng(0)

    def chain(weights: torch.Tensor, alpha: torch.Tensor, beta: torch.Tensor) -> Iterator[Draw]:
        sampler = Sampler(belief.model, data, plan, weights, np.zeros(1, np.uint8))
        scales, size = (sampler.state.prior.value, sampler.state.noise.value), StepSize(0.5, plan)
        scales[0][:], scales[1][:] = alpha, beta
        for iteration in range(plan.warmup + plan.draws):
            move, _ = sampler.step(rng, size.jittered(rng), iteration > 10)
            if iteration < plan.warmup:
                size.update(move.acceptance)
            else:
                yield tuple(map(torch.tensor, (sampler.weights(), *scales)))

    return pooled(split, [chain(mode.weights, mode.alpha, mode.beta) for mode in belief.modes])


def dense_mass(split: Split) -> pbnn.Posterior:
    """After the usual warm-up, the mass is the Gauss-Newton curvature where each chain stands."""
    belief = fitted(MODEL, pbnn.HMC(draws=1), split)._belief
    model, data = belief.model, MODEL.to_pyro(split.X, split.y).observations
    prior, noise = model.prior, model.noise
    plan, rng = ChainSettings(150, 50, 0.8, steps=50), np.random.default_rng(0)
    energy = CompiledObjective(model, data, Monitor())

    def gamma(shape: torch.Tensor, rate: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(rng.standard_gamma(shape.numpy())) / rate

    def chain(weights: torch.Tensor, alpha: torch.Tensor, beta: torch.Tensor) -> Iterator[Draw]:
        curvature = gauss_newton(model, data, weights, beta, "full")
        (block,) = curvature.covariance(prior.per_weight(alpha)).blocks
        root, size = block.colour(torch.eye(len(weights)).double()).float(), StepSize(0.05, plan)
        for iteration in range(plan.warmup + plan.draws):
            energy.fix_scales(alpha, beta)
            step, position = size.jittered(rng), weights
            momentum = torch.from_numpy(rng.standard_normal(len(weights), np.float32))
            potential, gradient = energy(position)
            start = potential + float(momentum @ momentum) / 2
            momentum -= step / 2 * (root @ gradient.float())
            for left in reversed(range(plan.steps)):
                position = position + step * (momentum @ root)
                potential, gradient = energy(position)
                momentum -= (step if left else step / 2) * (root @ gradient.float())
            gain = np.nan_to_num(start - potential - float(momentum @ momentum) / 2, nan=-np.inf)
            weights = position if np.log(rng.random()) < gain else weights
            alpha = gamma(
                prior.precisions.shape + prior.summed(torch.ones_like(weights)) / 2,
                prior.precisions.rate + prior.summed(prior.multiplier * weights**2) / 2,
            )
            squares = (data.y - model.network(weights, data.x)).square().sum()
            beta = gamma(noise.shape + len(data) / 2, noise.rate + squares / 2)
            if iteration < plan.warmup:
                size.update(float(np.exp(min(0.0, gain))))
            else:
                yield weights, alpha, beta

    starts = zip(belief.weights[:, 0], belief.alpha[:, 0], belief.beta[:, 0], strict=True)
    return pooled(split, [chain(*start) for start in starts])


LEADS: dict[str, Callable[[Split], pbnn.Posterior]] = {
    "`NUTS()`": partial(fitted, MODEL, pbnn.NUTS()),
    "`HMC()`": partial(fitted, MODEL, pbnn.HMC()),
    "Two hidden layers, 30-15": partial(fitted, pbnn.BNN(pbnn.MLP([30, 15])), pbnn.HMC()),
    "Heteroscedastic": partial(fitted, pbnn.BNN(likelihood=pbnn.Heteroscedastic()), pbnn.HMC()),
    "Both, in six short chains: the recipe": partial(fitted, *settings("recipe", "")),
    "Eight short chains from Laplace's modes": from_modes,
    "A dense Gauss-Newton mass matrix": dense_mass,
}


def measure(lead: Callable[[Split], pbnn.Posterior], split: Split) -> list[str]:
    """Medians over the test rows, of the predicted mean."""
    began = time.process_time()
    posterior = lead(split)
    seconds = time.process_time() - began
    predictive, belief = posterior.predict(split.X_test), posterior._belief
    means = belief.outputs(posterior.to_pyro().encode(split.X_test)).mean[..., 0]
    found = arviz_bridge.mixing(means.view(*belief.shape, -1).numpy())
    return [
        f"{predictive.log_prob(split.y_test).mean():.2f}",
        f"{np.median(found.rhat):.2f}",
        f"{np.median(found.bulk_ess) / seconds:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    data = parser.parse_args().data
    yacht, concrete = load_split(data, "yacht"), load_split(data, "concrete")
    torch.set_num_threads(1)
    header = ["", "yacht: log-lik.", "R-hat", "ESS/s", "concrete: log-lik.", "R-hat", "ESS/s"]
    with joblib.parallel_config(n_jobs=1), warnings.catch_warnings(action="ignore"):
        for method in (pbnn.HMC(draws=8, warmup=0), pbnn.Laplace()):  # compiles, untimed
            fitted(MODEL, method, yacht)
        rows = (
            [name, *measure(run, yacht), *measure(run, concrete)] for name, run in LEADS.items()
        )
        print_table(header, rows)


if __name__ == "__main__":
    main()
