"""Undecided work, in the forms that every command shares."""

from collections.abc import Mapping
from functools import cache

from msgspec import Struct

from apportion._model.text import printable
from apportion._model.undecided import Undecided
from apportion._report.terminal import Page, listed

_CAUSES, _NAMES = 10, 3


class UndecidedEntry(Struct, rename="camel", frozen=True, omit_defaults=True):
    """An entry of a document's `undecided`."""

    reason: str
    message: str
    competes_with: str = ""
    commands: tuple[str, ...] = ()


UndecidedEntries = Mapping[str, UndecidedEntry]


def undecided_entries(undecided: Mapping[str, Undecided]) -> dict[str, UndecidedEntry]:
    entry = cache(lambda u: UndecidedEntry(u.causes[0].cause, str(u), u.competitor, (*u.commands,)))
    return {key: entry(each) for key, each in undecided.items()}


def by_cause(entries: UndecidedEntries) -> list[tuple[UndecidedEntry, list[str]]]:
    """Each cause with the keys of its work. Work that only competes comes last."""
    groups: dict[UndecidedEntry, list[str]] = {}
    for key, entry in entries.items():
        groups.setdefault(entry, []).append(key)
    return sorted(groups.items(), key=lambda group: (bool(group[0].competes_with), -len(group[1])))


def commands_of(entries: UndecidedEntries) -> list[str]:
    return sorted({command for each in entries.values() for command in each.commands})


def as_comments(undecided: Mapping[str, Undecided]) -> str:
    """For the head of a YAML stream, where work that only needs nodes has no object."""
    entries = undecided_entries(undecided)
    lines = [f"Cannot tell for {key}: {entry.message}" for key, entry in entries.items()]
    lines += [f"To settle it, add the output of: {each}" for each in commands_of(entries)]
    return "".join(f"# {printable(line)}\n" for line in lines)


def write_undecided(page: Page, entries: UndecidedEntries, *, everything: bool) -> None:
    if not entries:
        return
    page.heading("Cannot tell")
    groups = by_cause(entries)
    shown = groups if everything else groups[:_CAUSES]
    for entry, keys in shown:
        page.text(listed(keys, None if everything else _NAMES))
        page.text(entry.message, 4)
    page.more(len(groups) - len(shown), "cause")
    if commands := commands_of(entries):
        page.text("To settle it, add the output of:")
    for command in commands:
        page.line(command, 4)
