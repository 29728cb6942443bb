"""What a simulation of jobs measured. Times are in seconds, and shares lie in 0..1."""

from typing import Literal

from msgspec import Struct, field

from apportion._model.undecided import Undecided
from apportion._simulation.intervals import Intervals
from apportion._simulation.settings import SimulationSettings

FinalState = Literal["finished", "timed-out", "lost", "running", "waiting", "undecided"]
Basis = Literal["nodes", "clusters", "quota"]


class _Result(Struct, frozen=True, rename="camel"):
    pass


class WaitStats(_Result, frozen=True):
    """All the time that work spent not running. For work that never started, that is so far."""

    count: int  # of the work that started
    mean: float
    p50: float
    p90: float
    p95: float
    p99: float
    max: float
    never_started: int


class RunSummary(_Result, frozen=True):
    workloads: int
    finished: int
    timed_out: int
    lost: int  # Pods that were stopped, and that nothing would create again
    running: int  # at the end
    waiting: int  # at the end
    starved: int
    preemptions: int
    interruptions: int
    lost_gpu_hours: float
    lost_cpu_hours: float
    seconds: float
    wait: WaitStats
    wait_for_nodes: WaitStats  # the part of each wait that the work had its quota


class WaitComparison(_Result, frozen=True):
    """The waits of the jobs whose trace says when they really started."""

    recorded: WaitStats
    simulated: WaitStats


class RecordedWaits(_Result, frozen=True):
    overall: WaitComparison
    by_queue: dict[str, WaitComparison]


class WaitIntervals(_Result, frozen=True):
    seeds: int
    overall: Intervals
    by_queue: dict[str, Intervals]


class Utilisation(_Result, frozen=True):
    """A share of the nodes, clusters or quota for one resource."""

    of: Basis
    resource: str
    mean: float
    while_waiting: float | None  # the mean over the time that any work waited
    over_time: tuple[float, ...]


class IdleQuota(_Result, frozen=True):
    """Quota reserved for work that had no cluster or no nodes."""

    resource: str
    hours: float  # in cores, GiB or devices
    share: float  # of all that was reserved
    over_time: tuple[float, ...]  # as a share of the quota


class Fragmentation(_Result, frozen=True):
    """The share of all GPUs that is free, but of no use to a typical GPU pod of the run."""

    mean: float
    while_waiting: float | None
    over_time: tuple[float, ...]


class TimeSeries(_Result, frozen=True):
    """Each series `over_time` has the mean for each step, from 0 to `seconds`."""

    step: float
    seconds: float
    waiting: tuple[float, ...]
    running: tuple[float, ...]
    most_waiting: int
    most_waiting_at: float  # when that was first reached
    waiting_peaks: tuple[int, ...]  # the most that waited at once in each step
    left_waiting: int  # at `seconds`, which may be before the run's end


class WorkResult(_Result, frozen=True, omit_defaults=True, gc=False):
    key: str
    state: FinalState
    queue: str
    priority: int
    arrived: float
    started: float | None
    ended: float | None
    waited: float
    starved: bool = False
    preemptions: int = 0
    interruptions: int = 0
    lost_gpu_hours: float = 0
    cause: str = ""  # shared by all the work that still waits for the same kind of reason
    message: str = ""
    gpus: float = 0  # that it asks for
    waited_for_nodes: float = 0
    recorded_wait: float | None = None
    nodes: dict[str, int] = {}  # its pods on each, as it last started


class RunResult(_Result, frozen=True):
    name: str
    settings: SimulationSettings
    summary: RunSummary
    waits_by_queue: dict[str, WaitStats]
    waits_by_local_queue: dict[str, WaitStats]
    waits_by_priority: dict[int, WaitStats]  # the highest first
    wait_percentiles: tuple[float, ...]  # the 0th to the 100th
    utilisation: tuple[Utilisation, ...]  # nodes before quota, and devices first
    idle_quota: tuple[IdleQuota, ...]
    fragmentation: Fragmentation | None
    time_series: TimeSeries = field(name="course")
    work: list[WorkResult]  # the starved first, then by the longest wait
    recorded_waits: RecordedWaits | None = None
    intervals: WaitIntervals | None = None  # if there were several seeds


class JobResults(_Result, frozen=True):
    runs: tuple[RunResult, ...]
    undecided: dict[str, Undecided] = {}  # in any run, whose figures count it by a best guess
