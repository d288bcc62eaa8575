"""Warnings that count rows. Where a table is read in parts, they add up and are given once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from pbnn._errors import listing, warn

_MAX_EXAMPLES = 20_000  # which keeps memory flat


@dataclass
class Finding:
    """Something about `count` of the rows."""

    topic: str  # a sentence that holds for any part, with no count or place
    count: int
    message: Callable[[Self], str]
    examples: dict[Any, Any] = field(default_factory=dict)  # the first for each key is kept
    has_more: bool = False  # examples than are kept

    def add(self, later: Self) -> None:
        self.count += later.count
        if len(self.examples) >= _MAX_EXAMPLES:
            self.has_more = self.has_more or not later.examples.keys() <= self.examples.keys()
            return
        for key, example in later.examples.items():
            self.examples.setdefault(key, example)

    def listing(self, most: int) -> str:
        if self.has_more:
            return f"{listing(list(self.examples)[:most])} and many more"
        return listing(self.examples, most)

    def __str__(self) -> str:
        return self.message(self)


_GATHERED: ContextVar[dict[str, Finding]] = ContextVar("findings")


def report(finding: Finding) -> None:
    if (found := _GATHERED.get(None)) is None:
        warn(str(finding))
    elif finding.topic in found:
        found[finding.topic].add(finding)
    else:
        found[finding.topic] = finding


@contextmanager
def gathered() -> Iterator[dict[str, Finding]]:
    """Collect this thread's findings by topic, in place of their warnings."""
    token = _GATHERED.set(found := dict[str, Finding]())
    try:
        yield found
    finally:
        _GATHERED.reset(token)
