"""What follows an eviction in a plan: the victim stops, and queues again if it still exists.

The order is that of a live Kueue. A victim keeps its quota while the scheduler has anything else
to decide. It is queued as it releases that, a Pod's replacement comes a little later, and the
inadmissible Workloads of its cohort tree last.
"""

from collections.abc import Callable

from apportion._engine.state import FleetState
from apportion._engine.work_state import ClusterState, SchedulingUnit
from apportion._model.workloads import AfterEviction, Eviction, PreemptionLoop

# One Workload may preempt another a few times while the rest settles. This often is a loop.
_LOOP_REPEATS = 8
_Pair = tuple[str, str]  # the keys of a preemptor and its victim


class Victims:
    def __init__(self, state: FleetState, release: Callable[[SchedulingUnit, bool], None]) -> None:
        """`release` frees a unit's quota and nodes, and queues it again if told to."""
        self._state = state
        self._release = release
        self._stopping: dict[str, SchedulingUnit] = {}
        self._replaced: dict[str, SchedulingUnit] = {}  # their Pods are yet to be made anew
        self._repeats: dict[_Pair, int] = {}

    def add(self, unit: SchedulingUnit, eviction: Eviction) -> None:
        state, journal = self._state, self._state.journal
        if unit.workload and unit.workload.admission and not unit.first_eviction:
            journal.edit(unit).first_eviction = eviction
        if state.options.atomic:  # as the controller has it, with its rules against loops
            self._stop(unit)
            self._replace_pods()
            return
        journal.put(self._stopping, unit.key, unit)
        if eviction.preemptor:
            pair = eviction.preemptor, eviction.victim
            journal.put(self._repeats, pair, self._repeats.get(pair, 0) + 1)
            if self._repeats[pair] >= _LOOP_REPEATS:
                unit.cluster.admitter.end_loop(eviction.preemptor)

    def advance(self, cluster: ClusterState) -> bool:
        """Take the next step once a cluster's scheduler is idle. Returns whether there was one."""
        self._replace_pods()
        units = [unit for _, unit in sorted(self._stopping.items()) if unit.cluster is cluster]
        # Kueue releases a Pod's quota as it deletes it, but waits for a job's controller.
        for unit in [unit for unit in units if _fate(unit) != "requeued"] or units:
            self._stop(unit)
            self._state.journal.pop(self._stopping, unit.key)
        return cluster.admitter.advance_requeue() or bool(units)

    def loops(self) -> list[PreemptionLoop]:
        """Each group of Workloads that preempt each other again and again."""
        groups: list[tuple[set[str], list[_Pair]]] = []
        for pair, repeats in self._repeats.items():
            if repeats >= _LOOP_REPEATS // 2:  # the others in a loop may have had fewer turns
                joined = [each for each in groups if not each[0].isdisjoint(pair)]
                keys = set(pair).union(*(keys for keys, _ in joined))
                pairs = [pair, *(other for _, pairs in joined for other in pairs)]
                groups = [*(each for each in groups if each not in joined), (keys, pairs)]
        return sorted(
            PreemptionLoop(tuple(sorted(pairs)))
            for _, pairs in groups
            if any(self._repeats[pair] >= _LOOP_REPEATS for pair in pairs)
        )

    def _stop(self, unit: SchedulingUnit) -> None:
        fate = _fate(unit)
        self._release(unit, fate == "requeued")
        if fate == "replaced":
            self._state.journal.put(self._replaced, unit.key, unit)

    def _replace_pods(self) -> None:
        """A new Pod has a new Workload, which stands under the key of the old one."""
        state = self._state
        for key, unit in sorted(self._replaced.items()):
            assert unit.workload is not None
            state.journal.pop(self._replaced, key)
            new = unit.workload.replacement(state.now)
            state.journal.edit(unit).timed = new
            unit.cluster.admitter.put_workload(new)


def _fate(unit: SchedulingUnit) -> AfterEviction:
    assert unit.workload is not None
    return unit.workload.after_eviction
