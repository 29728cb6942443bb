"""What the controller keeps about each piece of work, beside its objects."""

import math
from asyncio import TimerHandle
from dataclasses import dataclass, field

from apportion._files.schema import Raw
from apportion._kube.tasks import Backoff
from apportion._manifests.conditions import is_condition_true
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job
from apportion._manifests.jobs.queued_pods import QueuedPods
from apportion._manifests.join import JoinedWork, WorkObjects
from apportion._manifests.objects import GroupKind, Object, Ref
from apportion._manifests.pods.bound import PodObject
from apportion._model.clusters import Binding
from apportion._model.work import Work
from apportion._model.workloads import Admission, Eviction, Workload


@dataclass(slots=True, eq=False)
class WorkloadRecord:
    """A Workload, and the decisions about it that the cluster does not show yet."""

    obj: Object
    work: "WorkRecord" = field(init=False)
    owner: Object | None = None  # the job that owns it, if we suspend and resume that kind
    is_driven: bool = False  # we start and stop what runs under it: that job, or its work's `pods`
    is_on_hold: bool | None = None  # whether its owner wants it out of its queue, if it can say
    workload: Workload | None = None  # as the cluster shows it; None once it has finished
    read_from: tuple[Object, Environment] | None = None
    admission: Admission | None = None
    eviction: Eviction | None = None
    ended_backoff: float | None = None  # the `requeueAt` that the engine has seen pass
    writing: bool = False
    unmanaged: str = ""  # why it is never admitted or evicted
    gated: bool = False  # kept out of its queue for now
    reported: tuple[object, ...] = ()  # the inputs for which its pending status was found right
    awaits_pods: bool = False  # `waitForPodsReady` is on, and it is driven
    new_readiness: str = ""  # the reason that its PodsReady condition should have, but has not
    is_readiness_kept: bool = False  # this leader has found its PodsReady condition right
    keeps_pod_sets: bool = False  # the server has refused to change their form

    @property
    def may_run(self) -> bool:
        """Whether the cluster shows it as admitted, and nothing is about to take that back."""
        workload, obj = self.workload, self.obj
        if not (workload and workload.admission) or workload.evicting or self.eviction:
            return False
        return is_condition_true(obj, "Admitted") and not obj.meta.deletion_timestamp

    @property
    def pod_specs(self) -> list[Raw]:
        return [s.get("template", {}).get("spec", {}) for s in self.obj.raw["spec"]["podSets"]]


@dataclass(slots=True, eq=False)
class WorkRecord:
    objects: WorkObjects
    spec: Work | None = None  # as the engine has it
    is_of_live_kind: bool = False  # its root is a job that we would suspend and resume
    pods: QueuedPods | None = None  # set if it is a queued Pod or pod group
    # Its Workloads: those with quota first, then the oldest, and the finished ones last.
    workloads: list[WorkloadRecord] = field(default_factory=list)
    uncreated_workload: WorkloadRecord | None = None  # the one that a queued job is about to get
    wanted_key: str = ""  # the key of that Workload, even while another one has it
    binding: Binding | None = None  # as the engine has it
    is_writing_binding: bool = False
    waiting: dict[str, PodObject] = field(default_factory=dict)  # the Pods that are ours to bind
    gate_reasons: dict[str, str] = field(default_factory=dict)  # why some of those are not packed
    reserved_at: dict[str, int] = field(default_factory=dict)  # `BoundPods.generation`, by unit
    # An owner that the store lacks, and its UID. Its watch may only be behind, so we ask first.
    unseen_owner: tuple[Ref, str] | None = None
    is_orphan: bool = False
    # The state of its writes.
    busy: bool = False
    refused: GroupKind | None = None  # it backs off after a write of this kind was refused
    backoff: Backoff | None = None
    timer: TimerHandle | None = None  # to reconcile it again at `timer_due`
    timer_due: float = math.inf

    def cancel_timer(self) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer, self.timer_due = None, math.inf

    @property
    def gets_no_workload(self) -> bool:
        """Whether Kueue would make none for its job, as when a priority class is missing."""
        workloads = self.joined.work.workloads if self.joined else ()
        return any(each.hold and not each.hold.HAS_WORKLOAD for each in workloads)

    @property
    def name(self) -> str:
        """For the log."""
        return "/".join(filter(None, self.objects.ref[1:]))

    @property
    def joined(self) -> JoinedWork | None:
        """There are several only for the Pods of a malformed group, and those are not bound."""
        return self.objects.joined[0] if len(self.objects.joined) == 1 else None

    @property
    def job(self) -> Job | None:
        """None if its job has ended or is malformed, too."""
        return self.joined.job if self.joined else None

    @property
    def job_workload(self) -> WorkloadRecord | None:
        """The Workload that its job or its queued Pods run under."""
        return next((each for each in self.workloads if each.is_driven and each.workload), None)

    @property
    def queued(self) -> list[WorkloadRecord]:
        """The Workloads that the engine is given."""
        if self.uncreated_workload:
            return [self.uncreated_workload]
        return [each for each in self.workloads if each.workload]
