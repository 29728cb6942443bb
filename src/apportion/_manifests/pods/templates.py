"""Reading pod templates. Equal ones are read once, and share the result."""

from functools import lru_cache
from itertools import groupby
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from apportion._files.schema import Schema, fingerprint
from apportion._manifests import kinds
from apportion._manifests.annotations import GPU_FRACTION, PIN_CORES, MetadataReader, annotations_of
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.memo import CACHE_SIZE, Slots, slots
from apportion._manifests.objects import Object
from apportion._manifests.pods import constraints, preferences
from apportion._manifests.pods.priorities import Priorities
from apportion._manifests.pods.requests import LimitRanges, Requests, read_limits
from apportion._manifests.pods.spec import PodSpec, Quantities, TemplateSpec
from apportion._manifests.pods.volumes import read_volumes
from apportion._manifests.values import TolerationSpec, read_amounts, read_tolerations
from apportion._model.frozen import EMPTY, Labels
from apportion._model.pods import (
    DEFAULT_SCHEDULER,
    HostPort,
    PodRequirements,
    PodTemplate,
    Preferences,
)
from apportion._model.quantities import Amounts
from apportion._model.selectors import NodeClaim

V = TypeVar("V")
FieldWarning = tuple[str, str]  # a field of the template, and the message


class Template(Struct, frozen=True, eq=False, gc=False):
    """A pod template, with what admission and the warnings need of it."""

    pod: PodTemplate
    requests: Amounts  # as Kueue totals them, zeros kept
    spec: TemplateSpec
    warnings: tuple[FieldWarning, ...]


class _ReadSpec(Struct, frozen=True, gc=False):
    """What is read from a pod spec. Labels and annotations do not change it."""

    requirements: PodRequirements
    requests: Amounts
    host_ports: tuple[HostPort, ...]
    unmodelled: tuple[str, ...]
    warnings: tuple[FieldWarning, ...]
    preferences: Preferences  # but for those that select pods


class _Overhead(Schema, frozen=True):
    pod_fixed: Quantities | None = None


class _Scheduling(Schema, frozen=True):
    node_selector: dict[str, str] | None = None
    tolerations: tuple[TolerationSpec, ...] = ()


class RuntimeClassFields(Schema, frozen=True):
    overhead: _Overhead = _Overhead()
    scheduling: _Scheduling = _Scheduling()


class Templates:
    """Reads templates as one cluster would create their pods."""

    def __init__(self, cluster_objects: ClusterObjects) -> None:
        self._cluster_objects = cluster_objects
        self.priorities = Priorities(cluster_objects)
        ranges = groupby(cluster_objects.of(kinds.LIMIT_RANGE), key=lambda obj: obj.namespace)
        self._limits = {namespace: read_limits(objects) for namespace, objects in ranges}
        self._templates: Slots[Template] = slots()
        self._specs: Slots[_ReadSpec] = slots()
        self._bound: Slots[PodTemplate] = slots(4096)  # equal Pods come together, by their names
        self._interned = lru_cache(CACHE_SIZE)(lambda value: value)

    def read(self, obj: Object, field: str, raw: object, *, pinned: bool = False) -> Template:
        """The template that was found at `field`. A Pod is its own, with an empty field."""
        spec = obj.convert({} if raw is None else raw, TemplateSpec, field)
        controller = preferences.controller_of(obj, self._cluster_objects)
        selector = preferences.selector_of(controller) if controller else None
        nominated = "" if field else obj.get(str, "status.nominatedNodeName", "")
        key = fingerprint(spec), obj.namespace, pinned, selector, nominated
        if not (slot := self._templates(key)):
            read = self._read(obj, f"{field}." if field else "", spec, pinned)
            if selector or nominated:
                read = replace(
                    read, pod=replace(read.pod, controller=selector, nominated=nominated)
                )
            slot.append(read)
        return slot[0]

    def read_bound(self, obj: Object, spec: PodSpec) -> PodTemplate:
        """A Pod that has its node: only what it takes there, and means to others, matters."""
        meta, affinity = obj.meta, spec.affinity
        terms = affinity and (affinity.pod_affinity, affinity.pod_anti_affinity)
        read = (
            (spec.containers, spec.init_containers, spec.resources, spec.overhead),
            (spec.host_network, terms, meta.labels, spec.priority, spec.priority_class_name),
            (meta.annotations.get(GPU_FRACTION), meta.annotations.get(PIN_CORES)),
        )
        if slot := self._bound((fingerprint(read), obj.namespace)):
            return slot[0]
        requests = Requests(obj, "spec", spec, None)
        requirements = PodRequirements(_without_zeros(on_node := requests.on_node()))
        if GPU_FRACTION in meta.annotations or PIN_CORES in meta.annotations:
            requirements = self._annotated(requirements, annotations_of(obj), pinned=False)
        labels = self._intern(Labels(meta.labels)) if meta.labels else EMPTY
        pod = PodTemplate(
            requirements,
            obj.namespace,
            labels,
            constraints.host_ports(spec),
            preferences=_padded(requests.padding(on_node)),
            priority=self.priorities.of(spec),
        )
        slot.append(_with_pod_terms(pod, spec) if affinity else pod)
        return slot[0]

    def _read(self, obj: Object, prefix: str, template: TemplateSpec, pinned: bool) -> Template:
        spec, namespace = template.spec, obj.namespace
        key = (fingerprint(spec), namespace if spec.volumes or namespace in self._limits else "")
        if not (slot := self._specs(key)):
            slot.append(self._read_spec(obj, f"{prefix}spec", spec))
        read = slot[0]
        requirements, annotations = read.requirements, template.metadata.annotations
        if annotations or pinned:
            metadata = MetadataReader(obj, annotations or {}, f"{prefix}metadata.annotations")
            requirements = self._annotated(requirements, metadata, pinned=pinned)
        labels = self._intern(Labels(given)) if (given := template.metadata.labels) else EMPTY
        pod = PodTemplate(
            requirements,
            namespace,
            labels,
            read.host_ports,
            unmodelled=read.unmodelled,
            preferences=read.preferences,
            scheduler=spec.scheduler_name or DEFAULT_SCHEDULER,
            priority=self.priorities.of(spec),
            preempts=self.priorities.preempts(spec),
        )
        if spec.affinity:
            pod = _with_pod_terms(pod, spec)
        if spec.topology_spread_constraints:
            soft = replace(
                pod.preferences, spread=constraints.spread(spec, labels, "ScheduleAnyway")
            )
            pod = replace(pod, spread=constraints.spread(spec, labels), preferences=soft)
        return Template(pod, read.requests, template, read.warnings)

    def _read_spec(self, obj: Object, field: str, spec: PodSpec) -> _ReadSpec:
        claim, overhead = self._under_runtime(spec, constraints.node_claim(spec))
        unmodelled = list(constraints.unmodelled(spec))
        if spec.volumes:
            affinities, others = read_volumes(spec.volumes, obj.namespace, self._cluster_objects)
            claim = replace(claim, volumes=affinities)
            unmodelled += others
        requests, limits = Requests(obj, field, spec, overhead), self._limits.get(obj.namespace)
        defaults = limits.default_requests if limits else None
        on_node = requests.on_node(defaults)
        for_quota = requests.for_quota(defaults) if defaults or spec.resources else on_node
        empty = () if spec.containers else (("spec.containers", "missing, so it requests nothing"),)
        return _ReadSpec(
            self._intern(PodRequirements(_without_zeros(on_node), self._intern(claim))),
            Amounts(sorted(for_quota.items())),
            constraints.host_ports(spec),
            tuple(field for field, _ in unmodelled),
            (*unmodelled, *empty, *_forbidden(requests, limits)),
            Preferences(
                requests.padding(on_node, defaults),
                nodes=preferences.node_terms(spec.affinity.node_affinity) if spec.affinity else (),
                images=preferences.images(spec),
            ),
        )

    def _under_runtime(self, spec: PodSpec, claim: NodeClaim) -> tuple[NodeClaim, Amounts | None]:
        """A RuntimeClass adds a selector, tolerations and overhead."""
        obj = self._cluster_objects.get((*kinds.RUNTIME_CLASS, "", spec.runtime_class_name))
        if obj is None:
            return claim, None
        runtime = obj.decode(RuntimeClassFields)
        claim = replace(
            claim,
            selector=Labels({**claim.selector, **(runtime.scheduling.node_selector or {})}),
            tolerations=claim.tolerations + read_tolerations(runtime.scheduling.tolerations),
        )
        return claim, read_amounts(obj, "overhead.podFixed", runtime.overhead.pod_fixed)

    def _annotated(
        self, requirements: PodRequirements, metadata: MetadataReader, *, pinned: bool
    ) -> PodRequirements:
        share, pinned = metadata.gpu_share(), metadata.flag(PIN_CORES) or pinned
        if not (share or pinned):
            return requirements
        return self._intern(replace(requirements, gpu_share=share, pinned=pinned))

    def _intern(self, value: V) -> V:
        """The one object that stands for all values equal to this."""
        interned: V = self._interned(value)
        return interned


_padded = lru_cache(256)(Preferences)


def _with_pod_terms(pod: PodTemplate, spec: PodSpec) -> PodTemplate:
    assert spec.affinity is not None
    near, apart = (
        constraints.pod_terms(each.required, pod.namespace, pod.labels)
        for each in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)
    )
    soft = replace(pod.preferences, pods=preferences.pod_terms(spec, pod.namespace, pod.labels))
    return replace(pod, affinity=near, anti_affinity=apart, preferences=soft)


def _without_zeros(amounts: dict[str, int]) -> Amounts:
    items = sorted(amounts.items())
    return Amounts([item for item in items if item[1]] if 0 in amounts.values() else items)


def _forbidden(requests: Requests, limits: LimitRanges | None) -> tuple[FieldWarning, ...]:
    if limits and (resource := requests.breach(limits)):
        message = f"a LimitRange forbids this request for {resource}; planned as if it did not"
        return (("spec.containers", message),)
    return ()
