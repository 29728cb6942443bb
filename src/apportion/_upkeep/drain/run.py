"""Draining some nodes or a member: the input is planned as it is, and again without them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from apportion._analysis.disruptions import reasons_to_wait
from apportion._analysis.outcomes import decide
from apportion._analysis.undecided.missing import missing_pods
from apportion._engine import Engine, Options
from apportion._manifests import Fleet, FleetObjects, assemble, karmada, kinds
from apportion._manifests.disruption.owners import is_service
from apportion._manifests.disruption.pods import RunningPods
from apportion._manifests.objects import kubectl_get
from apportion._manifests.whatif.removals import Removal
from apportion._model.disruptions import Disrupted, Disruption
from apportion._model.errors import InputWarning
from apportion._model.events import HUB
from apportion._model.frozen import FrozenMap
from apportion._model.outcome import Outcome, node_name
from apportion._model.undecided import Undecided
from apportion._upkeep.drain.batches import Batch, BatchPlanner, is_gone
from apportion._upkeep.drain.budgets import Blocked, blocked_pods
from apportion._upkeep.drain.cordon import Emptying, emptying
from apportion._upkeep.drain.replay import BatchReplay
from apportion._upkeep.drain.selection import DrainTarget

_ONLY_PLANNED = "it has no Pods in the input, but a plan puts it there"
_STARTED = "it has started, but the input has none of its Pods"
_ASSUMES_NO_BUDGETS = "Assumes that no disruption budget applies, as the input has none."
_ASSUMES_FAILOVER = (
    "Assumes that Karmada takes work off a member that fails, which by default it does not."
    " Add its ClusterTaintPolicies, or karmada-controller-manager's Deployment, to check."
)


class Bystander(Struct, frozen=True):
    """Work elsewhere that the drained work displaces."""

    stops: bool  # false if it had yet to start
    message: str


class DrainPlan(Struct):
    """The plan of the input without the target."""

    target: DrainTarget
    fleet: Fleet
    engine: Engine
    outcome: Outcome  # its `disrupted` has the work that was on the target
    others: dict[str, Bystander] = {}
    assumptions: list[str] = []


class Drainer:
    def __init__(self, given: FleetObjects, options: Options, now: float | None) -> None:
        # What an earlier what-if has disrupted is part of how things stand.
        self.running = RunningPods(assemble(replace(given, disrupted={})), now)
        self._options = options

    def drain(self, target: DrainTarget, *, budgets: bool, failover: bool) -> DrainPlan:
        """With `failover`, a member's work leaves it only as the input's Karmada would have it."""
        hub = self.running.fleet.fleet_objects.clusters[HUB]
        settings = karmada.read_failover(hub) if failover and target.members else None
        settings = settings if settings and settings.models_outages else None
        removal = Removal(self.running, target.nodes, target.members, settings)
        planned, last = dict(self._planned_on(target)), list[tuple[Blocked, DrainPlan]]()

        def plan(blocked: Blocked) -> DrainPlan:
            if not last or last[0][0] != blocked:
                after = removal.applied(blocked, keep=True)
                fleet = assemble(replace(after, disrupted=planned | dict(after.disrupted)))
                engine = Engine(self._options)
                last[:] = [(blocked, DrainPlan(target, fleet, engine, decide(engine, fleet)))]
            return last[0][1]

        pods = removal.pods if budgets else ()
        found = plan(blocked_pods(self.running, pods, lambda each: plan(each).outcome.disrupted))
        found.others = dict(sorted(self._others(found)))
        self._keep_own_doubts(found)
        is_propagated = any(each.disruption.clusters for each in found.outcome.disrupted.values())
        if failover and is_propagated and not settings:
            found.assumptions.append(_ASSUMES_FAILOVER)
        found.assumptions += self._unlisted_budgets({pod.cluster for pod in pods})
        return found

    def batches(self, plan: DrainPlan) -> list[Batch]:
        """In turns if every Pod then fares as in the plan, and otherwise all at once."""
        if not (nodes := [(node.cluster, node.name) for node in plan.target.nodes]):
            return []
        if any(f"node/{node_name(*each)}" in plan.outcome.undecided for each in nodes):
            return []  # no order is safe for Pods that are not known
        outcome, work = plan.outcome, plan.outcome.disrupted
        planner = BatchPlanner(self.running, outcome, nodes)
        replay = BatchReplay(self.running, plan.engine, outcome)
        # The replay knows nodes, but neither quota nor preemption.
        needs_quota = any(e.disruption.requeued and e.outcome == "moves" for e in work.values())
        is_tied = any(each.stops for each in plan.others.values()) or (
            needs_quota and any(map(is_gone, work.values()))
        )
        at_once = planner.at_once()
        for batches in () if is_tied else (planner.by_harm(), at_once):
            if sum(len(each.rounds) for each in batches) < 2:
                at_once = batches
                break
            if replay.holds(batches):
                outcome.disrupted = _with_nodes(work, batches)
                return batches
        replay.as_planned(at_once)
        return at_once

    def emptying(self, target: DrainTarget) -> dict[str, Emptying]:
        found = {node_name(n.cluster, n.name): emptying(self.running, n) for n in target.nodes}
        for key, disruption in self._planned_on(target):
            is_lasting = is_service(self.running.fleet.join.work(key).objects.ref)
            for node in disruption.planned:
                if found[node].empties != "never":
                    found[node] = Emptying("never" if is_lasting else "unknown", None, key)
        return found

    def _unlisted_budgets(self, clusters: set[str]) -> Iterator[str]:
        """Only a snapshot shows that a cluster has none."""
        given = self.running.fleet.fleet_objects
        for cluster in sorted(clusters):
            is_listed = (given.before or given).listed.get(cluster, {}).get(kinds.DISRUPTION_BUDGET)
            if not (is_listed or kinds.DISRUPTION_BUDGET in given.clusters[cluster].kinds):
                command = kubectl_get("poddisruptionbudgets -A", cluster)
                yield f"{_ASSUMES_NO_BUDGETS} To check, add the output of `{command}`."

    @cached_property
    def _before(self) -> Outcome:
        return decide(Engine(self._options), self.running.fleet)

    @cached_property
    def _is_unapplied(self) -> bool:
        """Whether the input has only manifests, and shows nothing that runs or is placed."""
        bindings = self._before.bindings.values()
        return not (self.running.by_key or any(each.binding.previous for each in bindings))

    def _planned_on(self, target: DrainTarget) -> Iterator[tuple[str, Disruption]]:
        """The work that has no Pods in the input, but would be there by now."""
        before, join = self._before, self.running.fleet.join
        nodes = {node_name(node.cluster, node.name) for node in target.nodes}
        for key, entry in before.packing.items():
            there = {node: count for node, count in entry.nodes.items() if node in nodes}
            if not there or entry.running or (joined := join.work(entry.work)).work.per_node:
                continue
            workload, binding = before.workloads.get(key), joined.work.binding
            root = joined.objects.root
            has_started = bool(root and (root.at("status.active") or root.at("status.replicas")))
            is_decided = (workload and workload.workload.admission) or (
                binding and binding.previous
            )
            if self._is_unapplied or is_decided or has_started:
                cluster, doubts = entry.packings[0][0], list[InputWarning]()
                if has_started and not is_service(joined.objects.ref):
                    scope, get = (cluster, "", "", "", entry.work), kubectl_get("pods -A", cluster)
                    doubts.append(InputWarning("", "", _STARTED, "not-dumped", scope, "pods", get))
                found = Disruption(planned=FrozenMap(there), notes=(_ONLY_PLANNED,))
                yield entry.work, replace(found, doubts=tuple(doubts))
        for work in (each.work for each in join.all_work()) if self._is_unapplied else ():
            placed = before.bindings.get(work.binding.key) if work.binding else None
            clusters = placed.division.clusters if placed and placed.division else FrozenMap[int]()
            lost = tuple(name for name in target.members if name in clusters)
            if placed and lost and (placed.binding.replicas or work.pod_sets):
                yield work.key, Disruption(members=lost, clusters=clusters, notes=(_ONLY_PLANNED,))
        for sent in before.workloads.values() if self._is_unapplied else ():
            if sent.nomination and (worker := sent.nomination.worker) in target.members:
                yield sent.work, Disruption(members=(worker,), notes=(_ONLY_PLANNED,))

    def _others(self, plan: DrainPlan) -> Iterator[tuple[str, Bystander]]:
        before, after = self._before, plan.outcome
        known = {*after.disrupted, *self._waiting}
        for key, entry in after.workloads.items():
            old, eviction = before.workloads.get(key), entry.eviction or entry.restarted_after
            is_new = not (old and (old.eviction or old.restarted_after))
            if eviction and is_new and entry.work not in after.disrupted:
                known.add(entry.work)
                yield entry.work, Bystander(True, f"it is {eviction}")
        victims = {key for entry in before.packing.values() for key, _, _ in entry.preempted}
        for packing in after.packing.values():
            for key, _, pod in packing.preempted:
                if key not in victims and not pod.terminating:
                    known.add(pod.owner)
                    yield key, Bystander(True, f"it is preempted by {packing.work}")
        for key, reason in reasons_to_wait(plan.fleet, after).items():
            if key not in known and not plan.fleet.join.work(key).work.per_node:
                yield key, Bystander(self._is_unapplied, f"it would start, but now waits: {reason}")

    @cached_property
    def _waiting(self) -> set[str]:
        return set(reasons_to_wait(self.running.fleet, self._before))

    def _keep_own_doubts(self, plan: DrainPlan) -> None:
        """Only the drained work's, and those of nodes whose Pods were not dumped."""
        outcome = plan.outcome
        shown = outcome.disrupted.keys() | plan.others.keys()
        outcome.undecided = {key: each for key, each in outcome.undecided.items() if key in shown}
        for cause in missing_pods(self.running.fleet):
            for node in plan.target.nodes:
                if node.cluster == cause.scope[0]:
                    key = f"node/{node_name(node.cluster, node.name)}"
                    outcome.undecided[key] = Undecided((cause,))


def _with_nodes(work: Mapping[str, Disrupted], batches: Sequence[Batch]) -> dict[str, Disrupted]:
    """The work, with the nodes that its pods get in these batches."""
    nodes: dict[str, Counter[str]] = {}
    for step in (step for batch in batches for steps in batch.rounds for step in steps):
        if step.to:
            nodes.setdefault(step.work, Counter())[step.to] += 1
    return {
        key: replace(each, to=FrozenMap(sorted(nodes[key].items())))
        if each.to and key in nodes
        else each
        for key, each in work.items()
    }
