"""Geweke's (2004) test: transitions in turn with fresh targets must keep the prior."""

import numpy as np
import pytest
import torch
from scipy import special

import pbnn
from pbnn._numba.density import blocked
from pbnn.inference.mcmc.chain import ChainSettings
from pbnn.inference.mcmc.compiled_engine import Sampler
from pbnn.models.compiled import target_table
from pbnn.models.observations import Observations
from tests.cases import LIKELIHOODS, bound, data
from tests.truths import MOST_Z, z_scores

SAMPLERS = {"nuts": ChainSettings(1, 0, 0.8, max_depth=5), "hmc": ChainSettings(1, 0, 0.8, steps=6)}
ROWS, SHAPE = 8, 4


def geweke_z_scores(likelihood, sampler, hidden=(3,), damage=lambda _: None, iterations=24_000):
    # Wider weights give counts in the thousands, or almost no noise, and the chain then crawls.
    scale = 0.4 if likelihood in ("poisson", "heteroscedastic") else 0.8
    learnt, rng = pbnn.Learned(scale, shape=SHAPE), np.random.default_rng(0)
    noisy = {"gaussian": pbnn.Gaussian(learnt), "student-t": pbnn.StudentT(noise=learnt)}
    bnn = pbnn.BNN(
        pbnn.MLP(hidden),
        noisy.get(likelihood, LIKELIHOODS[likelihood]),
        pbnn.Prior(weight=learnt, bias=learnt),
    )
    X, y = data(likelihood, rows=ROWS)
    net, rows = bound(bnn, X + X[:, :1], y)  # correlated, so that the axes really rotate
    start, never = net.network.initial(torch.Generator()), np.zeros(1, np.uint8)
    chain = Sampler(net, rows, SAMPLERS[sampler], start, never)
    state, density = chain.state, chain.density
    damage(chain)
    chain.step(rng, 0.1, draw_scales=False)
    given = net.likelihood.given(torch.from_numpy(state.noise.value))  # a view, so it follows
    weights, precisions = [], []
    for _ in range(iterations):
        f = torch.from_numpy(density.f.reshape(given.outputs, -1)[:, :ROWS].T.astype(float))
        fresh = Observations(rows.x, torch.from_numpy(given.simulate(f, rng)))
        density.y[:] = blocked(target_table(net, fresh))
        chain.step(rng, rng.uniform(0.3, 0.9), draw_scales=True)
        weights.append(state.weights.copy())
        precisions.append(np.concatenate([state.prior.value, state.noise.value]))
    precisions = np.array(precisions)
    z = weights * np.sqrt(precisions[:, state.prior.group] * state.multiplier)
    records = np.column_stack([np.log(precisions), precisions, z, z**2, np.mean(z**2, axis=1)])
    rate, groups, size = SHAPE * scale**2, precisions.shape[1], z.shape[1]
    expected = [special.digamma(SHAPE) - np.log(rate)] * groups + [SHAPE / rate] * groups
    return np.abs(z_scores(records[500:], expected + [0] * size + [1] * (size + 1)))


@pytest.mark.parametrize(
    ("likelihood", "hidden"),
    [
        ("gaussian", [3]),
        ("gaussian", [3, 2]),
        ("student-t", [3]),
        ("categorical", [3]),
        ("poisson", [3]),
        ("heteroscedastic", [3]),
    ],
    ids=str,
)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_joint_distribution_is_kept(sampler, likelihood, hidden):
    assert geweke_z_scores(likelihood, sampler, hidden).max() < MOST_Z


def test_a_slightly_wrong_gibbs_step_is_noticed():
    def miscount(chain):
        chain.state.noise.counts[:] += 1

    assert geweke_z_scores("gaussian", "hmc", damage=miscount, iterations=8_000).max() > MOST_Z
