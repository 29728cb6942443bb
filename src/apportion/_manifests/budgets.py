"""PodDisruptionBudgets."""

import re
from collections.abc import Iterator
from typing import Any

from apportion._files.schema import Count, Int32, Schema
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import PodObject
from apportion._manifests.values import LabelSelector, read_selector
from apportion._model.kube_scheduler import DisruptionBudget


class _Spec(Schema, frozen=True):
    selector: LabelSelector | None = None
    min_available: Count | str | None = None
    max_unavailable: Count | str | None = None


class _Status(Schema, frozen=True):
    disruptions_allowed: Int32 | None = None
    disrupted_pods: dict[str, Any] | None = None


def read_budgets(cluster_objects: ClusterObjects) -> Iterator[DisruptionBudget]:
    """One with no status gets what the disruption controller would write for the input's Pods."""
    pods: dict[str, list[Object]] = {}
    for obj in cluster_objects.of(kinds.DISRUPTION_BUDGET):
        spec, status = obj.decode(_Spec, "spec"), obj.decode(_Status, "status")
        selector = read_selector(spec.selector) if spec.selector else None
        if (allowed := status.disruptions_allowed) is None:
            for pod in () if pods else cluster_objects.of(kinds.POD):
                pods.setdefault(pod.namespace, []).append(pod)
            near = pods.get(obj.namespace, ())
            own = [PodObject.of(p) for p in near if selector and selector.matches(p.meta.labels)]
            allowed = _allowed(obj, spec, own)
        disrupted = frozenset(status.disrupted_pods or ())
        yield DisruptionBudget(obj.namespace, obj.name, selector, allowed, disrupted)


def _allowed(obj: Object, spec: _Spec, pods: list[PodObject]) -> int:
    expected, healthy = sum(not pod.leaving for pod in pods), sum(pod.is_running for pod in pods)
    if spec.max_unavailable is None:
        needed = _scaled(obj, "spec.minAvailable", spec.min_available or 0, expected)
    else:
        needed = expected - _scaled(obj, "spec.maxUnavailable", spec.max_unavailable, expected)
    return max(healthy - max(needed, 0), 0)


def _scaled(obj: Object, field: str, value: int | str, total: int) -> int:
    """A number of pods, or a percentage of the total, rounded up."""
    if isinstance(value, int):
        return value
    if not re.fullmatch(r"[0-9]{1,3}%", value):
        raise obj.error(field, f"expected a number or a percentage such as 25%, got {value[:40]!r}")
    return -(-int(value[:-1]) * total // 100)
