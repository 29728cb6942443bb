"""Slurm's accounting, as `sacct --parsable2` prints it."""

import csv
import io
import re
from fractions import Fraction
from itertools import product
from math import ceil

from apportion._files.tables import CsvRow, Layouts, Table
from apportion._model.errors import InputError, InputWarning
from apportion._model.quantities import CPU, GPU, MEMORY, format_amount
from apportion._model.text import counted
from apportion._simulation.traces import columns
from apportion._simulation.traces.fields import JobFields
from apportion._simulation.traces.jobs import JobTemplate, JobTrace, TracedJob

_IDS = ("JobID", "JobIDRaw")
_TRES = ("AllocTRES", "ReqTRES")
_CPUS = ("AllocCPUS", "NCPUS")
LAYOUTS: Layouts = {f"sacct {a} {b}": (a, b) for a, b in product(_IDS, _TRES + _CPUS)}
_FORMAT = "JobID,Partition,Account,Submit,Eligible,Start,End,Elapsed,Timelimit,State,AllocTRES"
_QUEUES = ("Partition", "Account", "QOS")
_MAY_BE_MAPPED = ("name", "namespace", "queue", "priority", "gpu_type", "arrival")
_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d)", re.ASCII)
_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([KMGTP]?)", re.ASCII)
_EARLIEST = 100_000  # seconds since 1970
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
_FREE_TEXT = ("jobname", "constraints", "comment", "submitline", "workdir")
_STARTS_WITH_DIGIT = ("jobid", "jobidraw", "submit", "elapsed", "elapsedraw", "nnodes", "alloccpus")


def quoted(text: str) -> str:
    """The text as valid CSV. sacct quotes nothing, though a job's name may hold `"` or `|`."""
    lines = text.split("\n")
    header = lines[0].strip().lower().split("|")
    if not {"jobid", "jobidraw"} & set(header) or not (free := set(_FREE_TEXT) & set(header)):
        return text
    numeric = [at for at, name in enumerate(header) if name in _STARTS_WITH_DIGIT]
    output = io.StringIO()
    writer = csv.writer(output, delimiter="|", lineterminator="\n")
    for line in lines:
        cells = line.rstrip("\r").split("|")
        if (extra := len(cells) - len(header)) > 0:
            joined = (
                [*cells[:at], "|".join(cells[at : at + extra + 1]), *cells[at + extra + 1 :]]
                for at in sorted(map(header.index, free), reverse=True)
            )
            cells = next((c for c in joined if all(c[at][:1].isdigit() for at in numeric)), cells)
        writer.writerow(cells)
    return output.getvalue()


def read_jobs(table: Table, fields: JobFields) -> JobTrace:
    _check_columns(table, fields)
    mapped = {name: column.name for name, column in fields.items()}
    job_id, tres = _first(table, _IDS), _first(table, _TRES)
    shared = [tres, *_CPUS, "NNodes", *_QUEUES]
    shared += [column for name, column in mapped.items() if name not in ("name", "arrival")]
    template_of = columns.cached_by_columns(shared, lambda row: _template(row, tres, mapped))
    arrivals = columns.optional_times(table, "Submit") | columns.optional_times(table, "Eligible")
    if "arrival" in mapped:
        arrivals = columns.optional_times(table, mapped["arrival"])
    starts, ends = columns.optional_times(table, "Start"), columns.optional_times(table, "End")
    trace, never_ran, running, uneven = JobTrace(table.file, stops_at_limits=False), 0, 0, 0
    for row in (row for row in table if "." not in row.parsed(job_id, str)):  # not a step
        start, state = starts.get(row.line), row.text("State").upper()
        run_time = _run_time(row, start, ends.get(row.line))
        has_started = start is not None if table.has("Start") else run_time
        is_allocated = row.text(tres) or not table.has(tres)
        was_withdrawn = state.startswith(("PENDING", "CANCELLED", "REVOKED")) and not run_time
        if not (has_started and is_allocated) or was_withdrawn:
            never_ran += 1
            continue
        if (at := arrivals.get(row.line)) is None:
            raise row.error(mapped.get("arrival", "Submit"), "expected a time")
        if 0 < at < _EARLIEST:
            problem = "this may be a spreadsheet's day number; save the column as dates"
            raise row.error(mapped.get("arrival", "Submit"), problem)
        running += state.startswith(("RUNNING", "SUSPENDED"))
        (template, is_even), limit = template_of(row), _limit(row)
        uneven += not is_even
        waited = None if start is None else max(start - at, 0)
        name = row.text(mapped.get("name", job_id)) or row.text(job_id)
        trace.jobs.append(TracedJob(name, at, run_time, template, limit, row.line, waited))
    trace.note_unfinished(never_ran=never_ran, running=running)
    if uneven:
        message = "unequal numbers of GPUs on the nodes, so each GPU is taken as a pod"
        trace.warnings.append(InputWarning("job trace", counted(uneven, "job"), message))
    if not table.has(tres):
        message = "not in the file, so the jobs ask for no GPUs or memory"
        trace.warnings.append(InputWarning("job trace", "column AllocTRES", message))
    return trace


def _check_columns(table: Table, fields: JobFields) -> None:
    if others := [name for name in fields if name not in _MAY_BE_MAPPED]:
        problem = f"sacct's output takes only {', '.join(_MAY_BE_MAPPED)}, not {others[0]}"
        raise InputError(problem, field="--field")
    has_span = table.has("Start") and table.has("End")
    is_timed = has_span or table.has("Elapsed") or table.has("ElapsedRaw")
    if not (is_timed and (table.has("Submit") or table.has("Eligible") or "arrival" in fields)):
        problem = f"expected the columns Submit and Elapsed; run sacct -P --format={_FORMAT}"
        raise InputError(problem, file=table.file)


def _first(table: Table, names: tuple[str, ...]) -> str:
    return next(filter(table.has, names), names[0])


def _run_time(row: CsvRow, start: float | None, end: float | None) -> float | None:
    if row.text("ElapsedRaw"):
        return row.count("ElapsedRaw")
    if row.text("Elapsed"):
        return row.parsed("Elapsed", _seconds)
    return None if start is None or end is None else columns.elapsed(row, "End", start, end)


def _limit(row: CsvRow) -> float | None:
    if row.text("Timelimit").lower() not in _NO_LIMIT:
        return row.parsed("Timelimit", _seconds)
    is_limited = row.text("TimelimitRaw").lower() not in _NO_LIMIT
    return row.count("TimelimitRaw") * 60 if is_limited else None


def _seconds(text: str) -> int:
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError(f"expected a duration such as 1-02:30:00, found {text[:40]!r}")
    days, hours, minutes, seconds = map(int, found.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _template(row: CsvRow, column: str, mapped: dict[str, str]) -> tuple[JobTemplate, bool]:
    """A pod for each of its nodes, and whether its GPUs divide evenly among those."""
    tres = row.parsed(column, _totals) if row.text(column) else {}
    typed = {name.partition(":")[2]: n for name, n in tres.items() if name.startswith("gres/gpu:")}
    gpus = tres.get("gres/gpu") or sum(typed.values())
    nodes = max(tres.get("node") or row.parsed("NNodes", _amount, 1), 1)
    cores = tres.get("cpu") or row.parsed(_CPUS[0], _amount, row.parsed(_CPUS[1], _amount, 0))
    pods = max(gpus, nodes) if gpus % nodes else nodes
    if pods >= 2**31:
        raise row.error(column, f"expected fewer nodes, found {pods:,}")
    totals = {CPU: cores * 1000, MEMORY: tres.get("mem", 0), GPU: gpus}
    each = {name: total // pods or 1 for name, total in totals.items() if total}
    own = {name: row.text(source) for name, source in mapped.items()}
    types = [own["gpu_type"]] if "gpu_type" in own else [name for name in typed if typed[name]]
    template = JobTemplate(
        tuple((name, format_amount(name, amount)) for name, amount in each.items()),
        pods=pods,
        priority=row.count(mapped["priority"], 0) if "priority" in mapped else 0,
        namespace=own.get("namespace", ""),
        queue=own.get("queue", ""),
        queue_hints=() if "queue" in own else tuple(filter(None, map(row.text, _QUEUES))),
        gpu_types=tuple(sorted(filter(None, types))) if gpus else (),
    )
    return template, pods == nodes


def _totals(text: str) -> dict[str, int]:
    """Of a list such as `cpu=8,gres/gpu:a100=2,mem=64G,node=1`. Memory is in bytes."""
    totals = {}
    for item in text.split(","):
        name, has_value, value = (part.strip() for part in item.lower().partition("="))
        if not has_value:
            raise ValueError(f"expected a list such as cpu=8,mem=64G,node=1, found {text[:60]!r}")
        if name in ("cpu", "mem", "node", "gres/gpu") or name.startswith("gres/gpu:"):
            in_megabytes = name == "mem" and value[-1:].isdigit()
            totals[name] = _amount(value.upper() + "M" * in_megabytes)
    return totals


def _amount(text: str) -> int:
    """Slurm's suffixes are powers of 1024."""
    if not (found := _AMOUNT.fullmatch(text)):
        raise ValueError(f"expected an amount such as 8 or 62.50G, found {text[:40]!r}")
    return ceil(Fraction(found[1]) * (1 << 10 * " KMGTP".index(found[2] or " ")))
