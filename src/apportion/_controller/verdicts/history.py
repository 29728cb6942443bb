"""The last few seconds' changes to Workloads and queues, and how to undo them in the engine."""

from collections import deque
from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from apportion._engine import Engine
from apportion._model.events import Put, Remove, Value
from apportion._model.work import Work
from apportion._model.workloads import Workload

# Kueue requeues a second after quota is freed. The rest is for its cycles, and for both watches.
SECONDS = 5
_HOLDING = attrgetter("admission", "pod_sets")
_DECIDING = attrgetter(
    *("admission", "evicting", "active", "requeue_at", "priority", "pod_sets", "queue", "hold")
)


class WorkloadChange(NamedTuple):
    at: float
    key: str
    before: Workload | None
    after: Workload | None
    queues: tuple[str, ...]  # its ClusterQueues before and after

    @property
    def requeues(self) -> bool:
        """Whether Kueue then tries the inadmissible Workloads of the cohort tree again."""
        before, after = self.before, self.after
        if before is None or before.admission is None:
            return False
        return after is None or _HOLDING(before) != _HOLDING(after)

    def concerns(self, queues: Collection[str]) -> bool:
        """Cohort trees share only the nodes of a topology."""
        given = self.before.admission.assignments if self.before and self.before.admission else ()
        return any(name in queues for name in self.queues) or any(each.domains for each in given)

    def undo(self, engine: Engine) -> None:
        set_workload(engine, self.key, self.before)


class SettingChange(NamedTuple):
    """Of a queue, flavor, namespace or node."""

    at: float
    before: Value | None
    after: Value | None
    key: str = ""
    requeues: bool = True

    def concerns(self, queues: Collection[str]) -> bool:
        return True

    def undo(self, engine: Engine) -> None:
        if self.before:
            engine.apply(Put(self.before))
        elif self.after:
            engine.apply(Remove(self.after))


Change = WorkloadChange | SettingChange


class History:
    def __init__(self) -> None:
        self._changes: deque[Change] = deque()

    def add(self, change: Change) -> None:
        """One that alters no decision is left out."""
        self._forget_before(change.at - SECONDS)
        before, after = (
            _DECIDING(each) if isinstance(each, Workload) else each
            for each in (change.before, change.after)
        )
        if before != after:
            self._changes.append(change)

    def recent(self, now: float, queues: Collection[str]) -> list[Change]:
        """The changes that bear on these ClusterQueues, newest first."""
        self._forget_before(now - SECONDS)
        return [each for each in reversed(self._changes) if each.concerns(queues)]

    def _forget_before(self, time: float) -> None:
        while self._changes and self._changes[0].at < time:
            self._changes.popleft()


def set_workload(engine: Engine, key: str, workload: Workload | None) -> None:
    """Replace or remove one Workload, whatever work it is part of."""
    unit = engine.hub.units.get(key)
    spec = unit.work.spec if unit else Work(key, packs=False)
    others = tuple(each for each in spec.workloads if each.key != key)
    if workloads := (*others, workload) if workload else others:
        engine.apply(Put(replace(spec, workloads=workloads)))
    elif unit:
        engine.apply(Remove(spec))
