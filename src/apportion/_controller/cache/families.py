"""Which live objects are the same piece of work, kept up to date one change at a time."""

from collections.abc import Collection

from apportion._controller.cache.records import Errand, Member, PodState, WorkloadRecord, WorkRecord
from apportion._controller.cache.store import Store
from apportion._controller.cache.watched_kinds import OWNERS
from apportion._manifests import karmada, kinds
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.kueue import names
from apportion._manifests.objects import GroupKind, Object, OwnerReference, Ref, group_of
from apportion._model.errors import InputError
from apportion._model.pods import Pod

SCHEDULER_NAME = "apportion"
POD_GROUP = ("", "PodGroup")


class Families:
    """Collects in `dirty` the families that changed, each with its Pods that did."""

    def __init__(self, store: Store, followed: Collection[GroupKind]) -> None:
        self.by_key: dict[str, WorkRecord] = {}
        self.tickets: dict[str, WorkloadRecord] = {}
        self.dirty: dict[WorkRecord, dict[Member, None]] = {}
        self.departed: list[Pod] = []  # still in the engine
        self._store = store
        self._owners = [kind for kind in OWNERS if kind in followed]
        self._admits = kinds.WORKLOAD in followed
        self._records: dict[Ref, WorkloadRecord | Member | Errand] = {}
        self._needs: dict[Ref, tuple[Ref, ...]] = {}  # whose presence decides an object's family
        self._dependents: dict[Ref, set[Ref]] = {}

    def changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj is not None
        ref = obj.ref
        if new is None:
            self._depend(ref, ())
            if record := self._records.pop(ref, None):
                self._drop(record)
        if ref[:2] in OWNERS:
            self._owner_changed(obj)
        elif new:
            self._put(new)
        if old is None or new is None or ref[:2] == kinds.WORKLOAD:
            for dependent in sorted(self._dependents.get(ref, ())):
                same = self._store.get(dependent)
                self.changed(same, same)

    def touch(self, family: WorkRecord) -> None:
        if self.by_key.get(family.key) is family:
            self.dirty.setdefault(family, {})

    def assume(self, member: Member, node: str) -> None:
        """Count a Pod as bound to a node, or with no node, as its object shows it."""
        member.assumed = node
        if self._records.get(member.obj.ref) is member:
            self._classify(member)

    def retire(self, family: WorkRecord) -> None:
        """Forget a family if nothing is left of it."""
        has_job = family.top and family.head[:2] == JOB
        if not (family.tickets or family.members or family.errand or family.work or has_job):
            self.by_key.pop(family.key, None)
            if family.timer:
                family.timer.cancel()

    def _owner_changed(self, obj: Object) -> None:
        if obj.group_kind != JOB:
            if family := self.by_key.get(_key_of(obj.ref)):
                self.touch(family)
            return
        self.touch(self._family(obj.ref))
        if self._store.get(obj.ref) and (name := names.marked(obj, names.PREBUILT_WORKLOAD)):
            self._depend(obj.ref, ((*kinds.WORKLOAD, obj.namespace, name),))

    def _put(self, obj: Object) -> None:
        ref, kind = obj.ref, obj.group_kind
        family = self._family_of(obj)
        record = self._records.get(ref)
        if record is None:
            make = (
                Member
                if kind == kinds.POD
                else WorkloadRecord
                if kind == kinds.WORKLOAD
                else Errand
            )
            record = self._records[ref] = make(obj, family)
        elif record.family is not family:
            self._leave(record)
        record.obj, record.family = obj, family
        if isinstance(record, Member):
            record.template = None
            self._classify(record)
        elif isinstance(record, WorkloadRecord):
            family.tickets[obj.name] = self.tickets[obj.key] = record
        else:
            family.errand = record
        self.touch(family)

    def _classify(self, member: Member) -> None:
        family, name = member.family, member.obj.name
        if family.members.get(name) is member:
            family.states[member.state] -= 1
        family.members[name] = member
        if member.obj.raw["spec"].get("nodeName"):
            member.assumed = ""
        member.state = _state_of(member)
        family.states[member.state] += 1
        if member.state == "waiting":
            family.waiting[name] = member
        else:
            family.waiting.pop(name, None)
        self.dirty.setdefault(family, {})[member] = None

    def _leave(self, record: WorkloadRecord | Member | Errand) -> None:
        family, name = record.family, record.obj.name
        self.touch(family)
        if isinstance(record, Member):
            del family.members[name]
            family.waiting.pop(name, None)
            family.states[record.state] -= 1
            self.dirty[family].pop(record, None)
        elif isinstance(record, WorkloadRecord):
            del family.tickets[name]
        else:
            family.errand = None

    def _drop(self, record: WorkloadRecord | Member | Errand) -> None:
        self._leave(record)
        if isinstance(record, WorkloadRecord):
            del self.tickets[record.obj.key]
        elif isinstance(record, Member):
            record.state = "ended"
            if record.pod:
                self.departed.append(record.pod)

    def _family_of(self, obj: Object) -> WorkRecord:
        if obj.group_kind in kinds.BINDINGS:
            return self._family_of_binding(obj)
        is_pod = obj.group_kind == kinds.POD
        controller = controller_of(obj)
        owner = (*_kind_of(controller), obj.namespace, controller.name) if controller else None
        if owner and (owner[:2] not in self._owners or not (is_pod or owner[:2] == JOB)):
            owner = None
        named = named_workload(obj) if is_pod and self._admits else None
        self._depend(obj.ref, tuple(filter(None, (owner, named))))
        if named and (workload := self._store.get(named)) and not workload.meta.owner_references:
            return self._family(named)
        if is_pod and not (owner and owner[:2] == JOB) and (group := _gang_named_by(obj)):
            return self._family((*POD_GROUP, obj.namespace, group))
        if owner and controller:
            if (found := self._store.get(owner)) and found.meta.uid == controller.uid:
                return self._family(owner)
            return self._alone(obj, (owner, controller.uid))
        return self._alone(obj, None)

    def _family_of_binding(self, obj: Object) -> WorkRecord:
        """A Job that is queued here is placed only once it has been admitted."""
        try:
            resource = karmada.resource_of(obj)
        except InputError:
            return self._family(obj.ref)
        job = (group_of(resource.api_version), resource.kind, resource.namespace, resource.name)
        if job[:2] != JOB or not self._admits:
            return self._family(obj.ref)
        self._depend(obj.ref, (job,))
        family = self._family(job if self._store.get(job) else obj.ref)
        is_taken = family.errand and family.errand.obj.ref != obj.ref
        return self._family(obj.ref) if is_taken else family

    def _alone(self, obj: Object, unseen_owner: tuple[Ref, str] | None) -> WorkRecord:
        family = self._family(obj.ref)
        if family.unseen_owner != unseen_owner:
            family.unseen_owner, family.is_orphan = unseen_owner, False
        return family

    def _family(self, head: Ref) -> WorkRecord:
        key = _key_of(head)
        if (family := self.by_key.get(key)) is None:
            family = self.by_key[key] = WorkRecord(head, key)
        return family

    def _depend(self, ref: Ref, needs: tuple[Ref, ...]) -> None:
        if self._needs.get(ref, ()) == needs:
            return
        for need in self._needs.pop(ref, ()):
            self._dependents[need].discard(ref)
            if not self._dependents[need]:
                del self._dependents[need]
        for need in needs:
            self._dependents.setdefault(need, set()).add(ref)
        if needs:
            self._needs[ref] = needs


def controller_of(obj: Object) -> OwnerReference | None:
    return next((each for each in obj.meta.owner_references if each.controller), None)


def named_workload(pod: Object) -> Ref | None:
    """The Workload that a Pod says it runs under."""
    name = pod.meta.annotations.get(names.WORKLOAD) or names.marked(pod, names.POD_GROUP)
    return (*kinds.WORKLOAD, pod.namespace, name) if name else None


def _gang_named_by(pod: Object) -> str:
    """Under fast admission, a group's later Pods are made only once the first ones run."""
    is_whole = pod.meta.annotations.get(names.FAST_ADMISSION) != "true"
    return names.marked(pod, names.POD_GROUP) if is_whole else ""


def _kind_of(owner: OwnerReference) -> GroupKind:
    return group_of(owner.api_version), owner.kind


def _key_of(head: Ref) -> str:
    return f"{head[2]}/{head[1].lower()}/{head[3]}"


def _state_of(member: Member) -> PodState:
    obj = member.obj
    spec, phase = obj.raw["spec"], obj.raw["status"].get("phase")
    if phase in ("Succeeded", "Failed"):
        return "succeeded" if phase == "Succeeded" else "ended"
    if spec.get("nodeName") or member.assumed:
        return "terminating" if obj.meta.deletion_timestamp else "bound"
    if obj.meta.deletion_timestamp:
        return "ended"
    is_ours = spec.get("schedulerName") == SCHEDULER_NAME and not spec.get("schedulingGates")
    return "waiting" if is_ours else "unbound"
