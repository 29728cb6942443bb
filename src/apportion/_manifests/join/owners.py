"""The rules that find an object's root owner, through owners that may be absent."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from apportion._manifests import kinds
from apportion._manifests.jobs.registry import ALL_INTEGRATIONS, INTEGRATIONS
from apportion._manifests.jobs.third_party import THIRD_PARTY, WORKFLOW
from apportion._manifests.join.dependencies import References
from apportion._manifests.kinds import CRON_JOB, DEPLOYMENT, REPLICA_SET, STATEFUL_SET
from apportion._manifests.kueue import names
from apportion._manifests.kueue.configuration import Configuration
from apportion._manifests.objects import Object, OwnerReference, Ref, group_of
from apportion._manifests.values import LabelSelector, read_selector
from apportion._model.rollouts import POD_TEMPLATE_HASH
from apportion._model.selectors import Selector

ANY_DEPLOYMENT = (*DEPLOYMENT, "", "")  # looked up by a search of the Deployments' selectors
# Kinds that are jobs only where Karmada propagates them.
POD_OWNERS = {kind: each for kind, each in THIRD_PARTY.items() if kind != WORKFLOW}
_DEEPEST = 8  # owners of owners; more can only be a cycle
_GROUPS = {kind: group for group, kind in INTEGRATIONS}
_NAME_LABELS = [(kind, each.name_label) for kind, each in INTEGRATIONS.items() if each.name_label]

# Each Deployment under its namespace and a label that it demands, or None.
_Selectors = dict[tuple[str, object], list[tuple[Selector, Ref]]]


class Owners(Struct):
    """One cluster's objects. Each ref that an answer depends on is added to `looked_up`.

    `_in_hub` tells whether the hub knows of a piece of work, since a member's Pods can belong to a
    job that only the hub shows. `_deployments` lists those of this cluster and of the hub.
    """

    _in_hub: Callable[[Ref], bool]
    _deployments: Callable[[], Iterable[Object]]
    workloads_of: References[None]
    # The jobs that Kueue queues by themselves, or that have such children, under each owner.
    queued_children: References[None]
    separates_queued_pods: bool
    objects: dict[Ref, Object] = {}
    looked_up: set[Ref] = set()
    selectors: _Selectors | None = None

    def get(self, ref: Ref) -> Object | None:
        self.looked_up.add(ref)
        return self.objects.get(ref)

    def root_of(self, start: Object) -> Ref:
        """The job at the top of an object's owners, or else the object or its pod group."""
        if self.separates_queued_pods and (ref := self._queued_pods_of(start)):
            return ref
        obj, depth = start, 0
        while obj.meta.owner_references and (above := self._above(obj)):
            parent = self.objects.get(above)
            if parent is None or above[:2] not in ALL_INTEGRATIONS:
                return above
            obj, depth = parent, depth + 1
            if depth == _DEEPEST:
                return start.ref
        return _group_of(obj) if obj.meta.labels else obj.ref

    def unqueued_owner(self, job: Object, configuration: Configuration) -> Ref | None:
        """The job that owns this one, if Kueue queues neither it nor any job above it."""
        obj, first = job, owner_ref(job)
        for _ in range(_DEEPEST):
            ref = owner_ref(obj)
            parent = self.get(ref) if ref and ref[:2] in INTEGRATIONS else None
            if parent is None or not _has_uid_of(obj, parent):
                return None if obj is job else first
            kind = INTEGRATIONS[parent.group_kind]
            is_asked = names.QUEUE in parent.meta.labels or configuration.manages_unlabelled
            is_queued = is_asked and configuration.enables(kind.framework, parent.group_kind)
            if is_queued or self.workloads_of.to(parent.ref) or self._in_hub(parent.ref):
                return None
            if not kind.suspend or parent.group_kind == CRON_JOB:
                return None  # its children are not jobs of their own, or always are
            obj = parent
        return None

    def is_propagated(self, ref: Ref | None) -> bool:
        """Whether this is one of the `POD_OWNERS`, and the hub knows of it."""
        if ref is None or ref[:2] not in POD_OWNERS:
            return False
        self.looked_up.add(ref)
        return self._in_hub(ref)

    def is_separate(self, pod: Object) -> bool:
        return self.separates_queued_pods and names.is_managed(pod)

    def _queued_pods_of(self, obj: Object) -> Ref | None:
        """The ref of a queued Pod or of its group, for that Pod and for its Workload."""
        if obj.group_kind == kinds.WORKLOAD:
            owner = owner_ref(obj)
            if names.is_group_workload(obj):
                return obj.ref
            if owner is None or owner[:2] != kinds.POD:
                return None
            if (pod := self.get(owner)) is None or not _has_uid_of(obj, pod):
                return obj.ref
            obj = pod
        if obj.group_kind != kinds.POD or not names.is_managed(obj):
            return None
        name = names.value_of(obj, names.PREBUILT_WORKLOAD) or names.value_of(obj, names.POD_GROUP)
        return (*kinds.WORKLOAD, obj.namespace, name) if name else obj.ref

    def _above(self, obj: Object) -> Ref | None:
        """The owner, if the object's pods are that owner's too."""
        if (ref := owner_ref(obj)) is None:
            return None
        kind = ref[:2]
        if kind == CRON_JOB and obj.group_kind != kinds.WORKLOAD:
            return None
        # A LeaderWorkerSet's leader owns the StatefulSet of its workers.
        if kind == kinds.POD and obj.group_kind not in (kinds.WORKLOAD, STATEFUL_SET):
            return None
        if (parent := self.get(ref)) is None:
            return self._past_absent(obj, ref)
        if not _has_uid_of(obj, parent):
            return None
        if self.queued_children.to(ref):
            return None
        if kind in POD_OWNERS and any(map(self.is_propagated, (ref, owner_ref(parent)))):
            return ref  # through its owner too, as a UnitedDeployment's CloneSet is
        is_work = kind in INTEGRATIONS or kind == kinds.DAEMON_SET
        if is_work or self.workloads_of.to(ref):
            return ref
        return self._operated_by(ref) if "." in ref[0] and not self._in_hub(obj.ref) else None

    def _operated_by(self, owner: Ref) -> Ref | None:
        """The propagated custom object that an operator made this one for, even indirectly."""
        ref: Ref | None = owner
        for _ in range(_DEEPEST):
            if ref is None or ref[:2] == WORKFLOW:
                break
            parent = self.get(ref)
            if "." in ref[0] and self._in_hub(ref):
                return ref
            ref = owner_ref(parent) if parent else None
        return None

    def _past_absent(self, obj: Object, owner: Ref) -> Ref | None:
        if self._is_known(owner) and owner[:2] != kinds.POD:
            return owner
        for ref in self._guesses(obj, owner):
            if ref != obj.ref and self._is_known(ref):
                return ref
        return None

    def _guesses(self, obj: Object, owner: Ref) -> Iterator[Ref]:
        """What an absent owner might have belonged to."""
        namespace, labels = obj.namespace, obj.meta.labels
        if owner[:2] == REPLICA_SET:
            name = owner[3].removesuffix(f"-{labels.get(POD_TEMPLATE_HASH)}")
            if name != owner[3]:
                yield (*DEPLOYMENT, namespace, name)
            yield from self._deployments_selecting(obj)
        elif owner[:2] == kinds.POD and obj.group_kind == kinds.WORKLOAD:
            # A Deployment's Pod is named after it, a template hash and a random ending.
            yield (*DEPLOYMENT, namespace, owner[3].rsplit("-", 2)[0])
        for kind, label in _NAME_LABELS:
            if label in labels:
                yield (*kind, namespace, labels[label])
        for kind, integration in POD_OWNERS.items():
            label = integration.name_label
            if label in labels and self.is_propagated(ref := (*kind, namespace, labels[label])):
                yield ref

    def _is_known(self, ref: Ref) -> bool:
        return bool(self.get(ref) or self.workloads_of.to(ref) or self._in_hub(ref))

    def _deployments_selecting(self, pod: Object) -> list[Ref]:
        self.looked_up.add(ANY_DEPLOYMENT)
        if self.selectors is None:
            self.selectors = _index_selectors(self._deployments())
        labels = pod.meta.labels
        return sorted(
            ref
            for label in (None, *labels.items())
            for selector, ref in self.selectors.get((pod.namespace, label), ())
            if selector.matches(labels)
        )


def owner_ref(obj: Object) -> Ref | None:
    """The ref of an object's `direct_owner`, unless that is a job that does not control it."""
    if not obj.meta.owner_references:
        return None
    owner = direct_owner(obj)
    group = group_of(owner.api_version) if owner.api_version else _GROUPS.get(owner.kind, "")
    # Such a reference is only for garbage collection. One without a UID was written by hand.
    is_uncontrolled = owner.uid and not owner.controller and obj.group_kind != kinds.WORKLOAD
    if is_uncontrolled and (group, owner.kind) in INTEGRATIONS:
        return None
    return group, owner.kind, obj.namespace, owner.name


def is_owned_by(obj: Object, owner: Object) -> bool:
    """Whether its `direct_owner` is this object, and not an earlier one of that name."""
    return owner_ref(obj) == owner.ref and _has_uid_of(obj, owner)


def sole_pod(workload: Object) -> str | None:
    """The name of the Pod, if the Workload stands for just one."""
    owners = workload.meta.owner_references
    return owners[0].name if len(owners) == 1 and owners[0].kind == "Pod" else None


def direct_owner(obj: Object) -> OwnerReference:
    """An object's controller, or else its first owner."""
    owners = obj.meta.owner_references
    if len(owners) == 1:
        return owners[0]
    return next((each for each in owners if each.controller), owners[0])


def _has_uid_of(obj: Object, owner: Object) -> bool:
    uid = direct_owner(obj).uid
    return not (uid and owner.meta.uid) or uid == owner.meta.uid


def _group_of(obj: Object) -> Ref:
    """Kueue groups only the Pods that it queues."""
    is_queued = obj.group_kind == kinds.POD and names.QUEUE in obj.meta.labels
    if is_queued and (group := names.value_of(obj, names.POD_GROUP)):
        return (*kinds.WORKLOAD, obj.namespace, group)
    return obj.ref


def _index_selectors(deployments: Iterable[Object]) -> _Selectors:
    index: _Selectors = defaultdict(list)
    for obj in deployments:
        spec = obj.decode(LabelSelector, "spec.selector")
        selector = read_selector(spec)
        if selector.requirements:
            places = [(obj.namespace, label) for label in (spec.match_labels or {}).items()]
            rarest = min(places, key=lambda at: len(index[at]), default=(obj.namespace, None))
            index[rarest].append((selector, obj.ref))
    return index
