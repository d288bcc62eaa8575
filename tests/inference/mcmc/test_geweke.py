"""Geweke's (2004) test: transitions in turn with fresh targets must keep the prior."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special

import pbnn
from pbnn._numba.density import blocked
from pbnn.models.compiled import target_table
from tests.cases import LIKELIHOODS, compiled_sampler, data, program_for
from tests.truths import MAX_Z, z_scores

SAMPLERS = {"nuts": (31, True), "hmc": (6, False)}
ROWS, SHAPE = 8, 4
SMALL = pbnn.MLP([3])

pytestmark = pytest.mark.slow


def observed(likelihood, f, beta, rows, rng, limit):
    """Fresh targets, with their known errors, and censored beyond ± limit if there is one."""
    y = torch.from_numpy(likelihood.simulate(f, beta, rows, rng))
    if limit is None:
        return replace(rows, y=y)
    return replace(rows, y=y.clamp(-limit, limit), censored=y.sign() * (y.abs() > limit))


def geweke_z_scores(likelihood, sampler, network, limit=None, damage=None, iterations=24_000):
    # Wider weights give counts in the thousands, or almost no noise, and the chain then crawls.
    scale = 0.4 if likelihood in ("poisson", "negative-binomial", "heteroscedastic") else 0.8
    learnt, rng = pbnn.Learned(scale, shape=SHAPE), np.random.default_rng(0)
    own = {
        "gaussian": pbnn.Gaussian(learnt),
        "student-t": pbnn.StudentT(noise=learnt),
        "negative-binomial": pbnn.NegativeBinomial(learnt),
        "ordinal": pbnn.Ordinal(["low", "mid", "high", "top"], gaps=learnt),
    }
    prior = pbnn.Prior(weight=learnt, bias=learnt)
    bnn = pbnn.BNN(network, own.get(likelihood, LIKELIHOODS[likelihood]), prior)
    X, y = data(likelihood, rows=ROWS)
    inexact = {} if limit is None else {"y_std": np.linspace(0, 2, ROWS), "censored": 1}
    program = program_for(bnn, X + X[:, :1], y, **inexact)  # correlated, so that the axes rotate
    net, rows = program.model, program.rows
    chain = compiled_sampler(program, *SAMPLERS[sampler])
    state, density, groups = chain.state, chain.system.density, chain.system.groups
    if damage:
        damage(chain)
    chain.step(rng, 0.1, draws_scales=False)
    beta = torch.from_numpy(state.noise.value)  # a view, so it follows
    weights, precisions = [], []
    for _ in range(iterations):
        f = torch.from_numpy(density.f.reshape(net.network.width, -1)[:, :ROWS].T.astype(float))
        density.y[:] = blocked(
            target_table(net, observed(net.likelihood, f, beta, rows, rng, limit))
        )
        chain.step(rng, rng.uniform(0.3, 0.9), draws_scales=True)
        weights.append(state.weights.copy())
        precisions.append(np.concatenate([state.prior.value, state.noise.value]))
    precisions = np.array(precisions)
    z = weights * np.sqrt(precisions[:, groups.members] * groups.multiplier)
    records = np.column_stack([np.log(precisions), precisions, z, z**2, np.mean(z**2, axis=1)])
    rate, groups, size = SHAPE * scale**2, precisions.shape[1], z.shape[1]
    expected = [special.digamma(SHAPE) - np.log(rate)] * groups + [SHAPE / rate] * groups
    return np.abs(z_scores(records[500:], expected + [0] * size + [1] * (size + 1)))


@pytest.mark.parametrize(
    ("sampler", "likelihood", "network"),
    [
        ("nuts", "gaussian", SMALL),
        ("hmc", "gaussian", SMALL),
        ("nuts", "gaussian", pbnn.MLP([3, 2])),
        ("hmc", "student-t", SMALL),
        ("nuts", "categorical", SMALL),
        ("hmc", "poisson", SMALL),
        ("hmc", "heteroscedastic", SMALL),
    ],
    ids=str,
)
def test_the_joint_distribution_is_kept(sampler, likelihood, network):
    assert geweke_z_scores(likelihood, sampler, network).max() < MAX_Z


@pytest.mark.parametrize(
    ("likelihood", "limit"),
    [
        ("negative-binomial", None),
        ("ordinal", None),
        ("gaussian", 0.8),
        ("student-t", 0.8),
        ("heteroscedastic", 0.8),
    ],
)
def test_with_a_linear_path_other_scales_known_errors_and_censoring(likelihood, limit):
    network = pbnn.MLP([2], skip=True)
    assert geweke_z_scores(likelihood, "nuts", network, limit).max() < MAX_Z


@pytest.mark.parametrize("move", ["the noise's draw", "the scales' trajectory"])
def test_a_slightly_wrong_move_is_noticed(move):
    def miscount(chain):
        if "noise" in move:
            chain.state.noise.shape[:] += 0.5
        else:
            chain.system.tethers.shape[:] += 2

    assert geweke_z_scores("gaussian", "hmc", SMALL, None, miscount, 8_000).max() > MAX_Z
