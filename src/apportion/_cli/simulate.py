"""`apportion simulate`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from apportion._cli import console, options
from apportion._cli.options import Repeated, option

if TYPE_CHECKING:
    from apportion._api.simulation_call import Simulated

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
    seed: Annotated[str | None, option("N", "The random seed; 0 by default.")] = None,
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
        str | None, option("TIME", "Work that waits longer counts as starved; 1d by default.")
    ] = None,
    kubeconfig: options.LiveKubeconfig = None,
    context: options.LiveContext = "",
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
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if work waits past --patience.")
    ] = False,
) -> None:
    """Simulate jobs or LLM requests, and measure their waits."""
    live = console.live_cluster(kubeconfig, context)
    console.require_input(paths or trace, clusters, live)
    given = (
        {"atomic": atomic, "isolated": isolated, "stages": stages, "strategy": strategy}
        | {"load": load, "copies": copies, "seed": seed, "until": until, "queueing": queueing}
        | {"run-time": run_time, "estimates": estimates, "checkpoint": checkpoint}
        | {"patience": patience, "outage": outage, "compare": compare, "field": field}
        | {"replicas": replicas, "prefill-replicas": prefill_replicas, "routers": routers}
        | {"cache-blocks": cache_blocks, "prefill-rate": prefill_rate, "decode-time": decode_time}
        | {"max-running": max_running, "prefill-chunk": prefill_chunk}
        | {"transfer-rate": transfer_rate}
    )
    with console.working() as progress:
        from apportion._api.inputs import Edits
        from apportion._api.simulation_call import SimulateOptions
        from apportion._api.simulations import read_inputs

        how = SimulateOptions(given, Edits(overlays or (), without or ()))
        with console.loading():
            sources = [*(paths or ()), *live]
            inputs = read_inputs(sources, trace or (), clusters or (), are_requests=bool(field))
        simulated = how.run(inputs, progress)
        progress.begin("Writing")
        result = _present(simulated, output, everything=everything)
    console.warn(simulated.warnings, everything=everything)
    console.show(result)
    if check and simulated.fails:
        raise console.CheckFailed


def _present(simulated: "Simulated", output: SimulateFormat, *, everything: bool) -> str | bytes:
    from apportion._report.document import to_json
    from apportion._report.request_simulation import requests_table
    from apportion._report.simulation_text import jobs_table
    from apportion._simulation.results import JobResults

    if output is SimulateFormat.JSON:
        return to_json(simulated.document(everything=everything))
    results = simulated.results
    if output is SimulateFormat.HTML:
        from apportion._report.html.jobs import jobs_page
        from apportion._report.html.requests import requests_page

        if isinstance(results, JobResults):
            return jobs_page(results, simulated.warnings, everything=everything)
        return requests_page(results)
    if isinstance(results, JobResults):
        return jobs_table(console.new_page(), results, everything=everything)
    return requests_table(console.new_page(), results)
