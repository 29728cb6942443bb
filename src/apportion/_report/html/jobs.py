"""The report of a simulation of jobs."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from apportion._model.durations import format_duration
from apportion._model.text import counted
from apportion._report import simulation_figures as figures
from apportion._report.html import charts
from apportion._report.html.charts import Chart, Peak
from apportion._report.html.data_table import Column, Detail, HtmlRow, Number, data_table
from apportion._report.html.page import Tile, Tone, render
from apportion._report.simulation_figures import Cell
from apportion._report.simulation_text import nodes_text
from apportion._report.undecided import undecided_entries
from apportion._simulation.results import FinalState, JobResults, RunResult, WaitStats, WorkResult

_MOST_ROWS = 20_000
_MOST_USES = 3
_BINS = (0, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400)
_STATES: dict[FinalState, tuple[str, Tone]] = {
    "finished": ("finished", "good"),
    "timed-out": ("timed out", "warn"),
    "lost": ("lost", "bad"),
    "running": ("still runs", ""),
    "waiting": ("still waits", "warn"),
    "undecided": ("undecided", "warn"),
}
_STARVED: tuple[str, Tone] = ("starved", "bad")
_COLUMNS = (
    Column("Work", "name"),
    Column("Run", filters=True),
    Column("State", "state", filters=True),
    Column("Queue", filters=True, minor=True),
    Column("Priority", "number", minor=True),
    Column("GPUs", "number", minor=True),
    Column("Arrived", "number", minor=True),
    Column("Waited", "number"),
)


def jobs_page(results: JobResults, warnings: Sequence[object], *, everything: bool = False) -> str:
    runs = results.runs
    most = None if everything else _MOST_ROWS // len(runs)
    listed = [(w, run.name if len(runs) > 1 else "") for run in runs for w in run.work[:most]]
    listed.sort(key=lambda each: (-each[0].waited, not each[0].starved))
    end = max(run.time_series.seconds for run in runs)
    percentiles = {
        run.name: run.wait_percentiles if figures.has_waits(run.summary.wait) else ()
        for run in runs
    }
    return render(
        "jobs.html",
        undecided=undecided_entries(results.undecided),
        notes=list(figures.job_notes(results)),
        lead=_lead(runs),
        names=[run.name for run in runs],
        tiles=list(_tiles(runs[0])),
        figures=[(each.label, each.cells) for each in figures.job_figures(runs)],
        over_time=list(_over_time(runs, end)) if end else [],
        has_outages=any(run.settings.outages for run in runs),
        cuts=list(_cuts(runs)),
        percentiles=any(percentiles.values())
        and charts.percentile_chart("Wait by percentile", "work", "Wait", percentiles),
        histogram=_histogram(runs),
        waits_header=figures.WAITS_HEADER,
        waits={noun: _wait_rows(groups) for noun, groups in figures.wait_groups(runs).items()},
        tables=list(figures.wait_tables(runs)),
        work=data_table(("workload", "workloads"), _COLUMNS, (_row(*each) for each in listed)),
        most_rows=most if most and any(len(run.work) > most for run in runs) else 0,
        warnings=[str(warning) for warning in warnings],
    )


def _lead(runs: Sequence[RunResult]) -> str:
    summary, settings = runs[0].summary, runs[0].settings
    words = f"{counted(summary.workloads, 'workload')} over {format_duration(summary.seconds)}"
    words += " of virtual time"
    if settings.copies > 1:
        words += f", each job {settings.copies:,} times"
    if settings.load != 1:
        words += f", arriving {settings.load:,g} times as fast"
    return f"{words}, in {len(runs)} runs." if len(runs) > 1 else f"{words}."


def _tiles(run: RunResult) -> Iterator[Tile]:
    summary, wait = run.summary, run.summary.wait
    yield Tile("Finished", f"{summary.finished:,}", f"of {counted(summary.workloads, 'workload')}")
    if figures.has_waits(wait):
        note = f"median {format_duration(wait.p50)}, p99 {format_duration(wait.p99)}"
        label = "Mean wait, at least" if wait.never_started else "Mean wait"
        yield Tile(label, format_duration(wait.mean), note)
    elif wait.never_started:
        yield Tile("Never started", f"{wait.never_started:,}", "so there is no wait to show", "bad")
    for use in run.utilisation[:1]:
        busy = use.while_waiting
        note = "" if busy is None else f"{figures.percent(busy)} while work waits"
        yield Tile(figures.use_label(use.of, use.resource), figures.percent(use.mean), note)
    lost = f"{figures.amount(summary.lost_gpu_hours)} GPU-hours lost" * bool(summary.lost_gpu_hours)
    yield Tile("Preemptions", f"{summary.preemptions:,}", lost, "warn" if lost else "")
    note = f"can never start, or waited over {format_duration(run.settings.patience)}"
    yield Tile("Starved", f"{summary.starved:,}", note, "bad" if summary.starved else "")


def _cuts(runs: Sequence[RunResult]) -> Iterator[str]:
    """A sentence for each run whose lines stop before it does."""
    for run in runs:
        series = run.time_series
        if run.summary.seconds > series.seconds:
            whose = f"The lines of {run.name}" if len(runs) > 1 else "The charts"
            stop, end = map(format_duration, (series.seconds, run.summary.seconds))
            left = series.left_waiting
            waits = f"{left:,} still wait{'s' * (left == 1)}" if left else "none waits"
            yield f"{whose} stop at {stop} of {end}: by then all work has arrived, and {waits}."


def _over_time(runs: Sequence[RunResult], end: float) -> Iterator[Chart]:
    x = charts.time_axis("Time since the first arrival", end)
    x = x._replace(top=end / x.size)
    outages = sorted({(o.start, o.end or end) for run in runs for o in run.settings.outages})
    step = min(run.time_series.step for run in runs)
    spans = " or ".join(map(format_duration, sorted({run.time_series.step for run in runs})))
    means = f"The mean of each {spans}."

    def drawn(title: str, note: str, share: str, values: Sequence[Sequence[float]]) -> Chart:
        """A line for each run. `share` titles the y axis; without it the values are counts."""
        series = {
            run.name: charts.steps(each, run.time_series.step, run.time_series.seconds)
            for run, each in zip(runs, values, strict=True)
        }
        top = charts.highest(series)
        if share:
            axis = charts.share_axis(share, 1 if top > 0.5 else top)
        else:
            axis = charts.count_axis("Workloads", top)
        return charts.chart(title, note, x, axis, series, step, outages)

    uses = []
    for (basis, resource), found in figures.main_uses(runs).items():
        share = "Share of quota" if basis == "quota" else "Share of capacity"
        values = [use.over_time if use else () for use in found]
        uses.append(drawn(figures.use_label(basis, resource), means, share, values))
    yield from uses[:1]
    note = f"The most that waited at once in each {spans}."
    queue = drawn("Queue length", note, "", [run.time_series.waiting_peaks for run in runs])
    yield queue._replace(peaks=list(_peaks(runs, queue)))
    yield from uses[1:_MOST_USES]
    if any(each.hours for run in runs for each in run.idle_quota[:1]):
        resource = next(run.idle_quota[0].resource for run in runs if run.idle_quota)
        idle = [{each.resource: each.over_time for each in run.idle_quota} for run in runs]
        title = f"{figures.noun(resource)} quota reserved but idle"
        note = f"For work that has no cluster or no nodes. {means}"
        yield drawn(title, note, "Share of quota", [each.get(resource, ()) for each in idle])
    if any(run.fragmentation for run in runs):
        fragmented = [run.fragmentation.over_time if run.fragmentation else () for run in runs]
        note = f"Free, but of no use to a typical GPU pod. {means}"
        yield drawn("GPU fragmentation", note, "Share of GPUs", fragmented)


def _peaks(runs: Sequence[RunResult], queue: Chart) -> Iterator[Peak]:
    for line, run in enumerate(runs):
        most, at = run.time_series.most_waiting, run.time_series.most_waiting_at
        if most and at < run.time_series.seconds:
            words = f"Peak of {most:,} at {format_duration(at)}"
            yield Peak(line, words, queue.x.share(at), queue.y.share(most))


def _histogram(runs: Sequence[RunResult]) -> list[tuple[str, list[Cell]]]:
    """For each range of waits, how many workloads of each run fall in it."""
    edges = list(map(format_duration, _BINS))
    ranges = [f"{low} to {high}" for low, high in pairwise(edges)]
    labels = ["no wait", *ranges, f"over {edges[-1]}"]
    never = len(labels)
    counts = [
        Counter(never if w.started is None else bisect_left(_BINS, w.waited) for w in run.work)
        for run in runs
    ]
    found = {at for each in counts for at in each}
    between = found - {0, never}
    shown = found | set(range(min(between), max(between))) if between else found
    widest = max(max(each.values()) / each.total() for each in counts)
    rows = []
    for at in sorted(shown):
        cells = [Cell(f"{n[at]:,}", round(n[at] / n.total() / widest * 100, 1)) for n in counts]
        rows.append((labels[at] if at < never else "never started", cells))
    return rows


def _wait_rows(runs: list[dict[str, WaitStats]]) -> list[tuple[str, list[tuple[int, list[str]]]]]:
    """For each group, its figures in each run that has it."""
    return [
        (name, [(at, figures.waits_row(run[name])) for at, run in enumerate(runs) if name in run])
        for name in dict.fromkeys(name for run in runs for name in run)
    ]


def _row(work: WorkResult, run: str) -> HtmlRow:
    state, tone = _STARVED if work.starved else _STATES[work.state]
    arrived = Number(format_duration(work.arrived), work.arrived)
    # The wait of work that still waits has not ended.
    wait = ">=" * (work.state == "waiting") + format_duration(work.waited)
    waited = Number(wait if work.waited or work.started is not None else "never ran", work.waited)
    priority = Number(str(work.priority), work.priority)
    gpus = Number(figures.amount(work.gpus) if work.gpus else "", work.gpus)
    cells = (work.key, run, state, work.queue, priority, gpus, arrived, waited)
    return HtmlRow(cells, list(_details(work)), tone)


def _details(work: WorkResult) -> Iterator[Detail]:
    if work.message:
        yield "Why it waits", f"{work.cause}: {work.message}"
    started = "never" if work.started is None else f"at {format_duration(work.started)}"
    yield "First started", started
    if work.nodes:
        yield "Nodes", nodes_text(work.nodes)
    if work.waited_for_nodes:
        yield "Waited for nodes, once admitted", format_duration(work.waited_for_nodes)
    if work.recorded_wait is not None:
        yield "Recorded wait", format_duration(work.recorded_wait)
    if work.ended is not None:
        how = ", on reaching its maximum run time" * (work.state == "timed-out")
        how += ", since nothing would create it again" * (work.state == "lost")
        yield "Ended", f"at {format_duration(work.ended)}{how}"
    if work.preemptions:
        yield "Preempted", counted(work.preemptions, "time")
    if work.interruptions:
        yield "Stopped by outages", counted(work.interruptions, "time")
    if work.lost_gpu_hours:
        yield "GPU-hours lost", figures.amount(work.lost_gpu_hours)
