"""The Workloads that each StatefulSet and LeaderWorkerSet has made for its pod groups."""

from apportion._manifests.jobs.registry import POD_GROUP_OWNERS
from apportion._manifests.join.owners import is_owned_by, owner_ref
from apportion._manifests.objects import Object, Ref


class GroupWorkloads:
    """As the store has them. Each is work of its own, so the join does not keep them together."""

    def __init__(self) -> None:
        self._by_owner: dict[Ref, dict[str, Object]] = {}

    def of(self, owner: Object) -> dict[str, Object]:
        """By name."""
        found = self._by_owner.get(owner.ref, {})
        return {name: obj for name, obj in found.items() if is_owned_by(obj, owner)}

    def changed(self, old: Object | None, new: Object | None) -> Ref | None:
        """Note a change to any Workload. Its owner, if that is of these kinds."""
        before, after = group_owner(old), group_owner(new)
        if old and before:
            del self._by_owner[before][old.name]
            if not self._by_owner[before]:
                del self._by_owner[before]
        if new and after:
            self._by_owner.setdefault(after, {})[new.name] = new
        return after or before


def group_owner(workload: Object | None) -> Ref | None:
    ref = owner_ref(workload) if workload else None
    return ref if ref and ref[:2] in POD_GROUP_OWNERS else None
