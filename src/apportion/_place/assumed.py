"""Each cluster's summary, corrected for the decisions that it does not show yet.

Replicas that were placed there are *assumed*, and those that were evicted are *released*. A summary
does not say whose pods it counts. So when its usage grows, the oldest assumed replicas that could
explain the growth are dropped, one by one; when it falls, released ones are, likewise. If other
changes cancel out the difference, `expire` drops them later.
"""

from collections import Counter
from functools import lru_cache

from msgspec import Struct, field
from msgspec.structs import replace

from apportion._model.clusters import Binding, Cluster, ScheduleResult
from apportion._model.frozen import EMPTY
from apportion._model.journal import Journal
from apportion._model.pods import PodRequirements
from apportion._model.quantities import PODS, Amounts
from apportion._place.resource_models import ModelNodes


@lru_cache(maxsize=1 << 12)
def replica_requests(pod: PodRequirements | None) -> Amounts:
    """What one replica takes from a summary, with its pod slot."""
    requests = pod.requests if pod else EMPTY
    return Amounts({PODS: 1} | {name: amount for name, amount in requests.items() if amount})


class _Replicas(Struct, frozen=True, gc=False):
    """Replicas of one binding that came to a cluster, or left it, since its last summary."""

    requests: Amounts
    replicas: int
    at: float
    seen: int = 0  # if they came: the binding's other replicas there, which the summary counts


class _Totals(Struct):
    """A cluster's assumed or released replicas, and the sum of their requests."""

    by_binding: dict[str, _Replicas] = {}
    amounts: dict[str, int] = {}

    def swap(self, key: str, new: _Replicas | None) -> _Replicas | None:
        old, amounts = self.by_binding.pop(key, None), self.amounts
        if old:
            for resource, amount in old.requests.items():
                amounts[resource] -= amount * old.replicas
        if new:
            self.by_binding[key] = new
            for resource, amount in new.requests.items():
                amounts[resource] = amounts.get(resource, 0) + amount * new.replicas
        return old

    def by_requests(self) -> list[tuple[Amounts, int]]:
        """Replicas by what each requests, the largest first."""
        replicas: Counter[Amounts] = Counter()
        for each in self.by_binding.values():
            replicas[each.requests] += each.replicas
        return sorted(replicas.items(), key=lambda each: sorted(each[0].items()), reverse=True)


class ClusterUsage(Struct, eq=False):
    """A cluster, and the corrections to its summary."""

    cluster: Cluster
    assumed: _Totals = field(default_factory=_Totals)
    released: _Totals = field(default_factory=_Totals)
    cached_nodes: ModelNodes | None = None  # None until `model_nodes` computes it

    def free(self, resource: str) -> int:
        cluster = self.cluster
        if cluster.allocatable is None:
            return 0
        used = cluster.used.get(resource, 0) - self.released.amounts.get(resource, 0)
        free = cluster.allocatable.get(resource, 0) - self.assumed.amounts.get(resource, 0)
        return max(free - used if used > 0 else free, 0)

    def model_nodes(self) -> ModelNodes:
        if self.cached_nodes is None:
            nodes = ModelNodes.of(self.cluster.grades, self.released.by_requests())
            for requests, replicas in self.assumed.by_requests():
                nodes = nodes.after(requests, replicas)
            self.cached_nodes = nodes
        return self.cached_nodes


class AssumedCache:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.clusters: dict[str, ClusterUsage] = {}
        self.changed: set[ClusterUsage] = set()  # since the estimator last read them
        self.latest = 0.0  # the time of the last decision
        self._assumed_on: dict[str, tuple[ClusterUsage, ...]] = {}  # by binding

    def put(self, cluster: Cluster) -> None:
        if (usage := self.clusters.get(cluster.name)) is None:
            self._journal.put(self.clusters, cluster.name, ClusterUsage(cluster))
            return
        before, after = usage.cluster.used, cluster.used
        self._journal.edit(usage).cached_nodes = None
        self._journal.edit(usage).cluster = cluster
        self._mark_changed(usage)
        growth = {name: after.get(name, 0) - before.get(name, 0) for name in before | after}
        self._drop_seen(usage, usage.assumed, growth)
        self._drop_seen(usage, usage.released, {name: -more for name, more in growth.items()})

    def assume(self, binding: Binding, result: ScheduleResult, now: float) -> None:
        """Use up capacity for the replicas that a result adds, in place of any assumed earlier."""
        key, requests = binding.key, replica_requests(binding.requirements)
        assumed_on = []
        for name, replicas in result.clusters.items():
            if (usage := self.clusters.get(name)) is None:
                continue
            # `previous` may by now include replicas that were assumed earlier, not yet shown.
            old = usage.assumed.by_binding.get(key)
            seen = old.seen if old else binding.previous.get(name, 0)
            if replicas > seen:
                at = old.at if old and replicas - seen <= old.replicas else now
                new = _Replicas(requests, replicas - seen, at, seen)
                self._set(usage, usage.assumed, key, new)
                assumed_on.append(usage)
        self.forget(key, but_on=tuple(assumed_on))
        if now > self.latest:
            self._journal.edit(self).latest = now

    def forget(self, key: str, but_on: tuple[ClusterUsage, ...] = ()) -> None:
        for usage in self._journal.pop(self._assumed_on, key) or ():
            if usage not in but_on:
                self._set(usage, usage.assumed, key, None)
        if but_on:
            self._journal.put(self._assumed_on, key, but_on)

    def forget_in(self, key: str, cluster: str) -> None:
        if usage := self.clusters.get(cluster):
            self._set(usage, usage.assumed, key, None)

    def release(self, binding: Binding) -> None:
        """Count the binding's previous replicas as gone, until the summaries show that."""
        requests = replica_requests(binding.requirements)
        for name, replicas in binding.previous.items():
            if replicas and (usage := self.clusters.get(name)):
                gone = _Replicas(requests, replicas, self.latest)
                self._set(usage, usage.released, binding.key, gone)

    def expire(self, before: float) -> bool:
        """Drop all that was assumed or released before a time. Return whether there was any."""
        expired = [
            (usage, totals, key)
            for usage in self.clusters.values()
            for totals in (usage.assumed, usage.released)
            for key, each in totals.by_binding.items()
            if each.at < before
        ]
        for usage, totals, key in expired:
            self._set(usage, totals, key, None)
        return bool(expired)

    def _drop_seen(self, usage: ClusterUsage, totals: _Totals, change: dict[str, int]) -> None:
        """Drop the oldest replicas that account for this change in the summary's usage."""
        for key, old in sorted(totals.by_binding.items(), key=lambda each: (each[1].at, each[0])):
            reported = {name: amount for name, amount in old.requests.items() if name in change}
            shown = min((change[name] // amount for name, amount in reported.items()), default=0)
            if (shown := min(shown, old.replicas)) > 0:
                for name, amount in reported.items():
                    change[name] -= amount * shown
                rest = replace(old, replicas=old.replicas - shown, seen=old.seen + shown)
                self._set(usage, totals, key, rest if rest.replicas else None)

    def _set(self, usage: ClusterUsage, totals: _Totals, key: str, new: _Replicas | None) -> None:
        if new == (old := totals.by_binding.get(key)):
            return
        if usage.cluster.grades:
            # Newly assumed replicas are added to the model nodes. Any other change rebuilds them.
            nodes = None
            if new and not old and totals is usage.assumed:
                nodes = usage.model_nodes().after(new.requests, new.replicas)
            self._journal.edit(usage).cached_nodes = nodes
        self._journal.on_undo(totals.swap, key, totals.swap(key, new))
        self._mark_changed(usage)

    def _mark_changed(self, usage: ClusterUsage) -> None:
        self.changed.add(usage)
        self._journal.on_undo(self.changed.add, usage)
