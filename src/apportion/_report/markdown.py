"""Markdown in which users' text stays text, and which fits a pull request's comment."""

import re
from collections.abc import Callable, Iterable, Sequence

from apportion._model.text import printable

# GitHub refuses a comment of more than 65,536 characters. The rest is left to the CI job.
_MOST_BYTES = 60_000
_ROWS = 20
_LONGEST_CELL = 400


class Markdown:
    """Headings, tables and lists. With `most`, each is cut to so many rows, and so is long text."""

    def __init__(self, most: int | None) -> None:
        self.most = most
        self._blocks: list[str] = []

    def __str__(self) -> str:
        return "\n\n".join(self._blocks) + "\n"

    def add(self, own_text: str) -> None:
        """Text of our own, which may have markup."""
        self._blocks.append(own_text)

    def table(self, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if rows:
            cells = (map(self._cell, row) for row in rows[: self.most])
            lines = [map(str.capitalize, header), ["---"] * len(header), *cells]
            self._section(title, (f"| {' | '.join(line)} |" for line in lines), len(rows))

    def bullets(self, title: str, items: Sequence[str]) -> None:
        if items:
            lines = (f"- {_span(self._short(item))}" for item in items[: self.most])
            self._section(title, lines, len(items))

    def _section(self, title: str, lines: Iterable[str], count: int) -> None:
        self._blocks += [f"### {title}", "\n".join(lines)]
        if self.most is not None and count > self.most:
            self.add(f"... and {count - self.most:,} more; see --all")

    def _cell(self, text: str) -> str:
        return _span(self._short(text).replace("\\|", "\\\\|").replace("|", "\\|"))

    def _short(self, text: str) -> str:
        text = printable(text)
        is_whole = self.most is None or len(text) <= _LONGEST_CELL
        return text if is_whole else f"{text[:_LONGEST_CELL]}..."


def fitted(write: Callable[[Markdown], None], *, everything: bool) -> str:
    """What `write` adds, with as many rows as fit a comment, or else all of them."""
    most = _ROWS
    while True:
        write(markdown := Markdown(None if everything else most))
        text = str(markdown)
        if everything or not most or len(text.encode(errors="backslashreplace")) <= _MOST_BYTES:
            return text
        most //= 2


def _span(text: str) -> str:
    """A code span, in which a name cannot become a link, a mention or HTML."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " if len(fence) > 1 else ""
    return f"{fence}{space}{text}{space}{fence}" if text else ""
