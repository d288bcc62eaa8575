"""The GP's evidence, exact or by a Laplace approximation, and the search for its maximum."""

import math

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from pbnn._progress import Monitor
from pbnn.inference.gp import tuning
from pbnn.inference.gp.solver import Solver, solver_for
from pbnn.models.bound import BoundModel
from pbnn.models.kernels import Kernel, triangle_blocks
from pbnn.models.rows import Rows


class Evidence:
    """The log evidence of some rows, as a function of the kernel and the likelihood's beta."""

    def __init__(self, model: BoundModel, data: Rows, monitor: Monitor) -> None:
        self.model, self.data, self.monitor = model, data, monitor
        self.starting_beta = model.likelihood.start(data, tuning.STARTING_NOISE)
        precision = model.likelihood.gaussian_precision(self.starting_beta)
        self.is_exact = precision is not None and data.is_plain
        self.coefficients = data.x.new_zeros(len(data), model.network.width)  # of the last mode

    def maximise(self, earlier: Tensor | None = None) -> tuple[Tensor, Tensor, float, bool]:
        """The best alpha and beta, the gradient's norm there, and whether the search settled.

        `earlier` is an alpha and a beta to start from, end to end.
        """
        prior, parameters = self.model.prior.precisions, self.model.likelihood.parameters
        start = torch.cat([prior.starting_at(1.0), self.starting_beta]).log()
        learned = torch.cat([prior.learned, parameters.learned])

        def precisions(free: Tensor) -> tuple[Tensor, ...]:
            return start.masked_scatter(learned, free).exp().split([len(prior), len(parameters)])

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            free = start.new_tensor(point).requires_grad_()
            with torch.no_grad():
                alpha, beta = precisions(free)
                gram = Kernel.of(self.model, alpha).gram(x)
                try:
                    value, by_gram, by_beta = self.at(gram, beta)
                except torch.linalg.LinAlgError:  # a step too far: the line search backs off
                    return tuning.SINGULAR_COST * len(x), np.zeros_like(point)
            with torch.enable_grad():
                alpha, beta = precisions(free)
                hyperprior = self.model.log_hyperprior(alpha, beta)
                (hyperprior + beta @ by_beta).backward()
                by_gram = (by_gram + by_gram.T).tril(-1) + by_gram.diag().diag()
                for rows in triangle_blocks(len(x)):  # band by band, so that no graph is large
                    self.monitor.check()
                    band = Kernel.of(self.model, precisions(free)[0])(x[rows], x[: rows.stop])
                    (band * by_gram[rows, : rows.stop]).sum().backward()
            self.monitor.advance()
            assert free.grad is not None
            return -(value + hyperprior.item()) / rows_scale, -free.grad.cpu().numpy() / rows_scale

        x, first = self.data.x, start[learned].cpu().numpy()
        rows_scale = math.sqrt(len(x))  # keeps the search's first step modest
        if not len(first):
            alpha, beta = precisions(start[learned])
            return alpha, beta, 0.0, True
        ranges = np.array(
            [tuning.PRIOR_RANGE] * len(prior) + [tuning.PARAMETER_RANGE] * len(parameters)
        )
        bounds = first[:, None] - 2 * np.log(ranges[learned.cpu().numpy(), ::-1])
        options = {
            "maxfun": tuning.EVALUATIONS,
            "ftol": tuning.TOLERANCE if earlier is None else tuning.UPDATE_TOLERANCE,
            "gtol": tuning.GRADIENT_TOLERANCE / rows_scale,
            "maxcor": tuning.HISTORY,
        }
        first = (
            (self._best_start() if earlier is None else earlier.to(x).log())[learned].cpu().numpy()
        )
        from scipy import optimize  # slow to import, and predictions do without it

        with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin against torch's
            found = optimize.minimize(
                objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            )
        inside = (found.x > bounds[:, 0]) & (found.x < bounds[:, 1])
        gradient_norm = rows_scale * float(np.linalg.norm(found.jac * inside))
        alpha, beta = precisions(start.new_tensor(found.x))
        is_settled = bool(found.success or gradient_norm < tuning.SETTLED_GRADIENT)
        return alpha, beta, gradient_norm, is_settled

    def _best_start(self) -> Tensor:
        model, beta = self.model, self.starting_beta

        def evidence(alpha: Tensor) -> float:
            return self.at(Kernel.of(model, alpha).gram(self.data.x), beta)[0]

        alpha = max((model.starting_prior(*scales) for scales in tuning.STARTS), key=evidence)
        return torch.cat([alpha, beta]).log()

    def at(self, gram: Tensor, beta: Tensor) -> tuple[float, Tensor, Tensor]:
        """The log evidence, and its derivatives in the kernel matrix and in beta."""
        if self.is_exact:
            return self._exact(gram, beta)
        f, data = gram @ self.mode(gram, beta)[0], self.data
        with torch.enable_grad():
            gram, beta = gram.detach().requires_grad_(), beta.detach().requires_grad_()
            likelihood = self.model.likelihood
            # A Newton step from the mode stays there; differentiating it shows how the mode moves.
            coefficients = self._newton(gram, f, beta)
            f = gram @ coefficients
            value = likelihood.log_prob(f, beta, data).sum() - 0.5 * (coefficients * f).sum()
            value = value - 0.5 * solver_for(gram, likelihood.curvature(f, beta, data)).log_det()
            by_gram, by_beta = torch.autograd.grad(value, (gram, beta), materialize_grads=True)
        return value.item(), by_gram, by_beta

    def _exact(self, gram: Tensor, beta: Tensor) -> tuple[float, Tensor, Tensor]:
        y = self.data.y
        value, by_gram, by_beta = 0.0, torch.zeros_like(gram), torch.zeros_like(beta)
        for index, targets in enumerate(y.chunk(len(beta), dim=1)):
            noisy = gram.clone()
            noisy.diagonal().add_(1 / beta[index])
            factor = torch.linalg.cholesky(noisy)
            solved = torch.cholesky_solve(targets, factor)
            log_norm = factor.diagonal().log().sum() + 0.5 * len(y) * math.log(2 * math.pi)
            value -= float(0.5 * (targets * solved).sum() + targets.shape[1] * log_norm)
            slope = torch.cholesky_inverse(factor).addmm_(
                solved, solved.T, beta=-targets.shape[1] / 2, alpha=0.5
            )
            by_gram += slope
            by_beta[index] = -slope.trace() / beta[index] ** 2
        return value, by_gram, by_beta

    def _newton(self, gram: Tensor, f: Tensor, beta: Tensor) -> Tensor:
        """The coefficients a, with f = K a, after a full Newton step from f."""
        likelihood, data = self.model.likelihood, self.data
        with torch.enable_grad():
            point = f.detach().requires_grad_()
            fit = likelihood.log_prob(point, beta, data).sum()
            (slope,) = torch.autograd.grad(fit, point, create_graph=beta.requires_grad)
        solver = solver_for(gram, likelihood.curvature(f, beta, data))
        right_side = solver.centred(solver.information * f) + slope
        return right_side - solver.solve(gram @ right_side)

    def mode(self, gram: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients at the mode of the latent function, and the information there."""
        likelihood, data = self.model.likelihood, self.data
        if self.is_exact:
            information = beta.expand_as(data.y).contiguous()
            return Solver(gram, information).solve(data.y), information

        def log_joint(coefficients: Tensor) -> float:
            f = gram @ coefficients
            value = float(likelihood.log_prob(f, beta, data).sum() - 0.5 * (coefficients * f).sum())
            return value if math.isfinite(value) else -math.inf

        current = max(self.coefficients, torch.zeros_like(self.coefficients), key=log_joint)
        for _ in range(tuning.NEWTON_STEPS):
            self.monitor.check()
            step, before = self._newton(gram, gram @ current, beta) - current, log_joint(current)
            for _ in range(tuning.STEP_HALVINGS):
                if log_joint(current + step) >= before - tuning.NEWTON_TOLERANCE:
                    current = current + step
                    break
                step = step / 2
            if log_joint(current) - before < tuning.NEWTON_TOLERANCE:
                break
        self.coefficients = current
        return current, likelihood.curvature(gram @ current, beta, data).values
