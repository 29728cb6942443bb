"""One cluster's admit stage: events in, cycles out, and questions about the state between."""

from collections.abc import Generator, Iterable

from apportion._admit.cache import usage as status
from apportion._admit.cache.cache import Books
from apportion._admit.explain import facts
from apportion._admit.explain.diagnosis import Diagnosis
from apportion._admit.fit_checker import FitChecker
from apportion._admit.scheduler.cycle import CycleResult
from apportion._admit.scheduler.scheduler import Scheduler
from apportion._model.errors import InputWarning
from apportion._model.events import QueueSetting
from apportion._model.journal import Journal
from apportion._model.nodes import Node
from apportion._model.pods import Namespace, Pod
from apportion._model.queues import ClusterQueue, Flavor, LocalQueue, QueueUsage, Topology
from apportion._model.reasons import Reason
from apportion._model.workloads import Admission, Workload

Value = QueueSetting | Namespace | Node | Pod


class Admitter:
    """Events may come in any order. Every change goes through the journal, and so can be undone."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._books = Books(journal)
        self._scheduler = Scheduler(self._books)
        # Those of the last cycle, in which questions are answered.
        self._now = 0.0
        self._room: FitChecker | None = None
        self._diagnosis: Diagnosis | None = None

    def put(self, value: Value) -> None:
        self._change(value, gone=False)

    def remove(self, value: Value) -> None:
        self._change(value, gone=True)

    def put_workload(self, workload: Workload) -> None:
        """Add or update a workload. It holds what its `admission` says, or else it waits."""
        self._outdate()
        self._books.submit(workload)

    def remove_workload(self, key: str) -> None:
        """Forget a workload that has finished or was deleted."""
        self._outdate()
        self._books.withdraw(key)

    def release(self, key: str, requeue: bool) -> None:
        """Free the quota of an evicted workload, which has stopped."""
        self._outdate()
        self._books.release(key, requeue)

    def capacity_freed(self) -> None:
        """The room has grown, so work that it refused is tried again."""
        self._outdate()
        self._books.agenda.room_freed()

    def cycle(
        self, now: float, room: FitChecker | None = None
    ) -> Generator[CycleResult | None, None, CycleResult | None]:
        """The next scheduling cycle that decides anything, or None once all is at rest.

        With a room, work is admitted only if it gets clusters and nodes there too. It yields None
        at a pause, where nothing may read or change the state, and an empty result where a caller
        may also stop, and call again later.
        """
        self._journal.assign(self, "_now", now)
        self._journal.assign(self, "_room", room)
        if not self._scheduler.has_work:
            return None
        self._outdate()
        return (yield from self._scheduler.cycle(now, room))

    def admission(self, key: str) -> Admission | None:
        entry = self._books.entries.get(key)
        return entry.holding.admission if entry and entry.holding else None

    def cluster_queue(self, key: str) -> str:
        """Where a workload holds quota or would get it; empty if its LocalQueue is missing."""
        entry = self._books.entries.get(key)
        if entry is None:
            return ""
        if entry.holding:
            return entry.holding.queue.name
        local = self._books.local_queues.get((entry.workload.namespace, entry.workload.queue))
        return local.cluster_queue if local else ""

    def why(self, key: str) -> Reason:
        """Why a workload is not admitted. Ask once all is at rest."""
        if self._diagnosis is None:
            self._books.refresh()
            self._diagnosis = Diagnosis(self._books, self._now, self._room)
            self._journal.on_undo(self._outdate)
        diagnosis = self._diagnosis
        reason = diagnosis.why(self._books.entries[key])
        self._diagnosis = diagnosis  # what it tried out on the room has been undone
        return reason

    def explain(self, key: str) -> facts.QuotaFacts:
        self._books.refresh()
        return facts.explain(self._books, self._books.entries[key], self._now, self._room)

    def cluster_queues(self) -> dict[str, QueueUsage]:
        self._books.refresh()
        forest = self._books.forest
        return {name: status.cluster_queue(forest, name) for name in sorted(forest.queue_specs)}

    def local_queues(self) -> dict[str, QueueUsage]:
        self._books.refresh()
        queues = sorted(self._books.local_queues.items())
        return {"/".join(key): status.local_queue(self._books, local) for key, local in queues}

    def cohorts(self) -> dict[str, QueueUsage]:
        self._books.refresh()
        forest = self._books.forest
        roots = [name for name, member in forest.cohorts.items() if member.parent is None]
        return status.cohorts(forest, [*roots, *forest.faults])

    def cluster_queue_usage(self, name: str) -> QueueUsage | None:
        self._books.refresh()
        forest = self._books.forest
        return status.cluster_queue(forest, name) if name in forest.queue_specs else None

    def local_queue_usage(self, key: str) -> QueueUsage | None:
        """The key is `namespace/name`."""
        self._books.refresh()
        namespace, _, name = key.partition("/")
        local = self._books.local_queues.get((namespace, name))
        return status.local_queue(self._books, local) if local else None

    def cohort_usage(self, name: str) -> QueueUsage | None:
        self._books.refresh()
        return status.cohorts(self._books.forest, [name]).get(name)

    def flavor(self, name: str) -> Flavor | None:
        return self._books.forest.flavors.get(name)

    def warnings(self) -> Iterable[InputWarning]:
        self._books.refresh()
        return list(self._books.forest.notices())

    def _change(self, value: Value, *, gone: bool) -> None:
        books = self._books
        self._outdate()
        if isinstance(value, Pod):
            if books.floor.set_pod(value.key, None if gone else value):
                books.agenda.nodes_freed()
        elif isinstance(value, Node):
            if books.floor.set_node(value.name, None if gone else value):
                books.agenda.nodes_freed()
        elif isinstance(value, Namespace):
            books.set_namespace(value, gone=gone)
        elif isinstance(value, LocalQueue):
            books.set_local_queue(value, gone=gone)
        elif books.forest.change(value, gone=gone):
            if isinstance(value, Flavor | Topology):
                books.floor.forget_grids()
            elif isinstance(value, ClusterQueue):
                for holding in books.forest.queue(value.name).holdings.values():
                    books.agenda.inspect(holding.entry)

    def _outdate(self) -> None:
        self._diagnosis = None
        if self._journal.recording:
            self._journal.on_undo(self._outdate)
