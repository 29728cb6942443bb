"""The options that `simulate` and `size` share."""

from enum import StrEnum
from typing import Annotated

from apportion._cli.options import Repeated, option

# The parameters that say what to read and what to print. The others say how to simulate.
OF_THE_COMMAND = (
    "paths",
    "trace",
    "kubeconfig",
    "context",
    "clusters",
    "output",
    "everything",
    "check",
)
Format = StrEnum("Format", "TABLE JSON HTML")
Traces = Annotated[
    Repeated,
    option("FILE", "Jobs in CSV, from sacct or as a dump; nodes in CSV; or requests. Repeatable."),
]
Fields = Annotated[
    Repeated,
    option("NAME=COLUMN", "Where a trace has arrival, gpu, prompt-tokens and so on. Repeatable."),
]
Load = Annotated[str | None, option("X", "Work arrives X times as fast.")]
Copies = Annotated[str | None, option("N", "Each job arrives N times.")]
Seed = Annotated[str | None, option("N", "The random seed; 0 by default.")]
Outages = Annotated[
    Repeated, option("KIND/NAME@FROM[..TO]", "Lose a node or cluster for a time. Repeatable.")
]
Queueing = Annotated[
    str | None, option("NAME", "For every queue: strict, best-effort or backfill.")
]
RunTime = Annotated[str | None, option("TIME", "How long jobs run that do not say.")]
Estimates = Annotated[
    str | None,
    option("X", "For backfill: jobs that declare no limit estimate X times their run time."),
]
Checkpoint = Annotated[str | None, option("TIME", "How often running jobs save their progress.")]
CacheBlocks = Annotated[
    int | None, option("N", "Requests: 512-token blocks in each cache; 2000 by default.")
]
PrefillRate = Annotated[
    float | None, option("N", "Requests: prompt tokens a second; 10000 by default.")
]
DecodeTime = Annotated[
    float | None, option("SECONDS", "Requests: for each output token; 0.03 by default.")
]
MaxRunning = Annotated[
    int | None, option("N", "Requests: the most that a replica decodes at once.")
]
PrefillChunk = Annotated[
    int | None, option("N", "Requests: prompt tokens prefilled in a step; 512 by default.")
]
TransferRate = Annotated[
    float | None,
    option("N", "Requests: tokens a second from prefill to decode; 100000 by default."),
]
