"""Which clusters a binding may use. Each filter is a mask over the clusters, in name order."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from apportion._capacity.arrays import Ints, Mask, remember
from apportion._model.clusters import Binding, Cluster, ClusterAffinity, Placement
from apportion._model.selectors import Requirement, untolerated
from apportion._place.reasons import FilterName

_SPREAD_NEEDS: dict[str, tuple[FilterName, Callable[[Cluster], object]]] = {
    "region": ("no-region", lambda cluster: cluster.region),
    "zone": ("no-zone", lambda cluster: cluster.zones),
    "provider": ("no-provider", lambda cluster: cluster.provider),
}
_Filter = tuple[FilterName, Mask]  # with the clusters that pass


def is_workload(binding: Binding) -> bool:
    """Whether it has replicas to count. Anything else is copied whole."""
    return binding.replicas > 0 or binding.requirements is not None


class ClusterFilters:
    """Valid until a cluster is added or removed, or changes in more than its summary."""

    def __init__(self, clusters: Sequence[Cluster]) -> None:
        self.clusters = clusters
        self.names = [cluster.name for cluster in clusters]
        self.regions = [cluster.region for cluster in clusters]
        self.row_of = {name: row for row, name in enumerate(self.names)}
        self._masks: dict[Hashable, Mask] = {}
        self._feasible: dict[Hashable, FeasibleClusters] = {}

    def feasible(self, binding: Binding, group: ClusterAffinity) -> "FeasibleClusters":
        api, overflows = (binding.api_version, binding.kind), is_workload(binding)
        key = (binding.placement, group, api, overflows)
        feasible = self._feasible.get(key)
        if feasible is None:
            tiers = (group, *group.overflow) if overflows else (group,)
            feasible = FeasibleClusters(self, binding.placement, tiers, api)
            remember(self._feasible, key, feasible, len(self.names))
        return feasible

    def rows_of(self, names: Iterable[str]) -> list[int]:
        return [self.row_of[name] for name in names if name in self.row_of]

    def mask(self, key: Hashable, test: Callable[[Cluster], object]) -> Mask:
        if key not in self._masks:
            mask = np.array([bool(test(cluster)) for cluster in self.clusters], np.bool_)
            remember(self._masks, key, mask, len(mask))
        return self._masks[key]

    def matching(self, affinity: ClusterAffinity) -> Mask:
        labels, fields = affinity.labels, affinity.fields.requirements
        mask = self.mask(("labels", labels), lambda cluster: labels.matches(cluster.labels))
        mask = mask & self.mask(("fields", fields), lambda c: all(_matches(c, f) for f in fields))
        if affinity.names:
            mask &= self.named(affinity.names)
        mask[self.rows_of(affinity.exclude)] = False
        return mask

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.names), np.bool_)
        mask[self.rows_of(names)] = True
        return mask


class FeasibleClusters:
    """The clusters that pass the filters, for one affinity group of one placement."""

    def __init__(
        self,
        filters: ClusterFilters,
        placement: Placement,
        tiers: Sequence[ClusterAffinity],
        api: tuple[str, str],
    ) -> None:
        self.filters = filters
        self._placement = placement
        matches = np.array([filters.matching(tier) for tier in tiers])
        self.tiers: Ints | None = matches.argmax(axis=0) if len(tiers) > 1 else None
        self._for_all: list[_Filter] = [
            ("deleting", filters.mask("deleting", lambda cluster: not cluster.deleting)),
            ("affinity", np.logical_or.reduce(matches)),
        ]
        for constraint in placement.spread:
            if constraint.field in _SPREAD_NEEDS:
                name, test = _SPREAD_NEEDS[constraint.field]
                self._for_all.append((name, filters.mask(name, test)))
        # A cluster that already has the work need not pass these.
        allowed = placement.tolerations
        self._for_new: list[_Filter] = [
            ("taint", filters.mask(allowed, lambda c: not untolerated(c.taints, allowed))),
            ("api", filters.mask(api, lambda cluster: api in cluster.apis)),
        ]
        self._may_stay: Mask = np.logical_and.reduce([mask for _, mask in self._for_all])
        self._may_come = self._may_stay & np.logical_and.reduce([mask for _, mask in self._for_new])
        self._usual_rows: Ints = np.flatnonzero(self._may_come)

    def rows(self, binding: Binding, without: Collection[str]) -> Ints:
        """The rows of the clusters that pass."""
        if not (binding.previous or binding.evicted_from or without):
            return self._usual_rows
        mask = self._may_come.copy()
        for row in self.filters.rows_of(binding.previous):
            mask[row] = self._may_stay[row]
        for row in self.filters.rows_of((*binding.evicted_from, *without)):
            mask[row] = False
        rows: Ints = mask.nonzero()[0]
        return rows

    def failures(self, binding: Binding, without: Collection[str]) -> dict[int, FilterName]:
        """The first filter that each of the other clusters fails, by row."""
        previous = self.filters.named(binding.previous)
        filters: list[_Filter] = [
            *self._for_all,
            ("evicted", ~self.filters.named(binding.evicted_from)),
            *((name, mask | previous) for name, mask in self._for_new),
            ("passed-over", ~self.filters.named(without)),
        ]
        found: dict[int, FilterName] = {}
        for name, passes in filters:
            for row in np.flatnonzero(~passes).tolist():
                found.setdefault(row, name)
        return found

    @cached_property
    def weights(self) -> list[int]:
        """Each cluster's static weight: that of the heaviest rule that matches it."""
        weights = np.zeros(len(self.filters.names), np.int64)
        for affinity, weight in sorted(self._placement.weights, key=lambda rule: rule[1]):
            weights[self.filters.matching(affinity)] = weight
        by_row: list[int] = weights.tolist()
        return by_row


def _matches(cluster: Cluster, requirement: Requirement) -> bool:
    if requirement.key != "zone":
        value = {"provider": cluster.provider, "region": cluster.region}.get(requirement.key)
        return requirement.accepts(value or None)
    zones = map(requirement.accepts, cluster.zones or (None,))
    return all(zones) if requirement.operator == "NotIn" else any(zones)
