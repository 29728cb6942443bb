"""Making a Work of each family, with its binding and its copies."""

from collections.abc import Mapping

from msgspec.structs import replace

from apportion._manifests import annotations, karmada, kinds
from apportion._manifests.annotations import Texts, annotations_of
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.adapters import ALL_ADAPTERS, CRON_JOB
from apportion._manifests.jobs.job import Job, read_job
from apportion._manifests.jobs.roles import MAIN
from apportion._manifests.join.cluster import Site, Sources
from apportion._manifests.join.members import MemberCopies
from apportion._manifests.join.owners import Family
from apportion._manifests.kueue import names
from apportion._manifests.kueue.forming import Queueing
from apportion._manifests.kueue.workloads import read_workload
from apportion._manifests.objects import Object, Ref, resource_key
from apportion._manifests.whatif import job_changes
from apportion._model.clusters import Binding
from apportion._model.events import Put
from apportion._model.frozen import FrozenMap
from apportion._model.outcome import scoped
from apportion._model.pods import PodTemplate
from apportion._model.work import Work
from apportion._model.workloads import PodSet, Workload

_NOT_COUNTED = "Karmada counts no replicas, so it goes whole to each chosen cluster, fit or not"


class Works:
    def __init__(
        self, hub: Site, members: Mapping[str, Site], policies: karmada.Policies, sources: Sources
    ) -> None:
        self._hub, self._members, self._policies, self._sources = hub, members, policies, sources
        self._interpreters = karmada.Interpreters(hub.env)
        self._with_queues = [site for site in members.values() if site.env.has_queues]
        self._abroad: dict[Ref, list[Site]] = {}
        for site in members.values():
            for ref in site.families:
                self._abroad.setdefault(ref, []).append(site)
        self._keys: set[str] = set()
        self.events: list[Put] = []

    def add(self, site: Site, family: Family, bound_by: Object | None = None) -> None:
        """Add a family's work to `events`, if it needs anything, and its Pods to its site."""
        ended = site.has_ended(family)
        # A CronJob that has had its first run wants no pods, but a policy still propagates it.
        if ended and family.ref[:2] != CRON_JOB:
            site.add_strays(family.pods)
            return
        job = None if ended else site.job(family)
        if job or family.top or bound_by or len(family.workloads) > 1:
            work = self._work(site, family, job, bound_by)
        elif family.workloads:
            work = self._lone_workload(site, family)
        else:
            self._add_each_pod(site, family)
            return
        if work:
            self.events.append(Put(work, site.name))

    def _add_each_pod(self, site: Site, family: Family) -> None:
        """Nothing in the input says how many Pods their owner wants."""
        for pod in family.pods:
            if pod.leaving or (pod.spec.node_name and names.QUEUE not in pod.obj.meta.labels):
                site.add_strays([pod])
            else:
                self.add(site, Family(pod.obj.ref, pod.obj, [], [pod]))

    def _lone_workload(self, site: Site, family: Family) -> Work | None:
        """A Workload with no job and no binding, of which an input can hold very many."""
        obj = family.workloads[0]
        key = self._unique(obj.key, obj.group)
        if (workload := read_workload(obj, site.env, key)) is None:
            site.add_strays(family.pods)
            return None
        self._sources.workloads[key] = obj
        pod_sets = workload.pod_sets
        work = Work(key, pod_sets, (workload,), None, None, workload.priority, workload.created)
        site.add_pods(family, key, pod_sets, work.workloads)
        return _annotated(work, obj, site.env) if obj.meta.annotations else work

    def _work(
        self, site: Site, family: Family, job: Job | None, bound_by: Object | None
    ) -> Work | None:
        key = self._key(site, family, bound_by)
        binding = self._binding(family, job, bound_by, key) if site is self._hub else None
        queueing = site.queueing(job, family) if job else None
        restarted, earlier = False, None
        if job and (old := site.replaced(job.obj)) and not job.pod_group:
            before = read_job(old, site.env)
            was_queued = bool(family.workloads)
            family = job_changes.refreshed(family, before, job, queueing, site.env)
            restarted = job_changes.changes_pods(before, job) or (
                was_queued and not family.workloads
            )
            if restarted and job.adapter.ended and binding and bound_by:
                earlier, binding = (
                    karmada.read_binding(bound_by, key),
                    job_changes.unscheduled(binding),
                )
        if binding and queueing and self._is_left_to_members(family, queueing):
            queueing = None
        workloads = site.workloads(family, job, queueing, key)
        if workloads is None or not (job or workloads or binding):
            site.add_strays(family.pods)
            return None
        pod_sets = job.pod_sets if job else _pod_sets(workloads, binding, family.ref[2])
        copies = None
        if binding and (self._with_queues or family.ref in self._abroad):
            copies = self._copies(key, family, job, binding, bool(workloads))
        if job and not workloads and _is_idle(job, copies):
            site.add_strays(family.pods)
            return None
        if copies:
            self._adopt(copies, family.ref, pod_sets, restarted=restarted)
        site.add_pods(family, key, pod_sets, workloads)
        if job:
            self._sources.jobs[key] = job
        work = Work(key, pod_sets, workloads, binding, copies, replaces=earlier)
        if copies and copies.remaining:
            work = replace(work, remaining=FrozenMap(copies.remaining))
        return described(work, site.env, family, job, bound_by)

    def _key(self, site: Site, family: Family, bound_by: Object | None) -> str:
        group, kind, namespace, name = family.ref
        if family.top:
            key = family.top.key
        elif len(family.workloads) == 1:
            key = family.workloads[0].key
        elif (group, kind) == kinds.WORKLOAD:
            key = scoped(site.name, f"{namespace}/{name}")
        else:
            key = (
                bound_by.key if bound_by else scoped(site.name, resource_key(namespace, kind, name))
            )
        return self._unique(key, group)

    def _unique(self, key: str, group: str) -> str:
        """Kinds of different groups, or a Workload and a binding, can share a name."""
        while key in self._keys:
            key = f"{key}.{group or 'core'}"
        self._keys.add(key)
        return key

    def _binding(
        self, family: Family, job: Job | None, bound_by: Object | None, key: str
    ) -> Binding | None:
        top, policies = family.top, self._policies
        if bound_by is None and not (top and policies):
            return None
        if bound_by is None:
            assert top is not None
            if (policy := policies.policy_for(top)) is None:
                return None
            self._sources.bindings[key] = top
            binding = policy.binding_for(top, key, *self._interpreters.count(top, job))
            is_divided = binding.placement.division != "duplicated"
            if is_divided and not binding.replicas and job and job.pods:
                self._hub.env.notices.append(top.notice("kind", _NOT_COUNTED))
            return self._revised(binding)
        if top or policies:
            version = karmada.resource_of(bound_by).api_version if top else ""
            count = self._interpreters.recount(top, job, version) if top else None
            bound_by = karmada.refresh_binding(bound_by, top, count, policies)
        if top:
            self._sources.aliases[bound_by.key] = key
        binding = karmada.read_binding(bound_by, key if top else bound_by.key)
        self._sources.bindings[binding.key] = bound_by
        return self._revised(binding)

    def _revised(self, binding: Binding) -> Binding:
        revision = self._interpreters.revision(binding.api_version, binding.kind)
        return binding if revision == binding.revision else replace(binding, revision=revision)

    def _is_left_to_members(self, family: Family, queueing: Queueing) -> bool:
        if family.workloads or not self._with_queues:
            return False
        return not self._hub.env.has_local_queue(family.ref[2], queueing.queue)

    def _copies(
        self, key: str, family: Family, job: Job | None, binding: Binding, queued_in_hub: bool
    ) -> MemberCopies:
        """Work that the hub admits is admitted again only by members that have its queue."""
        queues = {
            site.name: queueing
            for site in self._with_queues
            if job and (queueing := site.queueing(job, None))
            if not queued_in_hub or site.env.has_local_queue(family.ref[2], queueing.queue)
        }
        queued = bool(queues) and not queued_in_hub
        return MemberCopies(key, job, self._members, queues, binding, queued=queued)

    def _adopt(
        self, copies: MemberCopies, ref: Ref, pod_sets: tuple[PodSet, ...], *, restarted: bool
    ) -> None:
        for site in self._abroad.pop(ref, ()):
            family = site.families.pop(ref)
            copies.adopt(site, Family(ref, None) if restarted else family, pod_sets)


def _is_idle(job: Job, copies: MemberCopies | None) -> bool:
    """Whether a job that has no Workload is suspended, with no queue to start it."""
    return job.suspended and not (copies and copies.queued)


def _pod_sets(
    workloads: tuple[Workload, ...], binding: Binding | None, namespace: str
) -> tuple[PodSet, ...]:
    """Without its job, work has the pods that its Workloads or its binding speak of."""
    if len(workloads) == 1:
        return workloads[0].pod_sets
    if binding and binding.replicas and binding.requirements:
        return (PodSet(MAIN, binding.replicas, PodTemplate(binding.requirements, namespace)),)
    return tuple(pod_set for workload in workloads for pod_set in workload.pod_sets)


def described(
    work: Work, env: Environment, family: Family, job: Job | None, bound_by: Object | None
) -> Work:
    """With its place in the order, and what its annotations ask for."""
    workloads = work.workloads
    obj = job.obj if job else family.top or next(iter(family.workloads), bound_by)
    assert obj is not None
    adapter = ALL_ADAPTERS.get(family.ref[:2])
    priority = job.pod_priority(env) if job and not workloads else 0
    work = replace(
        work,
        priority=workloads[0].priority if workloads else priority,
        created=env.created(obj) if job or not workloads else workloads[0].created,
        loose=family.ref[:2] == kinds.POD and not (workloads or obj.meta.owner_references),
        elastic=bool(adapter and adapter.elastic),
    )
    if job and job.templates and job.templates[0].spec.metadata.annotations:
        field = f"{job.roles[0].field}.metadata.annotations".lstrip(".")
        work = _as_asked(work, Texts(obj, job.templates[0].spec.metadata.annotations, field))
    return _annotated(work, obj, env) if obj.meta.annotations or work.strategy else work


def _annotated(work: Work, obj: Object, env: Environment) -> Work:
    texts, notices = annotations_of(obj), env.notices
    work = _as_asked(work, texts)
    notices += texts.misspelt()
    if work.strategy in ("fill", "each") and len(work.workloads) > 1:
        message = f"{work.strategy} does not apply to pods admitted one by one; auto is used"
        notices.append(obj.notice(f"metadata.annotations.{annotations.STRATEGY}", message))
    return work


def _as_asked(work: Work, texts: Texts) -> Work:
    limit, run_time = texts.number(annotations.LIMIT), texts.duration(annotations.RUN_TIME)
    return replace(
        work,
        strategy=texts.strategy() or work.strategy,
        limit=work.limit if limit is None else limit,
        run_time=work.run_time if run_time is None else run_time,
    )
