"""What a real fleet would do around the engine: Pods go when their work ends, and machines fail."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from apportion._engine import Engine, WorkView
from apportion._manifests import FleetObjects, kinds
from apportion._manifests.pods.bound import MIRROR
from apportion._manifests.whatif import removals
from apportion._model.clusters import Binding, Cluster
from apportion._model.errors import InputError
from apportion._model.events import NodesFailed, Put, Release, Remove, SetReachable
from apportion._model.failover import FailoverSettings
from apportion._model.nodes import Node
from apportion._model.pods import Pod
from apportion._model.quantities import Amounts
from apportion._model.selectors import HOSTNAME
from apportion._place import replica_requests
from apportion._simulation.settings import Outage

_WHOLE_CLUSTER = ""  # in place of a node's name


class OutageEvent(Struct, frozen=True, order=True):
    """A node, or a whole cluster, is lost or restored."""

    at: float
    restored: bool
    cluster: str
    node: str


def outage_events(outages: Iterable[Outage], fleet_objects: FleetObjects) -> list[OutageEvent]:
    """The start and the end of each outage, in order of time."""
    events = []
    for outage in outages:
        try:
            if outage.kind == "node":
                found = removals.find_node(fleet_objects, outage.name)
                cluster, node = found.cluster, found.name
            else:
                cluster, node = removals.find_cluster(fleet_objects, outage.name), _WHOLE_CLUSTER
        except InputError as error:
            raise InputError(error.problem, field="--outage") from None
        events.append(OutageEvent(outage.start, False, cluster, node))
        if outage.end is not None:
            events.append(OutageEvent(outage.end, True, cluster, node))
    return sorted(events)


class SimulatedFleet:
    """Loads the initial state into an engine, and keeps it, to restore what an outage takes."""

    def __init__(self, engine: Engine, initial_state: Sequence[Put], objects: FleetObjects) -> None:
        self._engine, self._objects = engine, objects
        self.clusters: dict[str, Cluster] = {}
        self._nodes: dict[str, dict[str, Node]] = {}  # by cluster and name
        self._pods_by_node: dict[tuple[str, str], list[Pod]] = {}
        self._pods_by_owner: dict[str, list[tuple[str, Pod]]] = {}  # each with its cluster
        self._outages: Counter[tuple[str, str]] = Counter()  # by cluster and node; they may overlap
        self._keeps_members = False  # whether a cluster that fails is left to failover
        for event in initial_state:
            value, cluster = event.value, event.cluster
            # A Pod that is being deleted at the start would otherwise stay for ever.
            if isinstance(value, Pod) and value.terminating:
                continue
            engine.apply(event)
            if isinstance(value, Cluster):
                self.clusters[value.name] = value
            elif isinstance(value, FailoverSettings):
                self._keeps_members = value.models_outages and engine.options.runs("place")
            elif isinstance(value, Node):
                self._nodes.setdefault(cluster, {})[value.name] = value
            elif isinstance(value, Pod):
                self._pods_by_node.setdefault((cluster, value.node), []).append(value)
                self._pods_by_owner.setdefault(value.owner, []).append((cluster, value))

    def end(self, work: WorkView) -> None:
        if self._pods_by_owner:
            self.delete_pods(work.key, *(unit.key for unit in work.units))
        self._engine.apply(Remove(work.spec, work.home.name, in_summaries=True))

    def delete_pods(self, *owners: str) -> None:
        for owner in owners:
            for cluster, pod in self._pods_by_owner.pop(owner, ()):
                self._engine.apply(Remove(pod, cluster))

    def is_down(self, cluster: str) -> bool:
        return self._outages[cluster, _WHOLE_CLUSTER] > 0

    def apply_outage(self, event: OutageEvent) -> set[str]:
        """Return the keys of the work that this stops, beyond what the engine itself reports."""
        cluster, nodes = event.cluster, self._nodes.get(event.cluster, {})
        names = [_WHOLE_CLUSTER, *nodes] if event.node == _WHOLE_CLUSTER else [event.node]
        stopped: set[str] = set()
        for name in names:
            self._outages[cluster, name] += -1 if event.restored else 1
            if self._outages[cluster, name] != (0 if event.restored else 1):
                continue  # another outage covers it
            if name == _WHOLE_CLUSTER:
                self._set_reachable(cluster, is_reachable=event.restored)
            elif event.restored:
                self._restore_node(cluster, nodes[name])
            else:
                stopped.update(self._lose_node(cluster, nodes[name]))
        if not event.restored:
            lost = [nodes[name] for name in names if name]
            stopped.update(self._fail_assigned_to(cluster, lost))
        return stopped

    def subtract_from_summaries(self, binding: Binding) -> None:
        """A cluster that is restored comes back without the replicas that it ran at the start."""
        for name, replicas in binding.previous.items():
            if cluster := self.clusters.get(name):
                each = replica_requests(binding.requirements)
                used = {r: max(n - each.get(r, 0) * replicas, 0) for r, n in cluster.used.items()}
                self.clusters[name] = replace(cluster, used=Amounts(used))

    def _set_reachable(self, name: str, *, is_reachable: bool) -> None:
        """Where the input does not show what follows a failure, the cluster leaves the fleet."""
        self._engine.apply(SetReachable(name, is_reachable))
        if (cluster := self.clusters.get(name)) and not self._keeps_members:
            self._engine.apply(Put(cluster) if is_reachable else Remove(cluster))

    def _restore_node(self, cluster: str, node: Node) -> None:
        self._engine.apply(Put(node, cluster))
        for pod in self._pods_by_node.get((cluster, node.name), ()):
            self._engine.apply(Put(pod, cluster))

    def _is_bare(self, cluster: str, pod: Pod) -> bool:
        obj = self._objects.get(cluster, (*kinds.POD, pod.key.partition("/")[0], pod.name))
        return bool(obj and not obj.meta.owner_references and MIRROR not in obj.meta.annotations)

    def _lose_node(self, cluster: str, node: Node) -> Iterator[str]:
        """Yield the work that had Pods there. Of the rest, all but bare Pods will return."""
        engine, view = self._engine, self._engine.cluster(cluster)
        pods = self._pods_by_node.pop((cluster, node.name), [])
        for pod in pods:
            if view and pod.owner in self._pods_by_owner and pod.owner in view.units:
                yield view.units[pod.owner].work.key
            engine.apply(Remove(pod, cluster))
        self._pods_by_node[cluster, node.name] = [
            pod for pod in pods if not (pod.owner or self._is_bare(cluster, pod))
        ]
        engine.apply(Remove(node, cluster))

    def _fail_assigned_to(self, cluster: str, nodes: Sequence[Node]) -> Iterator[str]:
        """Tell the Workloads that were assigned these lost nodes. Yield the work that must requeue.

        That is a Workload of Pods, which goes with them.
        """
        hosts = {node.labels.get(HOSTNAME, node.name) for node in nodes}
        view = self._engine.cluster(cluster)
        for key, unit in sorted(view.units.items()) if view else ():
            domains = [each.domains for each in unit.assignments or () if each.domains]
            by_host = [each for each in domains if each.levels[-1:] == (HOSTNAME,)]
            lost = sorted(hosts & {values[-1] for each in by_host for values, _ in each.counts})
            if not (lost and unit.workload):
                continue
            if view and view.admitter.admission(key) and unit.workload.after_eviction == "requeued":
                self._engine.apply(NodesFailed(key, tuple(lost), cluster))
            else:
                yield unit.work.key
                self.delete_pods(key)
                self._engine.apply(Release(key, cluster))
