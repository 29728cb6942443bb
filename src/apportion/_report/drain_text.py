"""A drain as text: for a terminal, or as Markdown."""

from collections.abc import Sequence

from apportion._model.durations import format_duration
from apportion._model.quantities import parse_amount, readable_amount
from apportion._model.text import counted
from apportion._report.audit_text import undecided_table
from apportion._report.disruptions import DisruptedEntry, worst_first
from apportion._report.drain import BatchEntry, DrainReport, EachReport, Headroom
from apportion._report.markdown import Markdown, fitted
from apportion._report.summary import idle_gpus
from apportion._report.terminal import Page, listed
from apportion._report.undecided import write_undecided
from apportion._report.work_outcomes import WorkPhase
from apportion._upkeep.drain.cordon import Emptying

_ROWS, _NAMES, _CASES = 20, 4, 3
_TITLES = {"lost": "Lost", "blocked": "Blocked", "waits": "Waits", "moves": "Moves"}
_HARMS = {
    "empty": "no work to evict",
    "moves": "all work moves",
    "restarts": "all work moves, but some starts again",
    "waits": "some work waits",
    "undecided": "some work is undecided",
    "lost": "some work is lost",
    "blocked": "a disruption budget stops this batch",
}
_OTHERS, _CORDONED = "Other work", "If only cordoned"
_CORDON_HEADER = ("node", "empty", "kept by")
_CASE_HEADER = ("moves", "waits", "lost", "blocked", "undecided", "displaced", "GPU h lost")
Report = DrainReport | EachReport


def headline(report: DrainReport) -> str:
    s = report.summary
    phases = (
        (WorkPhase.MOVES, s.moves),
        (WorkPhase.WAITS, s.waits),
        (WorkPhase.LOST, s.lost),
        (WorkPhase.BLOCKED, s.blocked),
        (WorkPhase.UNDECIDED, s.undecided),
    )
    where = f"in {listed(report.members, _NAMES)}" if report.members else _on(report.nodes)
    if not report.work:
        return f"Cannot tell what is {where}." if report.undecided else f"No work is {where}."
    counts = ", ".join(phase.counting(count) for phase, count in phases if count)
    text = f"Of the work {where}, {counts}."
    if s.gpu_hours_lost:
        text += f" GPU hours lost: {_hours(s.gpu_hours_lost)}."
    if s.idle_gpus:
        text += f" Jobs that lack some pods keep {idle_gpus(s.idle_gpus)}."
    if stopped := report.displaced:
        text += f" It displaces {counted(stopped, 'other piece')} of work."
    return text


def _each_headline(report: EachReport) -> str:
    failing = [name for name, case in report.cases.items() if not case.passes]
    cases = f"{counted(len(report.cases), 'case')} by {report.each}"
    if not failing:
        return f"All work moves in each of {cases}."
    harmful = [name for name in failing if report.cases[name].does_harm]
    doubtful = [name for name in failing if not report.cases[name].does_harm]
    return " ".join(
        f"{start} in {len(names):,} of {cases}: {listed(names, _NAMES)}."
        for start, names in (
            ("Not all work moves", harmful),
            ("Cannot tell whether all work moves", doubtful),
        )
        if names
    )


def _on(nodes: Sequence[str]) -> str:
    return f"on {', '.join(nodes) if len(nodes) <= _NAMES else counted(len(nodes), 'node')}"


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"


def _free(resource: str, headroom: Headroom) -> str:
    amount = readable_amount(resource, parse_amount(resource, headroom.free))
    return f"{amount} ({headroom.share:.0%})"


def _headroom(report: DrainReport) -> str:
    amounts = (f"{name} {_free(name, each)}" for name, each in report.headroom.items())
    return f"Free afterwards: {', '.join(amounts) or 'nothing'}."


def _why(entry: DisruptedEntry) -> str:
    cost = [f"GPU hours lost: {_hours(entry.gpu_hours_lost)}"] if entry.gpu_hours_lost else []
    return "; ".join((entry.message, *entry.notes, *cost))


def _by_title(report: DrainReport) -> dict[str, list[tuple[str, str]]]:
    """Undecided work has a section of its own."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for key, entry in worst_first(report.work):
        if not entry.undecided:
            groups.setdefault(_TITLES[entry.outcome], []).append((key, _why(entry)))
    if report.others:
        groups[_OTHERS] = [(key, each.message) for key, each in report.others.items()]
    return groups


def _batch(batch: BatchEntry) -> str:
    text = f"{counted(len(batch.nodes), 'node')}: {_HARMS[batch.harm]}"
    if batch.gpu_hours_lost:
        text += f"; GPU hours lost: {_hours(batch.gpu_hours_lost)}"
    if len(batch.rounds) > 1:
        text += f"; budgets make it take {len(batch.rounds):,} rounds"
    return text


def _cordoned(report: DrainReport) -> list[tuple[str, str, str]]:
    """The slowest first."""
    order = ("never", "unknown", "by", "now")
    nodes = sorted(
        report.if_cordoned.items(),
        key=lambda each: (order.index(each[1].empties), -(each[1].in_seconds or 0)),
    )
    return [(node, _when(each), each.kept_by) for node, each in nodes]


def _when(emptying: Emptying) -> str:
    if emptying.in_seconds is not None:
        return f"within {format_duration(emptying.in_seconds)}"
    return "no time limit" if emptying.empties == "unknown" else emptying.empties


def _cases(report: EachReport) -> tuple[list[str], list[list[str]]]:
    resources = list(dict.fromkeys(name for c in report.cases.values() for name in c.headroom))[:2]
    rows = []
    for name, case in report.cases.items():
        s, headroom = case.summary, case.headroom
        others = case.displaced
        counts = (f"{n:,}" for n in (s.moves, s.waits, s.lost, s.blocked, s.undecided, others))
        free = (_free(each, headroom[each]) if each in headroom else "0" for each in resources)
        rows.append([name, *counts, _hours(s.gpu_hours_lost), *free])
    header = ["case", *_CASE_HEADER, *(f"free {each.rpartition('/')[2]}" for each in resources)]
    shown = [i for i in range(len(header)) if not 3 < i < 8 or any(r[i] != "0" for r in rows)]
    return [header[i] for i in shown], [[row[i] for i in shown] for row in rows]


def _unmoved(case: DrainReport) -> list[tuple[str, str, str]]:
    work = worst_first(case.work)
    rows = [(key, each.word, _why(each)) for key, each in work if each.outcome != "moves"]
    return rows + [(key, "displaced", e.message) for key, e in case.others.items() if e.stops]


def to_table(page: Page, report: Report, *, everything: bool) -> str:
    most = None if everything else _ROWS
    if isinstance(report, EachReport):
        _write_cases(page, report, most)
    else:
        _write_drain(page, report, most)
    return str(page)


def _write_drain(page: Page, report: DrainReport, most: int | None) -> None:
    for line in (headline(report), _headroom(report), *report.assumptions):
        page.text(line, 0)
    write_undecided(page, report.undecided, everything=most is None)
    for title, rows in _by_title(report).items():
        page.heading(title)
        for key, why in rows[:most]:
            page.text(key)
            page.text(why, 4)
        page.more(len(rows) - len(rows[:most]), "row")
    if report.batches:
        page.heading("Order")
        page.text("Cordon them all, so that nothing moves twice", lead="0. ")
        for command in report.cordon:
            page.line(command, 5)
    for number, batch in enumerate(report.batches, 1):
        page.text(_batch(batch), lead=f"{number}. ")
        for command in batch.commands:
            page.line(command, 5)
    if nodes := _cordoned(report):
        page.heading(_CORDONED)
        page.table(_CORDON_HEADER, nodes[:most])
        page.more(len(nodes) - len(nodes[:most]), "node")


def _write_cases(page: Page, report: EachReport, most: int | None) -> None:
    for line in (_each_headline(report), *report.assumptions):
        page.text(line, 0)
    header, rows = _cases(report)
    page.blank()
    page.table(header, rows[:most], right=range(1, len(header)))
    page.more(len(rows) - len(rows[:most]), "case")
    failing = [(name, work) for name, case in report.cases.items() if (work := _unmoved(case))]
    for name, work in failing[: most and _CASES]:
        page.heading(f"Without {name}")
        for key, word, why in work[:most]:
            page.text(f"{key} ({word})")
            page.text(why, 4)
        page.more(len(work) - len(work[:most]), "row")
    page.more(len(failing) - len(failing[: most and _CASES]), "such case")
    write_undecided(page, report.undecided, everything=most is None)


def to_markdown(report: Report, *, everything: bool) -> str:
    def write(markdown: Markdown) -> None:
        if isinstance(report, EachReport):
            markdown.bullets("apportion drain", [_each_headline(report), *report.assumptions])
            markdown.table("Cases", *_cases(report))
            rows = [(name, *row) for name, case in report.cases.items() for row in _unmoved(case)]
            markdown.table("Work that does not move", ("case", "work", "outcome", "why"), rows)
        else:
            lines = [headline(report), _headroom(report), *report.assumptions]
            markdown.bullets("apportion drain", lines)
            for title, work in _by_title(report).items():
                markdown.table(title, ("work", "why"), work)
            batches = [(_batch(each), listed(each.nodes, markdown.most)) for each in report.batches]
            markdown.table("Order, once all are cordoned", ("batch", "nodes"), batches)
            markdown.table(_CORDONED, _CORDON_HEADER, _cordoned(report))
        undecided_table(markdown, report.undecided)
        markdown.bullets("Warnings", report.warnings)

    return fitted(write, everything=everything)
