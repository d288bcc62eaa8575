"""The sampler that a given amount of work buys. Work is counted, never timed, so a seed repeats.

A gradient's work is (rows + overhead) × (weights + overhead). A core does about 1.6e10 a second.
"""

from typing import NamedTuple, Self

from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.engine import gradient_work
from pbnn.inference.mcmc.method import HMC, NUTS, SGHMC
from pbnn.models import compiled
from pbnn.models.bound import BoundModel

MAX_EXACT_ROWS = 3_000  # past this, minibatches reach a better fit in the same time
_BATCH_SIZE = 500  # smaller batches force smaller steps
# Trajectories shorter than the first gain little over a random walk. Longer ones than the others
# gain less than more warm-up does; a minibatch's noise grows along a trajectory.
_MIN_STEPS, _MAX_STEPS, _MAX_BATCHED_STEPS = 20, 400, 100
_FIRST_WARMUP, _LATER_WARMUP = 60, 16  # at least, for new chains and for ones that go on
# Of a longer run, a third is kept: its chains still improve, and each draw slows prediction.
_MAX_ITERATIONS, _ITERATIONS_PER_DRAW = 600, 3
_OWN_WORK = 5e6  # of an iteration, besides its gradients

# One default fit gets this much up to that many rows, and then a power of their number.
_WORK, _ROWS, _GROWTH = 1.9e11, 15_000, 0.7


class Costs(NamedTuple):
    """What one chain's iteration costs, on one model and table."""

    rows: int
    weights: int
    is_exact: bool

    @classmethod
    def of(cls, model: BoundModel, rows: int) -> Self:
        """Uncompiled, only SGHMC's engine is quick. With one batch it is exact too."""
        return cls(
            rows, model.network.work, rows <= MAX_EXACT_ROWS and not compiled.obstacle(model)
        )

    @property
    def batch_size(self) -> int:
        if self.rows <= MAX_EXACT_ROWS:
            return self.rows
        return max(_BATCH_SIZE, self.rows // tuning.MAX_BATCHES)

    def _gradient(self, rows: int) -> float:
        return gradient_work(rows, self.weights)

    def iteration(self, steps: int) -> float:
        passes = tuning.PASSES_PER_ITERATION * self._gradient(self.rows)
        return _OWN_WORK + passes + steps * self._gradient(self.batch_size)

    def total(self, sampler: HMC | SGHMC) -> float:
        chains, warmup, draws, steps = map(
            int, (sampler.chains, sampler.warmup, sampler.draws, sampler.steps)
        )
        return chains * (warmup + draws) * self.iteration(steps)

    def sampler(self, work: float, chains: int, is_warm: bool = False) -> HMC | SGHMC:
        """Work buys longer trajectories, and then more of them. Too little buys the least."""
        draws, warmup = tuning.MIN_DRAWS, _LATER_WARMUP if is_warm else _FIRST_WARMUP
        most = _MAX_STEPS
        if (batches := self.rows // self.batch_size) > 1:
            most = max(_MAX_BATCHED_STEPS, 2 * batches)
        spare = work / chains / (warmup + draws) - self.iteration(0)
        steps = min(most, max(_MIN_STEPS, batches, int(spare / self._gradient(self.batch_size))))
        iterations = min(_MAX_ITERATIONS, int(work / chains / self.iteration(steps)))
        draws = max(draws, iterations // _ITERATIONS_PER_DRAW)
        warmup = max(warmup, iterations - draws)
        if self.is_exact:
            return HMC(draws=draws, warmup=warmup, chains=chains, steps=steps)
        return SGHMC(
            draws=draws, warmup=warmup, chains=chains, steps=steps, batch_size=self.batch_size
        )


def default_sampler(model: BoundModel, rows: int) -> NUTS | HMC | SGHMC:
    """What `method="auto"` means."""
    if rows <= MAX_EXACT_ROWS:
        return NUTS()
    if not compiled.suits_compiling(model):
        return SGHMC()
    costs, work = Costs.of(model, rows), _WORK * max(1.0, rows / _ROWS) ** _GROWTH
    # Fewer chains, if the usual number would have to shorten their trajectories.
    usual = costs.sampler(work, tuning.CHAINS)
    fewer = costs.sampler(work, tuning.CHAINS // 2)
    return usual if usual.steps == fewer.steps and costs.total(usual) <= work else fewer
