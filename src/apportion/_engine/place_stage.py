"""Sending propagated work to its clusters, where each share is queued or packed."""

from collections.abc import Callable

from msgspec.structs import replace

from apportion._engine import pending_pods
from apportion._engine.decisions import Placed, Unschedulable
from apportion._engine.pack_stage import Seating
from apportion._engine.scheduling_queue import Rank, Want
from apportion._engine.state import Part, Site, State, Task
from apportion._engine.units import Roster
from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.errors import InputWarning
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.packing import Gang, PendingPods
from apportion._model.reasons import Reason

Demands = tuple[PendingPods, ...]
_KEEP_TOGETHER = "a cluster spread constraint with maxGroups 1 keeps it in one"
_SPLIT = {
    "replicas": f"its pod sets are dealt out over the clusters in order; {_KEEP_TOGETHER}",
    "none": f"Karmada cannot resize it, so each of its clusters runs all of it; {_KEEP_TOGETHER}",
}


class Placing:
    def __init__(self, state: State, roster: Roster, seating: Seating) -> None:
        self._state = state
        self._roster = roster
        self._seating = seating
        # Seats held for work that its member has yet to admit, so that later estimates fall.
        self._pencilled: dict[tuple[str, str], Site] = {}
        self.before_deciding: Callable[[str, Binding], None] | None = None
        self.now = 0.0

    def place(self, task: Task, rank: Rank) -> Want | None:
        """Place a task as its peers would. Shares that fit no node wait in their cluster."""
        state, pods = self._state, pending_pods.of_task(task)
        binding = self._binding(task, pods)
        asked = None if task.refusal else task.asked
        if task.division is not None and asked and asked.replicas == binding.replicas:
            self._send(task, asked, task.division, pods)
        elif refusal := self._place_anew(task, binding, pods):
            state.journal.assign(task, "asked", binding)
            state.journal.assign(task, "refusal", refusal)
            state.report(Unschedulable(task.work.key, refusal))
            return Want((replace(binding, key="", uid=""), pods))
        for part in task.copies:
            if part.workload is None:
                turn = (*rank[:4], part.key, part.site.name)
                state.journal.assign(part, "rank", turn)
                if self._seating.pack(part):
                    state.backlog.park(part, turn, self._seating.want(part))
        return None

    def place_whole(self, task: Task) -> Reason | None:
        """Place and pack all of a task, passing over clusters with no real fit, or do nothing."""
        pods = pending_pods.of_task(task)
        return self._place_whole(task, self._binding(task, pods), pods)

    def unplace(self, task: Task) -> None:
        """Free all that a task has in member clusters, whether it ran before or was just placed."""
        state, binding = self._state, task.binding
        assert binding is not None
        self._keep_copies(task, ())
        for site in state.sites.values():
            site.packer.release(task.work.key)
        state.placer.forget(binding.key)
        if binding.previous:
            state.placer.release(binding)
            self._reopen(task, EMPTY)
        state.journal.assign(task, "division", None)
        state.backlog.discard(task)

    def leave(self, task: Task, cluster: str) -> None:
        """Take a lost cluster from a task, which keeps its other clusters."""
        assert task.binding is not None
        assert task.division is not None
        self._keep_copies(task, tuple(part for part in task.copies if part.site.name != cluster))
        self._reopen(task, _without(task.binding.previous, cluster))
        rest = replace(task.division, clusters=_without(task.division.clusters, cluster))
        self._state.journal.assign(task, "division", rest)

    def _reopen(self, task: Task, previous: FrozenMap[int]) -> None:
        """Make a task's binding one to schedule again, from the clusters that it still has."""
        binding = task.binding
        assert binding is not None
        skip_reason = None if binding.skip_reason == "settled" else binding.skip_reason
        journal = self._state.journal
        journal.assign(
            task, "binding", replace(binding, previous=previous, skip_reason=skip_reason)
        )
        journal.assign(task, "asked", None)

    def erase_pencilled(self) -> None:
        if self._pencilled:
            for (_, key), site in self._pencilled.items():
                site.packer.unreserve(key)
            self._state.journal.assign(self, "_pencilled", {})

    def _binding(self, task: Task, pods: Demands) -> Binding:
        assert task.binding is not None
        binding = pending_pods.sized_binding(task, self._state.placer.reopened(task.binding), pods)
        if task.division is not None and not binding.skip_reason:
            return replace(binding, previous=task.division.clusters, fresh=False)
        return binding

    def _place_anew(self, task: Task, binding: Binding, pods: Demands) -> Reason | None:
        if self._state.options.atomic:
            refusal = self._place_whole(task, binding, pods)
            # These may yet run: in part, where they are, or once their member has preempted.
            hopeful = task.work.elastic or binding.skip_reason or task.queues_in_members
            if refusal is None or not hopeful:
                return refusal
        division = self._decide(task, binding, pods, frozenset())
        if isinstance(division, Reason):
            return division
        self._commit(task, binding, division, pods)
        return None

    def _place_whole(self, task: Task, binding: Binding, pods: Demands) -> Reason | None:
        without: frozenset[str] = frozenset()
        first_miss = None
        while True:
            division = self._decide(task, binding, pods, without)
            if isinstance(division, Reason):
                return first_miss or division
            with self._state.journal.transaction() as attempt:
                miss = self._commit(task, binding, division, pods) or self._pack_whole(task)
                if miss is None:
                    attempt.commit()
                    return None
            cluster, reason = miss
            first_miss = first_miss or reason
            if binding.skip_reason or cluster in without:
                return first_miss
            without |= {cluster}

    def _pack_whole(self, task: Task) -> tuple[str, Reason] | None:
        for part in task.copies:
            if part.workload is None and (reason := self._seating.pack(part, whole=True)):
                return part.site.name, reason
        return None

    def _decide(
        self, task: Task, binding: Binding, pods: Demands, without: frozenset[str]
    ) -> ScheduleResult | Reason:
        if not self._state.options.runs("place"):
            return self._anywhere(binding, pods)
        division = self._state.placer.schedule(binding, without)
        if self.before_deciding and not without:
            self.before_deciding(task.work.key, binding)
        return division

    def _anywhere(self, binding: Binding, pods: Demands) -> ScheduleResult:
        """Without the place stage: where it already is, or the member with most room for it."""
        sites = list(self._state.sites_with_nodes())
        if binding.previous or not sites or not pods:
            return ScheduleResult(FrozenMap(sorted(binding.previous.items())))
        best = max(sites, key=lambda site: site.packer.fit_count(pods[0].template.requirements))
        return ScheduleResult(FrozenMap({best.name: binding.replicas}))

    def _commit(
        self, task: Task, binding: Binding, division: ScheduleResult, pods: Demands
    ) -> tuple[str, Reason] | None:
        """Use up the room. If a share that awaits admission fits no node, its cluster and why."""
        state, journal = self._state, self._state.journal
        if state.options.runs("place") and not binding.skip_reason:
            self._hold(task, binding, division, pods)
            if "place" in state.options.stages:
                state.report(Placed(task.work.key, division))
        journal.assign(task, "asked", binding)
        journal.assign(task, "division", division)
        journal.assign(task, "refusal", None)
        return self._send(task, binding, division, pods)

    def _hold(self, task: Task, binding: Binding, division: ScheduleResult, pods: Demands) -> None:
        state, notices = self._state, []
        assert task.binding is not None
        if len(pods) > 1 and binding.revision in _SPLIT and not _is_whole(division, binding):
            message = _SPLIT[binding.revision]
            notices.append(InputWarning(task.work.key, "spec.placement.replicaScheduling", message))
        if notices := notices + state.placer.warnings(binding, division):
            state.journal.assign(task, "notices", tuple(notices))
        if lean := pending_pods.condensed(binding, pods):
            added = (name for name in division.clusters if name not in task.binding.previous)
            binding, division = lean, ScheduleResult(FrozenMap(dict.fromkeys(added, lean.replicas)))
        if not state.options.isolated:
            counted = task.binding.previous  # what the clusters' summaries already include
            held = binding if binding.previous is counted else replace(binding, previous=counted)
            state.placer.assume(held, division, self.now)

    def _send(
        self, task: Task, binding: Binding, division: ScheduleResult, pods: Demands
    ) -> tuple[str, Reason] | None:
        """Bring the task's copies into line with its division."""
        sites, copies = self._state.sites, task.work.copies
        if not task.copies and sites.keys().isdisjoint(division.clusters):
            return None
        parts: list[Part] = []
        miss = None
        for cluster, share in pending_pods.shares(pods, binding, division):
            if (site := sites.get(cluster)) is None:
                continue
            workloads = copies.workloads(cluster, division.clusters[cluster]) if copies else ()
            if not workloads:
                parts.append(self._roster.enlist(task, site, self._unseen(task, cluster, share)))
                continue
            is_new = False
            for workload in workloads:
                part = site.parts.get(workload.key)
                if part is None or part.workload != workload:
                    part, is_new = self._roster.enrol(task, site, workload), True
                parts.append(part)
            if is_new and cluster not in binding.previous:
                miss = miss or self._pencil(task, site, share)
        self._keep_copies(task, tuple(parts))
        return miss

    def _unseen(self, task: Task, cluster: str, share: Demands) -> Demands:
        """A share, less its replicas that have finished, or that run with no trace in the input."""
        assert task.binding is not None
        assert task.division is not None
        previous, copies = task.binding.previous, task.work.copies
        remaining = task.work.remaining.get(cluster)
        if remaining is not None and task.division.clusters[cluster] == previous.get(cluster):
            return pending_pods.first(share, remaining)
        if cluster not in previous or task.parts or (copies and cluster in copies.existing):
            return share
        grows = task.division.clusters[cluster] > previous[cluster]
        return pending_pods.beyond(share, previous[cluster]) if grows else ()

    def _pencil(self, task: Task, site: Site, share: Demands) -> tuple[str, Reason] | None:
        options = self._state.options
        if not site.knows_nodes or not options.runs("admit") or not share:
            return None
        owner = f"{task.work.key} (pencilled)"
        self._state.journal.put(self._pencilled, (site.name, owner), site)
        reason = site.packer.pack(owner, Gang(share, partial=not options.atomic)).reason
        return (site.name, reason) if reason else None

    def _keep_copies(self, task: Task, parts: tuple[Part, ...]) -> None:
        kept = set(parts)
        clusters = {part.site for part in parts}
        for part in task.copies:
            if part not in kept:
                self._roster.dismiss(part)
                if part.site not in clusters:
                    self._seating.clear(part)
        self._state.journal.assign(task, "copies", parts)


def _is_whole(division: ScheduleResult, binding: Binding) -> bool:
    """Whether each cluster gets all of the replicas."""
    return set(division.clusters.values()) <= {binding.replicas}


def _without(clusters: FrozenMap[int], name: str) -> FrozenMap[int]:
    return FrozenMap({cluster: count for cluster, count in clusters.items() if cluster != name})
