"""Deciding what a column of text holds: numbers, dates, truth values or labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pbnn._data.dates import looks_like_date, parse_dates
from pbnn._data.names import label_text, spelling_key
from pbnn._data.numbers import parse_number
from pbnn._errors import InputError, counted, warn

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "nat", "null", "<na>", "#n/a", "#na", "?", "\\n"}
    | {"#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "(blank)"}
)
_DASHES = frozenset({"-", "--", "---", "–", "—", ".", ".."})
# Gaps among numbers or dates, but fair labels among words.
_MISSING_VALUE = _MISSING | _DASHES | {"none", "nil", "missing", "unknown", "nd", "n/d"}


def is_value(text: str) -> bool:
    """Whether tidied text is a number or a date, as opposed to a word."""
    return looks_like_date(text) or any(not np.isnan(parse_number(text, mark)) for mark in ".,")


def spells_a_gap(label: Any) -> bool:
    return label_text(label).casefold() in _MISSING | _DASHES


class TextColumn:
    """A column of cells as written. Each distinct text is parsed once."""

    def __init__(self, name: str, cells: Any, rows: Sequence[Any], unit: str = "row") -> None:
        self.name, self._rows, self._unit = name, rows, unit
        try:
            codes, distinct = pd.factorize(np.asarray(cells, dtype=object))
        except (TypeError, ValueError):
            raise InputError(f"Column {name!r} holds lists or arrays, not single values.") from None
        self._texts = [label_text(cell) for cell in distinct] + [""]
        self._codes = np.where(codes < 0, len(distinct), codes)
        self._counts = np.bincount(self._codes, minlength=len(self._texts))
        self._present = np.array([text.casefold() not in _MISSING_VALUE for text in self._texts])
        self._parsed: dict[str, np.ndarray] = {}

    @property
    def written(self) -> np.ndarray:
        """Every cell's text, even one that spells a gap."""
        return np.array(self._texts, dtype=object)[self._codes]

    def interpret(self, decimal: str | None = ".", dayfirst: bool | None = None) -> pd.Series:
        """The column as whatever most of it is. A few cells that disagree are an error."""
        if not self._present.any() and len(set(self._texts) - _MISSING) < 2:
            return self.numbers(".")
        if self._is_mostly(~np.isnan(self._under(self.decimal_mark or "."))):
            return self.numbers(decimal)
        if self._is_mostly(np.array([looks_like_date(text) for text in self._texts])):
            return self.dates(dayfirst)
        labels = self.labels()
        folded = labels.str.casefold()
        if folded.dropna().isin(["true", "false"]).all():
            return folded.map({"true": True, "false": False}).astype("boolean")
        return labels

    @cached_property
    def has_comma(self) -> bool:
        return any("," in text for text in self._texts)

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark under which more cells are numbers, if there is one."""
        if not self.has_comma and not any(text.count(".") > 1 for text in self._texts):
            # With no comma, one cell that cannot be grouped thousands settles it.
            return "." if any(_proves_point(text) for text in self._texts) else None
        point, comma = (self._counts[~np.isnan(self._under(mark))].sum() for mark in ".,")
        return None if point == comma else "." if point > comma else ","

    def numbers(self, decimal: str | None = ".") -> pd.Series:
        """The column as floats. `decimal` settles cells such as 1,234; None if nothing does."""
        mark = self.decimal_mark or decimal
        if mark is None:
            differs = np.abs(self._under(".") - self._under(",")) > 0
            if differs.any():
                self._refuse(
                    differs,
                    "can be read with a decimal point or a decimal comma. "
                    "Give --decimal . or --decimal , (read_table: decimal=)",
                )
        values = self._under(mark or ".")
        self._require(~np.isnan(values), "number")
        is_percent = np.array(["%" in text for text in self._texts])
        if is_percent.any() and (plain := ~is_percent & (np.abs(values) > 1)).any():
            self._refuse(plain, "has no per cent sign, where other cells have one")
        return pd.Series(values[self._codes], name=self.name)

    def dates(self, dayfirst: bool | None = None) -> pd.Series:
        times = parse_dates(self._texts, self.name, dayfirst)
        self._require(times.notna(), "date")
        return pd.Series(times[self._codes], name=self.name)

    def labels(self, verbatim: bool = False) -> pd.Series:
        """With `verbatim`, only an empty cell is a gap, and NA may be North America."""
        is_sign = "+" in self._texts  # then "-" is a grade or a test result
        gaps = {""} if verbatim else _MISSING if is_sign else _MISSING | _DASHES
        texts = [None if text.casefold() in gaps else text for text in self._texts]
        return pd.Series(np.array(texts, dtype=object)[self._codes], name=self.name, dtype=object)

    def _under(self, decimal: str) -> np.ndarray:
        if decimal not in self._parsed:
            parse = _parse_with_point if decimal == "." else lambda text: parse_number(text, ",")
            self._parsed[decimal] = np.array([parse(text) for text in self._texts])
        return self._parsed[decimal]

    def _is_mostly(self, fits: np.ndarray) -> bool:
        """Codes such as 1, 2 and 3+ are labels; measurements with a slip among them are not."""
        good, bad = self._counts[fits].sum(), self._counts[self._present & ~fits].sum()
        has_fractions = (np.abs(np.modf(self._under(self.decimal_mark or "."))[0]) > 0).any()
        is_varied = fits.sum() > 10 or bad == 1 or has_fractions
        return bool(good > bad and (is_varied or 20 * bad <= good))

    def _require(self, fits: np.ndarray, kind: str) -> None:
        wrong = self._present & ~fits
        if wrong.any():
            self._refuse(
                wrong,
                f"is not a {kind}. Correct it, or if the column is an input of labels, fit with "
                "--text (read_table: text=; pandas: a categorical column)",
            )

    def _refuse(self, wrong: np.ndarray, reason: str) -> NoReturn:
        places = np.flatnonzero(wrong[self._codes])
        text = self._texts[self._codes[places[0]]]
        others = f" The same goes for {counted(len(places) - 1, 'more cell')}."
        raise InputError(
            f"Column {self.name!r}, {self._unit} {self._rows[places[0]]}: {text[:60]!r} {reason}."
            + (others if len(places) > 1 else "")
        )


def _parse_with_point(text: str) -> float:
    if "_" not in text:
        try:
            return float(text)  # most cells, and ten times faster than the pattern
        except ValueError:
            pass
    return parse_number(text, ".")


def _proves_point(text: str) -> bool:
    return np.isnan(parse_number(text, ",")) and not np.isnan(parse_number(text, "."))


def merge_spellings(labels: pd.Series) -> pd.Series:
    """Give labels that differ only in letter case or a full stop their commonest spelling."""
    counts = labels.value_counts(sort=False).sort_values(ascending=False, kind="stable")
    commonest: dict[str, str] = {}
    respelt = {label: commonest.setdefault(spelling_key(label), label) for label in counts.index}
    changed = [label for label, spelling in respelt.items() if label != spelling]
    if not changed:
        return labels
    warn(
        f"Column {labels.name!r}: {counted(counts[changed].sum(), 'label')} differed from others "
        f"only in case or a stop, and {changed[0]!r} is read as {respelt[changed[0]]!r}. "
        "To keep them apart, give --text (read_table: text=)."
    )
    return labels.map(respelt).astype(object)
