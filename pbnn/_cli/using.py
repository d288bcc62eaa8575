"""The commands that use a saved fit."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pbnn
from pbnn import _checks
from pbnn._cli import destinations
from pbnn._cli import options as o
from pbnn._cli.output import note, result, verdict
from pbnn._cli.writers import write_table
from pbnn._files import write_atomically


@o.with_reading_flags
def predict(
    fit: o.Fit,
    data: o.Data,
    level: o.Level = 0.9,
    keep: o.Keep = None,
    outside: Annotated[
        bool, Option("--outside", help="Add a column that marks rows beyond the training data.")
    ] = False,
    output: o.Csv = None,
    force: o.Force = False,
    *,
    reading: o.Reading,
) -> None:
    """Write one row of predictions for each row of a table, in order.

    A CSV or Parquet file may be of any length. After a failure the output file is as it was, but
    standard output keeps the rows that it has been sent.
    """
    _checks.between("--level", level, 0.0, 1.0)
    destinations.check_table(output, [fit, data], force)
    from pbnn._cli import predicting

    predicting.run(pbnn.load(fit), data, reading, keep or (), level, outside, output, force)


@o.with_reading_flags
def suggest(
    fit: o.Fit,
    candidates: Annotated[
        str, Argument(metavar="CANDIDATES", help="A table of the experiments that could be run.")
    ],
    goal: Annotated[
        str,
        Option(metavar="max|min|learn", help="Seek the largest or least target, or learn most."),
    ] = "max",
    n: Annotated[int, Option("-n", "--n", metavar="N", help="How many to run together.")] = 1,
    target: Annotated[
        str | None, Option(metavar="NAME", help="Among several targets, or among the classes.")
    ] = None,
    output: o.Csv = None,
    force: o.Force = False,
    seed: o.Seed = 0,
    *,
    reading: o.Reading,
) -> None:
    """Choose the next experiments: write the best candidates, with their predictions."""
    destinations.check_table(output, [fit, candidates], force)
    from pbnn._cli import tables
    from pbnn._workflow.schema import schema_of

    posterior = pbnn.load(fit)
    rows = tables.table_for(schema_of(posterior), candidates, reading, keep=None)
    destinations.check_columns(output, rows.columns, force)
    destinations.check_results(output, rows.kept, schema_of(posterior).targets, force)
    posterior.diagnostics()
    wanted: Any = goal.lower()
    chosen = pbnn.suggest(posterior, rows.X, goal=wanted, n=n, target=target, seed=seed)
    write_table(rows.kept.loc[chosen.index], chosen.iloc[:, rows.X.shape[1] :], output)


def diagnose(fit: o.Fit) -> None:
    """Say whether a fit can be trusted, and what to do next."""
    result(verdict(pbnn.load(fit)))


@o.with_reading_flags
def report(
    fit: o.Fit,
    output: Annotated[
        Path, Option("--output", "-o", metavar="REPORT.html", help="Where to save the page.")
    ],
    test: Annotated[
        str | None, Option(metavar="DATA", help="Held-out rows, with their targets, to score on.")
    ] = None,
    sample_weight: o.SampleWeight = None,
    y_std: o.YStd = None,
    censored: o.Censored = None,
    force: o.Force = False,
    *,
    reading: o.Reading,
) -> None:
    """Write one HTML page: the verdict, scores, calibration, importance, effects and traces."""
    roles = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
    for role in (role for role, names in roles.items() if names and test is None):
        raise pbnn.InputError(
            f"--{role.replace('_', '-')} names a column of --test. Give that too."
        )
    destinations.check_report(output, [fit, test], force)
    from pbnn import _report
    from pbnn._cli import tables
    from pbnn._workflow.comparison import beside_baselines
    from pbnn._workflow.schema import qualifier_columns, schema_of

    posterior, held_out = pbnn.load(fit), None
    if test is not None:
        fitted = qualifier_columns(posterior)
        held_out = tables.scored_table(schema_of(posterior), test, reading, fitted, roles)[:3]
    write_atomically(output, _report.render(posterior, held_out, beside_baselines).encode())
    note(f"Saved {output}.")
