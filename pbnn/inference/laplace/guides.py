"""The Laplace approximation as Pyro guides: a point that can be trained, and its Gaussian."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoContinuous, AutoLaplaceApproximation, init_to_feasible
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor
from torch.distributions import constraints

from pbnn._results.guides import sample_points
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.curvature import chosen_curvature, covariance_at
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.point_guide import PointGuide
from pbnn.models.program import Program, check_program


def _weights_only(program: Program, alpha: Tensor, beta: Tensor) -> Callable[[], Tensor]:
    """The program with its scales given, so that an autoguide's latent vector is the weights."""
    return poutine.condition(program, data=program.model.scale_sites(alpha, beta))


class AutoNetworkLaplace(PointGuide, AutoLaplaceApproximation):
    """Pyro's Laplace guide, made to work for the program of a `BNN`.

    SVI moves the weights to a mode, and any learnt scales to a maximum of the evidence.
    `laplace_approximation` then gives the Gaussian, with the Gauss-Newton curvature: the exact
    Hessian, which Pyro's own guide inverts, is seldom positive definite for a network.

    Args:
        program: from `BNN.to_pyro`.
        curvature: as for `Laplace`.

    Examples:
        >>> from pyro import infer, optim
        >>> import pbnn
        >>> program = pbnn.BNN(pbnn.MLP([5])).to_pyro(*pbnn.datasets.toy())
        >>> guide = pbnn.inference.AutoNetworkLaplace(program)
        >>> svi = infer.SVI(program, guide, optim.Adam({"lr": 0.02}), infer.Trace_ELBO())
        >>> losses = [svi.step() for _ in range(200)]
        >>> guide.laplace_approximation()()["weight_1"].shape
        torch.Size([5, 1])
    """

    def __init__(self, program: Program, *, curvature: str = "auto") -> None:
        model = check_program(program, "AutoNetworkLaplace").model
        scale, noise = tuning.STARTS[-1]
        alpha = model.prior.precisions.starting_at(scale)
        beta = model.starting_noise(program.observations, noise)
        super().__init__(_weights_only(program, alpha, beta), init_loc_fn=init_to_feasible)
        self.curvature, self._steps = chosen_curvature(curvature, model.network), 0
        self._declare(program, alpha, beta, trains_prior=True)

    def _setup_prototype(self, *args: Any, **kwargs: Any) -> None:
        AutoContinuous._setup_prototype(self)  # the parent's would replace `loc`

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        weights, (alpha, beta) = super().forward(), self.precisions()
        scales = self.bound.scale_sites(alpha, beta)
        if scales and self._pyro_params and torch.is_grad_enabled() and am_i_wrapped():
            pyro.factor("_evidence", -self._log_volume(alpha, beta), has_rsample=True)
        return weights | sample_points(scales, {})

    @torch.no_grad()
    def median(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The present weights and scales, by site."""
        return self.bound.site_values(self.loc.detach().clone(), *self.precisions())

    def _log_volume(self, alpha: Tensor, beta: Tensor) -> Tensor:
        """What turns the log joint into the log evidence plus the log scales' hyperprior.

        The joint alone is highest where the weights and their scale shrink together. This term
        is linear in the log precisions about the last curvature, which makes the loss stationary
        just where MacKay's updates are.
        """
        model = self.bound
        if self._steps % tuning.CURVATURE_EVERY == 0:
            with torch.no_grad():
                mode = self._mode("full" if self.curvature == "hessian" else self.curvature)
                gamma, shares = mode.gamma(model), mode.noise_shares(model, self.observations)
                sizes = model.prior.summed(torch.ones_like(mode.weights))
                slopes = -0.5 * torch.cat([sizes - gamma, gamma.sum() * shares])
                self._tangent = mode.log_volume(), slopes, torch.cat([alpha, beta]).log()
        self._steps += 1
        (value, slopes, anchor), logs = self._tangent, torch.cat([alpha, beta]).log()
        learned = torch.cat([model.prior.precisions.learned, model.noise.learned])
        return value + slopes @ (logs - anchor) + logs[learned].sum()

    @torch.no_grad()
    def _mode(self, curvature: str) -> Mode:
        weights, alpha, beta = (part.detach().clone() for part in (self.loc, *self.precisions()))
        covariance = covariance_at(self.bound, self.observations, weights, alpha, beta, curvature)
        return Mode(weights, alpha, beta, covariance)

    def laplace_approximation(self, *args: Any, **kwargs: Any) -> "LaplaceGuide":
        """The Gaussian about the present weights, as a guide with nothing left to train."""
        return LaplaceGuide(Program(self.bound, self.observations), [self._mode(self.curvature)])


class LaplaceGuide(AutoContinuous):
    """A fixed Gaussian over the weights, or a mixture of them, with the scales as point masses.

    Called with new rows, as by Pyro's `Predictive`, it also gives the site `f` from the
    linearised network. The Gaussian is the posterior of that network, and through the full one
    its weights predict far worse.
    """

    def __init__(self, program: Program, modes: Sequence[Mode]) -> None:
        model = _weights_only(program, modes[0].alpha, modes[0].beta)
        super().__init__(model, init_loc_fn=init_to_feasible)
        self.bound, self.modes = program.model, modes

    def _setup_prototype(self, *args: Any, **kwargs: Any) -> None:
        super()._setup_prototype()  # at new rows, y would count as a latent site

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

    def forward(self, X: Any = None, **kwargs: Any) -> dict[str, Tensor]:
        values = super().forward()
        weights = self.bound.network.flatten(values)
        nearest = _GaussianMixture(self.modes).log_probs(weights).argmax(0)
        alpha = torch.stack([mode.alpha for mode in self.modes])[nearest]
        beta = torch.stack([mode.beta for mode in self.modes])[nearest]
        if X is not None:
            pyro.deterministic("f", self._linearised(X, weights, nearest), event_dim=2)
        return values | sample_points(self.bound.scale_sites(alpha, beta), {})

    def _linearised(self, X: Any, weights: Tensor, nearest: Tensor) -> Tensor:
        network, flat = self.bound.network, weights.reshape(-1, weights.shape[-1])
        x = torch.from_numpy(self.bound.inputs.encode(X)).to(weights)
        f = x.new_empty(len(flat), len(x), network.width)
        for index in nearest.unique().tolist():
            mode, own = self.modes[index], nearest.flatten() == index
            f[own] = mode.linearise(self.bound, x).shifted(flat[own] - mode.weights)
        return f.reshape(*weights.shape[:-1], *f.shape[1:])


class _GaussianMixture(dist.TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, modes: Sequence[Mode], batch_shape: Sequence[int] = ()) -> None:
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
