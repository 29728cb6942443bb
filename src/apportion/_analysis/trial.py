"""One plan of the input, and how far one piece of work gets in it."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from apportion._admit import CycleResult
from apportion._analysis.target import ExplainTarget
from apportion._engine import ClusterView, Engine, UnitView, WorkView, load, plan_for
from apportion._model.events import Put
from apportion._model.queues import ClusterQueue, Preemption
from apportion._place import ClusterFacts


class BlockedAt(IntEnum):
    """The stage that stops the work. A greater value means that it got further."""

    ADMIT = 0
    PLACE = 1
    ADMIT_IN_MEMBER = 2
    PACK = 3
    NOTHING = 4


class TrialPlan:
    """A plan on one engine, with the state of the target read from that engine."""

    def __init__(self, engine: Engine, target: ExplainTarget, start: float) -> None:
        self.engine = engine
        self.target = target
        self.start = start
        self._steps: Iterator[object] = iter(())

    def plan(self, events: Sequence[Put]) -> None:
        plan_for(self.target.work, self.engine, events, self.start)

    def plan_until_known(self, events: Sequence[Put]) -> None:
        """Plan, but stop as soon as no later decision can change whether the work runs."""
        engine = self.engine
        if engine.options.isolated:
            self.plan(events)
            return
        load(engine, events)
        preempts = any(
            isinstance(each.value, ClusterQueue) and each.value.preemption != Preemption()
            for each in events
        )
        members_admit = any(c.has_queues and c is not engine.hub for c in engine.clusters())
        self._steps = engine.steps(self.start)
        for step in self._steps:
            if members_admit or step is None:
                continue
            # Staged admission has ended once any work has been tried for clusters or nodes.
            admission_ended = not (engine.options.atomic or isinstance(step, CycleResult))
            if admission_ended or not preempts:
                stage = self.blocked_at
                if stage is BlockedAt.NOTHING or (admission_ended and stage is BlockedAt.ADMIT):
                    return

    def finish(self) -> None:
        """Make the decisions that `plan_until_known` left out."""
        for _ in self._steps:
            pass

    @property
    def work(self) -> WorkView:
        work = self.engine.work(self.target.work)
        assert work is not None
        return work

    @property
    def units(self) -> Sequence[UnitView]:
        """The scheduling units that the target stands for, in the order of the stages."""
        work = self.work
        named = [unit for unit in work.units if unit.key == self.target.workload]
        if named and named[0].cluster is work.home:
            return [*named, *work.member_units]
        return named or work.units

    @property
    def blocked_at(self) -> BlockedAt:
        return self.blocker()[0]

    def blocker(self) -> tuple[BlockedAt, UnitView | None]:
        """The stage that stops the work, and the first of its units that waits there."""
        work, units = self.work, self.units
        waiting = next((unit for unit in units if not unit.is_admitted), None)
        if candidate := next((unit for unit in units if unit.is_candidate), None):
            return BlockedAt.ADMIT_IN_MEMBER, candidate
        if waiting and waiting.cluster is work.home:
            return BlockedAt.ADMIT, waiting
        if work.lacks_clusters:
            return BlockedAt.PLACE, None
        if waiting:
            return BlockedAt.ADMIT_IN_MEMBER, waiting
        waiting = next((unit for unit in units if not unit.is_running), None)
        return (BlockedAt.PACK, waiting) if waiting else (BlockedAt.NOTHING, None)

    def feasible_clusters(self, facts: ClusterFacts) -> list[ClusterView]:
        """The clusters that passed the place stage's filters, the best first."""
        found = (self.engine.cluster(each.name) for each in facts.clusters if not each.ruled_out)
        return [cluster for cluster in found if cluster]
