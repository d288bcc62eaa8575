"""The base class of every inference method."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from pbnn._errors import InputError
from pbnn._isolation import isolated_pyro
from pbnn._progress import Monitor
from pbnn._results import adoption, arviz_bridge
from pbnn._results.result import Result
from pbnn._settings import described, located, plain_attributes
from pbnn.models.bound import BoundModel
from pbnn.models.program import Program
from pbnn.models.rows import Rows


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

    def _update(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        """Fit from `earlier`, a result of the same network on most of these rows."""
        return self._fit(model, data, seed, monitor)

    def _to_dict(self) -> dict[str, Any]:
        return plain_attributes(self) | {"method": type(self).__name__}

    def __repr__(self) -> str:
        return described(self)


@contextmanager
def _other_generators(seed: int) -> Iterator[None]:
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
