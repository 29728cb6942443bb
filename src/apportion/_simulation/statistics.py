"""The results of a finished run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import CPU, GPU, MEMORY, PODS
from apportion._model.reasons import Reason
from apportion._simulation import results
from apportion._simulation.clock import HOUR, SECOND, ticks
from apportion._simulation.history import WorkHistory
from apportion._simulation.intervals import intervals
from apportion._simulation.metrics import RUNNING, WAITING, Metric
from apportion._simulation.settings import SimulationSettings
from apportion._simulation.simulator import Simulator
from apportion._simulation.timeline import Gauge, GaugeName, Timeline

K = TypeVar("K", str, int)
Waits = tuple[results.WaitStats, dict[str, results.WaitStats]]  # overall, and by queue
_FIGURES = ("mean", "p50", "p90", "p95", "p99", "max")
_BASES: dict[results.Basis, tuple[Metric, Metric]] = {
    "nodes": (Metric.PACKED, Metric.NODES),
    "clusters": (Metric.PLACED, Metric.CLUSTERS),
    "quota": (Metric.RESERVED, Metric.QUOTA),
}
_UNITS = {CPU: 1000, GPU: WHOLE_GPU, MEMORY: 1 << 30}


def summarise_run(name: str, run: Simulator, settings: SimulationSettings) -> results.RunResult:
    histories, patience = run.histories, ticks(settings.patience)
    # Work that waits when nothing more can happen would wait for ever.
    work = [_work(history, run.reasons, patience, for_ever=run.is_settled) for history in histories]
    work.sort(key=lambda each: (not each.starved, -each.waited, each.key))
    timed = _timed(histories)
    integrals = _Integrals(run.metrics.timeline)
    by_priority = _grouped(timed, lambda history: history.priority)
    return results.RunResult(
        name=name,
        settings=settings,
        summary=_summary(histories, work, run.now),
        waits_by_queue=_grouped(timed, lambda history: history.queue),
        waits_by_local_queue=_grouped(timed, lambda history: history.local_queue),
        waits_by_priority=dict(reversed(by_priority.items())),
        wait_percentiles=tuple(_percentiles(_seconds_waited(timed), range(101))),
        utilisation=tuple(integrals.utilisation()),
        idle_quota=tuple(integrals.idle_quota()),
        fragmentation=integrals.fragmentation(),
        time_series=integrals.time_series(),
        work=work,
        recorded_waits=_recorded_waits(timed),
    )


def waits_of(run: Simulator) -> Waits:
    timed = _timed(run.histories)
    return _waits(timed), _grouped(timed, lambda history: history.queue)


def wait_intervals(runs: Sequence[Waits]) -> results.WaitIntervals:
    """Over runs that differ in their seed alone."""
    queues = [name for name in runs[0][1] if all(name in each for _, each in runs)]
    by_queue = {name: intervals([each[name] for _, each in runs], _FIGURES) for name in queues}
    return results.WaitIntervals(len(runs), intervals([w for w, _ in runs], _FIGURES), by_queue)


def _timed(histories: Sequence[WorkHistory]) -> list[WorkHistory]:
    return [history for history in histories if not history.was_running]


def _recorded_waits(histories: Sequence[WorkHistory]) -> results.RecordedWaits | None:
    def compared(group: Sequence[WorkHistory]) -> results.WaitComparison:
        recorded = _stats([history.recorded_wait or 0 for history in group], 0)
        return results.WaitComparison(recorded, _waits(group))

    if not (known := [history for history in histories if history.recorded_wait is not None]):
        return None
    groups = _groups(known, lambda history: history.queue)
    return results.RecordedWaits(compared(known), {k: compared(g) for k, g in groups.items()})


def _summary(
    histories: Sequence[WorkHistory], work: Sequence[results.WorkResult], end: int
) -> results.RunSummary:
    timed = _timed(histories)
    wait = _waits(timed)
    states = [each.state for each in work]
    return results.RunSummary(
        workloads=len(histories),
        finished=states.count("finished"),
        timed_out=states.count("timed-out"),
        lost=states.count("lost"),
        running=states.count("running"),
        waiting=states.count("waiting"),
        starved=sum(each.starved for each in work),
        preemptions=sum(history.preemptions for history in histories),
        interruptions=sum(history.interruptions for history in histories),
        lost_gpu_hours=_hours(sum(history.lost_gpu for history in histories), GPU),
        lost_cpu_hours=_hours(sum(history.lost_cpu for history in histories), CPU),
        seconds=end / SECOND,
        wait=wait,
        wait_for_nodes=_stats(
            [each.waited_for_nodes / SECOND for each in timed], wait.never_started
        ),
    )


def _work(
    history: WorkHistory, reasons: Mapping[str, Reason], patience: int, *, for_ever: bool
) -> results.WorkResult:
    state: results.FinalState = "running" if history.running else "waiting"
    if history.ended is not None:
        state = "lost" if history.is_lost else "timed-out" if history.timed_out else "finished"
    reason = reasons.get(history.key)
    return results.WorkResult(
        history.key,
        state,
        history.queue,
        history.priority,
        history.arrived / SECOND,
        None if history.started is None else history.started / SECOND,
        None if history.ended is None else history.ended / SECOND,
        history.waited / SECOND,
        history.waited > patience or (for_ever and state == "waiting"),
        history.preemptions,
        history.interruptions,
        _hours(history.lost_gpu, GPU) if history.lost_gpu else 0,
        reason.heading() if reason else "",
        str(reason) if reason else "",
        history.gpus / WHOLE_GPU,
        history.waited_for_nodes / SECOND,
        history.recorded_wait,
        dict(history.nodes),
    )


def _grouped(
    histories: Sequence[WorkHistory], by: Callable[[WorkHistory], K]
) -> dict[K, results.WaitStats]:
    return {key: _waits(group) for key, group in _groups(histories, by).items()}


def _groups(
    histories: Sequence[WorkHistory], by: Callable[[WorkHistory], K]
) -> dict[K, list[WorkHistory]]:
    groups: dict[K, list[WorkHistory]] = {}
    for history in histories:
        groups.setdefault(by(history), []).append(history)
    return {key: groups[key] for key in sorted(groups)}


def _waits(histories: Sequence[WorkHistory]) -> results.WaitStats:
    return _stats(_seconds_waited(histories), sum(each.started is None for each in histories))


def _stats(waits: list[float], never: int) -> results.WaitStats:
    mean = round(sum(waits) / len(waits), 6) if waits else 0.0
    p50, p90, p95, p99, longest = _percentiles(waits, (50, 90, 95, 99, 100))
    return results.WaitStats(len(waits) - never, mean, p50, p90, p95, p99, longest, never)


def _seconds_waited(histories: Sequence[WorkHistory]) -> list[float]:
    return [history.waited / SECOND for history in histories]


def _percentiles(values: list[float], ranks: Sequence[int]) -> list[float]:
    found: list[float] = np.percentile(values or [0.0], ranks).round(6).tolist()
    return found


def _hours(area: int, resource: str) -> float:
    return round(area / (HOUR * _UNITS.get(resource, 1)), 6)


def _share(part: int, whole: int) -> float:
    return round(part / whole, 4) if whole else 0.0


class _Integrals:
    def __init__(self, timeline: Timeline) -> None:
        self._series = timeline.finish()
        self._gauges, self._peak_at = timeline.gauges, timeline.peak_at
        self._lengths = self._series.lengths()

    def utilisation(self) -> Iterator[results.Utilisation]:
        for basis, (used, capacity) in _BASES.items():
            for resource in self._resources(used):
                if self._gauge((capacity, resource)).area:
                    shares = self._shares((used, resource), (capacity, resource))
                    yield results.Utilisation(basis, resource, *shares)

    def idle_quota(self) -> Iterator[results.IdleQuota]:
        for resource in self._resources(Metric.RESERVED):
            idle, reserved = ((metric, resource) for metric in (Metric.IDLE, Metric.RESERVED))
            area = self._gauge(idle).area
            share = _share(area, self._gauge(reserved).area)
            *_, over_time = self._shares(idle, (Metric.QUOTA, resource))
            yield results.IdleQuota(resource, _hours(area, resource), share, over_time)

    def fragmentation(self) -> results.Fragmentation | None:
        if not self._gauge((Metric.PACKED, GPU)).area:
            return None
        return results.Fragmentation(*self._shares((Metric.FRAGMENTED, GPU), (Metric.NODES, GPU)))

    def time_series(self) -> results.TimeSeries:
        waiting, running = (
            tuple(map(_share, self._areas(name), self._lengths)) for name in (WAITING, RUNNING)
        )
        step, end = self._series.step / SECOND, self._series.end / SECOND
        peak = self._gauge(WAITING).peak, self._peak_at / SECOND
        peaks, left = tuple(self._series.peaks), self._series.last
        return results.TimeSeries(step, end, waiting, running, *peak, peaks, left)

    def _resources(self, metric: Metric) -> list[str]:
        """Those that were ever used: devices first, since they are the scarce ones."""
        names = {resource for each, resource in self._gauges if each == metric}
        used = (name for name in names if name != PODS and self._gauge((metric, name)).area)
        return sorted(used, key=lambda name: (name != GPU, "/" not in name, name != CPU, name))

    def _shares(
        self, part: GaugeName, whole: GaugeName
    ) -> tuple[float, float | None, tuple[float, ...]]:
        above, below = self._gauge(part), self._gauge(whole)
        waited = below.contended_area
        contended = _share(above.contended_area, waited) if waited else None
        over_time = tuple(map(_share, self._areas(part), self._areas(whole)))
        return _share(above.area, below.area), contended, over_time

    def _gauge(self, name: GaugeName) -> Gauge:
        return self._gauges.get(name) or Gauge(0)

    def _areas(self, name: GaugeName) -> list[int]:
        return self._series.areas.get(name) or [0] * len(self._lengths)
