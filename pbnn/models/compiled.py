"""A model and its rows as the arrays that the compiled kernels take.

The kernels lay the weights out layer by layer, as [weight | bias]. Numba loads slowly, so it is
imported only inside the functions that need it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pbnn._isolation import CPU
from pbnn._progress import Monitor
from pbnn.models.bound import BoundModel
from pbnn.models.layers import Bins, MLPLayer
from pbnn.models.mlp import MLPNetwork
from pbnn.models.network import Network
from pbnn.models.rows import Rows
from pbnn.models.scales import Precisions

if TYPE_CHECKING:
    from pbnn._numba.bins import Ramps
    from pbnn._numba.density import Density
    from pbnn._numba.layers import LayerSpec
    from pbnn._numba.likelihoods import LikelihoodKernel

_MAX_WEIGHTS = 50_000  # above this, torch's matrix products are faster
_FLOAT32_STEP = 1e-7  # about the relative change that flips a float32's last bit
JIT_DISABLED = "NUMBA_DISABLE_JIT is set"


def is_small_mlp(network: Network) -> bool:
    return isinstance(network, MLPNetwork) and network.work <= _MAX_WEIGHTS


def obstacle(model: BoundModel) -> str | None:
    """Why the model cannot run compiled, or None if it can."""
    if not isinstance(model.network, MLPNetwork):
        return "the network is a torch module, not an MLP"
    if model.device != CPU:
        return "the device is not the CPU"
    if model.likelihood.kernel() is None:
        return f"{model.likelihood!r} has no compiled kernel"
    from pbnn._numba import activations, jit, layers

    if model.network.activation not in activations.ACTIVATIONS:
        return f"the activation {model.network.activation!r} has no compiled kernel"
    for layer in model.network.layers:
        if layer.kind not in layers.LAYER_KINDS:
            return f"a layer of the kind {layer.kind!r} has no compiled kernel"
    return JIT_DISABLED if jit.IS_DISABLED else None


def suits_compiling(model: BoundModel) -> bool:
    """Whether the compiled kernels can run the model, and beat torch on it."""
    return is_small_mlp(model.network) and obstacle(model) is None


class Layout(NamedTuple):
    """The network as the kernels have it, with each input's and weight's place in the model."""

    layers: "list[LayerSpec]"
    weights: np.ndarray
    columns: np.ndarray | slice = slice(None)
    sparse_columns: int = 0  # which come first
    ramps: "Sequence[Ramps]" = ()
    written_out: Bins | None = None  # bins whose features follow the inputs, in place of `ramps`

    @classmethod
    def of(cls, network: Network, x: Tensor | None = None) -> Self:
        """Given the rows, it sets apart the columns that nearly always have one value."""
        from pbnn._numba.bins import Ramps
        from pbnn._numba.sparse import is_sparse

        assert isinstance(network, MLPNetwork)
        sparse = np.zeros(inputs := network.layers[0].weight.fan_in, bool)
        sparse = sparse if x is None else is_sparse(x.numpy()[:, :inputs])
        columns = np.argsort(~sparse, kind="stable")
        specs, places, ramps = [], [], []
        for layer in network.upwards:
            place = layer.index.numpy().copy()
            specs.append(_spec(layer, place))
            if isinstance(layer, Bins):
                place, bins, moved_to = place.T, layer.binning, columns.argsort()
                for feature, own in bins.spans.items():
                    knots = np.append(bins.lower[own], bins.upper[own][-1])
                    ramps.append(
                        Ramps(moved_to[feature], knots, bins.centre[own], bins.gain[own][0])
                    )
            elif layer.reads_inputs:
                place[:, : len(columns)] = place[:, columns]
            places.append(place)
        places.append(np.arange(network.shared_size, network.size))
        order = columns if sparse.any() else slice(inputs)  # which copies nothing
        return cls(specs, np.concatenate(places, axis=None), order, int(sparse.sum()), ramps)

    @classmethod
    def for_masks(cls, network: Network) -> Self:
        """Dropout masks each ramp by itself, so it takes them as more inputs of the first layer."""
        assert isinstance(network, MLPNetwork)
        bins = next((layer for layer in network.layers if isinstance(layer, Bins)), None)
        layers = [layer for layer in network.upwards if layer is not bins]
        places = [layer.index.numpy() for layer in layers]
        if bins:
            places[0] = np.hstack([places[0][:, :-1], bins.index.numpy(), places[0][:, -1:]])
        specs = list(map(_spec, layers, places))
        return cls(specs, np.concatenate(places, axis=None), written_out=bins)

    def inputs(self, x: Tensor) -> np.ndarray:
        x = torch.cat([x, self.written_out.features(x)], 1) if self.written_out else x
        return x.numpy()[:, self.columns]


def _spec(layer: MLPLayer, places: np.ndarray) -> "LayerSpec":
    from pbnn._numba.layers import LayerSpec

    return LayerSpec(layer.kind, places.shape[1], len(places), layer.source, layer.target)


def compiled_scales(model: BoundModel) -> Precisions:
    """The likelihood's parameters, which the kernels know only as precisions with Gamma priors."""
    assert isinstance(model.likelihood.parameters, Precisions)
    return model.likelihood.parameters


def target_table(model: BoundModel, data: Rows) -> np.ndarray:
    """The likelihood's planes, side by side."""
    return torch.cat(model.likelihood.planes(data), dim=1).numpy()


def density_of(model: BoundModel, data: Rows, layout: Layout) -> "Density":
    return _density(model, layout, data.x, model.likelihood.planes(data))


def with_targets(density: "Density", model: BoundModel, planes: list[Tensor]) -> "Density":
    from pbnn._numba.memory import blocked

    likelihood, y = _targets(model, planes)
    return density._replace(likelihood=likelihood, y=blocked(y))


def _targets(model: BoundModel, planes: list[Tensor]) -> "tuple[LikelihoodKernel, np.ndarray]":
    from pbnn._numba.likelihoods import build_kernel

    kernel, sizes = model.likelihood.kernel(), (planes[0].shape[1], len(planes))
    assert kernel is not None
    likelihood = build_kernel(*kernel, len(model.likelihood.parameters), *sizes)
    return likelihood, torch.cat(planes, dim=1).numpy()


def _density(model: BoundModel, layout: Layout, x: Tensor, planes: list[Tensor]) -> "Density":
    from pbnn._numba.density import build_density
    from pbnn._numba.effects import build_effects

    network, (likelihood, y) = model.network, _targets(model, planes)
    assert isinstance(network, MLPNetwork)
    outputs = np.array([at for effect in network.effects for at in effect.outputs], int)
    places = np.zeros((len(x), 0))
    if network.effects:
        found = network.look_ups(x)
        places = found.places.where(found.slopes.any(1), -1).numpy()
    return build_density(
        layout.layers,
        network.activation,
        likelihood,
        layout.inputs(x),
        y,
        layout.sparse_columns,
        layout.ramps,
        build_effects(network.size - network.shared_size, outputs, places),
    )


def compiled_outputs(model: BoundModel, weights: Tensor, x: Tensor) -> Tensor:
    """(draws, rows, outputs), as `model.network(weights, x)` gives."""
    from pbnn._numba.prediction import fill_outputs

    f = np.empty((len(weights), len(x), model.network.width))
    layout = Layout.of(model.network)  # dense, so that no row's rounding depends on the others
    density = _density(model, layout, x, [x.new_zeros(len(x), 1)])
    fill_outputs(density, weights.numpy().take(layout.weights, axis=1), f)
    return torch.from_numpy(f)


class CompiledObjective:
    """The negative log density of the weights, up to a constant, and its gradient."""

    def __init__(self, model: BoundModel, data: Rows, monitor: Monitor) -> None:
        from pbnn._numba import density, jit

        self._prior, self._monitor, self._evaluate = model.prior, monitor, density.evaluate
        layout = Layout.of(model.network, data.x)
        self._density, self._order = density_of(model, data, layout), layout.weights
        self._back = self._order.argsort()
        with jit.announced(monitor.say, "the gradient"):
            self(torch.zeros(model.network.size, dtype=torch.float64))

    def fix_scales(self, alpha: Tensor, beta: Tensor) -> None:
        self._density.precision[:] = self._prior.per_weight(alpha).numpy()[self._order]
        self._density.likelihood.beta[:] = beta.numpy()

    def __call__(self, weights: Tensor) -> tuple[float, Tensor]:
        self._monitor.check()
        gradient = np.empty(len(weights))
        value = self._evaluate(self._density, weights.numpy()[self._order], gradient)
        return value if np.isfinite(value) else np.inf, torch.from_numpy(gradient[self._back])

    def rounding(self, weights: Tensor) -> float:
        """About how far float32 moves the value here: its scatter under nudges of a few bits."""
        values = [self(weights * (1 + bits * _FLOAT32_STEP))[0] for bits in (-2, 0, 2, 4)]
        return float(np.abs(np.diff(values, n=2)).max()) if np.isfinite(values).all() else np.inf
