"""What a module must be for a fit to mean anything. Each check runs a few rows through it."""

import torch
from torch import Tensor

from pbnn._errors import InputError
from pbnn._isolation import seeded
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods import Likelihood
from pbnn.models.modules.network import ModuleNetwork

_ROWS, _TRIES = 32, 4
_WILD_SCALE = 30.0  # of weights that drive any squashing to its limits
_SLACK = 0.01  # for the epsilon that is often added to a probability or a rate


@torch.no_grad()
def check_module(model: BoundModel, x: Tensor) -> None:
    if isinstance(network := model.network, ModuleNetwork):
        x, generator = x[:: 1 + len(x) // _ROWS], torch.Generator().manual_seed(0)
        with seeded(0, x.device):
            _check_is_function(network, network.initial(generator, 1).to(x), x)
        wild = _WILD_SCALE * torch.randn(_TRIES, network.size, generator=generator).to(x)
        _check_is_unsquashed(model.likelihood, network(torch.cat([wild, -wild]), x))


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


def _check_is_unsquashed(likelihood: Likelihood, f: Tensor) -> None:
    takes_logits = likelihood._name is not None and likelihood.target_kind != "real"
    if not takes_logits or not len(f := f[~f.isnan()]):
        return
    nearer, further = sorted([abs(float(f.min())), abs(float(f.max()))])
    # A softmax ignores a shift, so log probabilities are logits too.
    if (is_bounded := further < 1 + _SLACK) or (nearer < _SLACK and not likelihood.is_softmax):
        what = "log rates" if likelihood.target_kind == "count" else "logits"
        span = "stay between −1 and 1" if is_bounded else "never cross zero"
        raise InputError(
            f"The module's outputs {span} whatever its weights, but {likelihood!r} takes {what} "
            "and would squash them again. Remove the last Softmax, Sigmoid or other activation."
        )
