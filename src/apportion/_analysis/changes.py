"""The changes that a user could make so that work runs."""

from typing import Any, ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

from apportion._analysis.edited_input import EditedInput
from apportion._model.clusters import Cluster, Grade
from apportion._model.events import HUB
from apportion._model.frozen import FrozenMap, Labels
from apportion._model.nodes import Node
from apportion._model.outcome import node_name, scoped
from apportion._model.pods import PodRequirements
from apportion._model.quantities import Amounts, format_amount, format_amounts, scaled, total
from apportion._model.queues import ClusterQueue, FlavorQuotas, LocalQueue
from apportion._model.selectors import HOSTNAME, Taint, Toleration
from apportion._model.text import counted
from apportion._model.work import Work
from apportion._model.workloads import PodSet


class InputChange(Struct, frozen=True, kw_only=True):
    """A change to the input. A greater `size` makes more of the same change."""

    name: ClassVar[str]  # in JSON
    message: ClassVar[str]  # formatted with the details, unless `__str__` is replaced
    # Whether a larger one is worth trying when the work is short of the same thing again.
    adds_capacity: ClassVar[bool] = False
    is_fallback: ClassVar[bool] = False  # always tried, whatever the work lacks
    size: int = 1

    def apply(self, edited: EditedInput) -> None:
        raise NotImplementedError

    def details(self) -> dict[str, Any]:
        return {}

    def __str__(self) -> str:
        return self.message.format_map(self.details())

    @property
    def skips_sizes(self) -> bool:
        """Whether a change that lies between two of its sizes could have another effect."""
        return False

    def sized(self, size: int) -> Self:
        return replace(self, size=size)

    def to_dict(self) -> dict[str, Any]:
        return {"change": self.name, "message": str(self), **self.details()}


ChangeSet = tuple[InputChange, ...]


class MoreQuota(InputChange, frozen=True):
    name = "quota"
    message = (
        "raise the {resource} quota of ClusterQueue {clusterQueue} on flavor {flavor} "
        "from {from} to {to}"
    )
    adds_capacity = True
    cluster: str
    queue: str
    flavor: str
    resource: str
    nominal: int
    step: int  # the quota that each unit of `size` adds
    divisor: int  # of every amount of the resource in the input

    @property
    def skips_sizes(self) -> bool:
        return self.step > self.divisor

    def apply(self, edited: EditedInput) -> None:
        edited.edit(ClusterQueue, self.cluster, self.queue, self._raised)

    def _raised(self, queue: ClusterQueue) -> ClusterQueue:
        groups = tuple(
            replace(group, flavors=tuple(map(self._raised_flavor, group.flavors)))
            for group in queue.resource_groups
        )
        return replace(queue, resource_groups=groups)

    def _raised_flavor(self, flavor: FlavorQuotas) -> FlavorQuotas:
        if flavor.name != self.flavor or self.resource not in flavor.quotas:
            return flavor
        quota = replace(flavor.quotas[self.resource], nominal=self.nominal + self.size * self.step)
        return replace(flavor, quotas=FrozenMap(flavor.quotas | {self.resource: quota}))

    def details(self) -> dict[str, Any]:
        return {
            "clusterQueue": scoped(self.cluster, self.queue),
            "flavor": self.flavor,
            "resource": self.resource,
            "from": format_amount(self.resource, self.nominal),
            "to": format_amount(self.resource, self.nominal + self.size * self.step),
        }


class HigherPriority(InputChange, frozen=True):
    name = "priority"
    message = "raise its priority from {from} to {to}"
    is_fallback = True
    priority: int
    steps: tuple[int, ...]  # the priorities at which it passes other work; `size` picks one
    of_pods: bool  # it has no queue, so this is its PriorityClass, by which Pods preempt

    def apply(self, edited: EditedInput) -> None:
        priority = self.steps[self.size - 1]
        edited.edit_work(lambda work: replace(work, priority=priority))
        edited.edit_workloads(lambda workload: replace(workload, priority=priority))
        if self.of_pods:
            edited.edit_templates(lambda pod: replace(pod, priority=priority))

    def details(self) -> dict[str, Any]:
        return {"from": self.priority, "to": self.steps[self.size - 1]}


class FewerReplicas(InputChange, frozen=True):
    name = "replicas"
    is_fallback = True
    pod_set: str  # "" if it has only one
    count: int

    def apply(self, edited: EditedInput) -> None:
        edited.edit_pod_sets(self._cut_pod_set)
        edited.limit_pods(self.pod_set, self.count - self.size)
        edited.edit_work(self._cut_work)

    def _cut_pod_set(self, pod_set: PodSet) -> PodSet:
        count = self.count - self.size
        if self.pod_set not in ("", pod_set.name) or pod_set.count <= count:
            return pod_set
        least = pod_set.min_count and min(pod_set.min_count, count)
        return replace(pod_set, count=count, min_count=least)

    def _cut_work(self, work: Work) -> Work:
        if binding := work.binding:
            replicas = max(binding.replicas - self.size, min(binding.replicas, 1))
            skip_reason = None if binding.skip_reason == "settled" else binding.skip_reason
            binding = replace(binding, replicas=replicas, skip_reason=skip_reason)
            work = replace(work, binding=binding)
        if len(work.workloads) == self.count:  # one for each pod: those that wait go first
            kept = sorted(work.workloads, key=lambda workload: workload.admission is None)
            work = replace(work, workloads=tuple(kept[: -self.size]))
        return work

    def details(self) -> dict[str, Any]:
        sizes = {"from": self.count, "to": self.count - self.size}
        return {"podSet": self.pod_set, **sizes} if self.pod_set else sizes

    def __str__(self) -> str:
        of = f" of {self.pod_set}" if self.pod_set else ""
        return f"ask for {counted(self.count - self.size, 'replica')}{of}, not {self.count:,}"


class SmallerPods(InputChange, frozen=True):
    name = "request"
    message = "ask for {to} {resource} a pod, not {from}"
    resource: str
    request: int
    most: int

    def apply(self, edited: EditedInput) -> None:
        edited.edit_requirements(lambda pod: replace(pod, requests=self._capped(pod.requests)))
        edited.edit_pod_sets(lambda pod_set: replace(pod_set, charge=self._capped(pod_set.charge)))

    def _capped(self, amounts: Amounts) -> Amounts:
        if amounts.get(self.resource, 0) <= self.most:
            return amounts
        return Amounts(amounts | {self.resource: self.most})

    def details(self) -> dict[str, Any]:
        before, after = (format_amount(self.resource, n) for n in (self.request, self.most))
        return {"resource": self.resource, "from": before, "to": after}


class Tolerate(InputChange, frozen=True):
    name = "toleration"
    taint: Taint
    in_policy: bool = False  # the taint is a cluster's

    def apply(self, edited: EditedInput) -> None:
        if self.in_policy:
            edited.edit_work(self._in_placement)
        else:
            edited.edit_requirements(self._in_pods)

    def _toleration(self) -> tuple[Toleration]:
        return (Toleration(self.taint.key, "Equal", self.taint.value, self.taint.effect),)

    def _in_pods(self, pod: PodRequirements) -> PodRequirements:
        tolerations = pod.claim.tolerations + self._toleration()
        return replace(pod, claim=replace(pod.claim, tolerations=tolerations))

    def _in_placement(self, work: Work) -> Work:
        assert work.binding is not None
        placement = work.binding.placement
        placement = replace(placement, tolerations=placement.tolerations + self._toleration())
        return replace(work, binding=replace(work.binding, placement=placement))

    def details(self) -> dict[str, Any]:
        taint = self.taint
        field = "clusterTolerations" if self.in_policy else "tolerations"
        return {"field": field, "key": taint.key, "value": taint.value, "effect": taint.effect}

    def __str__(self) -> str:
        where = "its policy's clusterTolerations" if self.in_policy else "its pods"
        return f"add a toleration of {self.taint} to {where}"


class MoreNodes(InputChange, frozen=True):
    name = "nodes"
    adds_capacity = True
    cluster: str
    like: Node

    def apply(self, edited: EditedInput) -> None:
        for number in range(1, self.size + 1):
            name = f"{self.like.name}-new-{number}"
            labels = self.like.labels
            if HOSTNAME in labels:
                labels = Labels(labels | {HOSTNAME: name})
            edited.add(replace(self.like, name=name, labels=labels), self.cluster)
        edited.edit(Cluster, HUB, self.cluster, self._grown)

    def _grown(self, cluster: Cluster) -> Cluster:
        """A cluster's summary follows its nodes."""
        if cluster.allocatable is None:
            return cluster
        each = self.like.allocatable
        grades = cluster.grades and (*cluster.grades, Grade(each, self.size))
        allocatable = total([cluster.allocatable, scaled(each, self.size)])
        return replace(cluster, allocatable=allocatable, grades=grades)

    def details(self) -> dict[str, Any]:
        return {
            "count": self.size,
            "like": node_name(self.cluster, self.like.name),
            "allocatable": format_amounts(self.like.allocatable),
        }

    def __str__(self) -> str:
        return f"add {counted(self.size, 'node')} like {node_name(self.cluster, self.like.name)}"


class ResumeQueue(InputChange, frozen=True):
    name = "resume"
    cluster: str
    queue: str
    kind: type[LocalQueue | ClusterQueue]

    def apply(self, edited: EditedInput) -> None:
        edited.edit(self.kind, self.cluster, self.queue, lambda q: replace(q, stop_policy="None"))

    def details(self) -> dict[str, Any]:
        field = "localQueue" if self.kind is LocalQueue else "clusterQueue"
        return {field: scoped(self.cluster, self.queue)}

    def __str__(self) -> str:
        queue = scoped(self.cluster, self.queue)
        return f"set the stopPolicy of {self.kind.__name__} {queue} to None"


class Activate(InputChange, frozen=True):
    name = "activate"
    message = "set its Workload's spec.active to true"

    def apply(self, edited: EditedInput) -> None:
        edited.edit_workloads(lambda workload: replace(workload, active=True))
