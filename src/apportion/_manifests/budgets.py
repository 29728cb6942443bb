"""PodDisruptionBudgets."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from math import inf
from typing import Any

from msgspec import Struct

from apportion._files.schema import Count, Int32, Schema
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.objects import Object, Ref, group_of
from apportion._manifests.pods.bound import PodObject
from apportion._manifests.values import LabelSelector, read_selector
from apportion._model.kube_scheduler import DisruptionBudget
from apportion._model.outcome import scoped
from apportion._model.selectors import Selector

_SCALED_KINDS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


class _Spec(Schema, frozen=True):
    selector: LabelSelector | None = None
    min_available: Count | str | None = None
    max_unavailable: Count | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class _Status(Schema, frozen=True):
    disruptions_allowed: Int32 | None = None
    current_healthy: Int32 = 0
    desired_healthy: Int32 = 0
    observed_generation: int | None = None
    disrupted_pods: dict[str, Any] | None = None


class EvictionBudget(Struct, frozen=True, eq=False):
    """A budget as the eviction API reads it."""

    key: str  # namespace/name, after its member's name
    budget: DisruptionBudget
    frees_unready: bool  # whether a Pod that is not ready may go without counting

    @property
    def allowed(self) -> int:
        return max(self.budget.allowed, 0)


class LabelledPods:
    """A cluster's Pods, indexed when first asked for, since a namespace may have many budgets."""

    def __init__(self, objects: ClusterObjects) -> None:
        self._objects = objects

    def selected(self, namespace: str, selector: Selector | None) -> list[Object]:
        if selector is None:
            return []
        choices = (
            [pod for value in set(each.values) for pod in self._index[namespace, each.key, value]]
            for each in selector.requirements
            if each.operator == "In"
        )
        near = min(choices, key=len, default=self._index[namespace, "", ""])
        return [pod for pod in near if selector.matches(pod.meta.labels)]

    @cached_property
    def _index(self) -> defaultdict[tuple[str, str, str], list[Object]]:
        index = defaultdict(list)
        for pod in self._objects.of(kinds.POD):
            for key, value in (("", ""), *pod.meta.labels.items()):
                index[pod.namespace, key, value].append(pod)
        return index


def read_budgets(cluster_objects: ClusterObjects) -> Iterator[DisruptionBudget]:
    return (each.budget for each in read_eviction_budgets(cluster_objects))


def read_eviction_budgets(
    cluster_objects: ClusterObjects, edited: Collection[Ref] = ()
) -> Iterator[EvictionBudget]:
    """A status that is missing or out of date is worked out as the disruption controller would."""
    pods = LabelledPods(cluster_objects)
    for obj in cluster_objects.of(kinds.DISRUPTION_BUDGET):
        spec, status = obj.decode(_Spec, "spec"), obj.decode(_Status, "status")
        selector = read_selector(spec.selector) if spec.selector else None
        allowed, seen = status.disruptions_allowed, status.observed_generation
        healthy, desired = status.current_healthy, status.desired_healthy
        if allowed is None or obj.ref in edited or (seen or inf) < obj.meta.generation:
            own = [PodObject.of(pod) for pod in pods.selected(obj.namespace, selector)]
            healthy = sum(pod.is_ready and pod.phase != "Pending" for pod in own)
            needed = _needed(obj, spec, own, cluster_objects)
            allowed, desired = (0, 0) if needed is None else (max(healthy - needed, 0), needed)
        disrupted = frozenset(status.disrupted_pods or ())
        yield EvictionBudget(
            scoped(obj.cluster, obj.path),
            DisruptionBudget(obj.namespace, obj.name, selector, allowed, disrupted),
            spec.unhealthy_pod_eviction_policy == "AlwaysAllow" or healthy >= desired > 0,
        )


def _needed(obj: Object, spec: _Spec, pods: list[PodObject], objects: ClusterObjects) -> int | None:
    """How many healthy Pods it wants. None if that rests on a number that no owner states."""
    if spec.max_unavailable is None and not isinstance(spec.min_available, str):
        return spec.min_available or 0
    expected = _expected(pods, objects)
    if spec.max_unavailable is None:
        needed = _scaled(obj, "spec.minAvailable", spec.min_available or 0, expected)
    else:
        needed = expected - _scaled(obj, "spec.maxUnavailable", spec.max_unavailable, expected)
    return max(needed, 0) if expected else None


def _expected(pods: list[PodObject], objects: ClusterObjects) -> int:
    """The replicas of the Pods' owners. A Job has none, which makes the controller give up."""
    counts: Counter[Ref] = Counter()
    for pod in pods:
        for owner in pod.obj.meta.owner_references[:1]:
            ref = (group_of(owner.api_version), owner.kind, pod.obj.namespace, owner.name)
            counts[ref] += not pod.leaving
    if any(ref[:2] in (kinds.JOB, kinds.DAEMON_SET) for ref in counts):
        return 0
    owners = (
        (objects.get(ref) if ref[1] in _SCALED_KINDS else None, n) for ref, n in counts.items()
    )
    return sum(owner.get(Count, "spec.replicas", n) if owner else n for owner, n in owners)


def _scaled(obj: Object, field: str, value: int | str, total: int) -> int:
    """A number of pods, or a percentage of the total, rounded up."""
    if isinstance(value, int):
        return value
    if not re.fullmatch(r"[0-9]{1,3}%", value):
        raise obj.error(field, f"expected a number or a percentage such as 25%, got {value[:40]!r}")
    return -(-int(value[:-1]) * total // 100)
