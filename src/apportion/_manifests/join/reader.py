"""How the join reads single objects. A plan and a controller differ only in this."""

from collections.abc import Callable
from typing import TypeVar

from apportion._manifests import karmada
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job
from apportion._manifests.join.objects import WorkObjects
from apportion._manifests.kueue.queueing import Queueing, queueing_of
from apportion._manifests.kueue.workloads import is_orphan, read_workload
from apportion._manifests.objects import Object
from apportion._model.clusters import Binding
from apportion._model.workloads import Workload

T = TypeVar("T")


class ObjectReader:
    """The reader of a plan. It raises on a malformed object, and queues every kind of job."""

    # Whether to go by what Kueue and Karmada are about to write, such as the end of a finished
    # job's Workload. A controller may not free quota before that has been written.
    predicts = True
    # Whether a work's only Workload takes the work's key. A controller's statuses and Events name
    # Workloads by their keys, so there each keeps its own.
    shares_keys = True
    # Whether a queued Pod or pod group is work of its own, whatever owns it. To a controller it is,
    # since each has a Workload that is written by itself, and none is predicted.
    separates_queued_pods = False

    def read(self, obj: Object, read: Callable[[Object], T]) -> T | None:
        """What an object reads as, or None if it is malformed and to be left out."""
        return read(obj)

    def job(
        self, objects: WorkObjects, obj: Object, read: Callable[[Object], Job | None]
    ) -> Job | None:
        """`obj` is the root owner of `objects`, or else the first Pod of their group."""
        return read(obj)

    def workload(self, obj: Object, env: Environment, key: str) -> Workload | None:
        return None if is_orphan(obj, env) else read_workload(obj, env, key)

    def binding(self, obj: Object, key: str) -> Binding | None:
        return karmada.read_binding(obj, key)

    def failed(self, objects: WorkObjects, error: Exception) -> None:
        """Joining some objects raised an error. If this returns, their work stays as it was."""
        raise error

    def queueing(self, job: Job, env: Environment, *, is_new: bool) -> Queueing | None:
        """None if no Workload would be made for a job."""
        return queueing_of(job, env, is_new=is_new)
