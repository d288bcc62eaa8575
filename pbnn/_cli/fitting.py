"""The commands that fit."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import pbnn
from pbnn import _checks
from pbnn._cli import destinations
from pbnn._cli import options as o
from pbnn._cli.output import note, result, table, verdict
from pbnn._files import is_stream, locked, resolved

_METHODS = "laplace, nuts, hmc, sghmc, dropout, svi, gp, or a file as in inference/."


def _save(posterior: "pbnn.Posterior | pbnn.Stack", output: Path, force: bool) -> None:
    posterior.save(output, force=force)
    result(f"{posterior}\n\n{verdict(posterior)}")
    rows = f" Its training rows are in {output}.rows, which only you can read."
    note(f"Saved {output}." + ("" if is_stream(output) else rows))


def _run_and_save(
    work: Callable[[], "pbnn.Posterior | pbnn.Stack"],
    output: Path,
    force: bool,
    extended: Path | None = None,
) -> None:
    """After Ctrl-C, whatever has been drawn is saved. It replaces no fit but the one it extends."""
    try:
        posterior = work()
    except KeyboardInterrupt as interruption:
        if (kept := getattr(interruption, "kept", None)) is None:  # nothing was drawn yet
            raise
        if extended is None or resolved(extended) != resolved(output):
            output = destinations.unused_name(output)
        kept.save(output, force=force)
        result(f"{kept}\n\n{verdict(kept)}")
        note(f"Interrupted. Saved the draws so far to {output}; `pbnn extend` adds more to them.")
        raise typer.Exit(130) from None
    _save(posterior, output, force)


def _groups(named: list[str] | None, model: Path | None) -> list[str]:
    """The columns of random effects. They are read as text, since 1.10 may not be 1.1."""
    return named or (list(pbnn.read_model(model).random_effects) if model else [])


def _lock(output: Path) -> AbstractContextManager[None]:
    """A lock, held from reading a fit to replacing it, so that no command undoes another's work."""
    return locked(output, lambda: note(f"Waiting for another command that writes {output}."))


@o.with_reading_flags
def fit(
    data: o.Data,
    target: o.Targets,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FIT.pbnn", help="Where to save the fit.")
    ],
    effort: Annotated[
        float | None, Option(metavar="X", help="Scales the work of the default stack; 1 is usual.")
    ] = None,
    inference: Annotated[
        str | None, Option(metavar="NAME|FILE.toml", help=f"For one model: auto, {_METHODS}")
    ] = None,
    draws: o.Draws = None,
    chains: o.Chains = None,
    model: o.Model = None,
    hidden: o.Hidden = None,
    bins: o.Bins = None,
    likelihood: o.Likelihood = None,
    transform: o.Transform = None,
    order: o.Order = None,
    exposure: o.Exposure = None,
    trials: o.Trials = None,
    random_effect: o.RandomEffect = None,
    sample_weight: o.SampleWeight = None,
    y_std: o.YStd = None,
    censored: o.Censored = None,
    weight_kind: o.WeightKind = None,
    ignore: o.Ignore = None,
    seed: o.Seed = 0,
    text: o.Text = None,
    force: o.Force = False,
    *,
    reading: o.Reading,
) -> None:
    """Fit a table, and save the fit. Given no model or method, it stacks a few that it chooses.

    With no --model and no --likelihood, one model is chosen for the data, and --hidden, --bins and
    --transform change just that part. --draws and --chains with no --inference are those of NUTS.
    """
    destinations.check_fit(output, [data, model, inference], force)
    from pbnn._cli import tables

    rows = tables.training_table(
        data,
        target,
        reading,
        [*(text or ()), *_groups(random_effect, model)],
        ignore,
        sample_weight=sample_weight,
        y_std=y_std,
        censored=censored,
    )
    from pbnn._cli import choices

    wanted = choices.ModelOptions(
        model, hidden, bins, likelihood, transform, order, exposure, trials, random_effect or None
    )
    given: dict[str, Any] = rows.given | {"weight_kind": weight_kind or "auto", "seed": seed}
    work: Callable[[], pbnn.Posterior | pbnn.Stack]
    if wanted.is_open and inference is draws is chains is None:
        given["effort"] = 1.0 if effort is None else _checks.between("--effort", effort, 0.0, 1e6)
        given["random_effects"] = wanted.random_effects
        choices.explain_stack(rows, wanted)
        work = partial(pbnn.auto_fit, rows.X, rows.y, **wanted.columns, **given)
    elif effort is not None:
        raise pbnn.InputError(
            "--effort is for the default stack, so it cannot go with a model or a method. For one "
            "model, give --draws."
        )
    else:
        method = choices.method(inference, draws, chains)
        work = partial(
            pbnn.fit, choices.model(rows, wanted, [method]), rows.X, rows.y, method, **given
        )
    with _lock(output):
        _run_and_save(work, output, force)


def extend(
    fit: o.Fit,
    draws: Annotated[int, Option(metavar="N", help="How many more, for each chain.")],
    output: o.Replaced = None,
    force: o.Force = False,
) -> None:
    """Let the chains of a sampler's fit go on."""
    _checks.whole("--draws", draws)
    destinations.check_next_fit(fit, output, [], force)
    with _lock(output or fit):
        _run_and_save(lambda: pbnn.load(fit).extend(draws), output or fit, force, fit)


@o.with_reading_flags
def update(
    fit: o.Fit,
    data: o.Data,
    output: o.Replaced = None,
    sample_weight: o.SampleWeight = None,
    y_std: o.YStd = None,
    censored: o.Censored = None,
    weight_kind: o.WeightKind = None,
    seed: o.Seed = 0,
    force: Annotated[
        bool, Option("--force", help="Add rows that the fit already holds, and replace any output.")
    ] = False,
    *,
    reading: o.Reading,
) -> None:
    """Add newly measured rows to a fit. If that fails, the earlier fit is untouched."""
    destinations.check_next_fit(fit, output, [data], force)
    from pbnn._cli import tables
    from pbnn._workflow.schema import schema_of

    roles = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
    with _lock(output or fit):
        posterior = pbnn.load(fit)
        rows = tables.added_table(schema_of(posterior, for_update=True), data, reading, roles)
        given: dict[str, Any] = rows.given | {"weight_kind": weight_kind, "force": force}
        _run_and_save(
            lambda: posterior.update(rows.X, rows.y, seed=seed, **given), output or fit, force
        )


@o.with_reading_flags
def compare(
    data: o.Data,
    target: o.Targets,
    inference: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|FILE.toml",
            help=f"{_METHODS} May repeat; by default laplace, nuts and, with no random effect, "
            "dropout.",
        ),
    ] = None,
    folds: Annotated[int, Option(metavar="K", help="Each method is fitted this many times.")] = 5,
    group: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="Rows that share its value stay in one fold. It is no input, but may be a "
            "--random-effect too.",
        ),
    ] = None,
    draws: o.Draws = None,
    chains: o.Chains = None,
    model: o.Model = None,
    hidden: o.Hidden = None,
    bins: o.Bins = None,
    likelihood: o.Likelihood = None,
    transform: o.Transform = None,
    order: o.Order = None,
    exposure: o.Exposure = None,
    trials: o.Trials = None,
    random_effect: o.RandomEffect = None,
    sample_weight: o.SampleWeight = None,
    y_std: o.YStd = None,
    censored: o.Censored = None,
    weight_kind: o.WeightKind = None,
    ignore: o.Ignore = None,
    seed: o.Seed = 0,
    text: o.Text = None,
    *,
    reading: o.Reading,
) -> None:
    """Compare inference methods on one model, beside a constant and a linear model, by K folds."""
    from pbnn._cli import choices, tables
    from pbnn._data.names import match_names
    from pbnn._workflow.comparison import compare_by_folds

    roles = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
    text = [*(text or ()), *(effects := _groups(random_effect, model))]
    rows = tables.training_table(
        data, target, reading, text, ignore, group=[group] if group else None, **roles
    )
    groups = rows.given.pop("group", None)
    if groups is not None and max(match_names(effects, list(groups)), default=-1) >= 0:
        rows = rows._replace(X=rows.X.join(groups))
    usual = ["laplace", "nuts"] if effects else ["laplace", "dropout", "nuts"]
    methods = choices.methods(inference or usual, draws, chains)
    wanted = choices.ModelOptions(
        model, hidden, bins, likelihood, transform, order, exposure, trials, random_effect or None
    )
    chosen = choices.model(rows, wanted, methods.values())
    given: dict[str, Any] = rows.given | {"weight_kind": weight_kind or "auto"}
    scores, shortfall = compare_by_folds(
        chosen, rows.X, rows.y, methods, folds, _checks.seed(seed), groups, **given
    )
    table(scores)
    if shortfall:
        result(f"\n{shortfall}")
