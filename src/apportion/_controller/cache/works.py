"""A family as the one piece of work that the engine is given."""

from msgspec.structs import replace

from apportion._controller import job_edits
from apportion._controller.cache.assumed import AssumedWorkloads
from apportion._controller.cache.bound_pods import BoundPods
from apportion._controller.cache.cluster_config import ClusterConfig
from apportion._controller.cache.families import SCHEDULER_NAME, Families, named_workload
from apportion._controller.cache.invalid_objects import check_annotations
from apportion._controller.cache.records import Errand, Member, WorkloadRecord, WorkRecord
from apportion._controller.cache.waiting_pods import Gangs, why_unbindable
from apportion._controller.cache.watched_kinds import OWNERS
from apportion._engine import Engine
from apportion._manifests import karmada, kinds
from apportion._manifests.conditions import is_condition_true
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.jobs.job import Job, has_ended, read_job
from apportion._manifests.join.owners import WorkRecord as Relatives
from apportion._manifests.join.work import described
from apportion._manifests.kueue import names
from apportion._manifests.kueue.forming import Queueing, queueing_of
from apportion._manifests.objects import Object
from apportion._model.clusters import Binding
from apportion._model.events import Forget
from apportion._model.work import Work


class Works:
    def __init__(
        self,
        engine: Engine,
        families: Families,
        config: ClusterConfig,
        occupancy: BoundPods,
        tickets: AssumedWorkloads,
    ) -> None:
        self._engine = engine
        self._families = families
        self._config = config
        self._store = config.store
        self._invalid = config.invalid
        self._tickets = tickets
        self._stages = engine.options.stages
        ticket_of = self.named_ticket if "admit" in self._stages else None
        self._gangs = Gangs(config, occupancy, self._invalid, ticket_of)

    def queueing(self, family: WorkRecord) -> Queueing | None:
        """How a Job that is ours to start and stop is queued."""
        job = family.job
        if job is None or family.head[:2] != JOB or "admit" not in self._stages:
            return None
        if job_edits.is_run_elsewhere(job.obj) or job_edits.is_part_of_another(job.obj):
            return None
        queueing = queueing_of(job, self._config.env, is_new=False)
        return queueing if queueing and queueing.unit == "job" else None

    def read_top(self, family: WorkRecord) -> None:
        top = family.top = self._store.get(family.head) if family.head[:2] in OWNERS else None
        family.job = None
        if top and (family.waiting or (top.group_kind == JOB and "admit" in self._stages)):
            family.job = self._invalid.reading(top, self._read_job)

    def _read_job(self, obj: Object) -> Job | None:
        if has_ended(obj):
            return None
        job = read_job(obj, self._config.env)
        # Its annotations and limits are checked here, so that later readers cannot fail.
        self._described(Work(""), job, None)
        job.max_run_time()
        return job

    def of(self, family: WorkRecord, live: list[WorkloadRecord]) -> Work | None:
        """`live` are its unfinished Workloads, led by the one that its Pods run under."""
        binding = self._binding(family, family.errand) if family.errand else None
        queueing = None if family.tickets else self.queueing(family)
        self._redraft(family, queueing)
        if live or family.draft:
            return self._queued_work(family, [family.draft] if family.draft else live, binding)
        if queueing:
            return None
        if family.errand:
            if binding is None:
                return None
            obj = family.errand.obj
            return self._described(Work(family.key, binding=binding), family.job, obj)
        if not family.waiting or "pack" not in self._stages:
            return None
        if (family.unseen_owner and not family.is_orphan) or family.refused == kinds.POD:
            return None
        return self._gangs.without_workload(family)

    def _redraft(self, family: WorkRecord, queueing: Queueing | None) -> None:
        draft, job, made = family.draft, family.job, family.ticket
        if draft and made and made.obj.name == draft.obj.name:
            made.admission, made.eviction = draft.admission, draft.eviction
        if queueing and job and not names.marked(job.obj, names.PREBUILT_WORKLOAD):
            family.draft = self._tickets.draft(job, queueing, family)
        else:
            family.draft = None

    def _queued_work(
        self, family: WorkRecord, live: list[WorkloadRecord], binding: Binding | None
    ) -> Work:
        workloads = [self._tickets.offer(ticket) for ticket in live]
        ticket = live[0]
        assert ticket.workload is not None
        packs = "pack" in self._stages
        if packs:
            workloads[0] = self._gangs.of_workload(family, workloads[0])
            packs = len(live) == 1 and family.refused != kinds.POD and _is_ours_to_pack(ticket)
        work = Work(family.key, ticket.workload.pod_sets, tuple(workloads), binding, packs=packs)
        if family.job is None and self._invalid.about(ticket.obj.ref):
            return work
        return self._described(work, family.job, ticket.obj)

    def looked_on(self, family: WorkRecord, live: list[WorkloadRecord]) -> Work | None:
        """Only its Workloads, as the cluster shows them."""
        workloads = tuple(ticket.workload for ticket in live if ticket.workload)
        return Work(family.key, workloads=workloads, packs=False) if workloads else None

    def _described(self, work: Work, job: Job | None, obj: Object | None) -> Work:
        top = job.obj if job else obj
        assert top is not None
        return described(work, self._config.env, Relatives(top.ref, top), job, None)

    def _binding(self, family: WorkRecord, errand: Errand) -> Binding | None:
        if errand.writing:
            return errand.binding
        binding = self._invalid.reading(errand.obj, self._read_binding)
        if binding and family.refused in kinds.BINDINGS:
            binding = replace(binding, skip_reason="suspended")
        task = self._engine.work(family.key)
        dropped = task.result if task and binding != errand.binding else None
        if dropped and not (binding and binding.previous == dropped.clusters):
            self._engine.apply(Forget("placement", errand.obj.key))  # it was never written
        errand.binding = binding
        return binding

    def _read_binding(self, obj: Object) -> Binding:
        binding = karmada.read_binding(obj, obj.key)
        check_annotations(obj, self._config.env)
        self._config.notices += karmada.notices_for(obj)
        if binding.skip_reason == "settled" and not is_condition_true(obj, "Scheduled"):
            return replace(binding, skip_reason=None)  # its clusters were written, but no more
        return binding

    def named_ticket(self, member: Member) -> WorkloadRecord | None:
        ref = named_workload(member.obj) if self._families.tickets else None
        ticket = self._families.tickets.get(f"{ref[2]}/{ref[3]}") if ref else None
        if ticket:
            self._tickets.read(ticket)
        return ticket


def _is_ours_to_pack(ticket: WorkloadRecord) -> bool:
    """Whether seats are worth holding for a Workload, even before it has Pods."""
    if waiting := ticket.family.waiting.values():
        return any(each.template and not why_unbindable(each.template) for each in waiting)
    assert ticket.workload is not None
    specs = (each.get("template", {}).get("spec", {}) for each in ticket.obj.raw["spec"]["podSets"])
    return (
        not ticket.foreign
        and all(spec.get("schedulerName") == SCHEDULER_NAME for spec in specs)
        and not any(why_unbindable(each.template) for each in ticket.workload.pod_sets)
    )
