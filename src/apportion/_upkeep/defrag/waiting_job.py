"""The goal of letting a waiting job start. An answer counts only if a new plan starts the job."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np
from msgspec.structs import replace

from apportion._analysis.target import ExplainTarget
from apportion._analysis.trial import BlockedAt, TrialPlan
from apportion._capacity.arrays import Mask
from apportion._engine import Engine
from apportion._manifests.disruption.pods import RunningPods
from apportion._model.events import Put
from apportion._model.nodes import Node
from apportion._model.outcome import Outcome
from apportion._model.pods import Pod
from apportion._model.quantities import PODS, total
from apportion._upkeep.defrag.answer import NodeAnswer, Obstacle, PodMove, obstacles_on, pod_moves
from apportion._upkeep.defrag.demands import Demand, accepting_any, cheapest_first
from apportion._upkeep.defrag.layout import Layout, Rules

_MOST_ROUNDS = 8  # each may only start other work that is ahead
_MOST_PLACES = 16  # flavors and clusters


class WaitingJob:
    def __init__(
        self,
        running: RunningPods,
        engine: Engine,
        outcome: Outcome,
        target: ExplainTarget,
        rules: Rules,
    ) -> None:
        self._running, self._outcome, self._target, self._rules = running, outcome, target, rules
        self._first = TrialPlan(engine, target, running.fleet.latest)

    def make_room(self) -> NodeAnswer:
        """Work that is ahead of the job may take the room, and then more is made."""
        trial, events = self._first, self._running.fleet.events
        answer = NodeAnswer(trial.blocked_at is BlockedAt.NOTHING, [], 0, 0, 0, 0)
        for number in range(0 if answer.met else _MOST_ROUNDS):
            step, after = self._round(trial, events, sum(len(m.pods) for m in answer.moves))
            if number == 0:
                answer.bound, answer.is_impossible = step.bound, step.is_impossible
            answer.moves += step.moves
            answer.cost += step.cost
            answer.met, answer.obstacles = step.met, step.obstacles
            answer.reached, answer.wanted = step.reached, step.wanted
            if after is None:
                break
            started = [w.key for w in after.engine.works() if _has_gained(w.key, trial, after)]
            answer.started = sorted({*answer.started, *started} - {self._target.work})
            if step.met or not started:
                break
            trial, events = after, _after(events, step.moves)
        return answer

    def _round(
        self, trial: TrialPlan, events: Sequence[Put], made: int
    ) -> tuple[NodeAnswer, TrialPlan | None]:
        """The cheapest way to give the job room, and the plan after it if there is one."""
        rules = self._rules
        if rules.most_moves is not None:
            rules = replace(rules, most_moves=rules.most_moves - made)
        asked = [each.template.requirements for each in trial.work.spec.pod_sets]
        layout = Layout(self._running, trial.engine, self._outcome, rules, asked)
        places, why = self._places(trial, events, layout)
        answers, bound = cheapest_first(layout, places)
        wanted = sum(each.pods.count for each in places[0]) if places else 0
        # Nodes do not grow by devices, so places for claims may have been missed.
        is_unsure = layout.has_doubts or (not places and any(e.resource_claims for e in asked))
        is_impossible = bound is None and not is_unsure
        step, after = NodeAnswer(False, [], 0, bound, 0, wanted, is_impossible), None
        for found in answers:
            moves = pod_moves(layout, found.moves)
            placed = sum(len(each.replacements) for each in found.answer.targets if not each.pods)
            if placed > step.reached:
                step.moves, step.cost, step.reached = moves, found.answer.cost(), placed
            if placed == wanted:
                planned = self._plan(_after(events, moves), isolated=False)
                step.met = planned.blocked_at is BlockedAt.NOTHING
                if step.met or after is None:
                    step.moves, step.cost, after = moves, found.answer.cost(), planned
                if step.met:
                    return step, after
        step.obstacles = self._obstacles(layout, after or why)
        return step, after

    def _obstacles(self, layout: Layout, trial: TrialPlan) -> list[Obstacle]:
        """Why the job waits in a trial, and what stays on the nodes that it could use."""
        work = self._target.work
        reason = trial.engine.why(work) or self._first.engine.why(work)
        found = [Obstacle(self._target.key, "", reason)] if reason else []
        suited = np.zeros(len(layout.nodes.nodes), np.bool_)
        for cluster, each in product({c for c, _ in layout.nodes.nodes}, trial.work.spec.pod_sets):
            suited |= layout.accepting(cluster, [Pod("", "", each.template)])
        return found + obstacles_on(layout, np.flatnonzero(suited).tolist())

    def _plan(self, events: Sequence[Put], *, isolated: bool) -> TrialPlan:
        options = replace(self._first.engine.options, isolated=isolated)
        trial = TrialPlan(Engine(options), self._target, self._first.start)
        trial.plan(events)
        return trial

    def _places(
        self, trial: TrialPlan, events: Sequence[Put], layout: Layout
    ) -> tuple[list[list[Demand]], TrialPlan]:
        """The job's pods for each cluster or flavor that it could get, and a plan of the first.

        Until it has quota and a cluster, those are found by planning it as if nodes had grown by
        all that may leave them. The nodes of each place that is found stop growing.
        """
        if trial.blocked_at is BlockedAt.PACK:
            return [[Demand.of(u, p, True) for u in trial.units for p in u.missing_pods()]], trial
        places: list[list[Demand]] = []
        growing = np.ones(len(layout.nodes.nodes), np.bool_)
        first = last = self._plan(_grown(events, layout, growing), isolated=True)
        while last.blocked_at is BlockedAt.NOTHING and len(places) < _MOST_PLACES:
            units = (unit for unit in last.units if unit.packing)
            demands = [
                Demand.of(unit, pods, False) for unit in units for pods in unit.pods() if pods.count
            ]
            used = accepting_any(layout, demands)
            if not (growing & used).any():
                break
            places.append(demands)
            growing &= ~used
            last = self._plan(_grown(events, layout, growing), isolated=True)
        return places, first


def _has_gained(key: str, before: TrialPlan, after: TrialPlan) -> bool:
    """Whether some work has more pods on nodes in the later plan."""

    def on_nodes(trial: TrialPlan) -> int:
        units = work.units if (work := trial.engine.work(key)) else ()
        return sum(sum(unit.cluster.packer.running(unit.key).values()) for unit in units)

    return on_nodes(after) > on_nodes(before)


def _after(events: Sequence[Put], moves: Sequence[PodMove]) -> list[Put]:
    """The input once the moves have been made."""
    made = {(move.cluster, pod.key): pod for move in moves for pod in move.replacements}
    return [
        Put(made.get((each.cluster, each.value.key), each.value), each.cluster)
        if type(each.value) is Pod
        else each
        for each in events
    ]


def _grown(events: Sequence[Put], layout: Layout, nodes: Mask) -> list[Put]:
    gains: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for movable in layout.evictions:
        for pod, number in zip(movable.pods, movable.sources, strict=True):
            if nodes[number]:
                requests = pod.template.requirements.requests
                gains[movable.cluster, pod.node].update({**requests, PODS: 1})

    def grown(cluster: str, node: Node) -> Put:
        has = total([node.allocatable, gains[cluster, node.name]])
        return Put(replace(node, allocatable=has), cluster)

    return [grown(e.cluster, e.value) if isinstance(e.value, Node) else e for e in events]
