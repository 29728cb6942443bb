"""Levels that change in steps, and their means over time, in constant memory."""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from msgspec import Struct

Name = tuple[str, str]  # of a level: its meter, and a resource

_POINTS = 400  # the most that a chart gets; it has at least half as many
_FIRST_STEP = 1000  # ticks
_CLOSE_UP = 4  # how many times as long as the action a run must be for its quiet end to be cut


class Level:
    __slots__ = ("area", "busy_area", "marks", "peak", "since", "value")

    def __init__(self, marks: int) -> None:
        self.value = self.peak = self.since = 0
        self.area = 0  # value x ticks, up to `since`
        self.busy_area = 0  # the part of it while work waited, up to the calm
        self.marks = [0] * marks  # the area at each step

    def area_at(self, now: int) -> int:
        return self.area + self.value * (now - self.since)


class Chart(Struct, frozen=True):
    step: int
    end: int
    areas: Mapping[Name, list[int]]  # of each level, within each step

    def lengths(self) -> list[int]:
        return [min(self.step, self.end - start) for start in range(0, self.end, self.step)]


class Timeline:
    """When the steps run out, each two become one."""

    def __init__(self) -> None:
        self.now = 0
        self.levels: dict[Name, Level] = {}
        self._step = _FIRST_STEP
        self._marks = 1
        self._is_busy = False
        self._close_up: Chart | None = None

    def advance(self, now: int) -> None:
        while now >= self._step * _POINTS:
            self._step *= 2
            self._marks = (self._marks + 1) // 2
            for level in self.levels.values():
                level.marks = level.marks[::2]
        if now >= self._marks * self._step:
            times = range(self._marks * self._step, now + 1, self._step)
            self._marks += len(times)
            for level in self.levels.values():
                level.marks += map(level.area_at, times)
        self.now = now

    def add(self, name: Name, change: int) -> None:
        level = self.levels.get(name)
        if level is None:
            level = self.levels[name] = Level(self._marks)
        if level.since < self.now:
            self._bring_up((level,))
        level.value += change

    def value(self, name: Name) -> int:
        return self.levels[name].value if name in self.levels else 0

    def peak(self, name: Name) -> int:
        return self.levels[name].peak if name in self.levels else 0

    def set_busy(self, busy: bool) -> None:
        busy = busy and self._close_up is None
        if busy != self._is_busy:
            self._bring_up(self.levels.values())
            self._is_busy = busy

    def note_calm(self) -> None:
        """The rush is over. What is left may take far longer than all that came before."""
        self._close_up = self._close_up or self._chart()
        self.set_busy(False)

    def finish(self) -> Chart:
        self._bring_up(self.levels.values())
        close_up = self._close_up
        return close_up if close_up and 0 < close_up.end * _CLOSE_UP < self.now else self._chart()

    def _bring_up(self, levels: Iterable[Level]) -> None:
        """A value counts towards the peak only if it lasted, not while one instant played out."""
        for level in levels:
            if gained := level.value * (self.now - level.since):
                level.area += gained
                level.busy_area += gained * self._is_busy
                level.peak = max(level.peak, level.value)
            level.since = self.now

    def _chart(self) -> Chart:
        steps = -(-self.now // self._step)
        areas = {
            name: [b - a for a, b in pairwise([*level.marks, level.area_at(self.now)])][:steps]
            for name, level in self.levels.items()
        }
        return Chart(self._step, self.now, areas)
