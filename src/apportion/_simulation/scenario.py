"""What one run plays: a fleet as it stands at the start, and the work that then arrives."""

from collections.abc import Iterable, Iterator, Sequence
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from apportion._manifests import Fleet, Inventory
from apportion._manifests.annotations import RUN_TIME
from apportion._model.errors import InputError, InputWarning
from apportion._model.events import Put
from apportion._model.frozen import EMPTY
from apportion._model.pods import Pod
from apportion._model.queues import ClusterQueue
from apportion._model.text import counted
from apportion._model.work import Work
from apportion._model.workloads import Workload
from apportion._simulation import trace_work
from apportion._simulation.arrivals import Arrival, Names
from apportion._simulation.fleet import Shift, shifts_of
from apportion._simulation.settings import Settings
from apportion._simulation.traces.jobs import MOST_JOBS, JobTrace


class Scenario(Struct, frozen=True):
    origin: float  # the Unix time at which the clock reads 0
    fixtures: list[Put]  # all but the work
    under_way: list[Arrival]  # work that the input shows as running, and when it started
    arrivals: list[Arrival]  # in order
    shifts: list[Shift]  # in order
    notices: list[InputWarning]


def stage(inventory: Inventory, traces: Sequence[JobTrace], settings: Settings) -> Scenario:
    fleet, traced = trace_work.join(inventory, traces)
    notices = {*fleet.notices, *(notice for trace in traces for notice in trace.notices)}
    fixtures = [
        _fixture(event, settings, notices)
        for event in fleet.events
        if not isinstance(event.value, Work)
    ]
    origin, under_way, listed = _own_work(fleet)
    under_way = [_timed(each, settings) for each in under_way]
    arrivals = _loaded([_timed(each, settings) for each in listed + traced], under_way, settings)
    if not arrivals and not under_way:
        raise InputError("there is no work to simulate; name manifests with jobs, or a --trace")
    notices.update(_untimed(under_way + arrivals, fixtures))
    shifts = shifts_of(settings.outages, inventory)
    return Scenario(origin, fixtures, under_way, arrivals, shifts, sorted(notices))


def declared_limit(arrival: Arrival) -> float | None:
    if arrival.limit is not None:
        return arrival.limit
    limits = (each.max_run_time for each in arrival.pattern.workloads)
    return min((limit for limit in limits if limit is not None), default=None)


def _fixture(event: Put, settings: Settings, notices: set[InputWarning]) -> Put:
    queue = event.value
    if not isinstance(queue, ClusterQueue):
        return event
    if queue.checks:
        message = "admission checks are not simulated; each passes at once"
        notices.add(
            InputWarning(f"ClusterQueue {queue.name}", "spec.admissionChecksStrategy", message)
        )
    if policy := settings.queueing:
        queue = replace(queue, strict=policy != "best-effort", backfill=policy == "backfill")
    return Put(replace(queue, checks=()), event.cluster)


def _own_work(fleet: Fleet) -> tuple[float, list[Arrival], list[Arrival]]:
    """The time of the first arrival, the work under way by then, and the work that arrives."""
    owners = {event.value.owner for event in fleet.events if isinstance(event.value, Pod)}
    running: list[tuple[float, Work, str]] = []
    pending: list[tuple[float, Work, str]] = []
    for event in fleet.events:
        if isinstance(work := event.value, Work):
            since = _running_since(work, owners)
            when = work.created if since is None else since
            (pending if since is None else running).append((when, _checked(work), event.cluster))
    origin = min((when for when, _, _ in pending), default=fleet.latest)
    under_way, arrivals = (
        [
            Arrival(when - origin, w.key, w, w.run_time, _limit_abroad(w, fleet), name)
            for when, w, name in group
        ]
        for group in (running, pending)
    )
    return origin, under_way, arrivals


def _limit_abroad(work: Work, fleet: Fleet) -> float | None:
    """Work that queues in a member has no Workload to declare its limit until it is placed."""
    job = fleet.sources.jobs.get(work.key)
    return job.max_run_time() if job and work.copies and work.copies.queued else None


def _running_since(work: Work, owners: set[str]) -> float | None:
    existing = work.copies.existing.values() if work.copies else ()
    workloads = [*work.workloads, *(each for copy in existing for each in copy)]
    if admitted := [each.admission.reserved_at for each in workloads if each.admission]:
        return min(admitted)
    has_pods = work.key in owners or any(each.key in owners for each in workloads)
    return work.created if has_pods or (work.binding and work.binding.previous) else None


def _checked(work: Work) -> Work:
    """The work with its admission checks passed."""

    def passed(workload: Workload) -> Workload:
        admission = workload.admission
        admission = admission and replace(admission, awaited_checks=())
        return replace(workload, admission=admission, checks=EMPTY)

    if any(each.checks for each in work.workloads):
        return replace(work, workloads=tuple(map(passed, work.workloads)))
    return work


def _timed(arrival: Arrival, settings: Settings) -> Arrival:
    if arrival.run_time is None and _is_job(arrival.pattern):
        known = settings.run_time if settings.run_time is not None else declared_limit(arrival)
        arrival = replace(arrival, run_time=known)
    if settings.estimates and arrival.run_time is not None and declared_limit(arrival) is None:
        return replace(arrival, limit=arrival.run_time * settings.estimates, is_estimate=True)
    return arrival


def _is_job(work: Work) -> bool:
    return bool(work.pod_sets) and not work.elastic


def _loaded(arrivals: list[Arrival], others: list[Arrival], settings: Settings) -> list[Arrival]:
    if settings.copies > 1:
        arrivals += _copies(arrivals, others, settings)
    if settings.load != 1:
        arrivals = [replace(each, at=each.at / settings.load) for each in arrivals]
    return sorted(arrivals, key=lambda each: (each.at, each.key))


def _copies(arrivals: list[Arrival], others: list[Arrival], settings: Settings) -> list[Arrival]:
    """Each copy arrives when some job drawn at random does, so busy hours stay the busy ones."""
    jobs = sorted((each for each in arrivals if _is_job(each.pattern)), key=lambda each: each.key)
    if (made := len(jobs) * settings.copies) > MOST_JOBS:
        raise InputError(f"would make {made:,} jobs; the most is {MOST_JOBS:,}", field="--copies")
    names, chance = Names(each.key for each in arrivals + others), Random(settings.seed)
    return [
        replace(job, key=names.take(job.key), at=chance.choice(jobs).at)
        for _ in range(settings.copies - 1)
        for job in jobs
    ]


def _untimed(arrivals: Sequence[Arrival], fixtures: Iterable[Put]) -> Iterator[InputWarning]:
    if endless := [a.key for a in arrivals if a.run_time is None and _is_job(a.pattern)]:
        subject = min(endless) + (f" and {counted(len(endless) - 1, 'other')}" * (len(endless) > 1))
        message = f"no run time, so it never ends; set the annotation {RUN_TIME}, or --run-time"
        yield InputWarning(subject, "", message)
    backfills = any(isinstance(e.value, ClusterQueue) and e.value.backfill for e in fixtures)
    if backfills and all(declared_limit(each) is None for each in arrivals):
        yield InputWarning("backfill", "", "no work declares a maximum run time; see --estimates")
