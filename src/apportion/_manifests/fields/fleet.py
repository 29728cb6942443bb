"""Checking a whole input against the field table."""

from collections.abc import Iterator

from apportion._manifests import kinds
from apportion._manifests.fields.checks import check_objects
from apportion._manifests.fields.jobs import check_jobs
from apportion._manifests.fields.table import TABLE
from apportion._manifests.fleet_objects import FleetObjects
from apportion._manifests.join import Join
from apportion._model.errors import InputWarning

# Those that are checked only as parts of work, since most that a dump has are finished or run.
_IN_WORK = (kinds.POD, kinds.WORKLOAD)
_CHECKED = (
    *(kind for kind in TABLE if kind not in (*_IN_WORK, kinds.CONFIGURATION)),
    kinds.NAMESPACE,
)


def check_fleet(fleet_objects: FleetObjects, join: Join) -> Iterator[InputWarning]:
    """Kueue's Configuration is checked where it is read."""
    for cluster_objects in fleet_objects.clusters.values():
        for kind in _CHECKED:
            yield from check_objects(cluster_objects.of(kind))
    work = list(join.all_work())
    yield from check_jobs([each.job for each in work if each.job])
    yield from check_objects([obj for each in work for obj in each.workloads.values()])
    # Of equal Pods that wait, one stands for all.
    pods = [
        pod.obj
        for each in work
        for groups in each.work.pods.values()
        for equal in groups
        if (pod := each.objects.pods.get(equal.names[0]))
    ]
    yield from check_objects(pods)
