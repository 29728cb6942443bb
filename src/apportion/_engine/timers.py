"""The engine's timers: at most one for each Workload, and those of assumed placements.

`_model.lifecycle` has the rules. This module keeps their times, and applies those that fall due.
"""

from heapq import heappop, heappush

from msgspec.structs import replace

from apportion._engine.options import Options
from apportion._engine.work_state import SchedulingUnit
from apportion._model import lifecycle
from apportion._model.journal import Journal
from apportion._model.lifecycle import WorkloadState
from apportion._model.workloads import Eviction, Workload

# A unit's cluster and key. An assumed placement's timer has no key, and its time as the cluster.
_Name = tuple[str, str]


def can_time_out(workload: Workload) -> bool:
    return workload.max_execution_time is not None or workload.pods_ready is False


class Timers:
    """A heap whose changes are journaled. An entry that `_set` no longer has is passed over."""

    def __init__(self, journal: Journal, options: Options) -> None:
        self._journal = journal
        self._options = options
        self._heap: list[tuple[float, _Name]] = []
        self._set: dict[_Name, tuple[float, SchedulingUnit | None]] = {}

    def next_due(self) -> float | None:
        heap = self._heap
        while heap:
            due, name = heap[0]
            if (timer := self._set.get(name)) and timer[0] == due:
                return due
            self._journal.on_undo(heappush, heap, heappop(heap))
        return None

    def pop(self) -> SchedulingUnit | None:
        """Remove the timer that `next_due` found. Return its unit, or None for a placement's."""
        timer = self._journal.pop(self._set, self._heap[0][1])
        assert timer is not None
        return timer[1]

    def update(self, unit: SchedulingUnit) -> None:
        """Set, move or cancel a unit's timer, as its Workload's state and fields call for."""
        timed, admitter, due = unit.timed, unit.cluster.admitter, None
        if timed and timed.managed and (timed.requeue_at is not None or can_time_out(timed)):
            due = lifecycle.due(timed, admitter.state(unit.key), admitter.settings.pods_ready)
        if due is not None:
            self._put((unit.cluster.name, unit.key), due, unit)
        elif self._set:
            self.cancel(unit)

    def cancel(self, unit: SchedulingUnit) -> None:
        if self._set:
            self._journal.pop(self._set, (unit.cluster.name, unit.key))

    def expire_assumed(self, at: float) -> None:
        """Set the timer of the placements assumed at a time. Offline no summary ever shows them."""
        if self._options.is_live:
            self._put((str(at), ""), at + lifecycle.ASSUMED_SECONDS, None)

    def end_backoff(self, unit: SchedulingUnit) -> None:
        assert unit.timed is not None
        self._journal.edit(unit).timed = replace(unit.timed, requeue_at=None)
        unit.cluster.admitter.requeue(unit.key)

    def time_out(self, unit: SchedulingUnit, now: float) -> Eviction | None:
        """Evict a unit whose timer is due, unless it has lost its admission since that was set."""
        workload, admitter = unit.timed, unit.cluster.admitter
        if workload is None or admitter.state(unit.key) is not WorkloadState.ADMITTED:
            return None
        workload, eviction = lifecycle.time_out(workload, admitter.settings.pods_ready, now)
        self._journal.edit(unit).timed = workload
        admitter.evict(workload, eviction.reason, eviction.policy, now)
        return eviction

    def _put(self, name: _Name, due: float, unit: SchedulingUnit | None) -> None:
        if self._set.get(name) != (due, unit):
            self._journal.put(self._set, name, (due, unit))
            heappush(self._heap, (due, name))
