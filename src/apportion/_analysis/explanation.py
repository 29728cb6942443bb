"""The facts behind each stage's decision on one piece of work, and the remedies if it waits."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from apportion._admit import QuotaFacts
from apportion._analysis.candidates import likely_assignments
from apportion._analysis.edited_input import IndexedInput
from apportion._analysis.search import Remedy, RemedySearch
from apportion._analysis.target import ExplainTarget
from apportion._analysis.trial import BlockedAt, TrialPlan
from apportion._engine import ClusterView, DecisionFacts, Engine
from apportion._model.events import Put
from apportion._model.outcome import BindingOutcome, PackingOutcome, WorkloadOutcome
from apportion._model.packing import PendingPods
from apportion._pack import NodeFacts
from apportion._place import ClusterFacts

_MOST_SHOWN = 3  # of a Deployment's many Workloads, or of its clusters


class AdmissionExplanation(Struct):
    """What admission decided for one Workload, and the quota figures behind that."""

    outcome: WorkloadOutcome
    facts: QuotaFacts


class Explanation(Struct):
    """All that `apportion explain` reports."""

    target: ExplainTarget
    blocked_at: BlockedAt
    now: float
    workload_count: int
    admissions: list[AdmissionExplanation]  # for a few of its Workloads, those that wait first
    binding: BindingOutcome | None
    clusters: ClusterFacts | None
    packing: dict[str, PackingOutcome]
    nodes: dict[str, NodeFacts]  # by cluster
    remedies: list[Remedy] = []
    plans: int = 0  # how many were made to find the remedies
    cut_short: bool = False  # the search ran out of plans

    @property
    def runs(self) -> bool:
        return self.blocked_at is BlockedAt.NOTHING


def explain(
    engine: Engine, target: ExplainTarget, events: Sequence[Put], start: float, plans: int | None
) -> Explanation:
    """Plan the input on a new engine, and explain the target. `plans` bounds the search."""
    trial = TrialPlan(engine, target, start)
    with engine.record_facts(target.work, target.workload) as facts:
        trial.plan(events)
    explanation = _explanation(trial, facts)
    if not explanation.runs:
        search = RemedySearch(IndexedInput(events, target.work), trial, plans)
        explanation.remedies = search.remedies()
        explanation.plans, explanation.cut_short = search.plans, search.cut_short
    return explanation


def _explanation(trial: TrialPlan, facts: DecisionFacts) -> Explanation:
    engine, work, is_atomic = trial.engine, trial.work, trial.engine.options.atomic
    outcome = engine.outcome(work.key)
    queued = [unit for unit in trial.units if unit.workload and unit.key in outcome.workloads]
    admissions = [
        AdmissionExplanation(outcome.workloads[unit.key], unit.cluster.admitter.explain(unit.key))
        for unit in sorted(queued, key=lambda unit: unit.is_admitted)[:_MOST_SHOWN]
    ]
    binding = outcome.bindings.get(work.binding.key) if work.binding else None
    keys = {work.key, *(unit.key for unit in trial.units)}
    packing = {key: each for key, each in outcome.packing.items() if key in keys}
    clusters = facts.clusters if binding else None
    nodes = dict(sorted(facts.nodes.items())) if packing else {}

    stage, unit = trial.blocker()
    pods: Sequence[PendingPods] = ()
    if stage is BlockedAt.PLACE:
        pods = work.pods()
    elif unit and admissions and is_atomic and not (unit.is_schedulable or unit.eviction):
        # Every attempt was undone, and its facts with it, so ask what one would find now.
        pods = unit.pods_with(likely_assignments(admissions[0].facts))
        if not unit.is_propagated:
            nodes = _node_facts(trial, [unit.cluster], pods)
        elif work.binding:
            clusters = engine.explain_placement(work.sized_binding(work.binding, pods))
    if clusters and pods and not nodes:
        nodes = _node_facts(trial, trial.feasible_clusters(clusters), pods)
    return Explanation(
        trial.target, stage, engine.now, len(queued), admissions, binding, clusters, packing, nodes
    )


def _node_facts(
    trial: TrialPlan, clusters: Iterable[ClusterView], pods: Sequence[PendingPods]
) -> dict[str, NodeFacts]:
    """How the pods would fit the nodes of the first few clusters."""
    spec = trial.work.spec
    shown = [cluster for cluster in clusters if cluster.knows_nodes and pods][:_MOST_SHOWN]
    return {
        cluster.name: cluster.packer.explain(spec.key, cluster.gang(spec, tuple(pods), whole=True))
        for cluster in shown
    }
