"""The report of a simulation of requests."""

from collections.abc import Iterator
from itertools import zip_longest

from apportion._report import simulation_figures as figures
from apportion._report.html import charts
from apportion._report.html.data_table import Column, HtmlRow, Number, data_table
from apportion._report.html.page import render
from apportion._report.request_simulation import interval_table, request_figures, request_setting
from apportion._report.simulation_figures import Cell
from apportion._simulation.requests.measures import RequestResults

_MOST_BARS = 32
_COLUMNS = (
    Column("Replica", "name"),
    Column("Policy", filters=True),
    Column("Requests", "number"),
    Column("Over the mean", "number", minor=True),
)


def requests_page(results: RequestResults) -> str:
    policies = results.policies
    waits = {each.policy: each.time_to_first_token.percentiles for each in policies}
    return render(
        "requests.html",
        seeds=interval_table(results),
        lead=request_setting(results),
        caveat=results.caveat,
        names=[each.policy for each in policies],
        figures=[(each.label, each.cells) for each in request_figures(results)],
        percentiles=charts.percentile_chart("Time to first token", "requests", "Time", waits),
        balance=_balance(results),
        replicas=data_table(("row", "rows"), _COLUMNS, _rows(results)),
        warnings=list(results.notes),
    )


def _balance(results: RequestResults) -> list[tuple[str, list[Cell]]]:
    """The requests of each replica or, if there are many, of the busiest and the idlest."""
    served = [each.requests_by_replica for each in results.policies]
    rows = {f"replica {at}": each for at, each in enumerate(zip_longest(*served))}
    if len(rows) > _MOST_BARS:
        rows = {"busiest": tuple(map(max, served)), "idlest": tuple(map(min, served))}
    most = max(map(max, served)) or 1
    return [(label, [_bar(count, most) for count in counts]) for label, counts in rows.items()]


def _bar(count: int | None, most: int) -> Cell:
    """`count` is None for a replica that the run does not have."""
    return Cell("-", 0) if count is None else Cell(f"{count:,}", round(count / most * 100, 1))


def _rows(results: RequestResults) -> Iterator[HtmlRow]:
    measures = [(each.label, each.texts) for each in request_figures(results)]
    for index, policy in enumerate(results.policies):
        mean = sum(policy.requests_by_replica) / policy.replicas or 1
        overall = [(f"{label}, all replicas", texts[index]) for label, texts in measures]
        for at, count in enumerate(policy.requests_by_replica):
            numbers = (Number(f"{count:,}", count), Number(f"{count / mean:.2f}", count))
            share = ("Share of requests", figures.percent(count / results.requests))
            yield HtmlRow((f"replica {at}", policy.policy, *numbers), [share, *overall])
