"""Summaries that print well in a terminal and in a notebook, with users' text kept as text."""

import html
import re
from collections.abc import Mapping

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


class Summarised:
    """Prints as a title, and any further lines of it as paragraphs, above labelled facts."""

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, facts = self._summary()
        width = max(map(len, facts), default=0)
        lines = [f"  {label:<{width}}  {fact}" for label, fact in facts.items()]
        return printable("\n".join([title, *lines]))

    def _repr_html_(self) -> str:
        title, facts = self._summary()
        rows = "".join(
            f'<tr><th style="text-align:left">{html.escape(label)}</th>'
            f'<td style="text-align:left">{html.escape(fact)}</td></tr>'
            for label, fact in facts.items()
        )
        title, *paragraphs = map(html.escape, title.split("\n"))
        text = "".join(f"<p>{one}</p>" for one in paragraphs)
        # The class stops Jupyter from typesetting a label such as $x^2$.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{title}</strong></p>{text}<table>{rows}</table></div>"
        )

    __html__ = _repr_html_  # the same, for templates
