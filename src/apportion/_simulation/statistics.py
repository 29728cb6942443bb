"""From a run that has been played to its results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import CPU, GPU, MEMORY, PODS
from apportion._model.reasons import Reason
from apportion._simulation import results
from apportion._simulation.clock import HOUR, SECOND, ticks
from apportion._simulation.history import Life
from apportion._simulation.metrics import RUNNING, WAITING, Meter
from apportion._simulation.settings import Settings
from apportion._simulation.simulator import Run
from apportion._simulation.timeline import Level, Name, Timeline

K = TypeVar("K", str, int)
_BASES: dict[results.Basis, tuple[Meter, Meter]] = {
    "nodes": (Meter.PACKED, Meter.NODES),
    "clusters": (Meter.PLACED, Meter.CLUSTERS),
    "quota": (Meter.RESERVED, Meter.QUOTA),
}
_UNITS = {CPU: 1000, GPU: WHOLE_GPU, MEMORY: 1 << 30}


def measure(name: str, run: Run, settings: Settings) -> results.RunResult:
    lives, patience = run.lives, ticks(settings.patience)
    # Work that waits when nothing more can happen would wait for ever.
    work = [_work(life, run.reasons, patience, for_ever=run.is_at_rest) for life in lives]
    work.sort(key=lambda each: (not each.starved, -each.waited, each.key))
    timed = [life for life in lives if not life.was_under_way]
    series = _Series(run.meters.timeline)
    by_priority = _grouped(timed, lambda life: life.priority)
    return results.RunResult(
        name=name,
        settings=settings,
        summary=_summary(lives, work, _waits(timed), run.now),
        waits_by_queue=_grouped(timed, lambda life: life.queue),
        waits_by_priority=dict(reversed(by_priority.items())),
        wait_percentiles=tuple(_percentiles(_seconds_waited(timed), range(101))),
        utilisation=tuple(series.utilisation()),
        idle_quota=tuple(series.idle_quota()),
        fragmentation=series.fragmentation(),
        course=series.course(),
        work=work,
    )


def _summary(
    lives: Sequence[Life], work: Sequence[results.WorkResult], wait: results.Waits, end: int
) -> results.Summary:
    states = [each.state for each in work]
    return results.Summary(
        workloads=len(lives),
        finished=states.count("finished"),
        timed_out=states.count("timed-out"),
        running=states.count("running"),
        waiting=states.count("waiting"),
        starved=sum(each.starved for each in work),
        preemptions=sum(life.preemptions for life in lives),
        interruptions=sum(life.interruptions for life in lives),
        lost_gpu_hours=_hours(sum(life.lost_gpu for life in lives), GPU),
        lost_cpu_hours=_hours(sum(life.lost_cpu for life in lives), CPU),
        seconds=end / SECOND,
        wait=wait,
    )


def _work(
    life: Life, reasons: Mapping[str, Reason], patience: int, *, for_ever: bool
) -> results.WorkResult:
    state: results.State = "running" if life.running else "waiting"
    if life.ended is not None:
        state = "timed-out" if life.timed_out else "finished"
    reason = reasons.get(life.key)
    return results.WorkResult(
        life.key,
        state,
        life.queue,
        life.priority,
        life.arrived / SECOND,
        None if life.started is None else life.started / SECOND,
        None if life.ended is None else life.ended / SECOND,
        life.waited / SECOND,
        life.waited > patience or (for_ever and state == "waiting"),
        life.preemptions,
        life.interruptions,
        _hours(life.lost_gpu, GPU) if life.lost_gpu else 0,
        reason.heading() if reason else "",
        str(reason) if reason else "",
    )


def _grouped(lives: Sequence[Life], by: Callable[[Life], K]) -> dict[K, results.Waits]:
    groups: dict[K, list[Life]] = {}
    for life in lives:
        groups.setdefault(by(life), []).append(life)
    return {key: _waits(groups[key]) for key in sorted(groups)}


def _waits(lives: Sequence[Life]) -> results.Waits:
    waits = _seconds_waited(lives)
    mean = round(sum(waits) / len(waits), 6) if waits else 0.0
    p50, p99, longest = _percentiles(waits, (50, 99, 100))
    return results.Waits(len(waits), mean, p50, p99, longest, len(lives) - len(waits))


def _seconds_waited(lives: Sequence[Life]) -> list[float]:
    return [life.waited / SECOND for life in lives if life.started is not None]


def _percentiles(values: list[float], ranks: Sequence[int]) -> list[float]:
    found: list[float] = np.percentile(values or [0.0], ranks).round(6).tolist()
    return found


def _hours(area: int, resource: str) -> float:
    return round(area / (HOUR * _UNITS.get(resource, 1)), 6)


def _share(part: int, whole: int) -> float:
    return round(part / whole, 4) if whole else 0.0


class _Series:
    def __init__(self, timeline: Timeline) -> None:
        self._chart = timeline.finish()
        self._levels = timeline.levels
        self._lengths = self._chart.lengths()

    def utilisation(self) -> Iterator[results.Use]:
        for basis, (used, there) in _BASES.items():
            for resource in self._resources(used):
                if self._level((there, resource)).area:
                    shares = self._shares((used, resource), (there, resource))
                    yield results.Use(basis, resource, *shares)

    def idle_quota(self) -> Iterator[results.IdleQuota]:
        for resource in self._resources(Meter.RESERVED):
            idle, reserved = ((meter, resource) for meter in (Meter.IDLE, Meter.RESERVED))
            area = self._level(idle).area
            share = _share(area, self._level(reserved).area)
            *_, over_time = self._shares(idle, (Meter.QUOTA, resource))
            yield results.IdleQuota(resource, _hours(area, resource), share, over_time)

    def fragmentation(self) -> results.Fragmentation | None:
        if not self._level((Meter.PACKED, GPU)).area:
            return None
        return results.Fragmentation(*self._shares((Meter.FRAGMENTED, GPU), (Meter.NODES, GPU)))

    def course(self) -> results.Course:
        waiting, running = (
            tuple(map(_share, self._areas(name), self._lengths)) for name in (WAITING, RUNNING)
        )
        step, end = self._chart.step / SECOND, self._chart.end / SECOND
        return results.Course(step, end, waiting, running, self._level(WAITING).peak)

    def _resources(self, meter: Meter) -> list[str]:
        """Those that were ever used: devices first, since they are the scarce ones."""
        names = {resource for each, resource in self._levels if each == meter}
        used = (name for name in names if name != PODS and self._level((meter, name)).area)
        return sorted(used, key=lambda name: (name != GPU, "/" not in name, name != CPU, name))

    def _shares(self, part: Name, whole: Name) -> tuple[float, float | None, tuple[float, ...]]:
        above, below = self._level(part), self._level(whole)
        busy = _share(above.busy_area, below.busy_area) if below.busy_area else None
        over_time = tuple(map(_share, self._areas(part), self._areas(whole)))
        return _share(above.area, below.area), busy, over_time

    def _level(self, name: Name) -> Level:
        return self._levels.get(name) or Level(0)

    def _areas(self, name: Name) -> list[int]:
        return self._chart.areas.get(name) or [0] * len(self._lengths)
