"""What one run plays: a fleet as it stands at the start, and the work that then arrives."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from apportion._manifests import Fleet, FleetObjects
from apportion._manifests.annotations import RUN_TIME
from apportion._manifests.objects import Object
from apportion._model.clusters import Cluster
from apportion._model.errors import InputError, InputWarning
from apportion._model.events import Put
from apportion._model.failover import FailoverSettings
from apportion._model.frozen import FrozenMap
from apportion._model.pods import Pod
from apportion._model.queues import ClusterQueue
from apportion._model.text import counted
from apportion._model.work import Work
from apportion._model.workloads import Workload
from apportion._simulation import trace_work
from apportion._simulation.arrivals import Arrival, UniqueNames
from apportion._simulation.fleet import OutageEvent, outage_events
from apportion._simulation.settings import SimulationSettings
from apportion._simulation.traces.jobs import MOST_JOBS, JobTrace


class Scenario(Struct, frozen=True):
    origin: float  # the Unix time at which the clock reads 0
    initial_state: list[Put]  # all but the work that is measured, which no DaemonSet is
    running: list[Arrival]  # work that the input shows as running, and when it started
    arrivals: list[Arrival]  # in order
    outages: list[OutageEvent]  # in order
    warnings: list[InputWarning]
    fleet: Fleet


def build_scenario(
    fleet_objects: FleetObjects,
    traces: Sequence[JobTrace],
    settings: SimulationSettings,
    offered: Sequence[Object] = (),
) -> Scenario:
    """`offered` are nodes of which the fleet may get more."""
    fleet, traced = trace_work.join(fleet_objects, traces, offered)
    warnings = {*fleet.warnings, *(warning for trace in traces for warning in trace.warnings)}
    every_work = (each.work for each in fleet.join.all_work())
    dispatching = {work.workers.check for work in every_work if work.workers}
    initial_state = [
        _as_simulated(event, settings, dispatching, warnings)
        for event in fleet.events
        if not isinstance(event.value, Work) or event.value.per_node
    ]
    origin, running, listed = _work_in_manifests(fleet)
    running = [_with_run_time(each, settings) for each in running]
    arrivals = [_with_run_time(each, settings) for each in listed + traced]
    arrivals = _scaled(arrivals, running, settings)
    if not arrivals and not running:
        hint = "name manifests with jobs, or a --trace, which may be a dump of finished ones"
        raise InputError(f"there is no work to simulate; {hint}")
    warnings.update(_run_time_warnings(running + arrivals, initial_state))
    outages = outage_events(settings.outages, fleet_objects)
    warnings.update(_outage_warnings(outages, initial_state))
    return Scenario(origin, initial_state, running, arrivals, outages, sorted(warnings), fleet)


def declared_limit(arrival: Arrival) -> float | None:
    if arrival.limit is not None:
        return arrival.limit
    limits = [left for w in arrival.template.workloads if (left := w.time_left) is not None]
    return min(limits) if limits else None


def _as_simulated(
    event: Put, settings: SimulationSettings, dispatching: set[str], warnings: set[InputWarning]
) -> Put:
    """`dispatching` has the admission checks of MultiKueue, which alone are simulated."""
    queue = event.value
    if not isinstance(queue, ClusterQueue):
        return event
    kept = tuple(rule for rule in queue.checks if rule.name in dispatching and not event.cluster)
    if len(kept) < len(queue.checks):
        message = "admission checks are not simulated; each passes at once"
        subject = f"ClusterQueue {queue.name}"
        warnings.add(InputWarning(subject, "spec.admissionChecksStrategy", message))
    if policy := settings.queueing:
        queue = replace(queue, strict=policy != "best-effort", backfill=policy == "backfill")
    queue = replace(queue, checks=kept) if kept else replace(queue, passes_checks=True)
    return Put(queue, event.cluster)


def _work_in_manifests(fleet: Fleet) -> tuple[float, list[Arrival], list[Arrival]]:
    """The time of the first arrival, the work that runs by then, and the work that arrives."""
    starts: dict[str, float] = {}  # of each owner's first bound Pod
    for pod in (event.value for event in fleet.events if isinstance(event.value, Pod)):
        starts[pod.owner] = min(pod.started or inf, starts.get(pod.owner, inf))
    running: list[tuple[float, Work, str]] = []
    pending: list[tuple[float, Work, str]] = []
    for event in fleet.events:
        if isinstance(work := event.value, Work) and not work.per_node:
            since = _running_since(work, starts, fleet.latest)
            group, when = (pending, work.created) if since is None else (running, since)
            group.append((when, _with_simulated_workloads(work), event.cluster))
    origin = min((when for when, _, _ in pending), default=fleet.latest)
    started, arrivals = (
        [
            Arrival(when - origin, w.key, w, w.run_time, _limit_in_members(w, fleet), name)
            for when, w, name in group
        ]
        for group in (running, pending)
    )
    return origin, started, arrivals


def _limit_in_members(work: Work, fleet: Fleet) -> float | None:
    """Work that queues in a member has no Workload to declare its limit until it is placed."""
    job = fleet.join.work(work.key).job
    return job.max_run_time() if job and work.copies and work.copies.queued else None


def _running_since(work: Work, starts: Mapping[str, float], latest: float) -> float | None:
    """When it started, by its Workloads or else its Pods. None if it has yet to be scheduled."""
    existing = work.copies.existing.values() if work.copies else ()
    workloads = [*work.workloads, *(each for copy in existing for each in copy)]
    admitted = [
        latest
        if each.admission.is_reserved_only
        else each.admitted_at or each.admission.reserved_at
        for each in workloads
        if each.admission
    ]
    if admitted:
        return min(admitted)
    pods = [starts[key] for key in (work.key, *(w.key for w in workloads)) if key in starts]
    if pods and min(pods) < inf:
        return min(pods)
    return work.created if pods or (work.binding and work.binding.previous) else None


def _with_simulated_workloads(work: Work) -> Work:
    """Its checks have passed, and a job's own deadline stops it as Kueue's limit does."""

    def simulated(workload: Workload) -> Workload:
        checks = FrozenMap(
            each
            for each in workload.checks.items()
            if work.workers and each[0] == work.workers.check
        )
        if admission := workload.admission:
            awaited = tuple(name for name in admission.awaited_checks if name in checks)
            admission = replace(admission, awaited_checks=awaited)
        limit = workload.max_run_time
        return replace(workload, admission=admission, checks=checks, max_execution_time=limit)

    if any(each.checks or each.max_run_time is not None for each in work.workloads):
        return replace(work, workloads=tuple(map(simulated, work.workloads)))
    return work


def _with_run_time(arrival: Arrival, settings: SimulationSettings) -> Arrival:
    if arrival.run_time is None and _is_job(arrival.template):
        known = settings.run_time if settings.run_time is not None else declared_limit(arrival)
        arrival = replace(arrival, run_time=known)
    if settings.estimates and arrival.run_time is not None and declared_limit(arrival) is None:
        return replace(arrival, limit=arrival.run_time * settings.estimates, is_estimate=True)
    return arrival


def _is_job(work: Work) -> bool:
    return bool(work.pod_sets) and not work.allows_partial


def _scaled(
    arrivals: list[Arrival], others: list[Arrival], settings: SimulationSettings
) -> list[Arrival]:
    if settings.copies > 1:
        arrivals += _copies(arrivals, others, settings)
    if settings.load != 1:
        arrivals = [replace(each, at=each.at / settings.load) for each in arrivals]
    if settings.jitter:
        random, most = Random(f"jitter {settings.seed}"), settings.jitter
        arrivals = sorted(arrivals, key=lambda each: each.key)
        arrivals = [replace(each, at=each.at + random.uniform(0, most)) for each in arrivals]
    if settings.load != 1 or settings.copies > 1:  # the recorded waits are those of less work
        arrivals = [replace(each, recorded_wait=None) for each in arrivals]
    return sorted(arrivals, key=lambda each: (each.at, each.key))


def _copies(
    arrivals: list[Arrival], others: list[Arrival], settings: SimulationSettings
) -> list[Arrival]:
    """Each copy arrives when some job drawn at random does, so busy hours stay the busy ones."""
    jobs = sorted((each for each in arrivals if _is_job(each.template)), key=lambda each: each.key)
    if (made := len(jobs) * settings.copies) > MOST_JOBS:
        raise InputError(f"would make {made:,} jobs; the most is {MOST_JOBS:,}", field="--copies")
    names, random = UniqueNames(each.key for each in arrivals + others), Random(settings.seed)
    return [
        replace(job, key=names.take(job.key), at=random.choice(jobs).at)
        for _ in range(settings.copies - 1)
        for job in jobs
    ]


def _outage_warnings(
    outages: Iterable[OutageEvent], state: Sequence[Put]
) -> Iterator[InputWarning]:
    lost = {each.cluster for each in outages if not each.node}
    values = [each.value for each in state] if lost else []
    if not any(isinstance(each, FailoverSettings) and each.models_outages for each in values):
        message = (
            "its work is assumed to move at once, though by default Karmada moves none; "
            "for its failover, add the ClusterTaintPolicies and karmada-controller-manager"
        )
        members = (each for each in values if isinstance(each, Cluster) and each.name in lost)
        yield from (InputWarning(f"Cluster {each.name}", "--outage", message) for each in members)


def _run_time_warnings(
    arrivals: Sequence[Arrival], initial_state: Iterable[Put]
) -> Iterator[InputWarning]:
    if endless := [a.key for a in arrivals if a.run_time is None and _is_job(a.template)]:
        subject = min(endless) + (f" and {counted(len(endless) - 1, 'other')}" * (len(endless) > 1))
        message = f"no run time, so it never ends; set the annotation {RUN_TIME}, or --run-time"
        yield InputWarning(subject, "", message)
    backfills = any(isinstance(e.value, ClusterQueue) and e.value.backfill for e in initial_state)
    if backfills and all(declared_limit(each) is None for each in arrivals):
        yield InputWarning("backfill", "", "no work declares a maximum run time; see --estimates")
