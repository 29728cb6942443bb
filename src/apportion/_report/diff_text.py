"""A difference between plans as text: a table for a terminal, or Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from apportion._model.text import printable
from apportion._report.difference import Difference, Kind, UsageChange, WorkChange
from apportion._report.terminal import Page

TITLES: dict[Kind, str] = {
    "preempted": "Preempted or evicted",
    "stops": "Stops",
    "shrinks": "Loses pods",
    "waits": "Waits",
    "moves": "Moves",
    "still-waits": "Waits for another reason",
    "removed": "No longer asked for",
    "grows": "Gains pods",
    "starts": "Starts",
}
USAGE_HEADER = ("queue", "flavor", "resource", "before", "after", "change", "borrowed")
SAME = "No difference."
_ROWS = 20


def headline(difference: Difference) -> str:
    counts = [f"{TITLES[kind]}: {len(group):,}." for kind, group in difference.by_kind().items()]
    return " ".join(counts) or ("Only queue usage changes." if difference else SAME)


def usage_row(usage: UsageChange) -> tuple[str, ...]:
    was, now = usage.borrowed_before, usage.borrowed_after
    borrowed = now if was == now else f"{was} -> {now}"
    amounts = (usage.before, usage.after, usage.change, borrowed)
    return (usage.queue, usage.flavor, usage.resource, *amounts)


def sides(change: WorkChange) -> tuple[str, str]:
    """The status before and after, in words."""
    absent = "not asked for (absent, finished or suspended)"
    return str(change.before or absent), str(change.after or absent)


def write_table(page: Page, difference: Difference, *, everything: bool) -> None:
    most = None if everything else _ROWS
    page.text(headline(difference), 0)
    for kind, changes in difference.by_kind().items():
        page.heading(TITLES[kind])
        for change in changes[:most]:
            page.text(change.key)
            for lead, side in zip(("was: ", "now: "), sides(change), strict=True):
                page.text(side, 4, lead=lead)
        for line in _rest(changes, most):
            page.text(line)
    if difference.usage:
        page.heading("Queue usage")
        page.table(USAGE_HEADER, map(usage_row, difference.usage[:most]), right=(3, 4, 5, 6))
        for line in _rest(difference.usage, most):
            page.text(line)


def to_markdown(difference: Difference, *, everything: bool) -> str:
    most = None if everything else _ROWS
    lines = [f"**apportion:** {headline(difference)}"]
    for kind, changes in difference.by_kind().items():
        rows = ((change.key, *sides(change)) for change in changes[:most])
        lines += _section(TITLES[kind], ("work", "before", "after"), rows, _rest(changes, most))
    if difference.usage:
        usage = map(usage_row, difference.usage[:most])
        lines += _section("Queue usage", USAGE_HEADER, usage, _rest(difference.usage, most))
    return "\n".join(lines) + "\n"


def _section(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str]
) -> Iterator[str]:
    yield from ("", f"### {title}", "")
    yield f"| {' | '.join(name.capitalize() for name in header)} |"
    yield "|" + " --- |" * len(header)
    yield from (f"| {' | '.join(map(_code, row))} |" for row in rows)
    for note in notes:
        yield from ("", note)


def _code(text: str) -> str:
    """A Markdown code span, in which a name cannot become a link, a mention or HTML."""
    text = printable(text).replace("\\|", "\\\\|").replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " if len(fence) > 1 else ""
    return f"{fence}{space}{text}{space}{fence}" if text else ""


def _rest(items: Sequence[object], most: int | None) -> Iterator[str]:
    if most is not None and len(items) > most:
        yield f"... and {len(items) - most:,} more; see --all"
