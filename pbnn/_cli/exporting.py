"""The command that takes a fit out of Python."""

from pathlib import Path
from typing import Annotated

from typer import Option

import pbnn
from pbnn import _checks
from pbnn._cli import destinations
from pbnn._cli import options as o
from pbnn._cli.output import note, result


def export(
    fit: o.Fit,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL.onnx", help="Where to save the file.")
    ],
    draws: Annotated[
        int, Option(metavar="N", help="To keep. More make it closer to predict, and slower.")
    ] = 100,
    level: o.Level = 0.9,
    force: o.Force = False,
) -> None:
    """Write an ONNX file that predicts without Python, and say how closely."""
    _checks.between("--level", level, 0.0, 1.0)
    _checks.whole("--draws", draws, 2)
    destinations.check_export(output, [fit], force)
    posterior = pbnn.load(fit)
    posterior.diagnostics()
    error = posterior.to_onnx(output, draws=draws, level=level)
    from pbnn._workflow.schema import schema_of

    has_classes = "category" in schema_of(posterior).targets.values()
    unit = "" if has_classes else " standard deviations"
    note(f"Saved {output}.")
    result(f"99 rows in 100 are within {error:.2g}{unit} of predict.")
