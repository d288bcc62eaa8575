"""Checks on a user's likelihood, made once, before any long work."""

import numpy as np
import torch
from pyro import poutine
from pyro.distributions import Distribution
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._errors import InputError, counted, listing
from pbnn._isolation import isolated_pyro, unvalidated
from pbnn.models.likelihoods.numerical import ORDINARY_OUTPUT, Family, is_in_support, log_prob


def check_distribution(
    name: str,
    family: Family,
    outputs: int,
    targets: TargetEncoder,
    y: Tensor,
    rows: np.ndarray,
    start: str,
) -> None:
    """`rows` holds the position of each row of y in the user's table.

    `start` names the parameters' values, for a message.
    """
    with isolated_pyro(0, y.device), unvalidated():
        for batch in [(3,), (2, 3)]:
            f = y.new_full((*batch, outputs), ORDINARY_OUTPUT)
            _check_shapes(name, family, f, targets)
        distribution = family(y.new_full((len(y), outputs), ORDINARY_OUTPUT))
        if targets.kind == "class":
            _check_classes(name, family(y.new_full((1, outputs), ORDINARY_OUTPUT)), targets, y)
        events = y.reshape(len(y), *distribution.event_shape)
        is_possible = log_prob(distribution, events).isfinite()
        if is_possible.all():
            return
        row = int(is_possible.int().argmin())
        is_supported = is_in_support(distribution, events).expand(len(y))[row]
    value = ", ".join(map(repr, targets.restore(y[[row]].cpu().numpy()).reshape(-1).tolist()))
    raise InputError(
        f"y, row {rows[row]}: {value} {'has no density in' if is_supported else 'is outside'} the "
        f"support of {name}'s {type(distribution).__name__} distribution at outputs near "
        f"zero{start}, where every fit starts."
    )


def _check_classes(name: str, one_row: Distribution, targets: TargetEncoder, y: Tensor) -> None:
    count = len(targets.classes)
    try:
        total = float(log_prob(one_row, torch.arange(count).to(y)).exp().sum())
    except (IndexError, RuntimeError):  # a position past a categorical's last
        total = 0.0
    if abs(total - 1) > 1e-6:
        raise InputError(
            f"y has {count} classes, {listing(targets.classes, 5)}, but {name}'s distribution is "
            f"not one over exactly their positions, 0 to {count - 1}."
        )


def _check_shapes(name: str, family: Family, f: Tensor, targets: TargetEncoder) -> None:
    call = f"{name}.distribution, for f of shape {tuple(f.shape)},"
    try:
        with poutine.block(), poutine.trace() as tracer:
            distribution = family(f)
        if isinstance(distribution, Distribution):
            distribution.sample()
    except Exception as error:  # the user's code may raise anything
        raise InputError(f"{call} fails or cannot be sampled: {error!r}") from error
    if sites := list(tracer.trace.nodes):
        raise InputError(
            f"{name}.distribution has a Pyro site, {sites[0]!r}, but must be a fixed function of "
            "its arguments. To learn a value, give its prior in `parameters`."
        )
    if not isinstance(distribution, Distribution):
        raise InputError(
            f"{call} must return a distribution of pyro.distributions, not a "
            f"{type(distribution).__module__}.{type(distribution).__name__}."
        )
    if distribution.batch_shape != f.shape[:-1]:
        raise InputError(
            f"{call} has the batch shape {tuple(distribution.batch_shape)}, but must have "
            f"{tuple(f.shape[:-1])}. Take an output as f[..., 0], and join targets by .to_event(1)."
        )
    count = len(targets.names)
    allowed = [()] if targets.kind == "class" else [(count,), *[()] * (count == 1)]
    if distribution.event_shape not in allowed:
        raise InputError(
            f"{call} has the event shape {tuple(distribution.event_shape)}, but y has "
            f"{counted(count, 'column')}. A parameter has the shape of f[..., 0], so beside f "
            "write it as name[..., None]."
        )
