"""The object that an argument of `--without` names, such as `job/train` or `lab/job/train`."""

from difflib import get_close_matches

from apportion._manifests import kinds
from apportion._manifests.fleet_objects import FleetObjects
from apportion._manifests.objects import Object
from apportion._model.errors import InputError
from apportion._model.events import HUB
from apportion._model.outcome import scoped

_OPTION = "--without"
_MOST_SUGGESTED = 5


def is_hardware(argument: str) -> bool:
    return argument.partition("/")[0].lower() in ("node", "nodes", "cluster", "clusters")


def find_object(fleet_objects: FleetObjects, argument: str) -> Object:
    """A hub's object stands for its copies in the members, unless `NAME:` asks for one of those."""
    member, _, path = argument.rpartition(":")
    *scope, name = path.split("/")
    if not (name and 0 < len(scope) <= 2):
        problem = (
            f"expected KIND/NAME, such as job/train, node/n1 or cluster/east, got {argument!r}"
        )
        raise InputError(problem, field=_OPTION)
    objects = [obj for obj in fleet_objects if member in ("", obj.cluster)]
    scope = [each.lower() for each in scope]
    found = [obj for obj in objects if obj.name == name and _is_in(obj, obj.kind, scope)]
    found = found or [obj for obj in objects if _stands_for_job(obj, name, scope)]
    found = [obj for obj in found if obj.cluster == HUB] or found
    if len(found) == 1:
        return found[0]
    if found:
        choices = " or ".join(sorted(map(_full_name, found))[:_MOST_SUGGESTED])
        raise InputError(f"several objects are named {argument}; say {choices}", field=_OPTION)
    names = {
        obj.name: obj for obj in objects[::-1] if obj.name == name or _is_in(obj, obj.kind, scope)
    }
    near = [_full_name(names[each]) for each in get_close_matches(name[:253], names, cutoff=0.5)]
    hint = f"; did you mean {' or '.join(near)}?" if near else ""
    raise InputError(f"the input has no {argument}{hint}", field=_OPTION)


def _is_in(obj: Object, kind: str, scope: list[str]) -> bool:
    """Whether `scope` is its kind, its kind and namespace in either order, or a key's namespace."""
    kind = kind.lower()
    words = [kind if each == f"{kind}s" else each for each in scope]
    if words in ([kind], [kind, obj.namespace], [obj.namespace, kind]):
        return True
    return words == [obj.namespace] and obj.group_kind in (kinds.WORKLOAD, *kinds.BINDINGS)


def _stands_for_job(obj: Object, name: str, scope: list[str]) -> bool:
    """Whether it is the Workload of a job of that name, which the input lacks."""
    if obj.group_kind != kinds.WORKLOAD:
        return False
    owners = [(each.kind, each.name) for each in obj.meta.owner_references]
    named = (*owners, ("job", obj.name))
    return any(each == name and _is_in(obj, kind, scope) for kind, each in named)


def _full_name(obj: Object) -> str:
    return scoped(obj.cluster, "/".join(filter(None, (obj.namespace, obj.kind.lower(), obj.name))))
