"""A network trained by Adam, with weight decay and dropout, in plain torch.

It is dropout's `"torch"` engine and, at a rate of zero, the point that SVI starts from.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn._progress import Monitor
from pbnn.inference.descent import ADAM_DECAYS, DescentPlan
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows

# The loss cannot learn the prior's scales, so a learnt one is tried at each of these. The first
# suits noisy targets, and the second clean ones and classes.
SCALES = (2.0, 10.0)
MIDDLE_SCALE = 3.0  # where there are too few rows to choose on
STARTING_NOISE = 0.5  # as a share of the targets' spread


class Candidate(NamedTuple):
    """A dropout rate and a prior scale to train under. The loss can learn neither."""

    rate: float
    scale: float  # of the learnt groups, so far as their hyperprior allows

    def alpha(self, model: BoundModel) -> Tensor:
        return model.starting_prior(*[self.scale] * 3)

    def weight_decay(self, model: BoundModel) -> Tensor:
        """The penalty on each weight: its prior precision, times 1 − rate if it is masked."""
        decay = model.prior.per_weight(self.alpha(model))
        for site in model.network.masked:
            decay[site.span] *= 1 - self.rate
        return decay


class Trained(NamedTuple):
    """The end of one candidate's descent."""

    weights: Tensor
    beta: Tensor
    losses: Tensor  # per row, at each step


def candidates(model: BoundModel, rates: Sequence[float]) -> list[Candidate]:
    scales = SCALES if model.prior.precisions.any_learned else SCALES[:1]
    return [Candidate(rate, scale) for rate in rates for scale in scales]


def starting_point(model: BoundModel, data: Rows, generator: torch.Generator) -> Tensor:
    """The weights, then ln beta."""
    weights = model.network.initial(generator).to(model.device)
    return torch.cat([weights, model.likelihood.start(data, STARTING_NOISE).log()])


def loss(
    model: BoundModel,
    batch: Rows,
    rows: int,
    weights: Tensor,
    beta: Tensor,
    decay: Tensor,
    masks: Sequence[Tensor],
) -> Tensor:
    """The negative log joint of `rows` rows, per row and up to a constant; one a candidate."""
    f, likelihood = model.network(weights, batch.x, masks), model.likelihood
    log_likelihood = likelihood.log_prob(f, beta.unsqueeze(-2), batch).mean(-1)
    penalty = 0.5 * (decay * weights.square()).sum(-1)
    if likelihood.parameters.any_learned:
        penalty = penalty + likelihood.parameters.penalty(beta)
    return penalty / rows - log_likelihood


def train(
    model: BoundModel,
    data: Rows,
    tried: list[Candidate],
    plan: DescentPlan,
    seed: int,
    monitor: Monitor,
) -> list[Trained]:
    """The candidates share batches and random numbers, so that their comparison is paired."""
    generator, device = torch.Generator().manual_seed(seed), model.device
    parameters = model.likelihood.parameters
    single = data.to(torch.float32)
    keep = 1 - torch.tensor([one.rate for one in tried], dtype=torch.float32, device=device)
    decay = torch.stack([one.weight_decay(model) for one in tried]).float()
    widths = model.network.mask_widths
    start, rates = starting_point(model, data, generator), plan.learning_rates()
    variables = start.float().repeat(len(tried), 1).requires_grad_()
    optimiser = torch.optim.Adam([variables], betas=ADAM_DECAYS, fused=True)
    losses = torch.empty(plan.steps, len(tried), dtype=torch.float32, device=device)

    def unpack(values: Tensor) -> tuple[Tensor, Tensor]:
        weights, log_beta = values.split([model.network.size, len(parameters)], dim=-1)
        return weights, log_beta.exp().where(parameters.learned, parameters.value.to(values.dtype))

    with torch.enable_grad():
        for step, rows in enumerate(plan.batches(len(data), generator)):
            uniforms = torch.rand(
                len(rows), sum(widths), generator=generator, dtype=torch.float32, device="cpu"
            )
            masks = (uniforms.to(device) < keep[:, None, None]).float().split(widths, dim=-1)
            values = loss(model, single[rows], len(data), *unpack(variables), decay, masks)
            (variables.grad,) = torch.autograd.grad(values.sum(), variables)
            optimiser.param_groups[0]["lr"] = float(rates[step])
            optimiser.step()
            losses[step] = values.detach()
            monitor.advance()
    weights, beta = unpack(variables.detach().double())
    return [Trained(*one) for one in zip(weights, beta, losses.T.double().cpu(), strict=True)]
