"""Parts entering and leaving their cluster's queues, and taking their turn for room."""

from msgspec.structs import replace

from apportion._engine.pack_stage import Seating
from apportion._engine.scheduling_queue import Rank, Tier
from apportion._engine.state import Part, Site, State, Task
from apportion._model.packing import PendingPods
from apportion._model.workloads import Assignment, Workload


def rank_by_priority(tier: Tier, task: Task, key: str, site: Site) -> Rank:
    work = task.work
    return (tier, -work.priority, work.created, key.rpartition("/")[2], key, site.name)


class Roster:
    def __init__(self, state: State, seating: Seating) -> None:
        self._state = state
        self._seating = seating
        self._admits = state.options.runs("admit")

    def enrol(self, task: Task, site: Site, workload: Workload) -> Part:
        """Add or update the part that a Workload stands for."""
        state = self._state
        part = self._part(workload.key, task, site, workload)
        if not self._admits:
            if workload.active:
                given = workload.admission.assignments if workload.admission else ()
                self.grant(part, given, rank_by_priority(Tier.ADMITTED, task, part.key, site))
            return part
        if workload.evicting and state.options.victims != "linger":
            workload = replace(workload, admission=None, evicting=False)
            self._seating.clear(part)
        site.admitter.put_workload(workload)
        admission = workload.admission
        # Atomic admission holds room from the moment that it reserves quota.
        if admission and (state.options.atomic or not admission.awaited_checks):
            if not workload.evicting:
                since, priority = admission.reserved_at, workload.priority
                rank = (Tier.ALREADY_ADMITTED, since, -priority, workload.name, part.key, site.name)
                self.grant(part, admission.assignments, rank)
        elif part.granted is not None:
            self.revoke(part)
            self._seating.unseat(part)
            state.room_grew()
        return part

    def enlist(self, task: Task, site: Site, share: tuple[PendingPods, ...]) -> Part:
        """Add or update a part that needs no admission."""
        part = self._part(task.work.key, task, site, None)
        self._state.journal.assign(part, "share", share)
        return part

    def grant(self, part: Part, assignments: tuple[Assignment, ...], rank: Rank) -> None:
        journal = self._state.journal
        journal.assign(part, "granted", assignments)
        if part.eviction:
            journal.assign(part, "eviction", None)
        self.line_up(part, rank)

    def line_up(self, part: Part, rank: Rank) -> None:
        """Give a part that may start its turn for clusters or nodes."""
        state = self._state
        state.journal.assign(part, "rank", rank)
        if part.site is part.task.home and state.is_propagated(part.task):
            state.backlog.add(part.task, rank)
        elif self._seating.applies_to(part):
            state.backlog.add(part, rank)

    def revoke(self, part: Part) -> None:
        self._state.journal.assign(part, "granted", None)
        self._state.backlog.discard(part)

    def dismiss(self, part: Part) -> None:
        """Forget a part, and free its quota and seats. Its Pods go by their own events."""
        if part.workload and self._admits:
            part.site.admitter.remove_workload(part.key)
        self._seating.unseat(part)
        self._state.backlog.discard(part)
        self._state.journal.pop(part.site.parts, part.key)

    def _part(self, key: str, task: Task, site: Site, workload: Workload | None) -> Part:
        journal = self._state.journal
        part = site.parts.get(key)
        if part is None or part.task is not task:
            part = Part(key, task, site, workload)
            journal.put(site.parts, key, part)
            return part
        if part.workload and not workload and self._admits:
            site.admitter.remove_workload(key)
        journal.assign(part, "workload", workload)
        return part
