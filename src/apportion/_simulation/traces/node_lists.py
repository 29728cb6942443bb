"""A CSV of nodes: a plain one, or Alibaba's."""

import re
from itertools import product

from apportion._files.tables import CsvRow, Layouts, Table
from apportion._model.errors import InputWarning
from apportion._model.quantities import CPU, GPU, MEMORY, PODS, format_amounts
from apportion._model.selectors import HOSTNAME
from apportion._simulation.traces import alibaba, columns
from apportion._simulation.traces.gpu_types import ALIBABA_MODEL, GPU_PRODUCT
from apportion._simulation.traces.jobs import JobTrace

COLUMNS = ("node", "gpu")
_SPELLINGS = {
    "node": ("node", "node_name", "hostname", "sn", "name"),
    CPU: ("cpu", "cpus"),
    MEMORY: ("memory",),
    GPU: ("gpu", "gpus", GPU),
    PODS: ("max_pods",),
    "type": ("gpu_type", "gpu_model", "model"),
    "count": ("count",),
    "labels": ("labels",),
}
_HEADERS = product(_SPELLINGS["node"], _SPELLINGS[CPU] + _SPELLINGS[GPU])
LAYOUTS: Layouts = {f"nodes {name} {size}": (name, size) for name, size in _HEADERS}
_OF_JOBS = re.compile(r"arriv|submi|start|time|duration|elapsed|created|queue$", re.IGNORECASE)
_OF_A_RESOURCE = re.compile(r"(num[-_ ]?|v)?(mem|ram\b|cpu|core|gpu)[^/]*$", re.IGNORECASE)
_MOST_ALIKE = 100_000


def lists_nodes(table: Table) -> bool:
    """False for a table of jobs whose columns are misnamed."""
    return table.has("sn") or not any(_OF_JOBS.search(n) for n in table.columns if "/" not in n)


def read_nodes(table: Table) -> JobTrace:
    """Each column that has no other meaning is a label."""
    header = {name: next(filter(table.has, each), each[0]) for name, each in _SPELLINGS.items()}
    is_alibabas = all(map(table.has, alibaba.NODE_COLUMNS))
    read = set(map(table.position, (*header.values(), *alibaba.NODE_COLUMNS * is_alibabas)))
    others = [column for column in table.columns if table.position(column) not in read]
    trace = JobTrace(table.file)
    for column in filter(_OF_A_RESOURCE.match, others):
        message = "read as a label; the columns for what a node has are cpu, memory and gpu"
        trace.warnings.append(InputWarning("node list", f"column {column}", message))
    for row in table:
        labels = {column: row.text(column) for column in others if row.text(column)}
        labels |= row.parsed(header["labels"], _labels, dict[str, str]())
        if model := row.text(header["type"]):
            labels = {GPU_PRODUCT: model} | ({ALIBABA_MODEL: model} if is_alibabas else {}) | labels
        gpus = row.count(header[GPU], 0)
        sizes = alibaba.amounts(row, gpus) if is_alibabas else _amounts(row, header, gpus)
        first, count = row.parsed(header["node"], str), row.count("count", 1, most=_MOST_ALIKE)
        for name in [first] if count == 1 else [f"{first}-{n + 1}" for n in range(count)]:
            trace.add_node(name, labels | {HOSTNAME: name}, sizes, row.line)
    return trace


def _amounts(row: CsvRow, header: dict[str, str], gpus: int) -> dict[str, str]:
    sizes = {name: columns.amount(row, name, header[name]) for name in (CPU, MEMORY, PODS)}
    if 0 < sizes[MEMORY] < 1 << 26:
        raise row.error(header[MEMORY], "this is in bytes; write a unit, as in 512Gi")
    return format_amounts({name: size for name, size in (sizes | {GPU: gpus}).items() if size})


def _labels(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in re.split(r"[\s,;]+", text) if item]
    if not all(key and sign for key, sign, _ in pairs):
        raise ValueError(f"expected labels such as zone=a;rack=r1, found {text[:60]!r}")
    return {key: value for key, _, value in pairs}
