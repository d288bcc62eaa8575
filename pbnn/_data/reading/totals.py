"""Lines that sum up other rows. A word proposes one, and only its numbers can confirm it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

from pbnn._data.names import label_text
from pbnn._data.reading.lines import Ends, Formula, Line, kind_of
from pbnn._data.reading.pattern import Pattern
from pbnn._data.reading.sums import ALL_ABOVE, SINCE_SUMMARY, Above, Numbers
from pbnn._errors import warn
from pbnn._findings import Finding, report

TOTAL = "a summary of other rows"

_WORDS = {
    "sum": r"(?:sub-?)?total(?:s|e|es)?|totaux|totaal|sums?|summ?a|somme|\w*summe|\w*gesamt\w*"
    r"|σ|合計|合计|итого",
    "mean": r"means?|averages?|avg|mittel(?:wert)?|durchschnitt|moyenne|promedio|ø",
    "all": r"all|overall|combined",
    "median": r"median",
    "min": r"min(?:imum)?",
    "max": r"max(?:imum)?",
    "count": r"count|n",
    "spread": r"sd|std|std?ev\w*|st\.? dev|standard (?:deviation|error)|sem?|var(?:iance)?",
}
_STATISTIC = re.compile("|".join(f"(?P<{name}>{words})" for name, words in _WORDS.items()))
_IN_A_LABEL = re.compile(rf"\b(?:{_STATISTIC.pattern})\b")
_PLAIN_NAME = re.compile(r"\D{0,30}")
_CLEAR = ("sum", "mean")  # words that are hardly ever a label, as Max and N often are
_UNLABELLED = "unlabelled"
_EDGE_LINES = 12  # at each end of the table, where a line may sum up all of it
_MAX_FAILURES = 3  # of one label, after which it is taken for that of real rows
_MAX_NAMES = 12  # likewise, of the labels that share a word, such as Total Paris and Total Lyon
_MANY_ROWS = 5  # whose sum no row equals by chance
_LABEL_COLUMNS = 4  # from the left, in which the word is looked for
_MAX_LABELS = 5_000  # of a column. With more, it holds names, and only plain ones are searched


class Proposal(NamedTuple):
    """A line that may sum others up: its label, and the statistic that the label names."""

    label: str
    statistic: str  # a key of _WORDS, or _UNLABELLED

    @property
    def may_be_name(self) -> bool:
        return self.statistic != _UNLABELLED and not _STATISTIC.fullmatch(self.label.casefold())


def find(
    body: Sequence[Line], pattern: Pattern, ends: Ends, above: Above, below: Sequence[Line]
) -> dict[int, str]:
    """The positions of such lines, among lines that are otherwise all rows.

    In a long file, a total's rows may reach into the batches `above`, or the next one `below`.
    """
    if len(body) < (2 if ends.top else 1) or not pattern.measured:
        return {}
    if not (proposed := _proposals(body, pattern, ends)) and not ends.foot:
        return {}
    later = {len(body) + at: one for at, one in _proposals(below, pattern, ends).items()}
    while True:
        audit = _Audit([*body, *below], pattern, ends, above, proposed | later)
        if not (names := audit.try_all(proposed)):
            break
        for at in names:
            del (proposed if at < len(body) else later)[at]
    found = audit.confirmed()
    repeats, last = Counter(proposed.values()), len(body) - 1
    left = {at: one for at, one in proposed.items() if at not in found and repeats[one] == 1}
    if ends.foot and (one := left.pop(last, None)) and one.statistic in _CLEAR:
        warn(
            f"Line {body[-1][0]} is read as a row: it is called {one.label!r}, but its numbers "
            "do not sum up the others."
        )
    if ends != Ends():
        edges = ends.edges(len(body), _EDGE_LINES)
        for at, one in left.items():
            may_be_sum = one.statistic == "sum" or (one.statistic == _UNLABELLED and at in edges)
            is_mean = one.statistic in ("mean", "all") and at in edges
            if is_mean or (may_be_sum and audit.numbers.stands_out(at)):
                _report_unchecked(body[at][0])
    return dict.fromkeys(found, TOTAL)


def _report_unchecked(line: int) -> None:
    topic = "In a file this long, a total is not known if its rows are scattered or far below it."

    def message(found: Finding) -> str:
        subject = f"Lines {found.listing(5)} are" if found.count > 1 else f"Line {line} is"
        return f"{subject} read as data, but may sum up other rows. {topic}"

    report(Finding(topic, 1, message, {line: None}))


def _proposals(body: Sequence[Line], pattern: Pattern, ends: Ends) -> dict[int, Proposal]:
    """By position, the lines whose label names a statistic, or is lacking."""
    first, *others = pattern.used[:_LABEL_COLUMNS]
    found: dict[int, Proposal] = {}
    for column in [*(at for at in reversed(others) if pattern.kinds[at] == "word"), first]:
        cells = [cells[column] if column < len(cells) else "" for _, cells in body]
        texts = {cell for cell in set(cells) if type(cell) is str}
        if len(texts) > _MAX_LABELS:
            texts = set(filter(_PLAIN_NAME.fullmatch, texts))
        named = {text: statistic for text in texts if (statistic := _statistic(text))}
        for at, cell in enumerate(cells if named else ()):
            if cell in named and (named[cell] != _UNLABELLED or at not in found):
                found[at] = Proposal(label_text(cell), named[cell])
    # At the foot, the word may stand in any column.
    for at in range(len(body))[-_EDGE_LINES:] if ends.foot else ():
        for text in pattern.texts(body[at][1]):
            is_unlabelled = at not in found or found[at].statistic == _UNLABELLED
            if is_unlabelled and kind_of(text) == "word" and (statistic := _statistic(text)):
                found[at] = Proposal(text, statistic)
    return dict(sorted(found.items()))


def _statistic(label: str) -> str | None:
    if not label.strip():
        return _UNLABELLED
    names = [match.lastgroup for match in _IN_A_LABEL.finditer(label[:60].casefold())]
    return next((name for name in _WORDS if name in names), None) if names else None


class _Audit:
    """Checks each proposed line against the groups of rows that it could sum up."""

    def __init__(
        self,
        body: Sequence[Line],
        pattern: Pattern,
        ends: Ends,
        above: Above,
        proposed: dict[int, Proposal],
    ) -> None:
        self._body, self._pattern, self._proposed = body, pattern, proposed
        self.numbers, self._ends = Numbers(body, pattern, above), ends
        self._above = [] if ends.top else [ALL_ABOVE]
        self._repeats = Counter(proposal.label for proposal in proposed.values())
        self._found: set[int] = set()
        self._certain: set[int] = set()  # those that match in too many terms for chance
        self._cuts = [-1]  # the lines found so far, in order, each of which ends a group

    def try_all(self, asked: dict[int, Proposal]) -> set[int]:
        """It stops if a word turns out to be part of many rows' names, and returns those rows."""
        passes, failures, by_word = Counter[str](), Counter[str](), Counter[tuple[str, bool]]()
        for at, proposal in asked.items():
            if failures[proposal.label] >= passes[proposal.label] + _MAX_FAILURES:
                continue
            if self._is_summary(at, proposal):
                self._found.add(at)
                self._cuts.append(at)
                passes[proposal.label] += 1
            else:
                failures[proposal.label] += 1
            if proposal.may_be_name:
                by_word[proposal.statistic, at in self._found] += 1
                failed, passed = (by_word[proposal.statistic, one] for one in (False, True))
                if failed >= max(_MAX_NAMES, passed) and (names := self._names(proposal)):
                    return names
        # Among rows of one name, some will add up by chance. Subtotals nearly all do.
        real = {label for label in failures if 3 * failures[label] > passes[label]}
        self._found = {at for at in self._found if self._proposed[at].label not in real}
        return set()

    def _names(self, like: Proposal) -> set[int]:
        """The lines with its word, but for those above or below all the other rows."""
        lines = range(len(self._body))
        runs = (takewhile(self._proposed.__contains__, way) for way in (lines, reversed(lines)))
        outermost = set(chain(*runs)).intersection(self._ends.edges(len(lines), _EDGE_LINES))
        return {
            at
            for at, one in self._proposed.items()
            if one.statistic == like.statistic and one.may_be_name
            if at not in outermost and not self._is_evident(at, one)
        }

    def confirmed(self) -> set[int]:
        if not self._are_plausible():
            self._found = set(filter(self._cannot_be_row, self._found))
        last = len(self._body) - 1
        if self._ends.foot and last not in self._found and self._is_plain_total(last):
            self._found.add(last)
        return self._found

    def _are_plausible(self) -> bool:
        """A match alone among the rows is chance, as is a greatest row that is called Max."""
        statistics = {self._proposed[at].statistic for at in self._found}
        is_named = len(statistics) > 1 or bool(statistics & {*_CLEAR, "all", _UNLABELLED})
        is_at_edge = not self._found.isdisjoint(self._ends.edges(len(self._body), 1))
        return is_named and (is_at_edge or bool(self._found & self._certain))

    def _cannot_be_row(self, at: int) -> bool:
        texts = self._pattern.texts(self._body[at][1])
        return not self._pattern.has_width(texts) or bool(self._pattern.misfits(texts))

    def _is_evident(self, at: int, proposal: Proposal) -> bool:
        """Such a line leaves no doubt, and no way to check."""
        if proposal.statistic not in _CLEAR:
            return False
        texts = self._pattern.texts(cells := self._body[at][1])
        is_among_values = proposal.label in self._pattern.misfits(texts)
        has_formula = any(isinstance(cell, Formula) for cell in cells)
        return is_among_values or has_formula or not self._pattern.has_width(texts)

    def _is_summary(self, at: int, proposal: Proposal) -> bool:
        if self._is_evident(at, proposal):
            return True
        texts, columns = self._pattern.texts(self._body[at][1]), self.numbers.columns_of(at)
        if not columns or self._is_particular(texts, proposal.label):
            return False
        groups = filter(None, self._groups(at, proposal))
        return any(self._sums_up(at, proposal, rows, columns) for rows in groups)

    def _is_particular(self, texts: list[str], label: str) -> bool:
        """Whether the line goes on, after its label, to a date or a label that other rows have."""
        start = texts.index(label) if label in texts else 0
        others = [row for row in self._pattern.rows if row != texts]
        for at in range(start + 1, min(len(texts), self._pattern.width)):
            kind = kind_of(texts[at])
            is_label = kind == "word" and not _statistic(texts[at])
            if kind == "date" or (is_label and any(row[at] == texts[at] for row in others)):
                return True
        return False

    def _groups(self, at: int, proposal: Proposal) -> Iterator[list[int]]:
        """The rows since each of the last summaries, those that follow, and then all of them."""
        size = len(self._body)
        for cut in reversed(self._cuts[-_EDGE_LINES:]):
            if cut + 1 not in self._found:
                rows = [row for row in range(cut + 1, at) if row not in self._found]
                is_open = cut < 0 and not self._ends.top
                yield from ([SINCE_SUMMARY, *rows], [ALL_ABOVE, *rows]) if is_open else [rows]
        # In a long file, the line that ends the group above may be one that could not be checked.
        if self._ends != Ends():
            start = next((row for row in reversed(range(at)) if self._is_named(row)), at)
            yield list(range(start + 1, at))
        if proposal.statistic == _UNLABELLED and (at > 0 or not self._ends.top):
            return
        end = next((row for row in range(at + 1, size) if self._is_named(row)), size)
        yield list(range(at + 1, end))
        if at not in self._ends.edges(size, _EDGE_LINES):
            return
        yield self._above + [row for row in range(size) if row != at and row not in self._found]
        rows = [row for row in range(size) if row != at and not self._is_named(row)]
        yield self._above + rows
        # As in "Total north", where the rows of the north lie scattered.
        first, words = self._pattern.used[0], " ".join(map(label_text, self._body[at][1]))
        words = " ".join(re.findall(r"\w+", words))
        yield [row for row in rows if f" {self._body[row][1][: first + 1][-1]} " in f" {words} "]

    def _is_named(self, row: int) -> bool:
        return row in self._proposed and self._proposed[row].statistic != _UNLABELLED

    def _sums_up(self, at: int, proposal: Proposal, rows: list[int], columns: list[int]) -> bool:
        def terms(statistic: str, exactly: bool = False) -> Iterator[int]:
            return (self.numbers.terms(at, rows, one, statistic, exactly) for one in columns)

        statistic, size = proposal.statistic, self.numbers.size(rows)
        if statistic not in ("sum", "all", _UNLABELLED):
            matches = list(map(bool, terms(statistic)))
            is_summary = size > 2 and (all(matches) or sum(matches) > max(1, len(columns) / 2))
            is_corroborated = sum(matches) > 1 or self._repeats[proposal.label] > 1
            if is_summary and statistic == "mean" and size >= _MANY_ROWS and is_corroborated:
                self._certain.add(at)
            return is_summary
        counts = _until_certain(terms("sum"))
        if statistic == _UNLABELLED:
            is_total = size + len(columns) > 3 and min(counts) > 1 and all(terms("sum"))
        elif size == 1:  # a group of one row is likely only among other groups
            has_company = self._repeats[proposal.label] > 1 or self._cuts[-1] >= 0
            is_total = has_company and all(counts)
        else:
            # Beside its sums, a line of totals may have means or ratios.
            is_half = 2 * sum(count > 2 for count in counts) >= len(columns)
            is_total = (all(counts) and max(counts) > 1) or is_half or counts[-1] >= _MANY_ROWS
        if is_total and sum(counts) >= _MANY_ROWS:
            self._certain.add(at)
        # A line of means may be called Total too, but a few numbers can be means by chance.
        is_telling = size >= _MANY_ROWS and (statistic == "all" or len(columns) > 1)
        return is_total or (is_telling and all(terms("mean", exactly=True)))

    def _is_plain_total(self, at: int) -> bool:
        """A last line with no known word, whose every number is the sum of its column."""
        columns = self.numbers.columns_of(at)
        has_label = len(columns) < len(self._pattern.used)
        if len(columns) + has_label < 2 or not self.numbers.stands_out(at):
            return False
        rows = self._above + [row for row in range(at) if row not in self._found]
        return all(self.numbers.terms(at, rows, one, "sum") >= _MANY_ROWS for one in columns)


def _until_certain(terms: Iterator[int]) -> list[int]:
    """One sum of many rows settles it, which spares a long file its other columns."""
    counts = []
    for count in terms:
        counts.append(count)
        if count >= _MANY_ROWS:
            break
    return counts
