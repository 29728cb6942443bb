"""One cluster's side of the join: a family's job, Workloads and Pods as model values."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.catalog import Catalog
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.adapters import ALL_ADAPTERS, CRON_JOB
from apportion._manifests.jobs.job import Job, has_ended, read_job
from apportion._manifests.jobs.pod_groups import read_pod_group
from apportion._manifests.jobs.third_party import THIRD_PARTY
from apportion._manifests.join.owners import Families, Family, sole_pod
from apportion._manifests.join.pods import Membership
from apportion._manifests.kueue import names
from apportion._manifests.kueue.forming import Queueing, form_workloads, queueing_of
from apportion._manifests.kueue.workloads import ran_to_its_end, read_workload
from apportion._manifests.objects import Object, Ref
from apportion._manifests.pods.bound import PodObject, read_pod
from apportion._model.pods import Pod
from apportion._model.workloads import PodSet, Workload

_NO_WORKLOAD = "it runs, but the input lacks its Workload, so it queues as if it were new"


class Sources(Struct):
    """The objects behind a plan's keys."""

    workloads: dict[str, Object] = {}  # those that the input holds
    bindings: dict[str, Object] = {}  # a binding's own object, or else its job's
    jobs: dict[str, Job] = {}  # by the key of their work
    aliases: dict[str, str] = {}


class Site:
    def __init__(
        self,
        name: str,
        env: Environment,
        hub: Catalog,
        elsewhere: Collection[Ref],
        sources: Sources,
        replaced: Mapping[tuple[str, Ref], Object | None],
    ) -> None:
        self.name, self.env, self._sources, self._replaced = name, env, sources, replaced
        families = Families(env.catalog, hub, elsewhere)
        self.families = families.by_ref
        self.pods: list[Pod] = []
        self.add_strays(families.strays)

    def add_strays(self, pods: Sequence[PodObject]) -> None:
        templates = self.env.templates
        self.pods += [read_pod(pod, templates) for pod in pods if pod.uses_room]

    def has_ended(self, family: Family) -> bool:
        top = family.top
        if top is None or top.group_kind not in ALL_ADAPTERS or not has_ended(top):
            return False
        # A job that is being deleted holds its quota until its Pods have gone.
        return not (top.meta.deletion_timestamp and family.workloads and top.kind != "Pod")

    def job(self, family: Family) -> Job | None:
        if family.top:
            return read_job(family.top, self.env) if family.ref[:2] in ALL_ADAPTERS else None
        if family.pods and not family.workloads and family.ref[:2] == kinds.WORKLOAD:
            return read_pod_group(family.pods, self.env)
        return None

    def queueing(self, job: Job, family: Family | None) -> Queueing | None:
        """Kueue's webhook has already seen a job that has Pods or a status."""
        is_new = not family or not (
            any(pod.spec.node_name for pod in family.pods)
            or (family.top and family.top.kind != "Pod" and _has_status(family.top))
        )
        if job.obj.group_kind == CRON_JOB and job.suspended:
            return None
        if job.obj.group_kind in THIRD_PARTY and not _has_queued_pods(job):
            return None
        return queueing_of(job, self.env, is_new=is_new)

    def replaced(self, obj: Object) -> Object | None:
        """The object that an overlay put this one in place of."""
        return self._replaced.get((self.name, obj.ref)) if self._replaced else None

    def workloads(
        self, family: Family, job: Job | None, queueing: Queueing | None, key: str
    ) -> tuple[Workload, ...] | None:
        """Those that exist, then those that the job lacks. None if they have all finished."""
        if not family.workloads:
            if job and queueing and any(pod.uses_room and not pod.leaving for pod in family.pods):
                self.env.notices.append(job.obj.notice("", _NO_WORKLOAD))
            return (
                form_workloads(job, queueing, self.env, key, self.name) if job and queueing else ()
            )
        live = self._live(family, key if len(family.workloads) == 1 else "")
        if job is None and not live:
            return None
        if job and not live and job.adapter.ended and any(map(ran_to_its_end, family.workloads)):
            return None
        existing = [as_its_job(workload, job) if job else workload for _, workload in live]
        formed: tuple[Workload, ...] = ()
        if job and queueing:
            formed = form_workloads(job, queueing, self.env, key, self.name, existing)
        if job and queueing and queueing.unit == "job" and live:
            self._compare(job, *live[0])
        is_sole = len(existing) + len(formed) == 1
        for index, (obj, workload) in enumerate(live):
            wanted = key if is_sole else obj.key
            if workload.key != wanted:
                existing[index] = replace(existing[index], key=wanted)
            self._sources.workloads[wanted] = obj
            if is_sole and family.ref[:2] != kinds.WORKLOAD and obj.key != key:
                self._sources.aliases[obj.key] = key
        return (*existing, *formed)

    def add_pods(
        self, family: Family, key: str, pod_sets: Sequence[PodSet], workloads: Sequence[Workload]
    ) -> None:
        if family.pods:
            membership = Membership(key, pod_sets, workloads, family.workloads, family.top)
            self.pods += membership.pods(family.pods, self.env.templates)

    def _compare(self, job: Job, obj: Object, workload: Workload) -> None:
        held = sum(pod_set.count for pod_set in workload.pod_sets)
        if held < job.pods:
            message = f"has {held:,} of its job's {job.pods:,} pods; only those are planned"
            self.env.notices.append(obj.notice("spec.podSets", message))

    def _live(self, family: Family, key: str) -> list[tuple[Object, Workload]]:
        """A Workload of one Pod ends with that Pod."""
        leaving = {pod.obj.name for pod in family.pods if pod.leaving} if family.top else None
        return [
            (obj, workload)
            for obj in family.workloads
            if not (leaving and sole_pod(obj) in leaving)
            and (workload := read_workload(obj, self.env, key))
        ]


def _has_queued_pods(job: Job) -> bool:
    return len(job.pod_sets) == 1 and names.QUEUE in job.pod_sets[0].template.labels


def _has_status(obj: Object) -> bool:
    return any(obj.decode(Raw, "status").values())


def as_its_job(workload: Workload, job: Job) -> Workload:
    """With what the job knows better: its pods' metadata, its progress and its deadline."""
    known = {pod_set.name: pod_set for pod_set in job.pod_sets}
    pod_sets = tuple(_merged(each, known.get(each.name)) for each in workload.pod_sets)
    limits = [each for each in (workload.max_run_time, job.max_run_time()) if each is not None]
    return replace(workload, pod_sets=pod_sets, max_run_time=min(limits, default=None))


def _merged(held: PodSet, given: PodSet | None) -> PodSet:
    if given is None:
        return held
    ours, theirs = held.template, given.template
    if ours != theirs:
        marks = theirs.requirements
        shape = replace(ours.requirements, gpu_share=marks.gpu_share, pinned=marks.pinned)
        held = replace(held, template=replace(theirs, requirements=shape))
    if held.count == given.count and held.reclaimable < given.reclaimable:
        held = replace(held, reclaimable=given.reclaimable)
    return held
