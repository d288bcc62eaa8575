"""A likelihood whose targets are known: all that methods and predictions ask of one.

Each member has a general form here, worked out from `distribution`. The built-in likelihoods
replace those by closed forms, and a user's likelihood gets them as they are.

Throughout, f is the network's output at `rows`, (..., rows, outputs), and beta is the vector of
`parameters`, which broadcasts against f.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pyro.distributions import Distribution
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._errors import InputError
from pbnn._isolation import seeded, unvalidated
from pbnn.models.likelihoods import numerical
from pbnn.models.likelihoods.base import Likelihood
from pbnn.models.likelihoods.fisher import DenseFisher, DiagonalFisher, Fisher
from pbnn.models.likelihoods.links import Outputs
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.likelihoods.parameters import Parameters
from pbnn.models.likelihoods.simulated import SimulatedMarginals
from pbnn.models.outputs import OutputMixture, Points
from pbnn.models.quadrature import log_mean_exp, matrix_root
from pbnn.models.rows import Rows, weighted_variance


class KernelSpec(NamedTuple):
    """How to run a likelihood in compiled code."""

    name: str  # as `_numba/likelihoods.py` lists it
    constants: Sequence[float] = ()
    has_hurdle: bool = False  # whose logits of a zero come before the kernel's own outputs


class BoundLikelihood(ABC):
    """What the outputs mean, what else is learnt, and the distribution that the two give."""

    outputs: Outputs
    parameters: Parameters
    # In ln beta, between which a difference of the Fisher information gives its slope.
    fisher_steps: ClassVar[tuple[float, float]] = (0.0, 1e-4)
    atoms: ClassVar[
        tuple[float, ...]
    ] = ()  # at which `log_prob` is of a probability, not a density

    _is_cellwise: ClassVar[bool] = False  # several targets are independent given f
    _is_log_concave: ClassVar[bool] = False  # in f
    _takes_errors: ClassVar[bool] = False  # it adds the rows' known variances to its noise

    def __init__(self, likelihood: Likelihood, targets: TargetEncoder) -> None:
        self.likelihood, self.targets = likelihood, targets
        # A user's own `information`, which then takes the place of `_fisher`.
        self.own_fisher: Callable[[Tensor, Tensor, Rows], Fisher] | None = None

    def __repr__(self) -> str:
        return repr(self.likelihood)

    @abstractmethod
    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> Distribution:
        """Of each row's targets, with any known errors but with no weights or censoring."""

    def as_event(self, y: Tensor, distribution: Distribution) -> Tensor:
        return y if distribution.event_shape or self.targets.kind == "class" else y[..., 0]

    def restored(self, f: Tensor) -> Tensor:
        """The outputs before their links, in the user's units."""
        return self.outputs.restored(f, self.targets)

    # Which rows and methods it takes

    def check_rows(self, rows: Rows, positions: np.ndarray) -> None:
        """Refuse what it cannot fit. `positions` are those of the rows in the user's table."""
        self.check_qualifiers(rows)

    def check_qualifiers(self, rows: Rows) -> None:
        """Refuse weights, errors or censoring that it can neither fit nor score."""
        weights = rows.cell_weights
        if not self._is_cellwise and (weights != weights[:, :1]).any():
            raise InputError(
                f"{self!r} gives a row's targets one joint density, so sample_weight must be "
                "one value a row."
            )
        if rows.known_variance is not None and not self._takes_errors:
            raise InputError(
                f"y_std adds to a noise in the units of y, and {self!r} has none that pbnn "
                "knows of. Use Gaussian(), StudentT(), Heteroscedastic() or Mixture()."
            )
        if rows.censored is None:
            return
        if self.targets.kind != "real":
            raise InputError(
                f"censored is for real targets, not for {self!r}. Use Gaussian(), with "
                'transform="power" for counts.'
            )
        few = replace(rows[:2], censored=torch.ones_like(rows.censored[:2]))
        f = rows.y.new_full((len(few), len(self.outputs)), numerical.ORDINARY_OUTPUT)
        try:
            self.curvature_root(f, self.parameters.value, few)
            with torch.enable_grad():
                beta = self.parameters.value.clone().requires_grad_(self.parameters.any_learned)
                self.log_prob(f.requires_grad_(), beta, few).sum().backward()
        except RuntimeError as error:  # of which NotImplementedError is one
            raise InputError(
                f"censored needs one target, and a cdf that torch can differentiate: twice in f, "
                f"and once in any learnt parameter. {self!r} does not give that ({error!r})."
            ) from None

    def require_one_mode(self, method: str) -> None:
        if not self._is_log_concave:
            raise InputError(
                f"{method} cannot take {self!r}, whose posterior may have many modes. Use "
                "Laplace, NUTS, Dropout or SVI."
            )

    def has_density(self, gaps: np.ndarray) -> np.ndarray:
        """For each row, whether its targets can be scored without those in `gaps`."""
        return np.asarray(~(gaps.all(1) if self._is_cellwise else gaps.any(1)))

    # The density of the observed targets

    def log_prob(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        """Of each row, times its weight: (..., rows)."""
        return self.cell_log_probs(f, beta, rows).sum(-1)

    def cell_log_probs(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        """(..., rows, targets), or (..., rows, 1) if the targets have only a joint density."""
        cells = self._log_density(f, beta, rows)
        if rows.censored is not None:
            cells = cells.where(rows.censored == 0, self._log_tail(f, beta, rows, rows.censored))
        return cells if rows.weight is None else cells * rows.weight[:, : cells.shape[-1]]

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        distribution = self.distribution(f, beta, rows)
        if self._is_cellwise:
            return distribution.base_dist.log_prob(rows.y)
        return distribution.log_prob(self.as_event(rows.y, distribution))[..., None]

    def _log_tail(self, f: Tensor, beta: Tensor, rows: Rows, side: Tensor) -> Tensor:
        """ln P(at most y) in each cell whose side is −1, and ln P(at least y) where it is 1."""
        with unvalidated():
            distribution = self.distribution(f, beta, rows)
            below = distribution.cdf(self.as_event(rows.y, distribution)).reshape(*f.shape[:-1], 1)
        return below.where(side < 0, 1 - below).clamp(min=torch.finfo(f.dtype).tiny).log()

    def kernel(self) -> KernelSpec | None:
        return None

    def planes(self, rows: Rows) -> list[Tensor]:
        """What its kernel reads of the rows, (rows, columns) each: the targets, their weights..."""
        y = rows.y.reshape(len(rows), -1)
        return [y, rows.cell_weights]

    # Its curvature in f

    def fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        """The information in one exact observation of each row. f is (rows, outputs)."""
        return (self.own_fisher or self._fisher)(f, beta, rows)

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        family = partial(self.distribution, beta=beta, rows=rows)
        return DenseFisher(numerical.fisher_information(family, f))

    def curvature_root(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        """R for each row, such that R Rᵀ is its Fisher information times its weights.

        A censored cell gives its own curvature instead, which vanishes far inside its bound.
        """
        root = self.fisher(f, beta, rows).root()
        if rows.weight is None and rows.censored is None:
            return root
        weights, is_censored = rows.cell_weights, rows.censored is not None and rows.censored != 0
        root = root * self.by_output(weights - weights * is_censored)[..., None].sqrt()
        if rows.censored is None:
            return root
        cost = partial(self.log_prob, beta=beta, rows=replace(rows, weight=weights * is_censored))
        axes = list(torch.eye(f.shape[-1]).to(f))
        own = matrix_root(torch.stack(numerical.curvature_along(cost, f, axes), -1))
        return matrix_root(root @ root.mT + own @ own.mT)

    def by_output(self, cells: Tensor) -> Tensor:
        """From a column for each target to one for each output."""
        return cells[:, torch.arange(len(self.outputs)) % cells.shape[1]]

    def curvature(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        """Minus the second derivative of `log_prob`, for a likelihood that has one mode."""
        log_prob = partial(self.log_prob, beta=beta, rows=rows)
        (values,) = numerical.curvature_along(log_prob, f, [torch.ones_like(f)])
        return self.curvature_form(values.clamp(min=0))

    def curvature_form(self, values: Tensor) -> Fisher:
        """The `curvature` that has these values."""
        return DiagonalFisher(values)

    # Closed forms for an additive noise. Without one, methods take their general way.

    def gaussian_precision(self, beta: Tensor) -> Tensor | None:
        """Of the noise, if each target is its output plus a Gaussian."""
        return None

    def curvature_gain(self, beta: Tensor, earlier: Tensor, rows: Rows) -> Tensor | None:
        """For each noise, the factor on its Fisher information since it had the earlier value."""
        return None

    def noise_squares(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor | None:
        """The sum of squares that each target adds to the conjugate update of its noise."""
        return None

    def noise_terms(self, rows: Rows) -> np.ndarray:
        """Each target's mean weight and typical known variance, if the noise is the curvature."""
        return np.zeros((0, 2))

    def fixed_noises(self) -> list[float]:
        """Of each target, as a standard deviation."""
        return []

    def widened(self, beta: Tensor, factor: float) -> Tensor:
        """With the variance of any learnt noise multiplied by this."""
        return beta

    # Where a search starts

    def typical_cells(self, rows: Rows) -> Tensor:
        """The weight of each cell, less the wild ones where the likelihood expects some."""
        return rows.cell_weights

    def start(self, rows: Rows, share: float) -> Tensor:
        """A beta to start from, with any learnt noise at `share` of the targets' spread."""
        spreads = weighted_variance(rows.y.reshape(len(rows), -1), self.typical_cells(rows)).sqrt()
        return self.parameters.start(share * torch.where(spreads > 0, spreads, 1.0))

    def blurred(self, rows: Rows, share: float) -> Rows:
        """With an error of this share of the targets' spread, if that steadies a first fit."""
        return rows

    # The targets, given the outputs

    def class_log_probs(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        """(..., rows, classes)."""
        positions = torch.arange(len(self.targets.classes)).to(f)
        each = [replace(rows, y=y.expand(f.shape[:-1])) for y in positions]
        return torch.cat([self._log_density(f, beta, one) for one in each], -1)

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and variance of each target, or of each class's indicator."""
        if self.targets.kind == "class":
            probs = self.class_log_probs(f, beta, rows).exp()
            return probs, probs * (1 - probs)
        return numerical.moments(repr(self), partial(self.distribution, rows=rows), f, beta)

    def restored_moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """`moments` in the user's units, through any transform."""
        targets, (mean, variance) = self.targets, self.moments(f, beta, rows)
        if targets.kind == "class":
            return mean, variance
        centre = targets.restore(mean)
        if not targets.transforms:
            return centre, variance * f.new_tensor(targets.scale) ** 2
        first, second = torch.zeros_like(centre), torch.zeros_like(centre)
        for values, weight in self.nodes(f, beta, rows):
            excess = targets.restore(values) - centre
            first.add_(weighted := weight * excess)
            second.addcmul_(weighted, excess)
        return centre + first, (second - first**2).clamp(min=0)

    def nodes(self, f: Tensor, beta: Tensor, rows: Rows) -> Iterator[tuple[Tensor, Tensor | float]]:
        """Values of the targets with their weights, to average a function of them by."""
        return numerical.nodes(partial(self.distribution, beta=beta, rows=rows), f)

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        if self.targets.kind == "class":
            log_probs = self.class_log_probs(f, beta, rows).numpy()
            return (log_probs + rng.gumbel(size=log_probs.shape)).argmax(-1)
        with seeded(int(rng.integers(2**63))), unvalidated():
            draws = self.distribution(f, beta, rows).sample()
        return draws.reshape(*f.shape[:-1], -1).double().numpy()

    # The targets, averaged over a mixture of outputs

    def predictive_log_prob(self, outputs: OutputMixture, rows: Rows) -> Tensor:
        """Of each row, times its weight."""
        largest = rows.cell_weights.amax(1, keepdim=True)
        shares = rows.cell_weights / largest.clamp(min=1e-300)
        if rows.is_exact and (shares == 1).all():
            return largest[:, 0] * self._predictive_log_density(outputs, replace(rows, weight=None))
        return largest[:, 0] * self._log_average(outputs, replace(rows, weight=shares))

    def _predictive_log_density(self, outputs: OutputMixture, rows: Rows) -> Tensor:
        if self.targets.kind != "class":
            return self._log_average(outputs, rows)
        log_probs = self.predictive_class_log_probs(outputs, rows)
        return log_probs.gather(-1, rows.y.long()[:, None])[:, 0]

    def _log_average(self, outputs: OutputMixture, rows: Rows) -> Tensor:
        return outputs.log_average(lambda f, beta, some: self.log_prob(f, beta, rows[some]))

    def predictive_class_log_probs(self, outputs: OutputMixture, rows: Rows) -> Tensor:
        f, beta, _ = outputs.points()
        return log_mean_exp(self.class_log_probs(f, beta, rows))

    def predictive_moments(self, outputs: OutputMixture, rows: Rows) -> tuple[Tensor, ...]:
        """The mean, the epistemic variance and the aleatoric variance."""
        f, beta, _ = outputs.points()
        mean, variance = self.moments(f, beta, rows)
        return mean.mean(0), mean.var(0, correction=0), variance.mean(0)

    def marginal_points(self, outputs: OutputMixture) -> Points:
        """Points that need only be right for each target by itself."""
        return outputs.points()

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        """The predictive distribution of each target; with `tails`, good far out too."""
        return SimulatedMarginals(self.distribution, outputs.points(tails), rows)
