"""Telling the CSV traces apart by their headers."""

from apportion._files.schema import likely
from apportion._files.tables import Layouts, has_header, parse_table
from apportion._model.errors import InputError
from apportion._model.frozen import EMPTY
from apportion._simulation.traces import alibaba, node_lists, plain, slurm
from apportion._simulation.traces.fields import JobFields
from apportion._simulation.traces.jobs import JobTrace


def is_job_table(text: str, fields: JobFields = EMPTY) -> bool:
    return has_header(text, _layouts(fields))


def read_job_table(text: str, file: str = "", fields: JobFields = EMPTY) -> JobTrace:
    # An error lists these alone, not every other spelling of a column.
    jobs = [fields[name].name if name in fields else name for name in plain.COLUMNS]
    usual = {"jobs": jobs, "pods": alibaba.POD_COLUMNS, "nodes": node_lists.COLUMNS}
    if not is_job_table(text, fields):
        parse_table(text, usual, file)
    table = parse_table(slurm.quoted(text), _layouts(fields), file)
    if table.layout in node_lists.LAYOUTS:
        if not node_lists.lists_nodes(table):
            parse_table(text, {"jobs": jobs}, file)
        trace = node_lists.read_nodes(table)
    elif table.layout == "pods":
        trace = alibaba.read_pods(table)
    else:
        for column in (each.name for each in fields.values() if not table.has(each.name)):
            problem = f"there is no column {column[:60]!r}{likely(column, table.columns)}"
            raise InputError(problem, file=file, field="--field")
        trace = (slurm if table.layout in slurm.LAYOUTS else plain).read_jobs(table, fields)
    if not trace.jobs and not trace.objects:
        problem = "no job in it has run" if trace.warnings else "the table has no rows"
        raise InputError(problem, file=file)
    return trace


def _layouts(fields: JobFields) -> Layouts:
    """The first that fits is taken, so columns that `--field` names come before any other."""
    own = plain.layouts(fields)
    first = (
        own
        if fields.keys() & {"gpu", "cpu", "memory", "run_time", "end"}
        else {"jobs": plain.COLUMNS}
    )
    return {**first, **slurm.LAYOUTS, "pods": alibaba.POD_COLUMNS, **own, **node_lists.LAYOUTS}
