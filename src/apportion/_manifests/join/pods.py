"""A cluster's Pods as the engine has them: each with its Workload and its pod set."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import MAIN
from apportion._manifests.jobs.pod_groups import role_of
from apportion._manifests.join.objects import WorkObjects
from apportion._manifests.join.reader import ObjectReader
from apportion._manifests.kueue import names
from apportion._manifests.pods.bound import PodObject, read_pod
from apportion._manifests.pods.templates import Templates
from apportion._model.events import Put, Remove
from apportion._model.pods import Pod, PodTemplate
from apportion._model.workloads import PodSet, Workload

_NO_POD_SET = PodSet(MAIN, 0, PodTemplate())
_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_ROLE_LABELS = (
    names.POD_SET,
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/job-role",
    "ray.io/node-type",
    "ray.io/group",
)


class ClusterPods:
    """Collects an event for each bound Pod that is new, has changed or has gone."""

    def __init__(self, cluster: str, env: Environment, reader: ObjectReader) -> None:
        self.env = env
        self._cluster, self._reader = cluster, reader
        self._events: list[Put | Remove] = []
        self._outdated: dict[str, Pod] = {}  # they are removed, unless a later version is added

    def outdate(self, pods: Iterable[PodObject]) -> None:
        self._outdated |= {pod.bound.key: pod.bound for pod in pods if pod.bound}

    def add_unowned(self, pods: Iterable[PodObject]) -> None:
        for pod in pods:
            if pod.uses_room:
                self._add_bound(pod, "", MAIN, in_topology=False)

    def add(
        self,
        objects: WorkObjects,
        key: str,
        pod_sets: Sequence[PodSet],
        workloads: Sequence[Workload],
    ) -> None:
        """`key` and `pod_sets` are the work's own, for Pods that have no Workload."""
        if not objects.pods:
            return
        matcher = _PodSetMatcher(objects, pod_sets, workloads, self.env.templates)
        for pod in objects.pods.values():
            if pod.uses_room:
                workload, pod_set = matcher.match(pod)
                owner = workload.key if workload else key
                in_topology = bool(workload and _has_topology(workload, pod_set.name))
                self._add_bound(pod, owner, pod_set.name, in_topology=in_topology)

    def take_events(self) -> list[Put | Remove]:
        events = [*(Remove(pod, self._cluster) for pod in self._outdated.values()), *self._events]
        self._events, self._outdated = [], {}
        return events

    def _add_bound(self, pod: PodObject, owner: str, pod_set: str, *, in_topology: bool) -> None:
        old, templates = pod.bound, self.env.templates
        if old and (old.owner, old.pod_set, old.in_topology) == (owner, pod_set, in_topology):
            return
        pod.bound = new = self._reader.read(
            pod.obj, lambda obj: read_pod(obj, pod.spec, templates, owner, pod_set, in_topology)
        )
        if new and not (self._outdated and self._outdated.pop(new.key, None) == new):
            self._events.append(Put(new, self._cluster))


class _PodSetMatcher:
    """Finds the Workload and the pod set that each Pod of one piece of work counts towards."""

    def __init__(
        self,
        objects: WorkObjects,
        pod_sets: Sequence[PodSet],
        workloads: Sequence[Workload],
        templates: Templates,
    ) -> None:
        self._root, self._templates = objects.root, templates
        self._pod_sets, self._workloads = pod_sets, workloads
        self._counted: Counter[tuple[str, str]] | None = None
        self._spare: Iterator[Workload] = iter(())
        if len(workloads) > 1:
            self._by_name = {workload.name: workload for workload in workloads}
            self._by_pod = {
                owner.name: self._by_name[name]
                for name, obj in objects.workloads.items()
                for owner in obj.meta.owner_references
                if owner.kind == "Pod" and name in self._by_name
            }
            named = filter(None, map(self._named_by, objects.pods.values()))
            taken = {workload.name for workload in named}
            spare = (each for each in workloads if each.name not in taken)
            self._spare = iter(sorted(spare, key=lambda each: each.admission is None))

    def match(self, pod: PodObject) -> tuple[Workload | None, PodSet]:
        """A Pod that names no Workload takes one that no Pod names, an admitted one first."""
        if len(self._workloads) > 1:
            workload = self._named_by(pod) or (None if pod.leaving else next(self._spare, None))
        else:
            workload = self._workloads[0] if self._workloads else None
        pod_sets = workload.pod_sets if workload else self._pod_sets
        if len(pod_sets) > 1:
            return workload, self._pod_set(pod, workload.key if workload else "", pod_sets)
        return workload, pod_sets[0] if pod_sets else _NO_POD_SET

    def _named_by(self, pod: PodObject) -> Workload | None:
        obj = pod.obj
        for mark in (names.WORKLOAD, names.PREBUILT_WORKLOAD, names.POD_GROUP):
            if workload := self._by_name.get(names.marked(obj, mark)):
                return workload
        index = obj.meta.labels.get(_GROUP_INDEX, "")
        if self._root and index.isdecimal() and len(index) < 10:
            return self._by_name.get(names.workload_name(self._root, int(index)))
        return self._by_pod.get(obj.name)

    def _pod_set(self, pod: PodObject, owner: str, pod_sets: Sequence[PodSet]) -> PodSet:
        """The one that its labels name, or else the one most like it that still lacks pods."""
        counted = self._counted = self._counted or Counter()
        known = {pod_set.name: pod_set for pod_set in pod_sets}
        found = next((known[name] for name in _named_roles(pod) if name in known), None)
        if found is None:
            bare = replace(pod.obj, meta=replace(pod.obj.meta, annotations={}))
            requests = self._templates.read_bound(bare, pod.spec).requirements.requests
            found = min(
                pod_sets,
                key=lambda each: (
                    not _contains(pod.obj.meta.labels, each.template.labels),
                    each.template.requirements.requests != requests,
                    counted[owner, each.name] >= each.count,
                ),
            )
        counted[owner, found.name] += not pod.leaving
        return found


def _has_topology(workload: Workload, pod_set: str) -> bool:
    given = workload.admission.assignments if workload.admission else ()
    return any(each.domains for each in given if each.pod_set == pod_set)


def _named_roles(pod: PodObject) -> Iterator[str]:
    labels = pod.obj.meta.labels
    yield from (labels[label].lower() for label in _ROLE_LABELS if label in labels)
    if _WORKER_INDEX in labels:
        yield "leader" if labels[_WORKER_INDEX] == "0" else "worker"
    yield role_of(pod)


def _contains(labels: Mapping[str, str], some: Mapping[str, str]) -> bool:
    return some.items() <= labels.items()
