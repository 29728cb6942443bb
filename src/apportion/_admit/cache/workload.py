"""The admit stage's record of one workload, and the state that its fields call for."""

from collections.abc import Hashable
from operator import attrgetter
from typing import NamedTuple

from apportion._admit.requests import ResourceGroups, WorkloadRequests
from apportion._model.lifecycle import WorkloadState
from apportion._model.workloads import Admission, Workload

FlavorIndexes = tuple[int, ...]  # for each `GroupRequest`, the flavor at which its search starts
LocalQueueKey = tuple[str, str]  # namespace, name
BY_RANK = attrgetter("rank")
IN_QUEUE = (WorkloadState.PENDING, WorkloadState.PREEMPTING)  # the states in a `PendingQueue`


class LastAssignment(NamedTuple):
    """Where an unfinished flavor search resumes, and what shows that it is out of date."""

    next_flavor_indexes: FlavorIndexes
    resource_groups: ResourceGroups
    cycle: int
    queue_generation: int


class WorkloadInfo:
    """A put that changes the Workload makes a new one. Only `transition` changes `state`."""

    def __init__(
        self, workload: Workload, requests: WorkloadRequests, waiting: "WorkloadInfo | None"
    ) -> None:
        """`waiting` is the workload's old record, if that had no quota."""
        self.workload = workload
        self.key = workload.key
        self.local_queue: LocalQueueKey = (workload.namespace, workload.queue)
        self.requests = requests
        self.state = _initial_state(workload, waiting)
        self.queued_at = workload.created if workload.queued_at is None else workload.queued_at
        self.rank = (-workload.priority, self.queued_at, workload.uid, self.key)  # lowest first
        self.pending_in: str | None = None  # the ClusterQueue whose status counts it as pending
        self.last_assignment: LastAssignment | None = None
        self.fit_key: Hashable = None  # the fit checker's equivalence key, once it is needed
        # For `preemption_history`.
        self.preempted_by: tuple[str, ...] = ()
        self.is_looping = False
        self.epoch: object = None
        self.barred_targets: tuple[object, frozenset[tuple[str, float]]] | None = None

    @property
    def is_preempting(self) -> bool:
        return self.state is WorkloadState.PREEMPTING

    def failed_checks(self) -> dict[str, str]:
        """The admission checks that turned it down, with their states."""
        return {name: s for name, s in self.workload.checks.items() if s in ("Retry", "Rejected")}

    def queued_state(self, has_local_queue: bool) -> WorkloadState:
        """The state that it should have without quota. A stopped LocalQueue counts as none."""
        workload = self.workload
        if not workload.active:
            return WorkloadState.DEACTIVATED
        if workload.hold:
            return WorkloadState.UNQUEUED
        if workload.requeue_at is not None:
            return WorkloadState.BACKOFF
        if not (has_local_queue and workload.managed) or (workload.checks and self.failed_checks()):
            return WorkloadState.UNQUEUED
        return self.state if self.state in IN_QUEUE else WorkloadState.PENDING


def reserved_state(admission: Admission) -> WorkloadState:
    return WorkloadState.QUOTA_RESERVED if admission.is_reserved_only else WorkloadState.ADMITTED


def _initial_state(workload: Workload, waiting: WorkloadInfo | None) -> WorkloadState:
    if workload.admission:
        return WorkloadState.EVICTING if workload.evicting else reserved_state(workload.admission)
    if waiting is None or waiting.state is WorkloadState.EVICTED:
        return WorkloadState.UNQUEUED
    return waiting.state
