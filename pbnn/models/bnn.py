"""The model: a network, a likelihood and a prior, free of data."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pbnn import _checks, _limits
from pbnn._data.cases import WEIGHT_KINDS, Weighting
from pbnn._data.frames import as_frame
from pbnn._data.inputs import Scaling
from pbnn._data.loaders import paired
from pbnn._data.outline import Outline
from pbnn._data.targets import TargetSettings
from pbnn._data.training import InputSettings, TrainingData
from pbnn._data.transforms import TRANSFORMS
from pbnn._errors import InputError
from pbnn._files import FilePath, reading
from pbnn._isolation import CPU, torch_defaults
from pbnn._settings import Settings, as_table, from_tagged, located, parse_toml
from pbnn.models import choice
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods import Gaussian, Likelihood, binding
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.built_in import LIKELIHOODS
from pbnn.models.likelihoods.links import Outputs
from pbnn.models.mlp import MLP, MLPNetwork
from pbnn.models.modules.calling import bundled
from pbnn.models.modules.checks import check_module
from pbnn.models.modules.network import bind_module
from pbnn.models.modules.preparing import frozen_copy
from pbnn.models.network import Network
from pbnn.models.priors import Prior
from pbnn.models.program import Program, PyroNetwork
from pbnn.models.rows import Rows
from pbnn.models.scales import WeightPrior

# Of the program's sites and of ArviZ's variables and dimensions, which no parameter can have.
_RESERVED_NAMES = (
    "f", "y", "rows", "prior_precision", "noise_precision", "prior_scale", "prior_group", "weights",
    "chain", "draw", "row", "output", "target", "class", "column",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class BNN(Settings):
    """A Bayesian neural network.

    Args:
        network: an `MLP`, or any `torch.nn.Module`, which is copied and never changed. A
            `PyroModule` keeps its own priors, which must be zero-mean Gaussian `PyroSample`s.
            Other parameters take the prior's `bias` scale if they have one dimension, and its
            `weight` scale if more. Further chains and modes start from shaken copies.
        likelihood: how the targets scatter about the network's output: built in, or your own.
        prior: the Gaussian prior on the weights.
        standardize: shift and scale inputs and real targets inside the model, so that every
            scale is in units of a standard deviation. "auto": yes for an `MLP`, no for a module.
            "robust" also squashes the input columns that have values far from the rest.
        transform: model the "log" of a positive target, or the Box-Cox "power" of it that looks
            most Gaussian, which also takes zeros. Results stay in the units of y.
        random_effects: columns of X that say which group a row is in, such as its subject or site.
            Each level gets an intercept, with a spread that is learnt, and a new one a fresh draw.
            Labels match whatever their case. Each target has effects of its own, as have a
            hurdle's zeros and a mixture's shares.

    Dropout's masks and Laplace's Kronecker factors apply to each `nn.Linear` of a module that is
    called once, on one vector a row. With no such layer, dropout takes the input channels of the
    convolutions. `forward` may call `torch.autograd.grad(..., create_graph=True)`, but Laplace
    then goes a row at a time, with neither Kronecker factors nor `curvature="hessian"`.

    Examples:
        >>> import pbnn
        >>> pbnn.BNN(pbnn.MLP([20, 20]), pbnn.StudentT(), transform="log")
        BNN(MLP([20, 20]), StudentT(), transform='log')
        >>> pbnn.BNN.for_data(*pbnn.datasets.diamonds())
        BNN(MLP([16, 16], skip=True), Mixture(), standardize='robust', transform='power')
    """

    network: MLP | nn.Module = MLP()
    likelihood: Likelihood = Gaussian()
    prior: Prior = Prior()
    _: KW_ONLY
    standardize: bool | Literal["auto", "robust"] = "auto"
    transform: Literal["log", "power"] | None = None
    random_effects: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, kind, example in [
            ("network", MLP | nn.Module, "MLP([50]) or a torch module"),
            ("likelihood", Likelihood, "Gaussian()"),
            ("prior", Prior, "Prior()"),
        ]:
            if not isinstance(value := getattr(self, name), kind):
                raise InputError(f"{name} must be a value such as {example}, not {value!r}.")
        if self.standardize not in ("auto", "robust"):
            name = 'standardize (if not "auto" or "robust")'
            self._set("standardize", _checks.flag(name, self.standardize))
        self._check("random_effects", _checks.columns)
        if self.random_effects and not isinstance(self.network, MLP):
            raise InputError(
                "random_effects needs an MLP, since a module takes every column itself. Give it "
                "an nn.Embedding, or use to_pyro_module and add the effects in a model of your own."
            )
        if isinstance(self.network, nn.Module):
            with torch_defaults():
                self._set("network", frozen_copy(self.network))
        _checks.one_of("target_kind", self.likelihood.target_kind, ("real", "count", "class"))
        binding.roles(self.likelihood)
        if self.transform is not None:
            self._check("transform", _checks.one_of, TRANSFORMS)
            if self.likelihood.target_kind != "real":
                raise InputError(f"transform is for real targets, not for {self.likelihood!r}.")

    @classmethod
    def for_data(
        cls,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        censored: Any = None,
        exposure: str | None = None,
        trials: str | None = None,
        random_effects: Sequence[str] | None = None,
    ) -> "BNN":
        """A model that suits these training rows. Its repr shows what was chosen.

        The target's type, range, skewness and length decide the likelihood and any transform.
        Numbers never become classes: for that, make them text or a categorical. If the fit will
        have a `sample_weight` or be `censored`, give that here too. For counts, `exposure` or
        `trials` names the column of X that holds those. `random_effects` are by default the text
        columns that repeat, but have too many levels to be inputs.

        Several targets share one likelihood and one kind of transform, so all must be counts, or
        never negative, for those to be chosen. The inputs get `standardize="robust"`.
        """
        given = {"sample_weight": sample_weight, "censored": censored}
        chosen = choice.choose(
            X, y, exposure=exposure, trials=trials, random_effects=random_effects, **given
        )
        return cls(**chosen.settings)

    @torch_defaults()
    def to_pyro(self, X: Any, y: Any) -> Program:
        """The Pyro model for these data, in float64.

        Its latent sites are `prior_precision` and `noise_precision`, where those are learnt,
        any `parameters` of your own likelihood, and the weights: `weight_1`, `bias_1`, ... or
        `net.` and a module's parameter names. Each precision is 1/scale², and each of your
        parameters is a vector. Random effects are `random_effect_1`, ..., as (outputs, levels),
        with whole numbers in their order and then text sorted. New levels are one more site, which
        no guide needs. `f` is the network's output and `y` the target, in the plate `rows`. Both
        are in the model's units.

        `program()` observes y, on a subsample if given `batch_size`, and `program(X_new)` draws it
        at new rows. `program.restore(values)` brings targets to your units, or in a dictionary of
        draws `y` and `f`. The program keeps copied rows, and gives a missing input its training
        average.
        """
        return Program(*self._bind_afresh(self._encode(X, y)))

    @torch_defaults()
    def to_pyro_module(self, X: Any, y: Any) -> PyroNetwork:
        """The network with its priors, as a `PyroModule` for a model of your own.

        The data give only shapes and units. `f = net(net.encode(X))` is (rows, outputs), in the
        model's units, and `net.restore(f)` is in those of y.

        Under a trace, all the calls in one run of a model share the weights, so a handler such as
        `poutine.do` must stand round all of them or none. With no trace, each call draws afresh,
        except within one call of a `PyroModule` that holds the network. A `poutine.scale` reaches
        the prior only if it wraps the model or the inference, or if the guide has it too, as in KL
        annealing.
        """
        return PyroNetwork(self._bind(self._encode(X, y))[0])

    def fix(self, hyperparameters: Mapping[str, float | Sequence[float]]) -> "BNN":
        """The same model with the named scales fixed, as in `Posterior.hyperparameters`."""
        if not isinstance(hyperparameters, Mapping):
            raise InputError(
                f"fix takes a dictionary like posterior.hyperparameters, not {hyperparameters!r}."
            )
        likelihood, scales = binding.fixed(self.likelihood, hyperparameters)
        prior = replace(self.prior, scales=dict(self.prior.scales) | scales)
        return replace(self, likelihood=likelihood, prior=prior)

    @property
    def _scaling(self) -> Scaling:
        return isinstance(self.network, MLP) if self.standardize == "auto" else self.standardize

    @property
    def _bins(self) -> int:
        return self.network.bins if isinstance(self.network, MLP) else 0

    @property
    def _target_settings(self) -> TargetSettings:
        return binding.target_settings(self.likelihood, bool(self._scaling), self.transform)

    def _encode(
        self, X: Any, y: Any, weight_kind: str = "counts", is_forced: Any = None, **qualifiers: Any
    ) -> TrainingData:
        """By default, as for a Pyro program, the rows count just as they are given."""
        X, y = paired(X, y)
        if isinstance(self.network, nn.Module):
            with torch_defaults():
                X = bundled(self.network, X, len(as_frame(y, "y")))
        weighting = Weighting(
            _checks.one_of("weight_kind", weight_kind, WEIGHT_KINDS),
            is_forced,
            binding.max_weight(self.likelihood),
            is_flexible=not isinstance(self.network, MLP)
            or bool(self.network.hidden or self._bins),
        )
        has_seasons = isinstance(self.network, MLP)  # a module has one input for a date
        inputs = InputSettings(self._scaling, has_seasons, tuple(self.random_effects))
        return TrainingData.encode(X, y, inputs, self._target_settings, weighting, **qualifiers)

    def _bind(self, training: TrainingData, device: torch.device = CPU) -> tuple[BoundModel, Rows]:
        data = Rows.of(training, device)
        likelihood = binding.bind(self.likelihood, training.targets, training.target_sizes, device)
        likelihood.check_rows(data, training.rows)
        return self._with_network(likelihood, training, data.x, device), data

    def _bind_outline(self, outline: Outline) -> tuple[BoundModel, Rows]:
        """For a fit without its rows. Made-up ones stand in, for a module to run on."""
        x = torch.from_numpy(outline.blends)
        likelihood = binding.bind(self.likelihood, outline.targets, outline.target_sizes, CPU)
        return self._with_network(likelihood, outline, x, CPU), Rows(x, x.new_zeros(len(x)))

    def _with_network(
        self, likelihood: BoundLikelihood, outline: Outline, x: Tensor, device: torch.device
    ) -> BoundModel:
        network, inputs = (
            _bind_network(self.network, outline, x, likelihood.outputs),
            outline.inputs,
        )
        prior = WeightPrior.of(self.prior, network, inputs, likelihood.outputs.priors, device)
        taken = {*_RESERVED_NAMES, *prior.precisions.names, *(site.name for site in network.sites)}
        for name in taken.intersection(self.likelihood.parameters):
            raise InputError(f"The model already has a {name!r}, so rename that of {likelihood!r}.")
        return BoundModel(network, likelihood, prior, inputs, likelihood.targets, device)

    def _bind_afresh(
        self, training: TrainingData, device: torch.device = CPU
    ) -> tuple[BoundModel, Rows]:
        """With the checks that a stored fit is spared, so that it always opens."""
        bound, data = self._bind(training, device)
        check_module(bound, data)
        return bound, data

    def _to_dict(self) -> dict[str, Any]:
        """A module or a user's likelihood is code, so it is left out and `load` asks for it."""
        described = super()._to_dict()
        if not isinstance(self.network, MLP):
            described["network"] = None
        return described | {"likelihood": binding.describe(self.likelihood)}

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        with located(f"[{key}]"):
            if key == "likelihood" and not isinstance(value, Likelihood):
                return from_tagged({"kind": "gaussian", **as_table(value)}, "kind", LIKELIHOODS)
            if key == "network" and not isinstance(value, nn.Module):
                return MLP._from_dict(value)
            return Prior._from_dict(value) if key == "prior" else value

    def __repr__(self) -> str:
        return f"BNN({', '.join(self._arguments())})"

    def _arguments(self) -> list[str]:
        """As its repr shows them. The first two are the network and the likelihood."""
        is_mlp = isinstance(self.network, MLP)
        parts = [repr(self.network) if is_mlp else f"<{type(self.network).__name__}>"]
        parts.append(repr(self.likelihood))
        if self.prior != Prior():
            parts.append(repr(self.prior))
        if self.standardize != "auto":
            parts.append(f"standardize={self.standardize!r}")
        if self.transform is not None:
            parts.append(f"transform={self.transform!r}")
        if self.random_effects:
            parts.append(f"random_effects={list(self.random_effects)!r}")
        return parts


def _bind_network(
    network: MLP | nn.Module, outline: Outline, x: Tensor, outputs: Outputs
) -> Network:
    if isinstance(network, MLP) and x.ndim > 2:
        raise InputError(
            f"X has shape {tuple(x.shape)}, but an MLP takes rows by columns. Reshape X, or use "
            "a torch module as the network."
        )
    bound: Network
    if isinstance(network, MLP):
        binning = outline.binning(network.bins) if network.bins else None
        levels = [column.count for column in outline.inputs.groups]
        bound = MLPNetwork(network, x.shape[1] - len(levels), len(outputs), outputs.linear, binning)
        bound.add_effects(levels, outputs.with_effects)
    else:
        bound = bind_module(network, outline.inputs, x, len(outputs))
    if bound.size > _limits.WEIGHTS:
        raise InputError(
            f"The network has {bound.size:,} weights, and the limit is {_limits.WEIGHTS:,}. Use "
            "narrower layers, or freeze all but the last layer of a module."
        )
    return bound


def read_model(path: FilePath) -> BNN:
    r"""The model that a TOML file describes.

    Examples:
        >>> from pathlib import Path
        >>> import pbnn
        >>> _ = Path("model.toml").write_text("[network]\nhidden = [20, 20]")
        >>> pbnn.read_model("model.toml").network
        MLP([20, 20])
    """
    with reading(path) as file:
        table = parse_toml(file.read(), path)
    with located(path):
        return BNN._from_dict(table)


def check_model(model: Any) -> BNN:
    if not isinstance(model, BNN):
        raise InputError(f"model must be a BNN, such as BNN(MLP([50])), not {repr(model)[:60]}.")
    return model
