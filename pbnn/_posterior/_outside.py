"""Draws from an outside algorithm, checked and laid out as pbnn's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pbnn._errors import InputError, listing
from pbnn._posterior._draws import Draws
from pbnn._posterior._result import Result
from pbnn._tables._frames import as_array
from pbnn.models._program import Program


@torch.no_grad()
def adopt(program: Program, draws: Mapping[str, Any]) -> Result:
    blank = torch.zeros(program.network.size)
    sites = program.site_values(blank, program.prior.precisions.value, program.noise.value)
    values, leading = {}, None
    for name, example in sites.items():
        if not isinstance(draws, Mapping) or name not in draws:
            raise InputError(f"draws has no site {name!r}. It must map {listing(sites)} to arrays.")
        array = as_array(draws[name], f"draws[{name!r}]")
        leading = leading or array.shape[:2]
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
        if name.endswith("_precision") and not name.startswith("net.") and array.min() <= 0:
            raise InputError(f"draws[{name!r}] must be positive: precisions, not their logarithms.")
        values[name] = torch.from_numpy(array.astype(float))
    state = program.from_sites(values)
    each = zip(*(part.flatten(0, 1) for part in state), strict=True)
    log_joint = torch.stack([program.log_joint(*one) for one in each]).view(state[0].shape[:2])
    return Result(Draws(program, *state), stats={"lp": log_joint.numpy()})
