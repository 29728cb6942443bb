"""Joining a MultiKueue manager's work with its workers, and with its copies there."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from apportion._files.schema import Schema
from apportion._manifests import kinds
from apportion._manifests.conditions import condition
from apportion._manifests.fleet_objects import FleetObjects
from apportion._manifests.jobs.job import read_job
from apportion._manifests.join.join import Join
from apportion._manifests.join.objects import JoinedWork
from apportion._manifests.kueue.names import ORIGIN
from apportion._manifests.kueue.queues import read_queue_setting
from apportion._manifests.objects import Object
from apportion._model.errors import InputWarning
from apportion._model.events import HUB, Put
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.multikueue import WorkerChoice, Workers
from apportion._model.outcome import scoped
from apportion._model.pods import PodTemplate
from apportion._model.queues import MULTIKUEUE, AdmissionCheck, ClusterQueue
from apportion._model.workloads import PodSet, Workload

_OWN_CONTROLLERS = (
    *("kubernetes.io/job-controller", "jobset.sigs.k8s.io/", "kubeflow.org/", "ray.io/"),
    *("trainer.kubeflow.org/", "workload.codeflare.dev/"),
)


class ConfigSpec(Schema, frozen=True):
    clusters: tuple[str, ...] = ()


class DispatchStatus(Schema, frozen=True):
    cluster_name: str = ""
    nominated_cluster_names: tuple[str, ...] = ()


class WorkerCopies(Struct, eq=False):
    """The model's `Copies`. MultiKueue copies each Workload whole, under its own name."""

    _joined: JoinedWork
    _join: Join
    existing: dict[str, tuple[Workload, ...]]
    queued: bool = False
    _copies: dict[str, tuple[Workload, ...]] = {}

    def workloads(self, cluster: str, replicas: int) -> tuple[Workload, ...]:
        if cluster not in self._copies:
            job, env = self._joined.job, self._join.clusters[cluster].env
            own = read_job(job.obj, env).charged_pod_sets if job and not job.pod_group else ()
            local = {each.name: each for each in own}
            self._copies[cluster] = tuple(
                replace(
                    each,
                    key=scoped(cluster, each.key),
                    pod_sets=tuple(
                        _in_worker(pods, local.get(pods.name)) for pods in each.pod_sets
                    ),
                    past_run_time=0,
                )
                for each in self._joined.work.workloads
            )
        return self._copies[cluster]

    def template(self, cluster: str, pod_set: str, template: PodTemplate) -> PodTemplate:
        return template

    def pod_sets(self, cluster: str, replicas: int) -> None:
        return None


def _in_worker(pods: PodSet, local: PodSet | None) -> PodSet:
    """With the worker's own limit ranges, classes and resource transformations."""
    if local is None:
        return pods
    return replace(pods, template=local.template, charge=local.charge, invalid=local.invalid)


def join_workers(
    fleet_objects: FleetObjects, join: Join, warnings: list[InputWarning]
) -> list[Put]:
    """Give the manager's work its workers. Return the settings that follow the queues' own."""
    env = join.clusters[HUB].env
    by_check = {each.check: each for each in _read_checks(fleet_objects, join, warnings)}
    by_queue: dict[str, Workers] = {}
    for obj in env.cluster_objects.of(kinds.CLUSTER_QUEUE) if by_check else ():
        queue = read_queue_setting(obj, [])
        assert isinstance(queue, ClusterQueue)
        if rule := next((each for each in queue.checks if each.name in by_check), None):
            by_queue[obj.name] = by_check[rule.name]
    if not by_queue:
        return []
    copies = _copies_by_original(join)
    for joined in [each for each in join.all_work() if each.objects.cluster == HUB]:
        if workers := by_queue.get(_cluster_queue(joined, join)):
            _dispatch(joined, workers, copies, join)
    inactive = (each for each in by_check.values() if each.unreachable.issuperset(each.names))
    checks = (AdmissionCheck(each.check, False, MULTIKUEUE) for each in inactive)
    return [*map(Put, checks), Put(env.configuration.multikueue)]


def _read_checks(
    fleet_objects: FleetObjects, join: Join, warnings: list[InputWarning]
) -> Iterator[Workers]:
    hub, env = fleet_objects.clusters[HUB], join.clusters[HUB].env
    for check in hub.of(kinds.ADMISSION_CHECK):
        if check.at("spec.controllerName") != MULTIKUEUE:
            continue
        config = hub.get((*kinds.MULTIKUEUE_CONFIG, "", check.get(str, "spec.parameters.name", "")))
        names = tuple(dict.fromkeys(config.decode(ConfigSpec, "spec").clusters if config else ()))
        if not names:
            message = "the input has no MultiKueueConfig that names its workers"
            get = "admissionchecks,multikueueconfigs,multikueueclusters"
            warnings.append(
                check.undecided(
                    "spec.parameters", message, cause="not-dumped", stage="admit", get=get
                )
            )
            continue
        lost = frozenset(name for name in names if _is_unreachable(name, fleet_objects))
        known = (name for name, each in join.clusters.items() if each.env.has_queues)
        unknown = frozenset(names) - lost - frozenset(known)
        for name in sorted(unknown):
            message = f"the input has no queues of its worker {name}; add --cluster {name}=PATH"
            warnings.append(check.undecided("", message, cause="not-dumped", stage="admit"))
        if env.configuration.multikueue.dispatcher == "external":
            message = "an external dispatcher nominates its workers, and is not run"
            warnings.append(check.undecided("", message, stage="admit"))
        if "MultiKueueOrchestratedPreemption" in env.configuration.gates:
            message = "under MultiKueueOrchestratedPreemption, the manager picks who may preempt"
            warnings.append(check.undecided("", message, stage="admit"))
        yield Workers(check.name, names, lost, unknown)


def _is_unreachable(name: str, fleet_objects: FleetObjects) -> bool:
    """Whether the manager has no connection to it, or a what-if has taken it away."""
    hub, before = fleet_objects.clusters[HUB], fleet_objects.before
    if before and name in before.clusters and name not in fleet_objects.clusters:
        return True
    if (obj := hub.get((*kinds.MULTIKUEUE_CLUSTER, "", name))) is None:
        return kinds.MULTIKUEUE_CLUSTER in (before or fleet_objects).clusters[HUB].kinds
    return bool(condition(obj, "Active").get("status") == "False")


def _cluster_queue(joined: JoinedWork, join: Join) -> str:
    if joined.work.binding or not joined.work.workloads:
        return ""
    first, objects = joined.work.workloads[0], join.clusters[HUB].env.cluster_objects
    if first.admission:
        return first.admission.cluster_queue
    local = objects.get((*kinds.LOCAL_QUEUE, first.namespace, first.queue))
    return local.get(str, "spec.clusterQueue", "") if local else ""


def _copies_by_original(join: Join) -> dict[tuple[str, ...], list[JoinedWork]]:
    """The workers' work that a manager made, by the names of its job and of its Workloads."""
    found: dict[tuple[str, ...], list[JoinedWork]] = {}
    for joined in join.all_work():
        objects = (joined.objects.root, *joined.workloads.values())
        made = [obj for obj in objects if obj and obj.cluster and ORIGIN in obj.meta.labels]
        for obj in made:
            found.setdefault(obj.ref, []).append(joined)
    return found


def _dispatch(
    joined: JoinedWork,
    workers: Workers,
    copies: Mapping[tuple[str, ...], list[JoinedWork]],
    join: Join,
) -> None:
    work, sources = joined.work, dict(joined.workloads)
    refs = (joined.objects.ref, *(obj.ref for obj in joined.workloads.values()))
    existing: dict[str, tuple[Workload, ...]] = {}
    for copy in dict.fromkeys(each for ref in refs for each in copies.get(ref, ())):
        name, theirs = copy.objects.cluster, copy.work.workloads
        if name in workers.names:
            join.rejoin(copy.objects, [each for each in copy.objects.joined if each is not copy])
            sources |= copy.workloads
        if name in workers.names and name not in workers.unreachable:
            if len(work.workloads) == 1:  # one of the two may be made up, with another name
                theirs = tuple(replace(each, name=work.workloads[0].name) for each in theirs)
            existing[name] = existing.get(name, ()) + theirs
            work = replace(work, pods=FrozenMap(work.pods | copy.work.pods))
    recorded = {
        each.name: _recorded(joined.workloads[each.key])
        for each in work.workloads
        if each.admission and not each.evicting and each.key in joined.workloads
    }
    together = joined.objects.ref[1] == "LeaderWorkerSet"
    workers = replace(
        workers, recorded=recorded or EMPTY, together=together, rejection=_rejection(joined)
    )
    work = replace(work, workers=workers, copies=WorkerCopies(joined, join, existing))
    new = replace(joined, work=work, workloads=sources)
    join.rejoin(joined.objects, [new if e is joined else e for e in joined.objects.joined])


def _recorded(workload: Object) -> WorkerChoice:
    status = workload.decode(DispatchStatus, "status")
    return WorkerChoice(status.nominated_cluster_names, status.cluster_name)


def _rejection(joined: JoinedWork) -> str:
    if joined.job is None:
        is_owned = any(obj.meta.owner_references for obj in joined.workloads.values())
        return "" if is_owned else "MultiKueue sends no Workload that has no job"
    # Kueue's webhook gives a new job to MultiKueue, unless it names a controller not its own.
    manager = joined.job.obj.get(str, "spec.managedBy", "")
    if manager in ("", MULTIKUEUE) or manager.startswith(_OWN_CONTROLLERS):
        return ""
    return f"its spec.managedBy is not {MULTIKUEUE}"
