"""The answer of `defrag` as text: for a terminal, or as Markdown."""

from collections.abc import Iterator

from apportion._model.text import counted, printable
from apportion._report.audit_text import undecided_table
from apportion._report.defrag_document import DefragReport
from apportion._report.markdown import Markdown, fitted
from apportion._report.terminal import Page, listed
from apportion._report.undecided import write_undecided

_ROWS, _NAMES, _STEPS = 20, 10, 80
_MOVE_HEADER = ("pod", "from", "to")
_OBSTACLE_HEADER = ("on", "what", "why")
_MEMBER_HEADER = ("member", "now", "then")


def headline(report: DefragReport) -> str:
    doubt = f"Cannot tell whether {report.subject} would start, so this is a best guess. "
    return doubt * report.is_guess + _answer(report)


def _answer(report: DefragReport) -> str:
    moves = counted(len(report.moves), "move")
    if report.goal == "balance":
        if not report.moves:
            state = "even" if report.met else "uneven, and no move helps"
            return f"The members' use of {report.subject} is {state}."
        how = "even out" if report.met else "come nearest to evening out"
        return f"It takes {moves} to {how} the members' use of {report.subject}. {_bound(report)}"
    goal = f"start {report.subject}"
    if report.goal == "free-nodes":
        goal = f"free {counted(report.wanted, report.subject)}"
    if not report.met:
        start = "No moves can" if report.impossible else "Found no moves that"
        limit = "" if report.max_moves is None else f" within --max-moves {report.max_moves}"
        return f"{start} {goal}{limit}.{_nearest(report)}"
    if not report.moves:
        return f"No move is needed to {goal}."
    lost = f" They lose {report.gpu_hours_lost:,.1f} GPU hours of work." * bool(
        report.gpu_hours_lost
    )
    return f"It takes {moves} to {goal}.{lost} {_bound(report)}"


def _bound(report: DefragReport) -> str:
    is_least = report.bound is not None and report.bound >= report.cost
    if report.weight == "gpu-hours":
        least = "less" if is_least else f"less than {report.bound or 0:,.1f}"
        return f"No answer loses {least}."
    return f"No answer has fewer{'' if is_least else f' than {report.bound or 0:,.0f}'}."


def _nearest(report: DefragReport) -> str:
    if not (nearest := report.nearest) or not nearest.reached:
        return ""
    moves = counted(nearest.moves, "move")
    if report.goal == "free-nodes":
        return f" The most found is {nearest.reached:,}, with {moves}."
    if nearest.reached == report.wanted:
        return f" With {moves} there is room for its pods, but it still waits."
    return f" With {moves} there is room for {nearest.reached:,} of its {report.wanted:,} pods."


def _notes(report: DefragReport, most: int | None) -> Iterator[str]:
    if report.freed:
        stay = ", which the steps leave cordoned" if report.moves else ""
        yield f"Free{stay}: {listed(report.freed, most)}"
    if report.restarted:
        yield f"These restart on their own nodes: {listed(report.restarted, most)}"
    if report.also_started:
        yield f"Other waiting work takes room too: {listed(report.also_started, most)}"


def _move_rows(report: DefragReport) -> list[tuple[str, ...]]:
    return [
        (each.pod or f"a replica of {each.work}", each.source, each.target) for each in report.moves
    ]


def _obstacle_rows(report: DefragReport) -> list[tuple[str, ...]]:
    return [(each.on, each.object, each.message) for each in report.obstacles]


def _member_rows(report: DefragReport) -> list[tuple[str, ...]]:
    return [(name, f"{use.before:.1%}", f"{use.after:.1%}") for name, use in report.members.items()]


def _too_long(report: DefragReport) -> str:
    return f"They are {len(report.steps):,} lines; see -o shell."


def to_table(page: Page, report: DefragReport, *, everything: bool) -> str:
    page.text(headline(report), 0)
    for note in _notes(report, None if everything else _NAMES):
        page.text(note, 0)
    for title, header, rows, noun in (
        (f"Use of {report.subject}", _MEMBER_HEADER, _member_rows(report), "member"),
        ("Moves, in order", _MOVE_HEADER, _move_rows(report), "move"),
        ("What stands in the way", _OBSTACLE_HEADER, _obstacle_rows(report), "obstacle"),
    ):
        if shown := rows if everything else rows[:_ROWS]:
            page.heading(title)
            page.table(header, shown)
            page.more(len(rows) - len(shown), noun)
    if report.steps:
        page.heading("Steps, to run as a script")
        # A part of a script would leave nodes cordoned.
        for line in (
            report.steps if everything or len(report.steps) <= _STEPS else [_too_long(report)]
        ):
            page.line(line)
    write_undecided(page, report.undecided, everything=everything)
    return str(page)


def to_markdown(report: DefragReport, *, everything: bool) -> str:
    def write(markdown: Markdown) -> None:
        markdown.add("**apportion defrag**")
        markdown.bullets("Answer", [headline(report), *_notes(report, markdown.most)])
        markdown.table("Use", _MEMBER_HEADER, _member_rows(report))
        markdown.table("Moves, in order", _MOVE_HEADER, _move_rows(report))
        markdown.table("What stands in the way", _OBSTACLE_HEADER, _obstacle_rows(report))
        if report.steps:
            is_whole = markdown.most is None or len(report.steps) <= 4 * markdown.most
            code = "\n".join(f"    {printable(line)}" for line in report.steps)
            markdown.add(
                f"### Steps, to run as a script\n\n{code if is_whole else _too_long(report)}"
            )
        undecided_table(markdown, report.undecided)
        markdown.bullets("Warnings", report.warnings)

    return fitted(write, everything=everything)


def to_shell(report: DefragReport) -> str:
    """A goal that is not met makes a script that fails."""
    steps = report.steps or ([] if report.met else ["exit 1"])
    return "".join(
        f"{line}\n" for line in ["#!/bin/sh", f"# {printable(headline(report))}", *steps]
    )
