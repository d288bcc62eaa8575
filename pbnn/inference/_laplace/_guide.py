"""Pyro's Laplace guide, with a mode search and a curvature that work for networks."""

import torch
from pyro.infer.autoguide import AutoLaplaceApproximation, init_to_value
from torch import Tensor

from pbnn._posterior._guides import LaplaceGuide, weights_model
from pbnn._posterior._modes import Mode
from pbnn._progress import Monitor
from pbnn.inference._laplace._curvature import exact_covariance, gauss_newton
from pbnn.inference._laplace._search import ModeSearch
from pbnn.models._program import Program


class NetworkLaplace(AutoLaplaceApproximation):
    """A Laplace approximation over the weights, under fixed scales.

    Pyro's own inverts the exact Hessian, which for a network is seldom positive definite.
    """

    def __init__(
        self, program: Program, start: Tensor, alpha: Tensor, beta: Tensor, curvature: str
    ) -> None:
        initial = init_to_value(values=program.network.unflatten(start))
        super().__init__(weights_model(program, alpha, beta), init_loc_fn=initial)
        self.program, self.alpha, self.beta, self.curvature = program, alpha, beta, curvature
        self.structure = "full" if curvature == "hessian" else curvature
        self.register_buffer("loc", start)  # not a parameter: no optimiser of Pyro's moves it

    def _setup_prototype(self, *args: object, **kwargs: object) -> None:
        super(AutoLaplaceApproximation, self)._setup_prototype(*args, **kwargs)  # keeps `loc`

    def find_mode(self, rounds: int, monitor: Monitor) -> None:
        search = ModeSearch(self.program, self.structure, monitor)
        self.loc: Tensor = search.converge(self.loc, self.alpha, self.beta, rounds)

    @torch.no_grad()
    def laplace_approximation(self) -> LaplaceGuide:
        program, weights, alpha, beta = self.program, self.loc, self.alpha, self.beta
        if self.curvature == "hessian":
            covariance = exact_covariance(program, weights, alpha, beta)
        else:
            curvature = gauss_newton(program, weights, beta, self.structure)
            covariance = curvature.covariance(program.prior.per_weight(alpha))
        return LaplaceGuide(program, [Mode(weights, alpha, beta, covariance)])
