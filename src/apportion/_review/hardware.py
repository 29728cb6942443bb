"""The nodes that work admitted on a flavor can run on, before and after."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from apportion._admit.topology.flavor import is_in_flavor
from apportion._audit.hardware import is_accelerator
from apportion._audit.setup import FlavorResource, FleetSetup, QueueSetup, flavors_in, some
from apportion._manifests import kinds
from apportion._model.events import HUB
from apportion._model.quantities import CPU, MEMORY, Amounts, readable_amount, total
from apportion._model.queues import Flavor
from apportion._model.selectors import HOSTNAME, Selector, Taint, untolerated
from apportion._review.changes import AccessChange


class _Room(NamedTuple):
    """What a node offers to work on one flavor."""

    allocatable: Amounts
    taints: frozenset[Taint]  # those that the work itself must tolerate

    def covers(self, other: "_Room") -> bool:
        amounts = other.allocatable.items()
        return self.taints <= other.taints and all(
            self.allocatable.get(r, 0) >= n for r, n in amounts
        )


def changes(
    old: QueueSetup, new: QueueSetup, name: str, queues: list[str]
) -> Iterator[AccessChange]:
    before, after = old.hierarchy.flavors[name], new.hierarchy.flavors[name]
    subject = new.subject(kinds.FLAVOR, name)
    for message, harm in (*_of_spec(old, new, before, after), *_of_nodes(old, new, before, after)):
        yield AccessChange(subject, "hardware", f"the work of {some(queues)} {message}", harm)


def outside_flavors(old: FleetSetup, new: FleetSetup) -> Iterator[AccessChange]:
    """The nodes that no queue reaches, and so serve only the work that has none."""
    if old.queues[HUB].nodes == new.queues[HUB].nodes:
        return
    reached = [_reached(side) for side in (old, new)]
    staying = {HUB, *(cluster.name for cluster in new.clusters), *new.given.clusters}
    for name in old.queues.keys() & new.queues.keys() & staying:
        before, after = old.queues[name], new.queues[name]
        skipped = reached[0] | (reached[1] - before.nodes.keys())
        if name == HUB:  # which lists its members' nodes too
            members = (each for side in (old, new) for each in side.queues.values() if each.name)
            skipped |= {node for member in members for node in member.nodes}
        subject, work = (
            (f"Cluster {name}", "its work") if name else ("Node *", "work with no queue")
        )
        for message, harm in _of_nodes(before, after, Flavor(""), Flavor(""), skipped):
            yield AccessChange(subject, "hardware", f"{work} {message}", harm)


def _reached(fleet: FleetSetup) -> set[str]:
    return {
        node
        for setup in fleet.queues.values()
        for name in {n for spec in setup.hierarchy.queue_specs.values() for n in flavors_in(spec)}
        if (flavor := setup.hierarchy.flavors.get(name))
        for node in setup.nodes_of(flavor)
    }


def _left_to_work(flavor: Flavor, taints: Iterable[Taint]) -> frozenset[Taint]:
    return frozenset(each for each in taints if untolerated((each,), flavor.tolerations))


def _of_spec(
    old: QueueSetup, new: QueueSetup, before: Flavor, after: Flavor
) -> Iterator[tuple[str, bool]]:
    was, now = (_left_to_work(each, each.node_taints) for each in (before, after))
    if now - was:
        yield f"must now tolerate {some(map(str, now - was))}", True
    if was - now:
        yield f"need no longer tolerate {some(map(str, was - now))}", False
    if before.topology and not after.topology:
        yield "can no longer ask for a topology", True
    elif lost := set(old.levels(before)) - set(new.levels(after)):
        yield f"can no longer ask for the topology level {some(lost)}", True
    elif after.topology and not before.topology:
        yield f"now gets only nodes of the Topology {after.topology}, and all at once", True
    if old.knows_all_nodes:
        return
    if before.node_labels != after.node_labels:
        was_on, now_on = (Selector.of(each.node_labels) for each in (before, after))
        message = f"runs on {_nodes_with(now_on)}, where it ran on {_nodes_with(was_on)}"
        yield message, not now_on.includes(was_on)
    if dropped := set(before.tolerations) - set(after.tolerations):
        taints = {Taint(each.key, each.value, each.effect or "NoSchedule") for each in dropped}
        if keys := [each.key or "every taint" for each in _left_to_work(after, taints)]:
            yield f"no longer tolerates {some(keys)}", True


def _nodes_with(selector: Selector) -> str:
    return f"the nodes with {selector}" if selector.requirements else "any node"


def _rooms(setup: QueueSetup, flavor: Flavor, skipped: Collection[str]) -> dict[str, _Room]:
    levels, own = setup.levels(flavor), _left_to_work(flavor, flavor.node_taints)
    return {
        name: _Room(node.offered, _left_to_work(flavor, node.taints) - own)
        for name, node in setup.nodes_of(flavor).items()
        if name not in skipped and (not flavor.topology or is_in_flavor(node, flavor, levels))
    }


def _of_nodes(
    old: QueueSetup, new: QueueSetup, before: Flavor, after: Flavor, skipped: Collection[str] = ()
) -> Iterator[tuple[str, bool]]:
    if not old.nodes or (
        before == after and old.levels(before) == new.levels(after) and old.nodes == new.nodes
    ):
        return
    was, now = _rooms(old, before, skipped), _rooms(new, after, skipped)
    lost = {
        name: room for name, room in was.items() if name not in now or not now[name].covers(room)
    }
    spare = {name: room for name, room in now.items() if name not in was or name in lost}
    for name, room in list(lost.items()):  # a node that another replaces is no loss
        if other := next((each for each in spare if spare[each].covers(room)), None):
            del lost[name], spare[other]
    if gone := [name for name in lost if name not in now]:
        yield f"loses {_described(gone, was)}", True
    if tainted := {name: now[name].taints - lost[name].taints for name in lost if name in now}:
        if names := [name for name, taints in tainted.items() if taints]:
            taints = some(str(taint) for name in names for taint in tainted[name])
            yield f"must tolerate {taints} to use {_described(names, was)}", True
        if names := [name for name, taints in tainted.items() if not taints]:
            less = Counter(total(was[name].allocatable for name in names))
            less.subtract(total(now[name].allocatable for name in names))
            yield (
                f"has less capacity on {some(names)} ({_amounts(+less) or 'moved between them'})",
                True,
            )
    if added := [name for name in spare if name not in was]:
        yield f"gains {_described(added, now)}", False


def _described(names: list[str], rooms: Mapping[str, _Room]) -> str:
    amounts = total(rooms[name].allocatable for name in names)
    shown = _amounts({r: n for r, n in amounts.items() if r in (CPU, MEMORY) or is_accelerator(r)})
    return f"the {'nodes' if names[1:] else 'node'} {some(names)}" + (
        f" ({shown})" if shown else ""
    )


def _amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(
        f"{readable_amount(name, n)} {name}" for name, n in sorted(amounts.items()) if n
    )


def of_flavor_order(
    setup: QueueSetup,
    subject: str,
    before: list[str],
    after: list[str],
    amounts: Mapping[FlavorResource, tuple[int, int]],
) -> Iterator[AccessChange]:
    """Kueue takes the first flavor with enough quota, even if none of its nodes suits the pod."""
    flavors = setup.hierarchy.flavors
    for place, later in enumerate(after) if before != after else ():
        was_behind = before[: before.index(later)] if later in before else after
        for first in (name for name in after[:place] if name not in was_behind):
            shared = {
                resource: min(most, amounts[later, resource][1])
                for (name, resource), (_, most) in amounts.items()
                if name == first and (later, resource) in amounts
            }
            if shared:
                pod = _stranded_pod(setup, flavors[first], flavors[later], shared)
                effect = f", so {pod} is admitted where it fits no node" if pod else ""
                message = f"now tries the flavor {first} before {later}{effect}"
                yield AccessChange(subject, "hardware", message, bool(pod))


def _stranded_pod(setup: QueueSetup, first: Flavor, later: Flavor, quota: Mapping[str, int]) -> str:
    """A pod that only the later flavor's nodes suit. Under a topology, Kueue checks the nodes."""
    if first.topology or not setup.knows_all_nodes:
        return ""
    tried, suited = (setup.nodes_of(each).values() for each in (first, later))
    for resource, most in quota.items():
        size, fitting = (
            max((node.offered.get(resource, 0) for node in nodes), default=0)
            for nodes in (tried, suited)
        )
        if size < min(most, fitting):
            return f"a pod of more than {readable_amount(resource, size)} {resource}"
    had, has = ({pair for n in nodes for pair in n.labels.items()} for nodes in (suited, tried))
    # Kueue passes over a flavor only for a label that the flavor itself names.
    unseen = (f"{k}={v}" for k, v in had - has if k not in first.node_labels and k != HOSTNAME)
    return f"a pod that selects {label}" if (label := min(unseen, default="")) else ""
