"""One plan of the input, seen from one piece of work."""

from collections.abc import Sequence
from enum import IntEnum

from apportion._engine import planning
from apportion._engine.engine import Engine
from apportion._engine.explain.target import Target
from apportion._engine.state import Part, Task
from apportion._model.events import Put


class Reach(IntEnum):
    """The stage that stops the work."""

    ADMIT = 0
    PLACE = 1
    ADMIT_IN_MEMBER = 2
    PACK = 3
    RUNS = 4


class Trial:
    def __init__(self, engine: Engine, target: Target, events: Sequence[Put], start: float) -> None:
        self.engine = engine
        self.target = target
        self.start = start
        planning.settle_for(target.work, engine, events, start)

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
