"""Stacks whose members differ as much as members may, with weights that the tests choose."""

import warnings

import numpy as np

import pbnn
from tests.cases import BRIEF, data, quiet_fit, sized_data
from tests.shared_fits import shared

LINE, SMALL = pbnn.MLP(()), pbnn.MLP([4])
HMC, LAPLACE = BRIEF["hmc"], pbnn.Laplace(guard=False)
LEVELS = ["mid", "low", "high"]  # in no sorted order

# By the name of their data:
MEMBERS = {
    "mixture": [
        (pbnn.BNN(LINE, standardize="robust"), pbnn.GPLimit()),
        (pbnn.BNN(SMALL, pbnn.StudentT(), transform="log"), HMC),
        (pbnn.BNN(SMALL, pbnn.Mixture()), HMC),
    ],
    "two-targets": [(pbnn.BNN(LINE), pbnn.GPLimit()), (pbnn.BNN(SMALL), HMC)],
    "poisson": [
        (pbnn.BNN(SMALL, pbnn.Poisson()), HMC),
        (pbnn.BNN(LINE, pbnn.Hurdle(pbnn.NegativeBinomial())), HMC),
    ],
    "hurdle": [
        (pbnn.BNN(SMALL, pbnn.Hurdle(pbnn.Gaussian())), HMC),
        (pbnn.BNN(LINE, pbnn.Hurdle(pbnn.Gaussian()), transform="log"), HMC),
    ],
    "proportion": [
        (pbnn.BNN(SMALL, pbnn.Proportion()), HMC),
        (pbnn.BNN(LINE, pbnn.Proportion(noise=0.6)), HMC),
    ],
    "binomial": [
        (pbnn.BNN(LINE, pbnn.NegativeBinomial()), HMC),  # to which the size is just an input
        (pbnn.BNN(SMALL, pbnn.Binomial(trials="size")), HMC),
        (pbnn.BNN(LINE, pbnn.Poisson(exposure="size")), HMC),
    ],
    "categorical": [
        (pbnn.BNN(SMALL, pbnn.Categorical()), HMC),
        (pbnn.BNN(LINE, pbnn.Ordinal(LEVELS), standardize=False), HMC),
    ],
    "bernoulli": [
        (pbnn.BNN(LINE, pbnn.Bernoulli()), pbnn.GPLimit()),
        (pbnn.BNN(SMALL, pbnn.Ordinal(["yes", "no"])), HMC),
    ],
}
NUMBERS = [name for name in MEMBERS if name not in ("categorical", "bernoulli")]


def table(name, rows=48, seed=0):
    return (sized_data if name == "binomial" else data)(name, rows, seed)


def quiet_stack(members):
    with warnings.catch_warnings(action="ignore", category=pbnn.ConvergenceWarning):
        return pbnn.stack(members)


def weighted(members, weights):
    pool = pbnn.Stack._of(members)
    vars(pool)["_weights"] = np.array(weights) / np.sum(weights)
    return pool


@shared
def pooled(name):
    members = [quiet_fit(model, *table(name), method) for model, method in MEMBERS[name]]
    return weighted(members, np.arange(len(members)) + 2.0)
