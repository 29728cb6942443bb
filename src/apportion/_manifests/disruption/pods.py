"""A fleet's running Pods, each with its work and the budgets that select it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

from msgspec import Struct

from apportion._manifests import kinds
from apportion._manifests.budgets import EvictionBudget, LabelledPods, read_eviction_budgets
from apportion._manifests.disruption.owners import controller_of, only_serves, react
from apportion._manifests.disruption.reaction import Doubt, EvictedPods, Reaction
from apportion._manifests.fleet import Fleet
from apportion._manifests.join.objects import JoinedWork, WorkObjects
from apportion._manifests.objects import Object, Ref
from apportion._manifests.pods.bound import PodObject, belongs_to_node
from apportion._manifests.values import latest_time
from apportion._model.disruptions import BudgetExhausted, SeveralBudgets
from apportion._model.events import HUB
from apportion._model.pods import WHOLE_GPU, Pod, gpus_of
from apportion._model.reasons import Reason
from apportion._model.work import Work
from apportion._model.workloads import Workload

_EARLIER_SNAPSHOT = "the snapshot is of a release that kept no retries or failure policies"


class RunningPod(Struct, eq=False):
    """A bound Pod that a drain would evict."""

    obj: Object
    pod: Pod  # as the engine has it
    work: str  # the key of its work, which is its own if it is part of none
    objects: WorkObjects | None  # those under its root owner in its cluster
    joined: JoinedWork | None  # the hub's, if its work is propagated

    @property
    def key(self) -> str:
        return self.obj.key

    @property
    def cluster(self) -> str:
        return self.obj.cluster

    @property
    def root(self) -> Ref:
        return self.objects.ref if self.objects else self.obj.ref


class RunningPods:
    """Static, terminating and DaemonSet Pods are left out, as are those of work that has ended."""

    def __init__(self, fleet: Fleet, now: float | None = None) -> None:
        """`now` is by default the input's latest timestamp."""
        self.fleet = fleet
        self._bound = [(e.cluster, e.value) for e in fleet.events if type(e.value) is Pod]
        started = max((pod.started for _, pod in self._bound), default=0)
        self.now = max(fleet.latest, started, self._last_heartbeat()) if now is None else now
        found = filter(None, (self._read(*each) for each in self._bound))
        self.by_key = {each.key: each for each in sorted(found, key=lambda each: each.key)}
        self._by_node: dict[tuple[str, str], list[RunningPod]] = {}
        self._by_root: dict[tuple[str, Ref], list[RunningPod]] = {}
        for each in self.by_key.values():
            self._by_node.setdefault((each.cluster, each.pod.node), []).append(each)
            self._by_root.setdefault((each.cluster, each.root), []).append(each)

    def __iter__(self) -> Iterator[RunningPod]:
        return iter(self.by_key.values())

    def on(self, cluster: str, node: str) -> Sequence[RunningPod]:
        return self._by_node.get((cluster, node), ())

    def peers(self, pod: RunningPod) -> Sequence[RunningPod]:
        """All those under its root owner in its cluster, itself included."""
        return self._by_root[pod.cluster, pod.root]

    def of(self, objects: Iterable[Object]) -> list[RunningPod]:
        return [self.by_key[key] for key in sorted({obj.key for obj in objects})]

    def reaction(self, pods: Sequence[RunningPod]) -> Reaction:
        """What follows the eviction of some `peers`. Retries are counted over all of them."""
        first = pods[0]
        hubs = first.joined.objects.root if first.joined else None
        if first.root[:2] == kinds.POD and first.joined and first.joined.work.binding:
            return Reaction()  # Karmada restores what is deleted in a member
        root = (first.objects.root if first.objects else None) or hubs
        running = [each.obj for each in self.peers(first)]
        given = self.fleet.fleet_objects
        objects, is_snapshot = given.clusters[first.cluster], (given.before or given).listed
        # The API server gives every Pod a restartPolicy, and only earlier snapshots drop it.
        lacks_policies = is_snapshot and not first.obj.at("spec.restartPolicy")
        if lacks_policies and controller_of(first.obj) and not only_serves(first.obj, first.root):
            return Reaction(doubt=Doubt(_EARLIER_SNAPSHOT, "not-dumped"))
        return react(EvictedPods([each.obj for each in pods], running, root, objects), first.root)

    def comes_back(self, pods: Sequence[RunningPod]) -> bool:
        """Whether some `peers` are known to be made again, if all are evicted."""
        reaction = self.reaction(pods)
        return not (reaction.loss or reaction.doubt)

    def budgets(self, pod: RunningPod) -> list[EvictionBudget]:
        """Those that its eviction counts against. With more than one, it cannot be evicted."""
        selecting = self._budgets.get(pod.obj, [])
        state = PodObject.of(pod.obj) if selecting else None
        if state is None or state.phase == "Pending":
            return []
        is_free = len(selecting) == 1 and selecting[0].frees_unready and not state.is_ready
        return [] if is_free else selecting

    def refusal(self, pod: RunningPod) -> Reason | None:
        """Why the API server would refuse to evict it, even as the only one."""
        budgets = self.budgets(pod)
        if len(budgets) > 1:
            return SeveralBudgets(tuple(each.key for each in budgets))
        return BudgetExhausted(budgets[0].key, 0) if budgets and not budgets[0].allowed else None

    def gpu_seconds(self, pods: Iterable[RunningPod]) -> float:
        """The GPU time that they have run, and lose by stopping. A service's replicas lose none."""
        return sum(
            gpus_of(each.pod.template.requirements) / WHOLE_GPU * self.age(each)
            for each in pods
            if not only_serves(each.obj, each.root)
        )

    def age(self, pod: RunningPod) -> float:
        started = pod.pod.started or latest_time([pod.obj.meta.creation_timestamp])
        return max(self.now - started, 0) if started else 0

    @cached_property
    def workloads(self) -> dict[str, Workload]:
        """By key, those of the members' copies too."""
        found: list[Workload] = []
        for work in (each.work for each in self.fleet.join.all_work()):
            found += chain(work.workloads, *(work.copies.existing.values() if work.copies else ()))
        return {each.key: each for each in found}

    @cached_property
    def _budgets(self) -> dict[Object, list[EvictionBudget]]:
        """By each Pod that any selects."""
        found: dict[Object, list[EvictionBudget]] = {}
        given = self.fleet.fleet_objects
        for cluster, objects in given.clusters.items():
            edited, pods = (
                {ref for at, ref in given.replaced if at == cluster},
                LabelledPods(objects),
            )
            for each in read_eviction_budgets(objects, edited):
                for pod in pods.selected(each.budget.namespace, each.budget.selector):
                    found.setdefault(pod, []).append(each)
        return found

    def _last_heartbeat(self) -> float:
        """A kubelet reports every few minutes, so this is near the time of a dump."""
        clusters = self.fleet.fleet_objects.clusters.values()
        return latest_time(
            time
            for objects in clusters
            for node in objects.of(kinds.NODE)
            for condition in filter(None, node.at("status.conditions") or ())
            if isinstance(time := condition.get("lastHeartbeatTime"), str)
        )

    def _read(self, cluster: str, pod: Pod) -> RunningPod | None:
        join, (namespace, _, name) = self.fleet.join, pod.key.partition("/")
        obj = self.fleet.fleet_objects.get(cluster, (*kinds.POD, namespace, name))
        if obj is None or pod.terminating or belongs_to_node(obj):
            return None
        objects = join.containing(cluster, obj.ref)
        if objects is None:
            return RunningPod(obj, pod, obj.key, None, None)
        in_hub = join.objects(HUB, objects.ref) if cluster != HUB and not objects.joined else None
        if in_hub and in_hub.joined and _is_sent(in_hub.joined[0].work):
            return RunningPod(obj, pod, in_hub.joined[0].work.key, objects, in_hub.joined[0])
        if not (objects.root or objects.workloads or objects.ref[:2] == kinds.WORKLOAD):
            return RunningPod(obj, pod, obj.key, objects, None)  # its owner is absent
        joined = objects.joined[0] if objects.joined else None
        return RunningPod(obj, pod, joined.work.key, objects, joined) if joined else None


def _is_sent(work: Work) -> bool:
    """Whether Karmada or MultiKueue runs it in the members."""
    return bool(work.binding or work.workers)
