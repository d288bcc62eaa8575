"""Each built-in likelihood's predictions, given the outputs. The cases are the compiled kernels'.

f is (outputs, completions, points), and beta is (parameters, points).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pbnn._data import TargetEncoder
from pbnn._results.onnx_export import distributions as dist
from pbnn._results.onnx_export.graph import Value, concatenate, stack
from pbnn._results.onnx_export.special import sigmoid, softplus
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.counts import MAX_LOG_RATE

_LEAST_RATE = 1e-4  # of a positive count, which below it is all but surely one


@dataclass(frozen=True, eq=False)
class _Target:
    """One target of a likelihood."""

    encoder: TargetEncoder
    at: int
    f: Value
    beta: np.ndarray
    constants: Sequence[float]
    size: Value | None  # the exposure or the trials
    first: int = 0  # of the outputs, after any hurdle's

    def output(self, block: int | np.ndarray) -> Value:
        """Outputs, parameters and constants come in blocks, with one entry for each target."""
        return self.f.take(self.first + block * len(self.encoder.names) + self.at)

    def parameter(self, block: int = 0) -> Value:
        index = block * len(self.encoder.names) + self.at
        return self.f.like(self.beta[min(index, len(self.beta) - 1)])  # one noise may serve all

    def constant(self, block: int, start: int = 0) -> float:
        return self.constants[start + block * len(self.encoder.names) + self.at]

    def real(
        self, shares: Value, loc: Value, scale: Value, df: float = np.inf
    ) -> dist.Distribution:
        encoder, at = self.encoder, self.at
        transform = encoder.transforms[at] if encoder.transforms else None
        units = dist.Units(encoder.shift[at], encoder.scale[at], transform)
        return dist.location_scale_mixture(shares, loc, scale, df, units)


def _gaussian(target: _Target, df: float = np.inf) -> dist.Distribution:
    scale = (1 / target.parameter().sqrt()).reshape(1, 1, -1)
    return target.real(scale.like([[[1]]]), target.output(np.array([0])), scale, df)


def _heteroscedastic(target: _Target) -> dist.Distribution:
    scale = softplus(target.output(np.array([1]))) + target.constant(0)
    return target.real(scale.like([[[1]]]), target.output(np.array([0])), scale)


def _mixture(target: _Target) -> dist.Distribution:
    shifts = np.reshape(target.constants[1 + len(target.encoder.names) :], (-1, 2, 1, 1))
    count, each = len(shifts), np.arange(len(shifts))
    widths = softplus(target.output(3 * count - 1) + target.output(1 + each) + shifts[:, 0])
    scale = widths + target.constants[0] * widths.sum(0) + target.constant(0, start=1)
    is_further = (each > 0)[:, None, None]  # the first component has no offset and no logit
    offsets, logits = (target.output(at + each) * is_further for at in (count, 2 * count - 1))
    return target.real(
        (logits + shifts[:, 1]).softmax(0), target.output(0) + scale * offsets, scale
    )


def _rate(target: _Target) -> Value:
    log_rate, ceiling = target.output(0) + target.constant(0), min(target.constant(1), MAX_LOG_RATE)
    rate = log_rate.at_most(ceiling).exp() * (1 + (log_rate - ceiling).at_least(0))
    rate = rate if target.size is None else rate * target.size
    return rate.at_least(_LEAST_RATE) if target.first else rate


def _shapes(target: _Target) -> tuple[Value, Value]:
    most = target.constants[0]
    logit = (target.output(0) + target.constant(0, start=1)).at_least(-most).at_most(most)
    return target.parameter() * sigmoid(logit), target.parameter() * sigmoid(-logit)


def _binomial(target: _Target) -> dist.Distribution:
    assert target.size is not None
    return dist.beta_binomial(*_shapes(target), target.size)


def _proportion(target: _Target) -> dist.Distribution:
    f = target.output(0)
    odds = [-f - target.parameter(1).log(), 0 * f, f - target.parameter(2).log()]
    return dist.inflated_beta(stack(odds).softmax(0), *_shapes(target))


_NUMBERS: dict[str, Callable[[_Target], dist.Distribution]] = {
    "gaussian": _gaussian,
    "student-t": lambda target: _gaussian(target, target.constants[0]),
    "heteroscedastic": _heteroscedastic,
    "mixture": _mixture,
    "poisson": lambda target: dist.counts(_rate(target), None, bool(target.first)),
    "negative-binomial": lambda one: dist.counts(_rate(one), one.parameter(), bool(one.first)),
    "binomial": _binomial,
    "proportion": _proportion,
}


def distributions(
    likelihood: BoundLikelihood, f: Value, beta: np.ndarray, size: Value | None
) -> list[dist.Distribution]:
    """Of each target that is a number."""
    spec, targets, found = likelihood.kernel(), likelihood.targets, []
    assert spec is not None
    for at in range(len(targets.names)):
        first = len(targets.names) * spec.has_hurdle
        own = _Target(targets.positive or targets, at, f, beta, spec.constants, size, first)
        found.append(_NUMBERS[spec.name](own))
        if spec.has_hurdle:
            logit = f.take(at) + targets.offsets[at]
            found[at] = dist.hurdle(
                sigmoid(logit if size is None else logit - size.log()), found[at]
            )
    return found


def _bernoulli(f: Value, beta: np.ndarray, at: int) -> Value:
    return sigmoid(f.take([at]) * np.array([-1, 1])[:, None, None])


def _ordinal(f: Value, beta: np.ndarray, at: int) -> Value:
    cuts = np.pad(np.cumsum(beta**-0.5, 0), [(1, 0), (0, 0)])
    below = sigmoid((cuts - cuts.mean(0))[:, None] - f)
    return concatenate([below, 0 * f + 1], 0) - concatenate([0 * f, below], 0)


_CLASSES: dict[str, Callable[[Value, np.ndarray, int], Value]] = {
    "bernoulli": _bernoulli,
    "categorical": lambda f, beta, at: f.softmax(0),
    "ordinal": _ordinal,
}


def probabilities(likelihood: BoundLikelihood, f: Value, beta: np.ndarray) -> list[Value]:
    """For each target, (classes, completions, points)."""
    spec = likelihood.kernel()
    assert spec is not None
    return [_CLASSES[spec.name](f, beta, at) for at in range(len(likelihood.targets.names))]
