"""One plan of the input, seen from one piece of work."""

from collections.abc import Sequence
from enum import IntEnum

from apportion._admit import CycleResult
from apportion._analysis.target import Target
from apportion._engine import planning
from apportion._engine.engine import Engine
from apportion._engine.state import Part, Task
from apportion._model.events import Put
from apportion._model.queues import ClusterQueue, Preemption


class Reach(IntEnum):
    """The stage that stops the work."""

    ADMIT = 0
    PLACE = 1
    ADMIT_IN_MEMBER = 2
    PACK = 3
    RUNS = 4


class Trial:
    def __init__(self, engine: Engine, target: Target, start: float) -> None:
        self.engine = engine
        self.target = target
        self.start = start

    def plan(self, events: Sequence[Put]) -> None:
        planning.settle_for(self.target.work, self.engine, events, self.start)

    def plan_until_known(self, events: Sequence[Put]) -> None:
        """Plan only as far as later decisions could still change whether the work runs."""
        engine, state = self.engine, self.engine.state
        if state.options.isolated:
            self.plan(events)
            return
        planning.load(engine, events)
        preempts = any(
            isinstance(each.value, ClusterQueue) and each.value.preemption != Preemption()
            for each in events
        )
        in_members = any(site is not state.hub for site in state.sites_with_queues)
        for step in engine.steps(self.start):
            if in_members or step is None:
                continue
            # Staged admission is over once any work has had its turn for room.
            is_over = not state.options.atomic and not isinstance(step, CycleResult)
            if is_over or not preempts:
                reach = self.reach
                if reach is Reach.RUNS or (is_over and reach is Reach.ADMIT):
                    return

    @property
    def task(self) -> Task:
        return self.engine.state.tasks[self.target.work]

    @property
    def parts(self) -> list[Part]:
        """The parts that the target stands for, in the order of the stages."""
        parts, only = [*self.task.parts, *self.task.copies], self.target.workload
        named = [part for part in parts if part.key == only]
        if named and named[0].site is self.task.home:
            return [*named, *self.task.copies]
        return named or parts

    def obstacle(self) -> tuple[Reach, Part | None]:
        """The stage that stops the work, and the first of its parts that waits there."""
        engine, task, parts = self.engine, self.task, self.parts
        waiting = next((part for part in parts if not engine.is_admitted(part)), None)
        if waiting and waiting.site is task.home:
            return Reach.ADMIT, waiting
        if engine.lacks_clusters(task):
            return Reach.PLACE, None
        if waiting:
            return Reach.ADMIT_IN_MEMBER, waiting
        waiting = next((part for part in parts if not engine.has_room(part)), None)
        return (Reach.PACK, waiting) if waiting else (Reach.RUNS, None)

    @property
    def reach(self) -> Reach:
        return self.obstacle()[0]
