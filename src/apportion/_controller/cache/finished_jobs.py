"""Forgetting the batch Jobs that have finished, of which a cluster may keep a great many."""

from apportion._controller.cache.records import WorkRecord
from apportion._controller.cache.sync import EngineSync
from apportion._manifests import kinds
from apportion._manifests.conditions import is_condition_true
from apportion._manifests.kueue import names, transitions
from apportion._manifests.objects import Object


class FinishedJobs:
    """A Job cannot start again, so once nothing is left to write, no decision reads it."""

    def __init__(self, sync: EngineSync) -> None:
        self._sync = sync
        self._noted: set[WorkRecord] = set()
        # A binding may yet come, and is not scheduled if its Job has ended.
        self._is_on = "place" not in sync.watched.stages

    def note(self, work: WorkRecord) -> None:
        if self._is_on and self._is_over(work):
            self._noted.add(work)

    def forget(self) -> None:
        """Drop each Job with its Workloads and Pods, once their watches show our last writes."""
        noted, self._noted, store = self._noted, set(), self._sync.store
        for work in noted:
            if work in self._sync.dirty or not self._is_over(work):
                continue  # it will be noted again
            objects = _objects(work)
            if all(map(store.is_as_watched, objects)):
                for obj in objects:
                    store.forget(obj)
            elif all(store.get(obj.ref) is obj for obj in objects):
                self._noted.add(work)

    def _is_over(self, work: WorkRecord) -> bool:
        objects = work.objects
        if (job := objects.root) is None or job.group_kind != kinds.JOB or work.busy:
            return False
        if not (is_condition_true(job, "Complete") or is_condition_true(job, "Failed")):
            return False
        retention, workloads = self._sync.config.env.configuration.retention, objects.workloads
        if workloads and retention and retention.after_finished is not None:
            return False
        return all(
            transitions.is_finished(each) and not transitions.has_finalizer(each)
            for each in workloads.values()
        ) and all(
            pod.phase in ("Succeeded", "Failed")
            and not transitions.has_finalizer(pod.obj, names.MANAGED)
            for pod in objects.pods.values()
        )


def _objects(work: WorkRecord) -> list[Object]:
    objects = work.objects
    assert objects.root is not None
    return [objects.root, *objects.workloads.values(), *(pod.obj for pod in objects.pods.values())]
