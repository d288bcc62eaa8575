"""Geweke's (2004) test: transitions in turn with fresh targets must keep the prior."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special

import pbnn
from pbnn.models.compiled import target_table
from tests.cases import LIKELIHOODS, SIZED, compiled_sampler, data, program_for, sized_data
from tests.inference.mcmc.geweke import by_row, draw_targets, successive_draws
from tests.truths import MAX_Z, assert_mean, z_scores

SAMPLERS = {"nuts": (31, "no-U-turn"), "hmc": (6, "fixed length")}
ROWS, SHAPE = 8, 4
SMALL, WITH_PATH = pbnn.MLP([3]), pbnn.MLP([2], skip=True)
# A finite limit censors the targets beyond ± it, and gives them known errors.
CASES = [
    ("nuts", "gaussian", SMALL, np.inf),
    ("hmc", "gaussian", SMALL, np.inf),
    ("nuts", "gaussian", pbnn.MLP([3, 2]), np.inf),
    ("nuts", "gaussian", pbnn.MLP([2], skip=True, bins=2), np.inf),
    ("hmc", "student-t", SMALL, np.inf),
    ("nuts", "categorical", SMALL, np.inf),
    ("hmc", "poisson", SMALL, np.inf),
    ("hmc", "heteroscedastic", SMALL, np.inf),
    ("nuts", "negative-binomial", WITH_PATH, np.inf),
    ("nuts", "ordinal", WITH_PATH, np.inf),
    ("nuts", "proportion", SMALL, np.inf),
    ("nuts", "binomial", SMALL, np.inf),
    ("nuts", "negative-binomial with exposure", SMALL, np.inf),
    ("nuts", "mixture", WITH_PATH, np.inf),
    ("nuts", "hurdle", SMALL, np.inf),
    ("nuts", "hurdle with exposure", SMALL, np.inf),
    ("nuts", "mixture", SMALL, 0.8),
    ("nuts", "gaussian", WITH_PATH, 0.8),
    ("nuts", "student-t", WITH_PATH, 0.8),
    ("nuts", "heteroscedastic", WITH_PATH, 0.8),
]

pytestmark = pytest.mark.slow


def scale_for(likelihood):
    # Wider weights give counts in the thousands, or almost no noise, and the chain then crawls.
    return 0.8 if likelihood in ("gaussian", "student-t", "categorical", "ordinal") else 0.4


def program_with_one_hyperprior(likelihood, network, limit):
    learnt = pbnn.Learned(scale_for(likelihood), shape=SHAPE)
    odds = replace(learnt, scale=learnt.scale**2)
    own = {
        "gaussian": pbnn.Gaussian(learnt),
        "student-t": pbnn.StudentT(noise=learnt),
        "negative-binomial": pbnn.NegativeBinomial(learnt),
        "ordinal": pbnn.Ordinal(["low", "mid", "high", "top"], gaps=learnt),
        "proportion": pbnn.Proportion(learnt, zeros=odds, ones=odds),
        "mixture": pbnn.Mixture(2),
        "hurdle": pbnn.Hurdle(pbnn.Gaussian(learnt)),
        "hurdle with exposure": pbnn.Hurdle(pbnn.NegativeBinomial(learnt, exposure="size")),
        "binomial": pbnn.Binomial("size", learnt),
        "negative-binomial with exposure": pbnn.NegativeBinomial(learnt, exposure="size"),
    }
    prior = pbnn.Prior(weight=learnt, bias=learnt)
    bnn = pbnn.BNN(network, own.get(likelihood) or LIKELIHOODS[likelihood], prior)
    if likelihood == "hurdle with exposure":
        X, y = sized_data("negative-binomial with exposure", ROWS)
        return program_for(bnn, X.assign(size=X["size"].clip(2, 6)), y)
    if likelihood in SIZED:
        return program_for(bnn, *sized_data(likelihood, ROWS))
    X, y = data(likelihood, rows=2 * ROWS if network.bins else ROWS)  # a knot takes five
    inexact = {} if limit == np.inf else {"y_std": np.linspace(0, 2, ROWS), "censored": 1}
    return program_for(bnn, X + X[:, :1], y, **inexact)  # correlated, so that the axes rotate


def geweke_z_scores(sampler, likelihood, network, limit, damage=None, iterations=24_000):
    program = program_with_one_hyperprior(likelihood, network, limit)
    chain = compiled_sampler(program, *SAMPLERS[sampler])
    if damage:
        damage(chain)
    weights, precisions = successive_draws(chain, limit, iterations, np.random.default_rng(0))
    groups, scale = chain.system.groups, scale_for(likelihood)
    z = weights * np.sqrt(precisions[:, groups.members] * groups.multiplier)
    records = np.column_stack([np.log(precisions), precisions, z, z**2, np.mean(z**2, axis=1)])
    rate, groups, size = SHAPE * scale**2, precisions.shape[1], z.shape[1]
    expected = [special.digamma(SHAPE) - np.log(rate)] * groups + [SHAPE / rate] * groups
    return np.abs(z_scores(records[500:], expected + [0] * size + [1] * (size + 1)))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_joint_distribution_is_kept(case):
    assert geweke_z_scores(*case).max() < MAX_Z


@pytest.mark.parametrize(("likelihood", "limit"), sorted({case[1::2] for case in CASES}))
def test_the_fresh_targets_are_those_that_the_likelihood_simulates(likelihood, limit):
    program, rng = program_with_one_hyperprior(likelihood, SMALL, limit), np.random.default_rng(0)
    net, density = program.model, compiled_sampler(program, 1).system.density
    copies = 4_000
    beta = rng.uniform(1, 4, len(net.likelihood.parameters))
    outputs, targets = by_row(density.f, ROWS), by_row(density.y, ROWS)
    outputs[:] = rng.normal(size=outputs.shape)
    found = np.empty((copies, *targets.shape))
    for copy in found:
        draw_targets(density.likelihood, beta, outputs, targets, limit, rng)
        copy[:] = targets

    index = np.tile(np.arange(ROWS), copies)
    f, rows = torch.from_numpy(outputs[index]).double(), program.rows[index]
    y = torch.from_numpy(net.likelihood.simulate(f, torch.from_numpy(beta), rows, rng))
    rows = replace(rows, y=y)
    if limit < np.inf:
        rows = replace(rows, y=y.clamp(-limit, limit), censored=y.sign() * (y.abs() > limit))
    expected = target_table(net, rows).astype(np.float32).reshape(found.shape)
    for statistic in (np.arcsinh, lambda cells: np.arcsinh(cells) ** 2):  # which tames heavy tails
        differences = statistic(found) - statistic(expected.astype(float))
        assert_mean(differences[:, differences.any(0)], 0)


@pytest.mark.parametrize("move", ["the noise's draw", "the scales' trajectory"])
def test_a_slightly_wrong_move_is_noticed(move):
    def miscount(chain):
        if "noise" in move:
            chain.state.noise.shape[:] += 0.5
        else:
            chain.system.reference_scale.shape[:] += 2

    assert geweke_z_scores("hmc", "gaussian", SMALL, np.inf, miscount, 8_000).max() > MAX_Z
