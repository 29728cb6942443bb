"""The geometry of line charts. Labels are HTML, not SVG, so that they keep their size."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

Point = tuple[float, float]
Series = Mapping[str, Sequence[Point]]  # a line for each run, by its name
SIZE = 1000  # of the square that lines are drawn in, which is then stretched
_TIME_UNITS = {86_400: ("d", "days"), 3600: ("h", "hours"), 60: ("min", "minutes")}
_MOST_INTERVALS = 5


class Axis(NamedTuple):
    title: str
    unit: str  # follows a value that is read off the chart
    size: float  # of the unit, in the data's own terms
    top: float  # in units
    step: float

    @property
    def ticks(self) -> list[tuple[str, float]]:
        """Each label, and how far along it is, in percent."""
        values = (index * self.step for index in range(floor(self.top / self.step + 1e-9) + 1))
        return [(f"{round(v, 9):,.10g}", round(v / self.top * 100, 2)) for v in values]

    def share(self, value: float) -> float:
        """How far along the axis a value is, from 0 to 1."""
        return min(value / self.size / self.top, 1)


class Peak(NamedTuple):
    """The highest point of one line."""

    line: int
    words: str
    x: float  # from 0 to 1, as is `y`
    y: float


class Chart(NamedTuple):
    title: str
    note: str
    x: Axis
    y: Axis
    lines: dict[str, str]  # each run's points, as an SVG polyline takes them
    bands: list[Point]  # shaded spans of x: where each starts and its width, in percent
    step: float  # how far an arrow key moves along x, from 0 to 1
    peaks: Sequence[Peak] = ()


def plain_axis(title: str, most: float, unit: str = "", size: float = 1) -> Axis:
    """An axis from 0 to at least `most`, in steps of 1, 2 or 5 times a power of ten."""
    most = most / size or 1
    power = 10.0 ** floor(log10(most / _MOST_INTERVALS))
    step = next(n * power for n in (1, 2, 5, 10) if most <= n * power * _MOST_INTERVALS)
    return Axis(title, unit, size, ceil(most / step - 1e-9) * step, step)


def count_axis(title: str, most: float) -> Axis:
    axis = plain_axis(title, most)
    return axis if axis.step >= 1 else axis._replace(top=max(ceil(most), 1), step=1)


def share_axis(title: str, most: float = 1) -> Axis:
    return plain_axis(f"{title} (%)", most or 1, "%", 0.01)


def time_axis(title: str, most: float) -> Axis:
    size = next((seconds for seconds in _TIME_UNITS if most >= seconds * 3), 1)
    short, long = _TIME_UNITS.get(size, ("s", "seconds"))
    return plain_axis(f"{title} ({long})", most, f" {short}", size)


def steps(values: Iterable[float], step: float, end: float) -> list[Point]:
    """The points of a step line, where each value lasts for `step`."""
    points: list[Point] = []
    for index, value in enumerate(values):
        if points and points[-1][1] == value:
            points.pop()
        else:
            points.append((index * step, value))
        points.append((min((index + 1) * step, end), value))
    return points


def highest(series: Series) -> float:
    return max((y for points in series.values() for _, y in points), default=0)


def chart(
    title: str,
    note: str,
    x: Axis,
    y: Axis,
    series: Series,
    step: float,
    bands: Iterable[Point] = (),
) -> Chart:
    def drawn(points: Sequence[Point]) -> str:
        places = ((x.share(a) * SIZE, (1 - y.share(b)) * SIZE) for a, b in points)
        return " ".join(f"{round(a, 3):g},{round(b, 3):g}" for a, b in places)

    lines = {name: drawn(points) for name, points in series.items()}
    spans = [(x.share(start) * 100, x.share(end) * 100) for start, end in bands]
    shaded = [(round(a, 2), round(b - a, 2)) for a, b in spans]
    return Chart(title, note, x, y, lines, shaded, x.share(step))


def percentile_chart(title: str, of: str, what: str, runs: Mapping[str, Sequence[float]]) -> Chart:
    """Times by percentile, up to the 99th: the maximum would flatten the rest."""
    series = {name: list(enumerate(values[:100])) for name, values in runs.items()}
    x = Axis(f"Percentile of {of} (%)", "%", 1, 100, 25)
    y = time_axis(what, highest(series))
    return chart(title, "Up to the 99th percentile.", x, y, series, 1)
