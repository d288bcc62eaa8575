"""The evidence's update of the likelihood's parameters, such as its noise."""

import torch
from torch import Tensor

from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.scales import Precisions


def reestimated_beta(search: ModeSearch, mode: Mode, gamma: float) -> Tensor:
    """For a Gaussian noise, (rows − γ) / the sum of squared residuals."""
    model, data, beta = search.model, search.data, mode.beta
    if not model.likelihood.parameters.any_learned:
        return beta
    parts = data.chunks(model.network.values_per_row)
    f = torch.cat([model.network(mode.weights, part.x) for part in parts])
    used, count = gamma * mode.parameter_shares(model, search.sample), data.cell_weights.sum(0)
    count = count if len(beta) == len(count) else count.sum(0, keepdim=True)
    if (squares := model.likelihood.noise_squares(f, beta, data)) is None:
        return _maximised(search, f, beta, used.minimum(tuning.MAX_GAMMA_SHARE * count))
    squares = squares.sum(0, keepdim=True) if len(beta) == 1 else squares
    # Without rows to spare, the slower EM form of the same fixed point is stable.
    has_spare_rows = used < tuning.MAX_GAMMA_SHARE * count
    squares = squares + ~has_spare_rows * used / beta
    parameters = model.likelihood.parameters
    assert isinstance(parameters, Precisions)
    return parameters.reestimated(count - used * has_spare_rows, squares)


def _maximised(search: ModeSearch, f: Tensor, beta: Tensor, used: Tensor) -> Tensor:
    """Without a closed form: maximise the log-likelihood and hyperprior, less ½ γ ln beta."""
    model, data, parameters = search.model, search.data, search.model.likelihood.parameters
    logs = beta.log().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [logs], max_iter=tuning.PARAMETER_STEPS, line_search_fn="strong_wolfe"
    )

    def cost() -> Tensor:
        tried = logs.exp().where(parameters.learned, parameters.value)
        fit = model.likelihood.log_prob(f, tried, data).sum()
        value = (0.5 * used @ tried.log() - fit - parameters.log_prob_of_logs(tried)) / len(data)
        (logs.grad,) = torch.autograd.grad(value, logs)
        return value.detach()

    optimiser.step(cost)
    return logs.detach().exp().where(parameters.learned & logs.isfinite(), beta)
