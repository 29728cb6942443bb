"""A simulation's figures, labelled and formatted for both the terminal and HTML."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from apportion._model.durations import format_duration
from apportion._model.quantities import CPU, GPU, MEMORY
from apportion._model.text import counted
from apportion._simulation.intervals import Interval
from apportion._simulation.results import Basis, JobResults, RunResult, Utilisation, WaitStats

T = TypeVar("T")
Better = Literal["lower", "higher"] | None
WAITS_HEADER = ("started", "never", "mean", "p50", "p95", "p99", "max")
_WITH_INTERVALS = ("mean", "p50", "p95")
_NOUNS = {GPU: "GPU", CPU: "CPU"}
_HOURS = {GPU: "GPU-hours", CPU: "core-hours", MEMORY: "GiB-hours"}


class Cell(NamedTuple):
    """One run's value in a row that compares runs."""

    text: str
    bar: float  # percent of the row's largest
    best: bool = False


class WaitTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    first_number: int  # the column


class Figure(NamedTuple):
    """One measure, with its value in each run."""

    label: str
    values: Sequence[float | None]
    show: Callable[[float], str]
    better: Better = None

    @property
    def texts(self) -> list[str]:
        return ["-" if value is None else self.show(value) for value in self.values]

    @property
    def cells(self) -> list[Cell]:
        """A cell for each run. Where they differ, each has a bar and the best is marked."""
        known = [value for value in self.values if value is not None]
        texts, largest = self.texts, max(known, default=0)
        if len(set(map(self.show, known))) < 2:
            return [Cell(text, 0) for text in texts]
        best = None
        if self.better:
            best = self.show(min(known) if self.better == "lower" else largest)
        return [
            Cell(text, round((value or 0) / largest * 100, 1), text == best)
            for value, text in zip(self.values, texts, strict=True)
        ]


def percent(share: float) -> str:
    return f"{share:.1%}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def noun(resource: str) -> str:
    return _NOUNS.get(resource, resource)


def use_label(basis: Basis, resource: str) -> str:
    name = noun(resource)
    return f"{name} quota reserved" if basis == "quota" else f"{name} in use on {basis}"


def main_uses(runs: Sequence[RunResult]) -> dict[tuple[Basis, str], list[Utilisation | None]]:
    """Each run's utilisation of the first two resources, and of the first one's quota."""
    found: dict[tuple[Basis, str], list[Utilisation | None]] = {}
    for index, run in enumerate(runs):
        for use in run.utilisation:
            found.setdefault((use.of, use.resource), [None] * len(runs))[index] = use
    main = list(dict.fromkeys(resource for _, resource in found))
    return {
        (basis, resource): each
        for (basis, resource), each in found.items()
        if resource in main[: 1 if basis == "quota" else 2]
    }


def wait_groups(runs: Sequence[RunResult]) -> dict[str, list[dict[str, WaitStats]]]:
    """Each run's waits by ClusterQueue, by LocalQueue if that says more, and by priority."""
    groups = {"queue": [_named(run.waits_by_queue) for run in runs]}
    if any(len(run.waits_by_local_queue) > len(run.waits_by_queue) for run in runs):
        groups["local queue"] = [_named(run.waits_by_local_queue) for run in runs]
    groups["priority"] = [{str(rank): w for rank, w in r.waits_by_priority.items()} for r in runs]
    return groups


def wait_tables(runs: Sequence[RunResult]) -> Iterator[WaitTable]:
    """The recorded waits beside the simulated ones, and the intervals over seeds, where known."""
    if recorded := runs[0].recorded_waits:
        rows = [
            (name, which, *waits_row(waits)[2:])
            for name, each in _with_overall(recorded.overall, recorded.by_queue).items()
            for which, waits in (("recorded", each.recorded), ("simulated", each.simulated))
        ]
        title = f"Recorded and simulated waits of {counted(recorded.overall.recorded.count, 'job')}"
        yield WaitTable(title, ("queue", "waits", *WAITS_HEADER[2:]), rows, 2)
    for run in runs:
        if found := run.intervals:
            rows = [
                (name, *(interval(each[figure]) for figure in _WITH_INTERVALS))
                for name, each in _with_overall(found.overall, found.by_queue).items()
            ]
            title = f"Waits over {found.seeds} seeds, with 95% intervals"
            title += f", in {run.name}" * (len(runs) > 1)
            yield WaitTable(title, ("queue", *_WITH_INTERVALS), rows, 1)


def interval(found: Interval) -> str:
    return f"{format_duration(found.mean)} ± {format_duration(found.high - found.mean)}"


def _with_overall(overall: T, by_queue: Mapping[str, T]) -> dict[str, T]:
    return {"(all)": overall} | (_named(by_queue) if len(by_queue) > 1 else {})


def _named(by_queue: Mapping[str, T]) -> dict[str, T]:
    return {name or "(no queue)": each for name, each in by_queue.items()}


def has_waits(waits: WaitStats) -> bool:
    """False if nothing started and no time passed: a wait of 0 s would then be untrue."""
    return bool(waits.count or waits.max)


def nothing_waited(results: JobResults) -> bool:
    waited = (run.time_series.most_waiting or run.summary.waiting for run in results.runs)
    return not (results.undecided or any(waited))


def job_notes(results: JobResults) -> Iterator[str]:
    if results.undecided:
        yield "These figures count undecided work by a best guess."
    if nothing_waited(results):
        yield "Nothing waited. To find the fleet's limit, raise --load or --copies."
    if any(run.settings.seeds > 1 and not run.settings.is_random for run in results.runs):
        yield "Every seed gives the same run. For intervals, add --jitter or --copies."


def waits_row(waits: WaitStats) -> list[str]:
    times = (waits.mean, waits.p50, waits.p95, waits.p99, waits.max)
    shown = [f"{'>=' * bool(waits.never_started)}{format_duration(each)}" for each in times]
    counts = [f"{waits.count:,}", f"{waits.never_started:,}"]
    return counts + (shown if has_waits(waits) else ["-"] * len(shown))


def job_figures(runs: Sequence[RunResult]) -> Iterator[Figure]:
    """The rows of the summary. Minor ones are left out if they are zero in every run."""
    summaries = [run.summary for run in runs]
    never = [each.wait.never_started for each in summaries]

    def count(label: str, field: str, better: Better = None) -> Figure:
        return Figure(label, [getattr(each, field) for each in summaries], amount, better)

    def wait(label: str, field: str) -> Figure:
        waits = (each.wait for each in summaries)
        values = [getattr(w, field) if has_waits(w) else None for w in waits]
        # The wait of work that never starts depends on when its run ends.
        label += ", at least" * (any(never) and any(value is not None for value in values))
        return Figure(label, values, format_duration, "lower" if len(set(never)) == 1 else None)

    yield count("Workloads", "workloads")
    yield count("Finished", "finished", "higher")
    yield from _any(
        count("Stopped at their maximum run time", "timed_out", "lower"),
        count("Pods lost for good", "lost", "lower"),
        count("Running at the end", "running"),
        count("Waiting at the end", "waiting", "lower"),
        Figure("Never started", never, amount, "lower"),
    )
    yield count("Starved", "starved", "lower")
    yield Figure("Time simulated", [each.seconds for each in summaries], format_duration)
    yield from (wait("Mean wait", "mean"), wait("Median wait", "p50"), wait("p99 wait", "p99"))
    for_nodes = [each.wait_for_nodes.mean for each in summaries]
    yield from _any(Figure("Mean wait for nodes, once admitted", for_nodes, format_duration))
    peaks = [max(run.time_series.most_waiting, run.summary.waiting) for run in runs]
    yield Figure("Most waiting at once", peaks, amount, "lower")
    yield from _use_figures(runs)
    yield count("Preemptions", "preemptions", "lower")
    yield from _any(
        count("Stopped by outages", "interruptions", "lower"),
        count("GPU-hours lost", "lost_gpu_hours", "lower"),
        count("Core-hours lost", "lost_cpu_hours", "lower"),
    )


def _use_figures(runs: Sequence[RunResult]) -> Iterator[Figure]:
    found = main_uses(runs)
    for index, ((basis, resource), each) in enumerate(found.items()):
        # More reserved quota is not better: work that cannot run reserves it too.
        better: Better = None if basis == "quota" else "higher"
        means = [use.mean if use else None for use in each]
        yield Figure(use_label(basis, resource), means, percent, better)
        if index == 0:
            how = "quota reserved" if basis == "quota" else "in use"
            label = f"{noun(resource)} {how} while work waits"
            busy = [use.while_waiting if use else None for use in each]
            yield from _any(Figure(label, busy, percent, better))
    for _, resource in list(found)[:1]:
        idle = [next((i for i in run.idle_quota if i.resource == resource), None) for run in runs]
        if any(idle):
            unit = _HOURS.get(resource, f"{resource}-hours")
            hours = [each.hours if each else None for each in idle]
            yield Figure(f"Quota reserved but idle, in {unit}", hours, amount, "lower")
    fragmented = [run.fragmentation.mean if run.fragmentation else None for run in runs]
    if any(run.fragmentation for run in runs):
        yield Figure("GPU fragmentation", fragmented, percent, "lower")


def _any(*figures: Figure) -> Iterator[Figure]:
    """The figures that are not zero in every run."""
    return (figure for figure in figures if any(figure.values))
