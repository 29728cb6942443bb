"""The work that is on nodes. Fields are JSON keys; times are Unix seconds."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import compress

from msgspec import Struct

from apportion._capacity import NodeTable
from apportion._engine import ClusterView, WorkView
from apportion._model.journal import Journal
from apportion._model.outcome import scoped
from apportion._model.packing import PendingPods, pod_key
from apportion._model.pods import WHOLE_GPU, Pod, PodTemplate
from apportion._model.quantities import GPU, PODS, readable_amount
from apportion._pack import NodeFacts

_SHARE = "gpu-fraction"
_DEVICES = "devices"
# By the kind of a filter's failure.
_RESOURCES = {"gpu-share": _SHARE, "cores": "cpu", "devices": _DEVICES}


class Occupant(Struct, frozen=True, rename="camel"):
    """One piece of work's pods on some nodes, or a Pod that belongs to no work."""

    work: str
    pods: int
    nodes: tuple[str, ...]
    requests: dict[str, str]
    priority: int  # the lowest of those pods
    since: float | None  # when the first of them started, if the input records that
    planned: bool  # they get their nodes only in this plan


class NodeHolders(Struct, frozen=True, rename="camel"):
    """Who uses what the pods lack, on the nodes of one cluster that would fit them if empty."""

    holders: list[Occupant]  # the largest first
    not_preempted: str  # why its pods displace none of them


class PodsOnNode(Struct):
    node: str
    count: int
    template: PodTemplate
    since: float
    is_planned: bool
    is_bound: bool = False
    devices: int = 0  # that one pod has through claims

    def requests(self) -> dict[str, int]:
        pod = self.template.requirements
        each = {**pod.requests, PODS: 1, _SHARE: pod.gpu_share, _DEVICES: self.devices}
        return {name: amount * self.count for name, amount in each.items() if amount}


def occupants(
    cluster: ClusterView, nodes: Collection[str], resources: Sequence[str] | None = None
) -> list[Occupant]:
    """Those that use any of the resources, by how much of the first. By default, all of them."""
    by_work: defaultdict[str, list[PodsOnNode]] = defaultdict(list)
    for key, pods in pods_in(cluster):
        if pods.node in nodes:
            by_work[key].append(pods)
    found = []
    for key, parts in by_work.items():
        used: Counter[str] = Counter()
        for each in parts:
            used.update(each.requests())
        shown = [name for name in resources or sorted(used.keys() - {PODS}) if used[name]]
        if shown or resources is None:
            occupant = Occupant(
                key,
                used[PODS],
                tuple(sorted({each.node for each in parts})),
                {name: _readable(name, used[name]) for name in shown},
                min(each.template.priority for each in parts),
                min((each.since for each in parts if each.since), default=None),
                all(each.is_planned for each in parts),
            )
            found.append(([-used[name] for name in resources or (GPU, "cpu")], key, occupant))
    return [occupant for _, _, occupant in sorted(found, key=lambda each: each[:2])]


def node_holders(
    work: WorkView, cluster: ClusterView, pods: Sequence[PendingPods], facts: NodeFacts
) -> NodeHolders | None:
    causes = [cause for each in facts.pod_sets if each.fit < each.wanted for cause in each.causes]
    lacking = [c.subject if c.kind == "resource" else _RESOURCES.get(c.kind) for c in causes]
    if {GPU, _SHARE} & set(lacking):
        lacking += [GPU, _SHARE]
    if not (resources := list(dict.fromkeys(filter(None, lacking)))) or not pods:
        return None
    empty = NodeTable(Journal())
    for usage in cluster.packer.nodes():
        empty.put_node(usage.node)
    nodes = {
        node.name
        for each in pods
        for node in compress(empty.nodes, empty.fits(each.template.requirements).tolist())
    }
    holders = [each for each in occupants(cluster, nodes, resources) if each.work != work.key]
    return NodeHolders(holders, _not_preempted(work, cluster, pods, holders)) if holders else None


def _not_preempted(
    work: WorkView, cluster: ClusterView, pods: Sequence[PendingPods], holders: list[Occupant]
) -> str:
    priority = max(each.template.priority for each in pods)
    if work.lacks_clusters or not all(unit.is_admitted for unit in work.units):
        return ""  # its pods never reach a scheduler
    if (strategy := cluster.gang(work.spec, tuple(pods), whole=False).strategy) != "kube-scheduler":
        return f"the strategy {strategy} preempts no Pods"
    if not any(each.template.preempts for each in pods):
        return "its Pods have preemptionPolicy: Never"
    if all(each.requests.keys() == {_DEVICES} for each in holders):
        return "kube-scheduler preempts no Pods for their devices"
    if any(each.priority < priority for each in holders):
        return f"preempting the Pods with a priority below its {priority} would not free enough"
    queued = any(unit.workload and unit.workload.priority != priority for unit in work.units)
    aside = "; its Workload's priority counts only for quota" if queued else ""
    return f"none of those Pods has a priority below its Pods' {priority}{aside}"


def pods_in(cluster: ClusterView) -> Iterator[tuple[str, PodsOnNode]]:
    """All that is bound or reserved there, by the key of its work or, with none, its own."""
    for each in cluster.packer.occupants():
        owner = each.owner if isinstance(each, Pod) else each[0]
        unit = cluster.units.get(owner)
        key = unit.work.key if unit else owner
        workload = unit.workload if unit and not unit.first_eviction else None
        admission = workload.admission if workload else None
        since = admission.reserved_at if admission else 0
        if isinstance(each, Pod):
            key = key or scoped(cluster.name, pod_key(each))
            known = (claim.allocation for claim in each.template.requirements.resource_claims)
            devices = sum(len(allocation.uses) if allocation else 1 for allocation in known)
            started = each.started or since
            yield key, PodsOnNode(each.node, 1, each.template, started, False, True, devices)
        else:
            pods = each[1]
            fields = pods.node, pods.count, pods.template, since, admission is None
            yield key, PodsOnNode(*fields, devices=len(pods.claimed))


def _readable(resource: str, amount: int) -> str:
    return f"{amount / WHOLE_GPU:g}" if resource == _SHARE else readable_amount(resource, amount)
