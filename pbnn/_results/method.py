"""The base class of every inference method."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from pbnn._errors import InputError
from pbnn._isolation import isolated_pyro
from pbnn._progress import Monitor
from pbnn._results import adoption, arviz_bridge
from pbnn._results.agreement import Agreement
from pbnn._results.result import Result
from pbnn._settings import described, located, plain_attributes
from pbnn.models.bound import BoundModel
from pbnn.models.program import Program
from pbnn.models.rows import Rows


class Advice(NamedTuple):
    """What the verdict on Markov chains tells the user to do, in terms of the method's settings."""

    stabiliser: str = "target_accept"  # the setting to raise if chains diverge or stick
    if_failed: str = "Raise warmup and draws"
    if_unmixed: str = "For finer detail, extend the fit or run more chains"
    caveat: str = ""  # if the draws are approximate, a sentence that follows every verdict


class Method(ABC):
    """An inference method. A subclass gives `run`, and may then be passed to `fit`.

    Examples:
        >>> from pyro.infer import MCMC, RandomWalkKernel
        >>> import pbnn
        >>> class Walk(pbnn.Method):
        ...     def run(self, program, seed):
        ...         mcmc = MCMC(RandomWalkKernel(program), 500, disable_progbar=True)
        ...         mcmc.run()
        ...         return mcmc.get_samples(group_by_chain=True)
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(1.0), pbnn.Prior(weight=1.0, bias=1.0))
        >>> pbnn.fit(model, *pbnn.datasets.toy(), Walk()).mean_draws([0.25]).shape
        (1, 500, 1)
    """

    @abstractmethod
    def run(self, program: Program, seed: int) -> Mapping[str, Any]:
        """Draws of every latent site of `program`, each of shape (chain, draw, ...).

        `fit` calls it with an empty parameter store, and with the generators of torch, NumPy and
        `random` started from `seed`. It puts the user's own back afterwards.
        """

    # Shared code never asks which method it has. It calls the members below, whose defaults suit
    # a method that only gives `run`.

    def _fit(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        arviz_bridge.load()  # the diagnostics need it, so a broken install should show now
        seed %= 2**32  # all that pyro.set_rng_seed takes
        with isolated_pyro(seed, model.device), _other_generators(seed), torch.enable_grad():
            draws = self.run(Program(model, data), seed)
        with located(f"{type(self).__name__}.run"):
            return adoption.adopt(model, data, draws)

    @property
    def _keeps_weights(self) -> bool:
        """Whether a module's weights stay as they are, in every update too."""
        return False

    @property
    def _needs_simple_noise(self) -> bool:
        """Whether a model that is chosen for it must have Gaussian noise of one size."""
        return False

    @property
    def _takes_random_effects(self) -> bool:
        return True

    def _update(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        """Fit from `earlier`, a result of the same network on most of these rows."""
        return self._fit(model, data, seed, monitor)

    def _can_extend(self, result: Result) -> bool:
        """Whether `_extend` can go on from this result."""
        return False

    def _extend(
        self, result: Result, model: BoundModel, data: Rows, draws: int, monitor: Monitor
    ) -> Result:
        """The same chains, with this many more draws each."""
        raise NotImplementedError

    def _extended_settings(self, settings: Mapping[str, Any], result: Result) -> Mapping[str, Any]:
        """The settings that describe a fit once it has been extended to `result`."""
        return settings

    def _sample_stats(self, result: Result) -> dict[str, np.ndarray]:
        """The result's statistics and any that follow from them, under ArviZ's names."""
        return result.stats

    def _advice(self, result: Result, agreement: Agreement, rows: int) -> Advice:
        return Advice()

    def _without_code(self, settings: Mapping[str, Any], result: Result) -> "Method":
        """What a pickle holds in its place, since a user's method or guide may not pickle."""
        return NOT_STORED

    def _to_dict(self) -> dict[str, Any]:
        return plain_attributes(self) | {"method": type(self).__name__}

    def __repr__(self) -> str:
        return described(self)


class MissingMethod(Method):
    """The method of a fit that pbnn cannot run again. `reason` says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    @classmethod
    def named(cls, name: str) -> "MissingMethod":
        """For draws that no method made."""
        return cls(f"A fit whose method is {name!r} cannot be updated.")

    def run(self, program: Program, seed: int) -> NoReturn:
        raise InputError(self.reason)

    def _without_code(self, settings: Mapping[str, Any], result: Result) -> Method:
        return self


NOT_STORED = MissingMethod(
    "This fit was made by code of your own, or from the prior, and a stored fit holds no code."
)


@contextmanager
def _other_generators(seed: int) -> Iterator[None]:
    """Seed NumPy's and Python's global generators, and put the user's back afterwards."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def check_method(method: Any) -> Method:
    if not isinstance(method, Method):
        raise InputError(f"method must be a value such as Laplace() or NUTS(), not {method!r}.")
    return method
