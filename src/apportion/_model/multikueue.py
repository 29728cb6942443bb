"""MultiKueue: the worker clusters that a manager sends its Workloads to."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from apportion._model.durations import format_duration
from apportion._model.frozen import EMPTY
from apportion._model.reasons import Reason

Dispatcher = Literal["all-at-once", "incremental", "external"]
ROUND_SECONDS = 300  # after which the incremental dispatcher nominates more workers


class MultiKueueSettings(Struct, frozen=True):
    dispatcher: Dispatcher = "all-at-once"
    step_size: int = 3
    keeps_order: bool = True  # of the MultiKueueConfig; or else workers are nominated by name
    worker_lost_timeout: float = 900


class WorkerFact(Struct, frozen=True, omit_defaults=True):
    """What became of a Workload in one worker. The states are the plan document's words."""

    name: str
    state: Literal[
        "chosen", "also-admits", "must-preempt", "waits", "not-nominated", "unreachable", "unknown"
    ]
    why: str = ""  # it waits

    def __str__(self) -> str:
        return self.why or _STATES[self.state]


_STATES = {
    "chosen": "admitted it",
    "also-admits": "would admit it too, and takes it if it is quicker",
    "must-preempt": "would admit it only after preempting, which it starts to do",
    "waits": "has not admitted it",
    "not-nominated": "is not nominated",
    "unreachable": "cannot be reached",
    "unknown": "is not in the input",
}


class WorkerChoice(Struct, frozen=True):
    """How far a Workload that has quota on the manager has got with its workers."""

    nominated: tuple[str, ...] = ()
    worker: str = ""  # the one that has admitted it
    rounds: int = 0  # in which this plan nominated workers
    facts: tuple[WorkerFact, ...] = ()  # as they were when this plan chose the worker

    @property
    def delay(self) -> int:
        """The seconds that the incremental dispatcher took to come to its last workers."""
        return max(self.rounds - 1, 0) * ROUND_SECONDS

    def __str__(self) -> str:
        delay = f", after {format_duration(self.delay)}" if self.delay else ""
        return f"in worker {self.worker}{delay}"


class Workers(Struct, frozen=True):
    """Where a piece of work may be sent."""

    check: str  # the AdmissionCheck that is Ready once a worker has admitted it
    names: tuple[str, ...]  # in the order of its MultiKueueConfig
    unreachable: frozenset[str]
    unknown: frozenset[str]  # the input lacks their queues
    recorded: Mapping[str, WorkerChoice] = EMPTY  # by the name of each Workload that has quota
    together: bool = False  # all its Workloads go to the worker of the first
    rejection: str = ""  # why MultiKueue does not take it


class AwaitingWorker(Reason, frozen=True, tag="awaiting-worker"):
    HEADING = "no worker cluster admits it"
    workers: tuple[WorkerFact, ...]

    def __str__(self) -> str:
        shown = sorted(self.workers, key=lambda each: not each.why)[:3]
        parts = [f"in {w.name}, {w}" if w.why else f"{w.name} {w}" for w in shown]
        rest = len(self.workers) - len(shown)
        more = f"; and {rest:,} more" if rest else ""
        return f"it has quota on the manager, but no worker admits it: {'; '.join(parts)}{more}"


class WorkerLost(Reason, frozen=True, tag="worker-lost"):
    HEADING = "its worker cluster is down"
    MESSAGE = "its worker {worker} is down, and MultiKueue has not yet given up on it"
    worker: str
