"""A plan for a terminal: a summary, then what waits and why, then what changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

from apportion._model.outcome import Outcome, PackingOutcome, node_name, scoped
from apportion._model.quantities import GPU, format_amount, readable_amount
from apportion._model.text import counted
from apportion._report.cluster_use import ClusterUse, main_resources, out_of
from apportion._report.plan_notes import (
    LOOPS_NOTE,
    LOOPS_TITLE,
    NOTHING_TO_PLAN,
    harm_tables,
    plan_notes,
)
from apportion._report.summary import PlanSummary
from apportion._report.terminal import Page, listed, with_count
from apportion._report.undecided import undecided_entries, write_undecided
from apportion._report.verdicts import write_disagreements
from apportion._report.work_outcomes import (
    WaitingGroup,
    WorkOutcome,
    WorkPhase,
    counted_work,
    waiting_groups,
    work_outcomes,
)

T = TypeVar("T")
_ROWS, _CAUSES, _NAMES = 15, 10, 3


class PlanTable(Struct):
    page: Page
    outcome: Outcome
    summary: PlanSummary
    clusters: Sequence[ClusterUse]
    everything: bool

    def text(self) -> str:
        work = work_outcomes(self.outcome)
        self._write_summary(work)
        undecided = undecided_entries(self.outcome.undecided)
        write_undecided(self.page, undecided, everything=self.everything)
        disagreements = self.outcome.verdicts.disagreements
        write_disagreements(self.page, disagreements, everything=self.everything)
        self._write_loops()
        self._write_waiting(work)
        for table in harm_tables(self.outcome):
            self.page.heading(table.title)
            self.page.table(table.header, self._first(table.rows, _ROWS), right=table.numbers)
            self._write_rest(table.rows, _ROWS, table.noun)
        self._write_starts(work)
        self._write_quota()
        self._write_clusters()
        return str(self.page)

    def _write_summary(self, work: Sequence[WorkOutcome]) -> None:
        page = self.page
        page.heading("Summary")
        if work:
            counts = Counter(each.phase for each in work)
            phases = (each.counting(counts[each]) for each in reversed(WorkPhase) if counts[each])
            whole = f"{counted_work(work)}: {', '.join(phases)}"
            page.table(None, [("work", whole), *self._stage_rows()])
        else:
            page.text(NOTHING_TO_PLAN)
        for note in plan_notes(self.outcome, self.summary, everything=self.everything):
            page.text(note)

    def _stage_rows(self) -> Iterator[tuple[str, str]]:
        outcome, s = self.outcome, self.summary
        if outcome.workloads:
            already = s.admitted - s.newly_admitted
            rest = {"already admitted": already, "waiting": s.pending, "evicted": s.evicted}
            yield "admit", _figures(f"{counted(s.newly_admitted, 'workload')} admitted", rest)
        if outcome.bindings:
            rest = {"left as they are": s.settled, "with no cluster": s.unschedulable}
            yield "place", _figures(f"{counted(s.placed, 'binding')} placed", rest)
        if outcome.packing:
            rest = {"already running": s.pods_running, "with no node": s.pods_unplaced}
            rest["preempted"] = s.pods_preempted
            yield "pack", _figures(f"{counted(s.pods_packed, 'pod')} packed", rest)

    def _write_loops(self) -> None:
        if loops := self.outcome.loops:
            self.page.heading(LOOPS_TITLE)
            self.page.text(LOOPS_NOTE)
            for loop in self._first(loops, _CAUSES):
                self.page.text(str(loop), 2, lead="- ")
            self._write_rest(loops, _CAUSES, "loop")

    def _write_waiting(self, work: Sequence[WorkOutcome]) -> None:
        if groups := waiting_groups(work):
            self.page.heading("Waiting")
        for cause in self._first(groups, _CAUSES):
            self._write_group(cause)
        self._write_rest(groups, _CAUSES, "cause")

    def _write_group(self, cause: WaitingGroup) -> None:
        page = self.page
        page.text(f"{cause.heading} ({len(cause.work):,})", lead=f"{cause.stage:<7}")
        shown = cause.work if self.everything or len(cause.work) <= _NAMES else cause.work[:1]
        for key, reason in shown:
            page.text(f"{key}: {reason}", 9, lead="- ")
        if rest := [key for key, _ in cause.work[len(shown) :]]:
            page.text(listed(rest, _NAMES - 1), 9, lead="- also ")

    def _write_starts(self, work: Sequence[WorkOutcome]) -> None:
        if not (starting := [each for each in work if each.starts_pods]):
            return
        most = None if self.everything else 4
        rows = [
            (each.key, listed(_queues(each), most), listed(new_places(each), most))
            for each in self._first(starting, _ROWS)
        ]
        header = ("work", "queue (flavor)", "where")
        used = [index for index in range(len(header)) if any(row[index] for row in rows)]
        self.page.heading("Starting")
        self.page.table([header[i] for i in used], [[row[i] for i in used] for row in rows])
        self._write_rest(starting, _ROWS, "start")

    def _write_quota(self) -> None:
        amount = format_amount if self.everything else readable_amount
        rows = []
        for name, usage in self.outcome.cluster_queues.items():
            for row in usage.rows:
                if row.reserved or self.everything:
                    used, quota = (amount(row.resource, n) for n in (row.reserved, row.nominal))
                    borrowed = usage.borrowed(row.reserved, row)
                    beyond = amount(row.resource, borrowed) if borrowed else ""
                    rows.append((name, row.flavor, row.resource, used, quota, beyond))
        if rows:
            header = ("queue", "flavor", "resource", "used", "quota", "borrowed")
            self.page.heading("Quota in use")
            self.page.table(header, self._first(rows, _ROWS), right=(3, 4, 5))
            self._write_rest(rows, _ROWS, "row")

    def _write_clusters(self) -> None:
        if not (known := [use for use in self.clusters if use.has]):
            return
        resources = main_resources(known)[:_NAMES]
        rows = []
        for use in self._first(known, _ROWS):
            nodes = "summary" if use.nodes is None else f"{len(use.nodes):,}"
            amounts = (
                out_of(r, use.used[r], use.has[r], thousandths=r == GPU) if use.has[r] else ""
                for r in resources
            )
            rows.append((use.name or "this one", nodes, *amounts))
        self.page.heading("Clusters in use")
        self.page.table(("cluster", "nodes", *resources), rows, right=range(1, 2 + _NAMES))
        self._write_rest(known, _ROWS, "cluster")

    def _first(self, items: Sequence[T], most: int) -> Sequence[T]:
        return items if self.everything else items[:most]

    def _write_rest(self, items: Sequence[object], most: int, noun: str) -> None:
        self.page.more(len(items) - len(self._first(items, most)), noun)


def new_places(work: WorkOutcome) -> list[str]:
    """The nodes that its new pods go to, and any clusters that it gets without nodes."""
    packed = {cluster for each in work.packings for cluster, _ in each.packings}
    waiting = {each.cluster for each in work.workloads if each.reason}
    clusters = [each for each in work.clusters.items() if each[0] not in packed | waiting]
    return reservation_labels(*work.packings) + [with_count(*each) for each in clusters]


def reservation_labels(*outcomes: PackingOutcome) -> list[str]:
    """Where the new pods go, such as `east/n1 x2` and `east/n2 gpu 3`."""
    counts: dict[str, int] = {}
    for cluster, packing in (pair for outcome in outcomes for pair in outcome.packings):
        for reservation in packing.reservations:
            place = node_name(cluster, reservation.node)
            if reservation.device is not None:
                place += f" gpu {reservation.device}"
            if reservation.cores:
                place += f" cores {'+'.join(core for core, _ in reservation.cores)}"
            counts[place] = counts.get(place, 0) + reservation.count
    return [with_count(place, count) for place, count in sorted(counts.items())]


def _queues(work: WorkOutcome) -> list[str]:
    flavors: dict[str, set[str]] = {}
    for each in work.workloads:
        for given in each.admission.assignments if each.admission else ():
            queue = scoped(each.cluster, each.cluster_queue)
            flavors.setdefault(queue, set()).update(given.flavors.values())
    return [f"{q} ({', '.join(sorted(names))})" if names else q for q, names in flavors.items()]


def _figures(first: str, rest: dict[str, int]) -> str:
    return ", ".join([first, *(f"{count:,} {label}" for label, count in rest.items() if count)])
