"""A module as a function of one flat vector of weights."""

import copy
import operator
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pyro import poutine
from pyro.nn import PyroModule
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap
from torch.utils._pytree import tree_leaves, tree_map

from pbnn import _limits
from pbnn._data import InputEncoder
from pbnn._data.bundles import BundleEncoder
from pbnn._errors import InputError
from pbnn._isolation import isolated_pyro, seeded
from pbnn.models.declared_priors import replace_priors_
from pbnn.models.modules.calling import Called
from pbnn.models.modules.preparing import pin_padding
from pbnn.models.modules.running import on_batch, plain_jacobian, uses_of
from pbnn.models.modules.trunk import Head, features_of, find_head, recorded
from pbnn.models.network import Layer, Linearisation, Network, Site, lay_out

_LINEAR = (nn.Linear, PyroModule[nn.Linear])  # not their subclasses, which may compute anything
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_CUT_ROWS = 16  # on which a head must agree with its module


def bind_module(module: nn.Module, inputs: InputEncoder, x: Tensor, width: int) -> "ModuleNetwork":
    module = copy.deepcopy(module)
    declared = {f"net.{name}": scale for name, scale in replace_priors_(module).items()}
    if isinstance(inputs, BundleEncoder):  # stored fits of other inputs must keep their outputs
        pin_padding(module)
    network = ModuleNetwork(Called(module, inputs, x[:3]), x, width)
    network.declared_scales = declared
    network.cut_off_trunk(x[:: 1 + len(x) // _CUT_ROWS])
    return network


class ModuleNetwork(Network):
    """A user's torch module, as a function of one flat vector of its trainable weights."""

    default_groups = "layer"
    is_batched = False

    def __init__(self, module: Called | Head, x: Tensor, width: int) -> None:
        self._module = module.to(x.device, torch.float64)
        self._copies = threading.local()
        self._head: ModuleNetwork | None = None
        trainable = {n: p for n, p in module.named_parameters() if p.requires_grad}
        self._start = torch.cat([value.detach().cpu().flatten() for value in trainable.values()])
        self.sites = lay_out({name: value.shape for name, value in trainable.items()})
        self.width = width
        self._find_layers(x[:3], dict(zip(trainable.values(), self.sites, strict=True)))

    @torch.no_grad()
    def _find_layers(self, x: Tensor, sites: dict[Tensor, Site]) -> None:
        """Run a few rows through the module to check its output and find its layers."""
        calls = recorded(self._module, partial(self._check_output, x))
        more = torch.cat([x, x])
        again = recorded(self._module, partial(self._check_output, more))
        uses = Counter[Tensor | None]()
        with suppress(InputError), torch.enable_grad():  # `check_gradients` names the cause
            uses = uses_of(self._check_output(x))
        self.layers, self._layer_names, self.input_site = [], [], None
        convolutions = {}
        for name, part in self._module.named_modules():
            if type(part) not in _LINEAR + _CONVOLUTIONS or part.weight not in sites:
                continue
            given = [inputs for call in calls[name] for inputs in call.arguments]
            sizes = [len(inputs) for call in again[name] for inputs in call.arguments]
            is_shared = any(uses[value] > 1 for value in part.parameters())
            if len(given) != 1 or [len(given[0]), *sizes] != [len(x), len(more)] or is_shared:
                continue
            if type(part) in _LINEAR and given[0].ndim == 2:
                self.layers.append(Layer(sites[part.weight], sites.get(part.bias)))
                self._layer_names.append(name)
                if self.input_site is None and torch.equal(given[0], x):
                    self.input_site = sites[part.weight]
            elif type(part) in _CONVOLUTIONS and part.groups == 1:
                convolutions[name] = sites[part.weight]
        # To drop the only channel is to drop the whole image.
        wide = {name: site for name, site in convolutions.items() if site.shape[1] > 1}
        linear = dict(zip(self._layer_names, super().masked, strict=True))
        self._masked = linear or wide or convolutions
        outputs = [call.output for name in calls if name for call in calls[name]]
        sizes = [one.numel() for one in tree_leaves([x, outputs]) if isinstance(one, Tensor)]
        self.values_per_row = sum(sizes) // len(x)
        with suppress(Exception):  # likewise
            if self.layers and not self._has_factored_gradient(x):
                self.layers, self._layer_names = [], []

    @torch.enable_grad()
    def _has_factored_gradient(self, x: Tensor) -> bool:
        """Whether the layers' weights act only through their outputs.

        If `forward` takes a derivative, they act through that too.
        """
        module, inputs = self._private_module(x.dtype), {}
        weights = self.initial(torch.Generator().manual_seed(0), 1).to(x).requires_grad_()
        nudges = [
            x.new_zeros(len(x), layer.weight.shape[0]).requires_grad_() for layer in self.layers
        ]

        def nudge(index: int, _: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
            inputs[index] = arguments[0].detach().clone()
            return output + nudges[index]

        with seeded(0, x.device), self._hooked(module, after=nudge):
            total = self._run(module, self.unflatten(weights), x).sin().sum()
        whole, *slopes = torch.autograd.grad(total, [weights, *nudges], materialize_grads=True)
        return not any(
            (layer.weight.take(whole) - slopes[index].T @ inputs[index]).norm()
            > 1e-5 * whole.norm()
            for index, layer in enumerate(self.layers)
            if index in inputs
        )

    @property
    def uses_autograd(self) -> bool:
        return isinstance(self._module, Called) and self._module.uses_autograd

    def padding_rows(self) -> dict[str, int]:
        """By site, of the trainable embeddings that have one."""
        names: dict[Any, str] = {value: name for name, value in self._module.named_parameters()}
        return {
            names[part.weight]: part.padding_idx
            for part in self._module.modules()
            if isinstance(part, nn.Embedding) and part.padding_idx is not None
            if part.weight in names and part.weight.requires_grad
        }

    def on_cpu(self, inputs: InputEncoder, x: Tensor) -> "ModuleNetwork":
        """Bound anew, as it is when a fit on a GPU ends."""
        called = Called(copy.deepcopy(self._module.net), inputs, x[:3].cpu())
        return ModuleNetwork(called, x.cpu(), self.width)

    @property
    def masked(self) -> list[Site]:
        return list(self._masked.values())

    @torch.no_grad()
    def cut_off_trunk(self, x: Tensor) -> None:
        def weights(run: int) -> Tensor:
            return self.initial(torch.Generator().manual_seed(run), run).to(x)

        assert isinstance(self._module, Called)
        module = self._private_module(x.dtype)
        if len(self.sites) == len(list(module.parameters())):
            return
        # Stand-ins can upset the user's code in any way, and then the module just runs whole.
        with suppress(Exception), seeded(0, x.device):
            head = find_head(self._module, module, x, lambda i, rows: self(weights(i), rows))
            if head is not None:
                features = features_of(module, list(head.entries), x)
                network = ModuleNetwork(head, features, self.width)
                agrees = torch.allclose(network(weights(3), features), self(weights(3), x))
                if agrees and (network.layers, network.masked) == (self.layers, self.masked):
                    self._head, self._entries = network, list(head.entries)

    @property
    def head(self) -> "ModuleNetwork":
        return self._head or self

    def features(self, x: Tensor) -> Tensor:
        if self._head is None:
            return x
        run = partial(features_of, self._private_module(x.dtype), self._entries)
        chunks = _limits.chunks(len(x), self.values_per_row)
        return torch.cat([on_batch(run, x[rows]) for rows in chunks])

    def _check_output(self, x: Tensor) -> Tensor:
        try:
            with isolated_pyro(0, x.device), poutine.block(), poutine.trace() as tracer:
                output = self._module(x)
        except Exception as error:  # the user's code may raise anything
            hint = " For integers, give X as an integer tensor or array." * ("Long" in str(error))
            raise InputError(
                f"The module fails on {self._module.describe(x)}: {error}{hint}"
            ) from error
        if sampled := tracer.trace.stochastic_nodes:
            raise InputError(
                f"The module samples {sampled[0]!r} as it runs, but a network must be a fixed "
                "function of its weights. Declare their priors as PyroSample attributes."
            )
        shapes = [(len(x), self.width)] + ([(len(x),)] if self.width == 1 else [])
        if not isinstance(output, Tensor) or output.shape not in shapes:
            found = (
                f"shape {tuple(output.shape)}"
                if isinstance(output, Tensor)
                else f"a {type(output).__name__}"
            )
            raise InputError(
                f"For {len(x)} rows the module returns {found}, but the likelihood and the "
                f"targets need shape {shapes[0]}."
            )
        if not output.isfinite().all():
            raise InputError("The module returns NaN or infinity at its starting weights.")
        return output

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_copies"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _copies=threading.local())

    def _private_module(self, dtype: torch.dtype) -> nn.Module:
        """`functional_call` swaps parameters in place, so no two threads may share a module."""
        copies = vars(self._copies)
        if str(dtype) not in copies:
            copies[str(dtype)] = copy.deepcopy(self._module).to(dtype).requires_grad_(False)
        return copies[str(dtype)]

    @contextmanager
    def _hooked(self, module: nn.Module, before: Any = None, after: Any = None) -> Iterator[None]:
        with ExitStack() as hooks:
            for index, name in enumerate(self._masked if before else self._layer_names):
                part = module.get_submodule(name)
                if before:
                    hooks.enter_context(part.register_forward_pre_hook(partial(before, index)))
                if after:
                    hooks.enter_context(part.register_forward_hook(partial(after, index)))
            yield

    def _run(self, module: nn.Module, values: dict[str, Tensor], x: Tensor) -> Tensor:
        return functional_call(module, values, (x,)).reshape(len(x), self.width)

    def outputs(self, values: Mapping[str, Tensor], x: Tensor) -> Tensor:
        """From each site's own tensor, so that only some need have a gradient."""
        return on_batch(partial(self._run, self._private_module(x.dtype), dict(values)), x)

    def __call__(self, weights: Tensor, x: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        if self._head is not None:
            return self._head(weights, self.features(x), masks)
        if weights.ndim > 1:
            return torch.stack(
                [self(one, x, [mask[index] for mask in masks]) for index, one in enumerate(weights)]
            )
        module = self._private_module(x.dtype)

        def drop(index: int, _: nn.Module, arguments: tuple[Tensor]) -> Tensor:
            return arguments[0] * masks[index][(..., *[None] * (arguments[0].ndim - 2))]

        with self._hooked(module, before=drop if masks else None):
            f = on_batch(partial(self._run, module, self.unflatten(weights)), x)
        is_own_graph = self.uses_autograd and not (weights.requires_grad or x.requires_grad)
        return f.detach() if is_own_graph else f

    def initial(self, generator: torch.Generator, run: int = 0) -> Tensor:
        """The module's own weights, shaken for every run but the first so that runs differ."""
        weights = self._start.clone()
        for site in self.sites if run else ():
            size = weights[site.span].square().mean().sqrt().clamp(min=0.01)
            shake = torch.randn(site.size, generator=generator, dtype=torch.float64)
            weights[site.span] += 0.5 * size * shake
        return weights

    def linearise(self, weights: Tensor, x: Tensor) -> Linearisation:
        if self._head is not None:
            return replace(self._head.linearise(weights, self.features(x)), network=self)
        module, values = self._private_module(x.dtype), self.unflatten(weights)

        def one_row(nudges: list[Tensor], others: dict[str, Tensor], row: Tensor, call: Any) -> Any:
            inputs = {}

            def nudge(index: int, _: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
                inputs[index] = torch.atleast_2d(arguments[0])[0].clone()
                return output + nudges[index]

            with self._hooked(module, after=nudge):
                output = call(partial(self._run, module, values | others), row[None])[0]
            return output, (output, [inputs[index] for index in range(len(nudges))])

        nudges = [x.new_zeros(layer.weight.shape[0]) for layer in self.layers]
        others = {site.name: values[site.name] for site in self.other_sites}
        differentiate = jacrev(partial(one_row, call=operator.call), argnums=(0, 1), has_aux=True)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                found = vmap(differentiate, (None, None, 0))(nudges, others, x)
        except Exception:  # vmap cannot follow some layers, branches on values, or a lone row
            runs = (partial(one_row, row=row, call=on_batch) for row in x)
            results = [plain_jacobian(run, nudges, others) for run in runs]
            found = tree_map(lambda *parts: torch.stack(parts), *results)
        (slopes, blocks), (outputs, inputs) = found
        flat = [blocks[name].reshape(len(x), self.width, -1) for name in others]
        padded = [layer.padded(found) for layer, found in zip(self.layers, inputs, strict=True)]
        rest = torch.cat([x.new_zeros(len(x), self.width, 0), *flat], dim=-1)
        return Linearisation(self, outputs, padded, list(slopes), rest)
