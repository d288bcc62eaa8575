"""The Gaussian process that a network tends to as it widens (Neal 1996; Williams 1998)."""

import math
from dataclasses import dataclass

import torch

from pbnn import _limits
from pbnn._errors import InputError
from pbnn._posterior._diagnostics import Diagnostics
from pbnn._posterior._process import Process
from pbnn._posterior._result import Result
from pbnn._progress import Monitor
from pbnn.inference._gp._evidence import EVALUATIONS, Evidence
from pbnn.inference._method import Method, wary_of_few_rows
from pbnn.models._kernels import Kernel
from pbnn.models._program import Program


@dataclass(frozen=True, repr=False)
class GPLimit(Method):
    """The model's infinite-width limit, with learnt scales chosen by the evidence.

    It is exact for `Gaussian` noise, and a Laplace approximation for classes and counts.
    """

    _name = "gp"

    @torch.no_grad()
    def _run(self, program: Program, seed: int, monitor: Monitor) -> Result:
        _check_fits(program)
        monitor.begin("GP limit", EVALUATIONS)
        evidence = Evidence(program, monitor)
        try:
            alpha, beta, gradient_norm, is_settled = evidence.maximise()
            gram = Kernel.of(program, alpha).gram(program.x)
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
            Process(program, alpha, beta, coefficients, information),
            log_evidence=value - len(program) * program.data.targets.log_scale,
            diagnostics=wary_of_few_rows(program, found),
        )


def _check_fits(program: Program) -> None:
    Kernel.of(program, program.prior.precisions.value)
    if not program.family.log_concave:
        raise InputError(
            f"GPLimit cannot take {program.model.likelihood!r}, whose posterior may have many "
            "modes. Use Laplace, NUTS, Dropout or SVI."
        )
    most = min(_limits.GP_ROWS, math.isqrt(_limits.GP_CELLS // program.family.width))
    if len(program) > most:
        raise InputError(
            f"GPLimit takes at most {most:,} rows with this target, and there are "
            f"{len(program):,}: its time grows with their cube. Laplace, Dropout, SVI and the "
            "samplers grow in proportion."
        )
