"""The model and the method that a command's options describe."""

import csv
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

import pbnn
from pbnn import (
    BNN,
    MLP,
    Hurdle,
    Likelihood,
    Method,
    NegativeBinomial,
    Ordinal,
    _checks,
    read_method,
    read_model,
)
from pbnn._cli.output import note
from pbnn._cli.tables import TrainingTable
from pbnn._data.frames import is_plain_number
from pbnn._data.transforms import TRANSFORMS
from pbnn._errors import InputError, listing, suggestion
from pbnn._files import reading
from pbnn._settings import parse_toml
from pbnn._workflow.choosing import chosen_model

_FEW_VALUES = 10  # a numeric target with no more than this may be class codes


def _built_in(base: type) -> dict[str, Any]:
    """pbnn's public subclasses of `base`, by names such as "nuts", "gp" and "student-t"."""
    values = {name: getattr(pbnn, name) for name in pbnn.__all__}  # type: ignore[attr-defined]
    return {
        re.sub("(?<=[a-z])(?=[A-Z])", "-", name.removesuffix("Limit")).lower(): value
        for name, value in values.items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }


METHODS, LIKELIHOODS = _built_in(Method), _built_in(Likelihood)


def _method(name: str) -> Method:
    if name.lower() in METHODS:
        return METHODS[name.lower()]()
    if name.lower().endswith(".toml") or Path(name).is_file():
        return read_method(name)
    raise InputError(f"--inference {name!r} is no method or TOML file. {suggestion(name, METHODS)}")


def methods(names: Iterable[str], draws: int | None, chains: int | None) -> dict[str, Method]:
    """Options win over a file, in each method that has such a setting."""
    found: dict[str, Any] = {name: _method(name) for name in names}
    for setting, value in {"draws": draws, "chains": chains}.items():
        if value is None:
            continue
        changed = {setting: _checks.whole(f"--{setting}", value)}
        if not (takers := [name for name in found if hasattr(found[name], setting)]):
            raise InputError(
                f"--{setting} does not apply to {listing(found)}. It is for a sampler."
            )
        found |= {name: replace(found[name], **changed) for name in takers}
    return found


def method(name: str | None, draws: int | None, chains: int | None) -> Method | Literal["auto"]:
    """Numbers of draws or chains with no name are those of NUTS."""
    if (name or "auto").lower() == "auto" and draws is chains is None:
        return "auto"
    if name is not None and name.lower() == "auto":
        raise InputError(
            "--inference auto chooses the draws and chains itself. To set them, name a sampler, "
            "such as nuts."
        )
    return methods([name or "nuts"], draws, chains)[name or "nuts"]


class ModelOptions(NamedTuple):
    """The options that describe a model, as they were typed."""

    path: Path | None
    hidden: str | None
    bins: int | None
    likelihood: str | None
    transform: str | None
    order: str | None
    exposure: str | None
    trials: str | None
    random_effects: list[str] | None

    @property
    def columns(self) -> dict[str, Any]:
        """Those that are named for the likelihood to read."""
        named = {"exposure": self.exposure, "trials": self.trials}
        return {role: name for role, name in named.items() if name is not None}

    @property
    def is_open(self) -> bool:
        """Whether they leave all of the model to be chosen."""
        return all(
            one is None for one in self._replace(exposure=None, trials=None, random_effects=None)
        )


def _known(table: TrainingTable, transform: str | None = None) -> dict[str, Any]:
    known: dict[str, Any] = {name: table.given.get(name) for name in ("sample_weight", "censored")}
    known["additive_noise"] = transform == "none" or "y_std" in table.given
    return known | {"transformed": transform in TRANSFORMS}


def explain_stack(table: TrainingTable, options: ModelOptions) -> None:
    known = _known(table) | {"random_effects": options.random_effects}
    chosen, _ = chosen_model(table.X, table.y, [], **known, **options.columns)
    _explain(chosen, table, options)


def model(table: TrainingTable, options: ModelOptions, methods: Iterable[object]) -> BNN:
    """Options win over the file. With no file and no likelihood, the rows decide."""
    widths = None if options.hidden is None else _widths(options.hidden)
    is_automatic = options.path is options.likelihood is options.order is None and widths != []
    transform: Any = options.transform
    if transform is not None:
        transform = _checks.one_of("--transform", transform.lower(), (*TRANSFORMS, "none"))
    if is_automatic:
        known = _known(table, transform) | {"random_effects": options.random_effects}
        chosen, reasons = chosen_model(table.X, table.y, methods, **known, **options.columns)
    else:
        chosen = BNN() if options.path is None else read_model(options.path)
        chosen = replace(chosen, likelihood=_likelihood(chosen, table, options))
        chosen = replace(chosen, random_effects=options.random_effects or chosen.random_effects)
    if widths is not None:
        assert isinstance(chosen.network, MLP)
        chosen = replace(chosen, network=replace(chosen.network, hidden=widths))
    if options.bins is not None:
        assert isinstance(chosen.network, MLP)
        bins = _checks.whole("--bins", options.bins, 0)
        chosen = replace(chosen, network=replace(chosen.network, bins=bins))
    if (
        transform == "none"
        and _kind(chosen) == "hurdle"
        and chosen.likelihood.target_kind == "real"
    ):
        raise InputError("--transform none cannot keep a hurdle's amounts positive. Leave it out.")
    if transform is not None:
        chosen = replace(chosen, transform=None if transform == "none" else transform)
    why = f"The target {', and '.join(reasons)}. The model is {chosen!r}." if is_automatic else ""
    _explain(chosen, table, options, why)
    if chosen.random_effects:
        note(f"Each level of {listing(chosen.random_effects)} gets a random effect.")
    return chosen


def _explain(chosen: BNN, table: TrainingTable, options: ModelOptions, why: str = "") -> None:
    targets, kind = pd.DataFrame(table.y), _kind(chosen)
    is_class = chosen.likelihood.target_kind == "class"
    task = "Classification" if is_class else "Regression"
    note(f"{task} of {listing(targets.columns)}, with the {kind} likelihood.")
    if why:
        note(why)
    first = targets.iloc[:, 0].dropna()
    could_be_codes = (
        is_plain_number(first) and (first % 1 == 0).all() and 1 < first.nunique() <= _FEW_VALUES
    )
    if options.likelihood is None and not (is_class or options.columns) and could_be_codes:
        note(
            f"If its {first.nunique()} values are classes, give --likelihood categorical, "
            "or ordinal if they have an order."
        )


def _kind(chosen: BNN) -> str:
    return next(name for name, one in LIKELIHOODS.items() if isinstance(chosen.likelihood, one))


def _likelihood(chosen: BNN, table: TrainingTable, options: ModelOptions) -> Likelihood:
    if options.likelihood is not None:
        name = options.likelihood.lower().replace("studentt", "student-t")
        kind = _checks.one_of("--likelihood", name, LIKELIHOODS)
    elif options.order is not None:
        kind = "ordinal"
    elif _names_likelihood(options.path):
        kind = _kind(chosen)
    else:  # the rows decide only between classes and numbers
        guess = BNN.for_data(table.X, table.y, **options.columns)
        kind = _kind(guess if guess.likelihood.target_kind == "class" or options.columns else BNN())
    likelihood: Any = chosen.likelihood if kind == _kind(chosen) else LIKELIHOODS[kind]()
    if isinstance(likelihood, Hurdle) and list(options.columns) == ["exposure"]:
        counts = likelihood.positive or NegativeBinomial()
        if hasattr(counts, "exposure"):
            return Hurdle(replace(counts, exposure=options.exposure))
    for role, column in options.columns.items():
        if not hasattr(likelihood, role):
            takers = " or ".join(name for name, one in LIKELIHOODS.items() if hasattr(one, role))
            takers += ", or a hurdle of counts" * (role == "exposure")
            raise InputError(f"--{role} is for --likelihood {takers}, not {kind}.")
        likelihood = replace(likelihood, **{role: column})
    if options.order is None:
        return likelihood
    if not isinstance(likelihood, Ordinal):
        raise InputError(f"--order is for --likelihood ordinal, not {kind}.")
    return replace(likelihood, order=[level.strip() for level in next(csv.reader([options.order]))])


def _widths(text: str) -> list[int]:
    if text.strip() in ("", "0"):
        return []
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--hidden must be widths such as 50,50, not {text!r}.") from None


def _names_likelihood(path: Path | None) -> bool:
    if path is None:
        return False
    with reading(path) as file:
        return "likelihood" in parse_toml(file.read(), path)
