"""The fleet's clusters, and the decisions made against them."""

from collections.abc import Collection

from msgspec.structs import replace

from apportion._model.clusters import Binding, Cluster, ScheduleResult
from apportion._model.errors import InputWarning
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.journal import Journal
from apportion._model.reasons import Reason
from apportion._place.algorithm import attempt_groups, outcome
from apportion._place.assumed import Ledger
from apportion._place.estimator import Estimates, NodeRoom
from apportion._place.facts import ClusterFacts, gather
from apportion._place.filters import Filters
from apportion._place.warnings import traps


class Placer:
    """Deciding changes nothing; `hold` uses up the room. Every change can be undone.

    `node_room(cluster, shape)` is how many such pods a cluster's nodes have room for.
    """

    def __init__(self, journal: Journal, node_room: NodeRoom) -> None:
        self._journal = journal
        self._node_room = node_room
        self._ledger = Ledger(journal)
        self._with_nodes: dict[str, bool] = {}
        self._layout: tuple[Filters, Estimates] | None = None

    def put(self, cluster: Cluster) -> None:
        """Add or update a cluster. Holds that its new summary shows are retired."""
        old = self._ledger.accounts.get(cluster.name)
        if old is None or _for_filters(old.cluster) != _for_filters(cluster):
            self._drop_layout()
        if old is None or old.cluster != cluster:
            self._ledger.put(cluster)

    def remove(self, cluster: Cluster) -> None:
        self._drop_layout()
        self._ledger.remove(cluster.name)

    def set_nodes_known(self, name: str, known: bool) -> None:
        """Say whether to ask `node_room` about a cluster."""
        self._drop_layout()
        if known:
            self._journal.put(self._with_nodes, name, True)
        else:
            self._journal.pop(self._with_nodes, name)

    def reopened(self, binding: Binding) -> Binding:
        """The binding, no longer settled if one of its clusters is being deleted."""
        if binding.skip_reason == "settled":
            accounts = self._ledger.accounts
            if any(
                accounts[name].cluster.deleting for name in binding.previous if name in accounts
            ):
                return replace(binding, skip_reason=None)
        return binding

    def schedule(
        self, binding: Binding, without: Collection[str] = frozenset()
    ) -> ScheduleResult | Reason:
        """Where the replicas go, passing over the clusters in `without`."""
        if binding.skip_reason and self.reopened(binding).skip_reason:
            return ScheduleResult(
                FrozenMap(sorted(binding.previous.items())), binding.observed_affinity
            )
        return outcome(attempt_groups(binding, without, *self._laid_out()))

    def warnings(self, binding: Binding, division: ScheduleResult) -> list[InputWarning]:
        """The traps in a division. Ask before holding it."""
        return [] if binding.skip_reason else traps(binding, division, *self._laid_out())

    def explain(self, binding: Binding) -> ClusterFacts:
        binding, (filters, estimates) = self.reopened(binding), self._laid_out()
        attempts = attempt_groups(binding, (), filters, estimates)
        return gather(binding, attempts, self.schedule(binding), estimates)

    def assume(self, binding: Binding, division: ScheduleResult, now: float) -> None:
        """Use up the room of the replicas that a division adds, in place of any earlier hold."""
        self._ledger.hold(binding, division.clusters, now)

    def forget(self, key: str) -> None:
        self._ledger.forget(key)

    def release(self, binding: Binding) -> None:
        """Give back what the binding's previous replicas use, until the summaries show it."""
        self._ledger.vacate(binding)

    def expire(self, before: float) -> bool:
        """Trust the summaries about all that was decided before a time. Whether room changed."""
        return self._ledger.expire(before)

    def _laid_out(self) -> tuple[Filters, Estimates]:
        if self._layout is None:
            filters = Filters([each.cluster for _, each in sorted(self._ledger.accounts.items())])
            estimates = Estimates(self._ledger, filters.names, self._with_nodes, self._node_room)
            self._layout = filters, estimates
        return self._layout

    def _drop_layout(self) -> None:
        self._layout = None
        self._journal.on_undo(self._drop_layout)


def _for_filters(cluster: Cluster) -> Cluster:
    return replace(cluster, allocatable=None, used=EMPTY, grades=())
