"""What comes between a unit's wanting pods and their getting nodes.

The API server may refuse to create them, a controller may make them one after another, and a
scheduler may wait for the rest of their PodGroup.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from apportion._engine.pending_pods import count, in_order
from apportion._engine.state import FleetState
from apportion._engine.work_state import SchedulingUnit
from apportion._model.packing import Gang, NodeReservation, Packing, PendingPods
from apportion._model.pods import PodGroup
from apportion._model.reasons import Reason
from apportion._model.refusals import PodGroupIncomplete
from apportion._model.resource_quotas import Charges
from apportion._model.rollouts import POD_TEMPLATE_HASH

Pods = tuple[PendingPods, ...]


def goes_straight_to_nodes(unit: SchedulingUnit, pods: Pods) -> bool:
    """Whether its pods can be packed as one gang, with no need of a `PodStarter`."""
    for each in pods:
        if (template := each.template).refusal or template.charges or template.group:
            return False
    spec = unit.work.spec
    is_mixed = spec.allows_partial and len(pods) > 1
    return unit.cluster.knows_nodes and not (unit.rollout or spec.per_node or is_mixed)


class PodStarter(Struct):
    """One attempt for one unit. `_pack` reserves nodes, and `_reserve` attempts another unit."""

    _state: FleetState
    _unit: SchedulingUnit
    _pack: Callable[[SchedulingUnit, Gang], Packing]
    _reserve: Callable[[SchedulingUnit], object]
    _earlier: Sequence[NodeReservation]
    _whole: bool
    _packings: list[Packing] = []
    _with_nodes: Counter[Charges] | None = None  # how many of its new pods have one, by their cost

    def start(self, pods: Pods) -> Packing:
        """Create some pods and find them nodes."""
        if not pods:
            return Packing()
        if self._with_nodes is None:
            self._with_nodes = _by_cost(self._earlier)
        # Pods that were created for an earlier attempt, and got no node, are among these.
        self._unit.cluster.quotas.keep_only(self._unit.key, self._with_nodes)
        if (
            self._unit.work.spec.ordered
            and self._unit.cluster.knows_nodes
            and self._gang(pods).partial
        ):
            packing = self._in_order(pods, self._with_nodes)
        else:
            packing = self._together(pods)
        self._with_nodes += _by_cost(packing.reservations)
        self._packings.append(packing)
        return packing

    def anew(self) -> "PodStarter":
        """One that has started nothing, for an attempt that will be undone."""
        return replace(self, _packings=[], _with_nodes=None)

    def result(self, waiting: Iterable[Packing]) -> Packing:
        """All that was started. The unplaced pods are those of some of the attempts."""
        left = _merged(waiting)
        return replace(_merged(self._packings), unplaced=left.unplaced, reason=left.reason)

    def _in_order(self, pods: Pods, with_nodes: Counter[Charges]) -> Packing:
        """No pod is made after one that gets no node. Those that exist are tried regardless."""
        unit, parts = self._unit, list[Packing]()
        groups = unit.own_pods()
        existing = {each.template for each in groups if each.is_final}
        kept, is_stopped = with_nodes.copy(), False
        for each in in_order(pods, groups):
            if is_stopped and each.template not in existing:
                parts.append(Packing(unplaced=each.count))
                continue
            parts.append(part := self._together((each,)))
            kept += _by_cost(part.reservations)
            if part.unplaced and not is_stopped:
                is_stopped, charges = True, each.template.charges
                unit.cluster.quotas.keep_only(unit.key, kept)
                if charges:
                    unit.cluster.quotas.create(unit.key, charges, 1)
        return _merged(parts)

    def _together(self, pods: Pods) -> Packing:
        unit, created, refusal = self._unit, [], None
        for each in pods:
            made, template = each.count, each.template
            why: Reason | None = None
            if template.charges:
                made, why = unit.cluster.quotas.create(unit.key, template.charges, made)
            if template.refusal:
                made, why = 0, template.refusal if made else why or template.refusal
            if made:
                created.append(replace(each, count=made))
            refusal = refusal or why
        refused = Packing(unplaced=count(pods) - count(created), reason=refusal)
        if not unit.cluster.knows_nodes:
            return refused
        if refusal and not (self._gang(pods).partial or pods[0].template.group):
            return replace(refused, unplaced=count(pods))
        created.sort(key=self._gang_of)
        gangs = (tuple(own) for _, own in groupby(created, self._gang_of))
        return _merged([refused, *(self._one_gang(each, refusal) for each in gangs)])

    def _gang_of(self, pods: PendingPods) -> tuple[str, str]:
        """Each PodGroup is a gang, as is each ReplicaSet, so that one's pods hold up no other's."""
        group, labels = pods.template.group, pods.template.labels
        return group.key if group else "", "" if self._whole else labels.get(POD_TEMPLATE_HASH, "")

    def _gang(self, pods: Pods) -> Gang:
        unit = self._unit
        gang = unit.gang(pods, whole=self._whole)
        # `fill` and `each` divide a whole pod set, not a step of a rollout or one node's pod.
        if gang.strategy in ("fill", "each") and (unit.rollout or unit.work.spec.per_node):
            gang = Gang(pods, "auto")
        return replace(gang, partial=True) if unit.work.spec.per_node else gang

    def _one_gang(self, pods: Pods, refusal: Reason | None) -> Packing:
        unit, gang = self._unit, self._gang(pods)
        if (group := pods[0].template.group) is None:
            return self._pack(unit, gang)
        gang = replace(gang, partial=not self._whole)
        known, journal = unit.cluster.pod_groups[group.key], self._state.journal
        is_alone = self._state.options.isolated and group.placed + count(pods) < group.min_member
        if known.has_started or is_alone:
            return self._pack(unit, gang)
        if not (known.failure and known.version == unit.cluster.packer.version()):
            with journal.transaction() as attempt:
                journal.edit(known).has_started = True
                packing = self._pack(unit, gang)
                able, why = self._with_others(group, packing)
                if able >= group.min_member:
                    attempt.commit()
                    return packing
            name = group.key.rpartition("/")[2]
            journal.edit(known).failure = PodGroupIncomplete(
                name, group.min_member, able, refusal or why
            )
            journal.edit(known).version = unit.cluster.packer.version()
        return Packing((), count(pods), known.failure, gang.strategy)

    def _with_others(self, group: PodGroup, own: Packing) -> tuple[int, Reason | None]:
        """How many of a group's pods have nodes once its other units are tried, and why no more."""
        unit, why = self._unit, own.reason
        # The input may show Pods of a job, and lack the PodGroup that counts them.
        is_sole = all(each.template.group == group for each in unit.pods())
        placed = max(group.placed, sum(unit.cluster.packer.bound(unit.key).values()) * is_sole)
        able = placed + _members(group, (*self._earlier, *own.reservations))
        keys = sorted(unit.cluster.pod_groups[group.key].units)
        for other in filter(None, map(unit.cluster.units.get, keys)):
            if able < group.min_member and other is not unit and other.is_schedulable:
                self._reserve(other)
                if other.packing:
                    able += _members(group, other.packing.reservations)
                    why = why or other.packing.reason
        return able, why


def _members(group: PodGroup, reservations: Iterable[NodeReservation]) -> int:
    return sum(each.count for each in reservations if each.template.group == group)


def _by_cost(reservations: Iterable[NodeReservation]) -> Counter[Charges]:
    counts: Counter[Charges] = Counter()
    for each in reservations:
        counts[each.template.charges] += each.count
    return counts


def _merged(packings: Iterable[Packing]) -> Packing:
    parts = list(packings)
    return replace(
        next((part for part in parts if part.strategy), Packing()),
        reservations=tuple(each for part in parts for each in part.reservations),
        unplaced=sum(part.unplaced for part in parts),
        reason=next((part.reason for part in parts if part.reason), None),
        preempted=tuple(each for part in parts for each in part.preempted),
        displaced=tuple(each for part in parts for each in part.displaced),
    )
