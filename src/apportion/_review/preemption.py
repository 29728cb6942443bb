"""Who may preempt each queue's work, before and after."""

from collections.abc import Iterator
from functools import cache

from apportion._admit.cache.cluster_queue import CohortTree
from apportion._audit.queues import borrowable
from apportion._audit.setup import FlavorResource, QueueSetup, quotas_in, some
from apportion._manifests import kinds
from apportion._model.queues import Preemption
from apportion._review.changes import AccessChange

_Borrowing = tuple[CohortTree, frozenset[FlavorResource]]  # a queue's tree, and what it can borrow


def changes(old: QueueSetup, new: QueueSetup, names: list[str]) -> Iterator[AccessChange]:
    """Queues that can borrow the same things have the same preemptors, which are found once."""

    @cache
    def changed(before: _Borrowing, after: _Borrowing) -> dict[str, list[str]]:
        was, now = _preemptors(old, *before), _preemptors(new, *after)
        by_policy: dict[str, list[str]] = {}
        for name in sorted(was | now):
            if was.get(name) != now.get(name):
                by_policy.setdefault(now.get(name, ""), []).append(name)
        return by_policy

    for name in names:
        subject = new.subject(kinds.CLUSTER_QUEUE, name)
        before, after = old.hierarchy.queues[name], new.hierarchy.queues[name]
        was, now = before.spec.preemption.within_queue, after.spec.preemption.within_queue
        if was != now:
            verb = "may no longer" if now == "Never" else "may now"
            message = f"its own work {verb} preempt it (withinClusterQueue: {now}, was {was})"
            yield AccessChange(subject, "preemption", message)
        sides = ((each.tree, frozenset(borrowable(each))) for each in (before, after))
        for policy, queues in changed(*sides).items():
            if others := [each for each in queues if each != name]:
                verb = f"may now preempt it while it borrows ({policy})"
                message = f"{some(others)} {verb if policy else 'may no longer preempt it'}"
                yield AccessChange(subject, "preemption", message)


def _preemptors(
    setup: QueueSetup, tree: CohortTree, borrowed: frozenset[FlavorResource]
) -> dict[str, str]:
    """Another queue's work is a candidate only while it borrows a resource that both have."""
    is_fair = setup.hierarchy.settings.fair_sharing
    return {
        name: _policy(queue.spec.preemption, is_fair=is_fair)
        for name, queue in tree.active_queues.items()
        if queue.spec.preemption.reclaim != "Never"
        and not borrowed.isdisjoint(quotas_in(queue.spec))
    }


def _policy(policy: Preemption, *, is_fair: bool) -> str:
    text = f"reclaimWithinCohort: {policy.reclaim}"
    if is_fair:
        return f"{text} with fair sharing"
    if policy.while_borrowing == "Never":
        return text
    limit = policy.max_priority_while_borrowing
    return f"{text}, borrowWithinCohort: {policy.while_borrowing}" + (
        "" if limit is None else f" up to {limit}"
    )
