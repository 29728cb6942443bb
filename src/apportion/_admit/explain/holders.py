"""Workloads as `explain` lists them. Fields are JSON keys; times are Unix seconds."""

from msgspec import Struct

from apportion._admit.cache.cluster_queue import QuotaReservation

MAX_NAMED = 10


class WorkloadFacts(Struct, frozen=True, rename="camel"):
    workload: str
    cluster_queue: str
    priority: int
    amount: str = ""  # of the resource that it is listed under
    since: float | None = None  # when it got its quota, if the input records that
    planned: bool = False  # it gets its quota only in this plan


def holder_facts(reservation: QuotaReservation, amount: str = "") -> WorkloadFacts:
    info, at = reservation.info, reservation.admission.reserved_at
    recorded = info.workload.admission
    is_planned = recorded is None or recorded.reserved_at != at
    since = None if is_planned else at or None
    queue = reservation.queue.name
    return WorkloadFacts(info.key, queue, reservation.priority, amount, since, is_planned)
