"""The fields of Pods and Namespaces that scheduling reads."""

from msgspec import Struct

from apportion._model.frozen import EMPTY, Labels
from apportion._model.quantities import Amounts
from apportion._model.selectors import NodeClaim, NodeTerm, Selector

WHOLE_GPU = 1000  # in the thousandths that shares are counted in
DEFAULT_SCHEDULER = "default-scheduler"
OUR_SCHEDULER = "apportion"


class PodRequirements(Struct, frozen=True, cache_hash=True):
    """What one pod takes from a node, and which nodes it accepts. Fit counts are cached by it."""

    # As kube-scheduler totals them, without zeros and without the pod's own slot.
    requests: Amounts = EMPTY
    claim: NodeClaim = NodeClaim()
    gpu_share: int = 0  # thousandths of one device
    pinned: bool = False  # wants named cores


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = "0.0.0.0"


class PodTerm(Struct, frozen=True, cache_hash=True):
    """A pod affinity or anti-affinity term, with its label keys already merged in."""

    topology_key: str
    selector: Selector | None  # None matches no pod
    namespaces: tuple[str, ...]  # holds the pod's own if the term names and selects none
    namespace_selector: Selector | None = None


class TopologySpread(Struct, frozen=True, cache_hash=True):
    """A topology spread constraint."""

    topology_key: str
    selector: Selector | None
    max_skew: int = 1
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class Preferences(Struct, frozen=True, cache_hash=True):
    """What kube-scheduler scores a pod by, beside its requests and tolerations."""

    padding: tuple[int, int] = (0, 0)  # the CPU and memory assumed for containers that name none
    pods: tuple[tuple[int, PodTerm], ...] = ()  # by weight, which is negative for anti-affinity
    nodes: tuple[tuple[int, NodeTerm], ...] = ()  # by weight
    spread: tuple[TopologySpread, ...] = ()  # those with `ScheduleAnyway`
    images: tuple[str, ...] = ()  # an identifier for each container's


class PodTemplate(Struct, frozen=True, cache_hash=True):
    """All that scheduling reads of a pod, but for its name and node."""

    requirements: PodRequirements = PodRequirements()
    namespace: str = "default"
    labels: Labels = EMPTY
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[TopologySpread, ...] = ()  # those with `DoNotSchedule`
    # Fields that would constrain the pod but are not modelled, such as "spec.resourceClaims".
    unmodelled: tuple[str, ...] = ()
    preferences: Preferences = Preferences()
    scheduler: str = DEFAULT_SCHEDULER
    priority: int = 0
    preempts: bool = True  # false under `preemptionPolicy: Never`
    nominated: str = ""  # the node where it has preempted, and waits for its victims to stop
    controller: Selector | None = None  # that of its ReplicaSet or the like, which spreads it


class Pod(Struct, frozen=True):
    """A pod that is bound to a node and has not finished."""

    key: str  # namespace/name
    node: str
    template: PodTemplate
    # The key of its Workload in this cluster if it has one, or else of its Work, or else "".
    owner: str = ""
    pod_set: str = "main"
    terminating: bool = False  # uses capacity, but no longer counts as one of its owner's replicas
    in_topology: bool = False  # its Workload's topology assignment already accounts for it
    device: int | None = None  # the GPU that its share is on, where that is known
    cores: tuple[tuple[str, int], ...] = ()  # pinned (core, shares), where they are known
    started: float = 0  # 0 if it has yet to start


class UnboundPods(Struct, frozen=True):
    """Equal Pods of one pod set that exist and have no node."""

    pod_set: str
    template: PodTemplate  # as the Pods are, not as their owner describes them
    names: tuple[str, ...]  # sorted


class Namespace(Struct, frozen=True):
    name: str
    labels: Labels = EMPTY  # includes kubernetes.io/metadata.name
