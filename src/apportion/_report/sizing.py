"""The answer of `size`: its sentences, its tables and its JSON."""

from collections.abc import Iterator, Sequence

from msgspec import to_builtins

from apportion._model.durations import format_duration
from apportion._model.text import counted
from apportion._report.document import Json
from apportion._report.simulation_figures import WaitTable
from apportion._report.terminal import Page
from apportion._report.undecided import undecided_entries, write_undecided
from apportion._simulation.sizing.results import LateWork, Point, SizeResult

VERSION = 1
_POINTS, _LATE = 10, 5
_CAVEAT = "These times come from a simple model of a replica. Set its rates to your server's."


def size_document(result: SizeResult) -> Json:
    undecided = to_builtins(undecided_entries(result.undecided))
    return {"version": VERSION, **to_builtins(result), "undecided": undecided}


def cost_text(cost: float) -> str:
    return f"{cost:,.12g}"


def purchase_text(point: Point) -> str:
    if point.replicas:
        return counted(point.replicas, "replica")
    return " and ".join(f"{count:,} like {name}" for name, count in point.buy.items()) or "nothing"


def headline(result: SizeResult) -> str:
    targets, answer = " and ".join(result.targets), result.answer
    if result.sized == "quota":
        if not result.met:
            hint = "To buy nodes, name their kinds with --node-like."
            return f"No split of today's quota was found that meets {targets}. {hint}"
        if not result.quota:
            return f"Today's quota meets {targets}, and no better split was found."
        if result.today and result.today.met:
            return f"Today's quota meets {targets}. The split below shortens the mean wait."
        return f"With nothing bought, the split of quota below meets {targets}."
    if not result.met:
        noun = "number of replicas" if result.sized == "replicas" else "purchase of these kinds"
        return f"No {noun} {'can meet' if result.proven else 'was found that meets'} {targets}."
    if result.sized == "replicas":
        return f"Run {purchase_text(answer)} to meet {targets} for the first token."
    if not result.buy:
        return f"Buy nothing: today's fleet meets {targets}."
    return f"Buy {purchase_text(answer)}, for {cost_text(result.cost)}, to meet {targets}."


def notes(result: SizeResult) -> Iterator[str]:
    """How sure the answer is, and how it holds."""
    simulations = counted(result.simulations, "simulation")
    if result.one_fewer and result.proven:
        yield f"Nothing cheaper will do ({simulations})."
    elif result.one_fewer:
        found = f"It is the cheapest found in {simulations}; to try more, raise --effort."
        yield f"One fewer will not do. {found}"
    elif result.sized == "quota" and not result.proven:
        yield f"It is the best of {simulations}; to try more, raise --effort."
    if loaded := result.at_more_load:
        waits = ", ".join(
            f"{_measure(name)} {format_duration(wait)}" for name, wait in loaded.waits.items()
        )
        verdict = "still holds" if loaded.met else "does not hold"
        yield f"At {result.more_load - 1:.0%} more load it {verdict}: {waits}."
    if result.met and (count := result.answer.never_started):
        yield f"Outside the targets' queues, {counted(count, 'workload')} can never start."
    if result.undecided:
        yield "These figures count undecided work by a best guess."
    if result.sized == "replicas":
        yield _CAVEAT


def tables(result: SizeResult, *, everything: bool) -> Iterator[WaitTable]:
    def table(
        title: str, header: Sequence[str], rows: Sequence[tuple[Sequence[str], Point]]
    ) -> WaitTable:
        has_never = any(point.never_started for _, point in rows)
        cells = [
            (
                *first,
                *_waits(point),
                *[f"{point.never_started:,}"] * has_never,
                "yes" if point.met else "no",
            )
            for first, point in rows
        ]
        return WaitTable(
            title,
            (*header, *map(_measure, result.targets), *["never start"] * has_never, "met"),
            cells,
            1,
        )

    if result.sized == "quota" and result.today:
        best = [(["best split"], result.answer)] if result.quota else []
        yield table("Waits", ["quota"], [(["today"], result.today), *best])
    else:
        points = list(result.curve if everything else _thinned(result))
        points += [each for each in result.one_fewer if each not in points]
        points.sort(key=lambda each: each.cost)
        if result.sized == "replicas":
            yield table("Replicas against wait", ["run"], [([purchase_text(p)], p) for p in points])
        else:
            rows = [([purchase_text(each), cost_text(each.cost)], each) for each in points]
            yield table("Cost against wait", ["buy", "cost"], rows)
    if result.quota:
        changes = [
            (
                each.name + " (Cohort)" * (each.kind == "Cohort"),
                each.flavor,
                each.resource,
                each.before,
                each.after,
            )
            for each in result.quota
        ]
        yield WaitTable(
            "Nominal quota", ("queue", "flavor", "resource", "today", "new"), changes, 3
        )


def late_title(result: SizeResult) -> str:
    if result.sized == "quota":
        return "What prevents it"
    return f"What prevents it, even with {purchase_text(result.answer)}"


def late_text(work: LateWork) -> str:
    wait = "never starts" if work.waited is None else f"waits {format_duration(work.waited)}"
    return f"{work.key} {wait}" + f": {work.message}" * bool(work.message)


def size_table(page: Page, result: SizeResult, *, everything: bool) -> str:
    page.text(headline(result), 0)
    for note in notes(result):
        page.text(note)
    write_undecided(page, undecided_entries(result.undecided), everything=everything)
    if late := result.prevented_by if everything else result.prevented_by[:_LATE]:
        page.heading(late_title(result))
        for work in late:
            page.text(late_text(work), lead="- ")
        if rest := result.late - len(late):
            page.text(f"... and {rest:,} more" + "; see --all" * (not everything))
    for title, header, rows, first_number in tables(result, everything=everything):
        page.heading(title)
        page.table(header, rows, right=range(first_number, len(header)))
    return str(page)


def _measure(target: str) -> str:
    return target.partition("<")[0]


def _waits(point: Point) -> list[str]:
    return [
        ">=" * (bool(point.never_started) and not point.met) + format_duration(wait)
        for wait in point.waits.values()
    ]


def _thinned(result: SizeResult) -> list[Point]:
    step = -(-len(result.curve) // _POINTS)
    return [each for at, each in enumerate(result.curve) if not at % step or each == result.answer]
