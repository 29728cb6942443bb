"""The report of a difference between two plans."""

from collections.abc import Iterator

from apportion._report import diff_text
from apportion._report.difference import Difference, Kind, WorkChange, WorkStatus
from apportion._report.html.data_table import Column, Detail, HtmlRow, data_table
from apportion._report.html.page import Tile, Tone, render

_TONES: dict[Kind, Tone] = {
    "preempted": "bad",
    "stops": "bad",
    "shrinks": "warn",
    "waits": "warn",
    "undecided": "warn",
    "grows": "good",
    "starts": "good",
}
_COLUMNS = (
    Column("Work", "name"),
    Column("Change", "state", filters=True),
    Column("Before", minor=True),
    Column("After", minor=True),
)


def diff_page(difference: Difference) -> str:
    tiles = [
        Tile(diff_text.TITLES[kind], f"{len(changes):,}", tone=_TONES.get(kind, ""))
        for kind, changes in difference.by_kind().items()
    ]
    return render(
        "diff.html",
        lead="What the change does, harm first." if tiles else diff_text.headline(difference),
        tiles=tiles,
        work=data_table("change", _COLUMNS, map(_row, difference.work)),
        usage_header=diff_text.USAGE_HEADER,
        usage=[diff_text.usage_row(each) for each in difference.usage],
        undecided=difference.undecided,
        warnings=difference.warnings,
    )


def _row(change: WorkChange) -> HtmlRow:
    cells = (change.key, diff_text.TITLES[change.change].lower(), *diff_text.sides(change))
    details = [*_details("before", change.before), *_details("after", change.after)]
    return HtmlRow(cells, details, _TONES.get(change.change, ""))


def _details(when: str, status: WorkStatus | None) -> Iterator[Detail]:
    yield f"State {when}", status.state if status else "not in the plan"
    if status:
        if status.reason:
            yield f"Reason {when}", f"{status.reason}: {status.why}"
        places = {"Clusters": status.clusters, "Nodes": status.nodes or status.domains}
        for label, counts in places.items():
            if counts:
                yield f"{label} {when}", ", ".join(f"{name} x{n}" for name, n in counts.items())
