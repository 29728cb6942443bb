"""Every decision of a plan, with its reasons. Tables, JSON, HTML and status are views of this."""

from typing import Literal

from msgspec import Struct, field

from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.disruptions import Disrupted
from apportion._model.errors import InputWarning
from apportion._model.multikueue import WorkerChoice
from apportion._model.packing import Packing, pod_key
from apportion._model.pods import Pod
from apportion._model.queues import QueueUsage
from apportion._model.reasons import Reason
from apportion._model.undecided import Undecided
from apportion._model.verdicts import Verdicts
from apportion._model.workloads import Admission, AssumedPods, Eviction, PreemptionLoop, Workload


def scoped(cluster: str, key: str) -> str:
    """The plan's key for something in a member cluster, or in the hub if `cluster` is empty."""
    return f"{cluster}:{key}" if cluster else key


def node_name(cluster: str, node: str) -> str:
    return f"{cluster}/{node}" if cluster else node


class WorkloadOutcome(Struct):
    workload: Workload  # as it was given: its own `admission` is the one from before the plan
    cluster: str
    work: str  # the key of the Work that it belongs to
    cluster_queue: str = ""  # known even while it waits, if its LocalQueue exists
    admission: Admission | None = None
    eviction: Eviction | None = None  # the last one, if it has had no quota since
    reason: Reason | None = None  # why it is pending or only reserved, or waits once evicted
    restarted_after: Eviction | None = None  # it had quota in the input, lost it, and has it again
    loop: PreemptionLoop | None = None  # if set, its state is only one of those in the loop
    nomination: WorkerChoice | None = None  # on a MultiKueue manager
    assumed: tuple[AssumedPods, ...] = ()  # under `atomic`, the nodes reserved with its quota

    @property
    def state(self) -> Literal["admitted", "reserved", "pending", "preempted", "evicted"]:
        if self.admission:
            return "reserved" if self.admission.is_reserved_only else "admitted"
        if self.eviction:
            return "preempted" if self.eviction.preemptor else "evicted"
        return "pending"

    @property
    def is_deleted(self) -> bool:
        """Whether it was evicted, and is of Pods that nothing makes again."""
        return self.eviction is not None and self.workload.after_eviction == "deleted"

    @property
    def is_new(self) -> bool:
        """Whether this plan gave it quota, or let it start."""
        before, after = self.workload.admission, self.admission
        if after is None:
            return False
        if before is None or self.restarted_after or (self.workload.evicting and after != before):
            return True
        return before.is_reserved_only and not after.is_reserved_only

    @property
    def replaced_nodes(self) -> tuple[str, ...]:
        """Its unhealthy nodes whose pods this plan gives other nodes, while it runs on."""
        before, after = self.workload.admission, self.admission
        if not (self.workload.unhealthy_nodes and before and after) or self.is_new:
            return ()
        return self.workload.unhealthy_nodes if before.domains != after.domains else ()

    @property
    def replacement_nodes(self) -> list[str]:
        """The nodes that take the pods of its `replaced_nodes`."""
        before, after = self.workload.admission, self.admission
        pairs = zip(before.domains, after.domains, strict=False) if before and after else ()
        added = (set(new.counts) - set(old.counts) for old, new in pairs if old and new)
        return sorted({values[-1] for each in added for values, _ in each})


class BindingOutcome(Struct):
    binding: Binding
    division: ScheduleResult | None = None
    reason: Reason | None = None  # why it has no clusters

    @property
    def is_new(self) -> bool:
        division = self.division
        return division is not None and (
            division.clusters != self.binding.previous or bool(self.evictions)
        )

    @property
    def evictions(self) -> list[Reason]:
        """Why the plan takes it from clusters that it had."""
        return [task.cause for task in self.binding.eviction_tasks if task.cause]


class PackingOutcome(Struct):
    """The nodes that a plan chose for one Workload or piece of work, in all clusters."""

    work: str
    packings: list[tuple[str, Packing]]  # (cluster, what this plan adds there)
    running: int = 0  # pods that ran before the plan
    is_partial: bool = False  # a job that has nodes for only some of its pods
    idle_milli_gpus: int = 0  # what those pods hold, in thousandths of a GPU

    @property
    def preempted(self) -> list[tuple[str, str, Pod]]:
        """The Pods that its pods displace, each with its key and its `cluster/node`."""
        victims = [(at, pod) for at, packing in self.packings for pod in packing.preempted]
        found = [(scoped(at, pod_key(pod)), node_name(at, pod.node), pod) for at, pod in victims]
        return sorted(found, key=lambda each: each[0])

    @property
    def unplaced(self) -> int:
        return sum(packing.unplaced for _, packing in self.packings)

    @property
    def adds_pods(self) -> bool:
        return any(packing.reservations for _, packing in self.packings)

    @property
    def reason(self) -> Reason | None:
        return next((packing.reason for _, packing in self.packings if packing.unplaced), None)

    @property
    def nodes(self) -> dict[str, int]:
        """The pods that this plan adds, by `cluster/node`."""
        counts: dict[str, int] = {}
        for cluster, packing in self.packings:
            for reservation in packing.reservations:
                node = node_name(cluster, reservation.node)
                counts[node] = counts.get(node, 0) + reservation.count
        return dict(sorted(counts.items()))


class Outcome(Struct):
    """Each mapping is sorted by its keys, which are those of the plan document."""

    workloads: dict[str, WorkloadOutcome]
    bindings: dict[str, BindingOutcome]
    packing: dict[str, PackingOutcome]
    cluster_queues: dict[str, QueueUsage]
    local_queues: dict[str, QueueUsage]
    cohorts: dict[str, QueueUsage]
    warnings: list[InputWarning]
    now: float
    undecided: dict[str, Undecided] = {}  # by work, whose other entries are only a best guess
    loops: list[PreemptionLoop] = []
    verdicts: Verdicts = field(default_factory=Verdicts)
    disrupted: dict[str, Disrupted] = {}  # the work whose Pods or members a what-if took
