"""The one result type, whatever the method."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch

from pbnn import _checks
from pbnn._data import growth
from pbnn._data.new_rows import NewRows
from pbnn._display import Summarised
from pbnn._errors import ConvergenceWarning, InputError, counted, warn
from pbnn._files import FilePath
from pbnn._isolation import CPU, torch_defaults
from pbnn._progress import monitored
from pbnn._results import adoption, archive, convergence, effects, export, joint, moments, relevance
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.differentiable import MeanDraws
from pbnn._results.predictive import Predictive
from pbnn._results.result import Fit, Result, keeping
from pbnn._results.rowwise import Rowwise
from pbnn.models.bnn import BNN, check_model
from pbnn.models.observations import Observations
from pbnn.models.program import Program


class Posterior(Summarised):
    """What `fit` returns: a model, its training data, and what was learnt from them.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> posterior = pbnn.fit(pbnn.BNN(pbnn.MLP([5])), X, y, pbnn.GPLimit())
        >>> posterior.predict([0.25]).mean.round()
        array([1.])
        >>> posterior = posterior.update(*pbnn.datasets.toy(4, seed=1))
        >>> len(posterior.training_data[0])
        20
    """

    def __init__(self, fit: Fit) -> None:
        # Predictions stay on the device of the fit; everything else is done on the CPU.
        self._predictor = belief = fit.result.belief
        if belief.model.device != CPU:
            tensors = {name: value.cpu() for name, value in belief.tensors().items()}
            belief = belief.restore(*fit.model._bind(fit.training), tensors)
            fit = replace(fit, result=replace(fit.result, belief=belief, guide=None))
        self._fit, self._belief, self._bound = fit, belief, belief.model

    @classmethod
    @torch_defaults()
    def from_draws(cls, model: BNN, X: Any, y: Any, draws: Mapping[str, Any]) -> Self:
        """Adopt the draws of any algorithm that was run on `model.to_pyro(X, y)`.

        `draws` maps the name of each latent site to an array of shape (chain, draw, ...). What
        `to_arviz(weights=True)` returns will do.
        """
        training = check_model(model)._encode(X, y)
        result = adoption.adopt(*model._bind(training), draws)
        return cls(Fit(model, training, {"method": "outside"}, result))

    @property
    def model(self) -> BNN:
        """The model that was fitted."""
        return self._fit.model

    @property
    def training_data(self) -> tuple[pd.DataFrame | np.ndarray, pd.DataFrame | pd.Series]:
        """X and y as the fit read them: its columns and rows, with text as categoricals.

        The index is each row's position in the table given. An array of images stays an array.
        """
        return self._fit.training.decoded()

    @cached_property
    def _observations(self) -> Observations:
        return Observations.of(self._fit.training, CPU)

    @property
    def log_evidence(self) -> float | None:
        """ln p(y | X, scales) in the units of y, from Laplace (its best mode) or the GP limit."""
        return self._fit.result.log_evidence

    @property
    @torch_defaults()
    def hyperparameters(self) -> dict[str, Any]:
        """Every scale by name, in the model's own units, as `BNN.fix` takes them.

        The names are such as `weight_1[age]`, `bias_1` and `noise`.
        Draws give their medians. `noise` is a tuple where each target has its own.
        """
        alpha, beta = (part.rsqrt().tolist() for part in self._belief.precisions())
        scales = dict(zip(self._bound.prior.precisions.names, alpha, strict=True))
        name = self._bound.likelihood.scale_name
        return scales | ({name: tuple(beta) if len(beta) > 1 else beta[0]} if beta else {})

    @torch_defaults()
    def to_pyro(self) -> Program:
        """The fit's own Pyro program, which takes new rows under the fit's encoder.

        `pyro.infer.Predictive(program, guide=posterior.guide)` then agrees with `predict`.
        """
        return Program(self._bound, self._observations)

    @cached_property
    @torch_defaults()
    def guide(self) -> Any:
        """A Pyro guide for `to_pyro()`; None for the samplers and the GP limit."""
        return self._fit.result.guide or self._belief.guide(self.to_pyro())

    def predict(self, X: Any) -> Predictive:
        """The predictive distribution at each row of X, in order.

        It averages over what a missing input or an unseen level could be, and warns of rows that
        are `outside` the training data.
        """
        rows = self._read(X)
        rows.warn_of_outside()
        return Predictive(Rowwise(self._predictor, rows), self._belief)

    def _read(self, X: Any) -> NewRows:
        return NewRows.read(self._fit.outline, X)

    @torch_defaults()
    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        y_std: Any = None,
        censored: Any = None,
        weight_kind: Literal["auto", "counts", "relative"] | None = None,
        force: bool = False,
        seed: int = 0,
        progress: bool | Literal["auto"] = "auto",
    ) -> "Posterior":
        """A new fit, of the old rows and these, by the same method. The arguments are `fit`'s.

        While the rows added are few it starts from this fit, and so takes less time. The new rows
        need each of `sample_weight`, `y_std` and `censored` that the fit had. `weight_kind` is
        by default the fit's own. Rows that it already holds are refused, unless `force` is true.
        """
        fit, seed, device = self._fit, _checks.seed(seed), self._predictor.model.device
        if fit.refit is None:
            raise InputError(
                f"A fit whose method is {fit.method['method']!r} cannot be updated. Fit all the "
                "rows; `training_data` has the old ones."
            )
        given = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
        with monitored(progress) as monitor, keeping(Posterior):
            options = weight_kind, _checks.flag("force", force), fit.model._encode
            training = growth.grown(fit.training, X, y, given, *options)
            updated = Posterior(fit.refit(fit, training, seed, device, monitor))
        updated.diagnostics()
        return updated

    @torch_defaults()
    def extend(self, draws: int, *, progress: bool | Literal["auto"] = "auto") -> "Posterior":
        """A new fit: the same chains, with this many more draws each. It is for the samplers.

        With explicit settings, the draws are those of a run that was as long from the start.
        """
        draws, fit, model = _checks.whole("draws", draws), self._fit, self._predictor.model
        if fit.sampler is None:
            raise InputError(
                f"Only the chains of NUTS, HMC or SGHMC can be extended, and this fit's method is "
                f"{fit.method['method']!r}. Fit again, with more draws or steps."
            )

        def posterior_of(result: Result) -> Posterior:
            method = dict(fit.method)
            if method["draws"] != "auto":
                method["draws"] = result.stats["lp"].shape[1]
            return Posterior(replace(fit, method=method, result=result))

        with monitored(progress) as monitor, keeping(posterior_of):
            data = self._observations.to(model.device)
            extended = posterior_of(fit.sampler._extend(fit.result, model, data, draws, monitor))
        extended.diagnostics()
        return extended

    @torch_defaults()
    @torch.no_grad()
    def sample_functions(self, X: Any, n: int = 100, *, seed: int = 0) -> np.ndarray:
        """n functions at the rows of X, before the link and without noise: (n, rows[, outputs])."""
        n, generator = _checks.whole("n", n), torch.Generator().manual_seed(_checks.seed(seed))
        rows = joint.checked_size(self._bound, self._read(X), n)
        f = joint.functions(self._bound, self._belief.sample(n, generator), rows, seed)
        return export.user_outputs(self._bound, f)

    @torch_defaults()
    @torch.no_grad()
    def mean_draws(self, X: Any, *, draws: int | None = None) -> np.ndarray:
        """The target's mean, or each class's probability, under each of the posterior's draws.

        The shape is (chain, draw, rows[, targets or classes]). `draws` is as in `to_arviz`.
        """
        most = None if draws is None else _checks.whole("draws", draws)
        shape, targets = self._belief.export_shape(most), self._bound.targets
        rows = joint.checked_size(self._bound, self._read(X), shape[0] * shape[1])
        f = joint.functions(self._bound, sample := self._belief.export(most), rows)
        if not moments.has_mean(self._bound):
            moments.warn_of_stand_ins(self._bound)
        means, _ = moments.given_outputs(self._bound, f, sample.beta[:, None])
        return targets.shaped(means.unflatten(0, shape).numpy())

    @torch_defaults()
    @torch.no_grad()
    def gradient(self, X: Any) -> effects.Gradient:
        """The slopes of the predicted mean at each row, against each column of numbers.

        Its `mean` and `std` are frames, in units of y for one unit of the column. For two classes
        they are of the second one's probability. More classes, or several targets, add a level of
        columns.
        """
        if not moments.has_mean(self._bound):
            moments.warn_of_stand_ins(self._bound)
        (rows := self._read(X)).warn_of_outside()
        return effects.gradient(Rowwise(self._belief, rows))

    @cached_property
    @torch_defaults()
    @torch.no_grad()
    def _importance(self) -> pd.DataFrame:
        return effects.importance(self._belief, self._fit.training)

    def importance(self) -> pd.DataFrame:
        """The input columns, ranked by how far shuffling each one moves the predicted mean.

        `importance` is a root mean square over the training rows, in the units of y or of a
        probability; `lower` and `upper` are 90% bounds. Several targets count in their own
        standard deviations.
        """
        return self._importance.copy()

    def to_torch(self, draws: int = 256) -> MeanDraws:
        """The fit as a differentiable function, if all its inputs are numbers.

        It maps (..., rows, columns) to means and noise variances, each (draws, ..., rows, targets).
        """
        return MeanDraws(self._belief, _checks.whole("draws", draws))

    @torch_defaults()
    @torch.no_grad()
    def to_arviz(
        self, X: Any = None, prior: bool = False, *, weights: bool = False, draws: int | None = None
    ) -> Any:
        """The draws as the installed ArviZ's own container.

        Args:
            X: new rows, for the group `predictions`.
            prior: include the groups `prior` and `prior_predictive`.
            weights: include the weights and precisions, which `from_draws` takes back.
            draws: at most this many a chain. Laplace and the GP limit give 1,000 by default.
        """
        most = None if draws is None else _checks.whole("draws", draws)
        rows = None if X is None else self._read(X)
        return export.to_arviz(self._fit, rows, _checks.flag("prior", prior), weights, most)

    @cached_property
    @torch_defaults()
    @torch.no_grad()
    def _diagnostics(self) -> Diagnostics:
        result = self._fit.result
        if result.diagnostics is not None:
            return result.diagnostics
        return convergence.diagnose(result, self._observations, self._fit.method)

    def diagnostics(self) -> Diagnostics:
        """Whether the fit can be trusted. A verdict of "failed" gives a `ConvergenceWarning`."""
        if self._diagnostics.verdict == "failed":
            warn(f"The fit failed its diagnostics. {self._diagnostics.advice}", ConvergenceWarning)
        return self._diagnostics

    @torch_defaults()
    def relevance(self) -> pd.Series:
        """Each input column's learnt ARD scale, times the spread of its features.

        Larger means more relevant; a constant or unused column has zero. With `skip`, a column's
        linear effect counts too. `Dropout` has no such scales. To rank inputs, prefer `importance`.
        """
        return relevance.by_column(self._belief, self._fit.outline)

    @torch_defaults()
    def save(self, path: FilePath, *, force: bool = False) -> None:
        """Write the fit, which holds no training row, and its rows in `path` + ".rows".

        Only its owner can read the second file, and `pbnn.load` predicts without it. If `path`
        holds rows that another update of this fit added, it is replaced only with `force`.
        """
        judged = replace(self._fit.result, diagnostics=self._diagnostics)  # so loading is quick
        archive.write(path, replace(self._fit, result=judged), _checks.flag("force", force))

    def __reduce__(self) -> tuple[Any, ...]:
        # A trained Pyro guide does not survive pickling; its draws do.
        return type(self), (replace(self._fit, result=replace(self._fit.result, guide=None)),)

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        outline, method = self._fit.outline, dict(self._fit.method)
        name, inputs = method.pop("method"), outline.inputs
        settings = ", ".join(f"{key}={value}" for key, value in method.items() if value != "auto")
        columns = counted(len(inputs.used), "column") if inputs.columns else f"each {inputs.shape}"
        facts = {
            "model": repr(self.model),
            "method": name + (f" ({settings})" if settings else ""),
            "data": f"{counted(outline.row_count, 'row')}, {columns}",
        }
        if self._belief.has_chains:
            chains, draws = self._belief.export_shape(None)
            facts["draws"] = f"{counted(chains, 'chain')} of {draws:,}"
        if self.log_evidence is not None:
            facts["log evidence"] = f"{self.log_evidence:,.2f}"
        facts["verdict"] = self._diagnostics.verdict
        return f"Posterior of {', '.join(outline.targets.names)}", facts
