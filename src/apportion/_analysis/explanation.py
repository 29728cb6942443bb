"""The facts behind each stage's decision on one piece of work, and the remedies if it waits."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from apportion._admit import QuotaFacts
from apportion._analysis.candidates import likely_assignments
from apportion._analysis.edited_input import IndexedInput
from apportion._analysis.search import Remedy, RemedySearch
from apportion._analysis.target import ExplainTarget
from apportion._analysis.trial import BlockedAt, TrialPlan
from apportion._analysis.undecided import find_undecided
from apportion._analysis.verdicts import compare_verdicts
from apportion._engine import ClusterView, DecisionFacts, Engine
from apportion._manifests import Fleet
from apportion._model.outcome import BindingOutcome, PackingOutcome, WorkloadOutcome, scoped
from apportion._model.packing import PendingPods
from apportion._model.undecided import Undecided
from apportion._model.verdicts import Disagreement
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
    undecided: Undecided | None = None  # if set, all the rest is a best guess
    disagreements: list[Disagreement] = []  # about the work, or about its queues

    @property
    def is_in_loop(self) -> bool:
        return any(each.outcome.loop for each in self.admissions)

    @property
    def runs(self) -> bool:
        return self.blocked_at is BlockedAt.NOTHING and not (self.undecided or self.is_in_loop)


def explain(engine: Engine, target: ExplainTarget, fleet: Fleet, plans: int | None) -> Explanation:
    """Plan the input on a new engine, and explain the target. `plans` bounds the search."""
    trial, events = TrialPlan(engine, target, fleet.latest), fleet.events
    with engine.record_facts(target.work, target.workload) as facts:
        trial.plan(events)
    explanation = _explanation(trial, facts)
    outcome = engine.outcome()
    explanation.undecided = find_undecided(fleet, engine, outcome).get(target.work)
    keys = {target.work, *(key for each in explanation.admissions for key in _queues(each.outcome))}
    disagreements = compare_verdicts(fleet, outcome).disagreements
    explanation.disagreements = [each for each in disagreements if each.key in keys]
    if explanation.blocked_at is not BlockedAt.NOTHING:
        search = RemedySearch(IndexedInput(events, target.work), trial, plans)
        explanation.remedies = search.remedies()
        explanation.plans, explanation.cut_short = search.plans, search.cut_short
    return explanation


def _queues(entry: WorkloadOutcome) -> list[str]:
    names = entry.cluster_queue, f"{entry.workload.namespace}/{entry.workload.queue}"
    return [scoped(entry.cluster, name) for name in names]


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
