"""The Laplace approximation as Pyro guides: a point that can be trained, and its Gaussian."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import AutoLaplaceApproximation
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor
from torch.distributions import constraints

from pbnn._results.guides import NetworkGuide, sample_points
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.curvature import chosen_curvature, covariance_at
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.point_guide import PointGuide
from pbnn.models import linearised
from pbnn.models.program import Program, check_program


class AutoNetworkLaplace(PointGuide, AutoLaplaceApproximation):
    """Pyro's Laplace guide, made to work for the program of a `BNN`.

    SVI moves the weights to a mode, and any learnt scales to a maximum of the evidence.
    `laplace_approximation` then gives the Gaussian, with the Gauss-Newton curvature: the exact
    Hessian, which Pyro's own guide inverts, is seldom positive definite for a network.

    Its parameters live in Pyro's parameter store, so a guide made afresh on a restored store is the
    trained one. Under the Gaussian, `f` and the draws of `y` are linearised, but the density of
    observed targets is the full network's. If `poutine.do` or `poutine.condition` sets a site of
    weights, the network is exact in that site, and a fit's variance cap does not apply.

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
        beta = model.likelihood.start(program.rows, noise)
        super().__init__(program, alpha, beta, trains_prior=True)
        self.curvature, self._steps = chosen_curvature(curvature, model.network), 0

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

    def _loc_scale(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """Of the Gaussian, for `quantiles`."""
        return self.laplace_approximation()._loc_scale()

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
                gamma, shares = mode.gamma(model), mode.parameter_shares(model, self.rows)
                sizes = model.prior.summed(torch.ones_like(mode.weights))
                slopes = -0.5 * torch.cat([sizes - gamma, gamma.sum() * shares])
                self._tangent = mode.log_volume(), slopes, torch.cat([alpha, beta]).log()
        self._steps += 1
        (value, slopes, anchor), logs = self._tangent, torch.cat([alpha, beta]).log()
        prior, parameters = model.prior.precisions, model.likelihood.parameters
        jacobian = prior.log_jacobian(alpha) + parameters.log_jacobian(beta)
        return value + slopes @ (logs - anchor) + jacobian

    @torch.no_grad()
    def _mode(self, curvature: str) -> Mode:
        weights, alpha, beta = (part.detach().clone() for part in (self.loc, *self.precisions()))
        covariance = covariance_at(self.bound, self.rows, weights, alpha, beta, curvature)
        return Mode(weights, alpha, beta, covariance)

    def laplace_approximation(self, *args: Any, **kwargs: Any) -> "LaplaceGuide":
        """The Gaussian about the present weights, as a guide with nothing left to train."""
        return LaplaceGuide(Program(self.bound, self.rows), [self._mode(self.curvature)])


class LaplaceGuide(NetworkGuide):
    """A fixed Gaussian over the weights, or a mixture of them, with the scales as point masses.

    The Gaussian is the posterior of the linearised network, and through the full one its weights
    predict far worse. So one more site has the program run the linearised one.
    """

    def __init__(self, program: Program, modes: Sequence[Mode]) -> None:
        super().__init__(program.model.network.unflatten(modes[0].weights), program)
        self.bound, self.modes = program.model, modes

    @cached_property
    def _posterior(self) -> dist.Distribution:
        dense = self.modes[0].covariance.dense
        if dense is None or len(self.modes) > 1:
            return _GaussianMixture(self.modes)
        precision = dense.cholesky @ dense.cholesky.T
        return dist.MultivariateNormal(self.modes[0].weights, precision_matrix=precision)

    def get_posterior(self, *args: Any, **kwargs: Any) -> dist.Distribution:
        return self._posterior

    # These three are of the best mode: the weights of different modes have no common meaning.

    def get_base_dist(self) -> dist.Distribution:
        return dist.Normal(torch.zeros_like(self.modes[0].weights), 1.0).to_event(1)

    def get_transform(self, *args: Any, **kwargs: Any) -> dist.transforms.Transform:
        return _Colouring(self.modes[0])

    def _loc_scale(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        return self.modes[0].weights, self.modes[0].covariance.variances().sqrt()

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        weights = self.sample_latent()
        nearest = _GaussianMixture(self.modes).log_probs(weights).argmax(0)
        alpha = torch.stack([mode.alpha for mode in self.modes])[nearest]
        beta = torch.stack([mode.beta for mode in self.modes])[nearest]
        values = sample_points(self.bound.site_values(weights, alpha, beta), self._event_dims)
        point = dist.Delta(linearised.site_value(self.modes, nearest, weights), event_dim=1)
        values[linearised.SITE] = pyro.sample(linearised.SITE, point, infer={"is_auxiliary": True})
        return values


class _Colouring(dist.transforms.Transform):
    """From a standard normal to a mode's Gaussian."""

    domain = codomain = constraints.real_vector
    bijective = True

    def __init__(self, mode: Mode) -> None:
        super().__init__()
        self.mode = mode

    def _call(self, x: Tensor) -> Tensor:
        return self.mode.weights + self.mode.covariance.colour(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.mode.covariance.whiten(y - self.mode.weights)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_full(x.shape[:-1], -0.5 * self.mode.covariance.log_det_precision())


class _GaussianMixture(dist.TorchDistribution):
    """The modes' Gaussians with equal weights, whatever the structure of their covariances."""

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
