"""Which of a job's Workloads, and which pod set, each of its running Pods counts towards."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from apportion._manifests.jobs.pod_groups import role_of
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import PodObject, read_pod
from apportion._manifests.pods.templates import Templates
from apportion._model.pods import Pod
from apportion._model.workloads import PodSet, Workload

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


class Membership:
    """`key` and `pod_sets` are the work's own, for Pods that have no Workload."""

    def __init__(
        self,
        key: str,
        pod_sets: Sequence[PodSet],
        workloads: Sequence[Workload],
        objects: Sequence[Object] = (),
        top: Object | None = None,
    ) -> None:
        self._key, self._pod_sets, self._workloads, self._top = key, pod_sets, workloads, top
        self._by_name = {workload.name: workload for workload in workloads}
        self._by_pod = {
            owner.name: self._by_name[obj.name]
            for obj in objects
            for owner in obj.meta.owner_references
            if owner.kind == "Pod" and obj.name in self._by_name
        }
        self._counted: Counter[tuple[str, str]] = Counter()

    def pods(self, pods: Sequence[PodObject], templates: Templates) -> Iterator[Pod]:
        named = [self.workload_of(pod) for pod in pods]
        taken = {workload.name for workload in named if workload}
        # A Pod that names no Workload takes one that no Pod names, an admitted one first.
        spare = iter(
            sorted((w for w in self._workloads if w.name not in taken), key=_is_not_admitted)
        )
        for pod, workload in zip(pods, named, strict=True):
            if pod.uses_room:
                if workload is None and not pod.leaving:
                    workload = next(spare, None)
                yield self._read(pod, workload, templates)

    def workload_of(self, pod: PodObject) -> Workload | None:
        obj = pod.obj
        if len(self._workloads) == 1:
            return self._workloads[0]
        for mark in (names.WORKLOAD, names.PREBUILT_WORKLOAD, names.POD_GROUP):
            if workload := self._by_name.get(names.marked(obj, mark)):
                return workload
        index = obj.meta.labels.get(_GROUP_INDEX, "")
        if self._top and index.isdecimal() and len(index) < 10:
            return self._by_name.get(names.workload_name(self._top, int(index)))
        return self._by_pod.get(obj.name)

    def _read(self, pod: PodObject, workload: Workload | None, templates: Templates) -> Pod:
        owner = workload.key if workload else self._key
        pod_sets = workload.pod_sets if workload else self._pod_sets
        name = pod_sets[0].name if pod_sets else "main"
        if len(pod_sets) > 1:
            name = self._pod_set(pod, owner, pod_sets, templates)
            self._counted[owner, name] += not pod.leaving
        given = workload.admission.assignments if workload and workload.admission else ()
        in_topology = any(each.domains for each in given if each.pod_set == name)
        return read_pod(pod, templates, owner, name, in_topology=in_topology)

    def _pod_set(
        self, pod: PodObject, owner: str, pod_sets: Sequence[PodSet], templates: Templates
    ) -> str:
        """The one that its labels name, or else the one most like it that still lacks pods."""
        known = {pod_set.name for pod_set in pod_sets}
        if named := next((name for name in _named_roles(pod) if name in known), None):
            return named
        requests = templates.read_bound(pod.obj, pod.spec).requirements.requests
        return min(
            pod_sets,
            key=lambda each: (
                not _contains(pod.obj.meta.labels, each.template.labels),
                each.template.requirements.requests != requests,
                self._counted[owner, each.name] >= each.count,
            ),
        ).name


def _named_roles(pod: PodObject) -> Iterator[str]:
    labels = pod.obj.meta.labels
    yield from (labels[label].lower() for label in _ROLE_LABELS if label in labels)
    if _WORKER_INDEX in labels:
        yield "leader" if labels[_WORKER_INDEX] == "0" else "worker"
    yield role_of(pod)


def _contains(labels: Mapping[str, str], some: Mapping[str, str]) -> bool:
    return some.items() <= labels.items()


def _is_not_admitted(workload: Workload) -> bool:
    return workload.admission is None
