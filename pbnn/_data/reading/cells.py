"""Deciding what a column of cells holds: numbers, durations, dates, truth values or labels."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from itertools import repeat
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pbnn._data.names import label_text, spelling_key, tidy
from pbnn._data.reading import spellings
from pbnn._data.reading.spellings import DURATION, GAPS, NO_VALUE, parse_number
from pbnn._errors import InputError, counted, warn

_WITH_UNIT = re.compile(
    r"[+-]?\d[\d.,]*(?:(:\d\d) ?(?:[ap]m)?| ?([^\d\s.,]\S{0,9}))", re.IGNORECASE
)
_AS_LABELS = "fit with --text (read_table: text=; pandas: a categorical column)"


class TextColumn:
    """Cells as written. Each distinct text is parsed once, and a typed number never."""

    def __init__(
        self, name: str, cells: Any, rows: Any, unit: str = "row", missing: Sequence[Any] = ()
    ) -> None:
        self.name, self._rows, self._unit = name, rows, unit
        try:
            self._codes, distinct = pd.factorize(np.asarray(cells, dtype=object))
        except (TypeError, ValueError):
            raise InputError(f"Column {name!r} holds lists or arrays, not single values.") from None
        self._codes[self._codes < 0] = len(distinct)
        self._cells = np.append(distinct, "")
        if codes := {label_text(code).casefold() for code in missing}:
            self._cells[[label_text(cell).casefold() in codes for cell in self._cells]] = ""
        self._texts = [tidy(one) if type(one) is str else label_text(one) for one in self._cells]
        self._counts = np.bincount(self._codes, minlength=len(self._texts))
        self._present = ~np.fromiter(
            map(NO_VALUE.__contains__, map(str.casefold, self._texts)), bool
        )
        self._joined = "\n".join(self._texts)  # to search in one pass
        self.has_comma = "," in self._joined
        self._parsed: dict[str, np.ndarray] = {}

    def converted(self, kind: str, decimal: str | None, dayfirst: bool | None) -> pd.Series:
        if kind in ("number", "date"):
            return self.numbers(decimal) if kind == "number" else self.dates(dayfirst)
        return self.labels(True) if kind else _merged(self.interpret(decimal, dayfirst))

    def interpret(self, decimal: str | None = ".", dayfirst: bool | None = None) -> pd.Series:
        """The column as whatever most of it is. A few cells that disagree are an error."""
        if not self._present.any() and len({text.casefold() for text in self._texts} - GAPS) < 2:
            return self.numbers(".")
        if self._is_mostly(~np.isnan(self._under(self.decimal_mark or "."))):
            values, first = self.numbers(decimal), self._texts[self._present.argmax()]
            if not DURATION.fullmatch(first):
                return values
            self._refuse(
                np.abs(self._under(self.decimal_mark or ".")) >= pd.Timedelta.max.total_seconds(),
                f"is too long for a duration. Correct it, or {_AS_LABELS}",
            )
            return pd.to_timedelta(values, unit="s")
        if self._is_mostly(np.array([spellings.looks_like_date(text) for text in self._texts])):
            return self.dates(dayfirst)
        folded = (labels := self.labels()).str.casefold()
        if folded.dropna().isin(["true", "false"]).all():
            return folded.map({"true": True, "false": False}).astype("boolean")
        measures = [match[0] for text in self._texts if (match := _WITH_UNIT.fullmatch(text))]
        if len(measures) > max(4, 0.9 * self._present.sum()):
            warn(
                f"Column {self.name!r} is read as labels, since cells such as {measures[0]!r} have "
                f"a unit or are times. Write plain numbers or h:mm:ss, or {_AS_LABELS}."
            )
        return labels

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark under which more cells are numbers, if there is one."""
        if not self.has_comma and not re.search(r"\.[^.\n]*+\.", self._joined):
            # With no comma, one cell that cannot be grouped thousands settles it.
            pairs = zip(self._cells, self._texts, strict=True)
            values = ([_value(*pair, mark) for mark in ".,"] for pair in pairs if "." in pair[1])
            return "." if any(np.isnan(both).tolist() == [False, True] for both in values) else None
        point, comma = (self._counts[~np.isnan(self._under(mark))].sum() for mark in ".,")
        return None if point == comma else "." if point > comma else ","

    def numbers(self, decimal: str | None = ".") -> pd.Series:
        """The column as floats. `decimal` settles cells such as 1,234; None if nothing does."""
        values = self._under((mark := self.decimal_mark or decimal) or ".")
        if mark is None:
            reason = "may have a decimal point or comma. Give --decimal (read_table: decimal=)"
            other = self._under(",")
            self._refuse((values < other) | (values > other), reason)
        self._refuse(
            np.isnan(values), f"is not a number. Correct it, give --missing, or {_AS_LABELS}"
        )
        for sign, name in {"%": "per cent sign", ":": "colon"}.items():
            if sign in self._joined:
                has_it = np.array([sign in text for text in self._texts])
                self._refuse(~has_it & (np.abs(values) > 1), f"has no {name}, where others have")
        return pd.Series(values[self._codes], name=self.name)

    def dates(self, dayfirst: bool | None = None) -> pd.Series:
        times = spellings.parse_dates(self._texts, self.name, dayfirst)
        self._refuse(times.isna(), f"is not a date. Correct it, or {_AS_LABELS}")
        is_short = np.array([not re.search(r"\d{4}", text) for text in self._texts])
        reason = "has a year of two digits, whose century is unclear. Write all four"
        horizon = pd.Timestamp.now().year + (0 if times.min().year < 2000 else 15)
        self._refuse(is_short & (times.year > horizon), reason)
        return pd.Series(times[self._codes], name=self.name)

    def labels(self, verbatim: bool = False) -> pd.Series:
        """With `verbatim`, only an empty cell is a gap, and NA may be North America."""
        gaps = {""} if verbatim else GAPS - {"-", "–"} if "+" in self._texts else GAPS
        texts = np.array(
            [None if text.casefold() in gaps else text for text in self._texts], object
        )
        return pd.Series(texts[self._codes], name=self.name, dtype=object)

    def _under(self, mark: str) -> np.ndarray:
        if mark not in self._parsed:
            values = map(_value, self._cells, self._texts, repeat(mark))
            self._parsed[mark] = np.fromiter(values, float)
        return self._parsed[mark]

    def _is_mostly(self, fits: np.ndarray) -> bool:
        """Codes such as 1, 2 and 3+ are labels; measurements with a slip among them are not."""
        good, bad = self._counts[fits].sum(), self._counts[self._present & ~fits].sum()
        has_fractions = (np.abs(np.modf(self._under(self.decimal_mark or "."))[0]) > 0).any()
        return good > bad and (fits.sum() > 10 or bad == 1 or has_fractions or 20 * bad <= good)

    def _refuse(self, wrong: np.ndarray, reason: str) -> None:
        if len(places := np.flatnonzero((wrong & self._present)[self._codes])):
            row, text = self._rows[places[0]], self._texts[self._codes[places[0]]]
            raise InputError(
                f"Column {self.name!r}, {self._unit} {row}: {text[:60]!r} {reason}."
                + f" The same goes for {counted(len(places) - 1, 'more cell')}." * (len(places) > 1)
            )


def _value(cell: Any, text: str, mark: str) -> float:
    if type(cell) is not str and isinstance(cell, Real | Decimal) and type(cell) is not bool:
        return float(cell)
    try:  # `float` reads most cells, ten times faster than the pattern
        return float(text) if mark == "." and "_" not in text else parse_number(text, mark)
    except ValueError:
        return parse_number(text, mark)


def _merged(column: pd.Series) -> pd.Series:
    """Give labels that differ only in letter case or a full stop their commonest spelling."""
    if column.dtype != object:
        return column
    counts = column.value_counts(sort=False).sort_values(ascending=False, kind="stable")
    commonest: dict[str, str] = {}
    respelt = {label: commonest.setdefault(spelling_key(label), label) for label in counts.index}
    if changed := [label for label, spelling in respelt.items() if label != spelling]:
        warn(
            f"Column {column.name!r}: {counted(counts[changed].sum(), 'label')} differed from "
            f"others only in case or a stop, and {changed[0]!r} is read as "
            f"{respelt[changed[0]]!r}. To keep them apart, {_AS_LABELS}."
        )
    return column.map(respelt).astype(object) if changed else column


def settled(column: pd.Series, kind: str, missing: Sequence[str]) -> pd.Series:
    """Without its codes for gaps, and of the type that pandas would give it."""
    if missing and column.dtype.kind != "b":
        codes = pd.Series([parse_number(one, ".") for one in missing])
        if column.dtype.kind == "M":
            codes = pd.Series(spellings.parse_dates(missing, str(column.name), None))
            codes = codes.dt.tz_localize(column.dt.tz)
        codes = codes.astype(column.dtype) if column.dtype.kind == "f" else codes
        column = column.mask(column.isin([*missing, *codes]))
    if kind == "category":
        return column.astype("category")
    if column.dtype.kind == "f" and ((column.abs() < 2**53) & (column % 1 == 0)).all():
        return column.astype("int64")
    is_truth = column.dtype.kind == "b" and column.notna().all()
    return column.astype(bool) if is_truth else column.infer_objects()
