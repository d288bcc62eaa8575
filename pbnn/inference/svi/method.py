"""SVI's settings, and the course of a fit."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from pyro.infer import autoguide
from torch import Tensor

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._isolation import isolated_pyro
from pbnn._progress import Monitor
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.draws import Draws
from pbnn._results.result import Result
from pbnn.inference import weight_decay
from pbnn.inference.built_in import BuiltInMethod
from pbnn.inference.descent import MIN_STEPS, DescentPlan, check_finite, diagnose_losses, run_svi
from pbnn.inference.point_guide import PointGuide
from pbnn.inference.svi import guides, tuning
from pbnn.inference.svi.mean_field import MeanField
from pbnn.inference.svi.tempering import KLTempering
from pbnn.models.bound import BoundModel
from pbnn.models.program import Program
from pbnn.models.rows import Rows

_BUILT = (autoguide.AutoGuide, autoguide.AutoMessenger)
# Each has at least one matrix with a row and a column for every weight.
_DENSE_GUIDES = (
    autoguide.AutoMultivariateNormal,
    autoguide.AutoIAFNormal,
    autoguide.AutoStructured,
    autoguide.AutoGaussian,
)


@dataclass(frozen=True, repr=False)
class SVI(BuiltInMethod):
    """Fit a Pyro guide to the weights and the learnt scales.

    The guide starts at a quick point estimate, since from Pyro's default of zero weights it
    settles on a constant. Where the ELBO itself prefers a constant, its prior term is weighted
    down, and the diagnostics say so.

    Args:
        guide: an autoguide class, or any function from a Pyro model to a guide.
            It must sample every latent site. A class gets `init_scale=0.01`; in a function, as a
            flow or an `AutoGuideList` needs, pass a small one yourself. TOML files can name
            `AutoNormal`, `AutoDiagonalNormal`, `AutoLowRankMultivariateNormal`,
            `AutoMultivariateNormal` and `AutoDelta`. While any other is trained or called, torch's
            default type is float64 in every thread.
        steps: of Adam on the ELBO.
        batch_size: rows a step; "auto" grows with the table, from 64 to 512.
        lr: Adam's learning rate, which falls to zero over the last 40% of the steps.
        draws: taken from the guide to predict with.
        guard: KL tempering, which weighs the prior term down if the guide underfits. Without it,
            the plain ELBO.

    Examples:
        >>> from pyro.infer.autoguide import AutoMultivariateNormal
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> method = pbnn.SVI(AutoMultivariateNormal, steps=200, draws=100)
        >>> posterior = pbnn.fit(pbnn.BNN(pbnn.MLP(())), X, y, method)
        >>> posterior.guide()["weight_1"].shape
        torch.Size([1, 1])
    """

    _name = "svi"
    guide: Callable[..., Any] = autoguide.AutoNormal
    _: KW_ONLY
    steps: int = 2_000
    batch_size: int | Literal["auto"] = "auto"
    lr: float = 0.01
    draws: int = 1_000
    guard: bool = True

    def __post_init__(self) -> None:
        if (
            not callable(self.guide)
            or isinstance(self.guide, _BUILT)
            or self.guide is autoguide.AutoMessenger
        ):
            raise InputError(
                "guide must be an autoguide class, or a function from a model to a guide, "
                f"not {self.guide!r}."
            )
        if isinstance(self.guide, type) and issubclass(self.guide, PointGuide):
            raise InputError(
                f"{self._guide_name()} is for an SVI loop of your own. With fit, use its method, "
                "such as Laplace() or Dropout()."
            )
        if isinstance(self.guide, type):
            try:
                inspect.signature(self.guide).bind(None)
            except TypeError as error:
                raise InputError(
                    f"{self._guide_name()} needs more than a model ({error}). Give a function: "
                    f"SVI(lambda model: {self._guide_name()}(model, ...))."
                ) from None
        DescentPlan.check(self)
        self._check("draws", _checks.whole)
        self._check("guard", _checks.flag)

    def _infer(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        size = model.network.size
        _checks.storable(
            f"{self.draws:,} draws of {size:,} weights", self.draws * size, "Take fewer draws."
        )
        if self.guide in _DENSE_GUIDES:
            _checks.storable(
                "Training a full covariance",
                tuning.DENSE_COPIES * size**2,
                "Use AutoLowRankMultivariateNormal.",
            )
        plan = DescentPlan(self.steps, self.batch_size, self.lr)
        warm_up = replace(plan, steps=max(1, int(tuning.START_SHARE * self.steps)))
        monitor.begin("Starting SVI", warm_up.steps + self.guard * self.steps)
        tempering = KLTempering(model)
        if self.guard:
            tempering.calibrate(data, plan, seed, monitor)
        start = _point_estimate(model, data, tempering.start, warm_up, seed, monitor)
        return self._train(model, data, start, plan, tempering, seed, monitor)

    def _resume(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        """From the mean of the earlier draws, under the weight that their prior term ended with."""
        approximation, tempering = earlier.approximation, KLTempering(model)
        assert isinstance(approximation, Draws) and earlier.diagnostics is not None
        position = approximation.weights[0].mean(0), *approximation.precisions()
        start = model.site_values(*(part.to(model.device) for part in position))
        tempering.weight = earlier.diagnostics.details["kl_weight"]
        steps = min(self.steps, max(MIN_STEPS, int(tuning.UPDATE_SHARE * self.steps)))
        plan = DescentPlan(steps, self.batch_size, self.lr)
        return self._train(model, data, start, plan, tempering, seed, monitor)

    def _train(
        self,
        model: BoundModel,
        data: Rows,
        start: dict[str, Tensor],
        plan: DescentPlan,
        tempering: KLTempering,
        seed: int,
        monitor: Monitor,
    ) -> Result:
        monitor.begin("SVI", plan.steps)
        whole = Program(model, data)
        program = partial(whole, batch_size=plan.rows(len(data)))
        dtype = guides.dtype_context(self.guide)
        with isolated_pyro(seed, model.device) as store, dtype():
            guide = guides.started(self.guide, program, start)
            fast = MeanField(guide, model) if self.guide is autoguide.AutoNormal else None
            draws = fast.draws if fast else partial(guides.draws, guide, model, start)

            def after(step: int) -> None:
                tempering.adjust(step, draws)
                monitor.advance()

            if fast:
                losses = fast.train(data, plan, lambda: tempering.weight, after)
            else:
                losses = run_svi(tempering(program), tempering(guide), plan, after)
            check_finite(losses)
            weights, alpha, beta = (part.double().contiguous()[None] for part in draws(self.draws))
        check_finite(weights)
        return Result(
            Draws(model, weights, alpha, beta, origin="guide"),
            diagnostics=_diagnose(losses / data.total_weight, tempering),
            guide=guides.ScopedGuide(guide, whole, start, store, dtype),
        )

    def _guide_name(self) -> str:
        return getattr(self.guide, "__name__", type(self.guide).__name__)

    def _to_dict(self) -> dict[str, Any]:
        return super()._to_dict() | {"guide": self._guide_name()}

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        return (
            getattr(autoguide, _checks.one_of(key, value, guides.NAMED_GUIDES))
            if key == "guide"
            else value
        )

    def __repr__(self) -> str:
        return super().__repr__().replace(repr(self.guide), self._guide_name())


def _diagnose(losses: Tensor, tempering: KLTempering) -> Diagnostics:
    kl_weight = tempering.weight
    found = diagnose_losses(losses, {"kl_weight": kl_weight})
    # While the KL weight changes, so does the loss, and its trend says nothing.
    if (kl_weight == 1 and not tempering.has_backed_off) or len(losses) < MIN_STEPS:
        return found
    advice = (
        f"The full ELBO underfitted, so its prior term was weighted down (last: {kl_weight:.2g}). "
        "The error bars are only a rough guide. Use a narrower network, Laplace or NUTS."
    )
    return replace(found, verdict="usable", advice=advice)


def _point_estimate(
    model: BoundModel,
    data: Rows,
    candidate: weight_decay.Candidate,
    plan: DescentPlan,
    seed: int,
    monitor: Monitor,
) -> dict[str, Tensor]:
    """A value for each site: a network trained with weight decay, and scales that suit it."""
    (trained,) = weight_decay.train(model, data, [candidate], plan, seed, monitor)
    check_finite(trained.losses, trained.weights)
    prior, weights = model.prior, trained.weights
    sizes, squares = (
        prior.summed(torch.ones_like(weights)),
        prior.summed(prior.multiplier * weights**2),
    )
    return model.site_values(weights, prior.precisions.reestimated(sizes, squares), trained.beta)
