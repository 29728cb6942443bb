"""Which of a family's waiting Pods are offered for packing, and as what.

A Pod is packed as it is, not as its owner's template describes it: webhooks add containers and
constraints, and a StatefulSet gives each Pod its own volumes.
"""

from collections.abc import Callable

from msgspec.structs import replace

from apportion._controller.cache.bound_pods import BoundPods
from apportion._controller.cache.cluster_config import ClusterConfig
from apportion._controller.cache.families import POD_GROUP
from apportion._controller.cache.invalid_objects import InvalidObjects, check_annotations
from apportion._controller.cache.records import Member, WorkloadRecord, WorkRecord
from apportion._manifests.annotations import annotations_of
from apportion._manifests.jobs.adapters import JOB, STATEFUL_SET
from apportion._manifests.jobs.job import read_job
from apportion._manifests.jobs.roles import MAIN
from apportion._manifests.join.owners import WorkRecord as Relatives
from apportion._manifests.join.work import described
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._model.errors import InputError
from apportion._model.frozen import Labels
from apportion._model.pods import PodTemplate
from apportion._model.work import Work
from apportion._model.workloads import PodSet, Workload

_INCOMPLETE = "its gang is not complete"
_NOT_ADMITTED = "it is not admitted"
_FIRST = 2**31  # above every priority
_PER_POD_LABELS = frozenset(
    {
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/job-completion-index",
        "statefulset.kubernetes.io/pod-name",
    }
)


class Gangs:
    """Sets each family's `gang`, and the `holdup` of each waiting Pod that is left out of it.

    `ticket_of` finds the Workload that a Pod names. It is None if admission is not ours.
    """

    def __init__(
        self,
        config: ClusterConfig,
        occupancy: BoundPods,
        invalid: InvalidObjects,
        ticket_of: Callable[[Member], WorkloadRecord | None] | None,
    ) -> None:
        self._config = config
        self._occupancy = occupancy
        self._invalid = invalid
        self._ticket_of = ticket_of

    def of_workload(self, family: WorkRecord, workload: Workload) -> Workload:
        """The Workload, with the templates of the Pods that were found to differ from it."""
        if not workload.admission:
            family.actual = {}
        if family.waiting:
            self._gather(family, workload)
        if not family.actual:
            return workload
        pod_sets = [
            replace(s, template=family.actual.get(s.name, s.template)) for s in workload.pod_sets
        ]
        return replace(workload, pod_sets=tuple(pod_sets))

    def without_workload(self, family: WorkRecord) -> Work | None:
        members = self._fit_to_bind(family)
        if family.job is None and family.head[:2] == JOB:
            return _hold(members, "its Job has ended or cannot be read")
        if family.job and family.job.suspended:
            return _hold(members, "its Job is suspended")
        if not members:
            return None
        try:
            work = self._describe(family, members[0])
        except InputError as error:
            return _hold(members, f"its gang is malformed: {error}")
        bound = family.states["bound"]
        if (size := work.pod_sets[0].count) > bound + len(members):
            return _hold(members, f"{_INCOMPLETE}: it waits for all {size:,} Pods")
        alike: dict[PodTemplate, list[Member]] = {}
        for member in members:
            assert member.template is not None
            alike.setdefault(member.template, []).append(member)
        pod_sets = []
        for index, (template, group) in enumerate(alike.items()):
            # The Pods that run count as the first set's.
            name, count = (f"{MAIN}-{index}", len(group)) if index else (MAIN, len(group) + bound)
            pod_sets.append(PodSet(name, count, template))
            family.gang[name] = group
        # A gang that has begun, perhaps under a leader that died, goes before all that has not.
        priority = _FIRST if size and bound else work.priority
        return replace(work, pod_sets=tuple(pod_sets), priority=priority)

    def _gather(self, family: WorkRecord, workload: Workload) -> None:
        members, shown = self._fit_to_bind(family), family.ticket and family.ticket.workload
        admission = shown.admission if shown and not workload.evicting else None
        is_idle = _is_job(family) and (family.job is None or family.job.suspended)
        if not admission or admission.awaited_checks or is_idle:
            _hold(members, f"{_NOT_ADMITTED}: it waits for Workload {workload.name}")
            return
        gang: dict[str, list[Member]] = {}
        for member in members:
            name = workload.pod_sets[0].name
            if len(workload.pod_sets) > 1:
                name = self._occupancy.read(member, workload, member.obj).pod_set
            gang.setdefault(name, []).append(member)
        granted = {each.pod_set: each.count for each in admission.assignments}
        size = sum(min(s.count - s.reclaimable, granted.get(s.name, 0)) for s in workload.pod_sets)
        present = len(members) + family.states["bound"]
        if family.job:
            size = min(size, _pods_wanted(family))
        else:
            present += family.states["succeeded"]
        if present < size:
            _hold(members, f"{_INCOMPLETE}: it waits for all {size:,} Pods")
        else:
            family.gang = gang

    def _describe(self, family: WorkRecord, first: Member) -> Work:
        """The family's place in the order, and as its one pod set's count, the size of its gang."""
        env = self._config.env
        job = family.job or read_job(first.obj, env)
        work = described(Work(family.key), env, Relatives(job.obj.ref, job.obj), job, None)
        size = 0
        if family.head[:2] == POD_GROUP:
            total = annotations_of(first.obj).number(names.POD_GROUP_SIZE, least=1) or 0
            size, work = max(total - family.states["succeeded"], 0), replace(work, loose=False)
        elif family.job and work.strategy and _starts_one_by_one(job.obj):
            work = replace(work, strategy="auto") if work.strategy in ("fill", "each") else work
        elif family.job and (work.strategy or not work.elastic):
            size = _pods_wanted(family)
        return replace(work, pod_sets=(PodSet(MAIN, size, PodTemplate()),))

    def _fit_to_bind(self, family: WorkRecord) -> list[Member]:
        members = [member for _, member in sorted(family.waiting.items())]
        for member in members:
            member.holdup = self._holdup(member)
        return [member for member in members if not member.holdup]

    def _holdup(self, member: Member) -> str:
        obj, family = member.obj, member.family
        if member.template is None:
            member.template = self._invalid.reading(obj, self._template)
        if member.template is None:
            return self._invalid.about(obj.ref)
        if why := why_unbindable(member.template):
            return why
        if (
            family.top
            and family.head[:2] != POD_GROUP
            and (why := self._invalid.about(family.head))
        ):
            return f"its {family.top.kind} is malformed: {why}"
        if self._ticket_of and not family.ticket and names.QUEUE in obj.meta.labels:
            ticket = self._ticket_of(member)
            if not (ticket and ticket.workload and ticket.workload.admission) and not _is_job(
                family
            ):
                return (
                    f"{_NOT_ADMITTED}: it names a queue, and only Jobs and Workloads are admitted"
                )
        return ""

    def _template(self, obj: Object) -> PodTemplate:
        env = self._config.env
        check_annotations(obj, env)
        template = env.templates.read(obj, "", obj.raw).pod
        if _PER_POD_LABELS.isdisjoint(template.labels):
            return template
        shared = Labels(each for each in template.labels.items() if each[0] not in _PER_POD_LABELS)
        return replace(template, labels=shared)


def why_unbindable(template: PodTemplate) -> str:
    if template.unmodelled:
        return f"it has a constraint that is not modelled: {', '.join(template.unmodelled)}"
    if template.requirements.gpu_share:
        return "it asks for a GPU share: a binding cannot assign one"
    return (
        "it asks for pinned cores: a binding cannot assign them"
        if template.requirements.pinned
        else ""
    )


def suits(planned: PodTemplate, actual: PodTemplate) -> bool:
    """Whether a seat that was planned for one template is sure to do for another."""
    ours, theirs = planned.requirements.claim, actual.requirements.claim
    if not theirs.selector.items() <= ours.selector.items():
        return False
    if not set(ours.tolerations) <= set(theirs.tolerations):
        return False
    claim = replace(theirs, selector=ours.selector, tolerations=ours.tolerations)
    return planned == replace(actual, requirements=replace(actual.requirements, claim=claim))


def _hold(members: list[Member], why: str) -> Work | None:
    for member in members:
        member.holdup = why
    return None


def _is_job(family: WorkRecord) -> bool:
    return family.head[:2] == JOB


def _pods_wanted(family: WorkRecord) -> int:
    """How many Pods a family's owner keeps at once, from here on."""
    assert family.job is not None
    pod_set, spec = family.job.pod_sets[0], family.job.obj.raw["spec"]
    # With no set number of completions, the first success ends the making of Pods.
    if _is_job(family) and spec.get("completions") is None and pod_set.reclaimable:
        return 0
    return pod_set.count - pod_set.reclaimable


def _starts_one_by_one(obj: Object) -> bool:
    is_ordered = obj.raw["spec"].get("podManagementPolicy") != "Parallel"
    return obj.group_kind == STATEFUL_SET and is_ordered
