"""The GP's evidence, exact or by a Laplace approximation, and the search for its maximum."""

import math

import numpy as np
import torch
from scipy import optimize
from threadpoolctl import threadpool_limits
from torch import Tensor

from pbnn._posterior._process import Solver
from pbnn._progress import Monitor
from pbnn.models._families import GaussianFamily
from pbnn.models._kernels import Kernel, triangle_blocks
from pbnn.models._program import Program

EVALUATIONS = 100
_STARTS = ((1.0, 1.0), (3.0, 4.0), (10.0, 2.0))  # scales of the first layer, and of the others
# Bounds on the scales, relative to their start, that keep the Cholesky factorisation alive.
_PRIOR_RANGE, _NOISE_RANGE = (1e-4, 3e2), (1e-3, 1e1)


class Evidence:
    def __init__(self, program: Program, monitor: Monitor) -> None:
        self.program, self.monitor = program, monitor
        self.is_exact = isinstance(program.family, GaussianFamily)
        self.coefficients = program.x.new_zeros(len(program), program.family.width)

    def maximise(self) -> tuple[Tensor, Tensor, float, bool]:
        """The precisions, the gradient's norm there, and whether the search ended by itself."""
        prior, noise = self.program.prior.precisions, self.program.noise
        start = torch.cat([prior.starting_at(1.0), self.program.starting_noise(0.3)]).log()
        learned = torch.cat([prior.learned, noise.learned])

        def precisions(free: Tensor) -> tuple[Tensor, ...]:
            return start.masked_scatter(learned, free).exp().split([len(prior), len(noise)])

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            free = start.new_tensor(point).requires_grad_()
            with torch.no_grad():
                alpha, beta = precisions(free)
                gram = Kernel.of(self.program, alpha).gram(x)
                try:
                    value, by_gram, by_beta = self.at(gram, beta)
                except torch.linalg.LinAlgError:  # a step too far: the line search backs off
                    return 1e3 * len(x), np.zeros_like(point)
            with torch.enable_grad():
                alpha, beta = precisions(free)
                hyperprior = prior.log_prob_of_logs(alpha) + noise.log_prob_of_logs(beta)
                (hyperprior + beta @ by_beta).backward()
                by_gram = (by_gram + by_gram.T).tril(-1) + by_gram.diag().diag()
                for rows in triangle_blocks(len(x)):  # band by band, so that no graph is large
                    self.monitor.check()
                    band = Kernel.of(self.program, precisions(free)[0])(x[rows], x[: rows.stop])
                    (band * by_gram[rows, : rows.stop]).sum().backward()
            self.monitor.advance()
            assert free.grad is not None
            return -(value + hyperprior.item()) / rows_scale, -free.grad.cpu().numpy() / rows_scale

        x, first = self.program.x, start[learned].cpu().numpy()
        rows_scale = math.sqrt(len(x))  # keeps the search's first step modest
        if not len(first):
            alpha, beta = precisions(start[learned])
            return alpha, beta, 0.0, True
        ranges = np.array([_PRIOR_RANGE] * len(prior) + [_NOISE_RANGE] * len(noise))
        bounds = first[:, None] - 2 * np.log(ranges[learned.cpu().numpy(), ::-1])
        options = {"maxfun": EVALUATIONS, "ftol": 1e-6, "gtol": 1e-3 / rows_scale, "maxcor": 30}
        first = self._best_start()[learned].cpu().numpy()
        with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin against torch's
            found = optimize.minimize(
                objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            )
        inside = (found.x > bounds[:, 0]) & (found.x < bounds[:, 1])
        gradient_norm = rows_scale * float(np.linalg.norm(found.jac * inside))
        alpha, beta = precisions(start.new_tensor(found.x))
        return alpha, beta, gradient_norm, bool(found.success or gradient_norm < 0.1)

    def _best_start(self) -> Tensor:
        """From a smooth kernel, the search takes a wiggly function for noise and stays there."""
        program, beta = self.program, self.program.starting_noise(0.3)

        def evidence(alpha: Tensor) -> float:
            return self.at(Kernel.of(program, alpha).gram(program.x), beta)[0]

        alpha = max((program.starting_prior(*scales) for scales in _STARTS), key=evidence)
        return torch.cat([alpha, beta]).log()

    def at(self, gram: Tensor, beta: Tensor) -> tuple[float, Tensor, Tensor]:
        """The log evidence, and its derivatives in the kernel matrix and the noise precisions."""
        if self.is_exact:
            return self._exact(gram, beta)
        family, y = self.program.family, self.program.y
        f = gram @ self.mode(gram, beta)[0]
        with torch.enable_grad():
            gram = gram.detach().requires_grad_()
            # A Newton step from the mode stays there, and carries the mode's own derivative.
            coefficients = self._newton(gram, f, beta)
            f = gram @ coefficients
            value = family.log_prob(f, y, beta).sum() - 0.5 * (coefficients * f).sum()
            value = (
                value - 0.5 * Solver(gram, family.information(f, beta), family.coupled).log_det()
            )
            (by_gram,) = torch.autograd.grad(value, gram)
        return value.item(), by_gram, torch.zeros_like(beta)

    def _exact(self, gram: Tensor, beta: Tensor) -> tuple[float, Tensor, Tensor]:
        y = self.program.y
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
        family = self.program.family
        with torch.enable_grad():
            point = f.detach().requires_grad_()
            (slope,) = torch.autograd.grad(
                family.log_prob(point, self.program.y, beta).sum(), point
            )
        solver = Solver(gram, family.information(f, beta), family.coupled)
        pull = solver.curvature_times(f) + slope
        return pull - solver.solve(gram @ pull)

    def mode(self, gram: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients at the mode of the latent function, and the information there."""
        family, y = self.program.family, self.program.y
        if self.is_exact:
            information = family.information(y, beta).contiguous()
            return Solver(gram, information, False).solve(y), information

        def height(coefficients: Tensor) -> float:
            f = gram @ coefficients
            value = float(family.log_prob(f, y, beta).sum() - 0.5 * (coefficients * f).sum())
            return value if math.isfinite(value) else -math.inf

        current = max(self.coefficients, torch.zeros_like(self.coefficients), key=height)
        for _ in range(100):
            self.monitor.check()
            step, before = self._newton(gram, gram @ current, beta) - current, height(current)
            for _ in range(30):
                if height(current + step) >= before - 1e-9:
                    current = current + step
                    break
                step = step / 2
            if height(current) - before < 1e-9:
                break
        self.coefficients = current
        return current, family.information(gram @ current, beta)
