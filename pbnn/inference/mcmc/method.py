"""The samplers' settings, and the course of a fit."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from pbnn import _checks
from pbnn._progress import Monitor
from pbnn._results import arviz_bridge
from pbnn._results.result import Result
from pbnn.inference.built_in import BuiltInMethod, runs_compiled
from pbnn.inference.head import on_head
from pbnn.inference.mcmc import advice, extension, forecast, tuning
from pbnn.inference.mcmc.engine import Engine
from pbnn.inference.mcmc.pyro_engine import PyroEngine
from pbnn.inference.mcmc.schedule import Count, Request, Schedule
from pbnn.inference.mcmc.torch_engine import TorchEngine
from pbnn.inference.mcmc.trajectory import Trajectory
from pbnn.models import compiled
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows


def _compiled_engine() -> type[Engine]:
    from pbnn.inference.mcmc.compiled_engine import CompiledEngine  # Numba is slow to import

    return CompiledEngine


class Sampler(advice.SamplerAdvice, BuiltInMethod):
    """A method that runs Markov chains. A subclass chooses their engine and their settings."""

    draws: Count
    warmup: Count
    chains: Count
    _trajectory: ClassVar[Trajectory]

    def __post_init__(self) -> None:
        self._check("draws", _checks.whole_or_auto)
        self._check("warmup", _checks.whole_or_auto, 0)
        self._check("chains", _checks.whole_or_auto)

    @abstractmethod
    def _engine(self, model: BoundModel, data: Rows, monitor: Monitor) -> Engine:
        """The engine that these settings choose for this model."""

    @abstractmethod
    def _request(self, engine: Engine) -> Request:
        """These settings as the schedule reads them."""

    def _infer(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        engine = self._engine(model, data, monitor)
        schedule = Schedule(self._request(engine), engine, seed, monitor)
        arviz_bridge.load()  # the diagnostics need it, so a broken install should show now
        engine.prepare(monitor)
        forecast.announce(schedule.run, schedule.max_work, schedule.is_open_ended)
        monitor.begin(type(self).__name__, schedule.chains * (schedule.warmup + schedule.draws))
        with schedule.run.interruptible():
            schedule.follow()
        return schedule.run.result()

    def _resume(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        engine = self._engine(model, data, monitor)
        request, label = self._request(engine), type(self).__name__
        return extension.resume(earlier, engine, request, seed, label, monitor)

    def _prepare(self, model: BoundModel, data: Rows, monitor: Monitor) -> None:
        """Load what fits in other threads will need, here where Ctrl-C can safely reach it."""
        arviz_bridge.load()
        self._engine(model, data, monitor).prepare(monitor)

    def _continue(self, earlier: Result, model: BoundModel, data: Rows, monitor: Monitor) -> Result:
        """This run, but from where the chains of another of the same model and rows ended."""
        engine = self._engine(model, data, monitor)
        return extension.rerun(earlier, engine, self._request(engine), type(self).__name__, monitor)

    def _extend(
        self, result: Result, model: BoundModel, data: Rows, draws: int, monitor: Monitor
    ) -> Result:
        def extend(model: BoundModel, data: Rows) -> Result:
            engine = self._engine(model, data, monitor)
            length = self._request(engine).first_length
            return extension.extend(result, engine, length, draws, type(self).__name__, monitor)

        return on_head(model, data, extend)


class _ExactSampler(Sampler):
    """What NUTS and HMC share: every step sees every row, in Numba or in Pyro."""

    target_accept: float
    tolerance: float
    max_draws: Count
    engine: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("target_accept", _checks.between, 0.0, 1.0)
        self._check("tolerance", _checks.between, 0.0, 1.0)
        self._check("max_draws", _checks.whole_or_auto)
        self._check("engine", _checks.one_of, ("auto", "compiled", "pyro"))

    def _engine(self, model: BoundModel, data: Rows, monitor: Monitor) -> Engine:
        is_compiled = runs_compiled(self.engine, model)
        if not is_compiled and self.engine == "auto":
            monitor.say(f"Sampling with Pyro's slower engine, since {compiled.obstacle(model)}.")
        kind = _compiled_engine() if is_compiled else PyroEngine
        return kind(model, data, self._trajectory, self.target_accept)

    def _with_length(self, length: Count, usual: int) -> Request:
        counts = self.draws, self.warmup, self.chains
        return Request(*counts, length, usual, self.tolerance, self.max_draws)


@dataclass(frozen=True, repr=False, kw_only=True)
class NUTS(advice.NUTSAdvice, _ExactSampler):
    """The No-U-Turn sampler. By default it runs until its prediction is good enough.

    Args:
        draws: kept from each chain. "auto" samples until the error is under `tolerance`.
        warmup: iterations before those, which tune the sampler and are discarded. "auto" goes on
            until the chains stop drifting; with a number of `draws` it is 150.
        chains: independent chains, from starts that differ. "auto" adds chains where they
            disagree; with a number of `draws` it is 4.
        max_depth: a trajectory has fewer than 2^max_depth leapfrog steps. "auto" is chosen in
            warm-up.
        target_accept: the mean acceptance probability that warm-up aims for.
        tolerance: the pooled prediction's Monte Carlo error, as a share of the predictive
            standard deviation, at which `draws="auto"` stops. By default 0.05.
        max_draws: a chain's draws, at which it stops in any case. "auto" limits the work instead,
            and allows more for a smaller `tolerance`.
        engine: "compiled", for an `MLP` with a built-in likelihood on the CPU; "pyro"; or "auto"
            for the first that applies.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> model = pbnn.BNN(pbnn.MLP([5]))
        >>> posterior = pbnn.fit(model, X, y, pbnn.NUTS(draws=200, chains=2))
        >>> posterior.mean_draws([0.25]).shape  # chains, draws, rows
        (2, 200, 1)
    """

    _name = "nuts"
    _trajectory = Trajectory.NO_U_TURN
    draws: Count = "auto"
    warmup: Count = "auto"
    chains: Count = "auto"
    max_depth: Count = "auto"
    target_accept: float = 0.85
    tolerance: float = tuning.TOLERANCE
    max_draws: Count = "auto"
    engine: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("max_depth", _checks.whole_or_auto, 1, 15)

    def _request(self, engine: Engine) -> Request:
        length: Count = "auto" if self.max_depth == "auto" else 2**self.max_depth - 1
        return self._with_length(length, tuning.NUTS_LENGTH)


@dataclass(frozen=True, repr=False, kw_only=True)
class HMC(advice.HMCAdvice, _ExactSampler):
    """Hamiltonian Monte Carlo with trajectories of a set length; otherwise as `NUTS`.

    Args:
        steps: the leapfrog steps in a trajectory. "auto" is chosen in warm-up.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(50)
        >>> model = pbnn.BNN(pbnn.MLP([5]))
        >>> posterior = pbnn.fit(model, X, y, pbnn.HMC(draws=200, steps=100))
        >>> posterior.extend(100).mean_draws([0.25]).shape  # chains, draws, rows
        (4, 300, 1)
    """

    _name = "hmc"
    _trajectory = Trajectory.FIXED_LENGTH
    draws: Count = "auto"
    warmup: Count = "auto"
    chains: Count = "auto"
    steps: Count = "auto"
    target_accept: float = 0.8
    tolerance: float = tuning.TOLERANCE
    max_draws: Count = "auto"
    engine: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("steps", _checks.whole_or_auto)

    def _request(self, engine: Engine) -> Request:
        return self._with_length(self.steps, tuning.HMC_LENGTH)


@dataclass(frozen=True, repr=False, kw_only=True)
class SGHMC(advice.SGHMCAdvice, Sampler):
    """Stochastic-gradient HMC, for long tables and torch modules. Its draws are approximate.

    Each leapfrog step sees one batch of rows. It tunes its own step and learns the scales.

    Args:
        draws: kept from each chain. Like `warmup` and `chains`, it is as in `NUTS`.
        batch_size: the rows in a batch. "auto" is 1,000, or a 200th of the rows if that is more.
        steps: the leapfrog steps in a trajectory. "auto" is chosen in warm-up.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(2000)
        >>> method = pbnn.SGHMC(draws=100, chains=2, batch_size=200)
        >>> pbnn.fit(pbnn.BNN(pbnn.MLP([5])), X, y, method).predict([0.25]).mean.round(1)
        array([1.])
    """

    _name = "sghmc"
    _trajectory = Trajectory.FIXED_LENGTH
    draws: Count = "auto"
    warmup: Count = "auto"
    chains: Count = "auto"
    batch_size: Count = "auto"
    steps: Count = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("batch_size", _checks.whole_or_auto)
        self._check("steps", _checks.whole_or_auto)

    def _engine(self, model: BoundModel, data: Rows, monitor: Monitor) -> Engine:
        usual = max(tuning.BATCH_SIZE, len(data) // tuning.MAX_BATCHES)
        size = usual if self.batch_size == "auto" else self.batch_size
        batches, weights = len(data) // size, model.network.size
        _checks.storable(
            f"The gradients of {batches:,} batches", batches * weights, "Raise batch_size."
        )
        is_compiled = runs_compiled("auto", model, compiled.is_small_mlp(model.network))
        kind = _compiled_engine() if is_compiled else TorchEngine
        return kind(model, data, self._trajectory, tuning.SGHMC_ACCEPT, size)

    def _request(self, engine: Engine) -> Request:
        usual = max(tuning.SGHMC_LENGTH, tuning.SGHMC_EPOCHS * engine.batches(len(engine.data)))
        return Request(self.draws, self.warmup, self.chains, self.steps, usual)
