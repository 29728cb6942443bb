"""What Karmada's controller manager does around the scheduler: it taints, evicts and purges.

A simulation follows it over time. A plan shows where that leads, so there nothing waits for a
grace period, or for the toleration of a taint that has yet to be applied. Live, Karmada does this.
"""

from collections.abc import Callable, Iterator
from math import inf

from msgspec.structs import replace

from apportion._engine.decisions import Decision, FailedOver, Interrupted, Placed
from apportion._engine.place_stage import PlaceStage
from apportion._engine.state import FleetState
from apportion._engine.work_state import WorkState
from apportion._model.clusters import Binding, EvictionTask
from apportion._model.durations import format_duration
from apportion._model.errors import InputWarning
from apportion._model.failover import (
    ApplicationFailure,
    ClusterDown,
    FailoverSettings,
    Member,
    TaintUntolerated,
    is_judged_by_pods,
)
from apportion._model.frozen import EMPTY, FrozenMap

_WORKERS = 3  # of the taint manager. Each pauses after an eviction, as the eviction rate says
_PAUSE_AT_RATE_ZERO = 1800
_TICK = 1e-6  # of a simulation's clock


class Failover:
    """A `PeerController`. It looks at work when that is touched, or its time has come."""

    def __init__(
        self,
        settings: FailoverSettings,
        state: FleetState,
        place: PlaceStage,
        requeue: Callable[[WorkState], None],
    ) -> None:
        self._settings, self._state, self._place, self._requeue = settings, state, place, requeue
        self._journal, self._is_simulated = state.journal, state.options.is_simulated
        self._members = dict(settings.members)
        self._started: float | None = None
        self._due: dict[str, float] = {}  # by work
        self._down: dict[str, None] = {}
        # The members that have failed or returned, and when Karmada sees that, once that is known.
        self._probes: dict[str, float | None] = {}
        self._unhealthy: dict[str, FrozenMap[float]] = {}  # since when, by work and cluster
        self._workers: tuple[float, ...] = (-inf,) * _WORKERS  # when each is free

    def touch(self, key: str) -> None:
        self._journal.put(self._due, key, -inf)

    def observe(self, decision: Decision) -> None:
        self.touch(decision.work)

    def set_reachable(self, name: str, *, is_reachable: bool) -> None:
        """Work in a member stops with it, whenever Karmada may come to see that."""
        if name not in self._members or not self._settings.models_outages:
            return
        if is_reachable:
            self._journal.pop(self._down, name)
        else:
            self._journal.put(self._down, name, None)
        self._journal.put(self._probes, name, None)
        for key, work in sorted(self._state.works.items()):
            if work.binding and name in work.clusters:
                self.touch(key)
                if not is_reachable:
                    self._state.report(Interrupted(key))

    def next_due(self) -> float | None:
        times = (*self._due.values(), *self._probes.values())
        return min((time for time in times if time is not None and time > -inf), default=None)

    def begin(self) -> None:
        """Taints do not wait for the scheduler, so the work that they evict competes for room."""
        if self._started is None:
            self._journal.edit(self)._started = self._state.now
            if self._is_simulated:  # what runs at the start is first seen to run
                self._journal.edit(self)._workers = (self._state.now + _TICK,) * _WORKERS
            for member in list(self._members.values()):
                self._put(member)
        for name in sorted(self._probes):
            self._probe(name)
        for work in self._due_work():
            self._evict_by_taints(work)

    def finish(self) -> bool:
        changed = False
        for work in self._due_work():
            self._journal.pop(self._due, work.key)
            self._note_outage(work)
            before = work.binding
            self._evict_by_taints(work)
            if work.binding is before:
                self._evict_unhealthy(work)
            if work.binding is before:
                self._end_tasks(work)
            changed |= work.binding is not before or self._due.get(work.key) == -inf
        return changed or not self._state.queue.is_settled

    def _due_work(self) -> Iterator[WorkState]:
        now = self._state.now
        for key in sorted(key for key, due in self._due.items() if due <= now):
            if (work := self._state.works.get(key)) and work.binding:
                yield work
            else:
                self._journal.pop(self._due, key)
                self._journal.pop(self._unhealthy, key)

    def _is_due(self, work: WorkState, time: float) -> bool:
        """Whether a time has come. If not, the work is looked at again then."""
        if self._state.now < time < self._due.get(work.key, inf):
            self._journal.put(self._due, work.key, time)
        return time <= self._state.now

    def _probe(self, name: str) -> None:
        old, now = self._members[name], self._state.now
        delay, new = self._settings.probed(old, is_reachable=name not in self._down)
        if (due := self._probes[name]) is None:
            self._journal.put(self._probes, name, due := now + delay)
        if due > now:
            return
        self._journal.pop(self._probes, name)
        self._put(new)
        if new.cluster != old.cluster:
            self._state.placer.put(new.cluster)
            self._state.on_capacity_freed()
            for key, work in sorted(self._state.works.items()):
                if work.binding:
                    self.touch(key)
                    self._reopen(work, work.binding)

    def _put(self, member: Member) -> None:
        """Keep a member, and give its new taints their time."""
        added = dict.fromkeys(
            member.cluster.taints, self._state.now if self._is_simulated else -inf
        )
        member = replace(member, added={**added, **member.added})
        self._journal.put(self._members, member.cluster.name, member)

    def _reopen(self, work: WorkState, binding: Binding) -> None:
        """Karmada schedules work again if it lacks clusters, or is to be in all that it can."""
        is_everywhere = binding.placement.division == "duplicated" and not binding.skip_reason
        if is_everywhere and work.result is not None:
            self._journal.edit(work).scheduled_binding = None
        if is_everywhere or work.fit_error:
            self._requeue(work)

    def _note_outage(self, work: WorkState) -> None:
        down = next((ClusterDown(name) for name in work.clusters if name in self._down), None)
        if down != work.outage:
            self._journal.edit(work).outage = down
            if down is None and work.result is not None:
                self._state.report(Placed(work.key, work.result))

    def _taint_eviction(self, binding: Binding, name: str) -> tuple[float, TaintUntolerated] | None:
        member = self._members.get(name) if self._settings.evicts else None
        return member.eviction(binding.placement, self._state.now) if member else None

    def _evict_by_taints(self, work: WorkState) -> None:
        binding, now = work.binding, self._state.now
        assert binding is not None
        for name in work.clusters:
            if (found := self._taint_eviction(binding, name)) is None:
                continue
            due, cause = found
            if self._is_due(work, max(due, self._workers[0])):
                purge = binding.failover and binding.failover.cluster_purge
                self._evict(work, EvictionTask(name, now, purge or self._settings.purge, cause))
                self._take_worker()
            elif not self._is_simulated:
                self._warn(work, f"in {format_duration(round(due - now))} it will be {cause}")

    def _take_worker(self) -> None:
        if self._is_simulated:
            rate = self._settings.eviction_rate
            free = self._state.now + (1 / rate if rate else _PAUSE_AT_RATE_ZERO)
            self._journal.edit(self)._workers = (*self._workers[1:], free)

    def _warn(self, work: WorkState, message: str) -> None:
        field = "spec.placement.clusterTolerations"
        others = tuple(each for each in work.warnings if each.field != field)
        self._journal.edit(work).warnings = (*others, InputWarning(work.key, field, message))

    def _evict_unhealthy(self, work: WorkState) -> None:
        binding, now = work.binding, self._state.now
        assert binding is not None
        rules = binding.failover and binding.failover.application
        if not (rules and is_judged_by_pods(binding)):
            return
        # A member that is down reports nothing.
        units = (u for u in work.member_units if u.cluster.name not in self._down)
        waiting = {unit.cluster.name: unit for unit in units if not unit.is_running}
        earlier = self._unhealthy.get(work.key, EMPTY)
        since = FrozenMap({name: earlier.get(name, now) for name in waiting})
        self._journal.put(self._unhealthy, work.key, since)
        # A second at least, so that time passes while work goes back and forth.
        seconds = max(rules.toleration_seconds, 1) if self._is_simulated else 0
        for name, unit in waiting.items():
            if self._is_due(work, since[name] + seconds):
                why = unit.packing.reason if unit.packing else unit.cluster.admitter.why(unit.key)
                cause = ApplicationFailure(name, rules.toleration_seconds, str(why))
                self._evict(work, EvictionTask(name, now, rules.purge, cause, rules.grace_period))

    def _evict(self, work: WorkState, task: EvictionTask) -> None:
        assert task.cause is not None
        self._place.evict(work, task)
        self._state.report(FailedOver(work.key, task.cluster, task.cause))
        if task.purge == "Directly" or not self._is_simulated:
            self._purge(work, task.cluster, is_replaced=False)
        self._requeue(work)

    def _purge(self, work: WorkState, name: str, *, is_replaced: bool) -> None:
        """A job starts afresh in its new cluster. A service that is up there has missed nothing."""
        was_running = self._place.purge(work, name)
        if was_running and self._is_simulated and not (is_replaced and work.spec.allows_partial):
            self._state.report(Interrupted(work.key))

    def _end_tasks(self, work: WorkState) -> None:
        """A task ends once the work is healthy where it has gone, or at its timeout."""
        binding = work.binding
        assert binding is not None
        if not (self._is_simulated and binding.eviction_tasks):
            return
        is_healthy = work.is_running if is_judged_by_pods(binding) else not work.lacks_clusters
        kept = []
        for task in binding.eviction_tasks:
            seconds = task.grace_period or self._settings.graceful_timeout
            timeout = (task.since or self._started or 0) + seconds
            is_over = task.purge != "Never" and (is_healthy or self._is_due(work, timeout))
            if is_over:
                self._purge(work, task.cluster, is_replaced=work.is_running)
            # The scheduler ignores `tolerationSeconds`. Karmada would go back, and evict again.
            again = self._taint_eviction(binding, task.cluster)
            if not is_over or (again and again[0] <= self._state.now):
                kept.append(task)
        if len(kept) < len(binding.eviction_tasks):
            self._journal.edit(work).binding = replace(binding, eviction_tasks=tuple(kept))
            self._reopen(work, binding)
