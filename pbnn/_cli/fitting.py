"""The commands that fit."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import pbnn
from pbnn import _checks
from pbnn._cli import options as o
from pbnn._cli.output import check_output, note, result, table, verdict

_METHODS = "laplace, nuts, hmc, sghmc, dropout, svi, gp, or a file as in inference/."


def _save(posterior: "pbnn.Posterior", output: Path) -> None:
    posterior.save(output)
    result(f"{posterior}\n\n{verdict(posterior)}")
    note(f"Saved {output}.")


def _run_and_save(work: Callable[[], "pbnn.Posterior"], output: Path) -> None:
    """After Ctrl-C, whatever has been drawn is saved."""
    from pbnn._results.result import Interrupted

    try:
        posterior = work()
    except Interrupted as interruption:
        interruption.kept.save(output)
        result(f"{interruption.kept}\n\n{verdict(interruption.kept)}")
        note(f"Interrupted. Saved the draws so far to {output}; `pbnn extend` goes on from there.")
        raise typer.Exit(130) from None
    _save(posterior, output)


@o.with_reading_flags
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
    text: o.Text = None,
    *,
    reading: o.Reading,
) -> None:
    """Fit a network to a table, and save the fit."""
    check_output(output, [data, model, inference])
    from pbnn._cli import tables

    rows = tables.training_table(
        data,
        target,
        reading,
        text,
        ignore,
        sample_weight=sample_weight,
        y_std=y_std,
        censored=censored,
    )
    from pbnn._cli import choices

    method = choices.methods([inference], draws, chains)[inference]
    wanted = choices.ModelOptions(model, hidden, likelihood, transform, order)
    chosen = choices.model(rows, wanted, [method])
    _run_and_save(lambda: pbnn.fit(chosen, rows.X, rows.y, method, seed=seed, **rows.given), output)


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


@o.with_reading_flags
def update(
    fit: o.Fit,
    data: o.Data,
    output: o.Replaced = None,
    sample_weight: o.SampleWeight = None,
    y_std: o.YStd = None,
    censored: o.Censored = None,
    seed: o.Seed = 0,
    *,
    reading: o.Reading,
) -> None:
    """Add newly measured rows to a fit."""
    from pbnn._cli import tables

    posterior = pbnn.load(fit)
    check_output(output or fit, [data])
    X, y, given, _ = tables.table_for(
        posterior, data, reading, True, sample_weight=sample_weight, y_std=y_std, censored=censored
    )
    _save(posterior.update(X, y, seed=seed, **given), output or fit)


@o.with_reading_flags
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
    text: o.Text = None,
    *,
    reading: o.Reading,
) -> None:
    """Compare inference methods on one model, beside a constant and a linear model, by K folds."""
    from pbnn._cli import choices, tables
    from pbnn._workflow.comparison import compare_by_folds

    roles = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
    rows = tables.training_table(
        data, target, reading, text, ignore, group=[group] if group else None, **roles
    )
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
