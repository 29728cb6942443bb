"""`simulate`, for the command and for Python: its options, and the runs that they ask for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from apportion._api import simulations, variants
from apportion._api.inputs import Edits, Sources, as_sources
from apportion._api.progress import Progress
from apportion._api.results import Result, Row, as_names, flat_row
from apportion._model.errors import InputError
from apportion._report.document import Json
from apportion._report.request_simulation import requests_document
from apportion._report.simulation_text import jobs_document
from apportion._simulation.requests.measures import RequestResults
from apportion._simulation.results import JobResults

_FOR_BOTH = ("load", "seed")  # the options that apply to requests as well as to jobs
_COUNTS = ("replicas", "prefill-replicas", "routers")
_REPLICA_MODEL = {  # by option, the field that it sets
    "cache-blocks": "cache_blocks",
    "prefill-rate": "prefill_tokens_per_second",
    "decode-time": "decode_seconds_per_token",
    "max-running": "max_running",
    "prefill-chunk": "prefill_chunk",
    "transfer-rate": "transfer_tokens_per_second",
}
_Path = str | os.PathLike[str]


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
    """The options that were given, by their names on the command line."""

    def __init__(self, given: Mapping[str, Any], edits: Edits) -> None:
        texts = {
            name: [str(each) for each in (value if isinstance(value, list | tuple) else [value])]
            for name, value in given.items()
            if value is not None and value is not False
        }
        self.fields = texts.pop("field", [])
        self._compared = texts.pop("compare", [])
        self._counts = {name: texts.pop(name, []) for name in _COUNTS}
        self._model = {_REPLICA_MODEL[n]: given[n] for n in _REPLICA_MODEL if texts.pop(n, None)}
        changes = [(name, text) for name, some in texts.items() for text in some]
        self._first = replace(variants.baseline(changes), edits=edits)
        edited = {"with": edits.overlays, "without": edits.without}
        self._for_jobs = [n for n, some in (texts | edited).items() if some and n not in _FOR_BOTH]

    def run(
        self, inputs: simulations.SimulationInputs, progress: Progress | None = None
    ) -> Simulated:
        if not inputs.requests:
            if self._model or any(self._counts.values()):
                raise InputError("the replica model's options need a trace of requests")
            runs = [self._first, *map(self._first.compared, self._compared)]
            return Simulated(*simulations.simulate_jobs(inputs, runs, progress))
        if self._for_jobs:
            raise InputError("applies to jobs, not to requests", field=f"--{self._for_jobs[0]}")
        from apportion._api.request_simulations import request_runs

        if progress:
            progress.begin("Simulating")
        policies = request_runs(self._compared, self._counts, self._model)
        measured = simulations.simulate_request_trace(inputs, self._first, policies, self.fields)
        return Simulated(measured, measured.notes)


class Simulation(Result):
    """What `apportion.simulate` measured."""

    def rows(self) -> list[Row]:
        """One for each job that a run lists; for requests, one for each policy."""
        document = self.to_dict()
        if "runs" not in document:
            return [flat_row(each) for each in document["policies"]]
        runs = document["runs"]
        return [{"run": run["name"]} | flat_row(each) for run in runs for each in run["work"]]


def simulate(
    objects: Sources = (),
    *,
    trace: _Path | Iterable[_Path] = (),
    compare: str | Iterable[str] = (),
    load: float | None = None,
    copies: int | None = None,
    seed: int | None = None,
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
    given = {
        "compare": as_names(compare),
        "load": load,
        "copies": copies,
        "seed": seed,
        "until": until,
        "outage": as_names(outage),
        "queueing": queueing,
        "run-time": run_time,
        "estimates": estimates,
        "checkpoint": checkpoint,
        "patience": patience,
        "atomic": atomic,
        "isolated": isolated,
        "stages": None if stages is None else ",".join(as_names(stages)),
        "strategy": strategy,
        "field": as_names(field),
        "replicas": replicas,
        "prefill-replicas": prefill_replicas,
        "routers": routers,
        "cache-blocks": cache_blocks,
        "prefill-rate": prefill_rate,
        "decode-time": decode_time,
        "max-running": max_running,
        "prefill-chunk": prefill_chunk,
        "transfer-rate": transfer_rate,
    }
    overlays = [
        each if isinstance(each, Mapping) else os.fspath(each) for each in as_sources(with_)
    ]
    options = SimulateOptions(given, Edits(overlays, as_names(without)))
    inputs = simulations.read_inputs(
        as_sources(objects), as_sources(trace), clusters or (), are_requests=bool(options.fields)
    )
    return Simulation(options.run(inputs).document(everything=all))
