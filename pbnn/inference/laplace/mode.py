"""A Gaussian at one mode, and what the evidence framework reads from it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn import _checks
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.covariance import Covariance
from pbnn.inference.laplace.variance_cap import VarianceCap
from pbnn.models.bound import BoundModel
from pbnn.models.network import Linearisation
from pbnn.models.outputs import OutputMixture
from pbnn.models.quadrature import POINTS
from pbnn.models.rows import Rows, weighted_variance


class Position(NamedTuple):
    """Where a search stands: the weights, and the scales that they are fitted under."""

    weights: Tensor
    alpha: Tensor  # the prior's precisions
    beta: Tensor  # the likelihood's parameters


def at_new_levels(
    model: BoundModel, alpha: Tensor, x: Tensor, outputs: OutputMixture
) -> OutputMixture:
    """With their effects' variance, which no cap should take for the tangent's."""
    if not model.network.effects:
        return outputs
    assert outputs.covariance is not None
    added = torch.diag_embed(model.new_levels(alpha[None]).variances(x))
    return replace(outputs, covariance=added + outputs.covariance)


@dataclass(frozen=True, eq=False)
class Mode:
    """A Gaussian over the weights, centred on `weights`, with the scales fixed.

    It predicts through the network linearised at its centre, under `cap` if it has one.
    """

    weights: Tensor
    alpha: Tensor
    beta: Tensor
    covariance: Covariance
    cap: VarianceCap | None = None

    @property
    def position(self) -> Position:
        return Position(self.weights, self.alpha, self.beta)

    def linearise(self, model: BoundModel, x: Tensor) -> Linearisation:
        """The network's tangent, shifted and scaled at each row so that its draws obey the cap."""
        linear = model.network.linearise(self.weights, x)
        if self.cap is None:
            return linear
        covariance = self.covariance.output_covariance(linear)
        outputs = OutputMixture(linear.outputs, covariance, self.beta)
        linear = replace(linear, outputs=self.cap.applied(model.likelihood, outputs).mean)
        return linear.scaled(self.cap.damping(covariance).mT)

    def tangent_outputs(self, model: BoundModel, x: Tensor) -> OutputMixture:
        """As `outputs`, before the cap, and with nothing for any new level."""
        linear = model.network.linearise(self.weights, x)
        covariance = self.covariance.output_covariance(linear)
        return OutputMixture(linear.outputs[None], covariance[None], self.beta[None, None])

    def outputs(self, model: BoundModel, x: Tensor) -> OutputMixture:
        """The Gaussian over each row's outputs, as a mixture of one component."""
        outputs = self.tangent_outputs(model, x)
        outputs = outputs if self.cap is None else self.cap.applied(model.likelihood, outputs)
        return at_new_levels(model, self.alpha, x, outputs)

    def first_variances(self, model: BoundModel, x: Tensor, count: int) -> Tensor:
        """Of the first outputs alone, which is quicker, and with no cap: (rows, count)."""
        linear = model.network.linearise(self.weights, x)
        linear = linear.scaled(torch.eye(model.network.width, count).to(x))
        linear = replace(linear, outputs=linear.outputs[:, :count])
        return self.covariance.output_covariance(linear).diagonal(dim1=-2, dim2=-1)

    def joint(self, model: BoundModel, x: Tensor) -> OutputMixture:
        """The Gaussian over all the outputs of each set of rows, for x of (sets, rows, ...)."""
        _checks.storable(
            f"The slopes of {x.shape[:2].numel():,} rows in {len(self.weights):,} weights",
            x.shape[:2].numel() * model.network.width * len(self.weights),
            "Use fewer rows.",
        )
        linear = self.linearise(model, x.flatten(0, 1))
        jacobian = linear.jacobian().reshape(len(x), -1, len(self.weights))
        covariance = jacobian @ self.covariance.solve(jacobian).mT
        if model.network.effects:
            covariance = covariance + model.new_levels(self.alpha[None]).covariance(x)[0]
        mean = linear.outputs.reshape(1, len(x), -1)
        return OutputMixture(mean, covariance[None], self.beta[None, None])

    def variance_cap(self, model: BoundModel, data: Rows) -> VarianceCap:
        """From how its outputs vary over these rows, plus the variance of one observation."""
        rows = data[:: 1 + len(data) // tuning.SUMMARY_ROWS]
        f, weights = model.network(self.weights, rows.x), rows.cell_weights.amax(1, keepdim=True)
        information = model.likelihood.fisher(f, self.beta, rows.unobserved()).diagonal()
        spread = weighted_variance(f, weights) + information.mean(0).clamp(min=1e-12).reciprocal()
        centre = (weights * f).sum(0) / weights.sum()
        return VarianceCap(centre, spread, torch.ones_like(spread), torch.zeros_like(spread))

    def values_per_row(self, model: BoundModel) -> int:
        """The memory that predicting one row takes."""
        return max(self.covariance.values_per_row, POINTS * model.network.width)

    def log_volume(self) -> float:
        """(P/2) ln 2π − ½ ln det A: the log evidence less the log density at the mode."""
        return 0.5 * (
            len(self.weights) * math.log(2 * math.pi) - self.covariance.log_det_precision()
        )

    @cached_property
    def _variances(self) -> Tensor:
        return self.covariance.variances()

    def gamma(self, model: BoundModel) -> Tensor:
        """MacKay's γ: the number of well-determined weights in each group."""
        shares = 1 - model.prior.per_weight(self.alpha) * self._variances
        return model.prior.summed(shares).clamp(min=0)

    def parameter_shares(self, model: BoundModel, data: Rows) -> Tensor:
        """The share of γ due to each entry of beta: d ln(the rows' total leverage) / d ln beta."""
        likelihood, (back, ahead) = model.likelihood, model.likelihood.fisher_steps
        is_proportional = likelihood.curvature_gain(self.beta, self.beta, data) is not None
        if not len(self.beta) or (is_proportional and len(self.beta) == 1):
            return torch.ones_like(self.beta)
        axes = torch.eye(len(self.beta)).to(self.beta)
        steps = torch.cat([0 * axes[:1], *(step * axes for step in (ahead, back) if step)])
        leverages = self.beta.new_zeros(len(steps))
        for part in data.chunks(self.values_per_row(model)):
            linear = model.network.linearise(self.weights, part.x)
            covariance = self.covariance.output_covariance(linear)
            for index, beta in enumerate(self.beta * steps.exp()):
                root = likelihood.curvature_root(linear.outputs, beta, part)
                leverages[index] += (root * (covariance @ root)).sum()
        ratios = (leverages[1:] / leverages[0].clamp(min=1e-300)).view(-1, len(self.beta))
        return (ratios[0] - (ratios[1] if back else 1)) / (math.expm1(ahead) - math.expm1(back))
