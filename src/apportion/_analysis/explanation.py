"""The facts behind each stage's decision on one piece of work, and the remedies if it waits."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from apportion._admit.explain.facts import QuotaFacts
from apportion._admit.reasons import ShortOfQuota
from apportion._analysis.candidates import likely_assignments
from apportion._analysis.edited_input import IndexedInput
from apportion._analysis.future import Afresh, Future
from apportion._analysis.occupants import NodeHolders, node_holders
from apportion._analysis.policies import PolicyFacts, policy_facts
from apportion._analysis.search import Remedy, RemedySearch
from apportion._analysis.side_effects import preemptors_of, victims_of
from apportion._analysis.subjects import submitted_work
from apportion._analysis.target import ExplainTarget
from apportion._analysis.trial import BlockedAt, TrialPlan
from apportion._analysis.undecided import find_undecided
from apportion._analysis.verdicts import compare_verdicts
from apportion._engine import ClusterView, DecisionFacts, Engine, UnitView
from apportion._manifests import Fleet
from apportion._model.clusters import Cluster
from apportion._model.outcome import (
    BindingOutcome,
    PackingOutcome,
    WorkloadOutcome,
    node_name,
    scoped,
)
from apportion._model.packing import PendingPods, pod_key
from apportion._model.pods import Pod
from apportion._model.reasons import Reason
from apportion._model.undecided import Undecided
from apportion._model.verdicts import Disagreement
from apportion._pack import NodeFacts
from apportion._place import ClusterFacts

_MOST_SHOWN = 3  # of a Deployment's many Workloads, or of its clusters


class AdmissionExplanation(Struct):
    """What admission decided for one Workload, and the quota figures behind that."""

    outcome: WorkloadOutcome
    facts: QuotaFacts


class WorkExplanation(Struct):
    """All that `apportion explain` reports."""

    target: ExplainTarget
    blocked_at: BlockedAt
    start: float  # the time at which the plan began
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
    reason: Reason | None = None  # at the stage that stops it
    pending_count: int = 0  # of its Workloads
    node_holders: dict[str, NodeHolders] = {}  # by cluster
    policies: list[PolicyFacts] = []
    is_unpropagated: bool = False  # it could run only in a member, and no policy sends it to one
    preempts: list[str] = []
    preempted_by: list[str] = []  # on nodes. A Workload's eviction is in its outcome
    estimated_start: float | None = None
    afresh: Afresh | None = None
    is_submitted: bool = False  # only `--with` has it
    pod_node: str = ""  # where the target's Pod is bound, if it stays there

    @property
    def is_in_loop(self) -> bool:
        return any(each.outcome.loop for each in self.admissions)

    @property
    def is_new(self) -> bool:
        """Whether this plan gives it quota or clusters."""
        is_admitted = any(each.outcome.is_new for each in self.admissions)
        return is_admitted or bool(self.binding and self.binding.is_new)

    @property
    def runs(self) -> bool:
        is_stopped = self.undecided or self.is_in_loop or self.is_unpropagated
        return self.blocked_at is BlockedAt.NOTHING and not is_stopped


def explain(
    engine: Engine, target: ExplainTarget, fleet: Fleet, plans: int | None
) -> WorkExplanation:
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
    explanation.policies = policy_facts(fleet, target.work)
    explanation.is_unpropagated = _is_unpropagated(trial, fleet)
    explanation.is_submitted = target.work in submitted_work(fleet)
    future = Future(trial, events)
    explanation.afresh = future.afresh()
    if explanation.blocked_at is not BlockedAt.NOTHING:
        # The search measures its budget by the decisions made so far, so it is set up first.
        search = RemedySearch(IndexedInput(events, target.work), trial, plans)
        explanation.estimated_start = future.start()
        explanation.remedies = search.remedies()
        explanation.plans, explanation.cut_short = search.plans, search.cut_short
    return explanation


def _is_unpropagated(trial: TrialPlan, fleet: Fleet) -> bool:
    work, hub = trial.work, trial.engine.hub
    if (
        work.binding
        or work.spec.workers
        or work.home is not hub
        or hub.knows_nodes
        or hub.packer.running(work.key)
    ):
        return False
    has_members = any(isinstance(event.value, Cluster) for event in fleet.events)
    is_object = any(e.work.key == work.key and e.objects.root for e in fleet.join.all_work())
    return has_members and is_object and trial.engine.options.runs("place")


def _pod_node(trial: TrialPlan) -> str:
    for cluster in trial.engine.clusters() if trial.target.pod else ():
        for each in cluster.packer.occupants():
            if isinstance(each, Pod) and scoped(cluster.name, pod_key(each)) == trial.target.pod:
                return node_name(cluster.name, each.node)
    return ""


def _reason(trial: TrialPlan) -> Reason | None:
    stage, unit = trial.blocker()
    if unit is None:
        return trial.work.fit_error
    if stage is BlockedAt.PACK:
        return unit.packing.reason if unit.packing else None
    if unit.is_candidate:  # the manager's reason has those of all its workers
        unit = next(each for each in trial.work.home_units if not each.is_admitted)
    return unit.why() if trial.engine.options.runs("admit") else None


def _queues(entry: WorkloadOutcome) -> list[str]:
    names = entry.cluster_queue, f"{entry.workload.namespace}/{entry.workload.queue}"
    return [scoped(entry.cluster, name) for name in names]


def _explanation(trial: TrialPlan, facts: DecisionFacts) -> WorkExplanation:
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
    elif unit and stage is not BlockedAt.PACK and _needs_nodes_next(trial, unit):
        pods = unit.pods_with(likely_assignments(admissions[0].facts))
        nodes = {n: f for n, f in _node_facts(trial, [unit.cluster], pods).items() if not f.fits}
    if clusters and pods and not nodes and (stage is BlockedAt.PLACE or is_atomic):
        nodes = _node_facts(trial, trial.feasible_clusters(clusters), pods)
    explanation = WorkExplanation(
        trial.target, stage, trial.start, len(queued), admissions, binding, clusters, packing, nodes
    )
    explanation.reason, explanation.preempts = _reason(trial), victims_of(work, engine)
    explanation.pending_count = sum(not each.is_admitted for each in queued)
    explanation.pod_node = _pod_node(trial)
    explanation.preempted_by = preemptors_of(work.key, engine)
    for name, found in nodes.items() if stage is not BlockedAt.NOTHING else ():
        waiting = (e for e in trial.units if e.cluster.name == name and e.packing)
        missing = pods or next(filter(None, (each.missing_pods() for each in waiting)), ())
        cluster = engine.cluster(name)
        if cluster and (holders := node_holders(work, cluster, missing, found)):
            explanation.node_holders[name] = holders
    return explanation


def _needs_nodes_next(trial: TrialPlan, unit: UnitView) -> bool:
    """Whether it waits for quota, and would then go straight to its cluster's nodes."""
    is_packed = trial.engine.options.runs("pack") and unit.work.spec.packs
    return is_packed and not unit.is_propagated and isinstance(_reason(trial), ShortOfQuota)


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
