"""How many whole sets of a binding's components fit in a cluster."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from apportion._model.clusters import Component
from apportion._model.quantities import CPU, PODS
from apportion._model.selectors import NodeClaim
from apportion._place.assumed import ClusterUsage, replica_requests
from apportion._place.reasons import DECIMAL_UNITS, MODELS, NO_SUMMARY, NODES

Free = dict[str, int]
# What each of a cluster's nodes has free, and for each claim the positions of those that suit it.
NodeLister = Callable[[str, Sequence[NodeClaim]], tuple[list[Free], list[Collection[int]]]]


class SetEstimate(NamedTuple):
    """No estimate is counted beyond the summary's."""

    summary: int
    models: int | None
    nodes: int | None
    limit: str

    @property
    def sets(self) -> int:
        return min(count for count in self[:3] if isinstance(count, int))


def estimate_sets(
    components: Sequence[Component], usage: ClusterUsage, list_nodes: NodeLister | None
) -> SetEstimate:
    sets, limit = _by_summary(components, usage)
    summary, by_models, by_nodes = sets, None, None
    if usage.cluster.grades:
        runs = usage.model_nodes()
        kinds = [dict(zip(runs.resources, each, strict=True)) for each in runs.free.T.tolist()]
        counts = zip(kinds, runs.counts.tolist(), strict=True)
        nodes = [dict(kind) for kind, count in counts for _ in range(count)]
        by_models = _first_fit(components, nodes, [range(len(nodes))] * len(components), summary)
        if by_models < sets:
            sets, limit = by_models, MODELS
    if list_nodes:
        claims = [each.requirements.claim for each in components]
        by_nodes = _first_fit(components, *list_nodes(usage.cluster.name, claims), summary)
        limit = NODES if by_nodes < sets else limit
    return SetEstimate(summary, by_models, by_nodes, limit)


def _by_summary(components: Sequence[Component], usage: ClusterUsage) -> tuple[int, str]:
    """The sets, and what limits them.

    Karmada counts a decimal quantity in thousandths and a binary one in units, on either side.
    """
    cluster = usage.cluster
    if cluster.allocatable is None:
        return 0, NO_SUMMARY
    counted, real = Counter[str](), Counter[str]()
    for each in components:
        counted.update({name: amount * each.replicas for name, amount in each.as_counted.items()})
        real.update({name: n * each.replicas for name, n in each.requirements.requests.items()})
    bounds = [(usage.free(PODS) // max(sum(each.replicas for each in components), 1), PODS)]
    for name, amount in sorted((+counted).items()):
        free = usage.free(name)
        sets = free * (1 if name == CPU or name in cluster.binary_units else 1000) // amount
        bounds.append((sets, DECIMAL_UNITS if sets == 0 and real[name] <= free else name))
    return min(bounds, key=lambda each: each[0])


def _first_fit(
    components: Sequence[Component], nodes: list[Free], suited: Sequence[Collection[int]], most: int
) -> int:
    """Each pod of each set in turn takes the first node that it fits. `nodes` is used up."""
    # A node that is too full for a component stays so, and is dropped from the end of its list.
    left = [sorted(each, reverse=True) for each in suited]
    for sets in range(most):
        for component, candidates in zip(components, left, strict=True):
            requests, missing = replica_requests(component.requirements), component.replicas
            while missing:
                if not candidates:
                    return sets
                missing -= _take(nodes[candidates[-1]], requests, missing)
                if missing:
                    candidates.pop()
    return most


def _take(free: Free, requests: Mapping[str, int], wanted: int) -> int:
    count = max(min(wanted, *(free.get(name, 0) // each for name, each in requests.items())), 0)
    for name, each in requests.items() if count else ():
        free[name] -= each * count
    return count
