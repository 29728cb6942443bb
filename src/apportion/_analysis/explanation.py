"""What each stage has to say about one piece of work."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from apportion._admit import QuotaFacts
from apportion._analysis.candidates import likely_assignments
from apportion._analysis.edited_input import Original
from apportion._analysis.search import Remedy, Search
from apportion._analysis.target import Target
from apportion._analysis.trial import Reach, Trial
from apportion._engine import pending_pods
from apportion._engine.engine import Engine
from apportion._engine.outcome import Record, workload_outcome
from apportion._engine.state import Part, Site
from apportion._model.clusters import Binding
from apportion._model.events import Put
from apportion._model.outcome import BindingOutcome, PackingOutcome, WorkloadOutcome
from apportion._model.packing import Gang, PendingPods
from apportion._pack import NodeFacts
from apportion._place import ClusterFacts

_MOST_PARTS = 3  # of a Deployment's many Workloads, or of its clusters


class Admitting(Struct):
    outcome: WorkloadOutcome
    facts: QuotaFacts


class Explanation(Struct):
    target: Target
    reach: Reach
    now: float
    workloads: int  # how many it has; `admitting` holds a few, those that wait first
    admitting: list[Admitting]
    binding: BindingOutcome | None
    clusters: ClusterFacts | None
    packing: dict[str, PackingOutcome]
    nodes: dict[str, NodeFacts]  # by cluster
    remedies: list[Remedy] = []
    plans: int = 0  # made to find them
    cut_short: bool = False

    @property
    def runs(self) -> bool:
        return self.reach is Reach.RUNS


class _Witness:
    """Asks the stages for their facts just before they decide, since later work changes them."""

    def __init__(self, engine: Engine, target: Target) -> None:
        self._engine = engine
        self._work = target.work
        self._workload = target.workload
        self.clusters: ClusterFacts | None = None
        self.nodes: dict[str, NodeFacts] = {}
        engine.placing.before_deciding = self._see_binding
        engine.seating.before_packing = self._see_gang

    def leave(self) -> None:
        self._engine.placing.before_deciding = self._engine.seating.before_packing = None

    def _see_binding(self, work: str, binding: Binding) -> None:
        if work == self._work:
            state = self._engine.state
            state.journal.assign(self, "clusters", state.placer.explain(binding))

    def _see_gang(self, part: Part, gang: Gang) -> None:
        if part.task.work.key != self._work:
            return
        if self._workload in ("", part.key) or part.workload is None:
            facts = part.site.packer.explain(part.key, gang)
            self._engine.state.journal.put(self.nodes, part.site.name, facts)


def explain(
    engine: Engine, target: Target, events: Sequence[Put], start: float, plans: int | None = None
) -> Explanation:
    """Plan the input on a new engine. `plans` bounds the search for remedies."""
    witness = _Witness(engine, target)
    trial = Trial(engine, target, start)
    trial.plan(events)
    witness.leave()
    explanation = _tell(trial, witness)
    if not explanation.runs:
        search = Search(Original(events, target.work), trial, plans)
        explanation.remedies = search.remedies()
        explanation.plans, explanation.cut_short = search.plans, search.cut_short
    return explanation


def _tell(trial: Trial, witness: _Witness) -> Explanation:
    engine, task, state = trial.engine, trial.task, trial.engine.state
    record = Record(engine)
    record.add(task)
    queued = [part for part in trial.parts if part.key in record.workloads and part.workload]
    shown = sorted(queued, key=engine.is_admitted)[:_MOST_PARTS]
    admitting = [Admitting(workload_outcome(p), p.site.admitter.explain(p.key)) for p in shown]
    binding = record.bindings.get(task.binding.key) if task.binding else None
    keys = {task.work.key, *(part.key for part in trial.parts)}
    packing = {key: each for key, each in record.packing.items() if key in keys}
    clusters = witness.clusters if binding else None
    nodes = dict(sorted(witness.nodes.items())) if packing else {}

    reach, part = trial.obstacle()
    pods: Sequence[PendingPods] = ()
    if reach is Reach.PLACE:
        pods = pending_pods.of_task(task)
    elif part and admitting and state.options.atomic and not (part.may_start or part.eviction):
        # Every attempt was undone, so ask what it would meet now.
        pods = pending_pods.as_granted(part, likely_assignments(admitting[0].facts))
        if not state.is_propagated(task) or part.site is not task.home:
            nodes = dict(_on_nodes(trial, [part.site], pods))
        elif task.binding:
            clusters = state.placer.explain(pending_pods.sized_binding(task, task.binding, pods))
    if clusters and pods and not nodes:
        sites = (state.sites.get(each.name) for each in clusters.clusters if not each.ruled_out)
        nodes = dict(_on_nodes(trial, [site for site in sites if site], pods))
    return Explanation(
        trial.target, reach, engine.now, len(queued), admitting, binding, clusters, packing, nodes
    )


def _on_nodes(
    trial: Trial, sites: Sequence[Site], pods: Sequence[PendingPods]
) -> Iterator[tuple[str, NodeFacts]]:
    work = trial.task.work
    gang = Gang(tuple(pods), work.strategy or trial.engine.state.options.strategy, work.limit)
    for site in [site for site in sites if site.knows_nodes and pods][:_MOST_PARTS]:
        yield site.name, site.packer.explain(work.key, gang)
