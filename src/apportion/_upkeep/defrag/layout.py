"""A settled plan's nodes and Pods, turned into a `Problem`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Floats, Mask
from apportion._engine import Engine
from apportion._manifests.disruption.pods import RunningPod, RunningPods
from apportion._model.outcome import Outcome, scoped
from apportion._model.packing import pod_key
from apportion._model.pods import WHOLE_GPU, Pod, PodRequirements
from apportion._model.quantities import GPU, PODS
from apportion._model.reasons import Reason
from apportion._upkeep.defrag.evictable import Evictable, PodEviction, Protection
from apportion._upkeep.defrag.problem import Movable, Problem, amounts_of
from apportion._upkeep.defrag.reasons import MayBeMovable, Unmovable
from apportion._upkeep.defrag.replay import FleetNodes

ALL_MOVES = ""  # the limit on the number of moves
_CLAIMED = "claimed GPUs"  # those of DRA, counted as if they were one resource
_STARTING = Unmovable("it has no Pod yet, and is about to start there")
_MOVED = Unmovable("it has been moved once")
_NOWHERE_ELSE = Unmovable("no other node has the labels, volumes and size that it needs")
_NOT_ON_ONE_NODE = Unmovable(
    "its Pods restart together, and are moved only if one node could hold them all"
)


class Rules(Struct, frozen=True):
    """What the user allows."""

    protection: Protection = Protection()
    most_moves: int | None = None
    weighs_work: bool = False  # a move costs the GPU seconds that it loses, not 1


class Layout:
    """`also` has the pods of waiting work, whose resources count too."""

    def __init__(
        self,
        running: RunningPods,
        engine: Engine,
        outcome: Outcome,
        rules: Rules,
        also: Iterable[PodRequirements] = (),
    ) -> None:
        self.running, self.nodes, self._rules = running, FleetNodes(engine), rules
        # By node, what keeps it from being emptied: the key of a Pod or of work, and why.
        self.staying: defaultdict[int, dict[str, Reason]] = defaultdict(dict)
        present = self._read_occupants(engine)
        evictable = Evictable(running, engine, outcome.undecided, rules.protection, present)
        asked = [
            *also,
            *(p.template.requirements for e in evictable.evictions for p in e.replacements),
        ]
        self._resources = [
            PODS,
            *sorted({r for each in set(asked) for r in _amounts(each)} - {PODS}),
        ]
        self._size = cache(lambda pod: self._vector(_amounts(pod)))
        self._free, self._allocatable = self._read_nodes(engine)
        self._masks: dict[bytes, int] = {}
        self._accepted: dict[object, Mask] = {}
        self.evictions: dict[Movable, PodEviction] = {}
        # If so, more might be done than the search can find.
        self.has_doubts = any(type(each) is MayBeMovable for each in evictable.staying.values())
        for key, reason in evictable.staying.items():
            self.staying[self._node_of(running.by_key[key])][key] = reason
        for eviction in evictable.evictions:
            self._add(eviction)
        self._limits = evictable.limits
        if rules.most_moves is not None:
            self._limits[ALL_MOVES] = rules.most_moves

    def problem(self, counted: Mask, wanted: int, waiting: Sequence[Movable] = ()) -> Problem:
        """`counted` has the nodes that are worth freeing."""
        candidates = counted.copy()
        candidates[list(self.staying)] = False
        masks = [np.frombuffer(each, np.bool_) for each in self._masks]
        movables = list(self.evictions)
        return Problem(self._free, movables, masks, self._limits, candidates, wanted, (*waiting,))

    def waiting(self, cluster: str, pods: Sequence[Pod], among: Mask) -> Movable:
        """Pods that are yet to start, which need one of some nodes together."""
        needs = np.array([self._size(pod.template.requirements) for pod in pods])
        accepted = self._index(self.accepting(cluster, pods) & among)
        return Movable(cluster, (), tuple(pods), (), needs[:0], needs, needs.sum(axis=0), accepted)

    def accepting(self, cluster: str, pods: Iterable[Pod]) -> Mask:
        mask = np.ones(len(self._free), np.bool_)
        for pod in pods:
            key = cluster, pod.template.requirements.claim, pod.template.scheduler
            if key not in self._accepted:
                self._accepted[key] = self.nodes.accepting(cluster, pod)
            mask &= self._accepted[key]
        return mask

    def gpu_seconds(self, eviction: PodEviction) -> float:
        return self.running.gpu_seconds([*eviction.pods, *eviction.restarted])

    def _read_occupants(self, engine: Engine) -> list[RunningPod]:
        """Return the running Pods that the plan leaves on known nodes."""
        present = []
        for cluster in engine.clusters():
            for each in cluster.packer.occupants():
                if not isinstance(each, Pod):
                    owner, reservation = each
                    if not cluster.units[owner].work.spec.per_node:
                        node = self.nodes.numbers[cluster.name, reservation.node]
                        self.staying[node][owner] = _STARTING
                elif (cluster.name, each.node) in self.nodes.numbers and not each.terminating:
                    pod = self.running.by_key.get(scoped(cluster.name, pod_key(each)))
                    if pod and pod.pod.node != each.node:
                        self.staying[self.nodes.numbers[cluster.name, each.node]][pod.key] = _MOVED
                    elif pod:
                        present.append(pod)
        return sorted(present, key=lambda pod: pod.key)

    def _read_nodes(self, engine: Engine) -> tuple[Floats, Floats]:
        has, used = np.zeros((2, len(self.nodes.nodes), len(self._resources)))
        usages = (u for each in engine.clusters() if each.knows_nodes for u in each.packer.nodes())
        for node, usage in enumerate(usages):
            gpus = usage.allocatable.get(GPU, 0) * WHOLE_GPU
            devices = sum(bool(each.gpu) for each in usage.node.devices)
            claimed = sum(usage.used.get(name, 0) for name in {e.gpu for e in usage.node.gpus})
            has[node] = self._vector({**usage.allocatable, GPU: gpus, _CLAIMED: devices})
            used[node] = self._vector({**usage.used, GPU: usage.gpu_used, _CLAIMED: claimed})
        return np.maximum(has - used, 0), has

    def _vector(self, amounts: Mapping[str, int]) -> Floats:
        return np.array([amounts.get(name, 0) for name in self._resources], np.float64)

    def _held(self, pod: PodRequirements) -> Floats:
        """The most that a bound Pod can free, as a partition keeps a whole GPU from others."""
        if not pod.resource_claims:
            return self._size(pod)
        uses = (use for c in pod.resource_claims if c.allocation for use in c.allocation.uses)
        devices = sum(bool(each.device.gpu or each.device.counters) for each in uses)
        return self._vector(amounts_of(pod) | {_CLAIMED: max(devices, pod.claimed_gpus)})

    def _node_of(self, pod: RunningPod) -> int:
        return self.nodes.numbers[pod.cluster, pod.pod.node]

    def _index(self, mask: Mask) -> int:
        return self._masks.setdefault(mask.tobytes(), len(self._masks))

    def _add(self, eviction: PodEviction) -> None:
        pods, replacements = eviction.pods, eviction.replacements
        cluster, sources = pods[0].cluster, tuple(map(self._node_of, pods))
        held = np.array([self._held(each.pod.template.requirements) for each in pods])
        needs = np.array([self._size(each.template.requirements) for each in replacements])
        size, accepted = needs.sum(axis=0), self.accepting(cluster, replacements)
        key = size.tobytes()
        if key not in self._accepted:
            self._accepted[key] = (self._allocatable >= size).all(axis=1)
        others = accepted & self._accepted[key]
        others[sources[0]] &= len(set(sources)) > 1
        if not others.any():
            reason = _NOT_ON_ONE_NODE if len(pods) > 1 else _NOWHERE_ELSE
            for node, pod in zip(sources, pods, strict=True):
                self.staying[node][pod.key] = reason
            return
        cost = len(pods)
        if self._rules.weighs_work:
            cost = max(round(self.gpu_seconds(eviction)), cost)
        uses = {eviction.limit: 1} if eviction.limit else {}
        uses |= {} if self._rules.most_moves is None else {ALL_MOVES: len(pods)}
        bound = tuple(each.pod for each in pods)
        movable = Movable(
            cluster,
            bound,
            replacements,
            sources,
            held,
            needs,
            size,
            self._index(accepted),
            cost,
            uses,
        )
        self.evictions[movable] = eviction


def _amounts(pod: PodRequirements) -> dict[str, int]:
    return amounts_of(pod) | ({_CLAIMED: pod.claimed_gpus} if pod.claimed_gpus else {})
