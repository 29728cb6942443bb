"""The input without some member clusters, and the work that was in them."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.disruption.owners import is_service
from apportion._manifests.disruption.pods import RunningPod, RunningPods
from apportion._manifests.fleet_objects import FleetObjects, by_cluster
from apportion._manifests.join.objects import JoinedWork
from apportion._manifests.karmada.bindings import APPLIED_PLACEMENT
from apportion._manifests.objects import Object
from apportion._manifests.values import latest_time
from apportion._manifests.whatif.evictions import has_volume
from apportion._model.clusters import Binding
from apportion._model.disruptions import Disruption, NotReplaced, OnlyInMember
from apportion._model.durations import format_duration
from apportion._model.failover import FailoverSettings
from apportion._model.pods import WHOLE_GPU, gpus_of


def without_members(
    given: FleetObjects, running: RunningPods, lost: Collection[str]
) -> FleetObjects:
    """`given` has their work as disrupted. A binding that is stuck gets no other cluster."""
    stuck = [running.fleet.join.work(key) for key, each in given.disrupted.items() if each.stuck]
    bindings = {each.objects.binding.ref for each in stuck if each.objects.binding}
    objects = (
        _without_clusters(_suspended(obj) if obj.ref in bindings else obj, lost)
        if obj.group_kind in kinds.BINDINGS
        else obj
        for obj in given
        if obj.cluster not in lost and not (obj.group_kind == kinds.CLUSTER and obj.name in lost)
    )
    return replace(given, clusters=by_cluster(objects))


def _suspended(binding: Object) -> Object:
    suspension = binding.decode(Raw, "spec.suspension") | {"scheduling": True}
    return binding.with_part("spec", suspension=suspension)


def _without_clusters(binding: Object, lost: Collection[str]) -> Object:
    targets = binding.get(list[Raw], "spec.clusters", list[Raw]())
    kept = [each for each in targets if str(each.get("name")) not in lost]
    if len(kept) == len(targets):
        return binding
    others = {name: t for name, t in binding.meta.annotations.items() if name != APPLIED_PLACEMENT}
    updated = binding.with_part("spec", clusters=kept).with_part("metadata", annotations=others)
    return replace(updated, meta=replace(binding.meta, annotations=others))


def work_in(
    running: RunningPods, member: str, failover: FailoverSettings | None
) -> Iterator[tuple[str, Disruption]]:
    """Karmada and MultiKueue make new copies of what they sent. The member's own work is lost."""
    pods: dict[str, list[RunningPod]] = {}
    for pod in running:
        if pod.cluster == member:
            pods.setdefault(pod.work, []).append(pod)
    own = dict.fromkeys(pods)
    for joined in running.fleet.join.all_work():
        work, binding = joined.work, joined.work.binding
        if work.per_node or not (work.pod_sets or (binding and binding.replicas)):
            continue
        if joined.objects.cluster == member:
            own[work.key] = None
        elif work.workers:
            own.pop(work.key, None)
            if work.key in pods or any(e.worker == member for e in work.workers.recorded.values()):
                seconds = running.gpu_seconds(pods.get(work.key, ()))
                yield work.key, Disruption(members=(member,), requeued=True, gpu_seconds=seconds)
        elif binding:
            own.pop(work.key, None)
            is_there = member in binding.previous or work.key in pods
            if is_there and work.remaining.get(member) != 0:
                found = _of_copy(running, joined, member, pods.get(work.key, ()))
                yield work.key, found | _failing_over(binding, member, failover)
    for key in own:
        seconds = running.gpu_seconds(pods.get(key, ()))
        yield key, Disruption(loss=OnlyInMember(member), members=(member,), gpu_seconds=seconds)


def _of_copy(
    running: RunningPods, joined: JoinedWork, member: str, pods: Sequence[RunningPod]
) -> Disruption:
    assert joined.work.binding is not None
    has_claims = any(has_volume(pod.obj, "persistentVolumeClaim") for pod in pods)
    return Disruption(
        members=(member,),
        clusters=joined.work.binding.previous,
        gpu_seconds=running.gpu_seconds(pods) if pods else _placed(running, joined, member),
        notes=(f"its volumes stay in {member}",) if has_claims else (),
    )


def _failing_over(binding: Binding, member: str, failover: FailoverSettings | None) -> Disruption:
    if failover is None:
        return Disruption()
    if (seconds := failover.leaves_after(binding, member)) is None:
        return Disruption(
            stuck=NotReplaced(f"Karmada is not set to take it off {member} if that fails")
        )
    return Disruption(notes=(f"Karmada takes it off {member} after {format_duration(seconds)}",))


def _placed(running: RunningPods, joined: JoinedWork, member: str) -> float:
    """Without its Pods, a copy is taken to have run since it was placed."""
    binding, obj = joined.work.binding, joined.objects.binding
    if not (binding and obj) or is_service(joined.objects.ref):
        return 0
    since = latest_time([obj.get(str, "status.lastScheduledTime", obj.meta.creation_timestamp)])
    replicas = binding.previous.get(member, 0)
    gpus = gpus_of(binding.requirements) * replicas if binding.requirements else joined.work.gpus
    return gpus / WHOLE_GPU * max(running.now - since, 0) if since else 0
