"""When a node would empty if it were only cordoned."""

from typing import Literal

from msgspec import Struct

from apportion._manifests.disruption.owners import only_serves
from apportion._manifests.disruption.pods import RunningPod, RunningPods
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import PodObject
from apportion._manifests.values import latest_time


class Emptying(Struct, frozen=True, rename="camel"):
    # `unknown` if some job has no time limit, and `never` if the node has a service's replica.
    empties: Literal["now", "by", "unknown", "never"]
    in_seconds: float | None = None  # under `by`, the most that it takes
    kept_by: str = ""  # the work that stays longest


def emptying(running: RunningPods, node: Object) -> Emptying:
    longest = Emptying("now")
    for pod in running.on(node.cluster, node.name):
        if only_serves(pod.obj, pod.root):
            return Emptying("never", None, pod.work)
        if longest.empties == "unknown":
            continue
        if (left := _time_left(running, pod)) is None:
            longest = Emptying("unknown", None, pod.work)
        elif longest.in_seconds is None or left > longest.in_seconds:
            longest = Emptying("by", left, pod.work)
    return longest


def _time_left(running: RunningPods, pod: RunningPod) -> float | None:
    """Until the first of its own deadline, its job's, its Workload's and its expected end."""
    started, joined = running.now - running.age(pod), pod.joined
    limits: list[tuple[float, float | None]] = [
        (started, PodObject.of(pod.obj).spec.active_deadline_seconds)
    ]
    if joined:
        limits.append((started, joined.work.run_time))
        if job := joined.job:
            since = latest_time([job.obj.get(str, "status.startTime", "")])
            limits.append((since or started, job.max_run_time()))
    if workload := running.workloads.get(pod.pod.owner):
        limit = workload.max_execution_time
        left = None if limit is None else limit - workload.past_run_time
        limits.append((workload.admitted_at or started, left))
    ends = [since + limit for since, limit in limits if limit is not None]
    return max(min(ends) - running.now, 0) if ends else None
