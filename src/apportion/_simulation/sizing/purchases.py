"""A scenario with further nodes, and with the quota that they bring."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, count, islice
from math import ceil, inf
from operator import mul
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from apportion._capacity import NodeTable
from apportion._engine import Options
from apportion._model.clusters import Cluster, Grade
from apportion._model.errors import InputError
from apportion._model.events import HUB, Put
from apportion._model.frozen import EMPTY, Labels
from apportion._model.journal import Journal
from apportion._model.nodes import STATE_TAINTS, Node
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import GPU, scaled, total
from apportion._model.queues import Flavor
from apportion._model.selectors import HOSTNAME, NodeClaim, Toleration
from apportion._simulation.arrivals import Arrival
from apportion._simulation.scenario import Scenario
from apportion._simulation.shared_queue import GPU_THOUSANDTHS
from apportion._simulation.sizing.quotas import QuotaKey, read_quotas, with_quotas
from apportion._simulation.sizing.search import Counts, Offer, in_proportion

_MOST_NODES = 20_000  # of one kind
_EVERY_TAINT = (Toleration(operator="Exists"),)  # a flavor may add any toleration


class NodeKind(Struct, frozen=True):
    name: str  # as it was given
    cluster: str
    like: Node
    price: Fraction


class _Shape(NamedTuple):
    """Equal pods, and how many of them fit on nodes that are empty."""

    today: int
    by_kind: Counts


class Purchases:
    """The capacity of a new node is added to the quota of the flavor that its labels match.

    The holders of that quota share it as they share today's, or only those in `growing` do.
    """

    def __init__(
        self, scenario: Scenario, kinds: Sequence[NodeKind], growing: Collection[str]
    ) -> None:
        self._scenario, self.kinds = scenario, kinds
        self.today = read_quotas(events := scenario.initial_state)
        self._flavors = {
            (each.cluster, each.value.name): each.value.node_labels
            for each in events
            if isinstance(each.value, Flavor)
        }
        self._nodes = [each.value for each in events if isinstance(each.value, Node)]
        if not self._nodes and any(self.today.values()):
            problem = "the input has quota but no Nodes, so what the fleet has is not known"
            raise InputError(problem, field="--catalog")
        self._gains = [list(self._quota_gains(kind, growing)) for kind in kinds]

    def quotas(self, counts: Counts) -> dict[QuotaKey, int]:
        """The quotas that grow, as they then are."""
        added: Counter[tuple[QuotaKey, ...]] = Counter()
        for gains, bought in zip(self._gains, counts, strict=True):
            for keys, amount in gains:
                added[keys] += amount * bought
        grown: Counter[QuotaKey] = Counter()
        for keys, amount in added.items():
            shares = in_proportion(amount, [self.today[key] for key in keys])
            grown.update(dict(zip(keys, shares, strict=True)))
        return {key: self.today[key] + more for key, more in grown.items() if more}

    def kinds_without_quota(self) -> list[NodeKind]:
        return [
            k for k, gains in zip(self.kinds, self._gains, strict=True) if self.today and not gains
        ]

    def apply(self, scenario: Scenario, counts: Counts) -> Scenario:
        quotas = self.quotas(counts)
        events = [with_quotas(event, quotas) for event in scenario.initial_state]
        taken, nodes = {node.name for node in self._nodes}, list[Put]()
        for kind, bought in zip(self.kinds, counts, strict=True):
            unused = (name for n in count(1) if (name := f"{kind.like.name}-new-{n}") not in taken)
            names = list(islice(unused, bought))
            taken.update(names)
            nodes += [Put(_new_node(kind.like, name), kind.cluster) for name in names]
            events = [_with_summary(event, kind, bought) for event in events] if bought else events
        return replace(scenario, initial_state=[*nodes, *events])

    def offer(self, options: Options, *, all_must_start: bool) -> Offer:
        scenario, prices = self._scenario, tuple(kind.price for kind in self.kinds)
        shapes = self._shapes()
        needs = self._needs(shapes) if all_must_start and options.runs("pack") else set()
        pods = _most_pods([*scenario.running, *scenario.arrivals])
        ample = tuple(min(2 * pods * self._dilution(gains), _MOST_NODES) for gains in self._gains)
        least = [0] * len(prices)
        for lacking, by_kind in needs:
            if any(by_kind):
                kind = _cheapest(prices, by_kind)
                least[kind] = max(least[kind], ceil(lacking / by_kind[kind]))

        def is_possible(counts: Counts) -> bool:
            return all(sum(map(mul, counts, by_kind)) >= lacking for lacking, by_kind in needs)

        return Offer(prices, ample, self._mix(shapes, prices), tuple(least), is_possible)

    def _quota_gains(
        self, kind: NodeKind, growing: Collection[str]
    ) -> Iterator[tuple[tuple[QuotaKey, ...], int]]:
        """For each resource, in the hub and in its own cluster: who gains, and what a node adds."""
        amounts = {**self._mapped_devices(kind.like), **kind.like.offered}
        amounts[GPU_THOUSANDTHS] = amounts.get(GPU, 0) * WHOLE_GPU
        pools: dict[tuple[str, str], dict[tuple[str, str], tuple[int, QuotaKey]]] = {}
        for key in self.today:
            labels = self._flavors.get((key.cluster, key.flavor))
            is_near = key.cluster in (HUB, kind.cluster) and amounts.get(key.resource)
            if is_near and labels is not None and labels.items() <= kind.like.labels.items():
                # Of a holder's flavors that match, the one with most labels, and then the first.
                holders = pools.setdefault((key.cluster, key.resource), {})
                if len(labels) > holders.get((key.kind, key.name), (-1, key))[0]:
                    holders[key.kind, key.name] = len(labels), key
        for (_, resource), holders in pools.items():
            keys = sorted(key for _, key in holders.values())
            yield tuple([key for key in keys if key.holder in growing] or keys), amounts[resource]

    def _mapped_devices(self, node: Node) -> dict[str, int]:
        """Of each resource that DRA devices count as: the most that pods can claim on the node."""
        if not node.devices:
            return {}
        table, most = NodeTable(Journal()), dict[str, int]()
        table.put_node(node)
        workloads = (w for each in self._scenario.arrivals for w in each.template.workloads)
        for pod, charge in {
            (s.template.requirements, s.charge) for w in workloads for s in w.pod_sets
        }:
            if pod.resource_claims:
                fit = table.fit_count(replace(pod, requests=EMPTY, claim=_by_labels(pod.claim)))
                for name in charge.keys() - pod.requests.keys():
                    most[name] = max(most.get(name, 0), fit * charge[name])
        return most

    def _dilution(self, gains: Iterable[tuple[tuple[QuotaKey, ...], int]]) -> int:
        """How many nodes it takes for each holder to gain one node's worth of quota."""
        pools = ([self.today[key] for key in keys] for keys, _ in gains)
        parts = (ceil(sum(p) / min(filter(None, p))) if any(p) else len(p) for p in pools)
        return max(parts, default=1)

    def _shapes(self) -> dict[PodRequirements, _Shape]:
        today, new = NodeTable(Journal()), NodeTable(Journal())
        for at, node in enumerate(self._nodes):  # names repeat across clusters
            today.put_node(replace(node, name=str(at)))
        for at, kind in enumerate(self.kinds):
            new.put_node(replace(kind.like, name=f"{at:09}"))
        pods = {
            s.template.requirements for a in self._scenario.arrivals for s in a.template.pod_sets
        }
        loose = {pod: replace(pod, claim=_by_labels(pod.claim)) for pod in pods}
        return {
            pod: _Shape(today.fit_count(each), tuple(new.fits(each).tolist()))
            for pod, each in loose.items()
        }

    def _needs(self, shapes: dict[PodRequirements, _Shape]) -> set[tuple[int, Counts]]:
        """For each job too large for today's fleet: the pods left over, and what each kind fits."""
        fleet = self._scenario.fleet
        if not self._nodes or any(isinstance(each.value, Cluster) for each in fleet.events):
            return set()  # a member may have unknown nodes, or change the pods
        return {
            (lacking, shape.by_kind)
            for arrival in self._scenario.arrivals
            for each in arrival.template.pod_sets
            if not each.template.requirements.resource_claims  # their devices may be shared
            if each.min_count is None and arrival.template.packs and arrival.at >= 0
            if (
                lacking := each.count
                - each.reclaimable
                - (shape := shapes[each.template.requirements]).today
            )
            > 0
        }

    def _mix(self, shapes: dict[PodRequirements, _Shape], prices: Sequence[Fraction]) -> Counts:
        """The node-seconds of each kind, if each pod ran on the kind that is cheapest for it."""
        arrivals = self._scenario.arrivals
        seconds = dict.fromkeys(shapes, 0.0)
        for arrival in arrivals:
            # What runs once nothing more arrives holds nothing up.
            left = arrivals[-1].at - arrival.at + 1
            run_time = left if arrival.run_time is None else min(arrival.run_time, left)
            for each in arrival.template.pod_sets:
                seconds[each.template.requirements] += run_time * each.count
        mix = [0] * len(prices)
        for pod, shape in shapes.items():
            if any(shape.by_kind):
                kind = _cheapest(prices, shape.by_kind)
                mix[kind] += ceil(seconds[pod] / shape.by_kind[kind])
        return tuple(mix)


def most_at_once(spans: Iterable[tuple[float, float, int]]) -> int:
    """The peak, given when each amount comes and for how long."""
    changes = sorted(
        change for at, length, n in spans for change in ((at, False, n), (at + length, True, -n))
    )
    return max(accumulate(n for _, _, n in changes), default=1)


def _most_pods(arrivals: Iterable[Arrival]) -> int:
    return most_at_once(
        (each.at, inf if each.run_time is None else each.run_time, pod_set.count)
        for each in arrivals
        for pod_set in each.template.pod_sets
    )


def _cheapest(prices: Sequence[Fraction], fits: Counts) -> int:
    return min((kind for kind, n in enumerate(fits) if n), key=lambda k: prices[k] / fits[k])


def _by_labels(claim: NodeClaim) -> NodeClaim:
    """A claim that accepts at least the same nodes, whatever their names and taints."""
    names_nodes = any(term.fields.requirements for term in claim.affinity)
    affinity = () if names_nodes else claim.affinity
    return replace(claim, affinity=affinity, tolerations=_EVERY_TAINT, volumes=())


def _new_node(like: Node, name: str) -> Node:
    labels = Labels(like.labels | {HOSTNAME: name}) if HOSTNAME in like.labels else like.labels
    taints = tuple(each for each in like.taints if not each.key.startswith(STATE_TAINTS))
    return replace(like, name=name, labels=labels, taints=taints, unschedulable=False, ready=True)


def _with_summary(event: Put, kind: NodeKind, bought: int) -> Put:
    cluster, each = event.value, kind.like.allocatable
    if not isinstance(cluster, Cluster) or cluster.name != kind.cluster or not cluster.allocatable:
        return event
    grades = cluster.grades and (*cluster.grades, Grade(each, bought))
    allocatable = total([cluster.allocatable, scaled(each, bought)])
    return replace(event, value=replace(cluster, allocatable=allocatable, grades=grades))
