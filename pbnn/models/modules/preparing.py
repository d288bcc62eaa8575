"""The private copy of a user's module, with torch's shortcuts for training and inference undone."""

import copy
from functools import partial

import torch
from pyro.nn import PyroModule
from torch import Tensor, nn

from pbnn._errors import InputError
from pbnn.models.declared_priors import replace_priors_


def frozen_copy(module: nn.Module) -> nn.Module:
    """A copy in evaluation mode, so that dropout is off and batch statistics stay as they are."""
    if any(nn.parameter.is_lazy(value) for value in module.parameters()):
        raise InputError("The module has lazy layers. Call it once on a batch to give them sizes.")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError("pbnn cannot look inside TorchScript. Give the module before scripting.")
    try:
        frozen = copy.deepcopy(module).eval()
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"pbnn works on a copy of the module, and it cannot be copied: {error}"
        ) from error
    has_priors = any(isinstance(part, PyroModule) for part in frozen.modules())
    has_priors = has_priors and bool(replace_priors_(copy.deepcopy(frozen)))
    if not (has_priors or any(value.requires_grad for value in frozen.parameters())):
        raise InputError("The module has no parameter with requires_grad=True, so none to learn.")
    for name, part in frozen.named_modules():
        _make_differentiable(name, part)
    return frozen


def _make_differentiable(name: str, part: nn.Module) -> None:
    if isinstance(part, nn.TransformerEncoder):
        part.use_nested_tensor = False
    if isinstance(part, nn.Embedding | nn.EmbeddingBag):
        part.sparse = part.scale_grad_by_freq = False
        if part.max_norm is not None and any(one.requires_grad for one in part.parameters()):
            raise InputError(
                f"The embedding {name!r} has max_norm, so it rewrites its weights as it runs. "
                "Remove max_norm, or freeze the embedding."
            )


def pin_padding(module: nn.Module) -> None:
    """torch hides a padding row's gradient, so the prior alone would move it, and the outputs."""
    for part in module.modules():
        if isinstance(part, nn.Embedding) and part.padding_idx is not None:
            row = part.weight[part.padding_idx].detach().clone()
            part.register_forward_hook(partial(_padded, part.padding_idx, row))


def _padded(
    index: int, row: Tensor, _: nn.Module, arguments: tuple[Tensor], output: Tensor
) -> Tensor:
    return output.where(arguments[0][..., None] != index, row.to(output))
