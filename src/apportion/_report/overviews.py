"""The views of what `explain` found for a queue or a node."""

from collections.abc import Mapping, Sequence

from msgspec import to_builtins

from apportion._analysis.occupants import Occupant
from apportion._analysis.overviews import NodeOverview, QueuedWorkload, QueueOverview
from apportion._model.outcome import Outcome
from apportion._model.quantities import CPU, GPU
from apportion._model.text import counted
from apportion._model.verdicts import Disagreement
from apportion._report.answer import moment
from apportion._report.document import VERSION, Json
from apportion._report.terminal import Page, listed
from apportion._report.undecided import undecided_entries, write_undecided
from apportion._report.verdicts import write_disagreements

_ROWS, _NAMES = 10, 2


class OverviewReport:
    """`pod` is the key of a Pod of no work, if that was asked about and is on this node."""

    def __init__(self, found: QueueOverview | NodeOverview, plan: Outcome, pod: str = "") -> None:
        self._found, self._pod = found, pod
        packing = plan.packing.values() if pod else ()
        preemptors = (e.work for e in packing if any(key == pod for key, _, _ in e.preempted))
        self._preemptor = next(preemptors, "")
        keys = {each.work for each in found.holders} | {each.work for each in found.waiting}
        undecided = {key: each for key, each in plan.undecided.items() if key in keys}
        self._undecided = undecided_entries(undecided)
        self._disagreements: list[Disagreement] = [
            each for each in plan.verdicts.disagreements if each.key in {found.key, *keys}
        ]

    @property
    def state(self) -> str:
        found = self._found
        if self._pod:
            return "evicted" if self._preemptor else "runs"
        if self._undecided:
            return "undecided"
        if isinstance(found, NodeOverview):
            return "usable" if found.ready and not found.cordoned else "unusable"
        waits = found.waiting or any(each.message for each in found.holders)
        return "inactive" if found.inactive else "waits" if waits else "runs"

    @property
    def passes(self) -> bool:
        return self.state in ("runs", "usable")

    def answer(self) -> str:
        found = self._found
        if self._pod:
            fate = f"but {self._preemptor} would preempt it" if self._preemptor else "and stays"
            return f"Pod {self._pod} is on node {found.key}, {fate}."
        text = _of_node(found) if isinstance(found, NodeOverview) else _of_queue(found)
        guess = f"; this is a best guess, as {listed(list(self._undecided), _NAMES)} is undecided"
        return f"{found.kind} {found.key} {text}{guess if self._undecided else ''}."

    def document(self) -> Json:
        return {
            "version": VERSION,
            "state": self.state,
            "answer": self.answer(),
            **to_builtins(self._found),
            "undecided": to_builtins(self._undecided),
            "disagreements": to_builtins(self._disagreements),
        }

    def text(self, page: Page, everything: bool) -> str:
        page.heading(self.answer())
        write_undecided(page, self._undecided, everything=everything)
        write_disagreements(page, self._disagreements, everything=everything)
        if isinstance(self._found, NodeOverview):
            _write_node(page, self._found, None if everything else _ROWS)
        else:
            _write_queue(page, self._found, None if everything else _ROWS)
        return str(page)


def _of_queue(queue: QueueOverview) -> str:
    if queue.inactive:
        return f"admits nothing, with {len(queue.waiting):,} waiting: {queue.inactive}"
    text = f"has quota reserved for {counted(len(queue.holders), 'Workload')}"
    if stuck := [each.key for each in queue.holders if each.message]:
        text += f" (of which {listed(stuck, _NAMES)} cannot start yet)"
    if not queue.waiting:
        return f"{text}, and none waiting"
    first = queue.waiting[0]
    return (
        f"{text} and {len(queue.waiting):,} waiting, the first being {first.key}: {first.message}"
    )


def _of_node(node: NodeOverview) -> str:
    states = [*["not Ready"] * (not node.ready), *["cordoned"] * node.cordoned]
    states += [f"tainted {listed(node.taints, _NAMES)}"] if node.taints else []
    rows = {each.resource: each for each in node.resources}
    main = [rows[name] for name in (GPU, CPU) if name in rows] or node.resources[:1]
    free = " and ".join(f"{row.free} of {row.allocatable} {row.resource}" for row in main)
    names = [each.work for each in node.holders]
    text = f"is {' and '.join(states)}, " if states else ""
    text += f"has {free or 'nothing'} free, and is used by {listed(names, _NAMES) or 'no work'}"
    waiting = [each.work for each in node.waiting]
    return text + (
        f"; it cannot take the waiting pods of {listed(waiting, _NAMES)}" if waiting else ""
    )


def _write_queue(page: Page, queue: QueueOverview, most: int | None) -> None:
    page.heading("Quota")
    if queue.kind == "LocalQueue":
        page.text(f"It shares the quota of ClusterQueue {queue.cluster_queue}.")
    if queue.cohort:
        page.text(f"It may borrow from, and lend to, the cohort {queue.cohort}.")
    if rows := [(each.flavor, each.resource, each.quota, each.reserved) for each in queue.quota]:
        page.table(("flavor", "resource", "quota", "reserved"), rows, right=(2, 3))
    _write_workloads(page, "Quota reserved for", queue.holders, most)
    _write_workloads(page, "Waiting, in order", queue.waiting, most)


def _write_workloads(
    page: Page, heading: str, workloads: Sequence[QueuedWorkload], most: int | None
) -> None:
    if workloads:
        page.heading(heading)
    for each in workloads[:most]:
        details = (
            amounts(each.requests),
            f"priority {each.priority}",
            since(each.since, each.planned),
        )
        page.text(f"{each.key} ({', '.join(filter(None, details))})")
        if each.message:
            page.text(each.message, 4)
    page.more(len(workloads) - len(workloads[:most]), "Workload")


def _write_node(page: Page, node: NodeOverview, most: int | None) -> None:
    page.heading("Resources, once the plan's pods are added")
    rows = [(each.resource, each.allocatable, each.requested, each.free) for each in node.resources]
    page.table(("resource", "allocatable", "requested", "free"), rows, right=(1, 2, 3))
    if node.flavors:
        page.text(", ".join(node.flavors), lead="It has the labels of the flavors: ")
    if node.holders:
        page.heading("Used by")
        write_occupants(page, node.holders, most, with_nodes=False)
    if node.waiting:
        page.heading("Why waiting pods do not go here")
    for each in node.waiting[:most]:
        page.text(f"{each.work}: {each.message}.", lead="- ")
    page.more(len(node.waiting) - len(node.waiting[:most]), "waiting job")


def write_occupants(
    page: Page, occupants: Sequence[Occupant], most: int | None, *, with_nodes: bool = True
) -> None:
    for each in occupants[:most]:
        where = f" on {listed(each.nodes, _NAMES)}" if with_nodes else ""
        pods, priority = counted(each.pods, "pod") + where, f"priority {each.priority}"
        details = (pods, amounts(each.requests), priority, since(each.since, each.planned))
        page.text(f"{each.work}: {', '.join(filter(None, details))}", lead="- ")
    page.more(len(occupants) - len(occupants[:most]), "job")


def amounts(requests: Mapping[str, str]) -> str:
    return ", ".join(f"{amount} {name}" for name, amount in requests.items())


def since(seconds: float | None, is_planned: bool) -> str:
    return "new in this plan" if is_planned else f"since {moment(seconds)}" if seconds else ""
