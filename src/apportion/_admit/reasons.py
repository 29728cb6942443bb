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
    HEADING = "deactivated"
    MESSAGE = "it is deactivated (spec.active is false)"


class InvalidResources(Reason, frozen=True, tag="invalid-resources"):
    HEADING = "invalid resources"
    pod_set: str
    problem: str

    def __str__(self) -> str:
        return f"{_pods(self.pod_set)} cannot be admitted: {self.problem}"


class NotManaged(Reason, frozen=True, tag="not-managed"):
    HEADING = "not managed"
    MESSAGE = "it is of a kind that apportion cannot start and stop"


class NotRequeued(Reason, frozen=True, tag="evicted"):
    HEADING = "evicted"
    MESSAGE = "it was evicted, and has not been queued again"


class BackingOff(Reason, frozen=True, tag="backing-off"):
    HEADING = "backing off"
    MESSAGE = "it was evicted, and is not queued again until its requeueState.requeueAt"


class NoLocalQueue(Reason, frozen=True, tag="no-local-queue"):
    HEADING = "no such LocalQueue"
    namespace: str
    local_queue: str

    def __str__(self) -> str:
        if not self.local_queue:
            return "it names no LocalQueue"
        return f"namespace {self.namespace} has no LocalQueue {self.local_queue}"


class LocalQueueStopped(Reason, frozen=True, tag="local-queue-stopped"):
    HEADING = "LocalQueue is stopped"
    MESSAGE = "LocalQueue {local_queue} is stopped ({stop_policy})"
    local_queue: str
    stop_policy: str


class ClusterQueueInactive(Reason, frozen=True, tag="cluster-queue-inactive"):
    MESSAGE = "ClusterQueue {cluster_queue} {detail}"
    cluster_queue: str
    condition: str
    detail: str = field(name="trouble")

    def heading(self) -> str:
        is_missing = self.condition == "NotFound"
        return "no such ClusterQueue" if is_missing else "ClusterQueue is inactive"


class NamespaceNotSelected(Reason, frozen=True, tag="namespace-not-selected"):
    HEADING = "namespace is not selected"
    cluster_queue: str
    namespace: str
    selector: str | None

    def __str__(self) -> str:
        problem = f"selects namespaces with {self.selector}, which {self.namespace} is not"
        if self.selector is None:
            problem = "has no namespaceSelector, so it selects no namespace ({} selects all)"
        return f"ClusterQueue {self.cluster_queue} {problem}"


class AdmissionCheckFailed(Reason, frozen=True, tag="check-failed"):
    HEADING = "an admission check failed"
    MESSAGE = "admission check {check} is in state {state}"
    check: str
    state: str


class AwaitingChecks(Reason, frozen=True, tag="awaiting-checks"):
    HEADING = "waiting for admission checks"
    checks: tuple[str, ...]

    def __str__(self) -> str:
        return f"it has quota, and starts once these checks are Ready: {', '.join(self.checks)}"


class AwaitingTopology(Reason, frozen=True, tag="awaiting-topology"):
    HEADING = "waiting for a topology assignment"
    obstacle: Reason | None  # None if its second pass is not due

    def __str__(self) -> str:
        if self.obstacle is None:
            return (
                "it has quota, and gets its nodes once it has admission checks and they are Ready"
            )
        return f"it has quota and has passed its checks, but has no nodes yet: {self.obstacle}"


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
    HEADING = "no flavor matches"
    cluster_queue: str
    pod_set: str
    mismatches: tuple[tuple[str, str], ...] = field(name="obstacles")  # each flavor, and why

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
    cumulative: bool  # `needed` includes what its earlier pod sets, or its leader, take

    def _sentence(self, limit: str) -> str:
        resource = self.resource
        wanted = f"{_pods(self.pod_set)} needs {_readable(resource, self.needed)} {resource}"
        wanted += " with its other pod sets" if self.cumulative else ""
        limit = limit.format(_readable(resource, self.available))
        others = self.other_flavors
        rest = f"; none of its {others + 1} flavors fits, and this lacks least" if others else ""
        queue = f"ClusterQueue {self.cluster_queue}"
        return f"{wanted}, and {queue} {limit} in flavor {self.flavor}{rest}"


class ShortOfQuota(_Shortage, frozen=True, tag="short-of-quota"):
    def heading(self) -> str:
        return f"not enough {self.resource} quota is free"

    def __str__(self) -> str:
        return self._sentence("has {} unused")


class ExceedsQuota(_Shortage, frozen=True, tag="exceeds-quota"):
    def heading(self) -> str:
        return f"more {self.resource} than the queue can ever get"

    def __str__(self) -> str:
        return self._sentence("can never get more than {}")


class NoCapacityOrQuota(Reason, frozen=True, tag="no-room-or-quota"):
    MESSAGE = "{capacity}; besides, {quota}"
    capacity: Reason = field(name="room")
    quota: ShortOfQuota

    def heading(self) -> str:
        return f"{self.capacity.heading()}, and quota is short too"


class NoTopologyFit(Reason, frozen=True, tag="no-topology-fit"):
    HEADING = "does not fit the topology"
    pod_set: str
    flavor: str
    level: str  # if all the pods must be in one of its domains
    pods: int
    most: int
    when_empty: bool  # it would not fit even if no admitted work ran
    slices: tuple[tuple[str, int], ...] = ()  # each layer's level and size
    leader: str = ""  # the pod set that must fit with them

    def __str__(self) -> str:
        where = f" beside pod set {self.leader}" if self.leader else ""
        where += f" in one {self.level}" if self.level else ""
        where += "".join(f", each {size:,} within one {level}" for level, size in self.slices)
        wanted = f"{_pods(self.pod_set)} needs {counted(self.pods, 'pod')}{where}"
        empty = ", even with no admitted work there" if self.when_empty else ""
        fit = f"at most {self.most:,}" if self.most else "none"
        return f"{wanted}, and {fit} can fit on the nodes of flavor {self.flavor}{empty}"


class ImpossibleTopology(Reason, frozen=True, tag="impossible-topology"):
    HEADING = "its topology request cannot be met"
    pod_set: str
    flavor: str
    problem: str

    def __str__(self) -> str:
        return f"{_pods(self.pod_set)} cannot get nodes of flavor {self.flavor}: {self.problem}"


class NoSingleTopology(Reason, frozen=True, tag="no-single-topology"):
    HEADING = "no single topology"
    pod_set: str
    flavors: tuple[str, ...]

    def __str__(self) -> str:
        found = f"gets {_listed(self.flavors)}" if self.flavors else "asks for nothing from one"
        return f"{_pods(self.pod_set)} needs exactly one flavor with a topology, but {found}"


class AwaitingPodsReady(Reason, frozen=True, tag="awaiting-pods-ready"):
    HEADING = "waiting for other work's Pods"
    MESSAGE = "under blockAdmission, nothing is admitted until all admitted Pods are ready"


class BehindHead(Reason, frozen=True, tag="behind-head"):
    HEADING = "behind blocked work"
    MESSAGE = "it waits behind {head}, which blocks ClusterQueue {cluster_queue}"
    cluster_queue: str
    head: str


class WouldDelayHead(Reason, frozen=True, tag="would-delay-head"):
    HEADING = "could delay a reserved start"
    MESSAGE = "it fits now, but could delay {head}, which is ahead in ClusterQueue {cluster_queue}"
    cluster_queue: str
    head: str


class QuotaSetAside(Reason, frozen=True, tag="quota-held-back"):
    HEADING = "quota is set aside for other work"
    holder: str
    cluster_queue: str  # the holder's

    def __str__(self) -> str:
        holder = f"{self.holder}, which waits in ClusterQueue {self.cluster_queue}"
        return f"what it needs is free, but is set aside for {holder}"


class AwaitingVictims(Reason, frozen=True, tag="awaiting-victims"):
    HEADING = "waiting for preempted work to stop"
    victims: tuple[str, ...]

    def __str__(self) -> str:
        return f"it starts once this preempted work has stopped: {_listed(self.victims)}"


class PreemptionGated(Reason, frozen=True, tag="preemption-gated"):
    HEADING = "preemption is gated"
    gates: tuple[str, ...]
    spared: tuple[str, ...]

    def __str__(self) -> str:
        gates = f"these preemption gates are closed: {_listed(self.gates)}"
        return f"it would preempt {_listed(self.spared)}, but {gates}"


class PreemptionWouldLoop(Reason, frozen=True, tag="preemption-would-loop"):
    HEADING = "preempting would loop"
    spared: tuple[str, ...]

    def __str__(self) -> str:
        return f"preempting {_listed(self.spared)} would start a preemption loop, so it waits"


class FlavorScanLoops(Reason, frozen=True, tag="flavor-scan-loops"):
    HEADING = "no flavors fit all pod sets"
    cluster_queue: str

    def __str__(self) -> str:
        scan = f"the flavors of ClusterQueue {self.cluster_queue} are tried again and again"
        return f"{scan}, and no attempt fits all its pod sets at once"


class AwaitingTurn(Reason, frozen=True, tag="awaiting-turn"):
    HEADING = "waiting for its turn"
    MESSAGE = "it could be admitted, and waits for its next turn in ClusterQueue {cluster_queue}"
    cluster_queue: str


class NotAdmittedInMember(Reason, frozen=True, tag="not-admitted-in-member"):
    HEADING = "its member cluster would not admit it"
    MESSAGE = "the cluster {cluster} would not admit it: {why}"
    cluster: str
    why: str
