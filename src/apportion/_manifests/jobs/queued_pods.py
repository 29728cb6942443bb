"""The Pods that one Workload stands for directly: a single Pod, or a pod group.

A Pod cannot be suspended. It is created with a gate, which admission lifts, and is stopped by
being deleted. A finalizer keeps a group's Pod until it has been replaced or the group has ended.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from apportion._files.schema import Raw
from apportion._manifests.conditions import is_condition_true
from apportion._manifests.jobs.pod_groups import role_of
from apportion._manifests.jobs.pod_set_info import PodSetInfo
from apportion._manifests.jobs.registry import POD_GROUP_OWNERS
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object, group_of
from apportion._manifests.patches import merge_patch
from apportion._manifests.pods.bound import PodObject
from apportion._manifests.values import latest_time


class QueuedPods(Struct, eq=False):
    pods: list[PodObject]
    workload: Object | None
    is_group: bool
    is_prebuilt: bool  # its Workload is not made from its Pods, so it may have any number
    # The rest is known only with a Workload.
    counted: dict[str, list[PodObject]] = {}  # by pod set: those that its quota is for
    excess: list[PodObject] = []
    replaced: list[PodObject] = []  # they have failed or been deleted, and nothing needs them
    absent: int = 0  # how many more it needs before it can be queued

    @property
    def is_serving(self) -> bool:
        """Whether it never finishes, and keeps the quota of a Pod that has."""
        return self.is_annotated(names.SERVING, "true")

    @property
    def size(self) -> int:
        return sum(_counts(self.workload).values())

    @property
    def started(self) -> list[PodObject]:
        """Those that may be running, and have not been told to stop."""
        return [pod for pod in self.pods if not (pod.leaving or has_gate(pod))]

    @property
    def dependents(self) -> list[PodObject]:
        """Those that end with its Workload. The gated Pods of a set wait for its next one."""
        owners = self.workload.meta.owner_references if self.workload else ()
        uids = {each.uid for each in owners if not self.is_prebuilt}
        staying = (pod for pod in self.pods if not pod.leaving)
        return [pod for pod in staying if pod.obj.meta.uid in uids or not has_gate(pod)]

    @property
    def succeeded(self) -> dict[str, int]:
        """By pod set, if their quota can be given back."""
        own = self.counted.items() if self.is_group and not self.is_serving else ()
        return dict(Counter(name for name, pods in own for p in pods if p.phase == "Succeeded"))

    @property
    def is_ready(self) -> bool:
        counted = (pod for pods in self.counted.values() for pod in pods)
        ready = (p.phase == "Succeeded" or is_condition_true(p.obj, "Ready") for p in counted)
        return sum(ready) >= self.size

    def ending(self) -> tuple[str, str] | None:
        """The reason and the message with which its Workload is to finish."""
        if not self.pods or self.is_serving:
            return None
        if not self.is_group:
            pod = self.pods[0]
            if _has_terminated(pod):
                return pod.phase, pod.obj.at("status.message") or f"The Pod has {pod.phase.lower()}"
            return ("OwnerNotFound", "Its Pod is being deleted") if pod.leaving else None
        succeeded = sum(self.succeeded.values())
        is_final = self.is_annotated(names.RETRIABLE, "false") and all(
            map(_has_terminated, self.pods)
        )
        message = f"{succeeded} of its {self.size} Pods succeeded"
        return ("Succeeded", message) if succeeded >= self.size or is_final else None

    def stopped_at(self, *, until_gone: bool) -> float:
        """When it no longer needs quota. A deleted Pod that does not end is given up on."""
        is_deleted = self.workload and self.workload.meta.deletion_timestamp
        if self.dependents if is_deleted else self.started:
            return math.inf
        running = (
            pod.obj
            for pod in self.pods
            if pod.occupies_node and (until_gone or (self.is_group and pod.phase == "Running"))
            if pod.leaving
        )
        return max(map(_given_up_at, running), default=0)

    def is_annotated(self, annotation: str, value: str) -> bool:
        return any(pod.obj.meta.annotations.get(annotation) == value for pod in self.pods)


def read_queued_pods(pods: Iterable[PodObject], workload: Object | None) -> QueuedPods | None:
    """Of the Pods under a Pod's or a group's name. None if Kueue does not queue them."""
    given = list(pods)
    own = [pod for pod in given if names.is_managed(pod.obj)]
    owners = workload.meta.owner_references if workload else ()
    owner_kinds = {(group_of(each.api_version), each.kind) for each in owners}
    is_of_group = bool(workload and names.is_group_workload(workload))
    is_of_pods = is_of_group or owner_kinds == {("", "Pod")}
    is_prebuilt = not owner_kinds.isdisjoint(POD_GROUP_OWNERS) or any(
        names.value_of(pod.obj, names.PREBUILT_WORKLOAD) for pod in own
    )
    if not (own or (is_of_pods and owners and not given)):
        return None
    if workload and not (is_of_pods or is_prebuilt):
        return None  # it only has the name of their group
    is_group = is_of_group or any(names.value_of(pod.obj, names.POD_GROUP) for pod in own)
    queued = QueuedPods(own, workload, is_group, is_prebuilt)
    if workload:
        _count(queued, _counts(workload))
    return queued


def has_gate(pod: PodObject, gate: str = names.ADMISSION_GATE) -> bool:
    return any(each.name == gate for each in pod.spec.scheduling_gates)


def admitted_pod(pod: Object, pod_set: str, info: PodSetInfo, *, is_group: bool) -> Raw:
    """The patch that lets a gated Pod run as admitted. Raises PodSetInfoConflict."""
    new = info.merge_into(pod.raw)
    # A Pod can lose gates, but gain none.
    lifted = (names.ADMISSION_GATE, *([] if info.has_topology else [names.TOPOLOGY_GATE]))
    gates = pod.raw["spec"]["schedulingGates"]
    new["spec"]["schedulingGates"] = [each for each in gates if each["name"] not in lifted]
    if is_group:  # its hash would change with its node selector
        new["metadata"]["annotations"][names.ROLE_HASH] = pod_set
    return merge_patch(pod.raw, pod.raw | new)


def _count(queued: QueuedPods, counts: dict[str, int]) -> None:
    """Sort the Pods by what each pod set needs. One of no pod set stays gated."""
    by_role: dict[str, list[PodObject]] = {}
    for pod in sorted(queued.pods, key=_seniority):
        by_role.setdefault(role_of(pod) if queued.is_group else min(counts), []).append(pod)
    is_fast, is_serving = queued.is_annotated(names.FAST_ADMISSION, "true"), queued.is_serving
    for name, count in counts.items():
        active, inactive = list[PodObject](), list[PodObject]()
        for pod in by_role.pop(name, ()):
            is_done = pod.phase == "Succeeded" and not (is_serving and _is_deleted(pod))
            (active if is_done or not pod.leaving else inactive).append(pod)
        queued.counted[name], lacking = active[:count], max(count - len(active), 0)
        if queued.is_prebuilt or not queued.is_group:
            queued.replaced += filter(_is_deleted, inactive)
            continue
        queued.excess += active[count:]
        queued.replaced += inactive[: max(len(inactive) - lacking, 0)]
        queued.absent += (count and not active) if is_fast else lacking
    queued.replaced += (pod for pod in _all(by_role) if pod.leaving)
    if not queued.is_group:
        queued.replaced = [*filter(_is_deleted, queued.pods)]


def _counts(workload: Object | None) -> dict[str, int]:
    pod_sets = workload.raw["spec"]["podSets"] if workload else ()
    return {each.get("name", "main"): each.get("count", 1) for each in pod_sets}


def _all(by_role: dict[str, list[PodObject]]) -> Iterator[PodObject]:
    return (pod for pods in by_role.values() for pod in pods)


def _seniority(pod: PodObject) -> tuple[bool, str, str]:
    return has_gate(pod), pod.obj.meta.creation_timestamp, pod.obj.name


def _has_terminated(pod: PodObject) -> bool:
    return pod.phase in ("Succeeded", "Failed")


def _is_deleted(pod: PodObject) -> bool:
    return bool(pod.obj.meta.deletion_timestamp)


def _given_up_at(pod: Object) -> float:
    grace: int = pod.raw["metadata"].get("deletionGracePeriodSeconds", 0)
    return latest_time([pod.meta.deletion_timestamp]) + grace
