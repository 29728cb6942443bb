"""The engine's interface, and the loop that runs the stages until nothing is left to decide."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from apportion._admit import CycleResult
from apportion._engine.decisions import Admitted, Decision, Evicted
from apportion._engine.event_handlers import EventHandlers
from apportion._engine.fit_checker import ClusterFitChecker
from apportion._engine.options import Options
from apportion._engine.outcome import OutcomeBuilder
from apportion._engine.pack_stage import PackStage, unschedulable_key
from apportion._engine.place_stage import PlaceStage
from apportion._engine.scheduling_queue import Rank, Tier, UnschedulableKey
from apportion._engine.state import DecisionFacts, FleetState
from apportion._engine.units import Units
from apportion._engine.views import ClusterView, UnitView, WorkView
from apportion._engine.work_state import ClusterState, SchedulingUnit, WorkState
from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.events import HUB, Assume, Event, ExpectPods, Forget, Put, Release, Remove
from apportion._model.journal import Transaction
from apportion._model.outcome import Outcome
from apportion._model.packing import Gang, Packing, PendingPods
from apportion._model.pods import PodTemplate
from apportion._model.reasons import Reason
from apportion._place import ClusterFacts

# An admission cycle, an item that was tried for clusters or nodes, or None for a pause.
Step = CycleResult | WorkView | UnitView | None


class Engine:
    """Takes events, and makes decisions. It does no I/O and reads no clock."""

    def __init__(self, options: Options) -> None:
        self.options = options
        state = self._state = FleetState(options)
        self._pack = PackStage(state)
        self._units = Units(state, self._pack)
        self._place = PlaceStage(state, self._units, self._pack)
        self._handlers = EventHandlers(state, self._units, self._pack, self._place)
        self._sequence = 0  # counts admissions and evictions to order them, so is never undone

    def apply(self, event: Event) -> None:
        """Change the state. What follows from it is decided by the next `settle`."""
        state = self._state
        match event:
            case Put():
                self._handlers.put(event)
            case Remove():
                self._handlers.remove(event)
            case Release(quota_only=True):
                state.cluster(event.cluster).admitter.release(event.key, True)
            case Release():
                if unit := state.cluster(event.cluster).units.get(event.key):
                    self._release(unit, requeue=True)
            case Assume():
                state.placer.assume(event.binding, event.result, event.at)
            case Forget(what="placement"):
                state.placer.forget(event.key)
                state.on_capacity_freed()
            case Forget():
                if unit := state.cluster(event.cluster).units.get(event.key):
                    self._pack.unreserve(unit)
            case ExpectPods():
                state.journal.edit(state).expected_pods = event.counts
                for cluster in state.clusters_with_nodes():
                    cluster.packer.set_expected_pods(event.counts)

    def settle(self, now: float) -> list[Decision]:
        """Decide all that can be decided. Return the decisions made since the last call."""
        for _ in self.steps(now):
            pass
        return self.take_decisions()

    def take_decisions(self) -> list[Decision]:
        """The decisions made since the last call of this or of `settle`."""
        state = self._state
        decisions = list(state.decisions)
        state.journal.edit(state).decisions = []
        return decisions

    def steps(self, now: float) -> Iterator[Step]:
        """Decide as `settle` does, a step at a time. `take_decisions` returns the decisions.

        Between two steps lies a fixed amount of work, however much is pending: one workload's
        flavor assignment, one ordering of victims, or a few tries at placing and packing it.

        At a pause (None) a decision is half made, with trial changes in open transactions. The
        caller may do other work there, but must neither read nor change the engine, and must
        discard it if it stops there. At any other step it may read the engine, or stop.
        """
        state, queue = self._state, self._state.queue
        state.journal.edit(state).now = now
        while True:
            sequence = self._sequence
            if self.options.atomic:
                for _ in queue.drain(Tier.ALREADY_ADMITTED, self._attempt):
                    yield None
            yield from self._admit(state.hub)
            yield from queue.drain(Tier.QUEUED_IN_MEMBERS, self._attempt)
            self._place.drop_provisional()
            for cluster in state.clusters_with_queues:
                if cluster is not state.hub:
                    yield from self._admit(cluster)
            is_settled = queue.is_settled and sequence == self._sequence
            yield from queue.drain(Tier.BARE_POD, self._attempt)
            if is_settled:
                return

    def expire_assumed(self, before: float) -> bool:
        """Stop counting the placements made before a time. Whether work may now be retried."""
        if self._state.placer.expire(before):
            self._state.on_capacity_freed()
        return not self._state.queue.is_settled

    def transaction(self) -> Transaction:
        """A block whose events and decisions are undone unless it commits."""
        return self._state.journal.transaction()

    @contextmanager
    def record_facts(self, work: str, workload: str = "") -> Iterator[DecisionFacts]:
        """Within the block, keep the facts behind each decision on one piece of work."""
        self._state.facts = facts = DecisionFacts(work, workload)
        try:
            yield facts
        finally:
            self._state.facts = None

    # The rest changes nothing.

    @property
    def now(self) -> float:
        return self._state.now

    @property
    def decision_count(self) -> int:
        """All the decisions made so far, including those that were undone."""
        return self._state.decision_count

    @property
    def hub(self) -> ClusterView:
        return self._state.hub

    def cluster(self, name: str) -> ClusterView | None:
        """None for a member that is known only by its Cluster object."""
        return self._state.clusters.get(name)

    def clusters(self) -> Iterable[ClusterView]:
        """Sorted by name, so the hub is first."""
        return [cluster for _, cluster in sorted(self._state.clusters.items())]

    def work(self, key: str) -> WorkView | None:
        return self._state.works.get(key)

    def works(self) -> Iterable[WorkView]:
        return self._state.works.values()

    def why(self, key: str) -> Reason | None:
        """Why a piece of work waits, at the first stage that stops it. Ask once settled."""
        if (work := self._state.works.get(key)) is None:
            return None
        for unit in work.units:
            if not unit.is_schedulable and self.options.runs("admit"):
                return unit.cluster.admitter.why(unit.key)
        packings = (unit.packing for unit in work.units if unit.packing)
        return work.fit_error or next((each.reason for each in packings if each.unplaced), None)

    def explain_placement(self, binding: Binding) -> ClusterFacts:
        """How each cluster would be judged for a binding now."""
        return self._state.placer.explain(binding)

    def try_place(self, binding: Binding) -> ScheduleResult | Reason | None:
        """Where a binding would go now, or why nowhere. None if it would not be scheduled."""
        placer = self._state.placer
        return None if placer.reopened(binding).skip_reason else placer.schedule(binding)

    def try_pack(self, pod: PodTemplate, cluster: str = HUB) -> Packing:
        """Where one more pod would go now."""
        with self.transaction():
            gang = Gang((PendingPods("main", 1, pod),))
            return self._state.cluster(cluster).packer.pack("(trial)", gang)

    def outcome(self, key: str | None = None) -> Outcome:
        """All that has been decided, or only the entries of one piece of work."""
        builder = OutcomeBuilder(self.options)
        for work in self.works() if key is None else [self._state.works[key]]:
            builder.add(work)
        return builder.build(self.clusters() if key is None else (), self.now)

    def _admit(self, cluster: ClusterState) -> Iterator[Step]:
        """Run a cluster's admission cycles until one decides nothing."""
        state, options = self._state, self.options
        if not options.runs("admit") or not cluster.has_queues:
            return
        checker = self._fit_checker(cluster) if options.atomic else None
        while cycle := (
            yield from cluster.admitter.cycle(state.now + options.cycle_seconds, checker)
        ):
            if options.cycle_seconds:
                state.journal.edit(state).now += options.cycle_seconds
            for key, admission in cycle.admitted:
                unit = cluster.units[key]
                self._sequence += 1
                state.report(Admitted(unit.work.key, cluster.name, key, admission))
                if options.atomic or not admission.awaited_checks:
                    rank = (Tier.ADMITTED, self._sequence, 0, "", key, cluster.name)
                    self._units.assign(unit, admission.assignments, rank)
            for eviction in cycle.evicted:
                unit = cluster.units[eviction.victim]
                state.report(Evicted(unit.work.key, cluster.name, eviction))
                state.journal.edit(unit).eviction = eviction
                if options.on_eviction != "await_release":
                    self._release(unit, requeue=options.on_eviction == "requeue")
                yield None
            self._sequence += len(cycle.evicted)
            yield cycle

    def _release(self, unit: SchedulingUnit, *, requeue: bool) -> None:
        unit.cluster.admitter.release(unit.key, requeue)
        self._fit_checker(unit.cluster).release(unit.key)
        self._state.on_capacity_freed()

    def _fit_checker(self, cluster: ClusterState) -> ClusterFitChecker:
        return ClusterFitChecker(cluster, self._state, self._units, self._pack, self._place)

    def _attempt(self, item: WorkState | SchedulingUnit, rank: Rank) -> UnschedulableKey | None:
        if isinstance(item, WorkState):
            return self._place.place(item, rank)
        return unschedulable_key(item) if self._pack.reserve(item) else None
