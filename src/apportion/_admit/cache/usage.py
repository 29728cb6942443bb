"""The usage of queues and cohorts, as their status reports it."""

from apportion._admit.cache.cache import Books
from apportion._admit.cache.cluster_queue import Queue, Tally, add_usage
from apportion._admit.cache.fair_sharing import weighted_share
from apportion._admit.cache.hierarchy import Forest
from apportion._admit.cache.quota import Member, Usage, quotas_of
from apportion._model.queues import Cohort, LocalQueue, QueueUsage, ResourceGroup, ResourceUsage


def cluster_queue(forest: Forest, name: str) -> QueueUsage:
    queue = forest.queues[name]
    nominal, share = _nominal(queue.spec.resource_groups), _share(forest, queue.member)
    inactive = queue.inactive and (queue.inactive[0], f"ClusterQueue {name} {queue.inactive[1]}")
    return _usage(nominal, _total(queue), queue.spec.cohort, share, inactive)


def local_queue(books: Books, local: LocalQueue) -> QueueUsage:
    name = local.cluster_queue
    queue = books.forest.queues.get(name) or Queue(name, books.journal)
    inactive = None
    if local.stop_policy != "None":
        inactive = ("Stopped", f"LocalQueue {local.name} is stopped ({local.stop_policy})")
    elif queue.inactive:
        exists = name in books.forest.queue_specs
        reason = "ClusterQueueIsInactive" if exists else "ClusterQueueDoesNotExist"
        inactive = (reason, f"ClusterQueue {name} {queue.inactive[1]}")
    tally = queue.tallies.get((local.namespace, local.name)) or Tally()
    return _usage(_nominal(queue.spec.resource_groups), tally, name, None, inactive)


def cohorts(forest: Forest, tops: list[str]) -> dict[str, QueueUsage]:
    """These cohorts and those under them. Each one's figures include all that lies under it."""
    names = [name for name in tops if name in forest.cohorts or name in forest.faults]
    for name in names:
        names += [child.name for child in _children(forest, name)]
    totals: dict[str, tuple[Usage, Tally]] = {}
    usages = {}
    for name in reversed(names):
        spec = forest.cohort_specs.get(name) or Cohort(name)
        nominal, tally = totals[name] = _nominal(spec.resource_groups), Tally()
        parts = [(_nominal(q.spec.resource_groups), _total(q)) for q in forest.queues_in(name)]
        for quota, count in parts + [totals[child.name] for child in _children(forest, name)]:
            add_usage(nominal, quota, 1)
            tally.include(count)
        share, inactive = None, None
        if fault := forest.faults.get(name):
            inactive = (fault.condition, f"Cohort {name} is in or under {fault.name}")
        else:
            share = _share(forest, forest.cohorts[name])
        usages[name] = _usage(_by_flavor(nominal), tally, spec.parent, share, inactive)
    return dict(sorted(usages.items()))


def _children(forest: Forest, name: str) -> list[Member]:
    return forest.cohorts[name].cohorts if name in forest.cohorts else []


def _by_flavor(usage: Usage) -> Usage:
    """Flavors in the order that they first appear, resources by name."""
    turn = {flavor: at for at, flavor in enumerate(dict.fromkeys(slot[0] for slot in usage))}
    return dict(sorted(usage.items(), key=lambda row: (turn[row[0][0]], row[0])))


def _nominal(groups: tuple[ResourceGroup, ...]) -> Usage:
    return {slot: quota.nominal for slot, quota in quotas_of(groups).items()}


def _total(queue: Queue) -> Tally:
    total = Tally()
    for tally in queue.tallies.values():
        total.include(tally)
    return total


def _share(forest: Forest, member: Member) -> int | None:
    return weighted_share(member) if forest.settings.fair_sharing else None


def _usage(
    nominal: Usage, tally: Tally, parent: str, share: int | None, inactive: tuple[str, str] | None
) -> QueueUsage:
    rows = []
    for slot, amount in nominal.items():
        reserved = tally.reserved.get(slot, 0)
        rows.append(
            ResourceUsage(*slot, amount, reserved, reserved - tally.unready_usage.get(slot, 0))
        )
    admitted = tally.reserving - tally.unready
    return QueueUsage(
        tuple(rows), tally.pending, tally.reserving, admitted, parent, share, inactive
    )
