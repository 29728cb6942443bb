"""Gauges that change at instants, and their integrals over time, kept in constant memory."""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from msgspec import Struct

GaugeName = tuple[str, str]  # a metric, and a resource

_MOST_BUCKETS = 400  # a series has at least half as many
_FIRST_STEP = 1000  # ticks
# A series stops where the queue drained, if the whole run is more than this many times as long.
_TAIL_RATIO = 4


class Gauge:
    __slots__ = ("area", "contended_area", "cumulative", "peak", "since", "value")

    def __init__(self, boundaries: int) -> None:
        self.value = self.peak = self.since = 0
        self.area = 0  # value x ticks, up to `since`
        self.contended_area = 0  # the part of it while work waited, until the queue drained
        self.cumulative = [0] * boundaries  # the area at the start of each bucket

    def area_at(self, now: int) -> int:
        return self.area + self.value * (now - self.since)


class BucketedSeries(Struct, frozen=True):
    step: int  # the length of a bucket; the last may be shorter
    end: int
    areas: Mapping[GaugeName, list[int]]  # of each gauge, within each bucket
    peaks: list[int]  # of the watched gauge, within each bucket
    last: int  # the watched gauge at the end

    def lengths(self) -> list[int]:
        return [min(self.step, self.end - start) for start in range(0, self.end, self.step)]


class Timeline:
    """When the buckets run out, each two are merged into one."""

    def __init__(self, watched: GaugeName = ("", "")) -> None:
        """For the `watched` gauge, it also keeps each bucket's peak, which a mean would hide."""
        self.now = 0
        self.peak_at = 0  # when the watched gauge first reached its peak
        self._watched, self._highest = watched, 0
        self._peaks: list[int] = []
        self.gauges: dict[GaugeName, Gauge] = {}
        self._step = _FIRST_STEP
        self._boundaries = 1
        self._is_contended = False
        self._until_drained: BucketedSeries | None = None

    def advance(self, now: int) -> None:
        while now >= self._step * _MOST_BUCKETS:
            self._step *= 2
            self._boundaries = (self._boundaries + 1) // 2
            self._peaks = [max(self._peaks[at : at + 2]) for at in range(0, len(self._peaks), 2)]
            for gauge in self.gauges.values():
                gauge.cumulative = gauge.cumulative[::2]
        if now > self.now:
            self._watch(now)
        if now >= self._boundaries * self._step:
            times = range(self._boundaries * self._step, now + 1, self._step)
            self._boundaries += len(times)
            for gauge in self.gauges.values():
                gauge.cumulative += map(gauge.area_at, times)
        self.now = now

    def add(self, name: GaugeName, change: int) -> None:
        gauge = self.gauges.get(name)
        if gauge is None:
            gauge = self.gauges[name] = Gauge(self._boundaries)
        if gauge.since < self.now:
            self._integrate((gauge,))
        gauge.value += change

    def value(self, name: GaugeName) -> int:
        return self.gauges[name].value if name in self.gauges else 0

    def peak(self, name: GaugeName) -> int:
        return self.gauges[name].peak if name in self.gauges else 0

    def set_contended(self, contended: bool) -> None:
        """Say whether any work is waiting."""
        contended = contended and self._until_drained is None
        if contended != self._is_contended:
            self._integrate(self.gauges.values())
            self._is_contended = contended

    def mark_drained(self) -> None:
        """Nothing more arrives and little waits. The rest may take far longer than all before."""
        self._until_drained = self._until_drained or self._series()
        self.set_contended(False)

    def finish(self) -> BucketedSeries:
        self._integrate(self.gauges.values())
        early = self._until_drained
        return early if early and 0 < early.end * _TAIL_RATIO < self.now else self._series()

    def _watch(self, until: int) -> None:
        value, peaks = self.value(self._watched), self._peaks
        if value > self._highest:
            self._highest, self.peak_at = value, self.now
        if self.now < len(peaks) * self._step and value > peaks[-1]:
            peaks[-1] = value
        if until > len(peaks) * self._step:
            peaks += [value] * (-(-until // self._step) - len(peaks))

    def _integrate(self, gauges: Iterable[Gauge]) -> None:
        """Update the areas. A value counts towards the peak only if it outlasted its instant."""
        for gauge in gauges:
            if gained := gauge.value * (self.now - gauge.since):
                gauge.area += gained
                gauge.contended_area += gained * self._is_contended
                gauge.peak = max(gauge.peak, gauge.value)
            gauge.since = self.now

    def _series(self) -> BucketedSeries:
        buckets = -(-self.now // self._step)
        areas = {
            name: [b - a for a, b in pairwise([*each.cumulative, each.area_at(self.now)])][:buckets]
            for name, each in self.gauges.items()
        }
        last = self.value(self._watched)
        return BucketedSeries(self._step, self.now, areas, self._peaks.copy(), last)
