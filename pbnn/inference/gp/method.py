"""The GP limit's settings, and the course of a fit."""

import math
from dataclasses import dataclass

import torch

from pbnn import _limits
from pbnn._errors import InputError
from pbnn._progress import Monitor
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.result import Result
from pbnn.inference.built_in import BuiltInMethod, downgraded_on_few_rows
from pbnn.inference.gp import tuning
from pbnn.inference.gp.approximation import GPApproximation
from pbnn.inference.gp.evidence import Evidence
from pbnn.models.bound import BoundModel
from pbnn.models.kernels import Kernel
from pbnn.models.rows import Rows


@dataclass(frozen=True, repr=False)
class GPLimit(BuiltInMethod):
    """The model's infinite-width limit, with learnt scales chosen by the evidence.

    It is exact for `Gaussian` noise, and a Laplace approximation for classes, counts and
    censored targets. It needs an `MLP`, and refuses `StudentT`, `Heteroscedastic`, `Mixture`,
    `Hurdle`, `Proportion`, `Binomial` and likelihoods of your own.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> posterior = pbnn.fit(pbnn.BNN(), X, y, pbnn.GPLimit())
        >>> posterior.predict([0.25]).mean.round()
        array([1.])
    """

    _name = "gp"
    _needs_simple_noise = True

    def _infer(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        return self._from(None, model, data, monitor)

    def _resume(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        return self._from(torch.cat(earlier.approximation.precisions()), model, data, monitor)

    @torch.no_grad()
    def _from(
        self, start: torch.Tensor | None, model: BoundModel, data: Rows, monitor: Monitor
    ) -> Result:
        _check_fits(model, len(data))
        monitor.begin("GP limit", tuning.EVALUATIONS)
        evidence = Evidence(model, data, monitor)
        try:
            alpha, beta, gradient_norm, is_settled = evidence.maximise(start)
            gram = Kernel.of(model, alpha).gram(data.x)
            coefficients, information = evidence.mode(gram, beta)
            value, _, _ = evidence.at(gram, beta)
        except torch.linalg.LinAlgError:
            raise InputError(
                "The kernel matrix is singular to rounding: the noise is too small beside the "
                "prior's scales. Raise or learn the noise, or standardise the data."
            ) from None
        details = {
            "gradient_norm": gradient_norm,
            "evidence": "settled" if is_settled else "still moving",
        }
        if is_settled:
            advice = "The scales are at a maximum of the evidence. Go on to check the predictions."
        else:
            advice = "The evidence was still rising. Check the predictions on held-out rows."
        found = Diagnostics("converged" if is_settled else "usable", advice, details=details)
        return Result(
            GPApproximation(model, data.x, alpha, beta, coefficients, information),
            log_evidence=value,
            diagnostics=downgraded_on_few_rows(found, model, len(data)),
        )


def _check_fits(model: BoundModel, rows: int) -> None:
    Kernel.of(model, model.prior.precisions.value)
    model.likelihood.require_one_mode("GPLimit")
    most = min(_limits.GP_ROWS, math.isqrt(_limits.GP_CELLS // model.network.width))
    if rows > most:
        raise InputError(
            f"GPLimit takes at most {most:,} rows with this target, and there are "
            f"{rows:,}: its time grows with their cube. Laplace, Dropout, SVI and the "
            "samplers grow in proportion."
        )
