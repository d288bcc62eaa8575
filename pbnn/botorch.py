"""A fit as a BoTorch model, for continuous search. It needs the extra `botorch`."""

from typing import Any, NoReturn

import torch
from torch import Tensor

import pbnn

try:
    from botorch.models.model import Model
    from botorch.posteriors import Posterior
    from botorch.sampling import SobolQMCNormalSampler
    from botorch.sampling.get_sampler import GetSampler
except ImportError as error:
    raise ImportError('pbnn.botorch needs BoTorch: pip install "pbnn[botorch]".') from error

__all__ = ["BNNModel"]


class _SampledPosterior(Posterior):
    """Equally likely values, (draws, ..., rows, outputs), of which a normal base sample picks one.

    BoTorch's own ensembles pick afresh for each batch, which makes an acquisition function noisy.
    """

    def __init__(self, values: Tensor, noise: Tensor | None) -> None:
        self.values, self.noise = values, noise

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def mean(self) -> Tensor:
        return self.values.mean(0)

    @property
    def variance(self) -> Tensor:
        return self.values.var(0, correction=0) + (0 if self.noise is None else self.noise.mean(0))

    @property
    def batch_shape(self) -> torch.Size:
        return self.values.shape[1:-2]

    @property
    def batch_range(self) -> tuple[int, int]:
        return 0, -1

    @property
    def base_sample_shape(self) -> torch.Size:
        noises = 0 if self.noise is None else self.values.shape[-2:].numel()
        return torch.Size([*self.batch_shape, 1 + noises])

    def _extended_shape(self, sample_shape: tuple[int, ...] = ()) -> torch.Size:
        return torch.Size([*sample_shape, *self.values.shape[1:]])

    def rsample_from_base_samples(self, sample_shape: torch.Size, base_samples: Tensor) -> Tensor:
        shape, count = (sample_shape.numel(), *self.values.shape[1:]), len(self.values)
        base = base_samples.reshape(*shape[:-2], base_samples.shape[-1])
        picks = (torch.special.ndtr(base[..., :1, None]) * count).long().clamp(max=count - 1)
        samples = self.values.gather(0, picks.expand(shape))
        if self.noise is not None:
            scatter = self.noise.gather(0, picks.expand(shape)).sqrt()
            samples = samples + scatter * base[..., 1:].reshape(shape)
        return samples.reshape(self._extended_shape(sample_shape))

    def rsample(self, sample_shape: torch.Size | None = None) -> Tensor:
        sample_shape = torch.Size([1] if sample_shape is None else sample_shape)
        base = torch.randn(sample_shape + self.base_sample_shape).to(self.values)
        return self.rsample_from_base_samples(sample_shape, base)


@GetSampler.register(_SampledPosterior)
def _sampler(
    posterior: _SampledPosterior, sample_shape: torch.Size, *, seed: int | None = None
) -> Any:
    return SobolQMCNormalSampler(sample_shape, seed)


class BNNModel(Model):
    """A BoTorch `Model` whose outputs are the targets' means, or the classes' probabilities.

    X has the fit's columns in their order, which must all be numbers. Inputs and outputs are in
    your units.

    It has up to 256 draws, and one at some rows stays the same when more are appended, as the noisy
    acquisition functions need. Posterior transforms apply to each draw, without observation noise.
    For an input transform, set `input_transform`. Whatever calls `fantasize`, as the knowledge
    gradient does, is refused, since each imagined observation would need a fit of its own.

    Examples:
        >>> import torch
        >>> from botorch.acquisition import qSimpleRegret
        >>> from botorch.optim import optimize_acqf
        >>> import pbnn
        >>> posterior = pbnn.fit(pbnn.BNN(), *pbnn.datasets.toy(100), pbnn.GPLimit())
        >>> acquisition = qSimpleRegret(pbnn.botorch.BNNModel(posterior))
        >>> bounds = torch.tensor([[0.1], [0.4]], dtype=torch.float64)
        >>> best, _ = optimize_acqf(acquisition, bounds, q=1, num_restarts=2, raw_samples=16)
        >>> 0.2 < best.item() < 0.3  # the peak is at 0.25
        True
    """

    def __init__(self, posterior: "pbnn.Posterior | pbnn.Stack") -> None:
        super().__init__()
        if not isinstance(posterior, pbnn.Posterior | pbnn.Stack):
            raise pbnn.InputError(
                f"BNNModel takes a Posterior or a Stack, not a {type(posterior).__name__}."
            )
        self._function = posterior.to_torch()
        self._outputs = self._function.outputs

    @property
    def num_outputs(self) -> int:
        return self._outputs

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: Any = None,
    ) -> Posterior:
        """Observation noise is Gaussian, with the likelihood's variance or the one given."""
        # BoTorch sets one to add the perturbations that it takes an expectation over.
        if hasattr(self, "input_transform"):
            X = self.input_transform.eval()(X)
        means, variances = (part[..., output_indices or slice(None)] for part in self._function(X))
        if isinstance(observation_noise, Tensor):
            variances = observation_noise.expand_as(means)
        noise = None if observation_noise is False else variances
        if posterior_transform is None:
            return _SampledPosterior(means, noise)
        if noise is not None:
            raise pbnn.InputError("Give observation_noise or a posterior_transform, not both.")
        values = posterior_transform.evaluate(Y=means, X=X)
        # A transform to one number a row drops the outputs' axis; others keep it.
        return _SampledPosterior(values if values.ndim == means.ndim else values[..., None], None)

    def fantasize(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused, since each imagined observation would need a fit of its own."""
        raise pbnn.InputError(
            "BNNModel cannot condition on imagined observations, which the knowledge gradient and "
            "other look-ahead acquisition functions need. Use qLogNoisyExpectedImprovement, and "
            "add real observations with posterior.update."
        )

    condition_on_observations = fantasize
