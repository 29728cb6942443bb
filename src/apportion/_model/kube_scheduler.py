"""What one cluster's kube-scheduler reads beside its Nodes and Pods."""

from typing import Literal

from msgspec import Struct

from apportion._model.devices import Allocation
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.pods import TopologySpread
from apportion._model.quantities import CPU, MEMORY
from apportion._model.selectors import HOSTNAME, NodeTerm, Selector

ScoringType = Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
DEFAULT_WEIGHTS: FrozenMap[int] = FrozenMap(
    TaintToleration=3,
    NodeAffinity=2,
    InterPodAffinity=2,
    PodTopologySpread=2,
    NodeResourcesFit=1,
    NodeResourcesBalancedAllocation=1,
    ImageLocality=1,
)
DYNAMIC_RESOURCES = "DynamicResources"
SYSTEM_SPREAD = (
    TopologySpread(HOSTNAME, None, 3),
    TopologySpread("topology.kubernetes.io/zone", None, 5),
)


class Profile(Struct, frozen=True, cache_hash=True):
    """A profile of a KubeSchedulerConfiguration. The defaults are kube-scheduler's."""

    weights: FrozenMap[int] = DEFAULT_WEIGHTS  # of the plugins that score
    scoring: ScoringType = "LeastAllocated"
    resources: tuple[tuple[str, int], ...] = ((CPU, 1), (MEMORY, 1))  # each with its weight
    shape: tuple[tuple[int, int], ...] = ()  # (utilization, score), both from 0 to 100
    balanced: tuple[str, ...] = (CPU, MEMORY)
    ignored_resources: tuple[str, ...] = ()  # extended resources that need not fit
    ignored_groups: tuple[str, ...] = ()  # likewise, by the part of the name before the slash
    added_affinity: tuple[NodeTerm, ...] = ()
    added_preferences: tuple[tuple[int, NodeTerm], ...] = ()
    hard_affinity_weight: int = 1
    ignores_others_terms: bool = False  # for a pod with no preferred terms of its own
    # The constraints of a pod that has none, without their selectors. None is `SYSTEM_SPREAD`.
    default_spread: tuple[TopologySpread, ...] | None = None
    default_hard_spread: tuple[TopologySpread, ...] = ()
    preempts: bool = True
    subrequest_weight: int = 2  # of `DYNAMIC_RESOURCES`, which scores only pods with subrequests


class DisruptionBudget(Struct, frozen=True):
    namespace: str
    name: str
    selector: Selector | None  # None selects no pod
    allowed: int  # how many more of its pods may be disrupted
    disrupted: frozenset[str] = frozenset()  # the names of the Pods that it has counted already


class Image(Struct, frozen=True):
    size: int
    nodes: tuple[str, ...]


class SchedulerSettings(Struct, frozen=True):
    profiles: FrozenMap[Profile] = EMPTY  # by scheduler name
    services: FrozenMap[tuple[Selector, ...]] = EMPTY  # their selectors, by namespace
    budgets: FrozenMap[tuple[DisruptionBudget, ...]] = EMPTY  # by namespace
    images: FrozenMap[Image] = EMPTY  # by the identifiers that `Preferences.images` has
    allocated: tuple[Allocation, ...] = ()  # of the claims that do not end with bound Pods
