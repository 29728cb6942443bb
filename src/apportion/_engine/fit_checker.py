"""What atomic admission asks of the later stages."""

from collections.abc import Hashable

from msgspec.structs import replace

from apportion._engine import pending_pods
from apportion._engine.pack_stage import Seating
from apportion._engine.place_stage import Placing
from apportion._engine.state import Part, Site, State
from apportion._engine.units import Roster
from apportion._model.packing import Gang
from apportion._model.pauses import Pausing
from apportion._model.reasons import Reason
from apportion._model.workloads import Assignment, Workload


class SiteRoom:
    """The clusters and nodes behind one cluster's queues."""

    def __init__(
        self, site: Site, state: State, roster: Roster, seating: Seating, placing: Placing
    ) -> None:
        self._site = site
        self._state = state
        self._roster = roster
        self._seating = seating
        self._placing = placing

    def reserve(self, workload: Workload, assignments: tuple[Assignment, ...]) -> Reason | None:
        part, journal = self._site.parts[workload.key], self._state.journal
        with journal.transaction() as attempt:
            journal.assign(part, "granted", tuple(assignments))
            if self._leaves(part):
                reason = self._placing.place_whole(part.task)
            else:
                reason = self._seating.pack(part, whole=True)
            if reason is None:
                attempt.commit()
        return reason

    def may_fit(self, workload: Workload, assignments: tuple[Assignment, ...]) -> bool:
        """False only if `reserve` would refuse. It is quick, and changes nothing."""
        part, packer = self._site.parts[workload.key], self._site.packer
        if self._leaves(part) or not self._seating.applies_to(part) or packer.running(part.key):
            return True
        pods = pending_pods.as_granted(part, assignments)
        return all(packer.fit_count(each.template.requirements) >= each.count for each in pods)

    def equivalence_key(self, workload: Workload) -> Hashable:
        """Equal for workloads that `reserve` accepts or refuses alike, given equal assignments."""
        part = self._site.parts[workload.key]
        work, binding = part.task.work, part.task.binding if self._leaves(part) else None
        has_a_past = binding.previous if binding else self._site.packer.running(part.key)
        if has_a_past or (binding and (len(work.workloads) > 1 or work.copies)):
            return workload.key
        gang = self._seating.gang(part, pending_pods.wanted(workload.pod_sets), whole=True)
        return gang, binding and replace(binding, key="", uid="")

    def release(self, key: str) -> None:
        part = self._site.parts[key]
        self._roster.revoke(part)
        if not self._leaves(part):
            self._seating.clear(part)
        elif rank := next((p.rank for p in part.task.parts if p.may_start), None):
            # Other pods of the same object stay, so it is placed again, one smaller.
            self._state.backlog.add(part.task, rank)
        else:
            self._placing.unplace(part.task)

    def order_victims(
        self, workload: Workload, assignments: tuple[Assignment, ...], candidates: list[Workload]
    ) -> Pausing[list[Workload]]:
        part = self._site.parts[workload.key]
        gang = self._seating.gang(part, pending_pods.as_granted(part, assignments), whole=True)
        if not self._leaves(part):
            return self._order_in(self._site, gang, candidates)
        orders = []
        for site in self._state.sites_with_nodes():
            if site is not self._site:
                order = self._order_in(site, gang, candidates)
                orders.append(((yield from self._cost(workload, assignments, order)), order))
        return min(orders, key=lambda each: each[0])[1] if orders else candidates

    def _order_in(self, site: Site, gang: Gang, candidates: list[Workload]) -> list[Workload]:
        by_key = {candidate.key: candidate for candidate in candidates}
        owners = [(candidate.key, candidate.priority) for candidate in candidates]
        return [by_key[key] for key in site.packer.order_victims(gang, owners)]

    def _cost(
        self, workload: Workload, assignments: tuple[Assignment, ...], order: list[Workload]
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

    def _leaves(self, part: Part) -> bool:
        return part.site is part.task.home and self._state.is_propagated(part.task)
