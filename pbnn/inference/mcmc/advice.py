"""What the samplers tell the diagnostics and the export about their chains."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from pbnn._results.agreement import Agreement
from pbnn._results.method import Advice, Method
from pbnn._results.result import Result
from pbnn.models.mlp import MLPNetwork

# A noise under this share of the mean's spread makes the posterior so narrow that only longer
# trajectories help.
_NOISELESS = 0.01
_MAX_ROWS_FOR_GP = 2_000  # up to which the GP limit is quick enough to recommend


class SamplerAdvice(Method):
    """What holds for every sampler."""

    def _can_extend(self, result: Result) -> bool:
        # A user's subclass may have its own `run`, whose draws come without a step size.
        return "step_size" in result.stats

    def _extended_settings(self, settings: Mapping[str, Any], result: Result) -> Mapping[str, Any]:
        if settings["draws"] == "auto":
            return settings
        return {**settings, "draws": result.stats["lp"].shape[1]}


class _ExactAdvice(SamplerAdvice):
    """Where the data have almost no noise, it advises longer trajectories over more draws."""

    @abstractmethod
    def _longer_than(self, steps: int) -> str:
        """The setting that allows about four times this many leapfrog steps."""

    def _advice(self, result: Result, agreement: Agreement, rows: int) -> Advice:
        signal = agreement.mean.mean((0, 1)).var(0)
        noise = np.median(agreement.variance.mean((1, 2)), 0)  # one chain may lag far behind
        if "n_steps" not in result.stats or not (noise < _NOISELESS**2 * signal).any():
            return Advice()
        model, (_, beta) = result.approximation.model, result.approximation.precisions()
        is_gaussian = model.likelihood.gaussian_precision(beta) is not None
        options = self._longer_than(int(result.stats["n_steps"].max()))
        if is_gaussian and isinstance(model.network, MLPNetwork) and rows <= _MAX_ROWS_FOR_GP:
            options = f"GPLimit(), or else {options}"
        text = f"The data have almost no noise, so more draws gain little. Use {options}"
        return Advice(if_failed=text, if_unmixed=text)


class NUTSAdvice(_ExactAdvice):
    """In terms of the depth of a trajectory's tree."""

    max_depth: int | str

    def _longer_than(self, steps: int) -> str:
        return f"max_depth={steps.bit_length() + 2}"

    def _sample_stats(self, result: Result) -> dict[str, np.ndarray]:
        if "tree_depth" not in result.stats:
            return result.stats
        lengths = result.state.get("length")  # a version 1 archive has only the setting
        limit = self.max_depth if lengths is None else int(lengths[0]).bit_length()
        return result.stats | {"reached_max_treedepth": result.stats["tree_depth"] == limit}


class HMCAdvice(_ExactAdvice):
    """In terms of the steps in a trajectory."""

    def _longer_than(self, steps: int) -> str:
        return f"steps={4 * steps}"


class SGHMCAdvice(SamplerAdvice):
    """It has no acceptance rate to raise, so larger batches are what steadies it."""

    def _advice(self, result: Result, agreement: Agreement, rows: int) -> Advice:
        return Advice(stabiliser="batch_size", caveat="SGHMC's draws are approximate.")
