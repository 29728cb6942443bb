"""`simulate`, for the command and for Python: its options, and the runs that they ask for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from apportion._api import simulations, variants
from apportion._api.inputs import Edits, Sources, as_sources
from apportion._api.policies import Policy
from apportion._api.progress import Progress
from apportion._api.results import Result, Row, as_names, flat_row
from apportion._model.errors import InputError
from apportion._report.document import Json
from apportion._report.request_simulation import requests_document
from apportion._report.simulation_text import jobs_document, nodes_text
from apportion._simulation.requests.measures import RequestResults
from apportion._simulation.results import JobResults

_FOR_BOTH = ("load", "seed", "seeds")  # the options that apply to requests as well as to jobs
_COUNTS = ("replicas", "prefill-replicas", "routers")
_REPLICA_MODEL = {  # by option, the field that it sets
    "cache-blocks": "cache_blocks",
    "prefill-rate": "prefill_tokens_per_second",
    "decode-time": "decode_seconds_per_token",
    "max-running": "max_running",
    "prefill-chunk": "prefill_chunk",
    "transfer-rate": "transfer_tokens_per_second",
}


class Simulated(Struct):
    results: JobResults | RequestResults
    warnings: Sequence[object]

    @property
    def fails(self) -> bool:
        """What `--check` tests."""
        if not isinstance(self.results, JobResults):
            return False
        return bool(self.results.undecided) or any(run.summary.starved for run in self.results.runs)

    def document(self, *, everything: bool) -> Json:
        if isinstance(self.results, RequestResults):
            return requests_document(self.results)
        return jobs_document(self.results, self.warnings, everything=everything)


class SimulateOptions:
    """The options that were given, named as the keywords of `simulate` are."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        given = {
            variants.option_name(name): value
            for name, value in keywords.items()
            if value is not None and value is not False
        }
        overlays = as_sources(given.pop("with", ()))
        overlays = [each if isinstance(each, Mapping) else os.fspath(each) for each in overlays]
        edits = Edits(overlays, as_names(given.pop("without", ())))
        if "stages" in given:
            given["stages"] = ",".join(as_names(given["stages"]))
        self.model = {field: given.pop(n) for n, field in _REPLICA_MODEL.items() if n in given}
        self.fields = as_names(given.pop("field", ()))
        self.counts = {name: list(map(str, _each(given.pop(name, ())))) for name in _COUNTS}
        self._compared = _each(given.pop("compare", ()))
        changes = [(name, each) for name, value in given.items() for each in _each(value)]
        self.first = replace(variants.baseline(changes), edits=edits)
        edited = [name for name, some in (("with", overlays), ("without", edits.without)) if some]
        self._for_jobs = [name for name, _ in changes if name not in _FOR_BOTH] + edited

    def check(self, inputs: simulations.SimulationInputs) -> None:
        """Refuse the options that do not apply to this kind of trace."""
        if inputs.requests and self._for_jobs:
            raise InputError("applies to jobs, not to requests", field=f"--{self._for_jobs[0]}")
        if not inputs.requests and (self.model or any(self.counts.values())):
            raise InputError("the replica model's options need a trace of requests")

    def run(
        self, inputs: simulations.SimulationInputs, progress: Progress | None = None
    ) -> Simulated:
        self.check(inputs)
        if not inputs.requests:
            runs = [self.first, *map(self.first.compared, self._compared)]
            return Simulated(*simulations.simulate_jobs(inputs, runs, progress))
        from apportion._api.request_simulations import request_runs

        if progress:
            progress.begin("Simulating")
        policies = request_runs(list(map(str, self._compared)), self.counts, self.model)
        measured = simulations.simulate_request_trace(inputs, self.first.settings, policies)
        return Simulated(measured, measured.notes)


def _each(value: Any) -> list[Any]:
    """The values of an option that may be repeated."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_several else [value]


def without_keys(keywords: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in names}


class Simulation(Result):
    """What `apportion.simulate` measured."""

    def rows(self) -> list[Row]:
        """One for each job that a run lists; for requests, one for each policy."""
        document = self.to_dict()
        if "runs" not in document:
            return [flat_row(each) for each in document["policies"]]
        return [
            {"run": run["name"]} | flat_row(each | {"nodes": nodes_text(each.get("nodes", {}))})
            for run in document["runs"]
            for each in run["work"]
        ]

    def queue_rows(self) -> list[Row]:
        """The waits in each ClusterQueue, in each run of jobs."""
        return [
            {"run": run["name"], "queue": name} | waits
            for run in self.to_dict().get("runs", ())
            for name, waits in run["waitsByQueue"].items()
        ]


def simulate(
    objects: Sources = (),
    *,
    trace: Sources = (),
    compare: variants.Comparison | Iterable[variants.Comparison] = (),
    load: float | None = None,
    copies: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    jitter: str | None = None,
    until: str | None = None,
    outage: str | Iterable[str] = (),
    queueing: str | None = None,
    run_time: str | None = None,
    estimates: float | None = None,
    checkpoint: str | None = None,
    patience: str | None = None,
    clusters: Mapping[str, Sources] | None = None,
    with_: Sources = (),
    without: str | Iterable[str] = (),
    atomic: bool = False,
    isolated: bool = False,
    stages: str | Iterable[str] | None = None,
    strategy: str | None = None,
    node_scorer: Policy | None = None,
    cluster_ranker: Policy | None = None,
    field: str | Iterable[str] = (),
    replicas: int | list[int] | None = None,
    prefill_replicas: int | list[int] | None = None,
    routers: int | list[int] | None = None,
    cache_blocks: int | None = None,
    prefill_rate: float | None = None,
    decode_time: float | None = None,
    max_running: int | None = None,
    prefill_chunk: int | None = None,
    transfer_rate: float | None = None,
    all: bool = False,
) -> Simulation:
    """Play jobs or requests in virtual time. The keywords are the command's options."""
    options = SimulateOptions(without_keys(locals(), "objects", "trace", "clusters", "all"))
    sources, traces = as_sources(objects), as_sources(trace)
    inputs = simulations.read_inputs(sources, traces, clusters or (), options.fields)
    return Simulation(options.run(inputs).document(everything=all))
