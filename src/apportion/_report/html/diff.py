"""The report of a difference."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from apportion._report import diff_text
from apportion._report.audit_text import FINDING_HEADER, finding_row
from apportion._report.difference import Difference, Kind, WorkChange, WorkStatus
from apportion._report.html.data_table import Column, Detail, HtmlRow, data_table
from apportion._report.html.page import Tile, Tone, render
from apportion._review import ConfigurationChanges

_TONES: dict[Kind, Tone] = {"waits": "warn", "undecided": "warn", "grows": "good", "starts": "good"}
_COLUMNS = (
    Column("Work", "name"),
    Column("Change", "state", filters=True),
    Column("Before", minor=True),
    Column("After", minor=True),
)


class _Section(NamedTuple):
    """A plain table. Each row says whether it is harm."""

    id: str
    title: str
    header: Sequence[str]
    rows: list[tuple[bool, Sequence[str]]]


def diff_page(difference: Difference) -> str:
    groups = diff_text.by_title(difference)
    tiles = [Tile(title, f"{len(each):,}", tone=_tone(each[0])) for title, each in groups.items()]
    rows = (_row(change) for changes in groups.values() for change in changes)
    return render(
        "diff.html",
        lead=diff_text.headline(difference),
        verdict=diff_text.verdict(difference),
        harm=difference.harm,
        sections=[section for section in _sections(difference) if section.rows],
        tiles=tiles,
        work=data_table(("change", "changes"), _COLUMNS, rows),
        usage_header=diff_text.USAGE_HEADER,
        usage=[diff_text.usage_row(each) for each in difference.usage],
        undecided=difference.undecided,
        warnings=difference.warnings,
    )


def _sections(difference: Difference) -> Iterator[_Section]:
    changes = difference.configuration or ConfigurationChanges()
    rows: list[tuple[bool, Sequence[str]]]
    rows = [(False, diff_text.object_row(each)) for each in changes.objects]
    yield _Section("objects", "Objects", diff_text.OBJECT_HEADER, rows)
    rows = [(each.harm, diff_text.quota_row(each)[:-1]) for each in changes.quota]
    yield _Section("quota", diff_text.QUOTA_TITLE, diff_text.QUOTA_HEADER[:-1], rows)
    rows = [(each.harm, diff_text.access_row(each)[:-1]) for each in changes.access]
    yield _Section("access", diff_text.ACCESS_TITLE, diff_text.ACCESS_HEADER[:-1], rows)
    rows = [(each.severity != "note", finding_row(each)) for each in difference.new_findings]
    yield _Section("new-findings", "New findings", FINDING_HEADER, rows)
    rows = [(False, finding_row(each)[:4]) for each in difference.gone_findings]
    yield _Section("gone-findings", "Findings that go", FINDING_HEADER[:4], rows)


def _tone(change: WorkChange) -> Tone:
    return "bad" if change.harm else _TONES.get(change.change, "")


def _row(change: WorkChange) -> HtmlRow:
    cells = (change.key, diff_text.title_of(change).lower(), *diff_text.sides(change))
    details = [*_details("before", change.before), *_details("after", change.after)]
    return HtmlRow(cells, details, _tone(change))


def _details(when: str, status: WorkStatus | None) -> Iterator[Detail]:
    yield f"State {when}", status.state if status else "not in the plan"
    if status:
        if status.reason:
            yield f"Reason {when}", f"{status.reason}: {status.why}"
        places = {"Clusters": status.clusters, "Nodes": status.nodes or status.domains}
        for label, counts in places.items():
            if counts:
                yield f"{label} {when}", ", ".join(f"{name} x{n}" for name, n in counts.items())
