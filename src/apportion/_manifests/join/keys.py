"""The joined work by key, and the events that bring the engine up to date with it."""

from apportion._manifests.jobs.registry import INTEGRATIONS
from apportion._manifests.join.objects import JoinedWork, WorkObjects
from apportion._model.events import Put, Remove


class WorkKeys:
    """Kinds of different groups, or a Workload and a binding, can want the same key.

    The one that ranks first has it, and the others get their API group as a suffix.
    """

    def __init__(self) -> None:
        self.by_key: dict[str, JoinedWork] = {}
        self._previous: dict[str, JoinedWork | None] = {}  # what the engine has, of changed keys
        self._also_wanted_by: dict[str, dict[WorkObjects, None]] = {}
        self._displaced: dict[WorkObjects, None] = {}

    def free_key(self, key: str, group: str, objects: WorkObjects) -> str:
        while (other := self.by_key.get(key)) and _rank(other.objects) < _rank(objects):
            self._also_wanted_by.setdefault(key, {})[objects] = None
            key = f"{key}.{group or 'core'}"
        return key

    def replace(self, objects: WorkObjects, work: list[JoinedWork]) -> None:
        """Put what some objects are joined into in place of what they were."""
        for old in objects.joined:
            if self.by_key.get(key := old.work.key) is old:
                self._previous.setdefault(key, self.by_key.pop(key))
                self._displaced |= self._also_wanted_by.pop(key, {})
        objects.joined = work
        for new in work:
            if other := self.by_key.get(key := new.work.key):
                self._displaced[other.objects] = None
            self._previous.setdefault(key, other)
            self.by_key[key] = new

    def take_displaced(self) -> dict[WorkObjects, None]:
        """The work that has lost its key, or may get a better one."""
        displaced, self._displaced = self._displaced, {}
        return displaced

    def take_events(self) -> list[Put | Remove]:
        previous, self._previous = self._previous, {}
        now = list(filter(None, map(self.by_key.get, previous)))
        before = list(filter(None, previous.values()))
        owners = {w.key: j.work.key for j in now for w in j.work.workloads} if before else {}
        # A Workload that moves to other work must first leave the work that it was in.
        ended = [
            Remove(old.work, old.objects.cluster)
            for old in before
            if (key := old.work.key) not in self.by_key
            or any(owners.get(each.key, key) != key for each in old.work.workloads)
        ]
        return [*ended, *[Put(each.work, each.objects.cluster) for each in now]]


def _rank(objects: WorkObjects) -> tuple[bool, bool, bool, tuple[str, ...]]:
    is_job = objects.root is not None and objects.ref[:2] in INTEGRATIONS
    name = objects.binding.ref if objects.binding else ()
    return not is_job, not objects.workloads, objects.root is None, (*objects.ref, *name)
