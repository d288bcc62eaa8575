"""The same work in NumPyro, bde and laplace-torch. Each is imported only where it runs."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats
from timing import microseconds
from uci_sets import Split

UNITS = 50


class Fit(NamedTuple):
    log_likelihood: float
    seconds: float  # of processor time, without imports
    compiling: float = 0.0  # the part of them that JAX spent compiling


def _standardised(split: Split) -> Split:
    X, y, X_test, y_test = split
    inputs = ((part - X.mean(0)) / X.std(0) for part in (X, X_test))
    targets = ((part - y.mean()) / y.std() for part in (y, y_test))
    pairs = zip(inputs, targets, strict=True)
    return Split(*(part.astype(np.float32) for pair in pairs for part in pair))


def _score(split: Split, mean: Any, scale: Any) -> float:
    """The test log-likelihood of a mixture, (components, rows), in the target's own units."""
    each = stats.norm.logpdf(_standardised(split).y_test, np.asarray(mean), np.asarray(scale))
    return float(special.logsumexp(each, axis=0).mean() - np.log(len(each) * split.y.std()))


def _jax_timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # or running and compiling overlap
    spans: list[tuple[float, float]] = []

    def listen(event: str, start: float, end: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):  # tracing, lowering and compiling
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(listen)
    began, clock = time.process_time(), time.time()
    result = jax.block_until_ready(work())
    seconds, compiling, reached = time.process_time() - began, 0.0, 0.0
    for start, end in sorted(spans):  # which nest
        compiling, reached = compiling + max(0, end - max(start, reached)), max(reached, end)
    return result, seconds, compiling * seconds / (time.time() - clock)


def _numpyro_network(x: Any, y: Any = None, noise: float | None = None) -> None:
    """pbnn's default model, non-centred; or with `noise`, the same under unit scales."""
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    def weights(name: str, groups: tuple[int, ...], *shape: int) -> Any:
        unit = numpyro.sample(name, dist.Normal().expand(shape).to_event())
        if noise is not None:
            return unit
        hyperprior = dist.Gamma(0.5, 0.5 * 0.3**2).expand(groups).to_event()
        return unit * numpyro.sample(f"{name}_precision", hyperprior) ** -0.5

    inputs = x.shape[1]
    first = weights("w1", (inputs, 1), inputs, UNITS) / inputs**0.5
    hidden = jnp.tanh(x @ first + weights("b1", (), UNITS))
    f = hidden @ (weights("w2", (), UNITS) / UNITS**0.5) + weights("b2", (), 1)
    scale = noise or numpyro.sample("beta", dist.Gamma(0.1, 0.1 * 0.003**2)) ** -0.5
    numpyro.sample("y", dist.Normal(numpyro.deterministic("f", f), scale), obs=y)


def numpyro_step(split: Split, noise: float, step: float, depth: int) -> float:
    import jax
    from numpyro.infer import NUTS

    arguments = (*_standardised(split)[:2], noise)
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False}
    kernel = NUTS(_numpyro_network, step_size=step, max_tree_depth=depth, **fixed)
    state = kernel.init(jax.random.PRNGKey(0), 0, model_args=arguments)
    transition = jax.jit(lambda state: kernel.sample(state, arguments, {}))
    return microseconds(lambda: int(transition(state).num_steps))


def numpyro_fit(split: Split, iterations: int) -> Fit:
    """Four chains at depth 8, half of each for warm-up, from pbnn's starting noise."""
    import jax
    from numpyro.infer import MCMC, NUTS, Predictive, init_to_value

    X, y, X_test, _ = _standardised(split)
    start = init_to_value(values={"beta": 0.25**-2})
    kernel = NUTS(_numpyro_network, max_tree_depth=8, init_strategy=start)
    lengths = {"num_warmup": iterations // 2, "num_samples": iterations // 2, "num_chains": 4}

    def in_turn(chain: Any) -> Any:  # NumPyro's "sequential" would compile each chain anew
        return jax.jit(lambda starts: jax.lax.map(chain, starts))

    mcmc = MCMC(kernel, chain_method=in_turn, progress_bar=False, **lengths)
    key = jax.random.PRNGKey(0)
    draws, *times = _jax_timed(lambda: mcmc.run(key, X, y) or mcmc.get_samples())
    del draws["f"]
    f = Predictive(_numpyro_network, draws)(key, X_test)["f"]
    return Fit(_score(split, f, draws["beta"][:, None] ** -0.5), *times)


def bde_fit(split: Split) -> Fit:
    """The settings of its README, with four members and longer chains."""
    from bde import BdeRegressor

    X, y, X_test, _ = _standardised(split)
    training = {"epochs": 200, "patience": 10, "lr": 1e-3, "weight_decay": 1e-4}
    sampling = {"warmup_steps": 20_000, "n_samples": 5_000, "n_thinning": 10}
    regressor = BdeRegressor(n_members=4, hidden_layers=[16, 16], **training, **sampling)
    _, *times = _jax_timed(lambda: regressor.fit(X, y).positions_eT_)
    raw = np.asarray(regressor.predict(X_test, raw=True), float).reshape(-1, len(X_test), 2)
    return Fit(_score(split, raw[..., 0], np.logaddexp(0, raw[..., 1]) + 1e-6), *times)


def laplace_torch_fit(split: Split) -> Fit:
    """Full-batch Adam in float32, with full curvature from its torch.func back end, the faster."""
    import torch
    from laplace import marglik_training
    from laplace.curvature import GGNInterface
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    X, y, X_test, _ = map(torch.from_numpy, _standardised(split))
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(X.shape[1], UNITS), nn.Tanh(), nn.Linear(UNITS, 1))
    # One ready batch: a loader that gathers row by row would cost more than the network does.
    loader = DataLoader(TensorDataset(X, y[:, None]), batch_size=None, sampler=[slice(None)])
    settings = {"optimizer_kwargs": {"lr": 0.01}, "marglik_frequency": 100, "n_epochs": 3_000}
    began = time.process_time()
    posterior, *_ = marglik_training(
        network, loader, "regression", "full", GGNInterface, **settings
    )
    seconds = time.process_time() - began
    mean, variance = posterior(X_test)
    scale = (variance.flatten() + posterior.sigma_noise.detach() ** 2).sqrt()
    return Fit(_score(split, mean.detach().T, scale.detach()), seconds)
