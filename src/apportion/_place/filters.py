"""Which clusters a binding may use. Each test is a mask over the clusters, in name order."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from apportion._capacity.arrays import Ints, Mask, remember
from apportion._model.clusters import Binding, Cluster, ClusterAffinity, Placement
from apportion._model.selectors import Requirement, untolerated
from apportion._place.reasons import Verdict

_SPREAD_NEEDS: dict[str, tuple[Verdict, Callable[[Cluster], object]]] = {
    "region": ("no-region", lambda cluster: cluster.region),
    "zone": ("no-zone", lambda cluster: cluster.zones),
    "provider": ("no-provider", lambda cluster: cluster.provider),
}
Test = tuple[Verdict, Mask]


def is_workload(binding: Binding) -> bool:
    """Whether it has replicas to count. Anything else is copied whole."""
    return binding.replicas > 0 or binding.requirements is not None


class Filters:
    """Holds while no cluster comes, goes or changes other than in its summary."""

    def __init__(self, clusters: Sequence[Cluster]) -> None:
        self.clusters = clusters
        self.names = [cluster.name for cluster in clusters]
        self.regions = [cluster.region for cluster in clusters]
        self.row_of = {name: row for row, name in enumerate(self.names)}
        self._masks: dict[Hashable, Mask] = {}
        self._screens: dict[Hashable, Screen] = {}

    def screen(self, binding: Binding, group: ClusterAffinity) -> "Screen":
        api, overflows = (binding.api_version, binding.kind), is_workload(binding)
        key = (binding.placement, group, api, overflows)
        screen = self._screens.get(key)
        if screen is None:
            tiers = (group, *group.overflow) if overflows else (group,)
            screen = Screen(self, binding.placement, tiers, api)
            remember(self._screens, key, screen, len(self.names))
        return screen

    def rows(self, names: Iterable[str]) -> list[int]:
        return [self.row_of[name] for name in names if name in self.row_of]

    def mask(self, key: Hashable, test: Callable[[Cluster], object]) -> Mask:
        if key not in self._masks:
            mask = np.array([bool(test(cluster)) for cluster in self.clusters], np.bool_)
            remember(self._masks, key, mask, len(mask))
        return self._masks[key]

    def matching(self, affinity: ClusterAffinity) -> Mask:
        labels, fields = affinity.labels, affinity.fields.requirements
        mask = self.mask(("labels", labels), lambda cluster: labels.matches(cluster.labels))
        mask = mask & self.mask(("fields", fields), lambda c: all(_meets(c, f) for f in fields))
        if affinity.names:
            mask &= self.named(affinity.names)
        mask[self.rows(affinity.exclude)] = False
        return mask

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.names), np.bool_)
        mask[self.rows(names)] = True
        return mask


class Screen:
    """What one affinity group of one placement lets through."""

    def __init__(
        self,
        filters: Filters,
        placement: Placement,
        tiers: Sequence[ClusterAffinity],
        api: tuple[str, str],
    ) -> None:
        self.filters = filters
        self._placement = placement
        matches = np.array([filters.matching(tier) for tier in tiers])
        self.tiers: Ints | None = matches.argmax(axis=0) if len(tiers) > 1 else None
        self._for_all: list[Test] = [
            ("deleting", filters.mask("deleting", lambda cluster: not cluster.deleting)),
            ("affinity", np.logical_or.reduce(matches)),
        ]
        for constraint in placement.spread:
            if constraint.field in _SPREAD_NEEDS:
                verdict, test = _SPREAD_NEEDS[constraint.field]
                self._for_all.append((verdict, filters.mask(verdict, test)))
        # A cluster that already has the work is spared these.
        allowed = placement.tolerations
        self._for_newcomers: list[Test] = [
            ("taint", filters.mask(allowed, lambda c: not untolerated(c.taints, allowed))),
            ("api", filters.mask(api, lambda cluster: api in cluster.apis)),
        ]
        self._kept: Mask = np.logical_and.reduce([mask for _, mask in self._for_all])
        self._open = self._kept & np.logical_and.reduce([mask for _, mask in self._for_newcomers])
        self._open_rows: Ints = np.flatnonzero(self._open)

    def candidates(self, binding: Binding, without: Collection[str]) -> Ints:
        """The rows of the clusters that pass."""
        if not (binding.previous or binding.evicted_from or without):
            return self._open_rows
        mask = self._open.copy()
        for row in self.filters.rows(binding.previous):
            mask[row] = self._kept[row]
        for row in self.filters.rows((*binding.evicted_from, *without)):
            mask[row] = False
        rows: Ints = mask.nonzero()[0]
        return rows

    def verdicts(self, binding: Binding, without: Collection[str]) -> dict[int, Verdict]:
        """The first test that each of the other clusters fails, by row."""
        previous = self.filters.named(binding.previous)
        tests: list[Test] = [
            *self._for_all,
            ("evicted", ~self.filters.named(binding.evicted_from)),
            *((verdict, mask | previous) for verdict, mask in self._for_newcomers),
            ("passed-over", ~self.filters.named(without)),
        ]
        found: dict[int, Verdict] = {}
        for verdict, passes in tests:
            for row in np.flatnonzero(~passes).tolist():
                found.setdefault(row, verdict)
        return found

    @cached_property
    def weights(self) -> list[int]:
        """Each cluster's static weight: that of the heaviest rule that matches it."""
        weights = np.zeros(len(self.filters.names), np.int64)
        for affinity, weight in sorted(self._placement.weights, key=lambda rule: rule[1]):
            weights[self.filters.matching(affinity)] = weight
        by_row: list[int] = weights.tolist()
        return by_row


def _meets(cluster: Cluster, requirement: Requirement) -> bool:
    if requirement.key != "zone":
        value = {"provider": cluster.provider, "region": cluster.region}.get(requirement.key)
        return requirement.accepts(value or None)
    verdicts = map(requirement.accepts, cluster.zones or (None,))
    return all(verdicts) if requirement.operator == "NotIn" else any(verdicts)
