"""Draws from an outside algorithm, checked and laid out as pbnn's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pbnn._data.frames import as_array
from pbnn._errors import InputError, listing
from pbnn._results.draws import Draws
from pbnn._results.result import Result
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows


@torch.no_grad()
def adopt(model: BoundModel, data: Rows, draws: Mapping[str, Any]) -> Result:
    scales = model.scale_sites(model.prior.precisions.value, model.likelihood.parameters.value)
    sites = scales | model.network.unflatten(torch.zeros(model.network.size))
    if isinstance(draws, Mapping) and "posterior" in draws:  # ArviZ's container
        draws = draws["posterior"]
    declared = model.likelihood.likelihood.parameters  # by a user's own likelihood
    values, leading = {}, None
    for name, example in sites.items():
        if not isinstance(draws, Mapping) or name not in draws:
            raise InputError(
                f"draws has no site {name!r}. It must map {listing(sites)} to arrays, as "
                "to_arviz(weights=True) does."
            )
        array = as_array(draws[name], f"draws[{name!r}]")
        leading = leading or array.shape[:2]
        if array.shape[2:] == (1, *example.shape):  # Pyro's tools leave room for the rows' plate
            array = array[:, :, 0]
        if array.ndim == 2 and name in declared:
            array = array[:, :, None]  # a number's site is a vector of one
        if (
            array.shape != (*leading, *example.shape)
            or array.ndim != example.ndim + 2
            or not array.size
        ):
            raise InputError(
                f"draws[{name!r}] has shape {array.shape}, but must be (chain, draw), the same "
                f"for every site, followed by {tuple(example.shape)}."
            )
        if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            raise InputError(f"draws[{name!r}] must hold finite numbers.")
        values[name] = torch.from_numpy(array.astype(float)).to(model.device)
    priors = model.prior.precisions.priors() | model.likelihood.parameters.priors()
    for name, prior in priors.items():
        own = values[name]
        if not (prior.support.check(own).all() and prior.log_prob(own).isfinite().all()):
            raise InputError(
                f"draws[{name!r}] has values that its prior rules out."
                if name in declared
                else f"draws[{name!r}] must be positive: precisions, not their logarithms."
            )
    state = model.from_sites(values)
    each = zip(*(part.flatten(0, 1) for part in state), strict=True)
    log_joint = torch.stack([model.log_joint(data, *one) for one in each]).view(state[0].shape[:2])
    return Result(Draws(model, *state), stats={"lp": log_joint.cpu().numpy()})
