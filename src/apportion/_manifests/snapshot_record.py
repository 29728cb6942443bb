"""A snapshot's record of what it asked the cluster for, which tells "none" from "not dumped"."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from apportion._manifests import kinds
from apportion._manifests.objects import GroupKind, Object, group_of

ALL_NAMESPACES = "*"
# Those of other namespaces take quota and room from the work in this one.
_SHARE_THE_CLUSTER = (kinds.WORKLOAD, kinds.POD, kinds.BINDINGS[0])


class SnapshotRequest(Struct, frozen=True, order=True, rename="camel", omit_defaults=True):
    """A kind that was asked for, and where."""

    api_version: str
    kind: str
    namespaces: tuple[str, ...] = ()  # none if the kind has none
    name: str = ""  # if only one object was asked for
    member: str = ""  # none for the hub, or for a cluster on its own

    @property
    def namespace(self) -> str:
        """The one namespace that a list was limited to, if any."""
        is_limited = self.namespaces not in ((), (ALL_NAMESPACES,)) and not self.name
        return self.namespaces[0] if is_limited else ""


def listed_kinds(records: Iterable[Object]) -> dict[str, dict[GroupKind, bool]]:
    """By cluster, the kinds that were asked for, and whether all that a plan needs was listed."""
    found: dict[str, dict[GroupKind, bool]] = defaultdict(dict)
    for cluster, request, was_allowed in _requests(records):
        kind = group_of(request.api_version), request.kind
        is_whole = was_allowed and not (request.namespace and kind in _SHARE_THE_CLUSTER)
        found[cluster][kind] = is_whole or found[cluster].get(kind, False)
    return dict(found)


def only_namespace(records: Iterable[Object]) -> str:
    """The namespace to which all the snapshots were limited, if there is one."""
    asked = {
        each.namespace for _, each, _ in _requests(records) if each.namespaces and not each.name
    }
    return asked.pop() if len(asked) == 1 else ""


def _requests(records: Iterable[Object]) -> Iterator[tuple[str, SnapshotRequest, bool]]:
    for record in records:
        for field in ("listed", "forbidden"):
            asked: list[SnapshotRequest] = record.get(
                list[SnapshotRequest], f"snapshot.{field}", []
            )
            for each in asked:
                yield each.member or record.cluster, each, field == "listed"
