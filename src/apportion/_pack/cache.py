"""What is on the nodes, by owner: bound pods, and reservations for pods that are not bound yet."""

from collections.abc import Iterator, Mapping

import numpy as np

from apportion._capacity import NodeTable
from apportion._capacity.arrays import Ints
from apportion._model.journal import Journal
from apportion._model.kube_scheduler import SchedulerSettings
from apportion._model.packing import NodeReservation, PendingPods
from apportion._model.pods import Pod
from apportion._pack.filters.pod_index import PodIndex, add_count
from apportion._pack.strategies.scorer import NodeScorer

_NO_ROWS = np.zeros(0, np.int64)


class NodeCache:
    """The only writer of pods to the node table and the pod index, so that the three agree."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.table = NodeTable(journal)
        self.pod_index = PodIndex()
        self.settings = SchedulerSettings()
        self.scorer = NodeScorer(self.table, {})
        self._reserved: dict[str, list[NodeReservation]] = {}  # by owner
        self._reserved_on: dict[str, dict[str, int]] = {}  # by node, then owner
        self._pods_of: dict[str, dict[str, int]] = {}  # by owner, then key
        self._running: dict[str, dict[str, int]] = {}  # by owner, then pod set
        self._replicas: dict[tuple[str, str], dict[str, int]] = {}  # by (owner, pod set), then node

    def running(self, owner: str) -> dict[str, int]:
        """By pod set, the bound pods that are not terminating, plus the reserved ones."""
        return dict(self._running.get(owner, ()))

    def replicas(self, owner: str, pod_set: str) -> Mapping[str, int]:
        """The running and reserved pods of a pod set, by node."""
        return self._replicas.get((owner, pod_set), {})

    def reserved(self, owner: str) -> list[NodeReservation]:
        return self._reserved.get(owner, [])

    def allocations(self, owner: str) -> Iterator[NodeReservation]:
        """An owner's reservations and, in the same form, its bound pods."""
        yield from self.reserved(owner)
        for key in self._pods_of.get(owner, ()):
            if pod := self.table.pod(key):
                devices = self.table.devices(key)
                yield NodeReservation(pod.pod_set, pod.template, pod.node, 1, *devices)

    def unfilled_domains(self, owner: str, pods: PendingPods) -> list[tuple[Ints, int]]:
        """The rows of each assigned topology domain that lacks pods, and how many it lacks."""
        assert pods.domains is not None
        rows_of = self.table.masks.domains(pods.domains.levels)
        running = self.table.column(self.replicas(owner, pods.pod_set))
        assigned = [(rows_of.get(values, _NO_ROWS), count) for values, count in pods.domains.counts]
        lacking = [(rows, count - int(running[rows].sum())) for rows, count in assigned]
        return [(rows, count) for rows, count in lacking if count > 0]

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

    def remove_node(self, name: str) -> list[str]:
        """Return the owners that lose reservations."""
        owners = sorted(self._reserved_on.get(name, ()))
        for owner in owners:
            self.unreserve(owner, name)
        self.table.remove_node(name)
        return owners

    def reserve(self, owner: str, pods: NodeReservation) -> None:
        if owner in self._reserved:
            self._reserved[owner].append(pods)
            self.journal.on_undo(self._reserved[owner].pop)
        else:
            self.journal.put(self._reserved, owner, [pods])
        self._count_reserved(owner, pods, pods.count)
        self.table.reserve(pods.node, pods.template.requirements, pods.count, pods)

    def unreserve(self, owner: str, node: str | None = None) -> None:
        """Drop an owner's reservations: all of them, or those on one node."""
        kept = []
        for pods in self.journal.pop(self._reserved, owner) or ():
            if node is None or pods.node == node:
                self._count_reserved(owner, pods, -pods.count)
                self.table.reserve(pods.node, pods.template.requirements, -pods.count, pods)
            else:
                kept.append(pods)
        if kept:
            self.journal.put(self._reserved, owner, kept)

    def release(self, owner: str) -> None:
        """Drop the reservations, and forget the bound pods."""
        self.unreserve(owner)
        for key in list(self._pods_of.get(owner, ())):
            self.remove_pod(key)

    def _count_pod(self, pod: Pod, change: int) -> None:
        self.pod_index.add(pod.template, pod.node, change, pod.terminating)
        if pod.owner:
            add_count(self._pods_of, pod.owner, pod.key, change)
            if not pod.terminating:
                self._count_replicas(pod.owner, pod.pod_set, pod.node, change)
        self.journal.on_undo(self._count_pod, pod, -change)

    def _count_reserved(self, owner: str, pods: NodeReservation, change: int) -> None:
        self.pod_index.add(pods.template, pods.node, change, False)
        add_count(self._reserved_on, pods.node, owner, change)
        self._count_replicas(owner, pods.pod_set, pods.node, change)
        self.journal.on_undo(self._count_reserved, owner, pods, -change)

    def _count_replicas(self, owner: str, pod_set: str, node: str, change: int) -> None:
        add_count(self._running, owner, pod_set, change)
        add_count(self._replicas, (owner, pod_set), node, change)
