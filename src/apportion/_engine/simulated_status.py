"""The parts of a Workload's status that timers read, as a simulated cluster would write them.

Live they arrive with each `Put`. In a simulation nobody writes them, so the engine does.
"""

from collections.abc import Collection

from msgspec.structs import replace

from apportion._engine.state import FleetState
from apportion._engine.timers import can_time_out
from apportion._engine.work_state import SchedulingUnit, WorkState
from apportion._model.workloads import Workload


def adopted(workload: Workload) -> Workload:
    """As a simulation takes it from the input. Pods count as ready only once they have nodes."""
    if workload.admission is None:
        return workload
    since = workload.admission.reserved_at if workload.admitted_at is None else workload.admitted_at
    return replace(workload, admitted_at=since, pods_ready=workload.pods_ready and None)


class SimulatedStatus:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self.is_on = state.options.is_simulated and state.options.runs("admit")
        self.touched: dict[str, None] = {}

    def touch(self, key: str) -> None:
        """Note that a piece of work may have gained or lost quota, clusters or nodes."""
        if self.is_on:
            self._state.journal.put(self.touched, key, None)

    def update(self) -> None:
        """Once the engine has settled, bring the touched work and its timers up to date."""
        if not (touched := self.touched):
            return
        state = self._state
        state.journal.edit(self).touched = {}
        knows_nodes = any(cluster.knows_nodes for cluster in state.clusters.values())
        for work in filter(None, map(state.works.get, touched)):
            unready = _without_nodes(work) if knows_nodes else ()
            for unit in work.units:
                if (old := unit.timed) and (knows_nodes or can_time_out(old)):
                    new = _updated(old, unit, state.now, is_ready=unit not in unready)
                    state.journal.edit(unit).timed = new
                    state.timers.update(unit)


def _updated(workload: Workload, unit: SchedulingUnit, now: float, *, is_ready: bool) -> Workload:
    admission = unit.cluster.admitter.admission(unit.key)
    if admission != workload.admission:
        # Rounded to the simulator's microseconds, so that errors do not add up.
        ran = 0 if workload.admitted_at is None else round(now - workload.admitted_at, 6)
        return replace(
            workload,
            admission=admission,
            admitted_at=now if admission and not admission.awaited_checks else None,
            past_run_time=workload.past_run_time + ran,
            pods_ready=is_ready,
            unready_since=None,
        )
    if admission and is_ready != bool(workload.pods_ready):
        return replace(workload, pods_ready=is_ready, unready_since=None if is_ready else now)
    return workload


def _without_nodes(work: WorkState) -> Collection[SchedulingUnit]:
    """The units that hold quota for a pod that has no node."""
    unready = {unit for unit in work.units if not unit.is_running}
    if work.is_propagated and (unready or work.lacks_clusters):
        # Where the hub admits pods one by one, the members' shortfall falls on the newest.
        held = [unit for unit in work.home_units if unit.is_schedulable]
        held.sort(key=lambda unit: bool(unit.timed and unit.timed.pods_ready))
        packings = (unit.packing for unit in work.member_units if unit in unready)
        lacking = sum(max(each.unplaced, 1) if each else 1 for each in packings)
        if work.lacks_clusters:
            placed = sum(work.result.clusters.values()) if work.result and len(held) > 1 else 0
            lacking += max(len(held) - placed, 0)
        unready.update(held[:lacking])
    return unready
