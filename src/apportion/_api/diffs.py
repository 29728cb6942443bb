"""Comparing two plans, each made from manifests or read from a saved plan document."""

from collections.abc import Sequence

from apportion._api.inputs import ClusterDocument, Edits, read, read_members
from apportion._api.plans import make_plan
from apportion._api.progress import Progress
from apportion._engine import Options
from apportion._files import Document
from apportion._files.text import display_name
from apportion._manifests import FleetObjects, assemble, collect
from apportion._model.errors import InputError
from apportion._report.difference import Difference, compare
from apportion._report.saved import SavedPlan, is_plan, read_plan

Side = FleetObjects | SavedPlan


def read_sides(
    old: str, new: str | None, clusters: Sequence[str], edits: Edits
) -> tuple[Side, Side]:
    """The members belong to both sides, and the edits to the new one, which defaults to the old."""
    if new is None and not edits:
        raise InputError("name a second input, or a change with --with or --without")
    members = read_members(clusters)
    before = _read_side(old, members)
    after = before if new in (None, old) else _read_side(new or old, members)
    if isinstance(after, FleetObjects):
        return before, edits.apply(after)
    if edits:
        problem = "a saved plan cannot be changed by --with or --without; name manifests"
        raise InputError(problem, file=display_name(new or old))
    return before, after


def diff(old: Side, new: Side, options: Options, progress: Progress) -> Difference:
    """What changes from the old plan to the new one."""

    def plan_of(side: Side) -> SavedPlan:
        if isinstance(side, SavedPlan):
            return side
        planned = make_plan(assemble(side), options, progress)
        return read_plan(Document(planned.settled_document()))

    return compare(plan_of(old), plan_of(new))


def _read_side(path: str, members: list[ClusterDocument]) -> Side:
    documents = read([path])
    if len(documents) == 1 and is_plan((only := documents[0][1]).value):
        return read_plan(only)
    return collect(documents + members)
