"""The fields of Pods and Namespaces that scheduling reads."""

from msgspec import Struct

from apportion._model.frozen import EMPTY, Labels
from apportion._model.quantities import Amounts
from apportion._model.selectors import NodeClaim, Selector

WHOLE_GPU = 1000  # in the thousandths that shares are counted in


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
    """A required pod affinity or anti-affinity term, with its label keys already merged in."""

    topology_key: str
    selector: Selector | None  # None matches no pod
    namespaces: tuple[str, ...]  # holds the pod's own if the term names and selects none
    namespace_selector: Selector | None = None


class TopologySpread(Struct, frozen=True, cache_hash=True):
    """A `DoNotSchedule` topology spread constraint."""

    topology_key: str
    selector: Selector | None
    max_skew: int = 1
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class PodTemplate(Struct, frozen=True, cache_hash=True):
    """All that scheduling reads of a pod, but for its name and node."""

    requirements: PodRequirements = PodRequirements()
    namespace: str = "default"
    labels: Labels = EMPTY
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[TopologySpread, ...] = ()
    # Fields that would constrain the pod but are not modelled, such as "spec.resourceClaims".
    unmodelled: tuple[str, ...] = ()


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


class UnboundPods(Struct, frozen=True):
    """Equal Pods of one pod set that exist and have no node."""

    pod_set: str
    template: PodTemplate  # as the Pods are, not as their owner describes them
    names: tuple[str, ...]  # sorted


class Namespace(Struct, frozen=True):
    name: str
    labels: Labels = EMPTY  # includes kubernetes.io/metadata.name
