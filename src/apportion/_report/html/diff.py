"""The report of a difference between two plans."""

from collections.abc import Iterator, Sequence

from apportion._report import diff_text
from apportion._report.difference import Change, Difference, Kind, Standing
from apportion._report.html.listing import Column, Detail, Row, listing
from apportion._report.html.page import Tile, Tone, render

_TONES: dict[Kind, Tone] = {
    "preempted": "bad",
    "stops": "bad",
    "shrinks": "warn",
    "waits": "warn",
    "grows": "good",
    "starts": "good",
}
_COLUMNS = (
    Column("Work", "name"),
    Column("Change", "state", filters=True),
    Column("Before", minor=True),
    Column("After", minor=True),
)


def diff_page(difference: Difference, notices: Sequence[object]) -> str:
    tiles = [
        Tile(diff_text.TITLES[kind], f"{len(changes):,}", tone=_TONES.get(kind, ""))
        for kind, changes in difference.by_kind().items()
    ]
    return render(
        "diff.html",
        lead="What the change does, harm first." if tiles else diff_text.headline(difference),
        tiles=tiles,
        work=listing("change", _COLUMNS, map(_row, difference.work)),
        usage_header=diff_text.USAGE_HEADER,
        usage=[diff_text.usage_row(each) for each in difference.usage],
        warnings=[str(notice) for notice in notices],
    )


def _row(change: Change) -> Row:
    cells = (change.key, diff_text.TITLES[change.change].lower(), *diff_text.sides(change))
    details = [*_details("before", change.before), *_details("after", change.after)]
    return Row(cells, details, _TONES.get(change.change, ""))


def _details(when: str, standing: Standing | None) -> Iterator[Detail]:
    yield f"State {when}", standing.state if standing else "not in the plan"
    if standing:
        if standing.reason:
            yield f"Reason {when}", f"{standing.reason}: {standing.why}"
        places = {"Clusters": standing.clusters, "Nodes": standing.nodes or standing.domains}
        for label, counts in places.items():
            if counts:
                yield f"{label} {when}", ", ".join(f"{name} x{n}" for name, n in counts.items())
