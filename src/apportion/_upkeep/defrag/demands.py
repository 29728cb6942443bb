"""Making room for a waiting job's pods, in each topology domain that could hold them."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from apportion._capacity.arrays import Mask
from apportion._engine import UnitView
from apportion._model.packing import PendingPods
from apportion._model.pods import Pod
from apportion._model.selectors import HOSTNAME
from apportion._model.workloads import TopologyRequest
from apportion._upkeep.defrag.bound import PodsByNode, Relaxation
from apportion._upkeep.defrag.layout import Layout
from apportion._upkeep.defrag.problem import Movable
from apportion._upkeep.defrag.search import Found, fewest_moves

_MOST_TRIED = 8  # of the domains, those with the lowest bounds


class Demand(Struct, frozen=True):
    """Equal pods of the job that have no node."""

    cluster: str
    owner: str
    pods: PendingPods
    topology: TopologyRequest | None
    is_assigned: bool  # its domains are settled, and are not merely those of a trial

    @classmethod
    def of(cls, unit: UnitView, pods: PendingPods, is_assigned: bool) -> "Demand":
        pod_sets = unit.workload.pod_sets if unit.workload else ()
        topology = next((each.topology for each in pod_sets if each.name == pods.pod_set), None)
        return cls(unit.cluster.name, unit.key, pods, topology, is_assigned)

    @property
    def level(self) -> str:
        """The node label of which all its pods must have one value, if there is one."""
        template, topology = self.pods.template, self.topology
        if self.is_assigned and self.pods.domains:
            return ""
        if topology and topology.mode == "required":
            return topology.level
        own = (t for t in template.affinity if t.selector and t.selector.matches(template.labels))
        return next((term.topology_key for term in own), "")


def accepting_any(layout: Layout, demands: Sequence[Demand]) -> Mask:
    mask = np.zeros(len(layout.nodes.nodes), np.bool_)
    for each in demands:
        mask |= layout.accepting(each.cluster, [Pod("", "", each.pods.template)])
    return mask


def cheapest_first(
    layout: Layout, places: Sequence[Sequence[Demand]]
) -> tuple[list[Found], int | None]:
    """Answers, and a cost that no whole one can beat. That is None if there is no whole one."""
    choices = [waiting for demands in places for waiting in _choices(layout, demands)]
    base = layout.problem(np.zeros(len(layout.nodes.nodes), np.bool_), 0)
    pods, problems = PodsByNode(base), [replace(base, waiting=each) for each in choices]
    bounds = [Relaxation(each, pods, quick=True).bound(0) for each in problems]
    ranked: list[tuple[tuple[int, int], Found]] = []
    order = sorted(range(len(bounds)), key=lambda at: (bounds[at] is None, bounds[at] or 0))
    for at in order[:_MOST_TRIED]:
        problem, bound = problems[at], bounds[at]
        if any(rank <= (0, np.inf if bound is None else bound) for rank, _ in ranked):
            break
        found = fewest_moves(layout.nodes, problem, Relaxation(problem, pods))
        bounds[at] = found.bound
        ranked.append((found.answer.rank(problem), found))
    ranked.sort(key=lambda each: each[0])
    return [found for _, found in ranked], min((b for b in bounds if b is not None), default=None)


def _choices(layout: Layout, demands: Sequence[Demand]) -> Iterator[tuple[Movable, ...]]:
    """The waiting pods, once for each choice of the domains that they must keep within."""
    levels = sorted({each.level for each in demands} - {"", HOSTNAME})
    values = {level: _values(layout, level) for level in levels}
    suited = np.flatnonzero(accepting_any(layout, demands)).tolist()
    for chosen in sorted({tuple(values[level][node] for level in levels) for node in suited}):
        if all(chosen):
            within = {level: values[level] == v for level, v in zip(levels, chosen, strict=True)}
            yield _waiting(layout, demands, within)
    # Slices that span nodes are left to the topology admission of the trial.
    if any(each.topology and each.topology.slices and not each.is_assigned for each in demands):
        yield _waiting(layout, [replace(each, is_assigned=True) for each in demands], {})


def _values(layout: Layout, label: str) -> np.typing.NDArray[np.str_]:
    return np.array([node.labels.get(label, "") for _, node in layout.nodes.nodes], np.str_)


def _waiting(
    layout: Layout, demands: Sequence[Demand], within: dict[str, Mask]
) -> tuple[Movable, ...]:
    found, numbers = [], count()
    for each in demands:
        pods, slices = each.pods, each.topology.slices if each.topology else ()
        parts = [(pods.count, within.get(each.level, np.ones(len(layout.nodes.nodes), np.bool_)))]
        together = pods.count if each.level == HOSTNAME else dict(slices).get(HOSTNAME, 1)
        if each.is_assigned and pods.domains:
            parts, together = list(_unfilled_domains(layout, each)), 1
        for wanted, among in parts:
            for first in range(0, wanted, together):
                size = min(together, wanted - first)
                made = [Pod(f"/{next(numbers)}", "", pods.template) for _ in range(size)]
                found.append(layout.waiting(each.cluster, made, among))
    return tuple(found)


def _unfilled_domains(layout: Layout, demand: Demand) -> Iterator[tuple[int, Mask]]:
    """How many pods each domain of its topology assignment lacks, and the domain's nodes."""
    domains, cluster = demand.pods.domains, layout.nodes.engine.cluster(demand.cluster)
    assert domains and cluster
    columns = [_values(layout, level) for level in domains.levels]
    present = np.zeros(len(layout.nodes.nodes), np.int64)
    for name, pods in cluster.packer.replicas(demand.owner, demand.pods.pod_set).items():
        if (node := layout.nodes.numbers.get((demand.cluster, name))) is not None:
            present[node] = pods
    for values, wanted in domains.counts:
        among = np.logical_and.reduce([c == v for c, v in zip(columns, values, strict=True)])
        yield wanted - int(present[among].sum()), among
