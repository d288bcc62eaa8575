"""A user's own `torch.nn.Module` as the network."""

import copy
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from pyro import poutine
from pyro.nn import PyroModule
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap

from pbnn._errors import InputError
from pbnn._isolation import isolated_pyro
from pbnn.models.declared_priors import replace_priors_
from pbnn.models.network import Layer, Linearisation, Network, Site, lay_out

_PREFIX = "net."  # keeps a parameter's name apart from pbnn's own sites
_LINEAR = (nn.Linear, PyroModule[nn.Linear])  # not their subclasses, which may compute anything


def frozen_copy(module: nn.Module) -> nn.Module:
    """A copy in evaluation mode, so that dropout is off and batch statistics stay as they are."""
    if any(nn.parameter.is_lazy(value) for value in module.parameters()):
        raise InputError("The module has lazy layers. Call it once on a batch to give them sizes.")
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
    return frozen


class ModuleNetwork(Network):
    default_groups = "layer"
    is_batched = False

    def __init__(self, module: nn.Module, x: Tensor, width: int) -> None:
        self._module = copy.deepcopy(module)
        declared = replace_priors_(self._module)
        self.declared_scales = {_PREFIX + name: scale for name, scale in declared.items()}
        self._module.to(x.device, torch.float64)
        self._copies = threading.local()
        trainable = {n: p for n, p in self._module.named_parameters() if p.requires_grad}
        self._start = torch.cat([value.detach().cpu().flatten() for value in trainable.values()])
        self._module.requires_grad_(False)
        self.sites = lay_out({_PREFIX + name: value.shape for name, value in trainable.items()})
        self.width = width
        self._find_layers(x[:3], dict(zip(trainable.values(), self.sites, strict=True)))

    def _find_layers(self, x: Tensor, sites: dict[Tensor, Site]) -> None:
        """Run a few rows through the module to check its output and find its linear layers."""
        seen: dict[str, list[Tensor | None]] = defaultdict(list)
        sizes = [x.numel()]

        def record(name: str, _: nn.Module, arguments: Any, output: Any) -> None:
            seen[name].append(arguments[0] if arguments else None)
            sizes.append(output.numel() if isinstance(output, Tensor) else 0)

        with ExitStack() as hooks:
            for name, part in self._module.named_modules():
                hooks.enter_context(part.register_forward_hook(partial(record, name)))
            self._check_output(x)
        uses = [id(value) for _, value in self._module.named_parameters(remove_duplicate=False)]
        self.layers, self._layer_names, self.input_site = [], [], None
        for name, part in self._module.named_modules():
            if type(part) not in _LINEAR or part.weight not in sites or len(seen[name]) != 1:
                continue
            inputs = seen[name][0]
            if (
                inputs is None
                or inputs.shape[:-1] != x.shape[:1]
                or uses.count(id(part.weight)) > 1
            ):
                continue
            self.layers.append(Layer(sites[part.weight], sites.get(part.bias)))
            self._layer_names.append(name)
            if self.input_site is None and torch.equal(inputs, x):
                self.input_site = sites[part.weight]
        self.values_per_row = sum(sizes) // len(x)

    def _check_output(self, x: Tensor) -> None:
        try:
            with isolated_pyro(0, x.device), poutine.block(), poutine.trace() as tracer:
                output = self._module(x.clone())
        except Exception as error:  # the user's code may raise anything
            raise InputError(
                f"The module fails on float64 inputs of shape {tuple(x.shape)}: {error}"
            ) from error
        if sampled := tracer.trace.stochastic_nodes:
            raise InputError(
                f"The module samples {sampled[0]!r} as it runs, but a network must be a fixed "
                "function of its weights. Declare their priors as PyroSample attributes."
            )
        shapes = [(len(x), self.width)] + ([(len(x),)] if self.width == 1 else [])
        if not isinstance(output, Tensor) or output.shape not in shapes:
            found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else "no tensor"
            raise InputError(
                f"For {len(x)} rows the module returns {found}, but the likelihood and the "
                f"targets need shape {shapes[0]}."
            )
        if not output.isfinite().all():
            raise InputError("The module returns NaN or infinity at its starting weights.")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_copies"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _copies=threading.local())

    def _private_module(self, dtype: torch.dtype) -> nn.Module:
        """`functional_call` swaps parameters in place, so no two threads may share a module."""
        copies = vars(self._copies)
        if str(dtype) not in copies:
            copies[str(dtype)] = copy.deepcopy(self._module).to(dtype)
        return copies[str(dtype)]

    @contextmanager
    def _hooked(self, module: nn.Module, before: Any = None, after: Any = None) -> Iterator[None]:
        with ExitStack() as hooks:
            for index, name in enumerate(self._layer_names):
                part = module.get_submodule(name)
                if before:
                    hooks.enter_context(part.register_forward_pre_hook(partial(before, index)))
                if after:
                    hooks.enter_context(part.register_forward_hook(partial(after, index)))
            yield

    def _run(self, module: nn.Module, values: dict[str, Tensor], x: Tensor) -> Tensor:
        parameters = {name.removeprefix(_PREFIX): value for name, value in values.items()}
        # The clone protects the data from a first layer that works in place.
        return functional_call(module, parameters, (x.clone(),)).reshape(len(x), self.width)

    def __call__(self, weights: Tensor, x: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        if weights.ndim > 1:
            return torch.stack(
                [self(one, x, [mask[index] for mask in masks]) for index, one in enumerate(weights)]
            )
        module = self._private_module(x.dtype)

        def drop(index: int, _: nn.Module, arguments: tuple[Tensor]) -> Tensor:
            return arguments[0] * masks[index]

        with self._hooked(module, before=drop if masks else None):
            return self._run(module, self.unflatten(weights), x)

    def initial(self, generator: torch.Generator, run: int = 0) -> Tensor:
        """The module's own weights, shaken for every run but the first so that runs differ."""
        weights = self._start.clone()
        for site in self.sites if run else ():
            size = weights[site.span].square().mean().sqrt().clamp(min=0.01)
            shake = torch.randn(site.size, generator=generator, dtype=torch.float64)
            weights[site.span] += 0.5 * size * shake
        return weights

    def linearise(self, weights: Tensor, x: Tensor) -> Linearisation:
        module, values = self._private_module(x.dtype), self.unflatten(weights)

        def one_row(nudges: list[Tensor], others: dict[str, Tensor], row: Tensor) -> Any:
            inputs = {}

            def nudge(index: int, _: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
                inputs[index] = arguments[0][0].clone()
                return output + nudges[index]

            with self._hooked(module, after=nudge):
                output = self._run(module, values | others, row[None])[0]
            return output, (output, [inputs[index] for index in range(len(nudges))])

        nudges = [x.new_zeros(layer.weight.shape[0]) for layer in self.layers]
        others = {site.name: values[site.name] for site in self.other_sites}
        differentiate = jacrev(one_row, argnums=(0, 1), has_aux=True)
        try:
            (slopes, blocks), (outputs, inputs) = vmap(differentiate, (None, None, 0))(
                nudges, others, x
            )
        except RuntimeError:  # vmap cannot follow some layers, or branches on values
            results = [differentiate(nudges, others, row) for row in x]
            (slopes, blocks), (outputs, inputs) = _stacked(results)
        flat = [blocks[name].reshape(len(x), self.width, -1) for name in others]
        padded = [layer.padded(found) for layer, found in zip(self.layers, inputs, strict=True)]
        rest = torch.cat([x.new_zeros(len(x), self.width, 0), *flat], dim=-1)
        return Linearisation(self, outputs, padded, list(slopes), rest)


def _stacked(results: Sequence[Any]) -> Any:
    first = results[0]
    if isinstance(first, Tensor):
        return torch.stack(list(results))
    if isinstance(first, dict):
        return {key: _stacked([result[key] for result in results]) for key in first}
    return [_stacked(parts) for parts in zip(*results, strict=True)]
