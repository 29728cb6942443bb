"""A Workload's states, the moves between them, and the rules of its timers.

A Workload that is put starts in the state that its status shows. One without quota starts as it
was before the put, or else as Unqueued.
"""

from enum import StrEnum
from typing import Protocol

from msgspec.structs import replace

from apportion._model.journal import Journal
from apportion._model.queues import PodsReady
from apportion._model.workloads import Eviction, Workload

ASSUMED_SECONDS = 300  # how long a placement counts against a cluster whose summary lacks it


class WorkloadState(StrEnum):
    # Its LocalQueue is missing or stopped, a check failed, it lacks Pods, or it is not managed.
    UNQUEUED = "Unqueued"
    DEACTIVATED = "Deactivated"  # `spec.active` is false
    BACKOFF = "Backoff"  # until `requeueAt`
    PENDING = "Pending"
    # A namespace mismatch is stored on the Workload. A lack of quota or nodes is stored on its
    # equivalence class, so that any number of Workloads become inadmissible in one write.
    INADMISSIBLE = "Inadmissible"
    PREEMPTING = "Preempting"  # it waits for its victims to stop
    QUOTA_RESERVED = "QuotaReserved"  # it waits for admission checks
    ADMITTED = "Admitted"
    EVICTING = "Evicting"  # it keeps its quota until it has stopped
    EVICTED = "Evicted"  # and not requeued, as in a plan
    FINISHED = "Finished"  # or deleted, or replaced by a later put


_S = WorkloadState
# What a Workload without quota may become when it, its LocalQueue or its namespace changes.
_REQUEUED = frozenset({_S.PENDING, _S.UNQUEUED, _S.DEACTIVATED, _S.BACKOFF, _S.FINISHED})
# The outcomes of a head's turn: it fits, with or without checks, or its namespace is not selected.
_SCHEDULED = frozenset({_S.QUOTA_RESERVED, _S.ADMITTED, _S.INADMISSIBLE})

TRANSITIONS: dict[WorkloadState, frozenset[WorkloadState]] = {
    _S.UNQUEUED: _REQUEUED,
    _S.DEACTIVATED: _REQUEUED,
    _S.BACKOFF: _REQUEUED,
    _S.INADMISSIBLE: _REQUEUED,
    _S.PENDING: _REQUEUED | _SCHEDULED | {_S.PREEMPTING},
    _S.PREEMPTING: _REQUEUED | _SCHEDULED,
    _S.QUOTA_RESERVED: frozenset({_S.ADMITTED, _S.EVICTING, _S.FINISHED}),
    _S.ADMITTED: frozenset({_S.EVICTING, _S.FINISHED}),
    _S.EVICTING: _REQUEUED | {_S.EVICTED},  # once its quota is released
    _S.EVICTED: frozenset({_S.FINISHED}),
    _S.FINISHED: frozenset(),
}


class HasState(Protocol):
    state: WorkloadState


def transition(journal: Journal, workload: HasState, to: WorkloadState) -> None:
    """Change a Workload's state, if it differs. A move that is not in the table is a bug."""
    if to is not workload.state:
        if to not in TRANSITIONS[workload.state]:
            raise RuntimeError(f"a Workload cannot go from {workload.state} to {to}")
        journal.edit(workload).state = to


def due(workload: Workload, state: WorkloadState, rules: PodsReady | None) -> float | None:
    """When a Workload's back-off ends, or when it times out if it is admitted."""
    if state is not _S.ADMITTED:
        return workload.requeue_at if state is _S.BACKOFF else None
    if not workload.active:
        return None  # it is about to be evicted for that
    times = (_must_end_by(workload), _ready_by(workload, rules))
    return min((each for each in times if each is not None), default=None)


def time_out(workload: Workload, rules: PodsReady | None, now: float) -> tuple[Workload, Eviction]:
    """What an admitted Workload becomes once it is `due`, and its eviction."""
    assert workload.admission is not None
    eviction = Eviction(workload.key, workload.admission.cluster_queue, "Deactivated", at=now)
    if (end := _must_end_by(workload)) is not None and end <= now:
        eviction = replace(eviction, deactivation="MaximumExecutionTimeExceeded")
        return replace(workload, active=False), eviction
    assert rules is not None
    if rules.backoff_limit is not None and workload.requeues >= rules.backoff_limit:
        eviction = replace(eviction, deactivation="RequeuingLimitExceeded")
        return replace(workload, active=False), eviction
    requeue_at = now + min(rules.backoff_base * 2 ** min(workload.requeues, 32), rules.backoff_max)
    queued_at, requeues = now if rules.requeue_by_eviction else None, workload.requeues + 1
    return (
        replace(workload, queued_at=queued_at, requeue_at=requeue_at, requeues=requeues),
        replace(eviction, reason="PodsReadyTimeout", requeue_at=requeue_at, requeues=requeues),
    )


def _must_end_by(workload: Workload) -> float | None:
    if workload.admitted_at is None or workload.max_execution_time is None:
        return None
    return workload.admitted_at + (workload.max_execution_time - workload.past_run_time)


def _ready_by(workload: Workload, rules: PodsReady | None) -> float | None:
    if rules is None or workload.admitted_at is None or workload.pods_ready is not False:
        return None
    if workload.unready_since is None:
        return workload.admitted_at + max(rules.timeout, 1)  # conditions count whole seconds
    return workload.unready_since + rules.recovery_timeout if rules.recovery_timeout else None
