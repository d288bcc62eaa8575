"""The one result type, whatever the method."""

import uuid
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
from pbnn._data.outline import Outline
from pbnn._data.training import TrainingData
from pbnn._errors import InputError, counted
from pbnn._files import FilePath
from pbnn._isolation import CPU, torch_defaults
from pbnn._progress import Monitor, monitored
from pbnn._results import (
    adoption,
    archive,
    arviz_bridge,
    convergence,
    effects,
    export,
    joint,
    relevance,
)
from pbnn._results.checking.outcome import Outcome
from pbnn._results.checking.procedure import check, outlasts_disagreement
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.differentiable import MeanDraws
from pbnn._results.fit_predictive import FitPredictive
from pbnn._results.fitted import Fitted
from pbnn._results.learning import learn
from pbnn._results.left_out_scores import LeftOutScores, left_out_scores
from pbnn._results.method import NOT_STORED, Method, MissingMethod
from pbnn._results.parts import Part
from pbnn._results.predictive import Predictive
from pbnn._results.result import Result, keeping
from pbnn._storage import pair
from pbnn.models.bnn import BNN, check_model
from pbnn.models.program import Program
from pbnn.models.rows import Rows


class Posterior(Fitted):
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

    def __init__(
        self,
        model: BNN,
        outline: Outline,
        method: Method,
        settings: Mapping[str, Any],
        result: Result,
        lineage: tuple[str, ...] = (),
    ) -> None:
        self._model, self._outline, self._method = model, outline, method
        # The method's name and settings at the time of the fit. They outlast code that no file
        # can hold, and any later change to a user's own method.
        self._settings = settings
        # A name for the first fit, and one for the rows after each update since. `save` tells by
        # it whether a file holds rows that this fit lacks.
        self._lineage = lineage or (uuid.uuid4().hex,)
        # Predictions stay on the device of the fit; everything else is done on the CPU.
        self._predictor = approximation = result.approximation
        if approximation.model.device != CPU:
            tensors = {name: value.cpu() for name, value in approximation.tensors().items()}
            approximation = approximation.restore(*model._bind(self._training), tensors)
            result = replace(result, approximation=approximation, guide=None)
        self._result, self._approximation, self._bound = result, approximation, approximation.model

    @classmethod
    @torch_defaults()
    def from_draws(cls, model: BNN, X: Any, y: Any, draws: Mapping[str, Any]) -> Self:
        """Adopt the draws of any algorithm that was run on `model.to_pyro(X, y)`.

        `draws` maps the name of each latent site to an array of shape (chain, draw, ...). What
        `to_arviz(weights=True)` returns will do.
        """
        training = check_model(model)._encode(X, y)
        result = adoption.adopt(*model._bind(training), draws)
        return cls(model, training, MissingMethod.named("outside"), {"method": "outside"}, result)

    @property
    def model(self) -> BNN:
        """The model that was fitted."""
        return self._model

    @property
    def _parts(self) -> list[Part]:
        return [Part(1.0, self._model, self._approximation, self._outline, slice(None))]

    @cached_property
    def _training_rows(self) -> Rows:
        return Rows.of(self._training, CPU)

    @property
    def log_evidence(self) -> float | None:
        """ln p(y | X, scales) in the units of y, from Laplace (its best mode) or the GP limit."""
        return self._result.log_evidence

    @property
    @torch_defaults()
    def hyperparameters(self) -> dict[str, Any]:
        """Every scale by name, in the model's own units, as `BNN.fix` takes them.

        The names are such as `weight_1[age]`, `bias_1` and `noise`, or those of a likelihood's
        `parameters`. Draws give their medians. `noise` is a tuple where each target has its own.
        """
        alpha, beta = self._approximation.precisions()
        scales = dict(zip(self._bound.prior.precisions.names, alpha.rsqrt().tolist(), strict=True))
        return scales | self._bound.likelihood.parameters.named(beta)

    @torch_defaults()
    def to_pyro(self) -> Program:
        """The fit's own Pyro program, which takes new rows under the fit's encoder.

        `pyro.infer.Predictive(program, guide=posterior.guide)` then agrees with `predict`.
        """
        return Program(self._bound, self._training_rows)

    @cached_property
    @torch_defaults()
    def guide(self) -> Any:
        """A Pyro guide for `to_pyro()`; None for the samplers and the GP limit.

        Laplace's is the Gaussian with its guard's cap and recalibration, or for several modes a
        mixture. `NeuTraReparam` takes it, at the best mode, and SVI's joint Gaussians and flows.
        After loading, an SVI guide only picks among the stored draws.
        """
        return self._result.guide or self._approximation.guide(self.to_pyro())

    def _predictive(self, rows: NewRows) -> Predictive:
        return FitPredictive(rows, self._predictor, self._approximation)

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

        It reads the rows as a fresh fit of the whole table would, and warns of a new level or
        class. It fits afresh if the network's inputs change; or once the table has grown by a
        quarter, the target's spread has changed by a tenth, or there have been ten updates. All but
        the samplers also do so under 100 rows, and for a linear model. After loading, a fit whose
        method or guide was your own code cannot be updated.
        """
        seed, force = _checks.seed(seed), _checks.flag("force", force)
        given = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
        with monitored(progress) as monitor:
            updated = self._updated(self._grown(X, y, given, weight_kind, force), seed, monitor)
        updated.diagnostics()
        return updated

    def _grown(
        self, X: Any, y: Any, given: dict[str, Any], weight_kind: str | None, force: bool
    ) -> TrainingData:
        if isinstance(method := self._method, MissingMethod):
            raise InputError(f"{method.reason} Fit all the rows; `training_data` has the old ones.")
        return growth.grown(self._training, X, y, given, weight_kind, force, self._model._encode)

    def _updated(self, training: TrainingData, seed: int, monitor: Monitor) -> "Posterior":
        model, method = self._model, self._method

        def posterior_of(result: Result) -> Posterior:
            rows = pair.key_of({"features": training.features, "observed": training.observed})
            lineage = (*self._lineage, rows)
            return Posterior(model, training, method, method._to_dict(), result, lineage)

        with keeping(posterior_of):
            device, earlier = self._predictor.model.device, (self._result, self._training)
            return posterior_of(learn(model, training, method, seed, device, monitor, earlier))

    @torch_defaults()
    def extend(self, draws: int, *, progress: bool | Literal["auto"] = "auto") -> "Posterior":
        """A new fit: the same chains, with this many more draws each. It is for the samplers.

        With explicit settings, the draws are those of a run that was as long from the start.
        """
        draws = _checks.whole("draws", draws)
        if not self._method._can_extend(self._result):
            raise InputError(
                f"Only the chains of NUTS, HMC or SGHMC can be extended, and this fit's method is "
                f"{self._settings['method']!r}. Fit again, with more draws or steps."
            )
        with monitored(progress) as monitor:
            extended = self._extended(draws, monitor)
        extended.diagnostics()
        return extended

    def _extended(self, draws: int, monitor: Monitor) -> "Posterior":
        method, bound = self._method, self._predictor.model

        def posterior_of(result: Result) -> Posterior:
            settings = method._extended_settings(self._settings, result)
            return Posterior(self._model, self._outline, method, settings, result, self._lineage)

        with keeping(posterior_of):
            data = self._training_rows.to(bound.device)
            return posterior_of(method._extend(self._result, bound, data, draws, monitor))

    @torch_defaults()
    @torch.no_grad()
    def sample_functions(self, X: Any, n: int = 100, *, seed: int = 0) -> np.ndarray:
        """n functions at the rows of X, before the link and without noise: (n, rows[, outputs])."""
        n, generator = _checks.whole("n", n), torch.Generator().manual_seed(_checks.seed(seed))
        rows = joint.checked_size(self._bound, self._read(X), n)
        f = joint.functions(self._bound, self._approximation.sample(n, generator), rows, seed)
        return export.user_outputs(self._bound, f)

    @torch_defaults()
    @torch.no_grad()
    def mean_draws(self, X: Any, *, draws: int | None = None) -> np.ndarray:
        """The target's mean, or each class's probability, under each of the posterior's draws.

        The shape is (chain, draw, rows[, targets or classes]). `draws` is as in `to_arviz`.
        """
        most = None if draws is None else _checks.whole("draws", draws)
        shape, targets = self._approximation.export_shape(most), self._bound.targets
        rows = joint.checked_size(self._bound, self._read(X), shape[0] * shape[1])
        f = joint.functions(self._bound, sample := self._approximation.export(most), rows)
        means, _ = self._bound.likelihood.restored_moments(f, sample.beta[:, None], Rows.new(rows))
        return targets.shaped(means.unflatten(0, shape).numpy())

    def _gradient(self, rows: NewRows) -> effects.Gradient:
        return effects.gradient(self._approximation, rows)

    @cached_property
    @torch_defaults()
    @torch.no_grad()
    def _left_out_scores(self) -> LeftOutScores:
        """What a stack weighs it by."""
        return left_out_scores(self._predictor, self._training, self._training_rows)

    def to_torch(self, draws: int = 256) -> MeanDraws:
        """The fit as a differentiable function, if all its inputs are numbers.

        It maps (..., rows, columns) to means and noise variances, each (draws, ..., rows, targets).
        """
        return MeanDraws(self._approximation, _checks.whole("draws", draws))

    @torch_defaults()
    @torch.no_grad()
    def to_arviz(
        self, X: Any = None, prior: bool = False, *, weights: bool = False, draws: int | None = None
    ) -> Any:
        """The draws as the installed ArviZ's own container.

        The group `posterior` has `f` at the training rows, before the link, and any sampled
        `prior_scale`, `noise` or other parameter. The others are `sample_stats`, `log_likelihood`,
        `posterior_predictive`, `observed_data`, `constant_data` and `log_prior`. The coordinate
        `row` is a row's position in your table, classes are positions too, and independent draws
        form one chain. With censoring, `y` in `constant_data` is the status that
        `plot_ppc_censored` reads.

        `log_likelihood` is weighted, and in the units of y. Several targets have a term for each
        cell, so sum over `target` to leave out rows; with gaps or a joint density it is by rows.
        For `psense`, name `prior_precision` and `noise_precision` as the prior to scale, since
        where those are learnt the weights' term is no choice of yours.

        Args:
            X: new rows, for the group `predictions`.
            prior: include the groups `prior` and `prior_predictive`.
            weights: include the weights and precisions, which `from_draws` takes back.
            draws: at most this many a chain. Laplace and the GP limit give 1,000 by default.
        """
        most = None if draws is None else _checks.whole("draws", draws)
        rows = None if X is None else self._read(X)
        prior, stats = _checks.flag("prior", prior), self._method._sample_stats(self._result)
        groups = export.groups(
            self._approximation, stats, self._training, rows, prior, weights, most
        )
        attributes = {"inference_library": "pbnn", "method": self._settings["method"]}
        coordinates = export.coordinates(self._bound, self._training)
        return arviz_bridge.container(groups, coordinates, attributes)

    @cached_property
    @torch_defaults()
    @torch.no_grad()
    def _computation(self) -> Diagnostics:
        if self._result.diagnostics is not None:
            return self._result.diagnostics
        return convergence.diagnose(self._result, self._training_rows, self._method)

    @cached_property
    @torch_defaults()
    @torch.no_grad()
    def _checked(self) -> Outcome | None:
        if self._result.checked is not None or not self._approximation.has_seen_targets:
            return self._result.checked
        fit = self._predictor, self._training, self._training_rows
        outcome = check(self._model, *fit)
        if outcome.faults and self._computation.details.get("settled_apart"):
            log_joint = self._method._sample_stats(self._result)["lp"]
            return replace(outcome, outlasts_disagreement=outlasts_disagreement(*fit, log_joint))
        return outcome

    @torch_defaults()
    def relevance(self) -> pd.Series:
        """Each input column's learnt ARD scale, times the spread of its features.

        Larger means more relevant; a constant or unused column has zero. With `skip`, a column's
        linear effect counts too. `Dropout` has no such scales. To rank inputs, prefer `importance`.
        """
        return relevance.by_column(self._approximation, self._outline)

    @torch_defaults()
    def save(self, path: FilePath, *, force: bool = False) -> None:
        """Write the fit, which holds no training row, and its rows in `path` + ".rows".

        Only its owner can read the second file, and `pbnn.load` predicts without it. If `path`
        holds rows that another update of this fit added, it is replaced only with `force`.
        """
        archive.write(path, self._stored(), _checks.flag("force", force))

    def _stored(self) -> archive.StoredFit:
        # So that loading is quick, and the verdict needs no rows.
        judged = replace(self._result, diagnostics=self._computation, checked=self._checked)
        return archive.StoredFit(self._model, self._outline, self._settings, judged, self._lineage)

    @torch_defaults()
    def _without_rows(self) -> "Posterior":
        """All that predicting needs, for a cluster."""
        if self._approximation.holds_rows:
            raise InputError(
                f"A {self._settings['method']!r} fit predicts from its training rows, and those "
                "are never sent to other processes. Fit by another method, or predict at "
                "X.compute() or under Dask's threaded scheduler."
            )
        outline = self._outline.without_rows(self._model._bins)
        bound, data = self._model._bind_outline(outline)
        learnt = self._approximation.restore(bound, data, self._approximation.tensors())
        return Posterior(self._model, outline, NOT_STORED, self._settings, Result(learnt))

    def __reduce__(self) -> tuple[Any, ...]:
        # A trained Pyro guide does not survive pickling; its draws do.
        method = self._method._without_code(self._settings, self._result)
        parts = self._model, self._outline, method, self._settings
        result = replace(self._result, guide=None)
        return type(self), (*parts, result, self._lineage), self._worked_out("_left_out_scores")

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        outline, method = self._outline, dict(self._settings)
        name = method.pop("method")
        settings = ", ".join(f"{key}={value}" for key, value in method.items() if value != "auto")
        facts = {
            "verdict": self._brief_verdict(),
            "model": repr(self.model),
            "method": name + (f" ({settings})" if settings else ""),
            "data": self._brief_data(),
        }
        if self._has_chains:
            chains, draws = self._approximation.export_shape(None)
            facts["draws"] = f"{counted(chains, 'chain')} of {draws:,}"
        if self.log_evidence is not None:
            facts["log evidence"] = f"{self.log_evidence:,.2f}"
        return f"Posterior of {', '.join(outline.targets.names)}", facts
