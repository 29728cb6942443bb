"""`apportion simulate`."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from apportion._cli import console, options
from apportion._cli.options import Repeated, option
from apportion._model.errors import InputError

if TYPE_CHECKING:
    from apportion._simulation.requests.measures import RequestResults
    from apportion._simulation.results import JobResults

_FOR_BOTH = ("load", "seed")  # the options that apply to requests as well as to jobs

SimulateFormat = StrEnum("SimulateFormat", "TABLE JSON HTML")


def simulate(
    paths: Annotated[
        Repeated,
        typer.Argument(metavar="PATH...", help="Manifests, Kueue's generator.yaml, or traces."),
    ] = None,
    trace: Annotated[
        Repeated, option("FILE", "A CSV of jobs or nodes, or a trace of requests. Repeatable.")
    ] = None,
    output: Annotated[SimulateFormat, options.OUTPUT] = SimulateFormat.TABLE,
    compare: Annotated[
        Repeated,
        option(
            "VARIANT",
            "Another run, with options changed: atomic, or strategy=best-fit,with=more.yaml. "
            "For requests: a policy or a config file, with any replicas=N. Repeatable.",
        ),
    ] = None,
    load: Annotated[str | None, option("X", "Work arrives X times as fast.")] = None,
    copies: Annotated[str | None, option("N", "Each job arrives N times.")] = None,
    seed: Annotated[str | None, option("N", "Fixes all chance; 0 by default.")] = None,
    until: Annotated[str | None, option("TIME", "When to stop, such as 2w.")] = None,
    outage: Annotated[
        Repeated, option("KIND/NAME@FROM[..TO]", "Lose a node or cluster for a time. Repeatable.")
    ] = None,
    queueing: Annotated[
        str | None, option("NAME", "For every queue: strict, best-effort or backfill.")
    ] = None,
    run_time: Annotated[str | None, option("TIME", "How long jobs run that do not say.")] = None,
    estimates: Annotated[
        str | None,
        option("X", "For backfill: jobs that declare no limit estimate X times their run time."),
    ] = None,
    checkpoint: Annotated[
        str | None, option("TIME", "How often running jobs save their progress.")
    ] = None,
    patience: Annotated[
        str | None, option("TIME", "Work that waits longer starved; 1d by default.")
    ] = None,
    clusters: options.Clusters = None,
    atomic: options.Atomic = False,
    isolated: options.Isolated = False,
    stages: options.Stages = None,
    strategy: options.Strategy = None,
    overlays: options.With = None,
    without: options.Without = None,
    field: Annotated[
        Repeated,
        option(
            "NAME=COLUMN", "Requests: where a log has time, prompt-tokens and so on. Repeatable."
        ),
    ] = None,
    replicas: Annotated[
        Repeated, option("N[,N...]", "Requests: how many replicas; 8 by default.")
    ] = None,
    prefill_replicas: Annotated[
        Repeated, option("N[,N...]", "Requests: how many of them have the role prefill.")
    ] = None,
    routers: Annotated[
        Repeated, option("N[,N...]", "Requests: how many routers, sharing no state; 1 by default.")
    ] = None,
    cache_blocks: Annotated[
        int | None, option("N", "Requests: 512-token blocks in each cache; 2000 by default.")
    ] = None,
    prefill_rate: Annotated[
        float | None, option("N", "Requests: prompt tokens a second; 10000 by default.")
    ] = None,
    decode_time: Annotated[
        float | None, option("SECONDS", "Requests: for each output token; 0.03 by default.")
    ] = None,
    max_running: Annotated[
        int | None, option("N", "Requests: the most that a replica decodes at once.")
    ] = None,
    prefill_chunk: Annotated[
        int | None, option("N", "Requests: prompt tokens prefilled in a step; 512 by default.")
    ] = None,
    transfer_rate: Annotated[
        float | None,
        option("N", "Requests: tokens a second from prefill to decode; 100000 by default."),
    ] = None,
    everything: options.Everything = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if any work starves.")] = False,
) -> None:
    """Play jobs or requests in virtual time, and measure waits and utilisation."""
    console.require_input(paths or trace, clusters)
    changes = _changes(
        {"atomic": atomic, "isolated": isolated, "stages": stages, "strategy": strategy}
        | {"load": load, "copies": copies, "seed": seed, "until": until, "queueing": queueing}
        | {"run-time": run_time, "estimates": estimates, "checkpoint": checkpoint}
        | {"patience": patience, "with": overlays, "without": without, "outage": outage}
    )
    replica_options: dict[str, Any] = {
        "cache_blocks": cache_blocks,
        "prefill_tokens_per_second": prefill_rate,
        "decode_seconds_per_token": decode_time,
        "max_running": max_running,
        "prefill_chunk": prefill_chunk,
        "transfer_tokens_per_second": transfer_rate,
    }
    counts = {"replicas": replicas, "prefill-replicas": prefill_replicas, "routers": routers}
    replica_options = {name: value for name, value in replica_options.items() if value is not None}
    warnings: Sequence[object] = ()
    starved = False
    with console.working() as progress:
        from apportion._api import simulations, variants

        first = variants.baseline(changes)
        with console.loading():
            sources = simulations.read_inputs(
                paths or (), trace or (), clusters or (), are_requests=bool(field)
            )
        if sources.requests:
            if job_options := [name for name, _ in changes if name not in _FOR_BOTH]:
                raise InputError("applies to jobs, not to requests", field=f"--{job_options[0]}")
            progress.begin("Simulating")
            from apportion._api.request_simulations import request_runs

            policies = request_runs(compare or (), counts, replica_options)
            measured = simulations.simulate_request_trace(sources, first, policies, field or ())
            warnings = measured.notes
            result = _present_requests(measured, output)
        else:
            if replica_options or any(counts.values()):
                raise InputError("the replica model's options need a trace of requests")
            runs = [first, *map(first.compared, compare or ())]
            results, warnings = simulations.simulate_jobs(sources, runs, progress)
            progress.begin("Writing")
            result = _present_jobs(results, warnings, output, everything=everything)
            starved = any(run.summary.starved for run in results.runs)
    console.warn(warnings, everything=everything)
    console.show(result)
    if check and starved:
        raise console.CheckFailed


def _changes(given: Mapping[str, object]) -> list[tuple[str, str]]:
    """The options that were given, in the form that `--compare` gives them."""
    return [
        (name, str(each))
        for name, value in given.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None and each is not False
    ]


def _present_jobs(
    results: "JobResults", warnings: Sequence[object], output: SimulateFormat, *, everything: bool
) -> str | bytes:
    from apportion._report.document import to_json
    from apportion._report.simulation_text import jobs_document, jobs_table

    if output is SimulateFormat.JSON:
        return to_json(jobs_document(results, warnings, everything=everything))
    if output is SimulateFormat.HTML:
        from apportion._report.html.jobs import jobs_page

        return jobs_page(results, warnings, everything=everything)
    return jobs_table(console.new_page(), results, everything=everything)


def _present_requests(results: "RequestResults", output: SimulateFormat) -> str | bytes:
    from apportion._report.document import to_json
    from apportion._report.request_simulation import requests_document, requests_table

    if output is SimulateFormat.JSON:
        return to_json(requests_document(results))
    if output is SimulateFormat.HTML:
        from apportion._report.html.requests import requests_page

        return requests_page(results)
    return requests_table(console.new_page(), results)
