"""Running a simulation: of jobs over a fleet, or of requests over replicas."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from apportion._analysis.undecided import find_undecided, may_leave_undecided
from apportion._api.inputs import ClusterDocument, Edits, Members, Source, read, read_members
from apportion._api.progress import Progress
from apportion._api.variants import Variant
from apportion._engine import Engine, Options, plan_all
from apportion._files import read_text
from apportion._files.text import STDIN, display_name
from apportion._manifests import FleetObjects, collect
from apportion._manifests.whatif.overlays import overlay
from apportion._model.errors import InputError, InputWarning
from apportion._model.events import HUB, Put
from apportion._model.undecided import Undecided
from apportion._simulation.requests.measures import RequestResults
from apportion._simulation.requests.replay import RequestRun, simulate_requests
from apportion._simulation.requests.traces import is_request_trace, read_fields, read_trace
from apportion._simulation.results import JobResults, RunResult
from apportion._simulation.scenario import Scenario, build_scenario
from apportion._simulation.simulator import Simulator
from apportion._simulation.statistics import summarise_run
from apportion._simulation.traces.generator import is_generator, read_generator
from apportion._simulation.traces.jobs import JobTrace
from apportion._simulation.traces.tables import is_job_table, read_job_table


class SimulationInputs(Struct):
    """The input, sorted by format."""

    documents: list[ClusterDocument] = field(default_factory=list)
    traces: list[JobTrace] = field(default_factory=list)
    requests: list[tuple[str, str]] = field(default_factory=list)  # (file, text)


def read_inputs(
    sources: Iterable[Source],
    traces: Iterable[Source] = (),
    clusters: Members = (),
    *,
    are_requests: bool = False,
) -> SimulationInputs:
    """Read the files, telling manifests, job traces and request traces apart by their content.

    A log in a format of its own cannot be told, so `are_requests` says that it is one.
    """
    inputs = SimulationInputs(read_members(clusters))
    for given, is_trace in ((sources, False), (traces, True)):
        for each in given:
            if isinstance(each, Mapping):
                inputs.documents += read([each])
            elif are_requests:
                inputs.requests.append((display_name(each), read_text(each)))
            else:
                _add(inputs, os.fspath(each), is_trace=is_trace)
    if inputs.requests and (inputs.documents or inputs.traces or len(inputs.requests) > 1):
        problem = "is a trace of requests, which is simulated alone; compare configs with --compare"
        raise InputError(problem, file=inputs.requests[0][0])
    return inputs


def simulate_jobs(
    inputs: SimulationInputs, variants: Sequence[Variant], progress: Progress | None = None
) -> tuple[JobResults, list[InputWarning]]:
    """Run each variant on the same input. Returns the results, and the warnings of all runs."""
    names = [variant.name for variant in variants]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two runs are named {repeated[0]!r}", field="--compare")
    from_traces = [(HUB, document) for trace in inputs.traces for document in trace.objects]
    fleet_objects = collect(inputs.documents + from_traces)
    # Edit them all first, so that bad input is reported before any long run.
    inventories = [_edited(fleet_objects, variant.edits) for variant in variants]
    warnings: set[InputWarning] = set()
    undecided: dict[str, Undecided] = {}

    def simulate(variant: Variant, inventory: FleetObjects) -> RunResult:
        scenario = build_scenario(inventory, inputs.traces, variant.settings)
        undecided.update(_undecided(scenario, variant.options))
        simulator = Simulator(scenario, variant.options, variant.settings)
        if progress:
            phase = f"Simulating {variant.name}, {len(scenario.arrivals):,} workloads; arrived"
            progress.begin(phase, lambda: len(simulator.histories))
        simulator.run()
        warnings.update(simulator.warnings)
        for cluster in simulator.engine.clusters():
            warnings.update(cluster.admitter.warnings() if cluster.has_queues else ())
        return summarise_run(variant.name, simulator, variant.settings)

    runs = tuple(map(simulate, variants, inventories))
    runs = tuple(_with_undecided(run, undecided) for run in runs) if undecided else runs
    return JobResults(runs, dict(sorted(undecided.items()))), sorted(warnings)


def _with_undecided(run: RunResult, keys: Collection[str]) -> RunResult:
    work = [replace(each, state="undecided") if each.key in keys else each for each in run.work]
    return replace(run, work=work)


def _undecided(scenario: Scenario, options: Options) -> dict[str, Undecided]:
    """What a plan cannot tell if all the work arrives at once, when the most of it competes."""
    if not may_leave_undecided(scenario.fleet):
        return {}
    arrivals = (*scenario.running, *scenario.arrivals)
    work = [Put(each.work(scenario.origin + each.at), each.cluster) for each in arrivals]
    fleet = replace(scenario.fleet, events=[*scenario.initial_state, *work])
    engine = Engine(replace(options, on_eviction="predict"))
    outcome = plan_all(engine, fleet.events, fleet.latest, ())
    return find_undecided(fleet, engine, outcome, over_time=True)


def simulate_request_trace(
    inputs: SimulationInputs,
    variant: Variant,
    runs: Mapping[str, RequestRun],
    fields: Iterable[str] = (),
) -> RequestResults:
    """Replay the trace for each run. `fields` are the options that map a log's fields."""
    file, text = inputs.requests[0]
    trace = read_trace(text, file, read_fields(fields))
    return simulate_requests(trace, runs, load=variant.settings.load, seed=variant.settings.seed)


def _edited(fleet_objects: FleetObjects, edits: Edits) -> FleetObjects:
    """The objects with the edits applied. Here `--with` may also name a CSV of nodes."""
    tables = [path for path in edits.overlays if isinstance(path, str) and _is_table(path)]
    for path in tables:
        trace = read_job_table(read_text(path), path)
        if trace.jobs:
            raise InputError("holds jobs, and --with takes only nodes or manifests", file=path)
        fleet_objects = overlay(fleet_objects, [(HUB, node) for node in trace.objects], ())
    rest = [path for path in edits.overlays if path not in tables]
    return Edits(rest, edits.without).apply(fleet_objects)


def _add(inputs: SimulationInputs, path: str, *, is_trace: bool) -> None:
    """Add a file to the inputs. A pipe can be read only once, so `is_trace` decides its format."""
    is_file = path != STDIN and _is_file(path)
    if is_file or (is_trace and not Path(path).is_dir()):
        file, text = display_name(path), read_text(path)
        if is_request_trace(text):
            inputs.requests.append((file, text))
            return
        if _is_table(path) or is_job_table(text) or (is_trace and not _may_be_manifests(text)):
            inputs.traces.append(_job_table(text, file))
            return
        if not is_file:
            raise InputError("is no CSV or request trace; name manifests as a PATH", file=file)
        del text
    for cluster, document in read([path]):
        if is_generator(document):
            inputs.traces.append(read_generator(document))
        else:
            inputs.documents.append((cluster, document))


def _job_table(text: str, file: str) -> JobTrace:
    try:
        return read_job_table(text, file)
    except InputError as error:
        if not is_job_table(text):
            error.problem += "; for a log of LLM requests, name its fields with --field"
        raise


def _is_table(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def _is_file(path: str) -> bool:
    try:
        return Path(path).is_file()
    except OSError:
        return False


def _may_be_manifests(text: str) -> bool:
    return "apiVersion" in text or "cohorts" in text
