"""The report of `size`."""

from collections.abc import Iterator

from apportion._model.durations import format_duration
from apportion._report import sizing
from apportion._report.html import charts
from apportion._report.html.charts import Chart, Peak
from apportion._report.html.page import Tile, render
from apportion._report.undecided import undecided_entries
from apportion._simulation.sizing.results import SizeResult

_MOST_OVER_TARGET = 20  # times; a longer wait would flatten the part of the curve that matters


def size_page(result: SizeResult) -> str:
    has_curve = len(result.curve) > 1
    return render(
        "sizing.html",
        undecided=undecided_entries(result.undecided),
        notes=list(sizing.notes(result)),
        lead=sizing.headline(result),
        tiles=list(_tiles(result)),
        curves=[_curve(result, target) for target in result.targets] if has_curve else [],
        tables=list(sizing.tables(result, everything=True)),
        late_title=sizing.late_title(result),
        late=list(map(sizing.late_text, result.prevented_by)),
        more_late=result.late - len(result.prevented_by),
        warnings=result.warnings,
    )


def _tiles(result: SizeResult) -> Iterator[Tile]:
    if result.replicas:
        yield Tile("Replicas", f"{result.replicas:,}")
    elif result.met:
        yield Tile("Cost", sizing.cost_text(result.cost), sizing.purchase_text(result.answer))
    for target, wait in result.answer.waits.items():
        today = f"today {format_duration(result.today.waits[target])}" if result.today else ""
        yield Tile(target, format_duration(wait), today, "good" if result.met else "bad")
    if loaded := result.at_more_load:
        label = f"At {result.more_load - 1:.0%} more load"
        yield Tile(label, "holds" if loaded.met else "misses", "", "good" if loaded.met else "warn")


def _curve(result: SizeResult, target: str) -> Chart:
    limit, end = result.targets[target], result.curve[-1].cost
    series = {
        "simulated": [(each.cost, each.waits[target]) for each in result.curve],
        "target": [(0, limit), (end, limit)],
    }
    highest = charts.highest(series)
    x = (
        charts.count_axis("Replicas", end)
        if result.sized == "replicas"
        else charts.plain_axis("Cost", end)
    )
    y = charts.time_axis("Wait", min(highest, limit * _MOST_OVER_TARGET))
    note = "Longer waits are drawn at the top." if highest > y.top * y.size else ""
    chart = charts.chart(f"{x.title} against wait: {target}", note, x, y, series, end / 100)
    answer = result.answer
    mark = Peak(
        0, sizing.purchase_text(answer), x.share(answer.cost), y.share(answer.waits[target])
    )
    return chart._replace(peaks=[mark] * result.met)
