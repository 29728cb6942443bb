"""How the join reads a live cluster."""

import logging
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from apportion._controller.cache.assumed import AssumedWorkloads
from apportion._controller.cache.cluster_config import ClusterConfig
from apportion._controller.cache.invalid_objects import read_without_annotations
from apportion._controller.cache.waiting_pods import SCHEDULER_NAME
from apportion._manifests import karmada
from apportion._manifests.conditions import is_condition_true
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job, has_ended
from apportion._manifests.jobs.registry import LIVE_INTEGRATIONS
from apportion._manifests.join import ObjectReader, WorkObjects
from apportion._manifests.join.annotations import check_annotations
from apportion._manifests.join.owners import is_part_of_another_job
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._model.clusters import Binding
from apportion._model.errors import InputError
from apportion._model.workloads import Workload

log = logging.getLogger(__name__)

T = TypeVar("T")


class LiveReader(ObjectReader):
    """It records a malformed object and goes on, and queues only the jobs that we can start."""

    predicts = False
    shares_keys = False

    def __init__(self, config: ClusterConfig, workloads: AssumedWorkloads, *, admits: bool) -> None:
        self._invalid, self._warnings = config.invalid, config.warnings
        self._workloads = workloads
        self._admits = admits

    def read(self, obj: Object, read: Callable[[Object], T]) -> T | None:
        return self._invalid.read(obj, read) or read_without_annotations(obj, read)

    def job(
        self, objects: WorkObjects, obj: Object, read: Callable[[Object], Job | None]
    ) -> Job | None:
        """Only a job that we may queue, or whose Pods we bind, is read."""
        is_ours = (self._admits and obj.group_kind in LIVE_INTEGRATIONS) or any(
            pod.obj.raw["spec"].get("schedulerName") == SCHEDULER_NAME
            for pod in objects.pods.values()
        )
        if not is_ours or (obj is objects.root and has_ended(obj)):
            return None
        return self._invalid.read(obj, lambda obj: _checked(read(obj)))

    def workload(self, obj: Object, env: Environment, key: str) -> Workload | None:
        return self._workloads.read(obj).workload

    def binding(self, obj: Object, key: str) -> Binding | None:
        return self._invalid.read(obj, self._read_binding)

    def failed(self, objects: WorkObjects, error: Exception) -> None:
        if objects.root and isinstance(error, InputError):
            self._invalid.add(objects.root, error)
        else:
            work = "/".join(objects.ref[1:])
            log.error("cannot follow a piece of work", exc_info=error, extra={"work": work})

    def queues(self, job: Job) -> bool:
        is_labelled = self._admits and job.integration.is_live and job.labels.get(names.QUEUE)
        return bool(is_labelled) and not is_part_of_another_job(job.obj)

    def _read_binding(self, obj: Object) -> Binding:
        binding = karmada.read_binding(obj, obj.key)
        check_annotations(obj)
        self._warnings += karmada.warnings_for(obj)
        if binding.skip_reason == "settled" and not is_condition_true(obj, "Scheduled"):
            return replace(binding, skip_reason=None)  # its clusters were written, but no status
        return binding


def _checked(job: Job | None) -> Job | None:
    """Raise now what later readers of the job would raise."""
    if job:
        check_annotations(job.obj, job)
        job.max_run_time()
    return job
