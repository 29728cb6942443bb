"""LeaderWorkerSet, whose groups are admitted one by one."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from apportion._files.schema import Count, Schema
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import MAIN, Integration, PodSetSpec, always, under
from apportion._manifests.objects import Object

KIND = ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"


class _Group(Schema, frozen=True):
    size: Count = 1
    leader_template: Any = None
    worker_template: Any = None


def _pod_sets(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    groups = obj.get(Count, f"{field}.replicas", 1)
    field = f"{field}.leaderWorkerTemplate"
    group = obj.decode(_Group, field)
    workers = PodSetSpec(
        MAIN,
        groups * group.size,
        group.worker_template,
        f"{field}.workerTemplate",
        ranks={"podIndexLabel": WORKER_INDEX},
    )
    if group.leader_template is None:
        return (workers,)
    return (
        PodSetSpec("leader", groups, group.leader_template, f"{field}.leaderTemplate"),
        replace(workers, name="worker", count=groups * max(group.size - 1, 0)),
    )


INTEGRATIONS = {
    KIND: Integration(
        "leaderworkerset.x-k8s.io/leaderworkerset",
        _pod_sets,
        under("spec.leaderWorkerTemplate", "size", "leaderTemplate", "workerTemplate"),
        staged=always,
        unit="group",
        groups="spec.replicas",
        name_label="leaderworkerset.sigs.k8s.io/name",
    )
}
