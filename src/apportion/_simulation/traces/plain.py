"""A plain CSV of jobs: one a row, with its arrival, run time and requests."""

from collections.abc import Iterator
from itertools import product
from math import ceil

from apportion._files.schema import likely
from apportion._files.tables import CsvRow, Table
from apportion._model.errors import InputError, InputWarning
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import CPU, GPU, MEMORY, format_amount, parse_amount
from apportion._simulation.traces.columns import cached_by_columns, duration, read_times
from apportion._simulation.traces.jobs import JobTemplate, JobTrace, TracedJob

COLUMNS = ("arrival", "run_time")
# Each column, and the other names that it goes by.
_SPELLINGS = {
    "arrival": ("arrival_time", "submit", "submit_time", "submitted", "created", "creation_time"),
    "run_time": ("duration", "elapsed"),
    "max_run_time": ("time_limit",),
    "name": ("job", "job_name", "job_id", "id"),
    "namespace": (),
    "queue": (),
    "priority": (),
    "pods": ("replicas", "count"),
    "cpu": ("cpus",),
    "memory": (),
    "gpu": ("gpus", GPU),
}
_TEMPLATE_COLUMNS = ("namespace", "queue", "priority", "pods", "cpu", "memory", "gpu")
_HEADERS = product(*((name, *_SPELLINGS[name]) for name in COLUMNS))
LAYOUTS = {" ".join(columns): columns for columns in _HEADERS}


def read_jobs(table: Table) -> JobTrace:
    header = {
        name: next((each for each in (name, *others) if table.has(each)), name)
        for name, others in _SPELLINGS.items()
    }
    if not any(table.has(header[name]) for name in ("cpu", "memory", "gpu")):
        raise InputError("expected a column cpu, memory or gpu as well", file=table.file)
    trace = JobTrace(table.file, warnings=list(_unread(table, header)))
    shared = [header[name] for name in _TEMPLATE_COLUMNS]
    template_of = cached_by_columns(shared, lambda row: _template(row, header))
    times = read_times(table, header["arrival"])
    for number, (row, at) in enumerate(zip(table, times, strict=True), 1):
        run_time, limit = (duration(row, header[name]) for name in ("run_time", "max_run_time"))
        name = row.text(header["name"]) or f"job-{number}"
        trace.jobs.append(TracedJob(name, at, run_time, template_of(row), limit, row.line))
    return trace


def _unread(table: Table, header: dict[str, str]) -> Iterator[InputWarning]:
    read = {table.position(column) for column in header.values()}
    for column in dict.fromkeys(table.columns):
        if table.columns.count(column) > 1 or table.position(column) not in read:
            hint = likely(column, _SPELLINGS)
            yield InputWarning("job trace", f"column {column}", f"ignored{hint}")


def _template(row: CsvRow, header: dict[str, str]) -> JobTemplate:
    gpus = row.number(header["gpu"]) if row.text(header["gpu"]) else 0
    if gpus < 0 or (gpus > 1 and gpus != int(gpus)) or gpus >= 2**31:
        problem = "expected a whole number of GPUs, or a share of one such as 0.5"
        raise row.error(header["gpu"], f"{problem}, found {row.text(header['gpu'])[:40]}")
    requests = {name: _amount(row, header[name], name) for name in (CPU, MEMORY)} | {GPU: int(gpus)}
    return JobTemplate(
        tuple((name, format_amount(name, amount)) for name, amount in requests.items() if amount),
        pods=row.count(header["pods"], 1, least=1),
        priority=row.count(header["priority"], 0, least=-(2**31)),
        namespace=row.text(header["namespace"]),
        queue=row.text(header["queue"]),
        gpu_share=ceil(gpus * WHOLE_GPU) if gpus < 1 else 0,
    )


def _amount(row: CsvRow, column: str, resource: str) -> int:
    text = row.text(column)
    # A bare number is read as the table writes numbers, such as 0,5.
    quantity = text if not text or text[-1].isalpha() else str(row.number(column))
    return row.parsed(column, lambda _: parse_amount(resource, quantity), 0)
