"""The result of `apportion pack`, as JSON or a table, with each node before and after."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from msgspec import Struct, to_builtins

from apportion._model.outcome import PackingOutcome
from apportion._model.packing import NodeReservation, Packing
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import CPU, GPU, MEMORY, PODS, format_amount, readable_amount
from apportion._model.text import counted
from apportion._model.undecided import Undecided
from apportion._pack import NodeUsage
from apportion._report.document import VERSION, EntryBuilder, Json
from apportion._report.terminal import Page
from apportion._report.undecided import undecided_entries, write_undecided

_ROWS = 30


class PackResult(Struct, frozen=True):
    requirements: PodRequirements
    packing: Packing
    running: Mapping[str, int]  # instances by node, before
    before: list[NodeUsage]
    after: list[NodeUsage]
    undecided: Mapping[str, Undecided]  # has the pods, if where they go is only a best guess

    @property
    def added(self) -> Counter[str]:
        """The new pods on each node."""
        return Counter(PackingOutcome("", [("", self.packing)]).nodes)

    @property
    def resources(self) -> list[str]:
        """The resources that the pod asks for, CPU and memory first."""
        pod = self.requirements
        names = {*pod.requests, *([GPU] if pod.gpu_share else [])} or {PODS}
        return sorted(names, key=lambda name: (name != CPU, name != MEMORY, name))


def pack_document(result: PackResult) -> Json:
    """An entry like those of a plan's `packing`, with the strategy and every node's usage."""
    added, resources = result.added, result.resources
    by_node = {}
    for before, after in zip(result.before, result.after, strict=True):
        name = before.node.name
        running = result.running.get(name, 0)
        was, now = ({r: _used(usage, r) for r in resources} for usage in (before, after))
        by_node[name] = {
            "allocatable": {r: format_amount(r, before.allocatable.get(r, 0)) for r in resources},
            "before": {"instances": running, "used": was},
            "after": {"instances": running + added[name], "used": now},
        }
    running = sum(result.running.values())
    entry = EntryBuilder().packing(PackingOutcome("", [("", result.packing)], running))
    entry["undecided"] = to_builtins(undecided_entries(result.undecided))
    return {"version": VERSION, "strategy": result.packing.strategy, **entry, "room": by_node}


def pack_table(page: Page, result: PackResult, *, everything: bool) -> str:
    packing, added = result.packing, result.added
    write_undecided(page, undecided_entries(result.undecided), everything=everything)
    guess = "Best guess: " if result.undecided else ""
    if packing.reason:
        page.heading(guess + ("Refused" if packing.unplaced else "Nothing to add"))
        page.text(f"{packing.reason}.")
    else:
        page.heading(
            f"{guess}{packing.strategy} adds {counted(added.total(), 'pod')} "
            f"on {len(added):,} of {counted(len(result.before), 'node')}"
        )
    shown = nodes = list(zip(result.before, result.after, strict=True))
    if len(nodes) > _ROWS and not everything:
        shown = ([pair for pair in nodes if pair[0].node.name in added] or nodes)[:_ROWS]
    page.blank()
    rows = []
    for before, after in shown:
        name = before.node.name
        running = result.running.get(name, 0)
        instances = _change(f"{running:,}", f"{running + added[name]:,}")
        rows.append([name, instances, *(_cell(before, after, r) for r in result.resources)])
    page.table(("node", "instances", *result.resources), rows)
    page.more(len(nodes) - len(shown), "node")
    _write_devices(page, packing.reservations, {before.node.name for before, _ in shown})
    return str(page)


def _write_devices(page: Page, reservations: tuple[NodeReservation, ...], nodes: set[str]) -> None:
    by_node: dict[str, Counter[str]] = defaultdict(Counter)
    for reservation in reservations:
        if reservation.node in nodes and (devices := _devices(reservation)):
            by_node[reservation.node][devices] += 1
    if by_node:
        page.heading("Devices and cores")
        rows = [(node, n, devices) for node, on in by_node.items() for devices, n in on.items()]
        page.table(("node", "pods", "on"), rows, right={1})


def _devices(reservation: NodeReservation) -> str:
    parts = [] if reservation.device is None else [f"GPU {reservation.device}"]
    if reservation.claimed:
        parts.append(", ".join(name.rpartition("/")[2] for name in reservation.claimed))
    if reservation.cores:
        parts.append("cores " + ",".join(f"{core}={shares}" for core, shares in reservation.cores))
    if reservation.zone:
        parts.append(f"NUMA zone {reservation.zone}")
    return "; ".join(parts)


def _cell(before: NodeUsage, after: NodeUsage, resource: str) -> str:
    old, new = (_used(usage, resource, readable_amount) for usage in (before, after))
    allocatable = readable_amount(resource, before.allocatable.get(resource, 0))
    return f"{_change(old, new)} of {allocatable}"


def _used(usage: NodeUsage, resource: str, show: Callable[[str, int], str] = format_amount) -> str:
    if resource != GPU:
        return show(resource, usage.used.get(resource, 0))
    whole, part = divmod(usage.gpu_used, WHOLE_GPU)
    return f"{whole}.{part:03}".rstrip("0") if part else str(whole)


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"
