"""Everything that the admit stage knows, and the changes that events and decisions make to it."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from apportion._admit.cache import preemption_history as feuds
from apportion._admit.cache.cluster_queue import LocalKey, Queue
from apportion._admit.cache.dirty import Agenda
from apportion._admit.cache.hierarchy import Forest
from apportion._admit.cache.workload import Entry, Holding
from apportion._admit.flavors.assigner import Bidder
from apportion._admit.flavors.nomination import Bid
from apportion._admit.requests import Asks, Grant
from apportion._admit.topology.flavor import Claim, Floor, claims_of
from apportion._model.frozen import FrozenMap, Labels
from apportion._model.journal import Journal
from apportion._model.pods import Namespace
from apportion._model.quantities import Amounts
from apportion._model.queues import LocalQueue
from apportion._model.workloads import Admission, Assignment, Workload

FAILED_STATES = ("Retry", "Rejected")


class Books:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.forest = Forest(journal)
        self.floor = Floor(journal)
        self.agenda = Agenda(journal)
        self.entries: dict[str, Entry] = {}
        self.local_queues: dict[LocalKey, LocalQueue] = {}
        self._namespaces: dict[str, Labels] = {}
        self._by_local: dict[LocalKey, dict[Entry, None]] = defaultdict(dict)
        self._strangers: dict[Entry, None] = {}  # in a namespace that their queue does not select
        self._asks = Asks()

    def bidder(self, entry: Entry, queue: Queue) -> Bidder:
        return Bidder(entry, queue, self.forest.settings, self.floor)

    def selects(self, queue: Queue, namespace: str) -> bool:
        selector = queue.spec.namespace_selector
        if selector is None or not selector.requirements:
            return selector is not None
        labels = self._namespaces.get(namespace) or {"kubernetes.io/metadata.name": namespace}
        return selector.matches(labels)

    # Settings

    def refresh(self) -> None:
        """Bring the trees up to date with the settings."""
        if not self.forest.stale:
            return
        trees = set()
        for old, new in self.forest.rebuild():
            self.agenda.drop(old)
            trees.add(new)
        for tree in trees:
            self.agenda.wake(tree)
        self._recall_strangers()

    def set_namespace(self, namespace: Namespace, *, gone: bool) -> None:
        if self._namespaces.get(namespace.name) == (None if gone else namespace.labels):
            return
        if gone:
            self.journal.pop(self._namespaces, namespace.name)
        else:
            self.journal.put(self._namespaces, namespace.name, namespace.labels)
        self._recall_strangers()
        for (name, _), local in self.local_queues.items() if self.entries else ():
            if name == namespace.name:
                self.agenda.wake(self.forest.queue(local.cluster_queue).tree)

    def set_local_queue(self, local: LocalQueue, *, gone: bool) -> None:
        key = (local.namespace, local.name)
        if self.local_queues.get(key) == (None if gone else local):
            return
        if gone:
            self.journal.pop(self.local_queues, key)
        else:
            self.journal.put(self.local_queues, key, local)
        for entry in self._by_local.get(key, ()):
            if entry.holding:
                self.agenda.inspect(entry)
            elif not entry.retired:
                self._dequeue(entry)
                self._enqueue(entry)

    # Workloads

    def submit(self, workload: Workload) -> None:
        old = self.entries.get(workload.key)
        if old is not None and _is_current(old, workload):
            return
        entry = Entry(workload, self._asks.of(workload.pod_sets))
        holding = self._holding(entry, workload.admission) if workload.admission else None
        unchanged = old is not None and self._replace(old, entry, holding)
        journal = self.journal
        journal.put(self.entries, workload.key, entry)
        journal.put(self._by_local[workload.namespace, workload.queue], entry, None)
        if holding:
            self._hold(holding, 1)
            self.agenda.inspect(entry)
            if not unchanged:
                self.agenda.note_admission(holding.queue.tree)
                self.agenda.resume(holding.queue.tree)
            return
        self._enqueue(entry)
        if old is None and entry.queue and entry.queue.tree.episode is not None:
            journal.assign(entry.queue.tree, "episode", None)

    def withdraw(self, key: str) -> None:
        entry = self.journal.pop(self.entries, key)
        if entry is None:
            return
        self.journal.pop(self._by_local[_local_key(entry)], entry)
        if holding := entry.holding:
            self._free(holding)
            self.journal.assign(holding.queue.tree, "episode", None)
        self._dequeue(entry)

    def release(self, key: str, requeue: bool) -> None:
        entry = self.entries.get(key)
        if entry is None or (holding := entry.holding) is None:
            return
        self._free(holding)
        workload = entry.workload
        if workload.admission or workload.checks:
            # Checks that had passed must pass again for the next reservation.
            failed = {name: s for name, s in workload.checks.items() if s in FAILED_STATES}
            workload = replace(workload, admission=None, evicting=False, checks=FrozenMap(failed))
            self.journal.assign(entry, "workload", workload)
        if requeue:
            feuds.note_release(self.journal, holding.queue.tree, entry)
            self._enqueue(entry)
        else:
            self.journal.assign(entry, "retired", True)

    # Decisions

    def admit(self, bid: Bid, now: float) -> Holding:
        entry, queue, grant = bid.entry, bid.queue, bid.grant
        awaited = awaited_checks(queue, entry.workload, grant) if queue.spec.checks else ()
        admission = Admission(queue.name, bid.assignments, now, awaited)
        holding = Holding(entry, queue, admission, grant, bid.claims)
        self._leave_queue(entry, queue)
        self._hold(holding, 1)
        journal = self.journal
        journal.assign(queue, "generation", queue.generation + 1)
        self.agenda.note_admission(queue.tree)
        if entry.scan or entry.preempting:
            journal.assign(entry, "scan", None)
            journal.assign(entry, "preempting", False)
        return holding

    def amend(self, holding: Holding, admission: Admission, *, evicting: bool) -> None:
        self._hold(holding, -1)
        entry, queue = holding.entry, holding.queue
        self._hold(Holding(entry, queue, admission, holding.grant, holding.claims, evicting), 1)

    def set_aside(self, entry: Entry, queue: Queue) -> None:
        """Take work that the queue's namespace selector refuses out of its line."""
        queue.line.remove(entry)
        self.journal.put(self._strangers, entry, None)

    def _recall_strangers(self) -> None:
        for entry in list(self._strangers):
            if entry.queue and self.selects(entry.queue, entry.workload.namespace):
                self._dequeue(entry)
                self._enqueue(entry)

    def _replace(self, old: Entry, entry: Entry, holding: Holding | None) -> bool:
        """Take away an entry that is updated. Whether it goes on holding just what it held."""
        self.journal.pop(self._by_local[_local_key(old)], old)
        entry.displacers, entry.episode = old.displacers, old.episode
        if old.ask is entry.ask and old.rank == entry.rank:
            entry.rivals, entry.preempting = old.rivals, old.preempting and holding is None
        held = old.holding
        if held is None:
            self._dequeue(old)
        elif holding and _footprint(holding) == _footprint(held):
            self._hold(held, -1)
            return True
        else:
            self._free(held)
            if held.evicting:
                feuds.note_release(self.journal, held.queue.tree, entry)
        return False

    def _enqueue(self, entry: Entry) -> None:
        workload = entry.workload
        local = self.local_queues.get((workload.namespace, workload.queue))
        if local is None or local.stop_policy != "None" or not workload.active:
            return
        queue, journal = self.forest.queue(local.cluster_queue), self.journal
        tally = queue.tally(entry)
        journal.assign(tally, "pending", tally.pending + 1)
        journal.assign(entry, "queue", queue)
        if workload.managed and not (workload.checks and failed_check(workload)):
            queue.line.add(entry)
            if entry.preempting and not queue.keeps_order:
                journal.assign(queue.line, "front", entry)
            if not queue.inactive and (queue.spec.backfill or queue.line.head() is entry):
                self.agenda.stir(queue)

    def _dequeue(self, entry: Entry) -> None:
        if queue := entry.queue:
            if not queue.inactive and (queue.spec.backfill or queue.line.head() is entry):
                self.agenda.stir(queue)
            self.journal.pop(self._strangers, entry)
            self._leave_queue(entry, queue)

    def _leave_queue(self, entry: Entry, queue: Queue) -> None:
        if entry.batch:
            queue.line.remove(entry)
        if self.agenda.preemptors:
            self.journal.pop(self.agenda.preemptors, entry)
        tally = queue.tally(entry)
        self.journal.assign(tally, "pending", tally.pending - 1)
        self.journal.assign(entry, "queue", None)

    def _holding(self, entry: Entry, admission: Admission) -> Holding:
        workload, queue = entry.workload, self.forest.queue(admission.cluster_queue)
        grant = Grant(_after_reclaiming(admission.assignments, workload))
        queue.member.open(grant.usage)
        claims = tuple(_claims(admission, workload))
        return Holding(entry, queue, admission, grant, claims, workload.evicting)

    def _free(self, holding: Holding) -> None:
        self._hold(holding, -1)
        self.journal.assign(holding.queue, "generation", holding.queue.generation + 1)
        self.agenda.wake(holding.queue.tree)
        if holding.claims:
            self.agenda.nodes_freed()

    def _hold(self, holding: Holding, sign: int) -> None:
        holding.queue.count(holding, sign)
        if holding.claims:
            self.floor.count(holding.claims, sign)
        holding.entry.holding = holding if sign > 0 else None
        self.journal.on_undo(self._hold, holding, -sign)


def failed_check(workload: Workload) -> tuple[str, str] | None:
    """An admission check that has turned the work down, and its state."""
    return min((each for each in workload.checks.items() if each[1] in FAILED_STATES), default=None)


def awaited_checks(queue: Queue, workload: Workload, grant: Grant) -> tuple[str, ...]:
    flavors = {flavor for flavor, _ in grant.slots}
    rules = (r for r in queue.spec.checks if not r.on_flavors or flavors.intersection(r.on_flavors))
    return tuple(sorted({r.name for r in rules if workload.checks.get(r.name) != "Ready"}))


def _local_key(entry: Entry) -> LocalKey:
    return entry.workload.namespace, entry.workload.queue


def _footprint(holding: Holding) -> tuple[object, ...]:
    """All that waiting work can tell of a holding."""
    workload = holding.entry.workload
    terms = holding.evicting, workload.managed, workload.max_run_time, holding.entry.rank
    return holding.queue, holding.usage, holding.claims, terms


def _claims(admission: Admission, workload: Workload) -> Iterator[Claim]:
    for given in admission.assignments:
        for pod_set in workload.pod_sets:
            if given.domains and pod_set.name == given.pod_set:
                # Only one of its flavors has a topology, but they may not have been read yet.
                flavors = sorted(set(given.flavors.values()))
                claims = [c for name in flavors for c in claims_of(name, pod_set, given.domains)]
                yield from dict.fromkeys(claims)


def _is_current(entry: Entry, workload: Workload) -> bool:
    holding = entry.holding
    state = (holding.admission, holding.evicting) if holding else (None, False)
    given = (workload.admission, workload.evicting)
    return not entry.retired and state == given and entry.workload == workload


def _after_reclaiming(given: tuple[Assignment, ...], workload: Workload) -> tuple[Assignment, ...]:
    left = {s.name: max(s.count - s.reclaimable, 0) for s in workload.pod_sets}
    return tuple(
        replace(each, usage=Amounts({r: n // each.count * count for r, n in each.usage.items()}))
        if (count := left.get(each.pod_set, each.count)) < each.count
        else each
        for each in given
    )
