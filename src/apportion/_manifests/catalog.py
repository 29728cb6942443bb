"""The objects of one cluster, by kind and name."""

from collections.abc import Collection, Iterable, Iterator

from apportion._manifests.objects import GroupKind, Object, Ref


class Catalog:
    """Gives objects in the order of their names, whatever order they came in."""

    def __init__(self, objects: Iterable[Object] = ()) -> None:
        found = {obj.ref: obj for obj in objects}
        self._objects = found
        self._kinds: dict[GroupKind, list[Object]] = {}
        for ref in sorted(found):
            self._kinds.setdefault(ref[:2], []).append(found[ref])

    def __iter__(self) -> Iterator[Object]:
        return (obj for objects in self._kinds.values() for obj in objects)

    @property
    def kinds(self) -> Collection[GroupKind]:
        return self._kinds.keys()

    def of(self, *kinds: GroupKind) -> list[Object]:
        return [obj for kind in kinds for obj in self._kinds.get(kind, ())]

    def get(self, ref: Ref) -> Object | None:
        return self._objects.get(ref)
