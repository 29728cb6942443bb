"""What the settled engine would decide later: when work starts, and where it would land afresh."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from apportion._analysis.trial import BlockedAt, TrialPlan
from apportion._engine import Admitted, WorkView
from apportion._model.events import Put, Remove
from apportion._model.frozen import EMPTY
from apportion._model.pods import Pod
from apportion._pack import NodeFacts
from apportion._place import ClusterFacts

_LEAST_EFFORT = 5000  # in decisions and steps; a large input gets as many as its plan took


class Afresh(Struct):
    """Where work that is already placed would go, were it deleted and submitted again."""

    clusters: ClusterFacts | None = None  # if it is propagated
    nodes: NodeFacts | None = None  # if not


class Future:
    """It tries things in transactions, so the engine stays as it is."""

    def __init__(self, trial: TrialPlan, events: Sequence[Put]) -> None:
        self._trial, self._engine = trial, trial.engine
        self._pods: defaultdict[str, list[Remove]] = defaultdict(list)  # by owner
        for event in events:
            if isinstance(event.value, Pod):
                self._pods[event.value.owner].append(Remove(event.value, event.cluster))

    def start(self) -> float | None:
        """When it has quota, clusters and nodes, if all work lasts its maximum run time.

        Work that declares none runs for ever, and nothing new is submitted.
        """
        engine, trial = self._engine, self._trial
        ends = self._ends(engine.works())
        heapify(ends)
        limit = engine.decision_count + max(engine.decision_count, _LEAST_EFFORT)
        with engine.transaction():
            while engine.decision_count < limit:
                due = engine.next_due()
                time = min(ends[0][0] if ends else inf, inf if due is None else due)
                if time == inf:
                    break
                time, limit = max(time, trial.start), limit - 1
                while ends and ends[0][0] <= time:
                    work = engine.work(heappop(ends)[1])
                    if work and _end(work) <= time:  # it may have been preempted since
                        self._remove(work)
                decisions = engine.settle(max(time, engine.now))
                if trial.blocked_at is BlockedAt.NOTHING:
                    return time
                started = {each.work for each in decisions if isinstance(each, Admitted)}
                for end in self._ends(filter(None, map(engine.work, started))):
                    heappush(ends, end)
        return None

    def afresh(self) -> Afresh | None:
        """None unless the input shows it in clusters or on nodes."""
        engine, work = self._engine, self._trial.work
        spec, home, units = work.spec, work.home, work.home_units
        binding = work.binding if engine.options.runs("place") else None
        pods = units[0].pods() if len(units) == 1 else work.pods()
        is_on_nodes = home.knows_nodes and any(unit.key in self._pods for unit in units)
        with engine.transaction():
            if binding and binding.previous:
                self._remove(work)
                new = replace(binding, previous=EMPTY, assumed=EMPTY, skip_reason=None)
                new = replace(new, eviction_tasks=(), observed_affinity="")
                return Afresh(clusters=engine.explain_placement(new))
            if is_on_nodes and pods and not (binding or spec.per_node):
                self._remove(work)
                gang = home.gang(spec, pods, whole=True)
                return Afresh(nodes=home.packer.explain(spec.key, gang))
        return None

    def _ends(self, works: Iterable[WorkView]) -> list[tuple[float, str]]:
        ends = ((_end(work), work.key) for work in works if work.key != self._trial.target.work)
        return [each for each in ends if each[0] < inf]

    def _remove(self, work: WorkView) -> None:
        for owner in dict.fromkeys((work.key, *(unit.key for unit in work.units))):
            for event in self._pods.get(owner, ()):
                self._engine.apply(event)
        self._engine.apply(Remove(work.spec, work.home.name, in_summaries=True))


def _end(work: WorkView) -> float:
    """When the last of its Workloads reaches its maximum run time."""
    ends = []
    for unit in work.units:
        if workload := unit.workload:
            admission, left = unit.cluster.admitter.admission(unit.key), workload.time_left
            if admission is None or left is None or admission.is_reserved_only:
                return inf
            ends.append(max(admission.reserved_at, workload.admitted_at or -inf) + left)
    return max(ends, default=inf)
