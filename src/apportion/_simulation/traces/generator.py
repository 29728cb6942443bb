"""The `generator.yaml` of Kueue's scheduler performance test."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Literal

from apportion._files import Document
from apportion._files.schema import (
    Count,
    FieldError,
    Int32,
    Quantity,
    Raw,
    Schema,
    convert,
    unknown_fields,
)
from apportion._model.errors import InputWarning
from apportion._model.quantities import CPU, MEMORY, parse_amount
from apportion._model.selectors import HOSTNAME
from apportion._model.workloads import TopologyRequest
from apportion._simulation.traces.jobs import KUEUE_API, MOST_JOBS, JobTemplate, JobTrace, TracedJob

_MOST_OBJECTS = 100_000
_GROUP_LABEL, _GROUP = "tas-node-group", "tas"


class _Class(Schema, frozen=True):
    request: Quantity
    class_name: str = "workload"
    runtime_ms: Count = 0
    priority: Int32 = 0
    pod_count: Count = 1
    tas_constraint: Literal["", "required", "preferred", "balanced"] = ""
    tas_level: str = ""
    slice_size: Count = 0

    @property
    def is_balanced(self) -> bool:
        return bool(self.tas_level) and self.tas_constraint == "balanced"


class _WorkloadSet(Schema, frozen=True):
    count: Count = 0
    creation_interval_ms: Count = 0
    workloads: tuple[_Class, ...] = ()


class _QueueSet(Schema, frozen=True):
    nominal_quota: Quantity
    class_name: str = "cq"
    count: Count = 0
    borrowing_limit: Quantity = ""
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    workloads_sets: tuple[_WorkloadSet, ...] = ()


class _CohortSet(Schema, frozen=True):
    class_name: str = "cohort"
    count: Count = 0
    queues_sets: tuple[_QueueSet, ...] = ()


class _Capacity(Schema, frozen=True):
    cpu: Quantity = "96"
    memory: Quantity = "256Gi"


class _Level(Schema, frozen=True):
    name: str
    node_label: str
    count: Count = 0
    capacity: _Capacity = _Capacity()


class _Topology(Schema, frozen=True):
    name: str
    levels: tuple[_Level, ...]


class _Flavor(Schema, frozen=True):
    name: str = "rf"
    node_label: str = ""
    topology_name: str = ""


class _Generator(Schema, frozen=True):
    cohorts: tuple[_CohortSet, ...]
    topology: _Topology | None = None
    resource_flavor: _Flavor = _Flavor()


def is_generator(document: Document) -> bool:
    """Whether it is a `generator.yaml`. Having `cohorts` is not enough: Helm values may too."""
    cohorts = None if "kind" in document.value else document.value.get("cohorts")
    return isinstance(cohorts, list) and any(
        isinstance(each, dict) and each.keys() & {"className", "queuesSets"} for each in cohorts
    )


def read_generator(document: Document) -> JobTrace:
    """The queues, nodes and Workloads that Kueue's runner creates, under the same names."""
    try:
        generator = convert(document.value, _Generator, "")
        _check_quantities(generator)
        _check_size(generator)
    except FieldError as error:
        raise document.error(error.field, error.problem) from None
    unknown = unknown_fields(document.value, _Generator, "")
    warnings = [InputWarning("generator", each.field, each.problem) for each in unknown]
    trace = JobTrace(document.file, warnings=warnings)
    _add_flavor(trace, generator.resource_flavor)
    if generator.topology:
        _add_topology(trace, generator.topology)
    for name, cohort, queues in _queues(generator):
        _add_queue(trace, name, cohort, queues, generator.resource_flavor.name)
        for index, workload_set in enumerate(queues.workloads_sets):
            trace.jobs += _jobs(name, index, workload_set)
    return trace


def _queue_sets(generator: _Generator) -> Iterator[tuple[str, _CohortSet, int, _QueueSet]]:
    for c, cohorts in enumerate(generator.cohorts):
        for q, queues in enumerate(cohorts.queues_sets):
            yield f"cohorts[{c}].queuesSets[{q}]", cohorts, q, queues


def _classes(generator: _Generator) -> Iterator[tuple[str, _Class]]:
    for field, _, _, queues in _queue_sets(generator):
        for s, workload_set in enumerate(queues.workloads_sets):
            for w, each in enumerate(workload_set.workloads):
                yield f"{field}.workloadsSets[{s}].workloads[{w}]", each


def _check_quantities(generator: _Generator) -> None:
    given = {f"{field}.request": each.request for field, each in _classes(generator)}
    for field, _, _, queues in _queue_sets(generator):
        given[f"{field}.nominalQuota"] = queues.nominal_quota
        given[f"{field}.borrowingLimit"] = queues.borrowing_limit or 0
    for field, quantity in given.items():
        try:
            parse_amount(CPU, str(quantity))
        except ValueError as error:
            raise FieldError(field, str(error)) from None


def _check_size(generator: _Generator) -> None:
    queues = jobs = 0
    for _, cohorts, _, each in _queue_sets(generator):
        copies = cohorts.count * each.count
        queues += copies
        jobs += copies * sum(s.count * len(s.workloads) for s in each.workloads_sets)
    if not jobs:
        raise FieldError("cohorts", "makes no workloads; each count must be 1 or more")
    if queues > _MOST_OBJECTS or jobs > MOST_JOBS:
        problem = f"makes {queues:,} queues and {jobs:,} workloads"
        raise FieldError("cohorts", f"{problem}; the most is {_MOST_OBJECTS:,} and {MOST_JOBS:,}")
    if topology := generator.topology:
        counts = [level.count for level in topology.levels]
        if not 0 < len(counts) <= 16 or not 0 < prod(counts) <= _MOST_OBJECTS:
            problem = f"expected up to 16 levels that make 1 to {_MOST_OBJECTS:,} nodes"
            raise FieldError("topology.levels", problem)


def _queues(generator: _Generator) -> Iterator[tuple[str, str, _QueueSet]]:
    for _, cohorts, index, queues in _queue_sets(generator):
        if cohorts.count and queues.count:
            for c, q in product(range(cohorts.count), range(queues.count)):
                cohort = f"{cohorts.class_name}-{c}"
                yield f"{queues.class_name}-{index}-{q}-{cohort}", cohort, queues


def _jobs(queue: str, index: int, workload_set: _WorkloadSet) -> Iterator[TracedJob]:
    """The set's Workloads. Its classes alternate, and each comes one interval after the last."""
    templates = [_template(queue, each) for each in workload_set.workloads]
    for number in range(workload_set.count * len(templates)):
        repeat, turn = divmod(number, len(templates))
        each = workload_set.workloads[turn]
        at = (number + 1) * workload_set.creation_interval_ms / 1000
        name = f"{each.class_name}-{index}-{repeat}-{turn}"
        yield TracedJob(name, at, each.runtime_ms / 1000, templates[turn])


def _template(queue: str, each: _Class) -> JobTemplate:
    topology = None
    if each.is_balanced:
        topology = TopologyRequest("unconstrained", slices=((each.tas_level, each.slice_size),))
    elif each.tas_level and each.tas_constraint in ("required", "preferred"):
        topology = TopologyRequest(each.tas_constraint, each.tas_level)
    return JobTemplate(
        ((CPU, str(each.request)),),
        pods=max(each.pod_count, 1) if each.tas_level else 1,
        priority=each.priority,
        namespace=queue,
        queue=queue,
        topology=topology,
        kind="Workload",
    )


def _add_flavor(trace: JobTrace, flavor: _Flavor) -> None:
    spec: Raw = {}
    if flavor.topology_name:
        labels = {flavor.node_label or _GROUP_LABEL: _GROUP}
        spec = {"topologyName": flavor.topology_name, "nodeLabels": labels}
    trace.add_object(KUEUE_API, "ResourceFlavor", {"name": flavor.name}, spec=spec)


def _add_topology(trace: JobTrace, topology: _Topology) -> None:
    levels = topology.levels
    spec = {"levels": [{"nodeLabel": level.node_label} for level in levels]}
    trace.add_object(KUEUE_API, "Topology", {"name": topology.name}, spec=spec)
    allocatable = {CPU: levels[-1].capacity.cpu, MEMORY: levels[-1].capacity.memory}
    for numbers in product(*(range(level.count) for level in levels)):
        place = list(zip(levels, numbers, strict=True))
        name = "node" + "".join(f"-{level.name[:1]}{number}" for level, number in place)
        labels = {level.node_label: f"{level.name}-{number}" for level, number in place}
        # The runner repeats hostnames from rack to rack, and real nodes do not.
        trace.add_node(name, {_GROUP_LABEL: _GROUP, **labels, HOSTNAME: name}, allocatable)


def _add_queue(trace: JobTrace, name: str, cohort: str, queues: _QueueSet, flavor: str) -> None:
    quota = {"name": CPU, "nominalQuota": queues.nominal_quota}
    if queues.borrowing_limit != "":
        quota["borrowingLimit"] = queues.borrowing_limit
    flavors = [{"name": flavor, "resources": [quota]}]
    spec = {
        "cohortName": cohort,
        "namespaceSelector": {},
        "preemption": {
            "reclaimWithinCohort": queues.reclaim_within_cohort,
            "withinClusterQueue": queues.within_cluster_queue,
        },
        "resourceGroups": [{"coveredResources": [CPU], "flavors": flavors}],
    }
    trace.add_object(KUEUE_API, "ClusterQueue", {"name": name}, spec=spec)
    local = {"name": name, "namespace": name}
    trace.add_object(KUEUE_API, "LocalQueue", local, spec={"clusterQueue": name})
