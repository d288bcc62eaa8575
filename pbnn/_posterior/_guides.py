"""Fitted beliefs as Pyro guides for the model that `BNN.to_pyro` returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoContinuous, init_to_feasible
from torch import Tensor
from torch.distributions import constraints

from pbnn.models._program import PYRO_LOCK, Program

if TYPE_CHECKING:
    from pbnn._posterior._modes import Mode


def sample_points(values: Mapping[str, Tensor], event_dims: Mapping[str, int]) -> dict[str, Tensor]:
    """A point mass at each site. Sites that `event_dims` does not list are vectors."""
    return {
        name: pyro.sample(name, dist.Delta(value, event_dim=event_dims.get(name, 1)))
        for name, value in values.items()
    }


def weights_model(program: Program, alpha: Tensor, beta: Tensor) -> Callable[[], Tensor]:
    """The program with its scales held, so that the weights are its only latent sites."""
    return poutine.condition(program.pyro_model, data=program.scale_sites(alpha, beta))


class _GaussianMixture(dist.TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, modes: Sequence["Mode"], batch_shape: Sequence[int] = ()) -> None:
        self.modes = modes
        super().__init__(torch.Size(batch_shape), modes[0].weights.shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "_GaussianMixture":
        return _GaussianMixture(self.modes, batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        z = torch.randn(self.shape(torch.Size(sample_shape)), dtype=torch.float64)
        chosen = torch.randint(len(self.modes), (*z.shape[:-1], 1))
        draws = torch.zeros_like(z)
        for index, mode in enumerate(self.modes):
            draws = torch.where(chosen == index, mode.weights + mode.covariance.colour(z), draws)
        return draws

    def log_probs(self, value: Tensor) -> Tensor:
        """Under each mode."""
        parts = [
            mode.covariance.log_det_precision()
            - mode.covariance.whiten(value - mode.weights).square().sum(-1)
            for mode in self.modes
        ]
        return 0.5 * (torch.stack(parts) - value.shape[-1] * math.log(2 * math.pi))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_probs(value).logsumexp(0) - math.log(len(self.modes))


class LaplaceGuide(AutoContinuous):
    """A frozen Gaussian over the weights, or a mixture of them, with the scales as point masses."""

    def __init__(self, program: Program, modes: Sequence["Mode"]) -> None:
        model = weights_model(program, modes[0].alpha, modes[0].beta)
        super().__init__(model, init_loc_fn=init_to_feasible)
        self.program, self.modes = program, modes

    def get_posterior(self, *args: Any, **kwargs: Any) -> dist.Distribution:
        dense = self.modes[0].covariance.dense
        if dense is None or len(self.modes) > 1:
            return _GaussianMixture(self.modes)
        if "_normal" not in vars(self):
            precision = dense.cholesky @ dense.cholesky.T
            self._normal = dist.MultivariateNormal(
                self.modes[0].weights, precision_matrix=precision
            )
        return self._normal

    def _loc_scale(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """Of the best mode: the weights of different modes have no common meaning."""
        if self.prototype_trace is None:
            self._setup_prototype()
        return self.modes[0].weights, self.modes[0].covariance.variances().sqrt()

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        weights = super().forward(*args, **kwargs)
        flat = self.program.network.flatten(weights)
        nearest = _GaussianMixture(self.modes).log_probs(flat).argmax(0)
        alpha = torch.stack([mode.alpha for mode in self.modes])[nearest]
        beta = torch.stack([mode.beta for mode in self.modes])[nearest]
        return weights | sample_points(self.program.scale_sites(alpha, beta), {})


class ResamplingGuide:
    """Picks one of the stored draws: what is left of a guide's code after saving."""

    def __init__(self, draws: Mapping[str, Tensor]) -> None:
        self._draws = draws

    def __call__(self) -> dict[str, Tensor]:
        uniform = dist.Categorical(logits=torch.zeros(len(next(iter(self._draws.values())))))
        index = pyro.sample("_draw", uniform, infer={"is_auxiliary": True})
        values = {name: draws[index] for name, draws in self._draws.items()}
        return sample_points(values, {name: draws.ndim - 1 for name, draws in self._draws.items()})


class ScopedGuide:
    """A trained guide that brings its own parameter store, and leaves the user's alone."""

    def __init__(self, guide: Callable[..., Any], store: dict[str, Any]) -> None:
        self._guide, self._store = guide, store

    def _scoped(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with PYRO_LOCK, pyro.get_param_store().scope(self._store):
            return function(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._scoped(self._guide, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = self._scoped(getattr, self._guide, name)
        is_method = callable(member) and not isinstance(member, torch.nn.Module)
        return partial(self._scoped, member) if is_method else member
