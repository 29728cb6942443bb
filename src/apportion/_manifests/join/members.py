"""Propagated work inside the member clusters."""

from collections.abc import Mapping

from msgspec import Struct

from apportion._manifests.jobs.job import Job, read_job
from apportion._manifests.join.cluster import ClusterJoin
from apportion._manifests.join.objects import WorkObjects
from apportion._manifests.kueue.construct import (
    construct_workloads,
    count_workloads,
    with_default_class,
)
from apportion._manifests.kueue.queueing import Queueing
from apportion._manifests.objects import Object
from apportion._model.clusters import Binding
from apportion._model.outcome import scoped
from apportion._model.pods import UnboundPods
from apportion._model.workloads import PodSet, Workload


class MemberCopies(Struct, eq=False):
    """The model's `Copies`, for one piece of work."""

    _key: str
    _job: Job | None
    _members: Mapping[str, ClusterJoin]
    _queues: dict[str, Queueing]  # how each member that would queue a new copy does so
    _binding: Binding
    queued: bool
    existing: dict[str, tuple[Workload, ...]] = {}
    remaining: dict[str, int] = {}
    pods: dict[str, tuple[UnboundPods, ...]] = {}
    _formed: dict[tuple[str, int], tuple[Workload, ...]] = {}

    def adopt(
        self,
        member: ClusterJoin,
        objects: WorkObjects,
        pod_sets: tuple[PodSet, ...],
        sources: dict[str, Object],
    ) -> None:
        """Take in what a member's input holds of this work."""
        name, workloads, queueing = member.name, None, None
        if not member.has_ended(objects):
            job = member.job(objects) or self._copy(name, self._binding.previous.get(name, 0))
            if job and name in self._queues:
                queueing = member.queueing(job, objects)
            workloads = member.workloads(objects, job, queueing, scoped(name, self._key), sources)
            if job and len(job.pod_sets) == 1 and (done := _done(job, objects)):
                self.remaining[name] = job.pods - done
        if queueing is None or workloads is None:
            self._queues = {each: how for each, how in self._queues.items() if each != name}
        if workloads is None:
            self.remaining[name] = 0
            member.pods.add_unowned(objects.pods.values())
            return
        self.existing[name] = workloads
        self.queued = self.queued or bool(workloads and not self._job)
        for owner, pods in member.pods.add(objects, self._key, pod_sets, workloads).items():
            self.pods[scoped(name, owner) if owner == self._key else owner] = pods

    def workloads(self, cluster: str, replicas: int) -> tuple[Workload, ...]:
        if cluster not in self._queues:
            return self.existing.get(cluster, ())
        if (cluster, replicas) not in self._formed:
            self._formed[cluster, replicas] = self._form(cluster, replicas)
        return self._formed[cluster, replicas]

    def _form(self, cluster: str, replicas: int) -> tuple[Workload, ...]:
        job, queueing = self._copy(cluster, replicas), self._queues[cluster]
        assert job is not None
        kept = self.existing.get(cluster, ())
        if replicas != self._binding.previous.get(cluster):
            if queueing.unit != "job":
                ranked = sorted(kept, key=lambda workload: workload.admission is None)
                kept = tuple(ranked[: count_workloads(job, queueing.unit)])
            elif sum(each.count for workload in kept for each in workload.pod_sets) != job.pods:
                kept = ()  # Kueue replaces the Workload of a job that changes size
        env, key = self._members[cluster].env, scoped(cluster, self._key)
        return kept + construct_workloads(job, queueing, env, key, cluster, kept)

    def _copy(self, cluster: str, replicas: int) -> Job | None:
        """The job as the member would read it, with its own defaults and priorities."""
        if self._job is None:
            return None
        env = self._members[cluster].env
        job = with_default_class(read_job(self._job.obj, env), env)
        return job if replicas == self._binding.replicas else job.resized(replicas)


def _done(job: Job, objects: WorkObjects) -> int:
    """Without its own job, a copy has the hub's count, which adds up all the members."""
    done = job.pod_sets[0].reclaimable
    succeeded = (pod.phase == "Succeeded" for pod in objects.pods.values())
    return done if objects.root else min(done, sum(succeeded))
