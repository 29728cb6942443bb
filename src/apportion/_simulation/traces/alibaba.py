"""The pod list of Alibaba's 2023 GPU trace."""

from apportion._files.tables import CsvRow, Table
from apportion._model.errors import InputWarning
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import CPU, GPU, MEMORY
from apportion._simulation.traces.columns import cached_by_columns, duration, read_times
from apportion._simulation.traces.jobs import JobTemplate, JobTrace, TracedJob

NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu")
POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu")
_TEMPLATE_COLUMNS = (*POD_COLUMNS[1:], "gpu_milli", "gpu_spec", "qos")
_UNTIMED = "not in the file, so the pods arrive a second apart and have no run time"


def read_pods(table: Table) -> JobTrace:
    trace = JobTrace(table.file)
    template_of = cached_by_columns(_TEMPLATE_COLUMNS, _template)
    times = read_times(table, "creation_time") if table.has("creation_time") else None
    if times is None:
        trace.warnings.append(InputWarning("pod list", "creation_time", _UNTIMED))
    for number, row in enumerate(table):
        name, at = row.parsed("name", str), times[number] if times else number
        started = duration(row, "scheduled_time")
        run_time, waited = _run_time(row, at), None if started is None else max(started - at, 0)
        trace.jobs.append(TracedJob(name, at, run_time, template_of(row), None, row.line, waited))
    return trace


def _run_time(row: CsvRow, created: float) -> float | None:
    """From when the pod was scheduled, or else created, until it was deleted."""
    ended, started = duration(row, "deletion_time"), duration(row, "scheduled_time")
    return None if ended is None else max(ended - (created if started is None else started), 0)


def _template(row: CsvRow) -> JobTemplate:
    gpus, share = row.count("num_gpu", 0), row.count("gpu_milli", WHOLE_GPU)
    if share > WHOLE_GPU:
        raise row.error("gpu_milli", f"expected at most {WHOLE_GPU}, found {share}")
    share = share % WHOLE_GPU if gpus == 1 else 0
    return JobTemplate(
        tuple(amounts(row, 0 if share else gpus).items()),
        queue_hints=(row.text("qos").lower(),) if row.text("qos") else (),
        gpu_share=share,
        gpu_types=tuple(sorted(set(filter(None, row.text("gpu_spec").split("|"))))),
    )


def amounts(row: CsvRow, gpus: int) -> dict[str, str]:
    sizes = {CPU: f"{row.count('cpu_milli')}m", MEMORY: f"{row.count('memory_mib')}Mi"}
    return sizes | {GPU: str(gpus)} if gpus else sizes
