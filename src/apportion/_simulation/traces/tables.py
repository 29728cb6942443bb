"""Telling the CSV traces apart by their headers."""

from apportion._files.tables import has_header, parse_table
from apportion._model.errors import InputError
from apportion._simulation.traces import alibaba, plain
from apportion._simulation.traces.jobs import JobTrace

_LAYOUTS = {"pods": alibaba.POD_COLUMNS, "nodes": alibaba.NODE_COLUMNS, **plain.LAYOUTS}
# An error lists these alone, not every other spelling of a column.
_USUAL = {"jobs": plain.COLUMNS, "pods": alibaba.POD_COLUMNS, "nodes": alibaba.NODE_COLUMNS}


def is_job_table(text: str) -> bool:
    return has_header(text, _LAYOUTS)


def read_job_table(text: str, file: str = "") -> JobTrace:
    table = parse_table(text, _LAYOUTS if is_job_table(text) else _USUAL, file)
    read = {"pods": alibaba.read_pods, "nodes": alibaba.read_nodes}.get(table.layout)
    trace = (read or plain.read_jobs)(table)
    if not trace.jobs and not trace.objects:
        raise InputError("the table has no rows", file=file)
    return trace
