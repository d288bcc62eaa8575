"""The arguments that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option


def _reading(*names: str, help: str, **more: Any) -> Any:
    return Option(
        *names, help=help, rich_help_panel="If the file is ambiguous", show_default=False, **more
    )


def _qualifier(help: str) -> Any:
    panel = "Columns that qualify the target (one for all targets, or one each)"
    return Option(metavar="COL", help=help, rich_help_panel=panel, show_default=False)


Data = Annotated[
    str,
    Argument(metavar="DATA", help="A CSV, TSV, text, xlsx or Parquet file; - is standard input."),
]
Fit = Annotated[Path, Argument(metavar="FIT.pbnn", help="A file that `pbnn fit` wrote.")]
Replaced = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FIT.pbnn", help="By default, the fit is replaced."),
]
Csv = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="OUT.csv", help="Or OUT.parquet. By default, standard output."
    ),
]
Force = Annotated[
    bool, Option("--force", help="Replace the output, even if it holds something else.")
]
Level = Annotated[float, Option(help="The probability between lower and upper.")]
Keep = Annotated[
    list[str] | None,
    Option(metavar="COL", help="A column to copy, such as an identifier. May repeat."),
]
Targets = Annotated[
    list[str], Option("--target", metavar="COL", help="The column to predict. May repeat.")
]
Model = Annotated[Path | None, Option(metavar="FILE.toml", help="A model, as in models/.")]
Hidden = Annotated[
    str | None, Option(metavar="50,50", help="The hidden layers' widths; 0 is a linear model.")
]
Bins = Annotated[
    int | None, Option(metavar="N", help="Also read each number through N piecewise-linear bins.")
]
Likelihood = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="gaussian, student-t, heteroscedastic, mixture, hurdle, proportion, poisson, "
        "negative-binomial, binomial, bernoulli, categorical or ordinal. Without this or --model, "
        "the whole model is chosen for the data.",
    ),
]
Transform = Annotated[
    str | None, Option(metavar="NAME", help="Model the log or a power of the target, or none.")
]
Order = Annotated[
    str | None, Option(metavar="A,B,C", help="The levels of an ordinal target, lowest first.")
]
Exposure = Annotated[
    str | None,
    Option(metavar="COL", help="What counts are proportional to, such as a time at risk."),
]
Trials = Annotated[
    str | None, Option(metavar="COL", help="Out of how many the target counts the successes.")
]
RandomEffect = Annotated[
    list[str] | None,
    Option(
        metavar="COL",
        help="A group, such as the subject: each level gets an intercept. May repeat.",
    ),
]
SampleWeight = Annotated[list[str] | None, _qualifier("How much each row counts.")]
WeightKind = Annotated[
    str | None,
    Option(
        metavar="auto|counts|relative",
        help="Counts are repeats of the row, and copied rows all count. Relative weights are "
        "scaled to average one. By default, whole weights are counts.",
        show_default=False,
    ),
]
YStd = Annotated[list[str] | None, _qualifier("The target's known error, in its units.")]
Censored = Annotated[
    list[str] | None,
    _qualifier("-1 if the truth is at most the target, 0 if equal, 1 if at least."),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COL", help="A column to leave out. May repeat.")
]
Draws = Annotated[
    int | None,
    Option(metavar="N", help="From each chain. By default a sampler stops when it has enough."),
]
Chains = Annotated[
    int | None, Option(metavar="N", help="A sampler's chains. By default 4, or more if need be.")
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]

Text = Annotated[
    list[str] | None,
    _reading(metavar="COL", help="A column of labels, whatever they look like. May repeat."),
]


class Reading(NamedTuple):
    """The flags of every command that reads a table, as `read_table` names them."""

    decimal: Annotated[str | None, _reading(metavar="MARK", help="The decimal mark: . or ,")] = None
    dayfirst: Annotated[
        bool | None, _reading("--dayfirst/--monthfirst", help="How to read 01/02/2024.")
    ] = None
    header: Annotated[
        bool | None, _reading("--header/--no-header", help="Whether the first line holds names.")
    ] = None
    sheet: Annotated[str | None, _reading(metavar="NAME", help="The sheet of a workbook.")] = None
    number_duplicates: Annotated[
        bool, _reading("--number-duplicates", help="Call a repeated header NAME_2.")
    ] = False
    encoding: Annotated[
        str | None, _reading(metavar="NAME", help="The text's encoding, such as cp1250.")
    ] = None
    skip: Annotated[int | None, _reading(metavar="N", help="Lines to pass over at the top.")] = None
    missing: Annotated[
        list[str] | None, _reading(metavar="CODE", help="A code for a gap, as -999. May repeat.")
    ] = None


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so this shows it `reading` as the fields of `Reading`."""

    @wraps(command)
    def flat(**given: Any) -> None:
        reading = Reading(*(given.pop(name) for name in Reading._fields))
        command(**given, reading=reading)

    own = [one for one in signature(command).parameters.values() if one.name != "reading"]
    parameters = [*own, *signature(Reading).parameters.values()]
    flat.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {one.name: one.annotation for one in parameters}
    return flat
