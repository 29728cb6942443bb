"""Atomic admission's test of whether a Workload would get clusters and nodes."""

from collections.abc import Callable, Hashable

from msgspec import Struct
from msgspec.structs import replace

from apportion._engine import pending_pods
from apportion._engine.pack_stage import PackStage
from apportion._engine.place_stage import PlaceStage
from apportion._engine.state import FleetState
from apportion._engine.units import Units
from apportion._engine.work_state import ClusterState
from apportion._model.packing import Gang
from apportion._model.pauses import Pausing
from apportion._model.reasons import Reason
from apportion._model.workloads import Assignments, Workload


class ClusterFitChecker(Struct):
    """The `FitChecker` for the Workloads of one cluster. That protocol describes its methods."""

    _cluster: ClusterState
    _state: FleetState
    _units: Units
    _pack: PackStage
    _place: PlaceStage
    _admit: Callable[[ClusterState], None]  # runs a member's admission cycles

    def reserve(self, workload: Workload, assignments: Assignments) -> Reason | None:
        unit, journal = self._cluster.units[workload.key], self._state.journal
        with journal.transaction() as attempt:
            journal.edit(unit).assignments = assignments
            if unit.is_propagated:
                reason = self._place.place_whole(unit.work, self._admit)
            else:
                reason = self._pack.reserve(unit, whole=True)
            if reason is None:
                attempt.commit()
        return reason

    def may_fit(self, workload: Workload, assignments: Assignments) -> bool:
        unit, packer = self._cluster.units[workload.key], self._cluster.packer
        is_plain = unit.needs_nodes and self._cluster.knows_nodes and not unit.existing_pods
        if not is_plain or packer.running(unit.key):
            return True
        pods = unit.pods_with(assignments)
        return all(packer.fit_count(each.template.requirements) >= each.count for each in pods)

    def pods_by_node(
        self, workload: Workload, assignments: Assignments
    ) -> dict[str, dict[str, int]]:
        unit, packer = self._cluster.units[workload.key], self._cluster.packer
        if not unit.needs_nodes:
            return {}
        pods = unit.pods_with(assignments)
        gang = unit.gang(pods, whole=True)
        return {each.pod_set: packer.pods_by_node(unit.key, gang, each) for each in pods}

    def equivalence_key(self, workload: Workload) -> Hashable:
        unit = self._cluster.units[workload.key]
        spec, binding = unit.work.spec, unit.work.binding if unit.is_propagated else None
        has_replicas = binding.previous if binding else self._cluster.packer.running(unit.key)
        if (
            has_replicas
            or unit.existing_pods
            or workload.replaces
            or (binding and (len(spec.workloads) > 1 or spec.copies))
        ):
            return workload.key
        gang = unit.gang(pending_pods.of_pod_sets(workload.pod_sets), whole=True)
        return gang, binding and replace(binding, key="", uid="")

    def release(self, key: str) -> None:
        unit = self._cluster.units[key]
        if (earlier := unit.earlier_slice) and earlier.is_replaced:
            self.release(earlier.key)
        self._units.unassign(unit)
        if not unit.is_propagated:
            self._pack.release(unit)
        elif rank := next((u.rank for u in unit.work.home_units if u.is_schedulable), None):
            # Other pods of the same object stay, so it is placed again, one smaller.
            self._state.queue.add(unit.work, rank)
        else:
            self._place.unplace(unit.work)

    def order_victims(
        self, workload: Workload, assignments: Assignments, candidates: list[Workload]
    ) -> Pausing[list[Workload]]:
        unit = self._cluster.units[workload.key]
        gang = unit.gang(unit.pods_with(assignments), whole=True)
        if not unit.is_propagated:
            return _order_in(self._cluster, gang, candidates)
        orders = []
        for member in self._state.clusters_with_nodes():
            if member is not self._cluster:
                order = _order_in(member, gang, candidates)
                orders.append(((yield from self._cost(workload, assignments, order)), order))
        return min(orders, key=lambda each: each[0])[1] if orders else candidates

    def _cost(
        self, workload: Workload, assignments: Assignments, order: list[Workload]
    ) -> Pausing[tuple[float, int]]:
        """The highest priority, and the number, of the victims that this order needs for a fit."""
        highest = -float("inf")
        with self._state.journal.transaction():
            for count, victim in enumerate(order, 1):
                yield
                highest = max(highest, victim.priority)
                self.release(victim.key)
                if self.reserve(workload, assignments) is None:
                    return highest, count
        return float("inf"), 0


def _order_in(cluster: ClusterState, gang: Gang, candidates: list[Workload]) -> list[Workload]:
    by_key = {candidate.key: candidate for candidate in candidates}
    owners = [(candidate.key, candidate.priority) for candidate in candidates]
    return [by_key[key] for key in cluster.packer.order_victims(gang, owners)]
