"""What workloads ask for, matched once against what a queue offers and shared by all alike."""

from weakref import WeakValueDictionary

from apportion._admit.cache.quota import Slot, Usage
from apportion._model.frozen import FrozenMap
from apportion._model.quantities import PODS, Amounts
from apportion._model.queues import Flavor
from apportion._model.selectors import NodeClaim, Selector, untolerated
from apportion._model.workloads import Assignment, PodSet

Counts = tuple[int, ...]  # of pods, by pod set
Levels = tuple[str, ...]  # of a flavor's topology; empty if it has none
Group = tuple[tuple[str, ...], tuple[tuple[Flavor, Levels], ...]]  # resources, and their flavors


class Menu:
    """A queue's resource groups without their amounts. Queues that are alike share one."""

    __slots__ = ("__weakref__", "covered", "groups", "has_topology", "topology_only")

    def __init__(self, groups: tuple[Group, ...]) -> None:
        self.groups = groups
        self.covered = frozenset(name for resources, _ in groups for name in resources)
        topologies = [bool(levels) for _, flavors in groups for _, levels in flavors]
        self.has_topology = any(topologies)
        self.topology_only = self.has_topology and all(topologies)


class Option:
    """One flavor for one need."""

    __slots__ = ("charges", "flavor", "index", "levels", "obstacle", "resume_at")

    def __init__(self, group: Group, index: int, each: dict[str, int], obstacle: str) -> None:
        self.index = index
        self.flavor, self.levels = group[1][index]
        self.resume_at = (index + 1) % len(group[1])  # where a scan that stopped here goes on
        self.charges = tuple(((self.flavor.name, name), amount) for name, amount in each.items())
        self.obstacle = obstacle  # why the pods cannot use the flavor, whatever its quota


class Need:
    """What one pod set wants from one resource group, all of which comes from one flavor."""

    __slots__ = ("flavors", "options", "pod_set", "resources")

    def __init__(self, pod_set: int, resources: tuple[str, ...], flavors: list[Option]) -> None:
        self.pod_set = pod_set
        self.resources = resources
        self.flavors = flavors  # none if the queue does not cover the resource
        self.options = [option for option in flavors if not option.obstacle]


class Grant:
    """Flavors for a number of pods, as quota and as a status."""

    __slots__ = ("assignments", "slots", "usage")

    def __init__(self, assignments: tuple[Assignment, ...]) -> None:
        self.assignments = assignments
        self.usage: Usage = {}
        slots: list[Slot] = []
        for assignment in assignments:
            for resource, flavor in assignment.flavors.items():
                slots.append(slot := (flavor, resource))
                if amount := assignment.usage.get(resource, 0):
                    self.usage[slot] = self.usage.get(slot, 0) + amount
        self.slots = frozenset(slots)


class Order:
    """An ask as one menu can serve it."""

    __slots__ = ("_grants", "needs", "placed", "pod_sets")

    def __init__(self, pod_sets: tuple[PodSet, ...], menu: Menu) -> None:
        self.pod_sets = pod_sets
        self.needs = [need for at, each in enumerate(pod_sets) for need in _needs(at, each, menu)]
        # The pod sets that need a place in a topology.
        self.placed = [at for at, s in enumerate(pod_sets) if s.topology or menu.topology_only]
        self._grants: dict[tuple[Counts, tuple[Option, ...]], Grant] = {}

    def grant(self, counts: Counts, choice: tuple[Option, ...]) -> Grant:
        """What these options, one for each of the first needs, come to."""
        grant = self._grants.get((counts, choice))
        if grant is None:
            assignments = (self._assignment(at, count, choice) for at, count in enumerate(counts))
            grant = self._grants[counts, choice] = Grant(tuple(assignments))
        return grant

    def chosen_for(self, pod_set: int, choice: tuple[Option, ...]) -> list[Option]:
        pairs = zip(self.needs, choice, strict=False)
        return [option for need, option in pairs if need.pod_set == pod_set]

    def _assignment(self, pod_set: int, count: int, choice: tuple[Option, ...]) -> Assignment:
        charges = [each for option in self.chosen_for(pod_set, choice) for each in option.charges]
        flavors = FrozenMap({resource: flavor for (flavor, resource), _ in charges})
        usage = Amounts({resource: each * count for (_, resource), each in charges})
        return Assignment(self.pod_sets[pod_set].name, count, flavors, usage)


class Ask:
    """Pod sets, as far as admission tells them apart."""

    __slots__ = ("__weakref__", "_orders", "counts", "least", "pod_sets")

    def __init__(self, pod_sets: tuple[PodSet, ...]) -> None:
        self.pod_sets = pod_sets
        self.counts: Counts = tuple(max(s.count - s.reclaimable, 0) for s in pod_sets)
        self.least: Counts = tuple(
            count if s.min_count is None else min(s.min_count, count)
            for s, count in zip(pod_sets, self.counts, strict=True)
        )
        self._orders: dict[Menu, Order] = {}

    def order(self, menu: Menu) -> Order:
        order = self._orders.get(menu)
        if order is None:
            order = self._orders[menu] = Order(self.pod_sets, menu)
        return order


class Asks:
    """One Ask for all live workloads that are alike."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[object, Ask] = WeakValueDictionary()

    def of(self, pod_sets: tuple[PodSet, ...]) -> Ask:
        key = tuple(
            [
                (
                    s.name,
                    s.count,
                    s.reclaimable,
                    s.min_count,
                    s.topology,
                    s.charge,
                    s.template.requirements,
                )
                for s in pod_sets
            ]
        )
        ask = self._known.get(key)
        if ask is None:
            ask = self._known[key] = Ask(pod_sets)
        return ask


def _needs(at: int, pod_set: PodSet, menu: Menu) -> list[Need]:
    charge = dict(sorted(pod_set.charge.items()))
    if PODS in menu.covered:
        charge[PODS] = 1
    uncovered = tuple(name for name in charge if charge[name] and name not in menu.covered)
    needs = [Need(at, uncovered, [])] if uncovered and pod_set.count > pod_set.reclaimable else []
    for group in menu.groups:
        if each := {name: amount for name, amount in charge.items() if name in group[0]}:
            options = [
                Option(group, index, each, _obstacle(pod_set, flavor, levels, menu, group[0]))
                for index, (flavor, levels) in enumerate(group[1])
            ]
            needs.append(Need(at, tuple(each), options))
    return needs


def _obstacle(
    pod_set: PodSet, flavor: Flavor, levels: Levels, menu: Menu, resources: tuple[str, ...]
) -> str:
    request, claim = pod_set.topology, pod_set.template.requirements.claim
    if request is None:
        if levels and not menu.topology_only:
            return "takes only pods that ask for a topology"
    elif not levels:
        if any(name in pod_set.charge for name in resources):
            return "has no topology"
    elif request.mode != "unconstrained" and request.level not in levels:
        return f"has no topology level {request.level}"
    if taint := untolerated(flavor.node_taints, claim.tolerations + flavor.tolerations):
        return f"has the taint {taint}"
    return _mismatch(claim, flavor)


def _mismatch(claim: NodeClaim, flavor: Flavor) -> str:
    """Only the flavor's own label keys are compared, since nodes may supply the others."""
    labels = flavor.node_labels
    for key, value in sorted(claim.selector.items()):
        if labels.get(key, value) != value:
            return f"has {key}={labels[key]}, not {value}"
    terms = [
        Selector(tuple(each for each in term.labels.requirements if each.key in labels))
        for term in claim.affinity
    ]
    if terms and not any(term.matches(labels) for term in terms):
        return f"does not match the node affinity {' or '.join(map(str, terms))}"
    return ""
