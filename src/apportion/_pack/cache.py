"""Who holds what on the nodes: bound pods, and the seats that were planned."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from apportion._capacity import NodeTable
from apportion._capacity.node_info import ANYWHERE, Spot
from apportion._model.journal import Journal
from apportion._model.packing import NodeReservation
from apportion._model.pods import Pod, PodTemplate
from apportion._pack.counts import bump
from apportion._pack.filters.pod_index import Neighbours


class Holding(Struct, frozen=True):
    """Room that pods of one template have on one node."""

    pod_set: str
    template: PodTemplate
    node: str
    count: int
    spot: Spot = ANYWHERE

    @property
    def seat(self) -> NodeReservation:
        spot = self.spot
        return NodeReservation(
            self.pod_set, self.node, self.count, spot.device, spot.cores, spot.zone
        )


class Ledger:
    """The only writer of pods to the table and the neighbours, so that the three agree."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.table = NodeTable(journal)
        self.neighbours = Neighbours(journal)
        self._seats: dict[str, list[Holding]] = {}  # by owner
        self._seated_on: dict[str, dict[str, int]] = {}  # by node, then owner
        self._pods_of: dict[str, dict[str, int]] = {}  # by owner, then key
        self._running: dict[str, dict[str, int]] = {}  # by owner, then pod set
        self._replicas: dict[tuple[str, str], dict[str, int]] = {}  # by (owner, pod set), then node

    def running(self, owner: str) -> Mapping[str, int]:
        return self._running.get(owner, {})

    def replicas(self, owner: str, pod_set: str) -> Mapping[str, int]:
        """The running and planned pods of a pod set, by node."""
        return self._replicas.get((owner, pod_set), {})

    def seats(self, owner: str) -> list[Holding]:
        return self._seats.get(owner, [])

    def holdings(self, owner: str) -> Iterator[Holding]:
        """An owner's seats and bound pods."""
        yield from self.seats(owner)
        for key in self._pods_of.get(owner, ()):
            if pod := self.table.pod(key):
                yield Holding(pod.pod_set, pod.template, pod.node, 1, self.table.spot(key))

    def put_pod(self, pod: Pod) -> None:
        if (old := self.table.pod(pod.key)) != pod:
            if old:
                self._count_pod(old, -1)
            self._count_pod(pod, 1)
            self.table.put_pod(pod)

    def remove_pod(self, key: str) -> None:
        if pod := self.table.pod(key):
            self._count_pod(pod, -1)
            self.table.remove_pod(key)

    def seat(self, owner: str, holding: Holding) -> None:
        if owner in self._seats:
            self._seats[owner].append(holding)
            self.journal.on_undo(self._seats[owner].pop)
        else:
            self.journal.put(self._seats, owner, [holding])
        self._count_seat(owner, holding, holding.count)
        self.table.reserve(holding.node, holding.template.requirements, holding.count, holding.spot)

    def unseat(self, owner: str, node: str | None = None) -> None:
        """Take back an owner's seats: all of them, or those on one node."""
        kept = []
        for holding in self.journal.pop(self._seats, owner) or ():
            if node is None or holding.node == node:
                self._count_seat(owner, holding, -holding.count)
                shape = holding.template.requirements
                self.table.unreserve(holding.node, shape, holding.count, holding.spot)
            else:
                kept.append(holding)
        if kept:
            self.journal.put(self._seats, owner, kept)

    def release(self, owner: str) -> None:
        self.unseat(owner)
        for key in list(self._pods_of.get(owner, ())):
            self.remove_pod(key)

    def seated_on(self, node: str) -> list[str]:
        return sorted(self._seated_on.get(node, ()))

    def _count_pod(self, pod: Pod, change: int) -> None:
        self.neighbours.add(pod.template, pod.node, change, pod.terminating)
        if pod.owner:
            bump(self._pods_of, pod.owner, pod.key, change)
            if not pod.terminating:
                self._count_replicas(pod.owner, pod.pod_set, pod.node, change)
        self.journal.on_undo(self._count_pod, pod, -change)

    def _count_seat(self, owner: str, holding: Holding, change: int) -> None:
        self.neighbours.add(holding.template, holding.node, change, False)
        bump(self._seated_on, holding.node, owner, change)
        self._count_replicas(owner, holding.pod_set, holding.node, change)
        self.journal.on_undo(self._count_seat, owner, holding, -change)

    def _count_replicas(self, owner: str, pod_set: str, node: str, change: int) -> None:
        bump(self._running, owner, pod_set, change)
        bump(self._replicas, (owner, pod_set), node, change)
