"""Which Pods are bound together. A live scheduler sees a gang's Pods appear one by one."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from apportion._manifests import kinds
from apportion._manifests.jobs.job import Job
from apportion._manifests.jobs.pod_groups import absent_pods
from apportion._manifests.join.objects import JoinedWork
from apportion._manifests.join.pods import PodsByOwner
from apportion._manifests.kueue import names
from apportion._model.work import Work
from apportion._model.workloads import Workload, assigned_counts

_ABOVE_ALL_PRIORITIES = 2**31


class GangSize(NamedTuple):
    size: int  # 0 if the Pods are bound as they come
    placed: int  # how many of them need no node any more


def gang_size(joined: JoinedWork, workload: Workload | None) -> GangSize:
    """Of the Pods of one admitted Workload, or of work that has no Workload."""
    job, work, pods = joined.job, joined.work, joined.objects.pods.values()
    owner = workload.key if workload else work.key
    placed = sum(pod.bound.owner == owner for pod in pods if pod.bound and not pod.leaving)
    size = _pods_wanted(job) if job else 0
    if _has_fast_admission(joined):
        size = 0
    elif workload is None:
        size = 0 if work.allows_partial and work.strategy in (None, "apportion") else size
    elif job:
        size = min(size, _pods_admitted(workload))
    elif joined.objects.ref[:2] == kinds.WORKLOAD:  # An unseen owner may make its Pods in stages.
        size = _pods_admitted(workload)
        placed += sum(pod.phase == "Succeeded" for pod in pods)
    return GangSize(size, placed)


def with_only(joined: JoinedWork, pods: PodsByOwner) -> Work:
    """Work that has no Workload, reduced to some of its pending Pods."""
    work, job = joined.work, joined.job
    counts: Counter[str] = Counter()
    for group in pods[work.key]:
        counts[group.pod_set] += len(group.names)
    pod_sets = tuple(replace(s, count=counts[s.name], reclaimable=0) for s in work.pod_sets)
    work = replace(work, pod_sets=pod_sets, pods=pods)
    if work.strategy in ("fill", "each") and job and job.integration.sequential(job.obj):
        work = replace(work, strategy="auto")
    if _has_fast_admission(joined):
        return replace(work, allows_partial=True)
    # A gang that is partly bound, perhaps by a leader that died, goes before all others.
    return replace(work, priority=_ABOVE_ALL_PRIORITIES) if all(gang_size(joined, None)) else work


def _pods_wanted(job: Job) -> int:
    """How many Pods are sure to exist at once, from now on."""
    if job.integration.sequential(job.obj) or job.integration.staged(job.obj):
        return 0
    absent = absent_pods(job) if job.pod_group else 0
    return absent + sum(each.count - each.reclaimable for each in job.pod_sets)


def _pods_admitted(workload: Workload) -> int:
    assert workload.admission is not None
    granted = assigned_counts(workload.admission.assignments)
    return sum(min(s.count - s.reclaimable, granted.get(s.name, 0)) for s in workload.pod_sets)


def _has_fast_admission(joined: JoinedWork) -> bool:
    """The later Pods of such a group are made only once the first ones run."""
    first = next(iter(joined.objects.pods.values()))
    return "true" in map(first.obj.meta.annotations.get, (names.FAST_ADMISSION, names.SERVING))
