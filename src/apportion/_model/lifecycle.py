"""A Workload's states, and the moves between them.

A Workload that is put starts in the state that its status shows. One without quota starts as it
was before the put, or else as Unqueued.
"""

from enum import StrEnum
from typing import Protocol

from apportion._model.journal import Journal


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
