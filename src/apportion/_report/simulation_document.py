"""What `simulate -o json` prints."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from apportion._report.document import Json
from apportion._simulation.requests.measures import RequestResults
from apportion._simulation.results import JobResults

VERSION = 1
_LISTED = 100  # workloads of each run, unless all are asked for


def of_jobs(results: JobResults, warnings: Sequence[object], *, everything: bool) -> Json:
    runs = [run if everything else replace(run, work=run.work[:_LISTED]) for run in results.runs]
    return {
        "version": VERSION,
        "simulated": "jobs",
        "summary": runs[0].summary,
        "runs": runs,
        "warnings": [str(warning) for warning in warnings],
    }


def of_requests(results: RequestResults) -> Json:
    head = {"version": VERSION, "simulated": "requests", "summary": {"finished": results.requests}}
    fields: Json = msgspec.to_builtins(results)
    return head | fields
