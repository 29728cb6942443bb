"""The pack stage of one cluster."""

from collections.abc import Mapping, Sequence

from apportion._capacity.arrays import remember
from apportion._model.journal import Journal
from apportion._model.nodes import Node
from apportion._model.packing import Gang, Packing, PendingPods
from apportion._model.pods import Namespace, Pod, PodRequirements
from apportion._model.work import Strategy
from apportion._pack.cache import Ledger
from apportion._pack.facts import NodeFacts, explain
from apportion._pack.gangs import deploy, pack_gang
from apportion._pack.preemption import order_victims
from apportion._pack.strategies.fragmentation import Mix
from apportion._pack.strategies.scorer import Scores
from apportion._pack.usage import Gauges, GpuTotals, NodeUse, Totals


class Packer:
    """Nodes, pods and namespaces may come in any order. Every change goes through the journal.

    An owner is the key that pods and seats are held under.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._ledger = Ledger(journal)
        self._table = self._ledger.table
        self._scores = Scores(self._table, Mix({}))
        self._gauges = Gauges(self._table, self._scores)
        # What new work was refused, and the version of the table that it holds for.
        self._refusals: dict[Gang, tuple[int, Packing]] = {}

    def put(self, value: Node | Pod | Namespace) -> None:
        if isinstance(value, Pod):
            self._ledger.put_pod(value)
        elif isinstance(value, Node):
            self._table.put_node(value)
        else:
            self._ledger.neighbours.put_namespace(value)
            self._journal.assign(self, "_refusals", {})

    def remove(self, value: Node | Pod | Namespace) -> list[str]:
        """For a node, the owners that lose planned seats. Its bound pods go by their own events."""
        if isinstance(value, Pod):
            self._ledger.remove_pod(value.key)
        elif isinstance(value, Node):
            owners = self._ledger.seated_on(value.name)
            for owner in owners:
                self._ledger.unseat(owner, value.name)
            self._table.remove_node(value.name)
            return owners
        else:
            self._ledger.neighbours.remove_namespace(value.name)
            self._journal.assign(self, "_refusals", {})
        return []

    def set_expected_pods(self, mix: Mapping[PodRequirements, int]) -> None:
        """How many pods of each shape `least-fragment` should expect."""
        self._journal.assign(self, "_scores", Scores(self._table, Mix(mix)))
        self._journal.assign(self, "_gauges", Gauges(self._table, self._scores))
        self._journal.assign(self, "_refusals", {})

    def fit_count(self, shape: PodRequirements) -> int:
        """How many pods fit over all nodes, by their room, labels and taints."""
        return self._table.fit_count(shape)

    def pack(self, owner: str, gang: Gang) -> Packing:
        """Take seats, in addition to those that the owner has. A refusal changes nothing."""
        is_new = not self._ledger.running(owner)
        refusal = self._refusals.get(gang) if is_new and self._refusals else None
        if refusal and refusal[0] == self._table.sync():
            return refusal[1]
        packing = pack_gang(self._ledger, self._scores, owner, gang)
        if is_new and not packing.reservations:
            remember(self._refusals, gang, (self._table.sync(), packing))
        return packing

    def deploy(
        self, owner: str, demand: PendingPods, strategy: Strategy | None, limit: int
    ) -> Packing:
        """As `pack`, but under `fill` and `each` the count is for each node, as Eru reads it."""
        return deploy(self._ledger, self._scores, owner, demand, strategy, limit)

    def replicas(self, owner: str, pod_set: str) -> Mapping[str, int]:
        """What `running` counts for one pod set, by node."""
        return dict(self._ledger.replicas(owner, pod_set))

    def running(self, owner: str) -> Mapping[str, int]:
        """By pod set, the bound pods that are not terminating, plus the planned seats."""
        return dict(self._ledger.running(owner))

    def unreserve(self, owner: str) -> None:
        """Give back the planned seats. Bound pods stay."""
        self._ledger.unseat(owner)

    def release(self, owner: str) -> None:
        """Give back the planned seats, and forget the bound pods."""
        self._ledger.release(owner)

    def order_victims(self, gang: Gang, candidates: Sequence[tuple[str, int]]) -> list[str]:
        """All of the (owner, priority) candidates, led by few and low ones that make the gang fit.

        Ties keep the order given.
        """
        return order_victims(self._ledger, gang, candidates)

    def explain(self, owner: str, gang: Gang) -> NodeFacts:
        """What `pack` would do now, and why. It changes nothing."""
        return explain(self._ledger, self._scores, owner, gang)

    def nodes(self) -> list[NodeUse]:
        return [NodeUse.of(row) for row in self._table.rows]

    def totals(self) -> Totals:
        return self._gauges.totals()

    def gpu_totals(self) -> GpuTotals:
        return self._gauges.gpu_totals()
