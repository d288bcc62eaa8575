"""The loop of Geweke's test, compiled: fresh targets and one transition, in turn.

To add a likelihood, give it a branch in `draw_targets`.
"""

import math

import numba
import numpy as np
from numba.extending import intrinsic

from pbnn._numba import count_costs, likelihoods
from pbnn._numba.jit import compiled
from pbnn._numba.simd import BLOCK
from pbnn._numba.trajectories import TrajectorySettings
from pbnn._numba.transition import transition

STEP_SIZES = (0.3, 0.9)
# A row's cells, for one real target that is inexact. Its weight comes between the first two.
TARGET, KNOWN_VARIANCE, CENSORED = 0, 2, 3


@compiled
def _category(logits, uniform):
    total = 0.0
    for logit in logits:
        total += math.exp(logit)
    for label in range(len(logits) - 1):
        uniform -= math.exp(logits[label]) / total
        if uniform < 0:
            return label
    return len(logits) - 1


@compiled
def _level(latent, beta):
    """The number of cut points below `latent`. They average zero, and beta is each 1/gap²."""
    cut = total = 0.0
    for precision in beta:
        cut += 1 / math.sqrt(precision)
        total += cut
    cut = -total / (len(beta) + 1)
    for level in range(len(beta)):
        if latent < cut:
            return level
        cut += 1 / math.sqrt(beta[level])
    return len(beta) + (latent >= cut)


@numba.njit(error_model="numpy", no_cfunc_wrapper=True)
def draw_targets(kernel, beta, outputs, targets, limit, rng):
    """Fill (rows, planes × columns) with fresh targets, which are censored beyond ± limit."""
    kind, constants, is_inexact = kernel.kind, kernel.constants, limit < math.inf
    for row in range(len(outputs)):
        f, cells = outputs[row], targets[row]
        is_zero = False
        if kernel.has_hurdle:  # whose last three planes are the zero, the weight and a shift
            is_zero = math.log(1 / rng.random() - 1) < f[0] + cells[len(cells) - 1]
            f, cells[1], cells[len(cells) - 3] = f[1:], not is_zero, is_zero
        known = cells[KNOWN_VARIANCE] if is_inexact else 0.0
        if is_zero:
            y = 1.0
        elif kind == likelihoods.GAUSSIAN:
            y = f[0] + math.sqrt(1 / beta[0] + known) * rng.standard_normal()
        elif kind == likelihoods.STUDENT_T:
            mixing = rng.standard_gamma(constants[0] / 2) / (constants[0] / 2)
            y = f[0] + math.sqrt((1 / beta[0] + known) / mixing) * rng.standard_normal()
        elif kind == likelihoods.HETEROSCEDASTIC:
            noise = math.log1p(math.exp(f[1])) + constants[0]
            y = f[0] + math.sqrt(noise * noise + known) * rng.standard_normal()
        elif kind == likelihoods.POISSON or kind == likelihoods.NEGATIVE_BINOMIAL:
            rate = math.exp(count_costs.link(f[0] + constants[0], constants[1])[0] + cells[2])
            y = -1
            while y < kernel.has_hurdle:
                gain = rng.standard_gamma(beta[0]) / beta[0] if len(beta) else 1.0
                y = rng.poisson(rate * gain)
        elif kind == likelihoods.MIXTURE:  # of two components
            first = math.log1p(math.exp(f[5] + f[1] + constants[2]))
            second = math.log1p(math.exp(f[5] + f[2] + constants[4]))
            is_second = math.log(1 / rng.random() - 1) < f[4] + constants[5]
            noise = (
                (second if is_second else first) + constants[0] * (first + second) + constants[1]
            )
            y = f[0] + is_second * noise * f[3]
            y += math.sqrt(noise * noise + known) * rng.standard_normal()
        elif kind == likelihoods.BINOMIAL:
            first = rng.standard_gamma(beta[0] / (1 + math.exp(-f[0] - constants[1])))
            second = rng.standard_gamma(beta[0] / (1 + math.exp(f[0] + constants[1])))
            y, trials = 0, cells[TARGET] + cells[2]
            for _ in range(int(trials)):
                y += rng.random() * (first + second) < first
            cells[2] = trials - y
        elif kind == likelihoods.CATEGORICAL:
            y = _category(f, rng.random())
        elif kind == likelihoods.ORDINAL:
            y = _level(f[0] + math.log(1 / rng.random() - 1), beta)
        elif kind == likelihoods.PROPORTION:
            ends = math.exp(-f[0]) / beta[1], math.exp(f[0]) / beta[2]
            place = rng.random() * (ends[0] + 1 + ends[1]) - ends[0]
            y = math.floor(min(max(place, -1.0), 1.0))
            first = rng.standard_gamma(beta[0] / (1 + math.exp(-f[0] - constants[1])))
            second = rng.standard_gamma(beta[0] / (1 + math.exp(f[0] + constants[1])))
            cells[2] = math.log(0.5 if y else first / (first + second))
            cells[3] = math.log(0.5 if y else second / (first + second))
        else:
            raise NotImplementedError("No simulator for this likelihood.")
        if kind == likelihoods.CATEGORICAL or kind == likelihoods.ORDINAL:
            for label in range(kernel.columns):
                cells[label] = label == y
        elif is_inexact:
            cells[CENSORED] = int(y > limit) - int(y < -limit)
            cells[TARGET] = y if abs(y) <= limit else math.copysign(limit, y)
        else:
            cells[TARGET] = y


@intrinsic
def _call_transition(_, system, workspace, state, rng, settings, draws_scales):
    """Call the sampler that Python has loaded, by its address.

    An ordinary call would copy the sampler into the caller, and optimise all of it again.
    """
    loaded = transition.overloads[system, workspace, state, rng, settings, draws_scales]
    result, kinds = loaded.signature.return_type, loaded.signature.args
    address = loaded.library.get_pointer_to_function(loaded.fndesc.llvm_func_name)

    def generate(context, builder, signature, values):
        convention = context.call_conv
        pointer = convention.get_function_type(result, kinds).as_pointer()
        function = builder.inttoptr(context.get_constant(numba.uintp, address), pointer)
        status, _ = convention.call_function(builder, function, result, kinds, values)
        with builder.if_then(status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return numba.none(*kinds), generate


@numba.njit(no_cfunc_wrapper=True)
def _iterate(system, workspace, state, rng, settings, outputs, targets, limit, records):
    kind, _, steps, max_depth, allowance = settings
    kernel, beta = system.density.likelihood, state.noise.value
    recorded = (state.weights, state.prior.value, beta)
    for iteration in range(len(records)):
        draw_targets(kernel, beta, outputs, targets, limit, rng)
        step = STEP_SIZES[0] + (STEP_SIZES[1] - STEP_SIZES[0]) * rng.random()
        jittered = TrajectorySettings(kind, step, steps, max_depth, allowance)
        _call_transition(system, workspace, state, rng, jittered, True)
        column = 0
        for values in recorded:
            for value in values:
                records[iteration, column] = value
                column += 1


def by_row(blocks, rows):
    """A view of the first block, as (rows, columns)."""
    return blocks[0].reshape(-1, BLOCK)[:, :rows].T


def successive_draws(chain, limit, iterations, rng):
    """The weights, and the prior's and then the likelihood's precisions, at each iteration."""
    state, density = chain.state, chain.system.density
    chain.step(rng, 0.1, draws_scales=False)  # which loads the sampler, and fills the outputs
    sizes = [len(one) for one in (state.weights, state.prior.value, state.noise.value)]
    records = np.empty((iterations, sum(sizes)))
    views = by_row(density.f, density.rows), by_row(density.y, density.rows)
    _iterate(chain.system, chain.workspace, state, rng, chain.settings, *views, limit, records)
    return np.split(records, sizes[:1], axis=1)
