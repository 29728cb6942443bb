"""Why work waits, as the cluster has recorded it. This needs the objects of one namespace only."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from apportion._manifests import FleetObjects, kinds, recorded
from apportion._manifests.jobs.registry import ALL_INTEGRATIONS
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._manifests.recorded import current_condition, quoted
from apportion._manifests.values import Condition
from apportion._model.errors import InputError
from apportion._model.events import HUB
from apportion._model.text import counted

State = Literal["running", "waiting", "finished", "undecided"]
_WORK = {*ALL_INTEGRATIONS, kinds.WORKLOAD, kinds.POD, kinds.CRON_JOB, kinds.DAEMON_SET}
_WORKLOAD_CONDITIONS = ("QuotaReserved", "Admitted", "Evicted", "Requeued", "PodsReady")


class Evidence(Struct, frozen=True, omit_defaults=True):
    object: str  # its key
    source: Literal["condition", "status", "visibility", "event"]
    text: str
    time: str = ""


class RecordedState(Struct, frozen=True):
    key: str
    namespace: str
    state: State
    answer: str
    evidence: list[Evidence]
    for_an_admin: list[str]  # what one namespace does not show


class _Answer(NamedTuple):
    state: State
    text: str  # follows the work's key
    for_an_admin: tuple[str, ...] = ()


def recorded_state(name: str, fleet_objects: FleetObjects, namespace: str) -> RecordedState:
    """The state of the job, Workload, Pod or LocalQueue of that name."""
    objects = _Namespace(namespace, fleet_objects)
    subject = _Subject(objects.find(name), objects)
    state, text, for_an_admin = subject.answer()
    key, evidence = subject.target.key, list(subject.evidence())
    return RecordedState(key, namespace, state, f"{key} {text}.", evidence, list(for_an_admin))


class _Namespace:
    """Its objects, and who owns whom."""

    def __init__(self, name: str, fleet_objects: FleetObjects) -> None:
        self.name, self.listed = name, fleet_objects.listed.get(HUB, {})
        self._by_name = {
            (obj.kind, obj.name): obj
            for obj in fleet_objects.clusters[HUB]
            if obj.namespace == name
        }
        self._owned: dict[int, list[Object]] = defaultdict(list)
        for obj in self._by_name.values():
            for owner in self.owners(obj):
                self._owned[id(owner)].append(obj)

    def of(self, kind: tuple[str, str]) -> list[Object]:
        return _of(kind, self._by_name.values())

    def get(self, kind: tuple[str, str], name: str) -> Object | None:
        return self._by_name.get((kind[1], name))

    def owners(self, obj: Object) -> list[Object]:
        found = ((self._by_name.get((o.kind, o.name)), o.uid) for o in obj.meta.owner_references)
        return [owner for owner, uid in found if owner and (not uid or owner.meta.uid in (uid, ""))]

    def above(self, obj: Object) -> list[Object]:
        return _reached(obj, self.owners)

    def below(self, obj: Object) -> list[Object]:
        return _reached(obj, lambda each: self._owned[id(each)])

    def find(self, name: str) -> Object:
        found = [
            obj
            for obj in self._by_name.values()
            if obj.name == name.rpartition("/")[2]
            and name.lower().split("/")[:-1]
            in ([], [self.name], [obj.kind.lower()], [self.name, obj.kind.lower()])
        ]
        work = [obj for obj in found if obj.group_kind in _WORK or self._owned[id(obj)]]
        tops = [obj for obj in work if not any(o is w for o in self.above(obj)[1:] for w in work)]
        match tops or _of(kinds.LOCAL_QUEUE, found):
            case [only]:
                return only
            case []:
                raise InputError(f"no work that you may read in {self.name} is named {name!r}")
            case several:
                keys = ", ".join(sorted(f"{obj.kind.lower()}/{obj.name}" for obj in several))
                raise InputError(f"{name!r} could mean {keys}; give the kind too")


class _Subject:
    """The object asked about, with its Workloads, Pods and Events."""

    def __init__(self, target: Object, objects: _Namespace) -> None:
        self.target, self._objects = target, objects
        is_workload = target.group_kind == kinds.WORKLOAD
        tops = objects.owners(target) if is_workload else [target]
        family = [*objects.above(target), *(each for top in tops for each in objects.below(top))]
        self._pods = _of(kinds.POD, {id(each): each for each in family}.values())
        related = {id(each) for each in family}
        self._workloads = [
            each
            for each in objects.of(kinds.WORKLOAD)
            if each is target
            or not (is_workload or related.isdisjoint(map(id, objects.owners(each))))
        ]
        about = {(each.kind, each.name): each for each in (*family, *self._workloads)}
        events = (obj.decode(recorded.Event) for obj in objects.of(kinds.EVENT))
        self._events = sorted(
            (
                (event, obj)
                for event in events
                if (obj := about.get((event.involved_object.kind, event.involved_object.name)))
                and event.involved_object.uid in (obj.meta.uid, "")
            ),
            key=lambda each: (each[0].time, each[1].key, each[0].reason),
        )

    def answer(self) -> _Answer:
        if self.target.group_kind == kinds.LOCAL_QUEUE:
            state: State = "waiting" if self.target.at("status.pendingWorkloads") else "running"
            return _Answer(state, _queue_state(self.target), _about_quota(self.target))
        unfinished = [each for each in self._workloads if not _is_true(each, "Finished")]
        if _has_ended(self.target) or (self._workloads and not unfinished):
            return _Answer("finished", "has finished")
        if waiting := [each for each in unfinished if not _is_true(each, "Admitted")]:
            answer = self._admission(waiting[0])
            if len(unfinished) == 1:
                return answer
            some = f"has {len(waiting):,} of {len(unfinished):,} Workloads that wait. The first"
            return answer._replace(text=f"{some} {answer.text}")
        if not unfinished and self.target.at("spec.suspend"):
            if queue := self.target.meta.labels.get(names.QUEUE):
                text = f"is suspended in the queue {queue}, and you may read no Workload of it"
                return _Answer("waiting", text, ("Whether Kueue has made its Workload.",))
            return _Answer("waiting", "is suspended, and names no queue that would start it")
        return self._scheduling()

    def evidence(self) -> Iterator[Evidence]:
        for workload in self._workloads:
            for kind in _WORKLOAD_CONDITIONS:
                if said := current_condition(workload, kind):
                    yield Evidence(
                        workload.key, "condition", quoted(said), said.last_transition_time
                    )
            if place := self._place_in_line(workload):
                yield Evidence(workload.key, "visibility", place)
        queues = [self.target, *map(self._queue_of, self._workloads)]
        for queue in {each.name: each for each in _of(kinds.LOCAL_QUEUE, queues)}.values():
            yield Evidence(f"LocalQueue {queue.path}", "status", _queue_state(queue))
            for other in self._objects.of(kinds.WORKLOAD):
                since = _is_true(other, "QuotaReserved")
                holds = since and self._queue_of(other) is queue and not _is_true(other, "Finished")
                if since and holds and not any(other is each for each in self._workloads):
                    key, time = self._objects.above(other)[-1].key, since.last_transition_time
                    yield Evidence(key, "status", f"has quota in {queue.name}", time)
        for text, pods in self._without_node().items():
            more = f" and {len(pods) - 1:,} more" if len(pods) > 1 else ""
            yield Evidence(f"{pods[0].key}{more}", "condition", text)
        latest = {(obj.kind, event.reason): (event, obj) for event, obj in self._events}
        for event, obj in latest.values():
            text = f"{event.reason}: {event.message}" if event.message else event.reason
            yield Evidence(obj.key, "event", text, event.time)

    def _admission(self, workload: Object) -> _Answer:
        name, queue = workload.get(str, "spec.queueName", ""), self._queue_of(workload)
        said = current_condition(workload, "QuotaReserved")
        if workload.at("spec.active") is False:
            return _Answer("waiting", "is deactivated, so Kueue does not consider it")
        if said and said.status == "True":
            checks: list[recorded.CheckState]
            checks = workload.get(list[recorded.CheckState], "status.admissionChecks", [])
            awaited = ", ".join(each.name for each in checks if each.state != "Ready")
            if not awaited:
                return _Answer("waiting", "has quota, and waits for Kueue to admit it")
            text = f"has quota, and waits for the admission check {awaited}"
            return _Answer("waiting", text, (f"What the controller of {awaited} waits for.",))
        if not queue and self._objects.listed.get(kinds.LOCAL_QUEUE):
            return _Answer("waiting", f"waits, because the LocalQueue {name!r} does not exist")
        text = f"waits for quota in the LocalQueue {name}"
        if place := self._place_in_line(workload):
            text += f", where it {place}"
        if said:
            text += f'. Kueue says: "{said.message or said.reason}"'
        else:
            text += ". Kueue has recorded no attempt to admit it"
        unknown = () if place else ("How many Workloads are ahead of it.",)
        return _Answer("waiting", text, (*unknown, *_about_quota(queue)))

    def _scheduling(self) -> _Answer:
        pods = [pod for pod in self._pods if not _has_ended(pod)]
        of_all = f"of {counted(len(pods), 'Pod')}"
        if without := self._without_node():
            text, _ = max(without.items(), key=lambda each: len(each[1]))
            count = sum(map(len, without.values()))
            hidden = ("Which Pods fill the nodes, and what change would let it fit.",)
            return _Answer("waiting", f"has {count:,} {of_all} without a node: {text}", hidden)
        wanted = self.target.at("spec.replicas") or self.target.at("spec.parallelism") or 1
        refused = [event for event, _ in self._events if event.reason == "FailedCreate"]
        if refused and isinstance(wanted, int) and len(self._pods) < wanted:
            why = f'"{refused[-1].message}"' if refused[-1].message else "see its Events"
            return _Answer("waiting", f"waits, because the API server refuses its Pods: {why}")
        if starting := sum(pod.at("status.phase") == "Pending" for pod in pods):
            return _Answer("waiting", f"has nodes, but {starting:,} {of_all} yet to start")
        if pods:
            nodes = Counter(pod.at("spec.nodeName") for pod in pods)
            text = f"runs {counted(len(pods), 'Pod')} on {counted(len(nodes), 'node')}"
            return _Answer("running", text)
        has_quota = "has quota, but" if self._workloads else "has no Workload, and"
        text = f"{has_quota} no Pod that you may read, so apportion cannot tell if it runs"
        return _Answer("undecided", text)

    def _without_node(self) -> dict[str, list[Object]]:
        """Its Pods that have no node, by what the scheduler says of them."""
        found = defaultdict(list)
        for pod in self._pods:
            if not (pod.at("spec.nodeName") or _has_ended(pod)):
                said = current_condition(pod, "PodScheduled")
                found[quoted(said) if said else "no scheduler has tried yet"].append(pod)
        return found

    def _queue_of(self, workload: Object) -> Object | None:
        return self._objects.get(kinds.LOCAL_QUEUE, workload.get(str, "spec.queueName", ""))

    def _place_in_line(self, workload: Object) -> str:
        name = workload.get(str, "spec.queueName", "")
        summary = self._objects.get(kinds.PENDING_WORKLOADS, name)
        for each in summary.decode(recorded.PendingWorkloads).items if summary else ():
            if each.metadata.name == workload.name:
                ahead, own = each.position_in_cluster_queue, each.position_in_local_queue
                if not ahead:
                    return "is next in its queue"
                return f"has {counted(ahead, 'Workload')} ahead, {own:,} from this LocalQueue"
        return ""


def _queue_state(queue: Object) -> str:
    status = recorded.queue_status(queue)
    text = f"feeds the ClusterQueue {queue.get(str, 'spec.clusterQueue', '')}"
    active = current_condition(queue, "Active")
    if active and active.status != "True":
        text += f", and is not active ({active.reason})"
    if status.reserving_workloads is None:
        return text
    held = ", ".join(
        f"{each.total} {each.name} of {flavor.name}"
        for flavor in status.flavors_reservation
        for each in flavor.resources
        if str(each.total) != "0"
    )
    counts = f"{status.pending_workloads:,} pending and {status.reserving_workloads:,} with quota"
    return f"{text}; it has {counts}" + (f", holding {held}" if held else "")


def _about_quota(queue: Object | None) -> tuple[str, ...]:
    name = queue.get(str, "spec.clusterQueue", "") if queue else ""
    return (
        f"The quota of the ClusterQueue {name}".rstrip() + ", and who uses it in other namespaces.",
        "Whether waiting work may borrow or preempt, and when it would start.",
    )


def _of(kind: tuple[str, str], objects: Iterable[Object | None]) -> list[Object]:
    found = (obj for obj in objects if obj and obj.group_kind == kind)
    return sorted(found, key=lambda obj: (obj.meta.creation_timestamp, obj.name))


def _reached(start: Object, step: Callable[[Object], list[Object]]) -> list[Object]:
    """`start`, and then all that some steps lead to, nearest first."""
    found, seen = [start], {id(start)}
    for obj in found:
        more = [each for each in step(obj) if id(each) not in seen]
        seen.update(map(id, more))
        found += more
    return found


def _is_true(obj: Object, kind: str) -> Condition | None:
    said = current_condition(obj, kind)
    return said if said and said.status == "True" else None


def _has_ended(obj: Object) -> bool:
    if obj.group_kind == kinds.POD:
        return obj.at("status.phase") in ("Succeeded", "Failed")
    return any(_is_true(obj, kind) for kind in ("Complete", "Completed", "Succeeded", "Failed"))
