"""What a real fleet would do around the engine: pods go when their work ends, and machines fail."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from apportion._engine import Engine
from apportion._engine.state import Task
from apportion._manifests import Inventory
from apportion._manifests.whatif import losses
from apportion._model.clusters import Cluster
from apportion._model.errors import InputError
from apportion._model.events import Put, Release, Remove
from apportion._model.nodes import Node
from apportion._model.pods import Pod
from apportion._model.quantities import Amounts
from apportion._model.selectors import HOSTNAME
from apportion._place import replica_requests
from apportion._simulation.settings import Outage

_WHOLE = ""  # in place of a node's name: the cluster itself


class Shift(Struct, frozen=True, order=True):
    """A node, or a whole cluster, is lost or restored."""

    at: float
    restored: bool
    cluster: str
    node: str


def shifts_of(outages: Iterable[Outage], inventory: Inventory) -> list[Shift]:
    shifts = []
    for outage in outages:
        try:
            if outage.kind == "node":
                found = losses.find_node(inventory, outage.name)
                cluster, node = found.cluster, found.name
            else:
                cluster, node = losses.find_cluster(inventory, outage.name), _WHOLE
        except InputError as error:
            raise InputError(error.problem, field="--outage") from None
        shifts.append(Shift(outage.start, False, cluster, node))
        if outage.end is not None:
            shifts.append(Shift(outage.end, True, cluster, node))
    return sorted(shifts)


class World:
    def __init__(self, engine: Engine, fixtures: Sequence[Put]) -> None:
        self._engine = engine
        self.clusters: dict[str, Cluster] = {}
        self._nodes: dict[str, dict[str, Node]] = {}
        self._pods_on: dict[tuple[str, str], list[Pod]] = {}
        self._pods_of: dict[str, list[tuple[str, Pod]]] = {}
        self._down: Counter[tuple[str, str]] = Counter()  # outages may overlap
        for event in fixtures:
            value, cluster = event.value, event.cluster
            # What is being deleted at the start would otherwise keep its room for ever.
            if isinstance(value, Pod) and value.terminating:
                continue
            engine.apply(event)
            if isinstance(value, Cluster):
                self.clusters[value.name] = value
            elif isinstance(value, Node):
                self._nodes.setdefault(cluster, {})[value.name] = value
            elif isinstance(value, Pod):
                self._pods_on.setdefault((cluster, value.node), []).append(value)
                self._pods_of.setdefault(value.owner, []).append((cluster, value))

    def end(self, task: Task) -> None:
        if self._pods_of:
            self.drop_pods(task.work.key, *(part.key for part in task.parts + task.copies))
        if task.binding and task.binding.previous:
            # The clusters' summaries count it, and nothing else will tell them that it has gone.
            self._engine.placing.unplace(task)
        self._engine.apply(Remove(task.work, task.home.name))

    def drop_pods(self, *owners: str) -> None:
        for owner in owners:
            for cluster, pod in self._pods_of.pop(owner, ()):
                self._engine.apply(Remove(pod, cluster))

    def is_down(self, cluster: str) -> bool:
        return self._down[cluster, _WHOLE] > 0

    def shift(self, shift: Shift) -> set[str]:
        """The work that this stops, beyond what the engine itself reports."""
        cluster, nodes = shift.cluster, self._nodes.get(shift.cluster, {})
        names = [_WHOLE, *nodes] if shift.node == _WHOLE else [shift.node]
        stopped: set[str] = set()
        for name in names:
            self._down[cluster, name] += -1 if shift.restored else 1
            if self._down[cluster, name] != (not shift.restored):
                continue
            if name == _WHOLE:
                self._shift_cluster(cluster, restored=shift.restored)
            elif shift.restored:
                self._restore_node(cluster, nodes[name])
            else:
                stopped.update(self._lose_node(cluster, nodes[name]))
        if not shift.restored:
            stopped.update(self._requeue_tied(cluster, [nodes[name] for name in names if name]))
        return stopped

    def _shift_cluster(self, name: str, *, restored: bool) -> None:
        if name in self.clusters and restored:
            self._engine.apply(Put(self.clusters[name]))
        elif name in self.clusters:
            self._engine.apply(Remove(self.clusters[name]))

    def discount(self, task: Task) -> None:
        """Note that a cluster which comes back will be without this work, which it now runs."""
        binding = task.work.binding
        for name, replicas in binding.previous.items() if binding else ():
            if binding and (cluster := self.clusters.get(name)):
                need = replica_requests(binding.requirements)
                used = {r: max(n - need.get(r, 0) * replicas, 0) for r, n in cluster.used.items()}
                self.clusters[name] = replace(cluster, used=Amounts(used))

    def _restore_node(self, cluster: str, node: Node) -> None:
        self._engine.apply(Put(node, cluster))
        for pod in self._pods_on.get((cluster, node.name), ()):
            self._engine.apply(Put(pod, cluster))

    def _lose_node(self, cluster: str, node: Node) -> Iterator[str]:
        """Pods that belong to no work, such as a DaemonSet's, are kept to come back with it."""
        engine = self._engine
        parts = engine.state.site(cluster).parts
        pods = self._pods_on.pop((cluster, node.name), [])
        for pod in pods:
            if pod.owner in self._pods_of and pod.owner in parts:
                yield parts[pod.owner].task.work.key
            engine.apply(Remove(pod, cluster))
        self._pods_on[cluster, node.name] = [pod for pod in pods if not pod.owner]
        engine.apply(Remove(node, cluster))

    def _requeue_tied(self, cluster: str, nodes: Sequence[Node]) -> Iterator[str]:
        """Work that a topology assignment ties to a lost node must be admitted anew."""
        hosts = {node.labels.get(HOSTNAME, node.name) for node in nodes}
        for key, part in sorted(self._engine.state.site(cluster).parts.items()):
            domains = [each.domains for each in part.granted or () if each.domains]
            by_host = [each for each in domains if each.levels[-1:] == (HOSTNAME,)]
            if any(values[-1] in hosts for each in by_host for values, _ in each.counts):
                yield part.task.work.key
                self.drop_pods(key)
                self._engine.apply(Release(key, cluster))
