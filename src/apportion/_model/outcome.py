"""Every decision of a plan, with its reasons. Tables, JSON, HTML and status are views of this."""

from typing import Literal

from msgspec import Struct

from apportion._model.clusters import Binding, Division
from apportion._model.errors import Notice
from apportion._model.queues import QueueUsage
from apportion._model.reasons import Reason
from apportion._model.seats import Packing
from apportion._model.workloads import Admission, Eviction, Workload


def scoped(cluster: str, key: str) -> str:
    """The plan's key for something in a member cluster, or in the hub if `cluster` is empty."""
    return f"{cluster}:{key}" if cluster else key


class WorkloadOutcome(Struct):
    workload: Workload  # as it was given: its own `admission` is the one from before the plan
    cluster: str
    work: str  # the key of the Work that it belongs to
    cluster_queue: str = ""  # known even while it waits, if its LocalQueue exists
    admission: Admission | None = None
    eviction: Eviction | None = None
    reason: Reason | None = None  # why it is pending or only reserved

    @property
    def state(self) -> Literal["admitted", "reserved", "pending", "preempted", "evicted"]:
        if self.admission:
            return "reserved" if self.admission.awaited_checks else "admitted"
        if self.eviction:
            return "preempted" if self.eviction.preemptor else "evicted"
        return "pending"


class BindingOutcome(Struct):
    binding: Binding
    division: Division | None = None
    reason: Reason | None = None  # why there is no division


class Outcome(Struct):
    """Each mapping is sorted by its keys, which are those of the plan document."""

    workloads: dict[str, WorkloadOutcome]
    bindings: dict[str, BindingOutcome]
    packing: dict[str, dict[str, Packing]]  # by key, then by cluster
    cluster_queues: dict[str, QueueUsage]
    local_queues: dict[str, QueueUsage]
    cohorts: dict[str, QueueUsage]
    notices: list[Notice]
    now: float
