"""Why pods get no node."""

from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from apportion._model.packing import NodeReservation
from apportion._model.reasons import Reason
from apportion._model.selectors import Taint
from apportion._model.text import counted

_CAUSES_NAMED = 4
# For each kind of failure: a phrase for the nodes, and a heading for work that it mostly stops.
_WORDS = {
    "resource": ("short of {}", "no node has enough free {}"),
    "gpu-share": ("with no GPU that fits the share", "no GPU has enough left for the share"),
    "cores": ("short of cores to pin", "no node has enough cores to pin"),
    "devices": ("short of free devices of {}", "no node has enough free devices of {}"),
    "no-devices": ("with too few devices of {} that match", "too few devices of {} match"),
    "claim-elsewhere": ("unable to share the claim {}", "the claim {} is allocated elsewhere"),
    "cordon": ("cordoned", "the nodes are cordoned"),
    "taint": ("tainted {}", "the nodes have a taint that is not tolerated"),
    "selector": ("not matching the node selector or affinity", "no node matches the selector"),
    "volume": ("unable to mount its volumes", "no node can mount the volumes"),
    "claim-in-use": ("barred while a pod has the claim {}", "a ReadWriteOncePod claim is in use"),
    "volume-limit": ("at the limit of volumes for {}", "the nodes can attach no more volumes"),
    "no-free-volume": ("with no free volume for its claims", "no free volume suits the claims"),
    "domain": ("outside its topology assignment", "the assigned topology has no nodes"),
    "host-port": ("with host port {} taken", "the host port is taken"),
    "pod-affinity": ("barred by pod affinity on {}", "pod affinity is not met"),
    "pod-anti-affinity": ("barred by pod anti-affinity on {}", "pod anti-affinity bars the nodes"),
    "topology-spread": ("barred by the spread over {}", "topology spread bars the nodes"),
    "limit": ("at the limit of {} a node", "the nodes are at the limit of pods a node"),
}


class FilterFailure(Struct, frozen=True, omit_defaults=True):
    """A filter that some nodes fail. A node may be short of several resources."""

    kind: str
    nodes: int
    subject: str = ""  # the resource, taint, port, topology key or limit
    taint: Taint | None = None

    @property
    def phrase(self) -> str:
        subject = "pod slots" if (self.kind, self.subject) == ("resource", "pods") else self.subject
        return _WORDS[self.kind][0].format(subject)

    def __str__(self) -> str:
        return f"{self.nodes:,} {self.phrase}"


def _by_cause(nodes: int, causes: tuple[FilterFailure, ...], cluster: str = "") -> str:
    if not causes:
        return ""
    named = ", ".join(map(str, causes[:_CAUSES_NAMED]))
    more = ", and more" if len(causes) > _CAUSES_NAMED else ""
    where = f" in {cluster}" if cluster else ""
    return f"; of {counted(nodes, 'node')}{where}: {named}{more}"


def _pods(count: int, pod_set: str) -> str:
    return counted(count, "pod") + ("" if pod_set == "main" else f" of {pod_set}")


class NoNodes(Reason, frozen=True, tag="no-nodes"):
    def heading(self) -> str:
        return "the cluster has no nodes"


class InsufficientNodeCapacity(Reason, frozen=True, omit_defaults=True, tag="short-of-room"):
    pod_set: str
    wanted: int
    fit: int
    nodes: int
    causes: tuple[FilterFailure, ...]  # what keeps out the next pod, in `NodeDiagnosis` order
    cluster: str = ""

    def heading(self) -> str:
        if not self.causes:
            return "too few pods fit in the assigned topology domains"
        cause = self.causes[0]
        if (cause.kind, cause.subject) == ("resource", "pods"):
            return "no node has a free pod slot"
        return _WORDS[cause.kind][1].format(cause.subject)

    def __str__(self) -> str:
        fit = f"{self.fit:,} of {_pods(self.wanted, self.pod_set)} would fit"
        return fit + _by_cause(self.nodes, self.causes, self.cluster)


def in_cluster(reason: Reason, cluster: str) -> Reason:
    """The reason, saying whose nodes it counts, for work that could be in several clusters."""
    counts_nodes = isinstance(reason, InsufficientNodeCapacity)
    return replace(reason, cluster=cluster) if counts_nodes else reason


def counting(reason: Reason | None, reserved: Iterable[NodeReservation]) -> Reason | None:
    """The reason, with the pods that got nodes in earlier attempts among those that fit."""
    if not isinstance(reason, InsufficientNodeCapacity):
        return reason
    more = sum(each.count for each in reserved if each.pod_set == reason.pod_set)
    return replace(reason, wanted=reason.wanted + more, fit=reason.fit + more)


class UnevenDivision(Reason, frozen=True, tag="uneven-division"):
    strategy: str
    pod_set: str
    replicas: int
    nodes: int

    def heading(self) -> str:
        return "the replicas do not divide evenly over the nodes"

    def __str__(self) -> str:
        return (
            f"{self.strategy} gives every node the same number, but the division of "
            f"{_pods(self.replicas, self.pod_set)} over {counted(self.nodes, 'node')} is uneven"
        )


class TooFewNodes(Reason, frozen=True, tag="too-few-nodes"):
    strategy: str
    pod_set: str
    per_node: int
    wanted_nodes: int
    able_nodes: int
    fit: int  # pods, if they could go anywhere
    nodes: int
    causes: tuple[FilterFailure, ...]

    def heading(self) -> str:
        return f"too few nodes can fit their share under {self.strategy}"

    def __str__(self) -> str:
        return (
            f"{self.strategy} needs {counted(self.wanted_nodes, 'node')} that can each fit "
            f"{_pods(self.per_node, self.pod_set)} and finds {self.able_nodes:,}, "
            f"though {self.fit:,} would fit in all{_by_cause(self.nodes, self.causes)}"
        )


class RunningElsewhere(Reason, frozen=True, tag="running-elsewhere"):
    pod_set: str
    per_node: int
    nodes: int
    misplaced: int = field(name="astray")  # pods above the level, or on nodes that are not chosen

    def heading(self) -> str:
        return "the strategy would have to move running replicas"

    def __str__(self) -> str:
        return (
            f"bringing {counted(self.nodes, 'node')} to {_pods(self.per_node, self.pod_set)} "
            f"would mean moving {counted(self.misplaced, 'running pod')}"
        )


class AlreadyAtLevel(Reason, frozen=True, tag="already-at-level"):
    level: int
    nodes: int

    def heading(self) -> str:
        return "the nodes are filled already"

    def __str__(self) -> str:
        level = counted(self.level, "pod")
        return f"already filled: {level} or more on {counted(self.nodes, 'node')}"


class TooManyPods(Reason, frozen=True, tag="too-many-pods"):
    pod_set: str
    wanted: int
    most: int

    def heading(self) -> str:
        return "too many pods to plan one by one"

    def __str__(self) -> str:
        return (
            f"{_pods(self.wanted, self.pod_set)} must be planned one by one for their spread, "
            f"anti-affinity, devices or cores, and the most for one pod set is {self.most:,}"
        )
