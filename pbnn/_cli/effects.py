"""The commands that say what a column does."""

import csv
from typing import Annotated, Any

from typer import Option

import pbnn
from pbnn import _checks
from pbnn._cli import destinations
from pbnn._cli import options as o
from pbnn._cli.writers import write_table


@o.with_reading_flags
def contrast(
    fit: o.Fit,
    data: o.Data,
    column: Annotated[str, Option(metavar="COL", help="The column to set.")],
    values: Annotated[
        str,
        Option(
            metavar="A,B",
            help="What to set it to; the rest are compared with the first. Quote one with a comma.",
        ),
    ],
    level: o.Level = 0.9,
    output: o.Csv = None,
    force: o.Force = False,
    *,
    reading: o.Reading,
) -> None:
    """Write the average change in the prediction if a column is set to other values."""
    _checks.between("--level", level, 0.0, 1.0)
    if len(cells := next(csv.reader([" ".join(values.splitlines())], skipinitialspace=True))) < 2:
        raise pbnn.InputError(f"--values takes two or more, as in A,B, not {values!r}.")
    destinations.check_contrasts(output, [fit, data], force)
    import pandas as pd

    from pbnn._cli import tables
    from pbnn._data.names import match_names
    from pbnn._data.reading.cells import TextColumn
    from pbnn._workflow.schema import schema_of

    schema, read = schema_of(posterior := pbnn.load(fit)), list[Any](cells)
    (at,) = match_names([column], list(schema.inputs))
    kind = [*schema.inputs.values(), ""][at]
    if kind == "date":  # the values are written as the file's are
        text = TextColumn(column, cells, range(1, len(cells) + 1), "value")
        read = text.dates(reading.dayfirst).tolist()
    elif kind == "number" and reading.decimal == ",":
        read = [cell.replace(".", "").replace(",", ".") if "," in cell else cell for cell in cells]
    rows = tables.table_for(schema, data, reading)
    posterior.diagnostics()
    found = posterior.contrast(rows.X, column, read, level=level)
    if found.columns.nlevels > 1:
        found.columns = [f"{target}_{figure}" for target, figure in found.columns]
    write_table(pd.DataFrame({found.index.name: cells}), found, output)


@o.with_reading_flags
def explain(
    fit: o.Fit,
    data: o.Data,
    keep: o.Keep = None,
    output: o.Csv = None,
    force: o.Force = False,
    *,
    reading: o.Reading,
) -> None:
    """Write each column's share of each row's prediction: Shapley values, and their doubt."""
    destinations.check_explanations(output, [fit, data], force)
    import pandas as pd

    from pbnn._cli import tables
    from pbnn._workflow.schema import schema_of

    posterior = pbnn.load(fit)
    rows = tables.table_for(schema_of(posterior), data, reading, keep=keep or ())
    destinations.check_columns(output, rows.columns, force)
    posterior.diagnostics()
    found, columns = posterior.explain(rows.X), {}
    parts: Any = found.base, found.mean, found.std
    each = {"": parts}
    if found.of[1:]:
        each = {f"{name}_": [one[name] for one in parts] for name in found.mean.columns.unique(0)}
    inputs = found.inputs.columns  # the file's other columns have no share
    for prefix, (base, mean, std) in each.items():
        columns[f"{prefix}base"] = base
        columns |= {f"{prefix}mean[{name}]": mean[name] for name in inputs if name in mean}
        columns |= {f"{prefix}std[{name}]": std[name] for name in inputs if name in std}
    write_table(rows.kept, pd.DataFrame(columns), output)
