"""What a Workload's owner is told, which never names the work of another namespace."""

from msgspec.structs import asdict, replace

from apportion._controller.cache.sync import EngineSync
from apportion._manifests.values import format_time
from apportion._model.reasons import Reason
from apportion._model.text import counted

AS_OF, FIRST = ". As of ", "it is first in"
_FOREIGN = "a Workload of another namespace"


def anonymous(sync: EngineSync, reason: Reason, namespace: str) -> Reason:
    """The reason, with a description in place of each key of another namespace's Workload."""

    def is_foreign(value: object) -> bool:
        is_key = isinstance(value, str) and value in sync.engine.hub.units
        return is_key and not str(value).startswith(f"{namespace}/")

    changes: dict[str, object] = {}
    for name, value in asdict(reason).items():
        if isinstance(value, Reason):
            changes[name] = anonymous(sync, value, namespace)
        elif isinstance(value, tuple) and (count := sum(map(is_foreign, value))):
            others = _FOREIGN if count == 1 else f"{count:,} Workloads of other namespaces"
            changes[name] = (others, *(each for each in value if not is_foreign(each)))
        elif is_foreign(value):
            changes[name] = _FOREIGN
    return replace(reason, **changes) if changes else reason


def name_for(sync: EngineSync, key: str, namespace: str) -> str:
    """A Workload's key, or its UID, by which only those who may list it can find it."""
    if key.startswith(f"{namespace}/"):
        return key
    record = sync.workloads.records.get(key)
    return f"{_FOREIGN} (UID: {record.obj.meta.uid})" if record else _FOREIGN


def standing(queue: str, ahead: int, start: float | None, now: float) -> str:
    """What follows the cause in a pending Workload's message. It is not kept up to date."""
    place = f"it is behind {counted(ahead, 'Workload')} in" if ahead else FIRST
    text = f"{AS_OF}{format_time(now)}, {place} ClusterQueue {queue}"
    if start is None:
        return text
    premise = "if no more work arrives and all work takes its maximum run time"
    return f"{text}, and should get quota by {format_time(start)} {premise}"
