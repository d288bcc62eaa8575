"""Calling a module as its author does, while pbnn holds rows as one tensor of reals."""

import copy
import inspect
from contextlib import ExitStack
from itertools import product
from typing import Any

import numpy as np
import torch
from pyro import poutine
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from pbnn._data import InputEncoder
from pbnn._data.bundles import Bundle, BundleEncoder, in_form, is_bundle
from pbnn._data.frames import as_array, is_labelled
from pbnn._isolation import isolated_pyro, seeded
from pbnn.models.modules.modes import LikeInputs, without_cudnn

# What `autograd.grad` inside `forward` may need switched on, least first.
_AUTOGRAD = ("nothing", "grad mode", "inputs too")


class Called(nn.Module):
    """A function of rows of features. Its parameters' names are the sites: `net.` and their own."""

    def __init__(self, net: nn.Module, inputs: InputEncoder, x: Tensor) -> None:
        super().__init__()
        self.net, self._bundle = net, inputs if isinstance(inputs, BundleEncoder) else None
        self._is_recurrent = any(isinstance(part, nn.RNNBase) for part in net.modules())
        self._casts, choices = True, list(product(_AUTOGRAD, _ways_to_call(net, self._bundle)))
        for self._autograd, self._way in choices:
            if _output(self, x) is not None:
                break
        else:
            self._autograd, self._way = choices[0]
        self._casts = False  # which slows every operation, so it is only for those that need it
        self._casts = any(
            _output(self, x.to(one)) is None for one in (torch.float64, torch.float32)
        )

    @property
    def uses_autograd(self) -> bool:
        return self._autograd != "nothing"

    def _given(self, x: Tensor) -> Any:
        if self._bundle is None:
            return x
        parts = {
            part.name: x[:, span]
            .reshape(len(x), *part.shape)
            .to(x.dtype if part.is_real else getattr(torch, part.dtype))
            .contiguous()
            for part, span in self._bundle.placed
        }
        return in_form(parts, self._bundle.form)

    def describe(self, x: Tensor) -> Any:
        def one(part: Tensor) -> str:
            return f"{str(part.dtype).removeprefix('torch.')} inputs of shape {tuple(part.shape)}"

        return tree_map(one, self._given(x))

    def forward(self, x: Tensor) -> Any:
        if not self.uses_autograd:
            return self._call(x)
        with torch.enable_grad():
            is_bare = self._autograd == "inputs too" and not x.requires_grad
            output = self._call(x.detach().requires_grad_() if is_bare else x)
        is_recorded = isinstance(output, Tensor) and not torch.is_grad_enabled()
        return output.detach() if is_recorded else output

    def _call(self, x: Tensor) -> Any:
        given = self._given(x.clone())  # the first layer may work in place
        with ExitStack() as modes:
            if self._is_recurrent:
                modes.enter_context(without_cudnn)
            if self._casts:
                modes.enter_context(LikeInputs(x))
            if self._way == "whole":
                return self.net(given)
            if self._way == "by name":
                return self.net(**given)
            return self.net(*(given.values() if isinstance(given, dict) else given))


def _ways_to_call(net: nn.Module, bundle: BundleEncoder | None) -> list[str]:
    """Likeliest first. `forward` may have an argument for each tensor, or one for them all."""
    if bundle is None or bundle.form == "single":
        return ["whole"]
    names, signature = [part.name for part in bundle.parts], inspect.signature(net.forward)
    try:
        signature.bind(**dict.fromkeys(names)) if bundle.form == "dict" else signature.bind(*names)
    except TypeError:
        return ["whole", "in order"] if len(names) == 1 else ["whole"]
    return ["by name" if bundle.form == "dict" else "in order", "whole"]


def _output(module: nn.Module, x: Tensor) -> Tensor | None:
    """None unless the module runs in the precision of x, and on its device."""
    try:
        with isolated_pyro(0, x.device), poutine.block(), torch.no_grad():
            output = copy.deepcopy(module).to(x)(x)
            return output if (output.dtype, output.device) == (x.dtype, x.device) else None
    except Exception:  # the user's code may raise anything, and a later check reports it
        return None


def bundled(net: nn.Module, X: Any, rows: int) -> Any:
    """X as a `Bundle`, unless it is a table or an array that the module takes as reals."""
    if is_bundle(X, rows):
        return Bundle.of(X)
    if (
        isinstance(X, Bundle)
        or is_labelled(X)
        or (array := as_array(X, "X")).dtype.kind not in "iu"
    ):
        return X
    return Bundle.of(array) if _needs_integers(net, array[:3]) else X


def _needs_integers(net: nn.Module, few: np.ndarray) -> bool:
    """Whether the module fails on the same values as reals, treats them otherwise, or rounds."""
    x = torch.from_numpy(few.astype(np.float64))
    x = x[:, None] if x.ndim == 1 else x
    net = copy.deepcopy(net)
    with seeded(0):
        for value in net.parameters():  # a layer of zeros would hide what it is given
            value.data += 0.1 * torch.randn_like(value)
    of_reals = Called(net, InputEncoder(x.shape[1:]), x)
    if (reals := _output(of_reals, x)) is None:
        return True
    flat, encoder = x.flatten(1), BundleEncoder.of(Bundle.of(few), False, None)
    if (integers := _output(Called(net, encoder, flat), flat)) is None:
        return False
    between = _output(of_reals, x + 0.25)
    is_same = integers.shape == reals.shape and torch.allclose(integers, reals, 1e-4, 1e-6)
    return not is_same or between is None or torch.equal(between, reals)
