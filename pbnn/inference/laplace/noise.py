"""The evidence's update of the likelihood's own scales, such as its noise."""

import torch
from torch import Tensor

from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.scales import Precisions

_MAX_USED = 0.9  # of the rows; where γ uses up more, too few are left to estimate a noise from


def noise_estimate(search: ModeSearch, mode: Mode, gamma: float) -> Tensor:
    model, data, beta = search.model, search.data, mode.beta
    if not model.likelihood.parameters.any_learned:
        return beta
    parts = data.chunks(model.network.values_per_row)
    f = torch.cat([model.network(mode.weights, part.x) for part in parts])
    used, count = gamma * mode.noise_shares(model, search.sample), data.cell_weights.sum(0)
    count = count if len(beta) == len(count) else count.sum(0, keepdim=True)
    if (squares := model.likelihood.noise_squares(f, beta, data)) is None:
        return _maximised(search, f, beta, used.minimum(_MAX_USED * count))
    squares = squares.sum(0, keepdim=True) if len(beta) == 1 else squares
    # Without rows to spare, the slower EM form of the same fixed point is stable.
    has_spare_rows = used < _MAX_USED * count
    squares = squares + ~has_spare_rows * used / beta
    noise = model.likelihood.parameters
    assert isinstance(noise, Precisions)
    return noise.reestimated(count - used * has_spare_rows, squares)


def _maximised(search: ModeSearch, f: Tensor, beta: Tensor, used: Tensor) -> Tensor:
    """The maximum that MacKay's update finds in closed form: of the fit less ½ γ ln β."""
    model, data, noise = search.model, search.data, search.model.likelihood.parameters
    logs = beta.log().requires_grad_()
    optimiser = torch.optim.LBFGS([logs], max_iter=10, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        tried = logs.exp().where(noise.learned, noise.value)
        height = model.likelihood.log_prob(f, tried, data).sum()
        value = (0.5 * used @ tried.log() - height - noise.log_prob_of_logs(tried)) / len(data)
        (logs.grad,) = torch.autograd.grad(value, logs)
        return value.detach()

    optimiser.step(cost)
    return logs.detach().exp().where(noise.learned & logs.isfinite(), beta)
