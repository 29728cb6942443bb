"""A job of any kind, read through its adapter."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests.annotations import PIN_CORES, Texts, annotations_of, labels_of
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.adapters import ALL_ADAPTERS, CRON_JOB, JOB, STATEFUL_SET
from apportion._manifests.jobs.roles import Adapter, Role
from apportion._manifests.kueue import names
from apportion._manifests.kueue.workloads import POD_SET_GROUPS, SLICES
from apportion._manifests.objects import KUEUE, Metadata, Object
from apportion._manifests.pods.templates import Template
from apportion._model.workloads import PodSet, TopologyRequest

_JOB_NAME_LABELS = ("batch.kubernetes.io/job-name", "job-name")
_MULTIKUEUE = f"{KUEUE}/multikueue"
_UNMODELLED = {
    f"{KUEUE}/podset-slice-required-topology": SLICES,
    f"{KUEUE}/podset-slice-required-topology-constraints": SLICES,
    f"{KUEUE}/podset-group-name": POD_SET_GROUPS,
}


class Job(Struct, frozen=True, eq=False, gc=False):
    obj: Object
    adapter: Adapter
    labels: Mapping[str, str]  # where Kueue looks for its queue and priority class
    roles: Sequence[Role]
    templates: tuple[Template, ...]
    pod_sets: tuple[PodSet, ...]  # one for each role, with all of its pods
    groups: int = 1
    pod_group: tuple[Object, ...] = ()  # all of the Pods, if `obj` is the first of a group

    @property
    def pods(self) -> int:
        return sum([pod_set.count for pod_set in self.pod_sets])

    @property
    def suspended(self) -> bool:
        return bool(self.adapter.suspend) and self.obj.get(bool, self.adapter.suspend, False)

    @property
    def priority_class(self) -> str:
        """The PriorityClass of its pods."""
        field = self.adapter.priority_class
        if field and (name := self.obj.get(str, field, "")):
            return name
        for template in self.templates:
            if name := template.spec.spec.priority_class_name:
                return name
        return ""

    def pod_priority(self, env: Environment) -> int:
        for template in self.templates:
            if template.spec.spec.priority is not None:
                return template.spec.spec.priority
        return env.pod_priorities.get(self.priority_class, 0)

    def max_run_time(self) -> int | None:
        """The sooner of Kueue's limit and the job's own deadline."""
        field = self.adapter.deadline
        deadline: int | None = self.obj.get(int, field, None) if field else None
        if deadline is not None and not 0 <= deadline < 2**63:
            raise self.obj.error(field, "expected a number of seconds, zero or more")
        if names.MAX_RUN_TIME not in self.labels:
            return deadline
        limit = replace(labels_of(self.obj), values=self.labels).number(names.MAX_RUN_TIME, least=1)
        return limit if deadline is None or limit is None else min(limit, deadline)

    def resized(self, replicas: int) -> "Job":
        """A copy with this many of its pods: whole groups, or else the roles in order."""
        if not replicas or replicas == self.pods or not self.pods:
            return self
        groups, counts = self.groups, []
        if self.adapter.unit == "group":
            groups = -(-replicas * self.groups // self.pods)
            counts = [pod_set.count // self.groups * groups for pod_set in self.pod_sets]
        else:
            for pod_set in self.pod_sets[:-1]:
                counts.append(min(pod_set.count, replicas - sum(counts)))
            counts.append(replicas - sum(counts))
        return replace(self, pod_sets=tuple(map(sized, self.pod_sets, counts)), groups=groups)


def sized(pod_set: PodSet, count: int) -> PodSet:
    least = None if pod_set.min_count is None else min(pod_set.min_count, count)
    done = min(pod_set.reclaimable, count)
    return replace(pod_set, count=count, min_count=least, reclaimable=done)


def has_ended(obj: Object) -> bool:
    """Whether a job has finished, or is being deleted."""
    ended = ALL_ADAPTERS[obj.group_kind].ended
    return bool(obj.meta.deletion_timestamp or (ended and obj.raw.get("status") and ended(obj)))


def read_job(obj: Object, env: Environment) -> Job:
    """An object whose kind is in ALL_ADAPTERS."""
    kind = obj.group_kind
    adapter, labels = ALL_ADAPTERS[kind], obj.meta.labels
    roles = adapter.roles(obj, "spec", env)
    if len(roles) > 1 and len({role.name for role in roles}) < len(roles):
        raise obj.error("spec", "expected each group of pods to have its own name")
    read = [read_role(obj, role, env) for role in roles]
    templates = tuple([template for template, _ in read])
    pod_sets = tuple([pod_set for _, pod_set in read])
    if kind == CRON_JOB:
        labels = labels | obj.decode(Metadata, "spec.jobTemplate.metadata").labels
    elif kind == STATEFUL_SET and obj.get(list[Raw], "spec.volumeClaimTemplates", None):
        message = "not modelled; a new replica's own claims keep it to no node"
        env.notices.append(obj.notice("spec.volumeClaimTemplates", message))
    if obj.at("spec.managedBy") == _MULTIKUEUE:
        message = "MultiKueue is not modelled; it is planned as if it ran in this cluster"
        env.notices.append(obj.notice("spec.managedBy", message))
    groups = obj.get(int, adapter.groups, 1) if adapter.groups else 1
    return Job(obj, adapter, labels, roles, templates, pod_sets, groups)


def read_role(obj: Object, role: Role, env: Environment) -> tuple[Template, PodSet]:
    if role.template is None:
        raise obj.error(role.field, "missing; expected a pod template")
    pinned = PIN_CORES in obj.meta.annotations and annotations_of(obj).flag(PIN_CORES)
    template = env.template(obj, role.field, role.template, pinned=pinned)
    if template.pod.anti_affinity or template.pod.affinity or template.pod.spread:
        template = env.template(obj, role.field, _as_created(obj, role), pinned=pinned)
    topology = None
    if annotations := template.spec.metadata.annotations:
        texts = Texts(obj, annotations, f"{role.field}.metadata.annotations".lstrip("."))
        topology = _topology(texts)
        env.notices += texts.misspelt()
        for name in _UNMODELLED.keys() & annotations.keys():
            env.notices.append(obj.notice(f"{texts.field}.{name}", _UNMODELLED[name]))
    pod_set = env.pod_set(role.name, role.count, template, role.min_count, topology, role.done)
    return template, pod_set


def _as_created(obj: Object, role: Role) -> Raw:
    """A template with the labels that its controller adds, by which its pods select each other.

    Only templates that look at labels get them, so that all others can be shared between jobs.
    """
    adapter = ALL_ADAPTERS[obj.group_kind]
    names_job = _JOB_NAME_LABELS if obj.group_kind == JOB else (adapter.name_label,)
    added = dict.fromkeys(names_job, obj.name) | {adapter.role_label: role.name}
    added.pop("", None)
    metadata = role.template.get("metadata") or {}
    labelled = metadata | {"labels": added | (metadata.get("labels") or {})}
    return {**role.template, "metadata": labelled}


def _topology(texts: Texts) -> TopologyRequest | None:
    if level := texts.values.get(names.REQUIRED_TOPOLOGY):
        return TopologyRequest("required", level)
    if level := texts.values.get(names.PREFERRED_TOPOLOGY):
        return TopologyRequest("preferred", level)
    return TopologyRequest("unconstrained") if texts.flag(names.UNCONSTRAINED_TOPOLOGY) else None
