"""The result of `apportion simulate`, as JSON or for a terminal."""

from collections.abc import Mapping, Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from apportion._model.durations import format_duration
from apportion._report import simulation_figures as figures
from apportion._report.document import Json
from apportion._report.terminal import Page, with_count
from apportion._report.undecided import undecided_entries, write_undecided
from apportion._simulation.results import JobResults, RunResult, WaitStats, WorkResult

VERSION = 1
_LISTED = 100  # workloads of each run in JSON, unless all are asked for
_GROUPS, _STARVED = 12, 5


def jobs_document(results: JobResults, warnings: Sequence[object], *, everything: bool) -> Json:
    runs = [run if everything else replace(run, work=run.work[:_LISTED]) for run in results.runs]
    return {
        "version": VERSION,
        "simulated": "jobs",
        "summary": runs[0].summary,
        "runs": runs,
        "undecided": to_builtins(undecided_entries(results.undecided)),
        "warnings": [str(warning) for warning in warnings],
    }


def jobs_table(page: Page, results: JobResults, *, everything: bool) -> str:
    """The runs side by side, then who waits and who starves."""
    runs = results.runs
    names = [run.name for run in runs] if len(runs) > 1 else []
    page.heading("Summary")
    rows = [(each.label, *each.texts) for each in figures.job_figures(runs)]
    page.table(None, [("", *names), *rows] if names else rows, right=range(1, len(runs) + 1))
    for note in figures.job_notes(results):
        page.blank()
        page.text(note)
    write_undecided(page, undecided_entries(results.undecided), everything=everything)
    if not figures.nothing_waited(results):
        for noun, groups in figures.wait_groups(runs).items():
            _write_waits(page, noun, groups, names, None if everything else _GROUPS)
    for title, header, cells, first_number in figures.wait_tables(runs):
        page.heading(title)
        shown = cells if everything else cells[: 2 * _GROUPS]
        page.table(header, shown, right=range(first_number, len(header)))
        page.more(len(cells) - len(shown), "row")
    for run in runs:
        _write_starved(page, run, run.name if names else "", None if everything else _STARVED)
    for run in runs if everything else ():
        page.heading(f"Work in {run.name}" if names else "Work")
        page.table(("work", "state", "waited", "nodes"), map(_work_row, run.work), right=[2])
    return str(page)


def nodes_text(nodes: Mapping[str, int]) -> str:
    return ", ".join(with_count(*each) for each in nodes.items())


def _work_row(work: WorkResult) -> tuple[str, ...]:
    return work.key, work.state, format_duration(work.waited), nodes_text(work.nodes)


def _write_waits(
    page: Page, noun: str, runs: list[dict[str, WaitStats]], names: list[str], most: int | None
) -> None:
    groups = list(dict.fromkeys(group for run in runs for group in run))
    if rest := len(groups) - len(groups[:most]):
        groups.sort(key=lambda group: -max(run[group].mean for run in runs if group in run))
    rows = [
        (group, *names[index : index + 1], *figures.waits_row(run[group]))
        for group in groups[:most]
        for index, run in enumerate(runs)
        if group in run
    ]
    header = (noun, *(["run"] if names else []), *figures.WAITS_HEADER)
    page.heading(f"Waits by {noun}")
    page.table(header, rows, right=range(len(header) - len(figures.WAITS_HEADER), len(header)))
    if rest:
        page.text(f"... and {rest:,} more with shorter waits; see --all")


def _write_starved(page: Page, run: RunResult, name: str, most: int | None) -> None:
    starved = run.work[: run.summary.starved]
    if starved:
        page.heading(f"Starved in {name}" if name else "Starved")
    for work in starved[:most]:
        waited = format_duration(work.waited)
        wait = f"still waits after {waited}" if work.state == "waiting" else f"waited {waited}"
        if not work.waited:
            wait = "can never start"
        page.text(f"{work.key} {wait}" + f": {work.message}" * bool(work.message), lead="- ")
    page.more(len(starved) - len(starved[:most]), "workload")
