"""Archives hold no code. These checks show that the code given to `load` is what was fitted."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbnn._errors import InputError
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods import Likelihood
from pbnn.models.likelihoods.binding import OWN_KIND, is_built_in
from pbnn.models.modules.network import ModuleNetwork
from pbnn.models.rows import Rows


def users_code(stored: dict[str, Any]) -> list[str]:
    """The parts that were left out of a model's stored settings."""
    is_own = stored["likelihood"]["kind"] == OWN_KIND
    return ["network"] * (stored["network"] is None) + ["likelihood"] * is_own


def with_users_code(stored: dict[str, Any], network: Any, likelihood: Any) -> dict[str, Any]:
    """The stored settings of a model, with the parts that were left out of them."""
    has_module, is_own = (part in users_code(stored) for part in ("network", "likelihood"))
    if has_module and not isinstance(network, nn.Module):
        raise InputError(
            "the fit used your own torch module, and archives hold no code. "
            "Pass it: pbnn.load(path, network=module)."
        )
    if network is not None and not has_module:
        raise InputError("the fit used an MLP, which the archive describes. Leave network out.")
    if is_own and not (isinstance(likelihood, Likelihood) and not is_built_in(likelihood)):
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


def _log_likelihood(model: BoundModel, data: Rows, f: Tensor) -> Tensor:
    return model.likelihood.log_prob(f, model.likelihood.parameters.value, data)


def _parameters(model: BoundModel) -> Tensor:
    """The likelihood's parameters at one made-up beta, and their log prior there."""
    parameters = model.likelihood.parameters
    beta = parameters.value * torch.arange(2, 2 + len(parameters))
    return torch.cat([parameters.log_prob(beta)[None], *parameters.sites(beta).values()])


@torch.no_grad()
def record(model: BoundModel, x: Tensor) -> dict[str, Tensor]:
    """What the user's code gives at a few made-up rows, which betrays any change to it."""
    generator, probes = torch.Generator().manual_seed(0), {"x": x}
    f = torch.rand(len(x), model.network.width, generator=generator, dtype=torch.float64)
    if isinstance(model.network, ModuleNetwork):
        probes["weights"] = model.network.initial(generator, run=1)
        probes["outputs"] = model.network(probes["weights"], x)
    if not is_built_in(model.likelihood.likelihood):
        beta, rng = model.likelihood.parameters.value, np.random.default_rng(0)
        y = torch.from_numpy(model.likelihood.simulate(f, beta, Rows.at(x), rng)).double()
        probes["parameters"] = _parameters(model)
        probes |= {"f": f, "y": y, "log_likelihood": _log_likelihood(model, Rows(x, y), f)}
    return probes


@torch.no_grad()
def check(
    model: BoundModel, data: Rows, stored_sites: list[Any], probes: Mapping[str, Tensor]
) -> None:
    few = data[:: max(1, len(data) // 8)]  # at which versions 1 and 2 were probed
    if "x" in probes:
        few = Rows(probes["x"], probes.get("y", few.y))
    if "f" in probes and not (
        probes["f"].shape[1] == model.network.width
        and _agree(_log_likelihood(model, few, probes["f"]), probes["log_likelihood"])
        and _agree(_parameters(model), probes.get("parameters", _parameters(model)))
    ):
        raise InputError(
            "this is not the likelihood that was fitted: it gives other densities. Check its "
            "outputs, parameters, distribution and arguments."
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
    return found.shape == stored.shape and torch.allclose(found, stored, 1e-6, 1e-8, equal_nan=True)
