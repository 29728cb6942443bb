"""The fields of a job in a table, and `--field`, which says which column holds each."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from apportion._files.schema import likely
from apportion._model.durations import LOOSE_SYNTAX
from apportion._model.errors import InputError
from apportion._model.quantities import GPU

# Each field, and the other names that its column goes by.
SPELLINGS = {
    "arrival": ("arrival_time", "submit", "submit_time", "submitted", "created", "creation_time"),
    "run_time": ("duration", "elapsed"),
    "start": ("start_time", "started"),
    "end": ("end_time", "ended", "finished"),
    "max_run_time": ("time_limit",),
    "name": ("job", "job_name", "job_id", "id"),
    "namespace": (),
    "queue": (),
    "priority": (),
    "pods": ("replicas", "count"),
    "cpu": ("cpus",),
    "memory": (),
    "gpu": ("gpus", GPU),
    "gpu_type": ("gpu_model",),
}
_TIMES = ("arrival", "run_time", "start", "end", "max_run_time")
_UNITS = {
    **dict.fromkeys(_TIMES, tuple(LOOSE_SYNTAX.units)),
    "memory": ("Ki", "Mi", "Gi", "Ti", "k", "M", "G", "T"),
    "cpu": ("m",),
}
_OF_REQUESTS_TOO = {"priority"}


class MappedColumn(NamedTuple):
    name: str
    unit: str = ""  # of the cells that are bare numbers


JobFields = Mapping[str, MappedColumn]


def are_job_fields(options: Iterable[str]) -> bool:
    """Whether these `--field` options describe a table of jobs, and not a log of requests."""
    return any(name in SPELLINGS.keys() - _OF_REQUESTS_TOO for name, _ in _items(options))


def may_be_job_fields(options: Iterable[str]) -> bool:
    return all(name in SPELLINGS for name, _ in _items(options))


def read_job_fields(options: Iterable[str]) -> JobFields:
    """The mapping that options such as `arrival=submitted,memory=mem_gb:Gi` give."""
    fields = {}
    for name, source in _items(options):
        if name not in SPELLINGS or not source:
            problem = f"expected NAME=COLUMN with one of {', '.join(SPELLINGS)}, got {name[:60]!r}"
            raise InputError(problem + (likely(name, SPELLINGS) if source else ""), field="--field")
        column, _, unit = source.rpartition(":")
        has_unit = column and unit in _UNITS.get(name, ())
        fields[name] = MappedColumn(column, unit) if has_unit else MappedColumn(source)
    return fields


def _items(options: Iterable[str]) -> list[tuple[str, str]]:
    parts = (item.partition("=") for option in options for item in option.split(","))
    return [(name.strip().replace("-", "_"), source.strip()) for name, _, source in parts]
