"""Comparing two fleets: their configuration, their findings and their plans."""

from collections.abc import Iterable, Mapping, Sequence

from apportion._api.audits import audit_setup
from apportion._api.diff_input import DiffInput, Side
from apportion._api.inputs import Edits, Sources, as_sources
from apportion._api.plans import PlanResult, plan_options
from apportion._api.progress import Progress
from apportion._api.results import Result, Row, as_names
from apportion._audit import Finding, FleetSetup
from apportion._engine import Options
from apportion._files import Document
from apportion._files.collector import collector_paused
from apportion._report.diff_text import flat_rows
from apportion._report.difference import Difference, compare
from apportion._report.saved import SavedPacking, SavedPlan, read_plan
from apportion._review import review


class Diff(Result):
    """What a change does, as `apportion.diff` returns it."""

    def __init__(self, difference: Difference) -> None:
        super().__init__(difference)
        self._difference = difference

    @property
    def harm(self) -> list[str]:
        """A phrase for each kind of harm. `--fail-on harm` fails unless this is empty."""
        return list(self._difference.harm)

    @property
    def changed(self) -> bool:
        """Whether anything differs, or may, as for `--fail-on change`."""
        return bool(self._difference)

    def rows(self) -> list[Row]:
        """A flat dict for each change, with the same keys whatever its `section`."""
        return flat_rows(self._difference)


def diff(
    old: Sources,
    new: Sources | None = None,
    *,
    git: str | None = None,
    over: Sources = (),
    ignore: str | Iterable[str] = (),
    clusters: Mapping[str, Sources] | None = None,
    with_: Sources = (),
    without: str | Iterable[str] = (),
    atomic: bool = False,
    isolated: bool = False,
    stages: str | Iterable[str] | None = None,
    strategy: str | None = None,
) -> Diff:
    """Find what a change does to each team's quota and hardware, and to the work.

    Each side is manifests as dicts, paths, or a plan's `to_dict()`. The keywords are the command's
    options, with `with_` for `--with`. Raises InputError if the input cannot be read.
    """
    options = plan_options(atomic=atomic, isolated=isolated, stages=stages, strategy=strategy)
    edits = Edits(as_sources(with_), as_names(without))
    second = None if new is None else as_sources(new)
    given = DiffInput(as_sources(old), second, git, as_sources(over), clusters or (), edits)
    with collector_paused(), given.sides() as (before, after):
        return Diff(compare_sides(before, after, options, as_names(ignore))[0])


def compare_sides(
    old: Side, new: Side, options: Options, ignore: Sequence[str], progress: Progress | None = None
) -> tuple[Difference, list[PlanResult]]:
    """The difference, and the plans that were made for it."""
    made = []

    def judged(side: Side) -> tuple[SavedPlan, list[Finding]]:
        if isinstance(side, SavedPlan):
            return side, []
        report, planned = audit_setup(side, options, ignore, progress)
        made.append(planned)
        return read_plan(Document(planned.settled_document())), report.findings

    (before, had), (after, has) = judged(old), judged(new)
    if isinstance(old, FleetSetup) and isinstance(new, FleetSetup):
        for setup, saved in (old, before), (new, after):
            saved.members_with_nodes = frozenset(
                name for name, q in setup.queues.items() if q.nodes
            )
            for key in setup.bare_pods():
                saved.packing.setdefault(key, SavedPacking({}, 0, running=1))
        return compare(before, after, review(old, new), had, has), made
    return compare(before, after), made
