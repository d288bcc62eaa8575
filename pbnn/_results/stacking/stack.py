"""The result that pools several fits."""

import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch

from pbnn import _checks
from pbnn._data.new_rows import NewRows
from pbnn._errors import InputError, InputWarning, NotApplicable, counted
from pbnn._files import FilePath
from pbnn._isolation import torch_defaults
from pbnn._progress import monitored
from pbnn._results.checking.outcome import Outcome
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.effects import Gradient
from pbnn._results.fit_predictive import FitPredictive
from pbnn._results.fitted import Fitted
from pbnn._results.parts import MeanFunctions, Part, class_order
from pbnn._results.posterior import Posterior
from pbnn._results.predictive import Predictive
from pbnn._results.result import Interrupted
from pbnn._results.stacking import archive, effects, judging
from pbnn._results.stacking.membership import Candidate, check_members
from pbnn._results.stacking.predictive import StackPredictive
from pbnn._results.stacking.weights import stacking_weights
from pbnn._settings import located

_DRAWS = 1_000  # of `mean_draws`, by default


def stack(posteriors: Iterable[Fitted] | Mapping[str, Fitted]) -> "Stack":
    """Pool fits of the same rows, with weights from how well each predicts rows left out.

    Their models and methods may differ, but their likelihoods must be of one kind: for classes,
    for counts or for real numbers. A verdict of "misfit" or "failed" gives a `ConvergenceWarning`.

    The rows must be in the same order, with the same qualifiers and random effects. Where a target
    is exactly zero, `Hurdle` gives a probability and `Gaussian` a density, so those two are refused
    on such a table. So is `Proportion` beside a density, if a target is 0 or 1.

    Args:
        posteriors: a list of fits, or fits by name. A stack among them gives its members.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> models = pbnn.BNN(pbnn.MLP(())), pbnn.BNN()
        >>> pool = pbnn.stack([pbnn.fit(model, X, y, pbnn.GPLimit()) for model in models])
        >>> pool.weights > 0.5  # the data bend
        array([False,  True])
    """
    if isinstance(posteriors, str) or not isinstance(posteriors, Iterable):
        raise InputError(f"stack takes a list of fits, not a {type(posteriors).__name__}.")
    is_named, named = isinstance(posteriors, Mapping), {}
    for key, fit in (
        posteriors.items() if isinstance(posteriors, Mapping) else enumerate(posteriors)
    ):
        if not isinstance(fit, Posterior | Stack):
            raise InputError(f"stack takes fits, and member {key} is a {type(fit).__name__}.")
        if isinstance(fit, Posterior):
            named[str(key)] = fit
        else:
            named |= {f"{key}/{name}": one for name, one in fit._named.items()}
    found = Stack._of(list(named.values()), list(named) if is_named else None)
    found.diagnostics()
    return found


class Stack(Fitted):
    """What `stack` returns: fits of the same rows, whose predictions are mixed by their weights.

    It is used as a `Posterior` is. What belongs to one model, such as `to_arviz` or
    `hyperparameters`, is for each of its `members`.

    The members' disagreement is part of `epistemic_std`, and a joint draw takes one member. `check`
    is of the pooled predictions, so a stack of misfits may pass. The verdict is "failed" if members
    with over a tenth of the weight failed, but chains that only settled apart do not count if the
    pool averages their error down far enough.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> models = pbnn.BNN(), pbnn.BNN(pbnn.MLP([16], activation="relu"))
        >>> pool = pbnn.stack([pbnn.fit(model, X, y, pbnn.GPLimit()) for model in models])
        >>> pool.predict([0.25]).mean.round()
        array([1.])
        >>> pool.members[0].model == models[0]
        True
    """

    def __init__(self, members: Mapping[str, Posterior], lineage: tuple[str, ...] = ()) -> None:
        self._named, self._members = dict(members), tuple(members.values())
        self._outline = self._members[0]._outline  # which reads new rows, and orders the classes
        self._lineage = lineage or (uuid.uuid4().hex,)  # as a `Posterior`'s

    @classmethod
    def _of(cls, members: Sequence[Posterior], names: Sequence[str] | None = None) -> Self:
        """`stack`, without its warning. Nothing is weighed or judged until that is needed."""
        if not members:
            raise InputError("stack needs at least one fit.")
        named = dict(zip(names or map(str, range(len(members))), members, strict=True))
        candidates = {}
        for name, one in named.items():
            if not one._approximation.has_seen_targets:
                raise InputError(f"Member {name} holds draws from the prior. Fit its model first.")
            with located(f"Member {name}"):
                candidates[name] = Candidate(one._training, one._bound.likelihood)
        check_members(candidates)
        return cls(named)

    @property
    def members(self) -> tuple[Posterior, ...]:
        """The fits, in the order given."""
        return self._members

    @property
    def weights(self) -> np.ndarray:
        """Each member's share of the prediction. One with none takes no time to predict from."""
        return self._weights.copy()

    @cached_property
    def _weights(self) -> np.ndarray:
        if len(self._members) == 1:
            return np.ones(1)
        scores = zip(*(one._left_out_scores for one in self._members), strict=True)
        log_density, error, doubt, row_weights = map(np.stack, scores)
        return stacking_weights(log_density, error, doubt, row_weights[0])

    @property
    def _used(self) -> list[tuple[str, Posterior, float]]:
        """The members that have some weight, each with its name and that weight."""
        each = zip(self._named, self._members, self._weights.tolist(), strict=True)
        return [(name, one, weight) for name, one, weight in each if weight]

    @cached_property
    def _parts(self) -> list[Part]:
        return [
            Part(
                weight,
                one.model,
                one._approximation,
                one._outline,
                class_order(one._outline.targets, self._outline.targets),
            )
            for _, one, weight in self._used
        ]

    def _predictive(self, rows: NewRows) -> Predictive:
        size = max(one._predictor.values_per_row for _, one, _ in self._used)
        members = [
            FitPredictive(rows.as_read_by(one._outline), one._predictor, one._approximation, size)
            for _, one, _ in self._used
        ]
        return StackPredictive(rows, members, self._weights[self._weights > 0])

    def _gradient(self, rows: NewRows) -> Gradient:
        return effects.gradient(self._parts, rows)

    @torch_defaults()
    @torch.no_grad()
    def mean_draws(self, X: Any, *, draws: int | None = None) -> np.ndarray:
        """The target's mean, or each class's probability, under equally likely draws.

        The shape is (1, draws, rows[, targets or classes]), with 1,000 draws by default. Each
        member has its share of them, in turn.
        """
        count = _DRAWS if draws is None else _checks.whole("draws", draws)
        means, _ = MeanFunctions(self._parts, count, 0)(self._read(X))
        return self._outline.targets.shaped(means[None].numpy())

    def to_torch(self, draws: int = 256) -> effects.PooledMeanDraws:
        """As `Posterior.to_torch`. Each member has its share of the draws."""
        return effects.PooledMeanDraws(self._parts, _checks.whole("draws", draws))

    @cached_property
    def _computation(self) -> Diagnostics:
        return judging.computation(
            [
                judging.Judged(
                    name, weight, one._computation, one._approximation.export_shape(1)[0]
                )
                for name, one, weight in self._used
            ]
        )

    @cached_property
    @torch_defaults()
    @torch.no_grad()
    def _checked(self) -> Outcome | None:
        return judging.check(self._parts, [one._training_rows for _, one, _ in self._used])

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
    ) -> "Stack":
        """A new stack: every member updated as by `Posterior.update`, and then weighed afresh.

        Each keeps its length of run, so one that `auto_fit` cut short stays short.

        After Ctrl-C, the `KeyboardInterrupt`'s `kept` is a stack of those that had finished.
        """
        rng, force = np.random.default_rng(_checks.seed(seed)), _checks.flag("force", force)
        given = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
        grown: dict[str, Candidate] = {}
        for name, one in self._named.items():  # so that no member's work is lost to a later refusal
            with warnings.catch_warnings(action="ignore" if grown else None, category=InputWarning):
                training = one._grown(X, y, given, weight_kind, force)
            grown[name] = Candidate(training, one.model._bind(training)[0].likelihood)
        check_members(grown)
        done: dict[str, Posterior] = {}

        def stack_of(name: str, partial: Posterior | None) -> Stack | None:
            if not (members := done or ({name: partial} if partial else {})):
                return None
            return Stack(members, (*self._lineage, next(iter(members.values()))._lineage[-1]))

        with monitored(progress) as monitor:
            return self._in_turn(
                self._named,
                lambda name, one: one._updated(
                    grown[name].training, int(rng.integers(2**32)), monitor
                ),
                done,
                stack_of,
            )

    @torch_defaults()
    def extend(self, draws: int, *, progress: bool | Literal["auto"] = "auto") -> "Stack":
        """A new stack: each member that has chains gets this many more draws a chain.

        The weights are found afresh. After Ctrl-C, the `KeyboardInterrupt`'s `kept` is the whole
        stack, with every draw so far.
        """
        draws, done = _checks.whole("draws", draws), dict[str, Posterior]()
        chains = {k: one for k, one in self._named.items() if one._method._can_extend(one._result)}
        if not chains:
            raise InputError(
                "Only the chains of NUTS, HMC or SGHMC can be extended, and no member has any. "
                "Fit again, with more draws or steps."
            )

        def stack_of(name: str, partial: Posterior | None) -> Stack | None:
            changed = done | ({name: partial} if partial else {})
            return Stack(self._named | changed, self._lineage) if changed else None

        with monitored(progress) as monitor:
            return self._in_turn(
                chains, lambda _, one: one._extended(draws, monitor), done, stack_of
            )

    @staticmethod
    def _in_turn(
        members: Mapping[str, Posterior],
        work: Callable[[str, Posterior], Posterior],
        done: dict[str, Posterior],
        stack_of: Callable[[str, Posterior | None], "Stack | None"],
    ) -> "Stack":
        """`stack_of` pools what is `done`, and anything that an interrupted member has kept."""
        name = ""
        try:
            for name, one in members.items():
                done[name] = work(name, one)
            found = stack_of(name, None)
            assert found is not None
            found.diagnostics()
        except KeyboardInterrupt as interruption:
            if (kept := stack_of(name, getattr(interruption, "kept", None))) is None:
                raise
            raise Interrupted(kept) from None
        return found

    @torch_defaults()
    def save(self, path: FilePath, *, force: bool = False) -> None:
        """As `Posterior.save`: the members in one file, and their rows, once, in the other."""
        members = {name: one._stored() for name, one in self._named.items()}
        judged = self._weights, self._computation, self._checked
        stored = archive.StoredStack(members, *judged, self._lineage)
        archive.write(path, stored, _checks.flag("force", force))

    @classmethod
    def _restored(cls, members: Mapping[str, Posterior], stored: archive.StoredStack) -> Self:
        found = cls(members, stored.lineage)
        vars(found).update(
            _weights=stored.weights, _computation=stored.computation, _checked=stored.checked
        )
        return found

    def _without_rows(self) -> "Stack":
        """All that predicting needs, for a cluster."""
        found = Stack({name: one._without_rows() for name, one, _ in self._used})
        found._outline = self._outline.without_rows()
        vars(found)["_weights"] = self._weights[self._weights > 0]
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._named, self._lineage), self._worked_out("_weights", "_outline")

    if not TYPE_CHECKING:  # which would take every name for a member

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or not hasattr(Posterior, name):
                return super().__getattribute__(name)
            raise NotApplicable(
                f"{name} belongs to one fit, and a stack pools several. Ask one of its members, "
                f"as in stack.members[{self._weights.argmax()}].{name}."
            )

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        facts = {"verdict": self._brief_verdict(), "data": self._brief_data()}
        parts = [
            [*one.model._arguments(), f"by {one._settings['method']}"] for one in self._members
        ]
        shared = [part for part in parts[0][2:] if all(part in own for own in parts)]
        for (name, one), weight, own in zip(self._named.items(), self._weights, parts, strict=True):
            model = ", ".join(part for part in own if part not in shared)
            facts[f"member {name}"] = f"weight {weight:.2f}, {one._diagnostics.verdict}: {model}"
        if shared:
            facts["every member"] = ", ".join(shared)
        names = ", ".join(self._outline.targets.names)
        return f"Stack of {counted(len(self._members), 'fit')} of {names}", facts
