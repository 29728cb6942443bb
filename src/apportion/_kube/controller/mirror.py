"""Keeping the engine's state equal to the cluster's, plus the decisions not yet written."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from apportion._engine import Engine
from apportion._engine.planning import mix_of
from apportion._kube.controller import job_edits, lifecycle
from apportion._kube.controller.complaints import Complaints
from apportion._kube.controller.families import (
    SCHEDULER_NAME,
    Errand,
    Families,
    Family,
    Member,
    Ticket,
    named_workload,
)
from apportion._kube.controller.gangs import Gangs, why_unbindable
from apportion._kube.controller.occupancy import Occupancy
from apportion._kube.controller.sources import OWNERS
from apportion._kube.controller.store import Store
from apportion._kube.controller.surroundings import Reach, Surroundings
from apportion._kube.controller.tickets import Tickets
from apportion._kube.resources import Resource
from apportion._manifests import karmada, kinds
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.jobs.job import Job, has_ended, read_job
from apportion._manifests.joining.families import Family as Relatives
from apportion._manifests.joining.works import described
from apportion._manifests.kueue import names
from apportion._manifests.kueue.forming import Queueing, queueing_of
from apportion._manifests.objects import GroupKind, Object
from apportion._model.clusters import Binding
from apportion._model.events import Put, Remove
from apportion._model.work import Work
from apportion._model.workloads import Workload

log = logging.getLogger(__name__)

_IN_FAMILIES = frozenset((*OWNERS, *kinds.BINDINGS, kinds.POD, kinds.WORKLOAD))
_FEWEST_BETWEEN_MIXES = 10


class Mirror:
    """With `as_onlooker`, the engine gets only what other schedulers have done, and the queues."""

    def __init__(
        self,
        engine: Engine,
        store: Store,
        followed: Mapping[GroupKind, Resource],
        complaints: Complaints,
        configuration: Object | None,
        *,
        as_onlooker: bool = False,
    ) -> None:
        self.engine = engine
        self.store = store
        self.complaints = complaints
        self.families = Families(store, followed)
        self.surroundings = Surroundings(engine, store, complaints, configuration)
        self.occupancy = Occupancy(engine, self.surroundings, complaints)
        self._stages = engine.state.options.stages
        self._as_onlooker = as_onlooker
        version = followed[kinds.WORKLOAD].version if kinds.WORKLOAD in followed else ""
        self.tickets = Tickets(engine, self.surroundings, complaints, version)
        ticket_of = self._named_ticket if "admit" in self._stages else None
        self._gangs = Gangs(self.surroundings, self.occupancy, complaints, ticket_of)
        self._with_volumes: set[Family] = set()
        self._until_next_mix = 1

    def changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj is not None
        if new is None:
            self.complaints.forget(obj.ref)
        if obj.group_kind in _IN_FAMILIES:
            self.families.changed(old, new)
        else:
            self.surroundings.changed(obj.ref)

    def flush(self) -> list[Family]:
        """Tell the engine all that has changed. The families concerned."""
        return list(self.steps())

    def steps(self) -> Iterator[Family]:
        """Flush, yielding each family. Nothing may change until the last."""
        families, surroundings = self.families, self.surroundings
        if reach := surroundings.flush():
            self._spread(reach)
        while surroundings.changed_nodes:
            self.occupancy.disturb(surroundings.changed_nodes.pop())
        while families.departed:
            self.engine.apply(Remove(families.departed.pop()))
        dirty, families.dirty = families.dirty, {}
        # A Workload that has changed families must leave the one before it joins the other.
        for family in dirty:
            if family.work and any(self._has_left(family, each) for each in family.work.workloads):
                self._put(family, None)
        for family, members in dirty.items():
            try:
                self._feed(family, members)
            except Exception:  # One family must not stop the others.
                log.exception("cannot follow a piece of work", extra={"work": family.key})
            yield family
        self.complaints.warn(surroundings.notices)
        surroundings.notices.clear()
        if self._until_next_mix <= 0:
            self._expect()

    def queueing(self, family: Family) -> Queueing | None:
        """How a Job that is ours to start and stop is queued."""
        job = family.job
        if job is None or family.head[:2] != JOB or "admit" not in self._stages:
            return None
        if job_edits.is_run_elsewhere(job.obj) or job_edits.is_part_of_another(job.obj):
            return None
        queueing = queueing_of(job, self.surroundings.env, is_new=False)
        return queueing if queueing and queueing.unit == "job" else None

    def _has_left(self, family: Family, workload: Workload) -> bool:
        ticket = self.families.tickets.get(workload.key)
        return ticket is not None and ticket.family is not family

    def _spread(self, reach: Reach) -> None:
        everyone = reach is not Reach.WITH_VOLUMES
        for family in list(self.families.by_key.values() if everyone else self._with_volumes):
            if Reach.ALL in reach or (Reach.WITH_VOLUMES in reach and family in self._with_volumes):
                for member in family.waiting.values():
                    member.template = None
                if family.waiting or family.tickets or family.job:
                    self.families.touch(family)
            if Reach.JOBS in reach and family.job and family.ticket:
                family.seated_at = -1  # a flavor may mean other nodes now
                self.families.touch(family)
            if Reach.BINDINGS in reach and family.errand:
                self._reopen(family, family.errand)

    def _reopen(self, family: Family, errand: Errand) -> None:
        """A binding that never settles, such as a duplicated one, follows the set of clusters."""
        if family.work and errand.binding and not errand.binding.left_alone:
            paused = replace(errand.binding, left_alone="suspended")
            self.engine.apply(Put(replace(family.work, binding=paused)))
            self.families.touch(family)

    def _feed(self, family: Family, members: Iterable[Member]) -> None:
        owner = family.owner
        self._read_top(family)
        live = [ticket for ticket in family.tickets.values() if self.tickets.read(ticket)]
        live.sort(key=_seniority)
        family.ticket, family.gang = live[0] if live else None, {}
        for member in members if family.owner == owner else family.members.values():
            ticket = family.ticket or self._named_ticket(member)
            self.occupancy.update(member, ticket.workload if ticket else None)
        self._put(
            family, self._looked_on(family, live) if self._as_onlooker else self._work(family, live)
        )
        if _has_volumes(family):
            self._with_volumes.add(family)
        else:
            self._with_volumes.discard(family)
        self.families.retire(family)

    def _read_top(self, family: Family) -> None:
        top = family.top = self.store.get(family.head) if family.head[:2] in OWNERS else None
        family.job = None
        if top and (family.waiting or (top.group_kind == JOB and "admit" in self._stages)):
            family.job = self.complaints.reading(top, self._read_job)

    def _read_job(self, obj: Object) -> Job | None:
        if has_ended(obj):
            return None
        job = read_job(obj, self.surroundings.env)
        # Its annotations and limits are checked here, so that later readers cannot fail.
        self._described(Work(""), job, None)
        job.max_run_time()
        return job

    def _work(self, family: Family, live: list[Ticket]) -> Work | None:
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

    def _redraft(self, family: Family, queueing: Queueing | None) -> None:
        draft, job, made = family.draft, family.job, family.ticket
        if draft and made and made.obj.name == draft.obj.name:
            made.admission, made.eviction = draft.admission, draft.eviction
        if queueing and job and not names.marked(job.obj, names.PREBUILT_WORKLOAD):
            family.draft = self.tickets.draft(job, queueing, family)
        else:
            family.draft = None

    def _queued_work(self, family: Family, live: list[Ticket], binding: Binding | None) -> Work:
        workloads = [self.tickets.offer(ticket) for ticket in live]
        ticket = live[0]
        assert ticket.workload is not None
        packs = "pack" in self._stages and len(live) == 1 and _is_ours_to_pack(family, ticket)
        if "pack" in self._stages:
            workloads[0] = self._gangs.of_workload(family, workloads[0])
        packs &= family.refused != kinds.POD
        work = Work(family.key, ticket.workload.pod_sets, tuple(workloads), binding, packs=packs)
        if family.job or self.complaints.about(ticket.obj.ref):
            return self._described(work, family.job, ticket.obj) if family.job else work
        return (
            self.complaints.reading(ticket.obj, lambda obj: self._described(work, None, obj))
            or work
        )

    def _looked_on(self, family: Family, live: list[Ticket]) -> Work | None:
        workloads = tuple(ticket.workload for ticket in live if ticket.workload)
        return Work(family.key, workloads=workloads, packs=False) if workloads else None

    def _described(self, work: Work, job: Job | None, obj: Object | None) -> Work:
        top = job.obj if job else obj
        assert top is not None
        return described(work, self.surroundings.env, Relatives(top.ref, top), job, None)

    def _binding(self, family: Family, errand: Errand) -> Binding | None:
        if errand.writing:
            return errand.binding
        binding = self.complaints.reading(errand.obj, self._read_binding)
        if binding and family.refused in kinds.BINDINGS:
            binding = replace(binding, left_alone="suspended")
        task = self.engine.state.tasks.get(family.key)
        dropped = task.division if task and binding != errand.binding else None
        if dropped and not (binding and binding.previous == dropped.clusters):
            self.engine.state.placer.forget(errand.obj.key)  # it was never written
            self.engine.state.room_grew()
        errand.binding = binding
        return binding

    def _read_binding(self, obj: Object) -> Binding:
        binding = karmada.read_binding(obj, obj.key)
        self._described(Work(""), None, obj)
        self.surroundings.notices += karmada.notices_for(obj)
        if binding.left_alone == "settled" and not lifecycle.holds(obj, "Scheduled"):
            return replace(binding, left_alone=None)  # its clusters were written, but no more
        return binding

    def _named_ticket(self, member: Member) -> Ticket | None:
        ref = named_workload(member.obj) if self.families.tickets else None
        ticket = self.families.tickets.get(f"{ref[2]}/{ref[3]}") if ref else None
        if ticket:
            self.tickets.read(ticket)
        return ticket

    def _put(self, family: Family, work: Work | None) -> None:
        if work:
            self._until_next_mix -= work.packs and not family.work
            self.engine.apply(Put(work))
        elif family.work:
            self.engine.apply(Remove(family.work))
        family.work = work

    def _expect(self) -> None:
        """Count the shapes again once as much work has come as there was, so at a constant cost."""
        families = self.families.by_key.values()
        mix = mix_of(family.work for family in families if family.work)
        idle = (family.members.values() for family in families if not family.work)
        mix += Counter(m.pod.template.shape for members in idle for m in members if m.pod)
        self.engine.expect(mix)
        self._until_next_mix = max(len(families), _FEWEST_BETWEEN_MIXES)


def _seniority(ticket: Ticket) -> tuple[bool, float, str]:
    assert ticket.workload is not None
    return ticket.workload.admission is None, ticket.workload.created, ticket.obj.name


def _is_ours_to_pack(family: Family, ticket: Ticket) -> bool:
    """Whether seats are worth holding for a Workload, even before it has Pods."""
    if family.waiting:
        return not all(
            why_unbindable(m.template) for m in family.waiting.values() if m.template
        ) or any(m.template is None for m in family.waiting.values())
    assert ticket.workload is not None
    specs = (each.get("template", {}).get("spec", {}) for each in ticket.obj.raw["spec"]["podSets"])
    return (
        not ticket.foreign
        and all(spec.get("schedulerName") == SCHEDULER_NAME for spec in specs)
        and not any(why_unbindable(each.template) for each in ticket.workload.pod_sets)
    )


def _has_volumes(family: Family) -> bool:
    """Whether a claim or volume could change where the family's Pods may go."""
    specs = [member.obj.raw["spec"] for member in family.waiting.values()]
    if family.ticket:
        pod_sets = family.ticket.obj.raw["spec"]["podSets"]
        specs += [each.get("template", {}).get("spec", {}) for each in pod_sets]
    return any(
        "persistentVolumeClaim" in each for spec in specs for each in spec.get("volumes", ())
    )
