"""A difference between plans as text: a table for a terminal, or Markdown."""

import re
from collections.abc import Iterable, Sequence

from apportion._model.text import counted, printable
from apportion._report.difference import Difference, Kind, UsageChange, WorkChange
from apportion._report.terminal import Page, listed
from apportion._report.undecided import by_cause, commands_of, write_undecided

TITLES: dict[Kind, str] = {
    "preempted": "Preempted or evicted",
    "stops": "Stops",
    "shrinks": "Loses pods",
    "waits": "Waits",
    "undecided": "Becomes undecided",
    "moves": "Moves",
    "still-waits": "Waits for another reason",
    "removed": "No longer asked for",
    "grows": "Gains pods",
    "starts": "Starts",
}
USAGE_HEADER = ("queue", "flavor", "resource", "before", "after", "change", "borrowed")
_ROWS = 20


def headline(difference: Difference) -> str:
    counts = [f"{TITLES[kind]}: {len(group):,}." for kind, group in difference.by_kind().items()]
    if difference.usage and not counts:
        counts.append("Only queue usage changes.")
    if undecided := len(difference.undecided):
        counts.append(f"Cannot tell for {counted(undecided, 'piece')} of work.")
    if added := len(difference.new_warnings):
        counts.append(f"{'' if counts else 'No work changes. '}New warnings: {added:,}.")
    return " ".join(counts) or "No difference."


def usage_row(usage: UsageChange) -> tuple[str, ...]:
    was, now = usage.borrowed_before, usage.borrowed_after
    borrowed = now if was == now else f"{was} -> {now}"
    amounts = (usage.before, usage.after, usage.change, borrowed)
    return (usage.queue, usage.flavor, usage.resource, *amounts)


def sides(change: WorkChange) -> tuple[str, str]:
    """The status before and after, in words."""
    absent = "not asked for (absent, finished or suspended)"
    return str(change.before or absent), str(change.after or absent)


def to_table(page: Page, difference: Difference, *, everything: bool) -> str:
    most = None if everything else _ROWS
    page.text(headline(difference), 0)
    for kind, changes in difference.by_kind().items():
        page.heading(TITLES[kind])
        for change in changes[:most]:
            page.text(change.key)
            for lead, side in zip(("was: ", "now: "), sides(change), strict=True):
                page.text(side, 4, lead=lead)
        if rest := _rest(changes, most):
            page.text(rest)
    write_undecided(page, difference.undecided, everything=everything)
    if difference.usage:
        page.heading("Queue usage")
        page.table(USAGE_HEADER, map(usage_row, difference.usage[:most]), right=(3, 4, 5, 6))
        if rest := _rest(difference.usage, most):
            page.text(rest)
    return str(page)


def to_markdown(difference: Difference, *, everything: bool) -> str:
    most = None if everything else _ROWS
    blocks = [f"**apportion:** {headline(difference)}"]
    for kind, changes in difference.by_kind().items():
        rows = ((change.key, *sides(change)) for change in changes[:most])
        table = _markdown_table(("work", "before", "after"), rows)
        blocks += [f"### {TITLES[kind]}", table, _rest(changes, most)]
    if groups := by_cause(difference.undecided):
        causes = ((listed(keys, most), entry.message) for entry, keys in groups[:most])
        blocks += ["### Cannot tell", _markdown_table(("work", "why"), causes), _rest(groups, most)]
    if commands := commands_of(difference.undecided):
        blocks += ["To settle it, add the output of:", _markdown_list(commands)]
    if usage := difference.usage:
        table = _markdown_table(USAGE_HEADER, map(usage_row, usage[:most]))
        blocks += ["### Queue usage", table, _rest(usage, most)]
    added = difference.new_warnings
    others = sorted(set(difference.warnings).difference(added))
    for title, warnings in ("New warnings", added), ("Warnings", others):
        if warnings:
            blocks += [f"### {title}", _markdown_list(warnings[:most]), _rest(warnings, most)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown_list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_span(printable(item))}" for item in items)


def _markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(str.capitalize, header), ["---"] * len(header), *(map(_code, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _code(text: str) -> str:
    return _span(printable(text).replace("\\|", "\\\\|").replace("|", "\\|"))


def _span(text: str) -> str:
    """A Markdown code span, in which a name cannot become a link, a mention or HTML."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " if len(fence) > 1 else ""
    return f"{fence}{space}{text}{space}{fence}" if text else ""


def _rest(items: Sequence[object], most: int | None) -> str:
    rest = len(items) - len(items[:most])
    return f"... and {rest:,} more; see --all" if rest else ""
