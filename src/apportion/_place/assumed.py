"""Each cluster's summary, corrected for the decisions that it does not show yet.

A summary does not say whose pods it counts. So when its usage grows, the oldest holds that the
growth can account for are retired, replica by replica; when it falls, vacated room is, likewise.
What other churn hides is left to `expire`.
"""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.clusters import Binding, Cluster
from apportion._model.frozen import EMPTY
from apportion._model.journal import Journal
from apportion._model.pods import PodRequirements
from apportion._model.quantities import PODS, Amounts
from apportion._place.resource_models import ModelNodes


@lru_cache(maxsize=1 << 12)
def replica_requests(shape: PodRequirements | None) -> Amounts:
    """What one replica takes from a summary, with its pod slot."""
    requests = shape.requests if shape else EMPTY
    return Amounts({PODS: 1} | {name: amount for name, amount in requests.items() if amount})


class Entry(Struct, frozen=True, gc=False):
    """Replicas of one binding that came to a cluster, or left it, unseen by its summary."""

    need: Amounts
    replicas: int
    at: float
    seen: int = 0  # of a hold: the binding's other replicas there, which the summary does count


class Book:
    """Entries by binding key, and their totals."""

    __slots__ = ("entries", "totals")

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.totals: dict[str, int] = {}

    def swap(self, key: str, entry: Entry | None) -> Entry | None:
        old, totals = self.entries.pop(key, None), self.totals
        if old:
            for resource, amount in old.need.items():
                totals[resource] -= amount * old.replicas
        if entry:
            self.entries[key] = entry
            for resource, amount in entry.need.items():
                totals[resource] = totals.get(resource, 0) + amount * entry.replicas
        return old

    def by_need(self) -> list[tuple[Amounts, int]]:
        """Replicas by what each needs, the largest first."""
        replicas: Counter[Amounts] = Counter()
        for entry in self.entries.values():
            replicas[entry.need] += entry.replicas
        return sorted(replicas.items(), key=lambda each: sorted(each[0].items()), reverse=True)


class Account:
    __slots__ = ("cluster", "held", "modelled", "vacated")

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.held = Book()
        self.vacated = Book()
        self.modelled: ModelNodes | None = None  # None until it is worked out again

    def free(self, resource: str) -> int:
        cluster = self.cluster
        if cluster.allocatable is None:
            return 0
        used = cluster.used.get(resource, 0) - self.vacated.totals.get(resource, 0)
        free = cluster.allocatable.get(resource, 0) - self.held.totals.get(resource, 0)
        return max(free - used if used > 0 else free, 0)

    def model_nodes(self) -> ModelNodes:
        if self.modelled is None:
            nodes = ModelNodes.of(self.cluster.grades, self.vacated.by_need())
            for need, replicas in self.held.by_need():
                nodes = nodes.after(need, replicas)
            self.modelled = nodes
        return self.modelled


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.accounts: dict[str, Account] = {}
        self.changed: set[Account] = set()  # since the estimates last looked
        self._holders: dict[str, tuple[Account, ...]] = {}  # where each binding may hold room
        self._latest = 0.0

    def put(self, cluster: Cluster) -> None:
        account = self.accounts.get(cluster.name)
        if account is None:
            self._journal.put(self.accounts, cluster.name, Account(cluster))
            return
        before, after = account.cluster.used, cluster.used
        self._journal.assign(account, "modelled", None)
        self._set_cluster(account, cluster)
        growth = {name: after.get(name, 0) - before.get(name, 0) for name in before | after}
        self._retire(account, account.held, growth)
        self._retire(account, account.vacated, {name: -more for name, more in growth.items()})

    def remove(self, name: str) -> None:
        self._journal.pop(self.accounts, name)

    def hold(self, binding: Binding, clusters: Mapping[str, int], now: float) -> None:
        key, need = binding.key, replica_requests(binding.requirements)
        holders = []
        for name, replicas in clusters.items():
            if (account := self.accounts.get(name)) is None:
                continue
            # `previous` may by now include replicas of the earlier hold, still unseen.
            old = account.held.entries.get(key)
            seen = old.seen if old else binding.previous.get(name, 0)
            if replicas > seen:
                at = old.at if old and replicas - seen <= old.replicas else now
                self._write(account, account.held, key, Entry(need, replicas - seen, at, seen))
                holders.append(account)
        self._set_holders(key, tuple(holders))
        if now > self._latest:
            self._journal.assign(self, "_latest", now)

    def forget(self, key: str) -> None:
        self._set_holders(key, ())

    def vacate(self, binding: Binding) -> None:
        need = replica_requests(binding.requirements)
        for name, replicas in binding.previous.items():
            if replicas and (account := self.accounts.get(name)):
                entry = Entry(need, replicas, self._latest)
                self._write(account, account.vacated, binding.key, entry)

    def expire(self, before: float) -> bool:
        expired = [
            (account, book, key)
            for account in self.accounts.values()
            for book in (account.held, account.vacated)
            for key, entry in book.entries.items()
            if entry.at < before
        ]
        for account, book, key in expired:
            self._write(account, book, key, None)
        return bool(expired)

    def _set_holders(self, key: str, holders: tuple[Account, ...]) -> None:
        for account in self._holders.get(key, ()):
            if account not in holders:
                self._write(account, account.held, key, None)
        if holders:
            self._journal.put(self._holders, key, holders)
        else:
            self._journal.pop(self._holders, key)

    def _retire(self, account: Account, book: Book, change: dict[str, int]) -> None:
        for key, entry in sorted(book.entries.items(), key=lambda each: (each[1].at, each[0])):
            reported = {name: amount for name, amount in entry.need.items() if name in change}
            shown = min((change[name] // amount for name, amount in reported.items()), default=0)
            if (shown := min(shown, entry.replicas)) > 0:
                for name, amount in reported.items():
                    change[name] -= amount * shown
                rest = replace(entry, replicas=entry.replicas - shown, seen=entry.seen + shown)
                self._write(account, book, key, rest if rest.replicas else None)

    def _write(self, account: Account, book: Book, key: str, entry: Entry | None) -> None:
        old = book.entries.get(key)
        if entry == old:
            return
        if account.cluster.grades:
            # A new hold adds to the picture. Anything else means drawing it again.
            nodes = None
            if entry and not old and book is account.held:
                nodes = account.model_nodes().after(entry.need, entry.replicas)
            self._journal.assign(account, "modelled", nodes)
        self._swap(account, book, key, entry)

    def _swap(self, account: Account, book: Book, key: str, entry: Entry | None) -> None:
        self._journal.on_undo(self._swap, account, book, key, book.swap(key, entry))
        self.changed.add(account)

    def _set_cluster(self, account: Account, cluster: Cluster) -> None:
        self._journal.on_undo(self._set_cluster, account, account.cluster)
        account.cluster = cluster
        self.changed.add(account)
