"""A simulation of requests: its figures, its JSON and its table."""

from collections.abc import Iterator, Sequence

from msgspec import to_builtins

from apportion._model.durations import format_duration
from apportion._model.text import counted
from apportion._report.document import Json
from apportion._report.simulation_figures import Figure, WaitTable, interval, percent
from apportion._report.simulation_text import VERSION
from apportion._report.terminal import Page
from apportion._simulation.requests.measures import LatencyStats, RequestResults

_STATISTICS = {"mean": "mean", "median": "p50", "p99": "p99"}


def _latency_figures(name: str, stats: Sequence[LatencyStats]) -> list[Figure]:
    return [
        Figure(f"{name}, {label}", [getattr(s, field) for s in stats], format_duration, "lower")
        for label, field in _STATISTICS.items()
    ]


def _first_token_figures(results: RequestResults) -> Iterator[Figure]:
    policies = results.policies
    yield from _latency_figures("First token", [each.time_to_first_token for each in policies])
    yield Figure("Block hits", [each.block_hit_rate for each in policies], percent, "higher")
    yield Figure("Token hits", [each.token_hit_rate for each in policies], percent, "higher")
    balance = [each.busiest_over_mean for each in policies]
    yield Figure("Busiest over mean", balance, "{:.2f}".format, "lower")
    if any(rejected := [each.rejected for each in policies]):
        yield Figure("Rejected", rejected, "{:,}".format, "lower")


def _reply_figures(results: RequestResults) -> Iterator[Figure]:
    policies = results.policies
    yield from _latency_figures("Between tokens", [each.time_between_tokens for each in policies])
    yield from _latency_figures("To the end", [each.time_to_end for each in policies])


def request_figures(results: RequestResults) -> list[Figure]:
    return [*_first_token_figures(results), *_reply_figures(results)]


def interval_table(results: RequestResults) -> WaitTable | None:
    rows = [
        (each.policy, *(interval(each.intervals[name]) for name in _STATISTICS.values()))
        for each in results.policies
        if each.intervals
    ]
    title = f"Time to first token over {results.seeds} seeds, with 95% intervals"
    return WaitTable(title, ("policy", *_STATISTICS.values()), rows, 1) if rows else None


def request_setting(results: RequestResults) -> str:
    """A sentence or two that describe the trace and the replicas."""
    model, policies = results.model, results.policies
    counts = sorted({each.replicas for each in policies})
    fewer = f"{counts[0]:,} to " if len(counts) > 1 else ""
    limit = f", and at most {model.max_running:,} at once" if model.max_running else ""
    setting = (
        f"{counted(results.requests, 'request')} in {format_duration(results.seconds)}, over "
        f"{fewer}{counted(counts[-1], 'replica')} that each cache {model.cache_blocks:,} blocks, "
        f"prefill {model.prefill_tokens_per_second:,.0f} tokens a second and decode a token in "
        f"{format_duration(model.decode_seconds_per_token)}{limit}."
    )
    if {each.prefill_replicas for each in policies} == {model.prefill_replicas} != {0}:
        setting += f" The role prefill is on {model.prefill_replicas:,} of them."
    if {each.routers for each in policies} == {model.routers} != {1}:
        setting += f" There are {model.routers} routers."
    return setting


def requests_document(results: RequestResults) -> Json:
    summary = {"finished": results.requests - results.policies[0].rejected}
    return {"version": VERSION, "simulated": "requests", "summary": summary, **to_builtins(results)}


def requests_table(page: Page, results: RequestResults) -> str:
    def table(heading: str, header: Sequence[str], figures: Iterator[Figure]) -> None:
        columns = [[each.policy for each in results.policies], *(each.texts for each in figures)]
        page.heading(heading)
        rows = zip(*columns, strict=True)
        page.table(("policy", *header)[: len(columns)], rows, right=range(1, len(columns)))

    page.text(request_setting(results), 0)
    header: Sequence[str] = ("mean", "p50", "p99", "blocks", "tokens", "busiest", "rejected")
    table("Time to first token, cache hits and balance", header, _first_token_figures(results))
    header = ("between", "p50", "p99", "to the end", "p50", "p99")
    table("Time between tokens, and to the end", header, _reply_figures(results))
    _write_priorities(page, results)
    if seeds := interval_table(results):
        page.heading(seeds.title)
        page.table(seeds.header, seeds.rows, right=range(1, len(seeds.header)))
    page.blank()
    page.text(results.caveat, 0)
    return str(page)


def _write_priorities(page: Page, results: RequestResults) -> None:
    rows = [
        (
            policy.policy,
            str(each.priority),
            *(f"{count:,}" for count in (each.finished, each.rejected)),
            *(
                format_duration(getattr(each.time_to_first_token, field)) if each.finished else "-"
                for field in _STATISTICS.values()
            ),
        )
        for policy in results.policies
        for each in policy.by_priority
    ]
    if rows:
        header = ("policy", "priority", "finished", "rejected", *_STATISTICS.values())
        page.heading("Time to first token by priority")
        page.table(header, rows, right=range(1, len(header)))
