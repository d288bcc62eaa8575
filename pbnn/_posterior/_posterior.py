"""The one result type, whatever the method."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from pbnn import _checks
from pbnn._display import Summarised
from pbnn._errors import ConvergenceWarning, InputError, counted, warn
from pbnn._files import FilePath
from pbnn._posterior import _archive, _convergence, _export, _outside
from pbnn._posterior._diagnostics import Diagnostics
from pbnn._posterior._draws import Draws
from pbnn._posterior._predictive import Predictive
from pbnn._posterior._result import Result
from pbnn.models import BNN
from pbnn.models._bnn import check_model
from pbnn.models._program import CPU


class Posterior(Summarised):
    """What `fit` returns: a model, its training data, and what was learnt from them."""

    def __init__(self, result: Result, method: Mapping[str, Any]) -> None:
        # Predictions stay on the device of the fit; everything else is done on the CPU.
        self._predictor = result.belief
        self._result = replace(result, belief=result.belief.to(CPU))
        self._belief, self._method = self._result.belief, dict(method)
        self._program = self._belief.program

    @classmethod
    def from_draws(cls, model: BNN, X: Any, y: Any, draws: Mapping[str, Any]) -> Self:
        """Adopt the draws of any algorithm that was run on `model.to_pyro(X, y)`.

        `draws` maps the name of each latent site to an array of shape (chain, draw, ...).
        """
        return cls(_outside.adopt(check_model(model)._bind(X, y), draws), {"method": "outside"})

    @property
    def model(self) -> BNN:
        return self._program.model

    @property
    def log_evidence(self) -> float | None:
        """ln p(y | X, scales) in the units of y, from Laplace (its best mode) or the GP limit."""
        return self._result.log_evidence

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Every scale by name, in the model's own units, as `BNN.fix` takes them.

        Draws give their medians. `noise` is a tuple where each target has its own.
        """
        alpha, beta = (part.rsqrt().tolist() for part in self._belief.precisions())
        scales = dict(zip(self._program.prior.precisions.names, alpha, strict=True))
        return scales | ({"noise": tuple(beta) if len(beta) > 1 else beta[0]} if beta else {})

    @cached_property
    def guide(self) -> Any:
        """A Pyro guide for `model.to_pyro(X, y)`; None for the samplers and the GP limit."""
        is_on_cpu = self._predictor is self._belief
        return (self._result.guide if is_on_cpu else None) or self._belief.guide()

    def predict(self, X: Any) -> Predictive:
        """The predictive distribution at each row of X, in order."""
        names = {column.name for column in self._program.data.inputs.used}
        if isinstance(X, pd.Series) and names and names <= set(X.index):  # one row of a frame
            X = X.to_frame().T
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return Predictive(self._predictor, self._program.data.inputs.encode(X), index)

    @torch.no_grad()
    def sample_functions(self, X: Any, n: int = 100, *, seed: int = 0) -> np.ndarray:
        """n functions at the rows of X, before the link and without noise: (n, rows[, outputs])."""
        n, generator = _checks.whole("n", n), torch.Generator().manual_seed(_checks.seed(seed))
        x = torch.from_numpy(self._program.data.inputs.encode(X))
        values = n * len(x) * self._program.family.width
        _checks.storable(f"{n:,} functions at {len(x):,} rows", values, "Ask for fewer.")
        return _export.user_outputs(self._program, self._belief.sample(n, generator).functions(x))

    @torch.no_grad()
    def to_arviz(self, *, weights: bool = False, draws: int | None = None) -> Any:
        """The draws as the installed ArviZ's own container.

        Args:
            weights: include the weights, beside the outputs `f` and the scales.
            draws: at most this many a chain. Laplace and the GP limit give 1,000 by default.
        """
        most = None if draws is None else _checks.whole("draws", draws)
        name = self._method["method"]
        return _export.to_arviz(self._belief, self._result.stats, name, weights, most)

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        if self._result.diagnostics is not None:
            return self._result.diagnostics
        assert isinstance(self._belief, Draws)
        with torch.no_grad():
            return _convergence.diagnose(
                self._belief, self._result.stats, self._method.get("max_depth")
            )

    def diagnostics(self) -> Diagnostics:
        """Whether the fit can be trusted. A verdict of "failed" raises `ConvergenceWarning`."""
        if self._diagnostics.verdict == "failed":
            warn(f"The fit failed its diagnostics. {self._diagnostics.advice}", ConvergenceWarning)
        return self._diagnostics

    @property
    def _has_relevance(self) -> bool:
        prior = self._program.prior
        return self._belief.learns_prior and bool(
            prior.precisions.learned[list(prior.column_groups)].any()
        )

    def relevance(self) -> pd.Series:
        """Each input column's learnt ARD scale, times the spread of its features.

        Larger means more relevant; a constant or unused column has zero.
        """
        if not self._has_relevance:
            raise InputError(
                'This fit learnt no relevance. That takes Prior(groups="ard") with a Learned '
                "weight scale, and any method but Dropout."
            )
        data, groups = self._program.data, list(self._program.prior.column_groups)
        scales = self._belief.precisions()[0][groups].rsqrt().numpy()
        spreads = [np.sqrt(data.features[:, span].var(0).sum()) for span in data.inputs.spans]
        found = pd.Series(
            scales * spreads, [column.name for column in data.inputs.used], name="relevance"
        )
        return found.reindex([column.name for column in data.inputs.columns], fill_value=0.0)

    def save(self, path: FilePath) -> None:
        """Write one file, training data included, that `pbnn.load` reads."""
        _archive.write(path, self._result, self._method)

    def __reduce__(self) -> tuple[Any, ...]:
        # A trained Pyro guide does not survive pickling; its draws do.
        return type(self), (replace(self._result, guide=None), self._method)

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        program, data = self._program, self._program.data
        settings = ", ".join(
            f"{key}={value}" for key, value in self._method.items() if key != "method"
        )
        facts = {
            "model": repr(self.model),
            "method": self._method["method"] + (f" ({settings})" if settings else ""),
            "data": f"{counted(len(program), 'row')}, "
            + (
                counted(len(data.inputs.used), "column")
                if data.inputs.columns
                else f"each {data.inputs.shape}"
            ),
        }
        if self.log_evidence is not None:
            facts["log evidence"] = f"{self.log_evidence:,.2f}"
        facts["verdict"] = self._diagnostics.verdict
        return f"Posterior of {', '.join(data.targets.names)}", facts


def load(path: FilePath, *, network: torch.nn.Module | None = None) -> Posterior:
    """Read a fit that `Posterior.save` wrote. Loading runs no code from the file.

    Args:
        network: the module, if the fit used one. It is checked to be the same.
    """
    return Posterior(*_archive.read(path, network))
