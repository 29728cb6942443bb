"""The pack stage's requests and results."""

from msgspec import Struct

from apportion._model.devices import Allocation
from apportion._model.pods import Pod, PodTemplate
from apportion._model.reasons import Reason
from apportion._model.work import Strategy
from apportion._model.workloads import TopologyAssignment


class PendingPods(Struct, frozen=True, cache_hash=True):
    """Equal pods of one pod set that need a node."""

    pod_set: str
    count: int
    template: PodTemplate  # with its flavors' node labels and tolerations
    domains: TopologyAssignment | None = None  # the whole assignment, running pods included


class Gang(Struct, frozen=True, cache_hash=True):
    """Pods that are packed together. Equal gangs of new work all fit, or all fail."""

    pod_sets: tuple[PendingPods, ...]  # several for a pod set whose Pods differ
    strategy: Strategy = "apportion"
    limit: int = 0
    partial: bool = False  # take as many as fit, not all or nothing
    preempts: bool = False  # under `kube-scheduler`, pods of lower priority may be displaced


class NodeReservation(Struct, frozen=True):
    """Equal pods of one pod set on one node. One with devices or pinned cores has its own."""

    pod_set: str
    template: PodTemplate  # that of the `PendingPods` that it is for
    node: str
    count: int
    device: int | None = None
    cores: tuple[tuple[str, int], ...] = ()  # (core, shares)
    zone: str = ""  # the NUMA zone, if the cores lie in one
    claims: tuple[Allocation, ...] = ()

    @property
    def claimed(self) -> list[str]:
        """The devices of its claims, each as `driver/pool/device`."""
        return [use.device.name for each in self.claims for use in each.uses]

    def is_for(self, pods: PendingPods) -> bool:
        return self.pod_set == pods.pod_set and self.template == pods.template


class Packing(Struct, frozen=True):
    """The result for one gang."""

    reservations: tuple[NodeReservation, ...] = ()
    unplaced: int = 0
    reason: Reason | None = None  # set if any pod is unplaced
    strategy: Strategy | None = None  # the one that was used
    profile: str = ""  # of kube-scheduler, if one of the input's was used
    preempted: tuple[Pod, ...] = ()  # the bound pods that it removed
    displaced: tuple[tuple[str, NodeReservation], ...] = ()  # by owner, the reservations it took


def pod_key(pod: Pod) -> str:
    """A bound pod's key in the plan document, but for its cluster."""
    return pod.key.replace("/", "/pod/", 1)
