"""The commands."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pbnn
from pbnn import _checks
from pbnn._cli import options as o
from pbnn._cli.output import beside, check_output, note, result, table, write_csv
from pbnn._files import write_atomically

app = typer.Typer(
    help="Bayesian neural networks for tables: predictions with error bars.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_METHODS = "laplace, nuts, hmc, sghmc, dropout, svi, gp, or a file as in inference/."


def _show_version(is_asked: bool) -> None:
    if is_asked:
        result(f"pbnn {pbnn.__version__}")
        raise typer.Exit


def _verdict(posterior: "pbnn.Posterior") -> "pbnn.Diagnostics":
    """Without the warning, for a command that prints it."""
    with warnings.catch_warnings(action="ignore", category=pbnn.ConvergenceWarning):
        return posterior.diagnostics()


def _save(posterior: "pbnn.Posterior", output: Path) -> None:
    posterior.save(output)
    result(f"{posterior}\n\n{_verdict(posterior)}")
    note(f"Saved {output}.")


def _run_and_save(work: Callable[[], "pbnn.Posterior"], output: Path) -> None:
    """After Ctrl-C, whatever has been drawn is saved."""
    from pbnn._results.result import Interrupted

    try:
        posterior = work()
    except Interrupted as interruption:
        interruption.kept.save(output)
        result(f"{interruption.kept}\n\n{_verdict(interruption.kept)}")
        note(f"Interrupted. Saved the draws so far to {output}; `pbnn extend` goes on from there.")
        raise typer.Exit(130) from None
    _save(posterior, output)


@app.callback()
def _common(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None: ...


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="Where to save the picture.")] = Path(
        "pbnn-demo.png"
    ),
) -> None:
    """Fit three methods to a real data set, compare them, and save a picture."""
    check_output(output, [])
    from pbnn._cli import demo as demonstration

    demonstration.run(output)


@app.command()
def fit(
    data: o.Data,
    target: o.Targets,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FIT.pbnn", help="Where to save the fit.")
    ],
    inference: Annotated[str, Option(metavar="NAME|FILE.toml", help=_METHODS)] = "nuts",
    draws: o.Draws = None,
    chains: o.Chains = None,
    model: o.Model = None,
    hidden: o.Hidden = None,
    likelihood: o.Likelihood = None,
    transform: o.Transform = None,
    order: o.Order = None,
    sample_weight: o.SampleWeight = None,
    y_std: o.YStd = None,
    censored: o.Censored = None,
    ignore: o.Ignore = None,
    seed: o.Seed = 0,
    decimal: o.Decimal = None,
    dayfirst: o.DayFirst = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    text: o.Text = None,
    number_duplicates: o.NumberDuplicates = False,
) -> None:
    """Fit a network to a table, and save the fit."""
    check_output(output, [data, model, inference])
    from pbnn._cli import tables
    from pbnn._data.reader import Reading

    reading = Reading(decimal, dayfirst, header, sheet, text or (), number_duplicates, ignore or ())
    rows = tables.training_table(
        data, target, reading, sample_weight=sample_weight, y_std=y_std, censored=censored
    )
    from pbnn._cli import choices

    method = choices.methods([inference], draws, chains)[inference]
    wanted = choices.ModelOptions(model, hidden, likelihood, transform, order)
    chosen = choices.model(rows, wanted, [method])
    _run_and_save(lambda: pbnn.fit(chosen, rows.X, rows.y, method, seed=seed, **rows.given), output)


@app.command()
def extend(
    fit: o.Fit,
    draws: Annotated[int, Option(metavar="N", help="How many more, for each chain.")],
    output: o.Replaced = None,
) -> None:
    """Let the chains of a sampler's fit go on."""
    _checks.whole("--draws", draws)
    posterior = pbnn.load(fit)
    check_output(output or fit, [])
    _run_and_save(lambda: posterior.extend(draws), output or fit)


@app.command()
def update(
    fit: o.Fit,
    data: o.Data,
    output: o.Replaced = None,
    sample_weight: o.SampleWeight = None,
    y_std: o.YStd = None,
    censored: o.Censored = None,
    seed: o.Seed = 0,
    decimal: o.Decimal = None,
    dayfirst: o.DayFirst = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    number_duplicates: o.NumberDuplicates = False,
) -> None:
    """Add newly measured rows to a fit."""
    from pbnn._cli import tables
    from pbnn._data.reader import Reading

    posterior = pbnn.load(fit)
    check_output(output or fit, [data])
    reading = Reading(decimal, dayfirst, header, sheet, (), number_duplicates)
    X, y, given, _ = tables.table_for(
        posterior, data, reading, True, sample_weight=sample_weight, y_std=y_std, censored=censored
    )
    _save(posterior.update(X, y, seed=seed, **given), output or fit)


@app.command()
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
    seed: o.Seed = 0,
    decimal: o.Decimal = None,
    dayfirst: o.DayFirst = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    number_duplicates: o.NumberDuplicates = False,
) -> None:
    """Choose the next experiments: write the best candidates, with their predictions."""
    if output is not None:
        check_output(output, [fit, candidates])
    from pbnn._cli import tables
    from pbnn._data.reader import Reading

    posterior = pbnn.load(fit)
    reading = Reading(decimal, dayfirst, header, sheet, (), number_duplicates)
    rows = tables.table_for(posterior, candidates, reading, keep=None)
    posterior.diagnostics()
    wanted: Any = goal.lower()
    chosen = pbnn.suggest(posterior, rows.X, goal=wanted, n=n, target=target, seed=seed)
    write_csv(beside(rows.kept.loc[chosen.index], chosen.iloc[:, rows.X.shape[1] :]), output)


@app.command()
def predict(
    fit: o.Fit,
    data: o.Data,
    level: Annotated[float, Option(help="The probability between lower and upper.")] = 0.9,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column to copy, such as an identifier. May repeat."),
    ] = None,
    outside: Annotated[
        bool, Option("--outside", help="Add a column that marks rows beyond the training data.")
    ] = False,
    output: o.Csv = None,
    decimal: o.Decimal = None,
    dayfirst: o.DayFirst = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    number_duplicates: o.NumberDuplicates = False,
) -> None:
    """Write one row of predictions for each row of a table, in order."""
    _checks.between("--level", level, 0.0, 1.0)
    if output is not None:
        check_output(output, [fit, data])
    from pbnn._cli import tables
    from pbnn._data.reader import Reading

    posterior = pbnn.load(fit)
    reading = Reading(decimal, dayfirst, header, sheet, (), number_duplicates)
    rows = tables.table_for(posterior, data, reading, keep=keep or ())
    posterior.diagnostics()
    predicted = (predictive := posterior.predict(rows.X)).to_frame(level)
    predicted = predicted.assign(outside=predictive.outside) if outside else predicted
    write_csv(beside(rows.kept, predicted), output)


@app.command()
def diagnose(fit: o.Fit) -> None:
    """Say whether a fit can be trusted, and what to do next."""
    result(_verdict(pbnn.load(fit)))


@app.command()
def compare(
    data: o.Data,
    target: o.Targets,
    inference: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|FILE.toml",
            help=f"{_METHODS} May repeat; by default laplace, dropout and nuts.",
        ),
    ] = None,
    folds: Annotated[int, Option(metavar="K", help="Each method is fitted this many times.")] = 5,
    group: Annotated[
        str | None,
        Option(metavar="COL", help="Rows that share its value stay in one fold. It is no input."),
    ] = None,
    draws: o.Draws = None,
    chains: o.Chains = None,
    model: o.Model = None,
    hidden: o.Hidden = None,
    likelihood: o.Likelihood = None,
    transform: o.Transform = None,
    order: o.Order = None,
    sample_weight: o.SampleWeight = None,
    y_std: o.YStd = None,
    censored: o.Censored = None,
    ignore: o.Ignore = None,
    seed: o.Seed = 0,
    decimal: o.Decimal = None,
    dayfirst: o.DayFirst = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    text: o.Text = None,
    number_duplicates: o.NumberDuplicates = False,
) -> None:
    """Compare inference methods on one model, beside a constant and a linear model, by K folds."""
    from pbnn._cli import choices, tables
    from pbnn._data.reader import Reading
    from pbnn._workflow.comparison import compare_by_folds

    reading = Reading(decimal, dayfirst, header, sheet, text or (), number_duplicates, ignore or ())
    roles = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
    rows = tables.training_table(data, target, reading, group=[group] if group else None, **roles)
    groups = rows.given.pop("group", None)
    methods = choices.methods(inference or ["laplace", "dropout", "nuts"], draws, chains)
    wanted = choices.ModelOptions(model, hidden, likelihood, transform, order)
    chosen = choices.model(rows, wanted, methods.values())
    scores, shortfall = compare_by_folds(
        chosen, rows.X, rows.y, methods, folds, _checks.seed(seed), groups, **rows.given
    )
    table(scores)
    if shortfall:
        result(f"\n{shortfall}")


@app.command()
def report(
    fit: o.Fit,
    output: Annotated[
        Path, Option("--output", "-o", metavar="REPORT.html", help="Where to save the page.")
    ],
    test: Annotated[
        str | None, Option(metavar="DATA", help="Held-out rows, with their targets, to score on.")
    ] = None,
    decimal: o.Decimal = None,
    dayfirst: o.DayFirst = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    number_duplicates: o.NumberDuplicates = False,
) -> None:
    """Write one HTML page: the verdict, scores, calibration, importance, effects and traces."""
    check_output(output, [fit, test])
    from pbnn import _report
    from pbnn._cli import tables
    from pbnn._data.reader import Reading
    from pbnn._workflow.comparison import beside_baselines

    posterior = pbnn.load(fit)
    reading = Reading(decimal, dayfirst, header, sheet, (), number_duplicates)
    held_out = None if test is None else tables.table_for(posterior, test, reading, True)[:2]
    write_atomically(output, _report.render(posterior, held_out, beside_baselines).encode())
    note(f"Saved {output}.")
