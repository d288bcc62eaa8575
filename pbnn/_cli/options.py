"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _reading(*names: str, help: str, **more: Any) -> Any:
    return Option(
        *names, help=help, rich_help_panel="If the file is ambiguous", show_default=False, **more
    )


Data = Annotated[
    str,
    Argument(metavar="DATA", help="A CSV, TSV, text, xlsx or Parquet file; - is standard input."),
]
Fit = Annotated[Path, Argument(metavar="FIT.pbnn", help="A file that `pbnn fit` wrote.")]
Targets = Annotated[
    list[str], Option("--target", metavar="COL", help="The column to predict. May repeat.")
]
Model = Annotated[Path | None, Option(metavar="FILE.toml", help="A model, as in models/.")]
Hidden = Annotated[
    str | None, Option(metavar="50,50", help="The hidden layers' widths; 0 is a linear model.")
]
Likelihood = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="gaussian, student-t, heteroscedastic, poisson, bernoulli or categorical. "
        "By default, the target's type decides.",
    ),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COL", help="A column to leave out. May repeat.")
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]

Decimal = Annotated[str | None, _reading(metavar="MARK", help="The decimal mark: . or ,")]
DayFirst = Annotated[
    bool | None, _reading("--dayfirst/--monthfirst", help="How to read 01/02/2024.")
]
Header = Annotated[
    bool | None, _reading("--header/--no-header", help="Whether the first line holds names.")
]
Sheet = Annotated[str | None, _reading(metavar="NAME", help="The sheet of a workbook.")]
Text = Annotated[
    list[str] | None,
    _reading(metavar="COL", help="A column of labels, whatever they look like. May repeat."),
]
NumberDuplicates = Annotated[
    bool, _reading("--number-duplicates", help="Call a repeated header NAME_2.")
]
