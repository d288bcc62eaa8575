"""Archives hold no code. These checks show that the code given to `load` is what was fitted."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbnn._errors import InputError
from pbnn.models.bnn import OWN_LIKELIHOOD
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods import Likelihood
from pbnn.models.modules.network import ModuleNetwork
from pbnn.models.observations import Observations


def with_users_code(stored: dict[str, Any], network: Any, likelihood: Any) -> dict[str, Any]:
    """The stored settings of a model, with the parts that were left out of them."""
    has_module = stored["network"] is None
    if has_module and not isinstance(network, nn.Module):
        raise InputError(
            "the fit used your own torch module, and archives hold no code. "
            "Pass it: pbnn.load(path, network=module)."
        )
    if network is not None and not has_module:
        raise InputError("the fit used an MLP, which the archive describes. Leave network out.")
    is_own = stored["likelihood"]["kind"] == OWN_LIKELIHOOD
    if is_own and not (isinstance(likelihood, Likelihood) and likelihood._name is None):
        raise InputError(
            "the fit used your own likelihood, and archives hold no code. "
            f"Pass it: pbnn.load(path, likelihood={stored['likelihood']['repr']})."
        )
    if likelihood is not None and not is_own:
        raise InputError("the fit used a built-in likelihood. Leave likelihood out.")
    given = {"network": network, "likelihood": likelihood}
    return stored | {name: code for name, code in given.items() if code is not None}


def sites(model: BoundModel) -> list[list[Any]]:
    return [[site.name, list(site.shape)] for site in model.network.sites]


def _log_likelihood(model: BoundModel, data: Observations, f: Tensor) -> Tensor:
    return data.log_likelihood(model.likelihood.given(model.noise.value), f)


@torch.no_grad()
def record(model: BoundModel, x: Tensor) -> dict[str, Tensor]:
    """What the user's code gives at a few made-up rows, which betrays any change to it."""
    generator, probes = torch.Generator().manual_seed(0), {"x": x}
    f = torch.rand(len(x), model.network.width, generator=generator, dtype=torch.float64)
    if isinstance(model.network, ModuleNetwork):
        probes["weights"] = model.network.initial(generator, run=1)
        probes["outputs"] = model.network(probes["weights"], x)
    if model.likelihood._name is None:
        likelihood = model.likelihood.given(model.noise.value)
        y = torch.from_numpy(likelihood.simulate(f, np.random.default_rng(0))).double()
        probes |= {"f": f, "y": y, "log_likelihood": _log_likelihood(model, Observations(x, y), f)}
    return probes


@torch.no_grad()
def check(
    model: BoundModel, data: Observations, stored_sites: list[Any], probes: Mapping[str, Tensor]
) -> None:
    few = data[:: max(1, len(data) // 8)]  # at which versions 1 and 2 were probed
    if "x" in probes:
        few = Observations(probes["x"], probes.get("y", few.y))
    if "f" in probes and not (
        probes["f"].shape[1] == model.network.width
        and _agree(_log_likelihood(model, few, probes["f"]), probes["log_likelihood"])
    ):
        raise InputError(
            "this is not the likelihood that was fitted: it gives other densities. Check its "
            "outputs, its distribution and its arguments."
        )
    if (given := sites(model)) != stored_sites:
        name, shape = next((site for site in stored_sites if site not in given), None) or given[-1]
        raise InputError(
            "this is not the network that was fitted: their trainable parameters differ, "
            f"as at {name} of shape {tuple(shape)}."
        )
    if "weights" in probes and not _agree(
        model.network(probes["weights"], few.x), probes["outputs"]
    ):
        raise InputError(
            "this is not the network that was fitted: with the same trainable weights it gives "
            "other outputs. Check its activations, frozen parameters and buffers."
        )


def _agree(found: Tensor, stored: Tensor) -> bool:
    return torch.allclose(found, stored, 1e-6, 1e-8, equal_nan=True)
