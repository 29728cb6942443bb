"""The event loop in virtual time: at each instant, tell the engine what happens, and settle."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from math import inf

from apportion._admit.reasons import BackingOff
from apportion._engine import Decision, Engine, Evicted, Interrupted, Options, Packed, WorkView
from apportion._model.errors import InputWarning
from apportion._model.events import ExpectPods, Put
from apportion._model.outcome import node_name
from apportion._model.pods import Pod, PodRequirements
from apportion._model.reasons import Reason
from apportion._simulation.arrivals import Arrival
from apportion._simulation.clock import SECOND, ticks
from apportion._simulation.fleet import SimulatedFleet
from apportion._simulation.history import (
    WorkHistory,
    is_created_once,
    queue_of,
    reserved_nodes,
    size_of,
)
from apportion._simulation.look_ahead import next_change
from apportion._simulation.metrics import WAITING, MetricsCollector, NoMetrics
from apportion._simulation.scenario import Scenario, declared_limit
from apportion._simulation.settings import SimulationSettings

# The queue counts as drained at this fraction of its peak: a few jobs may wait for weeks.
_DRAINED = 0.01


class Simulator:
    """Within an instant, work ends first, then outages start or end, then work arrives."""

    def __init__(
        self,
        scenario: Scenario,
        options: Options,
        settings: SimulationSettings,
        *,
        waits_only: bool = False,
    ) -> None:
        self.engine = Engine(options)
        self.now = 0  # in ticks
        self.is_settled = False  # the run ended because nothing more could happen
        self.histories: list[WorkHistory] = []
        self.reasons: dict[str, Reason] = {}  # why work still waits at the end
        self.warnings: set[InputWarning] = set(scenario.warnings)
        self._scenario = scenario
        self._until = None if settings.until is None else ticks(settings.until)
        self._checkpoint = ticks(settings.checkpoint or 0)
        self._fleet = SimulatedFleet(
            self.engine, scenario.initial_state, scenario.fleet.fleet_objects
        )
        collector = NoMetrics if waits_only else MetricsCollector
        self.metrics = collector(self.engine, scenario.initial_state)
        self._waits_only = waits_only
        self._bound: dict[str, Counter[str]] = {}  # by owner, its Pods' nodes at the start
        for event in scenario.initial_state:
            if isinstance(pod := event.value, Pod) and pod.owner and not pod.terminating:
                self._bound.setdefault(pod.owner, Counter())[
                    node_name(event.cluster, pod.node)
                ] += 1
        self._unfinished: dict[str, WorkHistory] = {}
        self._arrivals = deque(scenario.arrivals)
        self._outages = deque(scenario.outages)
        self._ends: list[tuple[int, str]] = []  # a heap; an entry is stale if its work has stopped
        self._dirty: set[str] = set()  # work whose history may be behind the engine
        self._timers_matter_until = -inf  # the time of a start or stop that timers lead to
        self._pod_counts: Counter[PodRequirements] = Counter()
        self._next_expectation = 1  # the number of arrivals at which the engine gets those counts

    def run(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Play to the end, unless `should_stop` says otherwise between two instants."""
        for arrival in self._scenario.running:
            self._arrive(arrival, was_running=True)
        self._play_instant()
        for history in self._unfinished.values():
            is_idle = not (history.running or history.preemptions or history.interruptions)
            if history.was_running and is_idle and not self._has_pods(history.key):
                history.never_ran()
        while (now := self._next_instant()) is not None:
            self.now = now if self._until is None else min(now, self._until)
            self.metrics.timeline.advance(self.now)
            if self.now < now or should_stop():
                break
            self._play_instant()
        self.is_settled = now is None
        for key, history in self._unfinished.items():
            history.count_wait(self.now)
            self._record_reason(key, history)

    def _has_pods(self, key: str) -> bool:
        """Whether any of a piece of work's pods run, or would if nodes were known."""
        if (work := self.engine.work(key)) is None:
            return False
        units = [unit for unit in work.units if not unit.is_propagated]
        if not units:
            return bool(work.binding and work.binding.previous)
        return any(u.cluster.packer.running(u.key) if u.packing else u.is_admitted for u in units)

    def _next_instant(self) -> int | None:
        ends = self._ends
        while ends and not self._is_due(*ends[0]):
            heappop(ends)
        times = [ends[0][0]] if ends else []
        if self._arrivals:
            times.append(ticks(self._arrivals[0].at))
        if self._outages and (times or self._unfinished):
            times.append(ticks(self._outages[0].at))
        if (due := self.engine.next_due()) is not None and (times or self._timers_matter(due)):
            times.append(max(ticks(due - self._scenario.origin), self.now))
        return min(times, default=None)

    def _timers_matter(self, due: float) -> bool:
        """With nothing else left to happen: whether any work will yet start or stop."""
        if due > self._timers_matter_until:
            running = {key: history.running for key, history in self._unfinished.items()}
            self._timers_matter_until = next_change(self.engine, running, self._dirty)
        return due <= self._timers_matter_until

    def _is_due(self, at: int, key: str) -> bool:
        return key in self._unfinished and self._unfinished[key].due == at

    def _play_instant(self) -> None:
        now = self.now
        while self._ends and self._ends[0][0] <= now:
            at, key = heappop(self._ends)
            if self._is_due(at, key):
                self._end(key)
        while self._outages and ticks(self._outages[0].at) <= now:
            self._apply_outage()
        while self._arrivals and ticks(self._arrivals[0].at) <= now:
            self._arrive(self._arrivals.popleft())
        if len(self.histories) >= self._next_expectation:
            self._expect_pods()
        unfinished = None
        while unfinished != len(self._unfinished):  # work that times out frees more as it ends
            unfinished = len(self._unfinished)
            self._observe(self._settle())
        self.metrics.read_nodes()
        timeline = self.metrics.timeline
        is_drained = timeline.value(WAITING) <= timeline.peak(WAITING) * _DRAINED
        if is_drained and not (self._arrivals or self._outages):
            timeline.mark_drained()

    def _settle(self) -> list[Decision]:
        origin, due = self._scenario.origin, self.engine.next_due()
        now = origin + self.now / SECOND
        # A timer that rounds to this microsecond may lie just after it.
        is_due = due is not None and ticks(due - origin) <= self.now
        return self.engine.settle(max(now, due) if due is not None and is_due else now)

    def _arrive(self, arrival: Arrival, *, was_running: bool = False) -> None:
        history = self._new_history(arrival, was_running=was_running)
        created = self._scenario.origin + self.now / SECOND
        spec = arrival.work(arrival.template.created if was_running else created)
        history.gpus = spec.gpus
        for pod_set in spec.pod_sets if self.metrics.has_nodes else ():
            self._pod_counts[pod_set.template.requirements] += pod_set.count
        event = Put(spec, arrival.cluster)
        if self.engine.options.isolated and not was_running:
            self._try_alone(event, history)
            return
        self.engine.apply(event)
        self._dirty.add(history.key)
        if was_running and (work := self.engine.work(history.key)):
            history.ran_before, history.size = ticks(-arrival.at), size_of(work)
        if was_running and spec.binding:
            self._fleet.subtract_from_summaries(spec.binding)

    def _new_history(self, arrival: Arrival, *, was_running: bool) -> WorkHistory:
        run_time, limit = arrival.run_time, None if arrival.is_estimate else declared_limit(arrival)
        history = WorkHistory(arrival.key, self.now, None, self.now, was_running)
        is_cut_short = limit is not None and (run_time is None or limit < run_time)
        if is_cut_short and not self._has_timers(arrival):
            run_time, history.timed_out = limit, True
        if run_time is not None:
            history.remaining = ticks(run_time)
        history.recorded_wait = arrival.recorded_wait
        self.histories.append(history)
        self._unfinished[history.key] = history
        return history

    def _has_timers(self, arrival: Arrival) -> bool:
        """Whether the engine keeps a Workload of it, and so stops it at its maximum run time."""
        work, options = arrival.template, self.engine.options
        is_queued = bool(work.workloads or (work.copies and work.copies.queued))
        return is_queued and options.runs("admit") and not options.isolated

    def _try_alone(self, event: Put, history: WorkHistory) -> None:
        """Decide on work against only what ran at the start, and then undo that."""
        self._observe(self._settle())
        with self.engine.transaction():
            self.engine.apply(event)
            self._settle()
            if work := self.engine.work(history.key):
                self._sync(history, work)
            self._record_reason(history.key, history)

    def _record_reason(self, key: str, history: WorkHistory) -> None:
        if history.running or not (reason := self.engine.why(key)):
            return
        # Work that timed out for lack of clusters or nodes still waits for those, in the end.
        if key not in self.reasons or not (self.is_settled or isinstance(reason, BackingOff)):
            self.reasons[key] = reason

    def _end(self, key: str) -> None:
        self._unfinished.pop(key).end(self.now)
        self.reasons.pop(key, None)
        self.metrics.forget_work(key)
        if work := self.engine.work(key):
            self._fleet.end(work)

    def _apply_outage(self) -> None:
        event = self._outages.popleft()
        for key in sorted(self._fleet.apply_outage(event)):
            self._stop(key, preempted=False)
        if cluster := self._fleet.clusters.get(event.cluster):
            self.metrics.read_cluster(cluster, lost=self._fleet.is_down(event.cluster))
        self.metrics.invalidate_nodes()

    def _expect_pods(self) -> None:
        """New counts have every node scored again, so they are sent at growing intervals."""
        self._next_expectation = len(self.histories) * 3 // 2 + 1
        if self.metrics.has_nodes:
            self.engine.apply(ExpectPods(dict(self._pod_counts)))
            self.metrics.invalidate_nodes()

    def _observe(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Evicted):
                self._evict(decision)
            elif isinstance(decision, Interrupted):
                self._stop(decision.work, preempted=decision.preempted)
            elif isinstance(decision, Packed) and not decision.packing.reservations:
                continue  # most are of this kind once the nodes are full, and change nothing
            self._dirty.add(decision.work)
        dirty, self._dirty = self._dirty, set()
        reports_packing = "pack" in self.engine.options.stages
        for key in dirty:
            history, work = self._unfinished.get(key), self.engine.work(key)
            if history is None or work is None:
                continue
            self._sync(history, work)
            # Placed work takes nodes even without the pack stage, but then no decision says when.
            if not (reports_packing or history.running) and work.member_units:
                self._dirty.add(key)

    def _evict(self, decision: Evicted) -> None:
        key, eviction = decision.work, decision.eviction
        self._fleet.delete_pods(eviction.victim)
        if eviction.deactivation == "MaximumExecutionTimeExceeded":
            if history := self._unfinished.get(key):
                history.timed_out = True
                self._end(key)
            return
        is_timeout = bool(eviction.deactivation) or eviction.reason == "PodsReadyTimeout"
        if is_timeout and (history := self._unfinished.get(key)) and history.started is None:
            history.never_ran()
        if not eviction.cause:  # or else it has stopped in its worker already
            self._stop(key, preempted=not is_timeout and eviction.reason != "NodeFailures")
        if decision.waited_for:
            self.reasons[key] = decision.waited_for

    def _sync(self, history: WorkHistory, work: WorkView) -> None:
        """Update a history, and the metrics, with what the engine has decided."""
        if not history.queue:
            history.queue, history.local_queue, history.priority = queue_of(work)
        if not history.running and work.is_running:
            history.start(self.now, size_of(work))
            self.reasons.pop(history.key, None)
            if not self._waits_only:
                history.nodes = self._nodes_of(work, history)
        elif not history.running:
            units = work.units
            is_admitted = any(u.workload for u in units) and all(u.is_admitted for u in units)
            history.set_admitted(self.now, is_admitted)
        if (due := history.due) is not None:
            heappush(self._ends, (due, history.key))
        if self.metrics.has_nodes:
            self.warnings.update(filter(None, (unit.strategy_warning for unit in work.units)))
        self.metrics.read_work(work, running=history.running)

    def _nodes_of(self, work: WorkView, history: WorkHistory) -> tuple[tuple[str, int], ...]:
        nodes = reserved_nodes(work)
        if self._bound and not (history.preemptions or history.interruptions):
            for owner in {work.key, *(unit.key for unit in work.units)}:
                nodes.update(self._bound.get(owner, ()))
        return tuple(sorted(nodes.items()))

    def _stop(self, key: str, *, preempted: bool) -> None:
        self._dirty.add(key)
        if (history := self._unfinished.get(key)) is None:
            return
        has_run = history.running or history.ran_before > 0
        if preempted:
            history.preemptions += 1
        elif has_run:
            history.interruptions += 1
        if has_run:
            history.stop(self.now, self._checkpoint)
        if (has_run or preempted) and (work := self.engine.work(key)) and is_created_once(work):
            history.is_lost = True
            self._end(key)
