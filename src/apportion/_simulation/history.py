"""What becomes of one piece of work, from its arrival to its end. Times are in ticks."""

from collections import Counter

from msgspec import Struct

from apportion._engine import WorkView
from apportion._model.outcome import node_name, scoped
from apportion._model.pods import gpus_of
from apportion._model.quantities import CPU


class WorkHistory(Struct, gc=False):
    """All that is kept of a piece of work once it has ended."""

    key: str
    arrived: int
    remaining: int | None  # of its run time; None if it never ends
    changed: int  # when it last arrived, started or stopped
    was_running: bool = False  # at the start of the run, so its wait is not known
    ran_before: int = 0  # how long it had run by time 0, until it first stops
    queue: str = ""
    local_queue: str = ""
    priority: int = 0
    gpus: int = 0  # the thousandths that it asks for
    running: bool = False
    timed_out: bool = False  # it ended, or will end, at its maximum run time
    started: int | None = None  # for the first time
    ended: int | None = None
    waited: int = 0
    admitted: int | None = None  # since when it has had its quota, while it does not run
    waited_for_nodes: int = 0  # the part of `waited` that it had its quota
    recorded_wait: float | None = None  # in seconds
    is_lost: bool = False  # it was stopped, and nothing would create it again
    nodes: tuple[tuple[str, int], ...] = ()  # with its pods on each, as it last started
    preemptions: int = 0
    interruptions: int = 0
    lost_gpu: int = 0  # thousandths x ticks
    lost_cpu: int = 0
    size: tuple[int, int] = (0, 0)  # thousandths of GPUs and of cores, as it last started

    @property
    def due(self) -> int | None:
        """When it will end, if nothing stops it."""
        if self.running and self.remaining is not None:
            return self.changed + max(self.remaining - self.ran_before, 0)
        return None

    def start(self, now: int, size: tuple[int, int]) -> None:
        self.count_wait(now)
        self.running, self.size = True, size
        if self.started is None:
            self.started = now

    def set_admitted(self, now: int, is_admitted: bool) -> None:
        """Say whether work that does not run has its quota."""
        if self.admitted is not None:
            self.waited_for_nodes += now - self.admitted
        self.admitted = now if is_admitted else None

    def wait_until(self, now: int) -> int:
        return (
            self.waited
            if self.running or self.ended is not None
            else self.waited + now - self.changed
        )

    def stop(self, now: int, checkpoint: int) -> None:
        """All progress since the last checkpoint is lost. A service has none to lose."""
        if self.remaining is not None:
            ran = max(now - self.changed + self.ran_before, 0)
            lost = ran % checkpoint if checkpoint else ran
            self.remaining = max(self.remaining - (ran - lost), 0)
            self.lost_gpu += lost * self.size[0]
            self.lost_cpu += lost * self.size[1]
        self.running, self.changed, self.ran_before = False, now, 0

    def never_ran(self) -> None:
        """If it had quota or clusters before time 0, count the time since then as a wait."""
        if self.was_running:
            self.arrived = self.changed = min(-self.ran_before, 0)
            self.was_running, self.ran_before = False, 0
            self.waited_for_nodes -= self.arrived

    def end(self, now: int) -> None:
        self.count_wait(now)
        self.ended, self.running = now, False

    def count_wait(self, now: int) -> None:
        """Add its last wait, if it is still waiting."""
        if not self.running:
            self.waited += now - self.changed
            self.changed = now
            self.set_admitted(now, False)


def size_of(work: WorkView) -> tuple[int, int]:
    """The thousandths of GPUs, of any maker, and of cores that running work uses."""
    gpus = cores = 0
    for pods in work.pods():
        pod = pods.template.requirements
        gpus += pods.count * gpus_of(pod)
        cores += pods.count * pod.requests.get(CPU, 0)
    duplicated = work.binding and work.binding.placement.division == "duplicated"
    times = len(work.result.clusters) if duplicated and work.result is not None else 1
    return gpus * times, cores * times


def reserved_nodes(work: WorkView) -> Counter[str]:
    nodes: Counter[str] = Counter()
    for unit in work.units:
        for each in unit.packing.reservations if unit.packing else ():
            nodes[node_name(unit.cluster.name, each.node)] += each.count
    return nodes


def queue_of(work: WorkView) -> tuple[str, str, int]:
    """The ClusterQueue and LocalQueue that work waits in first, if any, and its priority there."""
    for unit in work.units:
        if (workload := unit.workload) and (name := unit.cluster.admitter.cluster_queue(unit.key)):
            local = scoped(unit.cluster.name, f"{workload.namespace}/{workload.queue}")
            return scoped(unit.cluster.name, name), local, workload.priority
    return "", "", work.spec.priority


def is_created_once(work: WorkView) -> bool:
    """Whether it is a Pod, or a group of them, that no controller would replace."""
    workloads = work.spec.workloads
    return work.spec.bare or bool(workloads and workloads[0].after_eviction == "deleted")
