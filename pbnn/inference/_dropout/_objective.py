"""The dropout objective as a plain torch loss, for several drop rates at once."""

import torch
from torch import Tensor

from pbnn._posterior._masked import mask_widths
from pbnn._progress import Monitor
from pbnn.inference._descent import Descent, Trained
from pbnn.models._program import Program


def prior_precisions(program: Program) -> Tensor:
    """Dropout does not learn the prior's scales: it holds a learnt one at 1."""
    return program.prior.precisions.starting_at(1.0)


def weight_decay(program: Program, keep: Tensor) -> Tensor:
    """The precision that penalises each weight, (rates, size): p l² if it is masked, else l²."""
    decay = program.prior.per_weight(prior_precisions(program)).repeat(len(keep), 1)
    for layer in program.network.layers:
        decay[:, layer.weight.span] *= keep[:, None]
    return decay


def loss(
    program: Program,
    weights: Tensor,
    beta: Tensor,
    decay: Tensor,
    x: Tensor,
    y: Tensor,
    masks: list[Tensor],
) -> Tensor:
    """The negative log joint per row, up to a constant, estimated on a batch; one a rate."""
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
    program: Program, rates: list[float], descent: Descent, seed: int, monitor: Monitor
) -> list[Trained]:
    """The rates share batches and random numbers, which makes their comparison a paired one."""
    generator, device = torch.Generator().manual_seed(seed), program.device
    x, y, noise = program.x.float(), program.y.float(), program.noise
    keep = 1 - torch.tensor(rates, dtype=torch.float32, device=device)
    decay, widths = weight_decay(program, keep).float(), mask_widths(program.network)
    start = torch.cat(
        [program.network.initial(generator).to(device), program.starting_noise(0.5).log()]
    )
    parameters = start.float().repeat(len(rates), 1).requires_grad_()
    optimiser = torch.optim.Adam([parameters], betas=(0.9, 0.99), fused=True)
    losses = torch.empty(descent.steps, len(rates), dtype=torch.float32, device=device)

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
            optimiser.param_groups[0]["lr"] = descent.learning_rate(step)
            optimiser.step()
            losses[step] = values.detach()
            monitor.advance()
    weights, beta = unpack(parameters.detach().double())
    return [Trained(*one) for one in zip(weights, beta, losses.T.double().cpu(), strict=True)]
