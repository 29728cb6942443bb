"""The Pods that use capacity on nodes, whoever bound them."""

from collections.abc import Iterable

from apportion._manifests.objects import Object
from apportion._model.packing import NodeReservation
from apportion._model.pods import Pod


class BoundPods:
    """Tracks unplanned changes on each node, so that no stale reservation is bound."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # as the engine has them
        self.assumed: dict[str, str] = {}  # the node that we bind, or have bound, each Pod to
        self.deferred: dict[str, str] = {}  # by UID, why a Pod is not tried again just yet
        self.generation = 0
        self._changed_at: dict[str, int] = {}  # by node; "" stands for all

    def with_assumed(self, pod: Object) -> Object:
        """A Pod as it will be once its binding has been written."""
        node = self.assumed.get(pod.path)
        is_behind = node and not pod.raw["spec"].get("nodeName")
        return pod.with_part("spec", nodeName=node) if is_behind else pod

    def put(self, pod: Pod) -> None:
        old, self.pods[pod.key] = self.pods.get(pod.key), pod
        if old and old.node == pod.node:
            is_planned = old.template == pod.template
        else:
            is_planned = self.assumed.get(pod.key) == pod.node
        if not is_planned:
            self.invalidate("" if pod.template.anti_affinity else pod.node)

    def invalidate(self, node: str) -> None:
        """Make the reservations on a node stale, or with no name, those on all nodes."""
        self.generation += 1
        if not node:
            self._changed_at.clear()
        self._changed_at[node] = self.generation

    def are_fresh(self, reservations: Iterable[NodeReservation], generation: int) -> bool:
        """Whether nothing unplanned has happened on their nodes since they were made."""
        nodes = ("", *(each.node for each in reservations))
        return all(self._changed_at.get(node, 0) <= generation for node in nodes)
