"""The multilayer perceptron."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from numbers import Integral

import torch
from torch import Tensor

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._settings import Settings
from pbnn.models.activations import ACTIVATIONS
from pbnn.models.network import Layer, Linearisation, Network, lay_out


@dataclass(frozen=True, repr=False)
class MLP(Settings):
    """A fully connected network. Its input and output widths come from the data.

    Args:
        hidden: the width of each hidden layer; `()` is a linear model.
        activation: "tanh", "erf", "sigmoid" or "relu".
        skip: add a linear path from the inputs to the outputs, with a prior scale of its own.

    Examples:
        >>> import pbnn
        >>> network = pbnn.MLP([30, 15], activation="relu", skip=True)
        >>> pbnn.BNN(network).network.hidden
        (30, 15)
    """

    hidden: Sequence[int] = (50,)
    _: KW_ONLY
    activation: str = "tanh"
    skip: bool = False

    def __post_init__(self) -> None:
        hidden = [self.hidden] if isinstance(self.hidden, Integral) else self.hidden
        if isinstance(hidden, str | dict) or not hasattr(hidden, "__iter__"):
            raise InputError(f"hidden must be a list of widths, such as [50], not {hidden!r}.")
        self._set("hidden", tuple(_checks.whole("each width in hidden", n) for n in hidden))
        self._check("activation", _checks.one_of, ACTIVATIONS)
        self._check("skip", _checks.flag)

    def __repr__(self) -> str:
        activation = "" if self.activation == "tanh" else f", activation={self.activation!r}"
        return f"MLP({list(self.hidden)}{activation}{', skip=True' * self.skip})"


class MLPNetwork(Network):
    """An `MLP` with its input and output widths known."""

    default_groups = "ard"
    is_batched = True

    def __init__(self, mlp: MLP, inputs: int, width: int) -> None:
        self.activation = mlp.activation
        self.widths = (inputs, *mlp.hidden, width)
        shapes: dict[str, Sequence[int]] = {}
        for number, (fan_in, units) in enumerate(pairwise(self.widths), 1):
            shapes |= {f"weight_{number}": (units, fan_in), f"bias_{number}": (units,)}
        if mlp.skip and mlp.hidden:  # without hidden layers, that path is the whole network
            shapes["weight_skip"] = (width, inputs)
        self.sites = lay_out(shapes)
        stack = [Layer(*pair) for pair in zip(self.sites[::2], self.sites[1::2], strict=False)]
        self.skip = Layer(self.sites[-1], None) if "weight_skip" in shapes else None
        self.layers = stack + ([self.skip] if self.skip else [])
        self.width, self.is_linear = width, not mlp.hidden
        self.input_site = self.sites[0]
        self.values_per_row = 2 * sum(self.widths[1:])

    @property
    def stack(self) -> list[Layer]:
        return self.layers[:-1] if self.skip else self.layers

    def __call__(self, weights: Tensor, x: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        activate = ACTIVATIONS[self.activation].value
        parts = list(self.unflatten(weights).values())
        linear = (x * masks[-1] if masks else x) @ parts.pop().mT if self.skip else None
        for index, (weight, bias) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
            x = activate(x) if index else x
            x = x * masks[index] if masks else x
            if weight.ndim == 2:
                x = torch.nn.functional.linear(x, weight, bias)
            elif weight.ndim == 3:
                x = torch.baddbmm(bias[:, None], x.expand(len(weight), -1, -1), weight.mT)
            else:
                x = x @ weight.mT + bias[..., None, :]
        return x if linear is None else x + linear

    def initial(self, generator: torch.Generator, run: int = 0) -> Tensor:
        weights = torch.randn(self.size, generator=generator, dtype=torch.float64)
        for layer in self.layers:
            # A small last layer starts the fit near the targets' mean.
            gain = 0.3 if layer in (self.stack[-1], self.skip) else 1.0
            weights[layer.index] *= 0.5 * gain
            weights[layer.weight.span] *= 2 / math.sqrt(layer.weight.fan_in)
        return weights

    def linearise(self, weights: Tensor, x: Tensor) -> Linearisation:
        activation = ACTIVATIONS[self.activation]
        parts = list(self.unflatten(weights).values())
        inputs, derivatives, linear = [x], [], x @ parts.pop().T if self.skip else 0.0
        for weight, bias in zip(parts[:-2:2], parts[1:-2:2], strict=True):
            argument = torch.nn.functional.linear(inputs[-1], weight, bias)
            inputs.append(activation.value(argument))
            derivatives.append(activation.slope(argument, inputs[-1]))
        outputs = torch.nn.functional.linear(inputs[-1], *parts[-2:]) + linear
        slopes = [torch.eye(self.width, dtype=x.dtype, device=x.device).expand(len(x), -1, -1)]
        for weight, derivative in zip(parts[:1:-1][1::2], reversed(derivatives), strict=True):
            slopes.insert(0, (slopes[0] @ weight) * derivative[:, None, :])
        if self.skip:
            inputs, slopes = [*inputs, x], [*slopes, slopes[-1]]
        padded = [layer.padded(values) for layer, values in zip(self.layers, inputs, strict=True)]
        return Linearisation(self, outputs, padded, slopes, x.new_zeros(len(x), self.width, 0))
