"""Which objects of one cluster are the same piece of work."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from msgspec import Struct

from apportion._manifests import kinds
from apportion._manifests.catalog import Catalog
from apportion._manifests.jobs.adapters import (
    ADAPTERS,
    ALL_ADAPTERS,
    CRON_JOB,
    DEPLOYMENT,
    REPLICA_SET,
    STATEFUL_SET,
)
from apportion._manifests.jobs.third_party import THIRD_PARTY, WORKFLOW
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object, OwnerReference, Ref, group_of
from apportion._manifests.pods.bound import PodObject
from apportion._manifests.values import LabelSelector, read_selector
from apportion._model.selectors import Selector

_DEEPEST = 8  # owners of owners; more can only be a cycle
_TEMPLATE_HASH = "pod-template-hash"
_GROUPS = {kind: group for group, kind in ADAPTERS}
_NAME_LABELS = [(kind, each.name_label) for kind, each in ADAPTERS.items() if each.name_label]
_POD_OWNERS = {kind: each for kind, each in THIRD_PARTY.items() if kind != WORKFLOW}


class Family(Struct, eq=False):
    """Work under one top-level object, which the input may lack."""

    ref: Ref
    top: Object | None
    workloads: list[Object] = []
    pods: list[PodObject] = []


class Families:
    """Sorts a cluster's objects into families.

    `elsewhere` names the work that the hub knows of, and `hub` holds its objects: a member's Pods
    can belong to a job that only the hub's input shows.
    """

    def __init__(self, catalog: Catalog, hub: Catalog, elsewhere: Collection[Ref]) -> None:
        self.by_ref: dict[Ref, Family] = {}
        self.strays: list[PodObject] = []  # they use room, and are part of no work
        self._catalog, self._hub, self._elsewhere = catalog, hub, elsewhere
        workloads = catalog.of(kinds.WORKLOAD)
        self._queued = {ref for obj in workloads if (ref := _owner_ref(obj))}
        self._deployments: dict[Ref, Ref | None] = {}  # by absent ReplicaSet
        self._claimed: dict[Ref, Ref] = {}  # Workloads that a job names, though it is no owner
        self._add_jobs()
        pods = [(pod, self._top(pod.obj)) for pod in map(PodObject.of, catalog.of(kinds.POD))]
        for pod, top in pods if workloads else ():
            if top[:2] in ADAPTERS and top[:2] != kinds.POD and (named := self._named(pod.obj)):
                self._claimed.setdefault(named.ref, top)
        for obj in workloads:
            self._family(self._top_of_workload(obj)).workloads.append(obj)
        for pod, top in pods:
            self._add_pod(pod, top)

    def _add_jobs(self) -> None:
        catalog = self._catalog
        jobs = catalog.of(*(kind for kind in ADAPTERS if kind != kinds.POD))
        owners = set()
        for obj in jobs:
            ref = obj.ref
            if obj.meta.owner_references:
                owners.add(_owner_ref(obj))
                if self._top(obj) != ref:
                    continue
            self.by_ref[ref] = Family(ref, obj)
            if name := names.marked(obj, names.PREBUILT_WORKLOAD):
                self._claimed.setdefault((*kinds.WORKLOAD, obj.namespace, name), ref)
        for obj in catalog.of(*_POD_OWNERS):
            if obj.ref in self._elsewhere:
                self._family(obj.ref)
        for owner in owners:
            # Its Jobs stand for it.
            if owner and owner[:2] == CRON_JOB:
                self.by_ref.pop(owner, None)

    def _add_pod(self, pod: PodObject, top: Ref) -> None:
        obj = pod.obj
        if named := self._named(obj):
            top = self._top_of_workload(named)
        elif top[:2] == kinds.POD and top not in self.by_ref:
            runs = pod.spec.node_name and names.QUEUE not in obj.meta.labels
            if pod.leaving or (runs and top not in self._elsewhere) or pod.belongs_to_node:
                self.strays.append(pod)
                return
        self._family(top).pods.append(pod)

    def _family(self, ref: Ref) -> Family:
        family = self.by_ref.get(ref)
        if family is None:
            top = None if ref[:2] == kinds.WORKLOAD else self._catalog.get(ref)
            family = self.by_ref[ref] = Family(ref, top)
        return family

    def _named(self, pod: Object) -> Object | None:
        name = pod.meta.annotations.get(names.WORKLOAD)
        return self._catalog.get((*kinds.WORKLOAD, pod.namespace, name)) if name else None

    def _top_of_workload(self, obj: Object) -> Ref:
        top = self._top(obj)
        return self._claimed.get(top, top)

    def _top(self, start: Object) -> Ref:
        """The job at the head of an object's owners, or else the object or its pod group."""
        if not (start.meta.owner_references or start.meta.labels):
            return start.ref
        obj = start
        for _ in range(_DEEPEST):
            above = self._above(obj) if obj.meta.owner_references else None
            if above is None:
                return self._group_of(obj) if obj.meta.labels else obj.ref
            parent = self._catalog.get(above)
            if parent is None or above[:2] not in ALL_ADAPTERS:
                return above
            obj = parent
        return start.ref

    def _group_of(self, obj: Object) -> Ref:
        is_queued = obj.group_kind == kinds.POD and names.QUEUE in obj.meta.labels
        if is_queued and (group := names.marked(obj, names.POD_GROUP)):
            return (*kinds.WORKLOAD, obj.namespace, group)
        return obj.ref

    def _above(self, obj: Object) -> Ref | None:
        """The owner, if the object's pods are that owner's too."""
        ref = _owner_ref(obj)
        assert ref is not None
        kind, parent = ref[:2], self._catalog.get(ref)
        if kind == CRON_JOB and obj.group_kind != kinds.WORKLOAD:
            return None
        # A LeaderWorkerSet's leader owns the StatefulSet of its workers.
        if kind == kinds.POD and obj.group_kind not in (kinds.WORKLOAD, STATEFUL_SET):
            return None
        if parent is None:
            return self._past_absent(obj, ref)
        uid = _controller(obj).uid
        if uid and parent.meta.uid and uid != parent.meta.uid:
            return None  # it belonged to an earlier object of that name
        is_job = kind in ADAPTERS or (kind in _POD_OWNERS and self._is_propagated(parent))
        return ref if is_job or ref in self._queued else None

    def _is_propagated(self, obj: Object) -> bool:
        """Itself, or through its owner, as a UnitedDeployment's CloneSet is."""
        refs = filter(None, (obj.ref, _owner_ref(obj)))
        return any(ref[:2] in _POD_OWNERS and ref in self._elsewhere for ref in refs)

    def _past_absent(self, obj: Object, owner: Ref) -> Ref | None:
        if self._is_known(owner) and owner[:2] != kinds.POD:
            return owner
        for ref in self._guesses(obj, owner):
            if ref != obj.ref and self._is_known(ref):
                return ref
        return None

    def _guesses(self, obj: Object, owner: Ref) -> Iterator[Ref]:
        """What an absent owner might have belonged to."""
        namespace, labels = obj.namespace, obj.meta.labels
        if owner[:2] == REPLICA_SET:
            if owner not in self._deployments:
                self._deployments[owner] = self._deployment_of(obj, owner)
            yield from filter(None, [self._deployments[owner]])
        elif owner[:2] == kinds.POD and obj.group_kind == kinds.WORKLOAD:
            # A Deployment's Pod is named after it, a template hash and a random ending.
            yield (*DEPLOYMENT, namespace, owner[3].rsplit("-", 2)[0])
        for kind, label in _NAME_LABELS:
            if label in labels:
                yield (*kind, namespace, labels[label])
        for kind, adapter in _POD_OWNERS.items() if self._elsewhere else ():
            if (ref := (*kind, namespace, labels.get(adapter.name_label, ""))) in self._elsewhere:
                yield ref

    def _is_known(self, ref: Ref) -> bool:
        return ref in self._queued or ref in self._elsewhere or bool(self._catalog.get(ref))

    def _deployment_of(self, pod: Object, replica_set: Ref) -> Ref | None:
        name = replica_set[3].removesuffix(f"-{pod.meta.labels.get(_TEMPLATE_HASH)}")
        if name != replica_set[3] and self._is_known(named := (*DEPLOYMENT, pod.namespace, name)):
            return named
        labels = pod.meta.labels
        selecting = (
            ref
            for label in (None, *labels.items())
            for selector, ref in self._selectors.get((pod.namespace, label), ())
            if selector.matches(labels)
        )
        return min(selecting, default=None)

    @cached_property
    def _selectors(self) -> dict[tuple[str, object], list[tuple[Selector, Ref]]]:
        """Each Deployment under its namespace and a label that it demands, or None."""
        index: dict[tuple[str, object], list[tuple[Selector, Ref]]] = defaultdict(list)
        for obj in (*self._catalog.of(DEPLOYMENT), *self._hub.of(DEPLOYMENT)):
            spec = obj.decode(LabelSelector, "spec.selector")
            selector = read_selector(spec)
            if selector.requirements and self._is_known(obj.ref):
                places = [(obj.namespace, label) for label in (spec.match_labels or {}).items()]
                rarest = min(places, key=lambda at: len(index[at]), default=(obj.namespace, None))
                index[rarest].append((selector, obj.ref))
        return index


def sole_pod(workload: Object) -> str | None:
    """The name of the Pod, if the Workload stands for just one."""
    owners = workload.meta.owner_references
    return owners[0].name if len(owners) == 1 and owners[0].kind == "Pod" else None


def _controller(obj: Object) -> OwnerReference:
    owners = obj.meta.owner_references
    return next((each for each in owners if each.controller), owners[0])


def _owner_ref(obj: Object) -> Ref | None:
    if not obj.meta.owner_references:
        return None
    owner = _controller(obj)
    group = group_of(owner.api_version) if owner.api_version else _GROUPS.get(owner.kind, "")
    return group, owner.kind, obj.namespace, owner.name
