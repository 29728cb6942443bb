"""The usage of queues and cohorts, as their status reports it."""

from apportion._admit.accounts import Member, Usage, quotas_of
from apportion._admit.books import Books
from apportion._admit.forest import Forest
from apportion._admit.queues import Queue, Tally, add_usage
from apportion._admit.shares import weighted_share
from apportion._model.queues import Cohort, QueueUsage, ResourceGroup, ResourceUsage


def cluster_queues(forest: Forest) -> dict[str, QueueUsage]:
    usages = {}
    for name, spec in sorted(forest.queue_specs.items()):
        queue = forest.queues[name]
        inactive = queue.inactive and (
            queue.inactive[0],
            f"ClusterQueue {name} {queue.inactive[1]}",
        )
        share = _share(forest, queue.member)
        usages[name] = _usage(
            _nominal(spec.resource_groups), _total(queue), spec.cohort, share, inactive
        )
    return usages


def local_queues(books: Books) -> dict[str, QueueUsage]:
    usages = {}
    for key, local in sorted(books.local_queues.items()):
        name = local.cluster_queue
        queue = books.forest.queues.get(name) or Queue(name, books.journal)
        inactive = None
        if local.stop_policy != "None":
            inactive = ("Stopped", f"LocalQueue {local.name} is stopped ({local.stop_policy})")
        elif queue.inactive:
            exists = name in books.forest.queue_specs
            reason = "ClusterQueueIsInactive" if exists else "ClusterQueueDoesNotExist"
            inactive = (reason, f"ClusterQueue {name} {queue.inactive[1]}")
        nominal, tally = _nominal(queue.spec.resource_groups), queue.tallies.get(key) or Tally()
        usages["/".join(key)] = _usage(nominal, tally, name, None, inactive)
    return usages


def cohorts(forest: Forest) -> dict[str, QueueUsage]:
    """A cohort's figures are those of all that lies under it, with its own quota."""
    specs = {n: forest.cohort_specs.get(n) or Cohort(n) for n in (*forest.cohorts, *forest.looped)}
    nominals = {name: _nominal(spec.resource_groups) for name, spec in specs.items()}
    tallies = {name: Tally() for name in specs}
    for name, spec in sorted(forest.queue_specs.items()):
        if spec.cohort:
            add_usage(nominals[spec.cohort], _nominal(spec.resource_groups), 1)
            tallies[spec.cohort].include(_total(forest.queues[name]))
    downwards = [member for member in forest.cohorts.values() if member.parent is None]
    for member in downwards:
        downwards += member.cohorts
    for member in reversed(downwards):
        if member.parent:
            add_usage(nominals[member.parent.name], nominals[member.name], 1)
            tallies[member.parent.name].include(tallies[member.name])
    usages = {}
    for name, cohort in sorted(specs.items()):
        share, inactive = None, None
        if name in forest.looped:
            inactive = ("CohortCycle", f"Cohort {name} is in or under a cycle of cohorts")
        else:
            share = _share(forest, forest.cohorts[name])
        flavors = {flavor: None for flavor, _ in nominals[name]}
        turn = {flavor: at for at, flavor in enumerate(flavors)}
        rows = dict(sorted(nominals[name].items(), key=lambda row: (turn[row[0][0]], row[0])))
        usages[name] = _usage(rows, tallies[name], cohort.parent, share, inactive)
    return usages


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
