"""The base class of every likelihood, with a general form of all that methods ask of one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pyro.distributions import Distribution
from torch import Tensor

from pbnn._data.outline import TargetSizes
from pbnn._data.target_values import TargetKind
from pbnn._data.targets import TargetEncoder, TargetSettings
from pbnn._errors import InputError
from pbnn._isolation import seeded, unvalidated
from pbnn._settings import described
from pbnn.models.likelihoods import numerical
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.likelihoods.simulated import SimulatedMarginals
from pbnn.models.likelihoods.validation import check_distribution
from pbnn.models.outputs import OutputMixture, Points
from pbnn.models.priors import Scale
from pbnn.models.quadrature import log_mean_exp, matrix_root


class CompiledKernel(NamedTuple):
    name: str  # as `_numba/likelihoods.py` lists it
    constants: Sequence[float] = ()
    one_hot: bool = False  # it takes classes as indicators rather than as positions


# What holds only for one distribution, and so is not inherited by a class that changes it.
_SPECIFIC = (
    "_name", "is_continuous", "is_log_concave", "is_gaussian", "is_softmax", "log_prob",
    "class_log_probs", "moments", "simulate", "information", "curvature_root", "noise_squares",
    "compiled_kernel", "identified", "predictive_log_prob", "predictive_class_log_probs",
    "predictive_moments", "marginals", "takes_errors", "has_conjugate_noise", "log_tail",
    "cell_log_probs", "is_cellwise", "nodes", "marginal_points", "predicts_noise", "has_log_link",
)  # fmt: skip


class Likelihood(ABC):
    """The distribution of a row's target, given the network's output there.

    A subclass gives `outputs` and `distribution`. Its targets stay in the user's units.
    It may also give `information`, and set `target_kind`. The other members are pbnn's own:
    each has a general form here, which the built-in likelihoods replace by a faster one.

    Attributes:
        outputs: the number of the network's outputs.
        target_kind: "real", "count", or "class" for labels, which the distribution sees as
            their positions 0, 1, ... in sorted order.

    Examples:
        >>> import pyro.distributions as dist
        >>> import pbnn
        >>> class Exponential(pbnn.Likelihood):
        ...     outputs = 1
        ...
        ...     def distribution(self, f):
        ...         return dist.Exponential(f[..., 0].neg().exp())
        >>> model = pbnn.BNN(pbnn.MLP(()), Exponential())
        >>> posterior = pbnn.fit(model, [1, 2, 3, 4], [0.3, 1.4, 0.9, 2.5], pbnn.Laplace())
        >>> print(posterior.predict([2]).interval()[0] > 0)
        [ True]
    """

    outputs: int
    target_kind: ClassVar[TargetKind] = "real"

    standardizes_targets: ClassVar[bool] = False
    is_continuous: ClassVar[bool] = False  # known to give no single value a probability
    is_cellwise: ClassVar[bool] = False  # several targets are independent given f
    takes_errors: ClassVar[bool] = False  # it adds `known_variance` to its noise
    has_conjugate_noise: ClassVar[bool] = False
    predicts_noise: ClassVar[bool] = False  # in outputs that follow those of the targets' means
    has_log_link: ClassVar[bool] = False  # the mean is exp f, times a constant
    has_outliers: ClassVar[bool] = False  # its tails are too heavy for exp(y) to have a mean
    # Of the scales that `noise_scales` lists: their name, and a start that owes nothing to y.
    scale_name: ClassVar[str] = "noise"
    starting_scale: ClassVar[float | None] = None
    # For the GP limit: whether the log density is concave in f, whether the evidence has
    # a closed form, and whether the curvature is diag(d) − d dᵀ rather than diag(d).
    is_log_concave: ClassVar[bool] = False
    is_gaussian: ClassVar[bool] = False
    is_softmax: ClassVar[bool] = False
    _name: ClassVar[str | None] = None  # in TOML files and archives
    _classes: int
    known_variance: Tensor | float = 0.0

    @abstractmethod
    def distribution(self, f: Tensor) -> Distribution:
        """From f, (..., rows, outputs), a Pyro distribution with the batch shape (..., rows).

        Its event is a number for one target, or a vector with an entry for each.
        """

    def information(self, f: Tensor) -> Tensor:
        """The Fisher information about f, which is Laplace's curvature.

        For f of shape (rows, outputs) it is (rows, outputs, outputs), or if it is diagonal just
        (rows, outputs). By default it is worked out numerically.
        """
        return numerical.fisher_information(self.distribution, f)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        defining = [parent for parent in cls.__mro__ if "distribution" in vars(parent)]
        if defining[0] is cls and defining[1] is not Likelihood:
            for name in set(_SPECIFIC) - set(vars(cls)):
                setattr(cls, name, vars(Likelihood)[name])

    def __repr__(self) -> str:
        return described(self)

    # Binding to data

    def target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        return TargetSettings(
            self.target_kind,
            standardize and self.standardizes_targets,
            transform,
            self.has_outliers,
            is_cellwise=self.is_cellwise,
        )

    def bind(self, targets: TargetEncoder, sizes: TargetSizes) -> Self:
        """A copy with whatever depends on the training targets, such as `outputs`, filled in."""
        return self._with(_classes=len(targets.classes))

    def check_targets(self, targets: TargetEncoder, y: Tensor, rows: np.ndarray) -> None:
        """Refuse a distribution of the wrong shape, or a target that it cannot give."""
        if self.compiled_kernel() is None:  # one with a kernel is tested against it
            outputs = getattr(self, "outputs", None)
            check_distribution(repr(self), self.distribution, outputs, targets, y, rows)

    def noise_scales(self, targets: TargetEncoder) -> dict[str, Scale]:
        """The scales that the likelihood has beside the network's outputs."""
        return {}

    def given(self, beta: Tensor) -> Self:
        """The likelihood under these noise precisions, (..., 1, noises)."""
        return self

    def _with(self, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    # Given the outputs. Targets y are (..., rows, targets), or for classes (..., rows).

    def as_event(self, y: Tensor, distribution: Distribution) -> Tensor:
        return y if distribution.event_shape or self.target_kind == "class" else y[..., 0]

    def log_prob(self, f: Tensor, y: Tensor) -> Tensor:
        with unvalidated():
            distribution = self.distribution(f)
            return numerical.log_prob(distribution, self.as_event(y, distribution))

    def cell_log_probs(self, f: Tensor, y: Tensor) -> Tensor:
        """(..., rows, targets) if the likelihood `is_cellwise`, and otherwise (..., rows, 1)."""
        return self.log_prob(f, y)[..., None]

    def log_tail(self, f: Tensor, y: Tensor, side: Tensor) -> Tensor:
        """ln P(at most y) in each cell whose side is −1, and ln P(at least y) where it is 1."""
        with unvalidated():
            distribution = self.distribution(f)
            below = distribution.cdf(self.as_event(y, distribution)).reshape(*f.shape[:-1], 1)
        return below.where(side < 0, 1 - below).clamp(min=torch.finfo(f.dtype).tiny).log()

    def nodes(self, f: Tensor) -> Iterator[tuple[Tensor, float]]:
        """Values of the targets with their weights, to average a function of them by."""
        return numerical.nodes(self.distribution, f)

    def class_log_probs(self, f: Tensor) -> Tensor:
        """(..., rows, classes)."""
        positions = torch.arange(self._classes).to(f)
        return torch.stack([self.log_prob(f, y.expand(f.shape[:-1])) for y in positions], -1)

    def moments(self, f: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of each target, or of each class's indicator."""
        if self.target_kind == "class":
            probs = self.class_log_probs(f).exp()
            return probs, probs * (1 - probs)
        return numerical.moments(repr(self), self.distribution, f)

    def simulate(self, f: Tensor, rng: np.random.Generator) -> np.ndarray:
        if self.target_kind == "class":
            log_probs = self.class_log_probs(f).numpy()
            return (log_probs + rng.gumbel(size=log_probs.shape)).argmax(-1)
        with seeded(int(rng.integers(2**63))), unvalidated():
            return self.distribution(f).sample().reshape(*f.shape[:-1], -1).double().numpy()

    def curvature_root(self, f: Tensor) -> Tensor:
        """R, (rows, outputs, outputs), such that R Rᵀ is the Fisher information."""
        information = self.information(f)
        if information.shape == f.shape:
            return torch.diag_embed(information.sqrt())
        if information.shape != (*f.shape, f.shape[-1]):
            raise InputError(
                f"{self!r}.information returns shape {tuple(information.shape)} for f of shape "
                f"{tuple(f.shape)}, but must return (rows, outputs) or (rows, outputs, outputs)."
            )
        return matrix_root(information)

    def noise_squares(self, f: Tensor, y: Tensor) -> Tensor:
        """Each cell's part in the conjugate update of its noise."""
        raise NotImplementedError

    def compiled_kernel(self) -> CompiledKernel | None:
        return None

    def identified(self, f: Tensor) -> Tensor:
        """The outputs less any part that the distribution ignores."""
        return f

    def output_names(self, targets: TargetEncoder) -> list[str]:
        if self.outputs == len(targets.names):
            return list(targets.names)
        return [f"f{index}" for index in range(self.outputs)]

    def restore_outputs(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        """The outputs before the link, in the user's units."""
        return f

    # Averaged over a mixture of outputs

    def predictive_log_prob(self, outputs: OutputMixture, y: Tensor) -> Tensor:
        if self.target_kind == "class":
            return self.predictive_class_log_probs(outputs).gather(-1, y.long()[:, None])[:, 0]
        return outputs.log_average(lambda f, beta, rows: self.given(beta).log_prob(f, y[rows]))

    def predictive_class_log_probs(self, outputs: OutputMixture) -> Tensor:
        f, beta, _ = outputs.points()
        return log_mean_exp(self.given(beta).class_log_probs(f))

    def predictive_moments(self, outputs: OutputMixture) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, the epistemic variance and the aleatoric variance."""
        f, beta, _ = outputs.points()
        mean, variance = self.given(beta).moments(f)
        return mean.mean(0), mean.var(0, correction=0), variance.mean(0)

    def marginal_points(self, outputs: OutputMixture) -> Points:
        """Points that need only be right for each target by itself."""
        return outputs.points()

    def marginals(self, outputs: OutputMixture, tails: bool = False) -> Marginals:
        """The predictive distribution of each target; with `tails`, good far out too."""
        return SimulatedMarginals(
            lambda f, beta: self.given(beta).distribution(f), outputs.points(tails)
        )
