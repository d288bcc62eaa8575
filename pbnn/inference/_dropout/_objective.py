"""The dropout objective as a plain torch loss, for several candidate settings at once."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn._posterior._masked import mask_widths
from pbnn._progress import Monitor
from pbnn.inference._descent import ADAM_DECAYS, Descent, Trained
from pbnn.models._program import Program

# The loss cannot learn the prior's scales, so a learnt one is tried at each of these. The first
# suits noisy targets, and the second clean ones and classes.
SCALES = (2.0, 10.0)
MIDDLE_SCALE = 3.0  # where there are too few rows to choose on


class Candidate(NamedTuple):
    rate: float
    scale: float

    def alpha(self, program: Program) -> Tensor:
        return program.prior.precisions.starting_at(self.scale)

    def weight_decay(self, program: Program) -> Tensor:
        """The precision that penalises each weight: p l² if it is masked, else l²."""
        decay = program.prior.per_weight(self.alpha(program))
        for layer in program.network.layers:
            decay[layer.weight.span] *= 1 - self.rate
        return decay


def candidates(program: Program, rates: Sequence[float]) -> list[Candidate]:
    scales = SCALES if program.prior.precisions.any_learned else SCALES[:1]
    return [Candidate(rate, scale) for rate in rates for scale in scales]


def starting_point(program: Program, generator: torch.Generator) -> Tensor:
    """The weights, then the log noise precisions."""
    weights = program.network.initial(generator).to(program.device)
    return torch.cat([weights, program.starting_noise(0.5).log()])


def loss(
    program: Program,
    weights: Tensor,
    beta: Tensor,
    decay: Tensor,
    x: Tensor,
    y: Tensor,
    masks: list[Tensor],
) -> Tensor:
    """The negative log joint per row, up to a constant, estimated on a batch; one a candidate."""
    f = program.network(weights, x, masks)
    misfit = -program.family.log_prob(f, y, beta.unsqueeze(-2)).mean(-1)
    penalty = 0.5 * (decay * weights.square()).sum(-1)
    if program.noise.any_learned:
        noise = program.noise
        penalty = penalty + (
            noise.learned * (noise.rate * beta - (noise.shape - 1) * beta.log())
        ).sum(-1)
    return misfit + penalty / len(program)


def train(
    program: Program, tried: list[Candidate], descent: Descent, seed: int, monitor: Monitor
) -> list[Trained]:
    """The candidates share batches and random numbers, so that their comparison is paired."""
    generator, device = torch.Generator().manual_seed(seed), program.device
    x, y, noise = program.x.float(), program.y.float(), program.noise
    keep = 1 - torch.tensor([one.rate for one in tried], dtype=torch.float32, device=device)
    decay = torch.stack([one.weight_decay(program) for one in tried]).float()
    widths = mask_widths(program.network)
    start, rates = starting_point(program, generator), descent.learning_rates()
    parameters = start.float().repeat(len(tried), 1).requires_grad_()
    optimiser = torch.optim.Adam([parameters], betas=ADAM_DECAYS, fused=True)
    losses = torch.empty(descent.steps, len(tried), dtype=torch.float32, device=device)

    def unpack(values: Tensor) -> tuple[Tensor, Tensor]:
        weights, log_beta = values.split([program.network.size, len(noise)], dim=-1)
        return weights, torch.where(noise.learned, log_beta.exp(), noise.value.to(values.dtype))

    with torch.enable_grad():
        for step, rows in enumerate(descent.batches(len(program), generator)):
            uniforms = torch.rand(
                len(rows), sum(widths), generator=generator, dtype=torch.float32, device="cpu"
            )
            masks = (uniforms.to(device) < keep[:, None, None]).float().split(widths, dim=-1)
            values = loss(program, *unpack(parameters), decay, x[rows], y[rows], list(masks))
            (parameters.grad,) = torch.autograd.grad(values.sum(), parameters)
            optimiser.param_groups[0]["lr"] = float(rates[step])
            optimiser.step()
            losses[step] = values.detach()
            monitor.advance()
    weights, beta = unpack(parameters.detach().double())
    return [Trained(*one) for one in zip(weights, beta, losses.T.double().cpu(), strict=True)]
