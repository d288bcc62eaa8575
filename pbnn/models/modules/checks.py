"""What a module must be for a fit to mean anything. Each check runs a few rows through it."""

import torch
from torch import Tensor

from pbnn._errors import InputError
from pbnn._isolation import CPU, seeded
from pbnn.models.bound import BoundModel
from pbnn.models.modules.gradients import check_gradients
from pbnn.models.modules.network import ModuleNetwork
from pbnn.models.modules.ranges import check_ranges
from pbnn.models.observations import Observations

_ROWS, _TRIES = 32, 4


@torch.no_grad()
def check_module(model: BoundModel, data: Observations) -> None:
    if not isinstance(network := model.network, ModuleNetwork):
        return
    x = data.x[:: 1 + len(data) // _ROWS]
    with seeded(0, x.device):
        _check_is_function(network, network.initial(torch.Generator().manual_seed(0), 1).to(x), x)
        if model.device != CPU:
            _check_runs_on_cpu(model, network, x)
        head, features = network.head, network.features(x)
        check_gradients(head, features)
        check_ranges(model, data, head, features)


def _differ(one: Tensor, other: Tensor) -> bool:
    return bool((one - other).abs().max() > 1e-5 * one.abs().max())


def _check_is_function(network: ModuleNetwork, weights: Tensor, x: Tensor) -> None:
    f = network(weights, x)
    if any(_differ(f, network(weights, x)) for _ in range(_TRIES)):
        raise InputError(
            "The module is random, or keeps a state: in evaluation mode, the same rows give "
            "different outputs. For F.dropout, pass training=self.training."
        )
    if len(x) >= 4 and _differ(f, torch.cat([network(weights, part) for part in x.chunk(2)])):
        raise InputError(
            "The module's output for a row depends on the other rows of its batch. Give recurrent "
            "and attention layers batch_first=True, and batch norm its running statistics."
        )


def _check_runs_on_cpu(model: BoundModel, network: ModuleNetwork, x: Tensor) -> None:
    try:
        network.on_cpu(model.inputs, x)
    except InputError as error:
        raise InputError(
            f"A fit on {model.device} is saved and diagnosed on the CPU, where this module does "
            f"not run. {error} In forward, take the device from the inputs, as x.device."
        ) from error
