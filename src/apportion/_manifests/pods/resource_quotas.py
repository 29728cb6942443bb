"""Which ResourceQuotas cover a pod, and what it counts against them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from apportion._files.schema import Schema
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.objects import Object
from apportion._manifests.pods.requests import Requests
from apportion._manifests.pods.spec import PodSpec, Quantities
from apportion._manifests.pods.volumes import NewClaim
from apportion._manifests.values import read_amount
from apportion._model.quantities import CPU, MEMORY, PODS, Amounts
from apportion._model.refusals import ResourceQuotaExceeded, ResourceUnstated
from apportion._model.resource_quotas import Charges, unit_of
from apportion._model.selectors import Requirement

_COMPUTE = (CPU, MEMORY, "ephemeral-storage")
# With one of these in a quota, each container must state it.
_DEMANDED = [prefix + name for prefix in ("", "requests.", "limits.") for name in (CPU, MEMORY)]
_POD_OBJECTS = "count/pods"  # unlike the other entries, it counts finished Pods too


class _ScopeExpression(Schema, frozen=True):
    scope_name: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Schema, frozen=True):
    match_expressions: tuple[_ScopeExpression, ...] = ()


class _Spec(Schema, frozen=True):
    hard: Quantities | None = None
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _Status(Schema, frozen=True):
    used: Quantities | None = None


class ResourceQuotaFields(Schema, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class ScopedQuota(NamedTuple):
    obj: Object
    hard: Amounts
    recorded: Amounts  # its `status.used`
    scopes: tuple[Requirement, ...]  # each keyed by the name of a scope

    def charge(self, usage: Mapping[str, int]) -> Amounts:
        return Amounts({name: usage[name] for name in self.hard if usage.get(name)})


class ResourceQuotas:
    """Those of one cluster. `default_class` is the PriorityClass of a pod that names none."""

    def __init__(self, objects: Iterable[Object], default_class: str) -> None:
        self.by_namespace: dict[str, list[ScopedQuota]] = defaultdict(list)
        self._default_class = default_class
        self._waiting: dict[tuple[str, str], tuple[int, dict[str, int]]] = {}
        for obj in objects:
            self.by_namespace[obj.namespace].append(_read(obj))

    def of_new(self, namespace: str, pod: Requests, claims: Iterable[NewClaim]) -> Charges:
        """What creating a pod would count for, with the claims that are made for it."""
        usage, storage = _pod_usage(pod), _claim_usage(claims)
        found = (
            (quota.obj.path, quota.charge(usage if quota.scopes else usage | storage))
            for quota in self._covering(namespace, pod, exists=False)
        )
        return tuple(each for each in found if each[1])

    def of_existing(self, namespace: str, pod: Requests, *, has_finished: bool) -> Charges:
        usage = {_POD_OBJECTS: 1} if has_finished else _pod_usage(pod)
        covering = self._covering(namespace, pod, exists=True)
        return tuple((quota.obj.path, quota.charge(usage)) for quota in covering)

    def of_claims(self, quota: ScopedQuota, objects: ClusterObjects) -> Counter[str]:
        """What the claims that exist count against a quota."""
        if quota.scopes or not any("storage" in n or "volumeclaims" in n for n in quota.hard):
            return Counter()
        claims = (o for o in objects.of(kinds.VOLUME_CLAIM) if o.namespace == quota.obj.namespace)
        return Counter(quota.charge(_claim_usage(map(NewClaim.of, claims))))

    def of_object(self, obj: Object, objects: ClusterObjects) -> ResourceQuotaExceeded | None:
        """Why a job that has yet to be applied would be refused: its kind is counted and full."""
        name = f"count/{obj.kind.lower()}s.{obj.group}"
        for quota in self.by_namespace.get(obj.namespace, ()):
            if name in quota.hard and not quota.scopes and not _is_applied(obj):
                if (key := (obj.namespace, name)) not in self._waiting:
                    self._waiting[key] = _in_order_of_applying(obj, objects)
                applied, places = self._waiting[key]
                used = max(applied, quota.recorded.get(name, 0))
                if used + places.get(obj.name, 0) >= (hard := quota.hard[name]):
                    figures = "1", str(max(used, hard)), str(hard)
                    return ResourceQuotaExceeded(quota.obj.name, name, *figures, obj.kind)
        return None

    def unstated(self, namespace: str, pod: Requests) -> ResourceUnstated | None:
        """A request or limit that a quota demands of each container, and that one lacks."""
        if pod.spec.resources and (pod.spec.resources.requests or pod.spec.resources.limits):
            return None
        for quota in self._covering(namespace, pod, exists=False):
            for name in filter(quota.hard.__contains__, _DEMANDED):
                part = name.startswith("limits.")
                if any(unit_of(name) not in container[part] for container in pod.containers()):
                    what = f"a {'limit' if part else 'request'} for {unit_of(name)}"
                    return ResourceUnstated(quota.obj.name, what)
        return None

    def _covering(self, namespace: str, pod: Requests, *, exists: bool) -> Iterator[ScopedQuota]:
        named = pod.spec.priority_class_name or ("" if exists else self._default_class)
        for quota in self.by_namespace.get(namespace, ()):
            if all(_is_in(scope, pod, named) for scope in quota.scopes):
                yield quota


def _is_applied(obj: Object) -> bool:
    return bool(obj.meta.uid or obj.raw.get("status"))


def _in_order_of_applying(like: Object, objects: ClusterObjects) -> tuple[int, dict[str, int]]:
    """How many of one kind a namespace has, and the place in line of each that it is to get."""
    alike = [obj for obj in objects.of(like.group_kind) if obj.namespace == like.namespace]
    new = [obj for obj in alike if not _is_applied(obj)]
    new.sort(key=lambda obj: (not obj.meta.creation_timestamp, obj.meta.creation_timestamp))
    return len(alike) - len(new), {obj.name: place for place, obj in enumerate(new)}


def _claim_usage(claims: Iterable[NewClaim]) -> dict[str, int]:
    usage: Counter[str] = Counter()
    for claim in claims:
        usage["count/persistentvolumeclaims"] += 1
        for prefix in ("", f"{claim.storage_class}.storageclass.storage.k8s.io/"):
            usage[f"{prefix}persistentvolumeclaims"] += 1
            usage[f"{prefix}requests.storage"] += claim.size
    return dict(usage)


def _read(obj: Object) -> ScopedQuota:
    fields = obj.decode(ResourceQuotaFields)
    hard, used = (
        Amounts(
            (name, read_amount(obj, f"{field}.{name}", unit_of(name), quantity))
            for name, quantity in sorted((given or {}).items())
        )
        for field, given in (("spec.hard", fields.spec.hard), ("status.used", fields.status.used))
    )
    selected = fields.spec.scope_selector.match_expressions
    scopes = (
        *(Requirement(name, "Exists") for name in fields.spec.scopes),
        *(Requirement(each.scope_name, each.operator, each.values) for each in selected),
    )
    return ScopedQuota(obj, hard, used, scopes)


def _pod_usage(pod: Requests) -> dict[str, int]:
    usage = {PODS: 1, _POD_OBJECTS: 1}
    for name, amount in pod.on_node().items():
        usage[f"requests.{name}"] = amount
        if name in _COMPUTE or name.startswith("hugepages-"):
            usage[name] = amount
    return usage | {f"limits.{name}": n for name, n in pod.limits().items() if name in _COMPUTE}


def _is_in(scope: Requirement, pod: Requests, priority_class: str) -> bool:
    match scope.key:
        case "Terminating" | "NotTerminating":
            return (pod.spec.active_deadline_seconds is None) == (scope.key == "NotTerminating")
        case "BestEffort" | "NotBestEffort":
            asks = any(part.get(name) for part in pod.without_overhead() for name in (CPU, MEMORY))
            return asks == (scope.key == "NotBestEffort")
        case "PriorityClass":
            return scope.accepts(priority_class or None)
        case "CrossNamespacePodAffinity":
            return _looks_across_namespaces(pod.spec)
    return False


def _looks_across_namespaces(spec: PodSpec) -> bool:
    both = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    return any(
        term.namespaces or term.namespace_selector
        for each in both
        for term in (*each.required, *(one.pod_affinity_term for one in each.preferred))
    )
