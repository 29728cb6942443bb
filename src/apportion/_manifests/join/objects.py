"""The objects that make up one piece of work, and what they are joined into."""

from collections.abc import Sequence

from msgspec import Struct

from apportion._manifests.jobs.job import Job
from apportion._manifests.objects import Object, Ref
from apportion._manifests.pods.bound import PodObject
from apportion._model.work import Work


class WorkObjects(Struct, eq=False):
    """The objects under one root owner in one cluster. Workloads and Pods are sorted by name."""

    cluster: str
    ref: Ref  # the root owner's, or a pod group's as if it were a Workload
    root: Object | None = None  # None if it is absent, or is itself a Workload or a binding
    workloads: dict[str, Object] = {}
    pods: dict[str, PodObject] = {}
    binding: Object | None = None
    joined: Sequence["JoinedWork"] = ()  # several only for Pods whose owner is absent

    def bare(self) -> "WorkObjects":
        """A copy without Workloads or Pods."""
        return WorkObjects(self.cluster, self.ref, self.root, binding=self.binding)


class JoinedWork(Struct, eq=False):
    """A Work, with the objects that it was read from."""

    work: Work
    objects: WorkObjects
    job: Job | None
    workloads: dict[str, Object]  # by key: the unfinished ones that exist, in members too
    binding: Object | None = None  # as Karmada would refresh it, or else the root owner
