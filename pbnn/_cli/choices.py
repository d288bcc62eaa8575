"""The model and the method that a command's options describe."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from pbnn import _checks
from pbnn._cli.output import note
from pbnn._data.frames import is_plain_number
from pbnn._errors import InputError, listing, suggestion
from pbnn._files import reading
from pbnn._settings import parse_toml
from pbnn.inference.built_in import METHODS, read_method
from pbnn.inference.method import Method
from pbnn.models import BNN, MLP, read_model
from pbnn.models.likelihoods.built_in import LIKELIHOODS

_FEW_VALUES = 10  # a numeric target with no more than this may be class codes


def method(name: str) -> Method:
    if name.lower() in METHODS:
        return METHODS[name.lower()]()
    if name.lower().endswith(".toml") or Path(name).is_file():
        return read_method(name)
    raise InputError(f"--inference {name!r} is no method or TOML file. {suggestion(name, METHODS)}")


def model(
    y: pd.DataFrame | pd.Series, path: Path | None, hidden: str | None, likelihood: str | None
) -> BNN:
    """Options win over the file, and the file over what the target's type suggests."""
    chosen, targets = BNN() if path is None else read_model(path), pd.DataFrame(y)
    if hidden is not None:
        assert isinstance(chosen.network, MLP)
        chosen = replace(chosen, network=replace(chosen.network, hidden=_widths(hidden)))
    if likelihood is not None:
        kind = _checks.one_of(
            "--likelihood", likelihood.lower().replace("studentt", "student-t"), LIKELIHOODS
        )
    elif _names_likelihood(path):
        kind = next(name for name, one in LIKELIHOODS.items() if isinstance(chosen.likelihood, one))
    else:
        kind = _suggested(targets)
    if not isinstance(chosen.likelihood, LIKELIHOODS[kind]):
        chosen = replace(chosen, likelihood=LIKELIHOODS[kind]())

    is_class = chosen.likelihood.target_kind == "class"
    task = "Classification" if is_class else "Regression"
    note(f"{task} of {listing(targets.columns)}, with the {kind} likelihood.")
    first = targets.iloc[:, 0].dropna()
    could_be_codes = (
        is_plain_number(first) and (first % 1 == 0).all() and 1 < first.nunique() <= _FEW_VALUES
    )
    if likelihood is None and kind == "gaussian" and could_be_codes:
        note(f"If its {first.nunique()} values are classes, give --likelihood categorical.")
    return chosen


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


def _suggested(targets: pd.DataFrame) -> str:
    for name, column in targets.items():
        if column.dtype.kind == "M":
            raise InputError(f"The target {name!r} holds dates. Predict a number of days instead.")
    first = targets.iloc[:, 0]
    if is_plain_number(first):
        return "gaussian"
    return "bernoulli" if first.nunique() == 2 else "categorical"
