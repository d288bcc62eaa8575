"""The model: a network, a likelihood and a prior, free of data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import torch
from torch import nn

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._files import FilePath, reading
from pbnn._settings import Settings, as_table, from_tagged, located, parse_toml
from pbnn._tables._training import TrainingData
from pbnn.models._likelihoods import LIKELIHOODS, Gaussian, Likelihood, NoisyLikelihood
from pbnn.models._mlp import MLP
from pbnn.models._module import frozen_copy
from pbnn.models._priors import Prior
from pbnn.models._program import CPU, Program


@dataclass(frozen=True, repr=False)
class BNN(Settings):
    """A Bayesian neural network.

    Args:
        network: an `MLP`, or any `torch.nn.Module`, which is copied and never changed.
        likelihood: how the targets scatter about the network's output.
        prior: the Gaussian prior on the weights.
        standardize: shift and scale inputs and real targets inside the model, so that every
            scale is in units of a standard deviation. "auto": yes for an `MLP`, no for a module.
    """

    network: MLP | nn.Module = MLP()
    likelihood: Likelihood = Gaussian()
    prior: Prior = Prior()
    _: KW_ONLY
    standardize: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        for name, kind, example in [
            ("network", MLP | nn.Module, "MLP([50]) or a torch module"),
            ("likelihood", Likelihood, "Gaussian()"),
            ("prior", Prior, "Prior()"),
        ]:
            if not isinstance(value := getattr(self, name), kind):
                raise InputError(f"{name} must be a value such as {example}, not {value!r}.")
        if self.standardize != "auto":
            self._set("standardize", _checks.flag('standardize (if not "auto")', self.standardize))
        if isinstance(self.network, nn.Module):
            self._set("network", frozen_copy(self.network))

    def to_pyro(self, X: Any, y: Any) -> Callable[[], torch.Tensor]:
        """The Pyro model for these data, callable with no arguments, in float64.

        Its latent sites are `prior_precision` and `noise_precision`, where those are learnt,
        and the weights: `weight_1`, `bias_1`, ... or `net.` and a module's parameter names.
        `f` is the network's output and `y` is observed, both in standardised units.
        """
        return self._bind(X, y).pyro_model

    def fix(self, hyperparameters: Mapping[str, float | Sequence[float]]) -> "BNN":
        """The same model with the named scales fixed, as in `Posterior.hyperparameters`."""
        if not isinstance(hyperparameters, Mapping):
            raise InputError(
                f"fix takes a dictionary like posterior.hyperparameters, not {hyperparameters!r}."
            )
        scales: dict[str, Any] = dict(hyperparameters)
        likelihood = self.likelihood
        if "noise" in scales:
            if not isinstance(likelihood, NoisyLikelihood):
                raise InputError(f"{likelihood!r} has no noise to fix.")
            likelihood = replace(likelihood, noise=scales.pop("noise"))
        prior = replace(self.prior, scales=dict(self.prior.scales) | scales)
        return replace(self, likelihood=likelihood, prior=prior)

    @property
    def _standardizes(self) -> bool:
        return isinstance(self.network, MLP) if self.standardize == "auto" else self.standardize

    def _encode(self, X: Any, y: Any) -> TrainingData:
        return TrainingData.encode(X, y, self.likelihood._targets, self._standardizes)

    def _bind(self, X: Any, y: Any, device: torch.device = CPU) -> Program:
        return Program(self, self._encode(X, y), device)

    def _to_dict(self) -> dict[str, Any]:
        """A module is code, so it is stored as None and `load` asks for it."""
        return super()._to_dict() | ({} if isinstance(self.network, MLP) else {"network": None})

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        with located(f"[{key}]"):
            if key == "likelihood":
                return from_tagged({"kind": "gaussian", **as_table(value)}, "kind", LIKELIHOODS)
            if key == "network" and not isinstance(value, nn.Module):
                return MLP._from_dict(value)
            return Prior._from_dict(value) if key == "prior" else value

    def __repr__(self) -> str:
        is_mlp = isinstance(self.network, MLP)
        parts = [repr(self.network) if is_mlp else f"<{type(self.network).__name__}>"]
        parts.append(repr(self.likelihood))
        if self.prior != Prior():
            parts.append(repr(self.prior))
        if self.standardize != "auto":
            parts.append(f"standardize={self.standardize}")
        return f"BNN({', '.join(parts)})"


def read_model(path: FilePath) -> BNN:
    """The model that a TOML file describes."""
    with reading(path) as file:
        table = parse_toml(file.read(), path)
    with located(path):
        return BNN._from_dict(table)


def check_model(model: Any) -> BNN:
    if not isinstance(model, BNN):
        raise InputError(f"model must be a BNN, such as BNN(MLP([50])), not {repr(model)[:60]}.")
    return model
