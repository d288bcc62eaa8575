"""Each likelihood's negative log density on one block of rows, and its derivative in f.

A block of rows has any number of planes, of `columns` units each. The first is the targets, and
the second their weights, which are zero in padding. The rest are the kernel's own: for real
targets that are inexact, their known variances and their censored sides.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pbnn._numba import (
    binomial_costs,
    class_costs,
    count_costs,
    hurdle_costs,
    mixture_costs,
    proportion_costs,
    real_costs,
)
from pbnn._numba.jit import compiled, pasted
from pbnn._numba.simd import BLOCK

LIKELIHOODS = (
    "gaussian", "student-t", "heteroscedastic", "poisson", "negative-binomial", "bernoulli",
    "categorical", "ordinal", "proportion", "binomial", "mixture",
)  # fmt: skip
GAUSSIAN, STUDENT_T, HETEROSCEDASTIC, POISSON, NEGATIVE_BINOMIAL = range(5)
BERNOULLI, CATEGORICAL, ORDINAL, PROPORTION, BINOMIAL, MIXTURE = range(5, len(LIKELIHOODS))


class LikelihoodKernel(NamedTuple):
    """Which likelihood it is, how its rows are laid out, and its parameters."""

    kind: int
    columns: int
    planes: int
    constants: np.ndarray
    beta: np.ndarray  # the precision of each of its scales; a shared noise has just one
    has_hurdle: bool  # whose outputs come before the kind's own, and whose planes after


def build_kernel(
    name: str, constants: Sequence[float], has_hurdle: bool, scales: int, columns: int, planes: int
) -> LikelihoodKernel:
    kind, own = LIKELIHOODS.index(name), planes - hurdle_costs.PLANES * has_hurdle
    return LikelihoodKernel(
        kind, columns, own, np.array(constants, float), np.ones(scales), has_hurdle
    )


@compiled
def negative_log_likelihood(
    likelihood: LikelihoodKernel, f: np.ndarray, y: np.ndarray, errors: np.ndarray, rows: int
) -> float:
    """Fills `errors` with the derivative. Terms that do not depend on f may be left out."""
    kind, columns, planes, constants, beta, has_hurdle = likelihood
    first = columns * BLOCK if has_hurdle else 0
    own, own_errors = f[first:], errors[first:]
    cost = _cost_of_kind(likelihood, own, y, own_errors, rows)
    if has_hurdle:
        cost += hurdle_costs.zeros(f, y[planes * first :], errors, columns, rows)
        if kind == POISSON or kind == NEGATIVE_BINOMIAL:  # noqa: SIM109
            cost += hurdle_costs.truncation(own, y, beta, constants, own_errors, columns, rows)
    return cost


@pasted
def _cost_of_kind(
    likelihood: LikelihoodKernel, f: np.ndarray, y: np.ndarray, errors: np.ndarray, rows: int
) -> float:
    kind, columns, planes, constants, beta, _ = likelihood
    is_exact = planes == 2
    if kind == GAUSSIAN and is_exact:
        return real_costs.gaussian(f, y, beta, errors, columns, rows)
    if kind == STUDENT_T and is_exact:
        return real_costs.student_t(f, y, beta, constants[0], errors, columns, rows)
    if kind == HETEROSCEDASTIC and is_exact:
        return real_costs.heteroscedastic(f, y, constants, errors, columns, rows)
    if kind == GAUSSIAN or kind == STUDENT_T or kind == HETEROSCEDASTIC:  # noqa: SIM109
        df = constants[0] if kind == STUDENT_T else math.inf
        return real_costs.inexact(f, y, beta, constants, df, errors, columns, rows)
    if kind == POISSON:
        return count_costs.poisson(f, y, constants, errors, columns, rows)
    if kind == NEGATIVE_BINOMIAL:
        return count_costs.negative_binomial(f, y, beta, constants, errors, columns, rows)
    if kind == BERNOULLI:
        return class_costs.bernoulli(f, y, errors, columns, rows)
    if kind == CATEGORICAL:
        return class_costs.categorical(f, y, errors, columns, rows)
    if kind == ORDINAL:
        return class_costs.ordinal(f, y, beta, errors, columns, rows)
    if kind == PROPORTION:
        return proportion_costs.proportion(f, y, beta, constants, errors, columns, rows)
    if kind == BINOMIAL:
        return binomial_costs.binomial(f, y, beta, constants, errors, columns, rows)
    if kind == MIXTURE:
        return mixture_costs.mixture(f, y, constants, is_exact, errors, columns, rows)
    raise NotImplementedError("No compiled kernel for this likelihood.")


@compiled
def normaliser(likelihood: LikelihoodKernel, y: np.ndarray, rows: int) -> float:
    """The terms that `negative_log_likelihood` leaves out, and that depend on beta."""
    kind, columns, planes, _, beta, _ = likelihood
    if not len(beta) or kind == PROPORTION:
        return 0.0
    if kind == GAUSSIAN or kind == STUDENT_T:  # noqa: SIM109
        if planes > 2:  # `inexact` leaves nothing out
            return 0.0
        return real_costs.normaliser(y[columns * BLOCK :], beta, columns, rows)
    if kind == NEGATIVE_BINOMIAL:
        return count_costs.normaliser(y, beta, columns, rows)
    if kind == ORDINAL:
        return class_costs.ordinal_normaliser(y, beta, columns, rows)
    if kind == BINOMIAL:
        return binomial_costs.normaliser(y, beta, columns, rows)
    raise NotImplementedError("No compiled normaliser for this likelihood.")


@compiled
def is_proportional_to_beta(likelihood: LikelihoodKernel) -> bool:
    """Whether `negative_log_likelihood` is its one precision times a function of f."""
    kind, _, planes, _, beta, has_hurdle = likelihood
    return kind == GAUSSIAN and planes == 2 and len(beta) == 1 and not has_hurdle
