"""What becomes of work that holds quota: it is stopped, or its admission checks let it start."""

from msgspec.structs import replace

from apportion._admit.cache.cache import Books, awaited_checks, failed_check
from apportion._admit.cache.workload import Holding
from apportion._admit.scheduler.cycle import CycleResult
from apportion._model.pauses import Pausing
from apportion._model.workloads import Eviction


def inspect_holders(books: Books, now: float) -> Pausing[CycleResult]:
    entries = books.agenda.holders
    books.journal.assign(books.agenda, "holders", {})
    cycle = CycleResult([], [])
    for entry in entries:
        yield
        holding, key = entry.holding, entry.workload.key
        if holding is None or holding.evicting or not entry.workload.managed:
            continue
        if stop := _stop(books, holding):
            books.amend(holding, holding.admission, evicting=True)
            books.journal.assign(entry, "displacers", ())
            cycle.evicted.append(Eviction(key, holding.queue.name, stop[0], "", stop[1], now))
        elif (awaited := _awaited(holding)) != holding.admission.awaited_checks:
            admission = replace(holding.admission, awaited_checks=awaited)
            books.amend(holding, admission, evicting=False)
            if not awaited:
                cycle.admitted.append((key, admission))
    cycle.admitted.sort(key=lambda each: (each[1].reserved_at, each[0]))
    cycle.evicted.sort(key=lambda each: each.victim)
    return cycle


def _stop(books: Books, holding: Holding) -> tuple[str, str] | None:
    """Kueue's reason for evicting the work, if there is one, and the setting behind it."""
    workload = holding.entry.workload
    if not workload.active:
        return "Deactivated", "active: false"
    if workload.checks and (failed := failed_check(workload)):
        return "AdmissionCheck", f"{failed[0]}: {failed[1]}"
    # Hold lets work that has started run on, but takes back a mere reservation.
    stops = ("Hold", "HoldAndDrain") if holding.admission.awaited_checks else ("HoldAndDrain",)
    local = books.local_queues.get((workload.namespace, workload.queue))
    if local and local.stop_policy in stops:
        return "LocalQueueStopped", f"stopPolicy: {local.stop_policy}"
    if holding.queue.spec.stop_policy in stops:
        return "ClusterQueueStopped", f"stopPolicy: {holding.queue.spec.stop_policy}"
    return None


def _awaited(holding: Holding) -> tuple[str, ...]:
    awaited, queue, workload = (
        holding.admission.awaited_checks,
        holding.queue,
        holding.entry.workload,
    )
    if not awaited or (queue.inactive and queue.inactive[0] == "NotFound"):
        return awaited
    required = awaited_checks(queue, workload, holding.grant)
    pending = (name for name in awaited if workload.checks.get(name, "Ready") != "Ready")
    return tuple(sorted({*required, *pending}))
