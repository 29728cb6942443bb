"""Kueue's flavors, queues and cohorts."""

from fractions import Fraction
from typing import Literal, get_args

from msgspec import Struct

from apportion._model.frozen import EMPTY, FrozenMap, Labels
from apportion._model.selectors import Selector, Taint, Toleration

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
FungibilityPolicy = Literal["MayStopSearch", "TryNextFlavor"]
ShareStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
# The controllers of admission checks that decide which nodes there will be.
MULTIKUEUE, PROVISIONING = "kueue.x-k8s.io/multikueue", "kueue.x-k8s.io/provisioning-request"


class Flavor(Struct, frozen=True):
    name: str
    node_labels: Labels = EMPTY
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""


class Topology(Struct, frozen=True):
    name: str
    levels: tuple[str, ...]  # node labels, widest first


class Quota(Struct, frozen=True):
    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class FlavorQuotas(Struct, frozen=True):
    name: str
    quotas: FrozenMap[Quota]  # by resource


class ResourceGroup(Struct, frozen=True):
    resources: tuple[str, ...]
    flavors: tuple[FlavorQuotas, ...]


class Preemption(Struct, frozen=True):
    within_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim: Literal["Never", "LowerPriority", "Any"] = "Never"
    while_borrowing: Literal["Never", "LowerPriority"] = "Never"
    max_priority_while_borrowing: int | None = None


class Fungibility(Struct, frozen=True):
    when_can_borrow: FungibilityPolicy = "MayStopSearch"
    when_can_preempt: FungibilityPolicy = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class CheckRule(Struct, frozen=True, rename="camel"):
    name: str
    on_flavors: tuple[str, ...] = ()  # empty means every flavor


class ClusterQueue(Struct, frozen=True):
    name: str
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort: str = ""
    namespace_selector: Selector | None = None  # None matches no namespace
    strict: bool = False  # StrictFIFO
    backfill: bool = False
    preemption: Preemption = Preemption()
    fungibility: Fungibility = Fungibility()
    weight: Fraction = Fraction(1)
    stop_policy: StopPolicy = "None"
    checks: tuple[CheckRule, ...] = ()
    passes_checks: bool = False  # each at once, as in a simulation
    is_usage_based: bool = False  # it asks for admission fair sharing


class Cohort(Struct, frozen=True):
    name: str
    parent: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    weight: Fraction = Fraction(1)


class LocalQueue(Struct, frozen=True):
    namespace: str
    name: str
    cluster_queue: str
    stop_policy: StopPolicy = "None"
    # For admission fair sharing.
    weight: Fraction = Fraction(1)
    consumed: FrozenMap[float] = EMPTY  # in cores, bytes and devices, as its status has it


class AdmissionCheck(Struct, frozen=True):
    name: str
    active: bool = True  # false only if its status says so
    controller: str = ""


class PodsReady(Struct, frozen=True):
    """`waitForPodsReady`, in seconds."""

    timeout: float = 1800
    recovery_timeout: float = 1800  # 0 for no limit
    blocks_admission: bool = False
    requeue_by_eviction: bool = True
    backoff_limit: int | None = None
    backoff_base: int = 60
    backoff_max: int = 3600


class AdmissionFairSharing(Struct, frozen=True):
    """`admissionFairSharing`, in seconds."""

    half_life: float = 0  # 0 counts no usage at all
    sampling_interval: float = 300
    resource_weights: FrozenMap[float] = EMPTY  # 1 where there is none


class AdmitSettings(Struct, frozen=True):
    """The part of Kueue's Configuration that admission and its timers read."""

    fair_sharing: bool = False
    share_strategies: tuple[ShareStrategy, ...] = get_args(ShareStrategy)  # in the order of use
    pods_ready: PodsReady | None = PodsReady()  # None if it is off
    admission_fair_sharing: AdmissionFairSharing | None = None
    ignores_undeclared: bool = False  # `quotaCheckStrategy: IgnoreUndeclared`


QueueSetting = (
    AdmissionCheck | AdmitSettings | ClusterQueue | Cohort | Flavor | LocalQueue | Topology
)


class ResourceUsage(Struct, frozen=True):
    flavor: str
    resource: str
    nominal: int  # of the ClusterQueue or Cohort
    reserved: int
    admitted: int  # the part of `reserved` whose admission checks are done


class Consumption(Struct, frozen=True):
    """What admission fair sharing counts against a LocalQueue."""

    amounts: FrozenMap[float]  # in cores, bytes and devices
    updated: float | None  # None in a plan
    usage: float  # their weighted sum, divided by the LocalQueue's weight


class QueueUsage(Struct, frozen=True):
    """A ClusterQueue's, LocalQueue's or Cohort's status."""

    # Flavors in spec order, resources by name, zero rows included.
    rows: tuple[ResourceUsage, ...] = ()
    pending: int = 0
    reserving: int = 0
    admitted: int = 0
    parent: str = ""  # the cohort, or a LocalQueue's ClusterQueue
    weighted_share: int | None = None
    # If it admits nothing: the reason of Kueue's Active condition, and a message.
    inactive: tuple[str, str] | None = None
    consumption: Consumption | None = None  # of a LocalQueue

    def borrowed(self, used: int, row: ResourceUsage) -> int:
        """The part of `used` above the nominal quota. It is 0 without a cohort."""
        return max(used - row.nominal, 0) if self.parent else 0
