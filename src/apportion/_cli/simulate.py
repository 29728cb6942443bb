"""`apportion simulate`."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from apportion._cli import console, options
from apportion._model.errors import InputError

if TYPE_CHECKING:
    from apportion._simulation.requests.measures import RequestResults
    from apportion._simulation.results import JobResults

_FOR_BOTH = ("load", "seed")  # the options that apply to requests as well as to jobs


class SimulateFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    HTML = "html"


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=text)


def simulate(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Manifests, Kueue's generator.yaml, or traces."),
    ] = None,
    traces: Annotated[
        list[str] | None,
        _option("trace", "FILE", "A CSV of jobs or nodes, or a trace of requests. Repeatable."),
    ] = None,
    output: Annotated[SimulateFormat, options.OUTPUT] = SimulateFormat.TABLE,
    compare: Annotated[
        list[str] | None,
        _option(
            "compare",
            "VARIANT",
            "Another run, with options changed: atomic, or strategy=best-fit,with=more.yaml. "
            "For requests: a policy or a config file. Repeatable.",
        ),
    ] = None,
    load: Annotated[str | None, _option("load", "X", "Work arrives X times as fast.")] = None,
    copies: Annotated[str | None, _option("copies", "N", "Each job arrives N times.")] = None,
    seed: Annotated[str | None, _option("seed", "N", "Fixes all chance; 0 by default.")] = None,
    until: Annotated[str | None, _option("until", "TIME", "When to stop, such as 2w.")] = None,
    outages: Annotated[
        list[str] | None,
        _option("outage", "KIND/NAME@FROM[..TO]", "Lose a node or cluster for a time. Repeatable."),
    ] = None,
    queueing: Annotated[
        str | None, _option("queueing", "NAME", "For every queue: strict, best-effort or backfill.")
    ] = None,
    run_time: Annotated[
        str | None, _option("run-time", "TIME", "How long jobs run that do not say.")
    ] = None,
    estimates: Annotated[
        str | None,
        _option(
            "estimates",
            "X",
            "For backfill: jobs that declare no limit estimate X times their run time.",
        ),
    ] = None,
    checkpoint: Annotated[
        str | None, _option("checkpoint", "TIME", "How often running jobs save their progress.")
    ] = None,
    patience: Annotated[
        str | None, _option("patience", "TIME", "Work that waits longer starved; 1d by default.")
    ] = None,
    clusters: options.Clusters = None,
    atomic: options.Atomic = False,
    isolated: options.Isolated = False,
    stages: options.Stages = None,
    strategy: options.Strategy = None,
    overlays: options.With = None,
    without: options.Without = None,
    replicas: Annotated[
        int | None, _option("replicas", "N", "Requests: how many replicas; 8 by default.")
    ] = None,
    cache_blocks: Annotated[
        int | None,
        _option("cache-blocks", "N", "Requests: 512-token blocks in each cache; 2000 by default."),
    ] = None,
    prefill_rate: Annotated[
        float | None,
        _option("prefill-rate", "N", "Requests: prompt tokens a second; 10000 by default."),
    ] = None,
    decode_time: Annotated[
        float | None,
        _option("decode-time", "SECONDS", "Requests: for each output token; 0.03 by default."),
    ] = None,
    max_running: Annotated[
        int | None,
        _option("max-running", "N", "Requests: the most that a replica decodes at once."),
    ] = None,
    everything: options.Everything = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if any work starves.")] = False,
) -> None:
    """Play jobs or requests in virtual time, and measure waits and utilisation."""
    console.require_input(paths or traces, clusters)
    changes = _changes(
        {"atomic": atomic, "isolated": isolated, "stages": stages, "strategy": strategy}
        | {"load": load, "copies": copies, "seed": seed, "until": until, "queueing": queueing}
        | {"run-time": run_time, "estimates": estimates, "checkpoint": checkpoint}
        | {"patience": patience, "with": overlays, "without": without, "outage": outages}
    )
    replica_options: dict[str, Any] = {
        "replicas": replicas,
        "cache_blocks": cache_blocks,
        "prefill_tokens_per_second": prefill_rate,
        "decode_seconds_per_token": decode_time,
        "max_running": max_running,
    }
    replica_options = {name: value for name, value in replica_options.items() if value is not None}
    warnings: Sequence[object] = ()
    starved = False
    with console.working() as progress:
        from apportion._api import simulations, variants
        from apportion._simulation.requests.replica import ReplicaModel

        first = variants.baseline(changes)
        with console.loading():
            sources = simulations.read_inputs(paths or (), traces or (), clusters or ())
        if sources.requests:
            if job_options := [name for name, _ in changes if name not in _FOR_BOTH]:
                raise InputError("applies to jobs, not to requests", field=f"--{job_options[0]}")
            progress.begin("Simulating")
            model = ReplicaModel(**replica_options)
            measured = simulations.simulate_request_trace(sources, first, compare or (), model)
            result = _present_requests(measured, output)
        else:
            if replica_options:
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
) -> object:
    from apportion._report import simulation_document, simulation_table
    from apportion._report.document import to_json

    if output is SimulateFormat.JSON:
        return to_json(simulation_document.of_jobs(results, warnings, everything=everything))
    if output is SimulateFormat.HTML:
        from apportion._report.html.jobs import jobs_page

        return jobs_page(results, warnings, everything=everything)
    page = console.new_page()
    simulation_table.write_jobs(page, results, everything=everything)
    return page


def _present_requests(results: "RequestResults", output: SimulateFormat) -> object:
    from apportion._report import simulation_document, simulation_table
    from apportion._report.document import to_json

    if output is SimulateFormat.JSON:
        return to_json(simulation_document.of_requests(results))
    if output is SimulateFormat.HTML:
        from apportion._report.html.requests import requests_page

        return requests_page(results)
    page = console.new_page()
    simulation_table.write_requests(page, results)
    return page
