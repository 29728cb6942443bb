"""What `Engine.settle` returns. `work` is always the key of the Work concerned."""

from msgspec import Struct

from apportion._model.clusters import ScheduleResult
from apportion._model.packing import Packing
from apportion._model.reasons import Reason
from apportion._model.workloads import Admission, Eviction


class Admitted(Struct, frozen=True):
    """A Workload got its quota, or passed its admission checks."""

    work: str
    cluster: str
    workload: str
    admission: Admission


class Evicted(Struct, frozen=True):
    """A Workload must stop. The eviction says why, and whether it backs off or is deactivated."""

    work: str
    cluster: str
    eviction: Eviction
    waited_for: Reason | None = None  # if it timed out: what kept it from clusters or nodes


class Requeued(Struct, frozen=True):
    """A Workload's back-off has ended. This repeats for each `Put` that still has `requeue_at`."""

    work: str
    cluster: str
    workload: str


class Placed(Struct, frozen=True):
    work: str
    result: ScheduleResult


class Unschedulable(Struct, frozen=True):
    """No cluster takes the work. It is tried again when capacity is freed."""

    work: str
    reason: Reason


class Packed(Struct, frozen=True):
    """Pods got nodes, or did not. Those left without are tried again when capacity is freed."""

    work: str
    cluster: str
    owner: str  # the key of their scheduling unit
    packing: Packing


class Interrupted(Struct, frozen=True):
    """The work lost a node or a cluster that it ran on, or a pod, and is scheduled again."""

    work: str
    preempted: bool = False  # it lost a pod to one of higher priority


class FailedOver(Struct, frozen=True):
    """The work is evicted from a member. It may run on there for a while, until `Interrupted`."""

    work: str
    cluster: str
    cause: Reason


class Dispatched(Struct, frozen=True):
    """A MultiKueue worker has taken the work, or has come back with it."""

    work: str
    worker: str


Decision = (
    Admitted
    | Evicted
    | Requeued
    | Placed
    | Unschedulable
    | Packed
    | Interrupted
    | FailedOver
    | Dispatched
)
