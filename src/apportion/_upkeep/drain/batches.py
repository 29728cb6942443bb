"""An order for a drain's evictions: the nodes that cost least first, and no budget passed."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from msgspec import Struct

from apportion._manifests.budgets import EvictionBudget
from apportion._manifests.disruption.pods import RunningPods
from apportion._manifests.objects import Ref
from apportion._manifests.whatif.evictions import NodeId
from apportion._model.disruptions import Disrupted, StoppedPod
from apportion._model.outcome import Outcome, node_name

# The worst that draining a node does, from the least harmful to the most.
HARMS = ("empty", "moves", "restarts", "waits", "undecided", "lost", "blocked")


class PodStep(Struct, eq=False):
    work: str
    pod: StoppedPod
    is_down: bool  # no running pod replaces it
    to: str = ""  # the node of the one that does, as `cluster/node`


class Batch(Struct):
    """Nodes that are drained together, once all are cordoned and the earlier batches are done."""

    nodes: list[NodeId]
    harm: str
    gpu_seconds: float
    # A round's Pods are evicted at once. Their replacements are ready before the next round.
    rounds: list[list[PodStep]]


class BatchPlanner:
    def __init__(self, running: RunningPods, outcome: Outcome, nodes: Sequence[NodeId]) -> None:
        self._running, self._outcome, self._nodes = running, outcome, nodes
        self._work = outcome.disrupted
        self._on: dict[NodeId, dict[str, None]] = {node: {} for node in nodes}  # the work there
        named = {node_name(*node): node for node in nodes}
        for key, each in self._work.items():
            for name in each.disruption.planned:
                self._on[named[name]][key] = None
            for pod in (*each.disruption.stopped, *each.disruption.blocked):
                self._on.get((pod.cluster, pod.node), {})[key] = None

    def by_harm(self) -> list[Batch]:
        """A batch for each kind of harm."""
        by_harm: dict[str, list[NodeId]] = {}
        for nodes in self._inseparable():
            by_harm.setdefault(self._harm(nodes), []).extend(nodes)
        return self._batches([sorted(by_harm[harm]) for harm in HARMS if harm in by_harm])

    def at_once(self) -> list[Batch]:
        """One batch, but for the nodes that are empty already."""
        empty = [node for node in self._nodes if not self._on[node]]
        rest = [node for node in self._nodes if self._on[node]]
        return self._batches([each for each in (empty, rest) if each])

    def _inseparable(self) -> Iterable[list[NodeId]]:
        """A gang's nodes go together, so that it restarts once. So do those whose Pods compete
        for room or for a budget, so that those which can run again go first."""
        ties: dict[Hashable, list[NodeId]] = {}
        tight: set[Hashable] = set()
        for key, each in self._work.items():
            down = set(each.down)
            for pod in each.disruption.stopped:
                if (node := (pod.cluster, pod.node)) in self._on:
                    shared = self._budgets(pod)
                    for tie in (key, *shared):
                        ties.setdefault(tie, []).append(node)
                    tight.update(shared if pod in down else ())
            if each.disruption.is_gang or down:
                tight.add(key)
        groups = {node: [node] for node in self._nodes}
        for first, *others in (nodes for tie, nodes in ties.items() if tie in tight):
            for node in others:
                smaller, larger = sorted((groups[node], groups[first]), key=len)
                if smaller is not larger:
                    larger += smaller
                    groups |= dict.fromkeys(smaller, larger)
        return {id(each): each for each in groups.values()}.values()

    def _harm(self, nodes: Sequence[NodeId]) -> str:
        harms = (self._harm_to(key, node) for node in nodes for key in self._on[node])
        return max(harms, key=HARMS.index, default="empty")

    def _harm_to(self, key: str, node: NodeId) -> str:
        work = self._work[key]
        if any((pod.cluster, pod.node) == node for pod in work.disruption.blocked):
            return "blocked"
        if key in self._outcome.undecided:
            return "undecided"
        if work.outcome in ("lost", "waits") or work.down:
            return "lost" if work.outcome == "lost" else "waits"
        disruption = work.disruption
        return "restarts" if disruption.gpu_seconds or disruption.requeued else "moves"

    def _batches(self, groups: Sequence[list[NodeId]]) -> list[Batch]:
        numbers = {node: number for number, nodes in enumerate(groups) for node in nodes}
        steps: list[list[PodStep]] = [[] for _ in groups]
        seconds = [0.0] * len(groups)
        for key, work in self._work.items():
            pods, down = work.disruption.stopped, set(work.down)
            own = [numbers[pod.cluster, pod.node] for pod in pods if pod.is_evicted]
            last = max(own, default=len(groups) - 1)
            for pod in pods:
                number = numbers[pod.cluster, pod.node] if pod.is_evicted else last
                steps[number].append(PodStep(key, pod, pod in down))
            for number in own or (last,):
                seconds[number] += work.disruption.gpu_seconds / max(len(own), 1)
        return [
            Batch(nodes, self._harm(nodes), cost, self._rounds(own_steps))
            for nodes, own_steps, cost in zip(groups, steps, seconds, strict=True)
        ]

    def _rounds(self, steps: Sequence[PodStep]) -> list[list[PodStep]]:
        """As few as the budgets allow. A Pod that its owner deletes goes with its cause."""
        rounds: dict[int, list[PodStep]] = {}
        turns: Counter[EvictionBudget] = Counter()
        evicted = [step for step in steps if step.pod.is_evicted]
        for step in sorted(evicted, key=lambda step: step.is_down):
            number = 0
            for budget in self._budgets(step.pod):
                number = turns[budget] // budget.allowed
                turns[budget] += 1
            rounds.setdefault(number, []).append(step)
        ordered = [rounds[number] for number in sorted(rounds)]
        if deleted := [step for step in steps if not step.pod.is_evicted]:
            ordered = ordered or [[]]
            causes = self._deleting(ordered, {step.work for step in deleted})
            for step in deleted:
                ordered[causes.get(step.pod.key, causes.get(step.work, 0))].append(step)
        return ordered

    def _deleting(self, rounds: Sequence[Sequence[PodStep]], work: set[str]) -> Mapping[str, int]:
        """The round in which each Pod is deleted, and the last round of each piece of work."""
        running, found = self._running, dict[str, int]()
        evicted: dict[tuple[str, Ref], list[str]] = {}
        for number, steps in enumerate(rounds):
            touched: dict[tuple[str, Ref], None] = {}
            for step in (step for step in steps if step.work in work):
                pod = running.by_key[step.pod.key]
                evicted.setdefault(peers := (pod.cluster, pod.root), []).append(pod.key)
                found[step.work], touched[peers] = number, None
            for peers in touched:
                for obj in running.reaction([running.by_key[k] for k in evicted[peers]]).deleted:
                    found.setdefault(obj.key, number)
        return found

    def _budgets(self, pod: StoppedPod) -> list[EvictionBudget]:
        return self._running.budgets(self._running.by_key[pod.key]) if pod.is_evicted else []


def is_gone(work: Disrupted) -> bool:
    """Whether it frees quota, which other work may then get."""
    return work.outcome != "moves" and (work.outcome == "lost" or work.disruption.requeued)
