"""The nodes or the member that the options of `drain` name."""

from collections.abc import Sequence
from difflib import get_close_matches

from msgspec import Struct

from apportion._manifests import FleetObjects, kinds
from apportion._manifests.objects import Object
from apportion._manifests.selectors import parse_selector
from apportion._manifests.whatif.removals import find_cluster, find_node, member_names
from apportion._model.errors import InputError

MEMBER = "member"


class DrainTarget(Struct, frozen=True):
    nodes: Sequence[Object] = ()
    members: Sequence[str] = ()


def named_nodes(given: FleetObjects, names: Sequence[str]) -> DrainTarget:
    wanted = (name.removeprefix("node/") for each in names for name in each.split(","))
    found = {find_node(given, name, "--node") for name in wanted}
    return DrainTarget([node for node in _nodes(given) if node in found])


def selected_nodes(given: FleetObjects, labels: str) -> DrainTarget:
    selector = parse_selector(labels, "--selector")
    if not (found := [node for node in _nodes(given) if selector.matches(node.meta.labels)]):
        raise InputError(f"no node of the input matches {labels[:80]!r}", field="--selector")
    return DrainTarget(found)


def named_member(given: FleetObjects, name: str) -> DrainTarget:
    return DrainTarget(members=[find_cluster(given, name, "--member")])


def each_target(given: FleetObjects, what: str) -> dict[str, DrainTarget]:
    """Each member, or the nodes with each value of a label."""
    if what == MEMBER:
        if not (names := member_names(given)):
            raise InputError("the input has no member cluster", field="--each")
        return {name: DrainTarget(members=[name]) for name in names}
    label, by_value = _label(given, what), dict[str, list[Object]]()
    for node in _nodes(given):
        if label in node.meta.labels:
            by_value.setdefault(node.meta.labels[label], []).append(node)
    return {value: DrainTarget(nodes) for value, nodes in sorted(by_value.items())}


def _label(given: FleetObjects, what: str) -> str:
    """A label's name, or the part of it after the slash if that tells it from the others."""
    known = sorted({label for node in _nodes(given) for label in node.meta.labels})
    found = [what] if what in known else [each for each in known if each.endswith(f"/{what}")]
    found = [each for each in found if ".beta." not in each] or found
    if len(found) == 1:
        return found[0]
    near = found or get_close_matches(what[:253], [MEMBER, *known], cutoff=0.4)
    problem = "several labels end in" if found else "no node of the input has the label"
    hint = f"; did you mean {' or '.join(near)}?" if near else ""
    raise InputError(f"{problem} {what[:80]!r}{hint}", field="--each")


def _nodes(given: FleetObjects) -> list[Object]:
    return [node for objects in given.clusters.values() for node in objects.of(kinds.NODE)]
