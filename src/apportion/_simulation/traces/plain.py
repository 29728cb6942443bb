"""A plain CSV of jobs: one a row, with its arrival, run time and requests."""

import re
from collections.abc import Iterator
from itertools import product
from math import ceil

from apportion._files.schema import likely
from apportion._files.tables import CsvRow, Layouts, Table
from apportion._model.errors import InputError, InputWarning
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import CPU, GPU, MEMORY, format_amount
from apportion._simulation.traces import columns
from apportion._simulation.traces.fields import SPELLINGS, JobFields, MappedColumn
from apportion._simulation.traces.jobs import JobTemplate, JobTrace, TracedJob

COLUMNS = ("arrival", "run_time")
_SUFFICIENT = (COLUMNS, ("arrival", "start", "end"))
_TEMPLATE_COLUMNS = ("namespace", "queue", "priority", "pods", "cpu", "memory", "gpu", "gpu_type")


def layouts(fields: JobFields) -> Layouts:
    """Every header that will do."""
    names = {name: (name, *others) for name, others in SPELLINGS.items()}
    names |= {name: (column.name,) for name, column in fields.items()}
    headers = (each for needed in _SUFFICIENT for each in product(*map(names.__getitem__, needed)))
    return {" ".join(header): header for header in headers}


def read_jobs(table: Table, fields: JobFields) -> JobTrace:
    header = _header(table, fields)
    if not any(table.has(header[name].name) for name in ("cpu", "memory", "gpu")):
        problem = "expected a column cpu, memory or gpu as well; name yours with --field gpu=COLUMN"
        raise InputError(problem, file=table.file)
    trace = JobTrace(table.file, warnings=[] if fields else list(_unread(table, header)))
    shared = [header[name].name for name in _TEMPLATE_COLUMNS]
    template_of = columns.cached_by_columns(shared, lambda row: _template(row, header))
    has_run_time, never_ran = table.has(header["run_time"].name), 0
    arrivals = columns.read_times(table, *header["arrival"])
    starts = columns.optional_times(table, *header["start"])
    ends = {} if has_run_time else columns.optional_times(table, *header["end"])
    for number, (row, at) in enumerate(zip(table, arrivals, strict=True), 1):
        start, end = starts.get(row.line), ends.get(row.line)
        run_time, limit = (columns.duration(row, *header[n]) for n in ("run_time", "max_run_time"))
        if start is None and not has_run_time:
            never_ran += 1
            continue
        if start is not None and end is not None:
            run_time = columns.elapsed(row, header["end"].name, start, end)
        waited = None if start is None else columns.elapsed(row, header["start"].name, at, start)
        name = row.text(header["name"].name) or f"job-{number}"
        trace.jobs.append(TracedJob(name, at, run_time, template_of(row), limit, row.line, waited))
    trace.note_unfinished(never_ran=never_ran)
    return trace


def _header(table: Table, fields: JobFields) -> JobFields:
    """The column of each field. One that the table lacks has a name that it lacks too."""
    taken = {table.position(column.name) for column in fields.values()} | {None}
    found = {
        name: next((n for n in (name, *others) if table.position(n) not in taken), f"no {name}")
        for name, others in SPELLINGS.items()
        if name not in fields
    }
    return {name: MappedColumn(column) for name, column in found.items()} | dict(fields)


def _unread(table: Table, header: JobFields) -> Iterator[InputWarning]:
    read = {table.position(column.name) for column in header.values()}
    for column in dict.fromkeys(table.columns):
        if table.columns.count(column) > 1 or table.position(column) not in read:
            hint = likely(column, SPELLINGS)
            yield InputWarning("job trace", f"column {column}", f"ignored{hint}")


def _template(row: CsvRow, header: JobFields) -> JobTemplate:
    column = header["gpu"].name
    gpus = row.number(column) if row.text(column) else 0
    if gpus < 0 or (gpus > 1 and gpus != int(gpus)) or gpus >= 2**31:
        problem = "expected a whole number of GPUs, or a share of one such as 0.5"
        raise row.error(column, f"{problem}, found {row.text(column)[:40]}")
    requests = {name: columns.amount(row, name, *header[name]) for name in (CPU, MEMORY)}
    requests[GPU] = int(gpus)
    types = re.split(r"\s*[|,;]\s*", row.text(header["gpu_type"].name)) if gpus else ()
    return JobTemplate(
        tuple((name, format_amount(name, amount)) for name, amount in requests.items() if amount),
        pods=row.count(header["pods"].name, 1, least=1),
        priority=row.count(header["priority"].name, 0, least=-(2**31)),
        namespace=row.text(header["namespace"].name),
        queue=row.text(header["queue"].name),
        gpu_share=ceil(gpus * WHOLE_GPU) if gpus < 1 else 0,
        gpu_types=tuple(sorted(set(filter(None, types)))),
    )
