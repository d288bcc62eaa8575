"""The dropout objective as a Pyro model and guide, trained by Pyro's SVI."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._posterior._masked import mask_widths
from pbnn._progress import Monitor
from pbnn.inference._descent import Descent, Trained, run_svi
from pbnn.inference._dropout._objective import Candidate
from pbnn.models._program import Program, isolated_pyro


class MaskedProgram:
    """Each row has Bernoulli masks of its own, with one distribution in model and guide.

    Their terms cancel, which leaves exactly the dropout loss as the negative ELBO.
    """

    def __init__(
        self, program: Program, candidate: Candidate, start: Tensor, batch_size: int
    ) -> None:
        self.program, self.start, self.batch_size = program, start, batch_size
        self.keep, self.widths = start.new_tensor(1 - candidate.rate), mask_widths(program.network)
        self.scale = candidate.weight_decay(program).rsqrt()

    def _rows(self) -> pyro.plate:
        return pyro.plate("rows", len(self.program), self.batch_size, device=self.program.device)

    def _masks(self) -> Tensor:
        return pyro.sample(
            "masks", dist.Bernoulli(self.keep).expand([sum(self.widths)]).to_event(1)
        )

    def model(self) -> None:
        program, beta = self.program, self.program.noise.value
        weights = pyro.sample("weights", dist.Normal(0.0, self.scale).to_event(1))
        if program.noise.any_learned:
            beta = program.noise.filled(pyro.sample(program.noise.site, program.noise.hyperprior()))
        with self._rows() as rows:
            f = program.network(weights, program.x[rows], self._masks().split(self.widths, dim=-1))
            pyro.sample("y", program.family.distribution(f, beta), obs=program.y[rows])

    def guide(self) -> None:
        pyro.sample("weights", dist.Delta(pyro.param("means", self.start.clone), event_dim=1))
        for site, value in self.program.noise.sites(self.program.starting_noise(0.5)).items():
            pyro.sample(site, dist.Delta(pyro.param("log_beta", value.log()).exp(), event_dim=1))
        with self._rows():
            self._masks()


def train(
    program: Program, tried: list[Candidate], descent: Descent, seed: int, monitor: Monitor
) -> list[Trained]:
    start = program.network.initial(torch.Generator().manual_seed(seed)).to(program.device)
    results = []
    for candidate in tried:
        masked = MaskedProgram(program, candidate, start, descent.rows(len(program)))
        with isolated_pyro(seed, program.device):
            losses = run_svi(
                masked.model, masked.guide, descent, lambda _: monitor.advance(1 / len(tried))
            )
            beta = program.noise.value
            if program.noise.any_learned:
                beta = program.noise.filled(pyro.param("log_beta").detach().exp())
            results.append(Trained(pyro.param("means").detach(), beta, losses / len(program)))
    return results
