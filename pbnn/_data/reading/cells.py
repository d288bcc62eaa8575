"""Deciding what a column of cells holds: numbers, durations, dates, truth values or labels."""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress, repeat
from typing import Any, Self

import numpy as np
import pandas as pd

from pbnn._data.names import label_text, spelling_key, tidy
from pbnn._data.reading import compact_dates, spellings, units
from pbnn._data.reading.affixes import MAX_CODES, Affixes
from pbnn._data.reading.spellings import DURATION, GAPS, NO_VALUE, cell_number, parse_number
from pbnn._errors import InputError, counted, warn
from pbnn._findings import Finding, report

_AS_LABELS = "fit with --text (read_table: text=; pandas: a categorical column)"
_GENOTYPE = re.compile(r"(?:([A-Za-z])(?i:\1))+")  # AA, Aa and aa, where the case is the meaning
ZONED_TIME = re.compile(r"[:T][\d.,]+(?: ?[ap]m)? ?(?:z|utc|gmt|[+-]\d\d:?\d\d)\b", re.IGNORECASE)
_POINTS = re.compile(r"\.[^.\n]*+\.")  # two in one cell
_PAIR = re.compile(r"\d+:\d+")  # hours and minutes, minutes and seconds, or a ratio


class TextColumn:
    """Cells as written. Each distinct text is parsed once, and a typed number never.

    Errors call a row `noun` and its entry in `rows`, and add that entry's sentence in `advice`.
    """

    _ALSO = "The same goes for {}."

    def __init__(
        self,
        name: str,
        cells: Any,
        rows: Any,
        noun: str = "row",
        missing: Sequence[Any] = (),
        advice: Mapping[int, str] | None = None,
    ) -> None:
        self.name, self._rows, self._noun, self._advice = name, rows, noun, advice or {}
        try:
            self._codes, distinct = pd.factorize(np.asarray(cells, dtype=object))
        except (TypeError, ValueError):
            raise InputError(f"Column {name!r} holds lists or arrays, not single values.") from None
        self._codes[self._codes < 0] = len(distinct)
        self._cells = np.append(distinct, "")
        if codes := {label_text(code).casefold() for code in missing}:
            self._cells[[label_text(cell).casefold() in codes for cell in self._cells]] = ""
        self._texts = _tidied(self._cells.tolist())
        self._counts = np.bincount(self._codes, minlength=len(self._texts))
        self._joined = "\n".join(self._texts)  # to search in one pass
        is_folded = self._joined == self._joined.casefold()
        folded = self._texts if is_folded else map(str.casefold, self._texts)
        self._present = ~np.fromiter(map(NO_VALUE.__contains__, folded), bool, len(self._texts))
        self.has_comma = "," in self._joined
        self._parsed: dict[str, np.ndarray] = {}
        self._floats: dict[str, np.ndarray | None] = {}

    def converted(self, kind: str, decimal: str | None, dayfirst: bool | None) -> pd.Series:
        if kind in ("number", "date"):
            return self.numbers(decimal) if kind == "number" else self.dates(dayfirst)
        return self.labels(True) if kind else _merged(self.interpret(decimal, dayfirst))

    def interpret(self, decimal: str | None = ".", dayfirst: bool | None = None) -> pd.Series:
        """The column as whatever most of it is. A few cells that disagree are an error."""
        if not self._present.any() and len({text.casefold() for text in self._texts} - GAPS) < 2:
            return self.numbers(".")
        present = list(compress(self._texts, self._present))
        if compact_dates.are_dates(present, self.name):
            return self.dates(dayfirst)
        if present and all(map(_PAIR.fullmatch, present)) and _are_ratios(present, self._counts):
            return self.labels()
        bare = self._bare if self._affixes.are_on_values(self._bare._values) else self
        is_number = ~np.isnan(bare._values)
        if bare._is_mostly(is_number | bare._is_pair):
            return self._measurements(decimal)
        if self._is_mostly(np.array([spellings.looks_like_date(text) for text in bare._texts])):
            return self.dates(dayfirst)
        folded = (labels := self.labels()).str.casefold()
        if folded.dropna().isin(["true", "false"]).all():
            return folded.map({"true": True, "false": False}).astype("boolean")
        return labels

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark under which more cells are numbers, if there is one."""
        mark = "," if self.has_comma else "."
        # Where the other mark cannot win, one cell that cannot be grouped thousands settles it.
        if self._plain(mark) is not None or not (self.has_comma or _POINTS.search(self._joined)):
            return None if self._first_only_under(mark) is None else mark
        point, comma = (self._counts[~np.isnan(self._under(mark))].sum() for mark in ".,")
        return None if point == comma else "." if point > comma else ","

    def _first_only_under(self, mark: str) -> int | None:
        """The first text that is a number under this mark, and not under the other."""
        marks = mark, ".,".replace(mark, "")
        for at, text in enumerate(self._texts if mark in self._joined else ()):
            if mark in text:
                own, other = (cell_number(self._cells[at], text, one) for one in marks)
                if math.isnan(other) and not math.isnan(own):
                    return at
        return None

    @property
    def unit(self) -> str:
        """That of the column's numbers, if they have one."""
        return self._affixes.unit

    @property
    def digit_format(self) -> str | None:
        """Of dates that are written as whole numbers."""
        return compact_dates.digit_format(self._texts[self._present.argmax()])

    def numbers(self, decimal: str | None = ".") -> pd.Series:
        """The column as floats. `decimal` settles cells such as 1,234; None if nothing does."""
        bare, affixes = self._bare, self._affixes
        values = bare._under((mark := bare.decimal_mark or decimal) or ".")
        if mark is None:
            reason = "may have a decimal point or comma. Give --decimal (read_table: decimal=)"
            other = bare._under(",")
            self._refuse((values < other) | (values > other), reason)
        is_unclear = self._is_pair & (np.isnan(values) | self._has_seconds)
        reason = f"may be hours and minutes, or minutes and seconds. Write h:mm:ss, or {_AS_LABELS}"
        self._refuse(is_unclear, reason)
        reason = f"is not a number. Correct it, give --missing, or {_AS_LABELS}"
        self._refuse(np.isnan(values) | affixes.is_slip(values), reason)
        reason = f"is not in {self.unit!r}, as other cells are. Use one unit, or {_AS_LABELS}"
        self._refuse(affixes.has_other_unit, reason)
        for sign, name in {"%": "per cent sign", ":": "colon"}.items():
            if sign in bare._joined:
                has_it = np.array([sign in text for text in bare._texts])
                self._refuse(~has_it & (np.abs(values) > 1), f"has no {name}, where others have")
        self._warn_of_marks()
        return pd.Series(values[self._codes], name=self.name)

    def dates(self, dayfirst: bool | None = None) -> pd.Series:
        times = spellings.parse_dates(self._date_texts, self.name, dayfirst)
        self._refuse(times.isna(), f"is not a date. Correct it, or {_AS_LABELS}")
        is_short = np.array([not re.search(r"\d{4}", text) for text in self._texts])
        reason = "has a year of two digits, whose century is unclear. Write all four"
        horizon = pd.Timestamp.now().year + (0 if times.min().year < 2000 else 15)
        self._refuse(is_short & (times.year > horizon), reason)
        self._warn_of_marks()
        return pd.Series(times[self._codes], name=self.name)

    @cached_property
    def _date_texts(self) -> list[str]:
        return [compact_dates.spelt_out(text) for text in self._bare._texts]

    @property
    def zone(self) -> str:
        """That which `dates` are in, if any cell gives its own."""
        return "UTC" if ZONED_TIME.search(self._joined) else ""

    def labels(self, verbatim: bool = False) -> pd.Series:
        """With `verbatim`, only an empty cell is a gap, and NA may be North America."""
        gaps = {""} if verbatim else GAPS - {"-", "–"} if "+" in self._texts else GAPS
        texts = np.array(
            [None if text.casefold() in gaps else text for text in self._texts], object
        )
        return pd.Series(texts[self._codes], name=self.name, dtype=object)

    def _measurements(self, decimal: str | None) -> pd.Series:
        """Numbers or durations, of which nothing is known but what the cells say."""
        values, bare = self.numbers(decimal), self._bare
        if self.unit and not units.is_currency(self.unit):
            has_unit = self._affixes.has_unit
            reason = f"Write the unit in every cell or in none, or {_AS_LABELS}"
            is_bare = ~has_unit & (np.abs(bare._values) > 0)
            if self._counts[is_bare].sum() > self._counts[has_unit].sum():
                self._refuse(has_unit, f"is not a number as the others are. {reason}")
            self._refuse(is_bare, f"has no unit, where others have. {reason}")
        if not DURATION.fullmatch(bare._texts[self._present.argmax()]):
            return values
        is_too_long = np.abs(bare._values) >= pd.Timedelta.max.total_seconds()
        self._refuse(is_too_long, f"is too long for a duration. Correct it, or {_AS_LABELS}")
        if self._is_pair.any():
            warn(
                f"Column {self.name!r}: times such as {self._texts[self._is_pair.argmax()]!r} are "
                "read as hours and minutes. Write minutes and seconds as 0:mm:ss."
            )
        return pd.to_timedelta(values, unit="s")

    @cached_property
    def _affixes(self) -> Affixes:
        return Affixes(
            self._texts, self._joined, self._counts, self._present & np.isnan(self._values)
        )

    @property
    def _bare(self) -> Self:
        """The column without its units and marks, and with its times as h:mm:ss."""
        return self._stripped or self  # kept on itself, it would wait for the garbage collector

    @cached_property
    def _stripped(self) -> Self | None:
        if not (changes := self._affixes.bare_texts):
            return None
        bare = copy.copy(self)
        bare._cells, bare._texts = self._cells.copy(), self._texts.copy()
        bare._parsed, bare._floats = {}, {}
        for at, text in changes.items():
            bare._cells[at] = bare._texts[at] = text
        bare._joined = "\n".join(bare._texts)
        del bare.decimal_mark  # which the figures now have a say in
        return bare

    @cached_property
    def _is_pair(self) -> np.ndarray:
        if ":" not in self._joined:
            return np.zeros(len(self._texts), bool)
        return np.array([bool(_PAIR.fullmatch(text)) for text in self._texts])

    @property
    def _has_seconds(self) -> bool:
        return bool(self._is_pair.any() and re.search(r":\d\d[:.]\d", self._joined))

    @property
    def _values(self) -> np.ndarray:
        return self._under(self.decimal_mark or ".")

    def _plain(self, mark: str) -> np.ndarray | None:
        """The values, if `float` reads every cell under this mark, as it does in most columns."""
        if mark not in self._floats:
            self._floats[mark], cells = None, self._cells
            if "_" in self._joined or (mark == "," and "." in self._joined):
                return None
            if mark == ",":
                cells = np.array(self._joined.replace(",", ".").split("\n"), object)
            if set(map(type, self._cells.tolist())) <= {str, float, int}:
                with suppress(ValueError, OverflowError):
                    self._floats[mark] = np.where(self._present, cells, np.nan).astype(float)
        return self._floats[mark]

    def _under(self, mark: str) -> np.ndarray:
        if (plain := self._plain(mark)) is not None:
            return plain
        if mark not in self._parsed:
            values = map(cell_number, self._cells, self._texts, repeat(mark))
            self._parsed[mark] = np.fromiter(values, float)
        return self._parsed[mark]

    def _is_mostly(self, fits: np.ndarray) -> bool:
        """Codes such as 1, 2 and 3+ are labels; measurements with a slip among them are not."""
        good, bad = self._counts[fits].sum(), self._counts[self._present & ~fits].sum()
        has_fractions = (np.abs(np.modf(self._values)[0]) > 0).any()
        is_varied = fits.sum() > MAX_CODES or has_fractions
        return good > bad and (is_varied or bad == 1 or 20 * bad <= good)

    def _warn_of_marks(self) -> None:
        if (is_marked := self._affixes.is_marked).any():
            topic = f"Column {self.name!r}: a footnote's mark"
            start = f"{topic}, as in {self._texts[is_marked.argmax()]!r}, is left off"
            cells = int(is_marked[self._own_codes].sum())
            report(Finding(topic, cells, lambda found: f"{start} {counted(found.count, 'cell')}."))

    @property
    def _own_codes(self) -> np.ndarray:
        return self._codes

    def _refuse(self, wrong: np.ndarray, reason: str) -> None:
        if not len(places := np.flatnonzero((wrong & self._present)[self._codes])):
            return
        row, text = self._rows[places[0]], self._texts[self._codes[places[0]]]
        sentences = [f"Column {self.name!r}, {self._noun} {row}: {text[:60]!r} {reason}."]
        if len(places) > 1:
            sentences.append(self._ALSO.format(counted(len(places) - 1, "more cell")))
        if row in self._advice:
            sentences.append(self._advice[row])
        raise InputError(" ".join(sentences))


def _tidied(cells: list[Any]) -> list[str]:
    """One look at all the cells shows whether any needs tidying, as few do."""
    if set(map(type, cells)) == {str} and re.fullmatch("[!-~]*", "".join(cells)):
        return cells
    return [tidy(cell) if type(cell) is str else label_text(cell) for cell in cells]


def _are_ratios(pairs: list[str], counts: np.ndarray) -> bool:
    """Mixtures such as 70:30, or dilutions such as 1:20, that recur as labels do."""
    are_times = all(map(spellings.as_duration, pairs))
    are_dilutions = all(pair.startswith("1:") for pair in pairs)
    recur = len(pairs) <= counts.sum() / 2
    have_seconds = all(re.search(r":[0-5]\d$", pair) for pair in pairs)
    return not have_seconds or (recur and (are_dilutions or not are_times))


def _merged(column: pd.Series) -> pd.Series:
    """Give labels that differ only in letter case or a full stop their commonest spelling."""
    if column.dtype != object:
        return column
    counts = column.value_counts(sort=False).sort_values(ascending=False, kind="stable")
    if all(map(_GENOTYPE.fullmatch, counts.index)):
        return column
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
    if column.dtype.kind == "f":
        values = column.to_numpy(float, na_value=np.nan)
        if ((np.abs(values) < 2**53) & (values == np.floor(values))).all():
            return column.astype("int64")
    if column.dtype.kind in "biu" and column.notna().all():
        return column.astype(column.dtype.type)
    return column.infer_objects()
