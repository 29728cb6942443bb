"""What workloads request, matched against a ClusterQueue's resource groups.

Equal workloads share these objects, so taints and selectors are matched once for all of them.
"""

from functools import lru_cache
from weakref import WeakValueDictionary

from msgspec import Struct

from apportion._model.frozen import FrozenMap
from apportion._model.quantities import PODS, Amounts
from apportion._model.queues import Flavor
from apportion._model.selectors import NodeClaim, Selector, untolerated
from apportion._model.workloads import Assignments, PodSet, PodSetAssignment

FlavorResource = tuple[str, str]  # a flavor and a resource; variables are `fr`, as in Kueue
Usage = dict[FlavorResource, int]  # without zeros
Counts = tuple[int, ...]  # of pods, by pod set
Levels = tuple[str, ...]  # of a flavor's topology; empty if it has none
GroupFlavors = tuple[tuple[str, ...], tuple[tuple[Flavor, Levels], ...]]  # resources, flavors


def accumulate(total: Usage, usage: Usage, times: int) -> None:
    for fr, amount in usage.items():
        total[fr] = total.get(fr, 0) + times * amount


class ResourceGroups:
    """A ClusterQueue's resource groups without their quotas. Queues with equal ones share it."""

    def __init__(self, groups: tuple[GroupFlavors, ...]) -> None:
        self.groups = groups
        self.covered = frozenset(name for resources, _ in groups for name in resources)
        topologies = [bool(levels) for _, flavors in groups for _, levels in flavors]
        self.has_topology = any(topologies)
        self.topology_only = self.has_topology and all(topologies)


class FlavorOption(Struct, eq=False):
    """One flavor that a `GroupRequest` could be assigned."""

    flavor: Flavor
    levels: Levels
    index: int  # in its resource group
    per_pod: tuple[tuple[FlavorResource, int], ...]
    mismatch: str  # why the pods cannot use the flavor, whatever its quota


FlavorChoice = tuple[FlavorOption, ...]  # one for each of a workload's first `GroupRequest`s


class GroupRequest(Struct, eq=False):
    """What one pod set requests from one resource group, all of which comes from one flavor."""

    pod_set: int
    resources: tuple[str, ...]
    flavors: list[FlavorOption]  # empty if the queue does not cover the resources
    options: list[FlavorOption]  # the flavors without a mismatch


class AssignedQuota:
    """Pod set assignments, and the quota that they use."""

    __slots__ = ("assignments", "flavor_resources", "usage")

    def __init__(self, assignments: Assignments) -> None:
        self.assignments = assignments
        self.usage: Usage = {}
        named: list[FlavorResource] = []
        for assignment in assignments:
            for resource, flavor in assignment.flavors.items():
                named.append(fr := (flavor, resource))
                if amount := assignment.usage.get(resource, 0):
                    self.usage[fr] = self.usage.get(fr, 0) + amount
        self.flavor_resources = frozenset(named)  # those with no usage too


class FlavorCandidates:
    """The flavors that a ClusterQueue offers to each pod set."""

    def __init__(self, pod_sets: tuple[PodSet, ...], offered: ResourceGroups) -> None:
        self.pod_sets = pod_sets
        self.groups = [g for at, each in enumerate(pod_sets) for g in _match(at, each, offered)]
        # The pod sets that need a topology assignment.
        self.in_topology = [
            at for at, each in enumerate(pod_sets) if each.topology or offered.topology_only
        ]
        self._quotas: dict[tuple[Counts, FlavorChoice], AssignedQuota] = {}

    def quota(self, counts: Counts, flavors: FlavorChoice) -> AssignedQuota:
        """The quota for these counts on these flavors."""
        if (quota := self._quotas.get((counts, flavors))) is None:
            assignments = (self._assignment(at, count, flavors) for at, count in enumerate(counts))
            quota = self._quotas[counts, flavors] = AssignedQuota(tuple(assignments))
        return quota

    def flavors_of(self, pod_set: int, flavors: FlavorChoice) -> list[FlavorOption]:
        pairs = zip(self.groups, flavors, strict=False)
        return [option for group, option in pairs if group.pod_set == pod_set]

    def groups_before(self, pod_set: int) -> int:
        """How many of `groups` belong to earlier pod sets."""
        return sum(group.pod_set < pod_set for group in self.groups) if pod_set else 0

    def _assignment(self, pod_set: int, count: int, flavors: FlavorChoice) -> PodSetAssignment:
        per_pod = [each for option in self.flavors_of(pod_set, flavors) for each in option.per_pod]
        by_resource = FrozenMap({resource: flavor for (flavor, resource), _ in per_pod})
        usage = Amounts({resource: amount * count for (_, resource), amount in per_pod})
        return PodSetAssignment(self.pod_sets[pod_set].name, count, by_resource, usage)


class WorkloadRequests:
    """A workload's pod sets, with their full counts and the least that partial admission takes."""

    def __init__(self, pod_sets: tuple[PodSet, ...]) -> None:
        self.pod_sets = pod_sets
        self.counts: Counts = tuple(max(s.count - s.reclaimable, 0) for s in pod_sets)
        self.min_counts: Counts = tuple(
            count if s.min_count is None else min(s.min_count, count)
            for s, count in zip(pod_sets, self.counts, strict=True)
        )
        self.optional_pods = sum(self.counts) - sum(self.min_counts)
        self._candidates: dict[ResourceGroups, FlavorCandidates] = {}

    def candidates(self, offered: ResourceGroups) -> FlavorCandidates:
        if (candidates := self._candidates.get(offered)) is None:
            candidates = self._candidates[offered] = FlavorCandidates(self.pod_sets, offered)
        return candidates

    def counts_without(self, pods: int) -> Counts:
        """The counts with about so many optional pods left out, from each pod set in proportion."""
        pairs = zip(self.counts, self.min_counts, strict=True)
        return tuple(full - (full - least) * pods // self.optional_pods for full, least in pairs)


class RequestsCache:
    """One `WorkloadRequests` for all workloads whose pod sets admission cannot tell apart."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[object, WorkloadRequests] = WeakValueDictionary()
        self.get = lru_cache(1 << 10)(self._get)  # equal pod sets are found without their key

    def _get(self, pod_sets: tuple[PodSet, ...]) -> WorkloadRequests:
        key = tuple(map(_admission_key, pod_sets))
        if (requests := self._known.get(key)) is None:
            requests = self._known[key] = WorkloadRequests(pod_sets)
        return requests


def _admission_key(s: PodSet) -> object:
    requirements = s.template.requirements
    return (
        s.name,
        s.count,
        s.reclaimable,
        s.min_count,
        s.topology,
        s.charge,
        s.invalid,
        requirements,
    )


def _match(at: int, pod_set: PodSet, offered: ResourceGroups) -> list[GroupRequest]:
    """Split a pod set's requests by resource group, with any that no group covers first."""
    if pod_set.invalid:  # it has its turn and fails, so it blocks a StrictFIFO queue
        return [GroupRequest(at, (), [], [])]
    charge = dict(sorted(pod_set.charge.items()))
    if PODS in offered.covered:
        charge[PODS] = 1
    groups = []
    uncovered = tuple(name for name in charge if charge[name] and name not in offered.covered)
    if uncovered and pod_set.count > pod_set.reclaimable:
        groups.append(GroupRequest(at, uncovered, [], []))
    for resources, flavors in offered.groups:
        if requested := tuple(name for name in charge if name in resources):
            options = []
            for index, (flavor, levels) in enumerate(flavors):
                per_pod = tuple(((flavor.name, name), charge[name]) for name in requested)
                mismatch = _topology_mismatch(pod_set, levels, offered, resources)
                mismatch = mismatch or _node_mismatch(pod_set.template.requirements.claim, flavor)
                options.append(FlavorOption(flavor, levels, index, per_pod, mismatch))
            matching = [option for option in options if not option.mismatch]
            groups.append(GroupRequest(at, requested, options, matching))
    return groups


def _topology_mismatch(
    pod_set: PodSet, levels: Levels, offered: ResourceGroups, resources: tuple[str, ...]
) -> str:
    request = pod_set.topology
    if request is None:
        if levels and not offered.topology_only:
            return "takes only pods that ask for a topology"
    elif not levels:
        if any(name in pod_set.charge for name in resources):
            return "has no topology"
    elif request.mode != "unconstrained" and request.level not in levels:
        return f"has no topology level {request.level}"
    return ""


def _node_mismatch(claim: NodeClaim, flavor: Flavor) -> str:
    """Only the flavor's own label keys are compared, since nodes may supply the others."""
    if taint := untolerated(flavor.node_taints, claim.tolerations + flavor.tolerations):
        return f"has the taint {taint}"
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
