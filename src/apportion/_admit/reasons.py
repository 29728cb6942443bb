"""Why a workload waits for quota. Amounts are quantities, and times are Unix seconds."""

from msgspec import field

from apportion._model.quantities import parse_amount, readable_amount
from apportion._model.reasons import Reason
from apportion._model.text import counted


def _readable(resource: str, quantity: str) -> str:
    if len(quantity) <= 6:
        return quantity
    try:
        return readable_amount(resource, parse_amount(resource, quantity))
    except ValueError:  # a sum can have more digits than a quantity may
        return quantity


def _pods(pod_set: str) -> str:
    return "it" if pod_set == "main" else f"pod set {pod_set}"


def _listed(names: tuple[str, ...], between: str = ", ") -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return between.join(names[:3]) + more


class Deactivated(Reason, frozen=True, tag="deactivated"):
    def heading(self) -> str:
        return "deactivated"

    def __str__(self) -> str:
        return "it is deactivated (spec.active is false)"


class IncompletePodGroup(Reason, frozen=True, tag="incomplete-pod-group"):
    absent_pods: int

    def heading(self) -> str:
        return "pod group is incomplete"

    def __str__(self) -> str:
        lacks = counted(self.absent_pods, "Pod")
        return f"its pod group lacks {lacks}, and is not queued until it is complete"


class NotManaged(Reason, frozen=True, tag="not-managed"):
    def heading(self) -> str:
        return "not managed"

    def __str__(self) -> str:
        return "it is of a kind that apportion cannot start and stop"


class NotRequeued(Reason, frozen=True, tag="evicted"):
    def heading(self) -> str:
        return "evicted"

    def __str__(self) -> str:
        return "it was evicted, and has not been queued again"


class BackingOff(Reason, frozen=True, tag="backing-off"):
    def heading(self) -> str:
        return "backing off"

    def __str__(self) -> str:
        return "it was evicted, and is not queued again until its requeueState.requeueAt"


class NoLocalQueue(Reason, frozen=True, tag="no-local-queue"):
    namespace: str
    local_queue: str

    def heading(self) -> str:
        return "no such LocalQueue"

    def __str__(self) -> str:
        if not self.local_queue:
            return "it names no LocalQueue"
        return f"namespace {self.namespace} has no LocalQueue {self.local_queue}"


class LocalQueueStopped(Reason, frozen=True, tag="local-queue-stopped"):
    local_queue: str
    stop_policy: str

    def heading(self) -> str:
        return "LocalQueue is stopped"

    def __str__(self) -> str:
        return f"LocalQueue {self.local_queue} is stopped ({self.stop_policy})"


class ClusterQueueInactive(Reason, frozen=True, tag="cluster-queue-inactive"):
    cluster_queue: str
    condition: str
    detail: str = field(name="trouble")

    def heading(self) -> str:
        return (
            "no such ClusterQueue" if self.condition == "NotFound" else "ClusterQueue is inactive"
        )

    def __str__(self) -> str:
        return f"ClusterQueue {self.cluster_queue} {self.detail}"


class NamespaceNotSelected(Reason, frozen=True, tag="namespace-not-selected"):
    cluster_queue: str
    namespace: str
    selector: str | None

    def heading(self) -> str:
        return "namespace is not selected"

    def __str__(self) -> str:
        queue = f"ClusterQueue {self.cluster_queue}"
        if self.selector is None:
            return (
                f"{queue} has no namespaceSelector, so it selects no namespace ({{}} selects all)"
            )
        return f"{queue} selects namespaces with {self.selector}, which {self.namespace} is not"


class AdmissionCheckFailed(Reason, frozen=True, tag="check-failed"):
    check: str
    state: str

    def heading(self) -> str:
        return "an admission check failed"

    def __str__(self) -> str:
        return f"admission check {self.check} is in state {self.state}"


class AwaitingChecks(Reason, frozen=True, tag="awaiting-checks"):
    checks: tuple[str, ...]

    def heading(self) -> str:
        return "waiting for admission checks"

    def __str__(self) -> str:
        return f"it holds quota, and starts once these checks are Ready: {', '.join(self.checks)}"


class ResourceNotCovered(Reason, frozen=True, tag="resource-not-covered"):
    cluster_queue: str
    pod_set: str
    resources: tuple[str, ...]

    def heading(self) -> str:
        return f"no quota for {', '.join(self.resources)}"

    def __str__(self) -> str:
        wanted = f"{_pods(self.pod_set)} asks for {', '.join(self.resources)}"
        return f"{wanted}, which ClusterQueue {self.cluster_queue} does not cover"


class NoMatchingFlavor(Reason, frozen=True, tag="no-matching-flavor"):
    cluster_queue: str
    pod_set: str
    mismatches: tuple[tuple[str, str], ...] = field(name="obstacles")  # each flavor, and why

    def heading(self) -> str:
        return "no flavor matches"

    def __str__(self) -> str:
        causes = _listed(tuple(f"{flavor} {why}" for flavor, why in self.mismatches), "; ")
        return f"no flavor of {self.cluster_queue} suits {_pods(self.pod_set)}: {causes}"


class _Shortage(Reason, frozen=True):
    """The figures are those of the flavor that lacks least, at the minimum count."""

    cluster_queue: str
    pod_set: str
    flavor: str
    resource: str
    needed: str
    available: str
    other_flavors: int
    cumulative: bool  # `needed` includes what its earlier pod sets take

    def _sentence(self, limit: str) -> str:
        resource = self.resource
        wanted = f"{_pods(self.pod_set)} needs {_readable(resource, self.needed)} {resource}"
        wanted += " with the pod sets before it" if self.cumulative else ""
        limit = limit.format(_readable(resource, self.available))
        others = self.other_flavors
        nearest = f", the nearest of {others + 1} flavors" if others else ""
        return f"{wanted}, and {self.cluster_queue} {limit} on {self.flavor}{nearest}"


class ShortOfQuota(_Shortage, frozen=True, tag="short-of-quota"):
    def heading(self) -> str:
        return f"not enough {self.resource} quota is free"

    def __str__(self) -> str:
        return self._sentence("has {} free")


class ExceedsQuota(_Shortage, frozen=True, tag="exceeds-quota"):
    def heading(self) -> str:
        return f"more {self.resource} than the queue can ever get"

    def __str__(self) -> str:
        return self._sentence("can never get more than {}")


class NoCapacityOrQuota(Reason, frozen=True, tag="no-room-or-quota"):
    capacity: Reason = field(name="room")
    quota: ShortOfQuota

    def heading(self) -> str:
        return f"{self.capacity.heading()}, and quota is short too"

    def __str__(self) -> str:
        return f"{self.capacity}; besides, {self.quota}"


class NoTopologyFit(Reason, frozen=True, tag="no-topology-fit"):
    pod_set: str
    flavor: str
    level: str  # if all the pods must be in one of its domains
    pods: int
    most: int
    when_empty: bool  # it would not fit even if no admitted work ran

    def heading(self) -> str:
        return "no room in the topology"

    def __str__(self) -> str:
        where = f" in one {self.level}" if self.level else ""
        wanted = f"{_pods(self.pod_set)} needs room for {counted(self.pods, 'pod')}{where}"
        empty = " even with no admitted work on them" if self.when_empty else ""
        return f"{wanted}, and the nodes of flavor {self.flavor} hold {self.most:,}{empty}"


class NoSingleTopology(Reason, frozen=True, tag="no-single-topology"):
    pod_set: str
    flavors: tuple[str, ...]

    def heading(self) -> str:
        return "no single topology"

    def __str__(self) -> str:
        found = f"gets {_listed(self.flavors)}" if self.flavors else "asks for nothing from one"
        return f"{_pods(self.pod_set)} needs exactly one flavor with a topology, but {found}"


class BehindHead(Reason, frozen=True, tag="behind-head"):
    cluster_queue: str
    head: str

    def heading(self) -> str:
        return "behind blocked work"

    def __str__(self) -> str:
        return f"it waits behind {self.head}, which blocks ClusterQueue {self.cluster_queue}"


class WouldDelayHead(Reason, frozen=True, tag="would-delay-head"):
    cluster_queue: str
    head: str

    def heading(self) -> str:
        return "could delay a reserved start"

    def __str__(self) -> str:
        return f"it fits now, but could delay {self.head}, which is ahead in {self.cluster_queue}"


class QuotaSetAside(Reason, frozen=True, tag="quota-held-back"):
    holder: str
    cluster_queue: str  # the holder's

    def heading(self) -> str:
        return "quota is held back for other work"

    def __str__(self) -> str:
        holder = f"{self.holder}, which waits in ClusterQueue {self.cluster_queue}"
        return f"what it needs is free, but is held back for {holder}"


class AwaitingVictims(Reason, frozen=True, tag="awaiting-victims"):
    victims: tuple[str, ...]

    def heading(self) -> str:
        return "waiting for preempted work to stop"

    def __str__(self) -> str:
        return f"it starts once this preempted work has stopped: {_listed(self.victims)}"


class PreemptionWouldLoop(Reason, frozen=True, tag="preemption-would-loop"):
    spared: tuple[str, ...]

    def heading(self) -> str:
        return "preempting would loop"

    def __str__(self) -> str:
        return f"preempting {_listed(self.spared)} would go round in a loop, so what runs is kept"


class FlavorScanLoops(Reason, frozen=True, tag="flavor-scan-loops"):
    cluster_queue: str

    def heading(self) -> str:
        return "no flavors fit all pod sets"

    def __str__(self) -> str:
        scan = f"the scan of {self.cluster_queue}'s flavors goes round"
        return f"{scan} without finding room for all its pod sets at once"


class AwaitingTurn(Reason, frozen=True, tag="awaiting-turn"):
    cluster_queue: str

    def heading(self) -> str:
        return "waiting for its turn"

    def __str__(self) -> str:
        return f"it could be admitted, and waits for its next turn in {self.cluster_queue}"
