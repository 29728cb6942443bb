"""What the controller keeps about each piece of work, beside its objects."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from apportion._kube.backoff import Backoff
from apportion._manifests.jobs.job import Job
from apportion._manifests.objects import GroupKind, Object, Ref
from apportion._model.clusters import Binding
from apportion._model.pods import Pod, PodTemplate
from apportion._model.work import Work
from apportion._model.workloads import Admission, Eviction, Workload

# `waiting` is ours to bind. `unbound` is another scheduler's, or gated.
PodState = Literal["waiting", "unbound", "bound", "terminating", "succeeded", "ended"]


@dataclass(slots=True, eq=False)
class WorkloadRecord:
    """A Workload, and what was decided about it that the cluster does not show yet."""

    obj: Object
    family: "WorkRecord"
    workload: Workload | None = None  # as the cluster shows it; None once it has finished
    read_from: tuple[object, ...] = ()
    generation: int = 0  # that it was last read at
    admission: Admission | None = None
    eviction: Eviction | None = None
    writing: bool = False
    foreign: str = ""  # why it is never admitted or evicted
    held: bool = False  # kept out of its queue for now
    reported: tuple[object, ...] = ()  # what its status as a waiting Workload was found right for
    is_readiness_kept: bool = False  # this leader has found its PodsReady condition right
    keeps_pod_sets: bool = False  # the server has refused to change their form


@dataclass(slots=True, eq=False)
class Member:
    """A Pod."""

    obj: Object
    family: "WorkRecord"
    state: PodState = "ended"
    assumed: str = ""  # the node that we are binding it to
    pod: Pod | None = None  # as the engine has it
    template: PodTemplate | None = None  # read while it waits
    holdup: str = ""  # why it is not offered for packing


@dataclass(slots=True, eq=False)
class Errand:
    """A ResourceBinding."""

    obj: Object
    family: "WorkRecord"
    binding: Binding | None = None  # as the engine has it
    writing: bool = False


@dataclass(slots=True, eq=False)
class WorkRecord:
    head: Ref
    key: str
    tickets: dict[str, WorkloadRecord] = field(default_factory=dict)
    errand: Errand | None = None
    members: dict[str, Member] = field(default_factory=dict)
    waiting: dict[str, Member] = field(default_factory=dict)
    states: Counter[PodState] = field(default_factory=Counter)
    # An owner that the store lacks. Its watch may only be behind, so we ask before we act.
    unseen_owner: tuple[Ref, str] | None = None
    is_orphan: bool = False
    # Read from the objects.
    top: Object | None = None
    job: Job | None = None
    ticket: WorkloadRecord | None = None  # the Workload that its Pods run under
    draft: WorkloadRecord | None = None  # the Workload that a queued Job is about to get
    work: Work | None = None  # as the engine has it
    gang: dict[str, list[Member]] = field(default_factory=dict)  # ready to bind, by pod set
    actual: dict[str, PodTemplate] = field(default_factory=dict)  # where Pods defy the Workload
    seated_at: int = 0  # by the occupancy's clock
    # The state of its writes.
    busy: bool = False
    refused: GroupKind | None = None  # it rests after a write of this kind was refused
    backoff: Backoff | None = None
    timer: asyncio.TimerHandle | None = None

    @property
    def owner(self) -> str:
        """The key that its Pods and seats are held under."""
        return self.ticket.obj.key if self.ticket else self.key
