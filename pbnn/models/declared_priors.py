"""The priors that a user's own `PyroModule` declares as `PyroSample` attributes."""

from functools import partial
from typing import Any

import torch
from pyro.nn import PyroModule, PyroSample
from torch import Tensor, nn
from torch import distributions as dist

from pbnn._errors import InputError
from pbnn._isolation import isolated_pyro


class _Inactive:
    """Stands in for a `PyroModule`'s context, so that running it makes no Pyro statement."""

    active, used = 0, True

    def __init__(self) -> None:
        self.param_state: dict[str, Any] = {"params": {}, "constraints": {}}

    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...


def replace_priors_(module: nn.Module) -> dict[str, Tensor]:
    """Turn each `PyroSample` into a parameter, in place. Returns their standard deviations."""
    parts = {path: part for path, part in module.named_modules() if isinstance(part, PyroModule)}
    for part in parts.values():
        part._pyro_context = _Inactive()
        for name in dir(type(part)):  # a prior declared by decorator is listed when first read
            if isinstance(found := getattr(type(part), name, None), PyroSample):
                part._pyro_samples.setdefault(name, found.prior)
    declared = [
        (f"{path}.{name}" if path else name, part, name)
        for path, part in parts.items()
        for name in part._pyro_samples
    ]
    scales = {full_name: _scale_of(full_name, part, name) for full_name, part, name in declared}
    generator = torch.Generator().manual_seed(0)
    for full_name, part, name in declared:
        if (scale := scales[full_name]) is not None:
            part._parameters[name] = nn.Parameter(_starting_values(scale, generator))
            part._pyro_samples[name] = partial(_parameter, name)
    return {name: scale for name, scale in scales.items() if scale is not None}


def _parameter(name: str, part: nn.Module) -> Tensor | None:
    return part._parameters[name]


def _scale_of(full_name: str, part: PyroModule, name: str) -> Tensor | None:
    """None for an attribute that is computed from others."""
    scales = []
    for seed in range(2):  # a scale that depends on another sample differs between the two
        prior = part._pyro_samples[name]
        with isolated_pyro(seed), torch.enable_grad():
            prior = prior if hasattr(prior, "sample") else prior(part)
        if isinstance(prior, Tensor):
            return None
        while isinstance(prior, dist.Independent):
            prior = prior.base_dist
        if not isinstance(prior, dist.Normal):
            raise _refusal(full_name, f"is a {type(prior).__name__} distribution")
        if prior.loc.requires_grad or prior.loc.any():
            raise _refusal(full_name, "has a mean other than zero")
        scales.append(prior.scale)
    if scales[0].requires_grad or not torch.equal(*scales):
        raise _refusal(full_name, "has a scale that is itself sampled or trained")
    return scales[0].detach().cpu().double()


def _refusal(name: str, reason: str) -> InputError:
    return InputError(
        f"The module's prior on {name!r} {reason}, but pbnn takes Normal(0, scale) with a fixed "
        "scale. For a learnt scale, make it an nn.Parameter, which takes the model's Prior. For "
        "another prior, use the module in Pyro directly."
    )


def _starting_values(scale: Tensor, generator: torch.Generator) -> Tensor:
    """A draw from the prior, narrowed where it would saturate the units."""
    usual = scale[0].numel() ** -0.5 if scale.ndim > 1 else 0.5
    values = torch.randn(scale.shape, generator=generator, dtype=scale.dtype, device="cpu")
    return values * scale.clamp(max=usual)
