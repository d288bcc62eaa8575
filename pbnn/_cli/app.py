"""The list of commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import pbnn
from pbnn._cli import destinations, effects, exporting, fitting, using
from pbnn._cli.options import Force
from pbnn._cli.output import result

app = typer.Typer(
    help="Bayesian neural networks for tables: predictions with error bars.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        result(f"pbnn {pbnn.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None: ...


def demo(
    output: Annotated[Path, Option("--output", "-o", help="Where to save the picture.")] = Path(
        "pbnn-demo.png"
    ),
    force: Force = False,
) -> None:
    """Fit three methods to a real data set, compare them, and save a picture."""
    destinations.check_picture(output, force)
    from pbnn._cli import demo as demonstration

    demonstration.run(output)


for command in (
    demo,
    fitting.fit,
    using.predict,
    effects.contrast,
    effects.explain,
    using.diagnose,
    using.report,
    fitting.compare,
    fitting.extend,
    fitting.update,
    using.suggest,
    exporting.export,
):
    app.command()(command)
