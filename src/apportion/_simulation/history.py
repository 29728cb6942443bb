"""What becomes of one piece of work, from its arrival to its end. Times are in ticks."""

from msgspec import Struct

from apportion._engine import pending_pods
from apportion._engine.state import Task
from apportion._model.outcome import scoped
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import CPU


class Life(Struct, gc=False):
    """The one record that outlasts the work."""

    key: str
    arrived: int
    left: int | None  # of its run time; None if it never ends
    allowance: int | None  # what is left of its maximum run time
    changed: int  # when it last arrived, started or stopped
    was_under_way: bool = False  # so its wait is not known
    queue: str = ""
    priority: int = 0
    running: bool = False
    charged_since: int | None = None  # set while its allowance runs down
    timed_out: bool = False
    started: int | None = None  # for the first time
    ended: int | None = None
    waited: int = 0
    preemptions: int = 0
    interruptions: int = 0
    lost_gpu: int = 0  # thousandths x ticks
    lost_cpu: int = 0
    size: tuple[int, int] = (0, 0)  # thousandths of GPUs and of cores, as it last started

    @property
    def due(self) -> int | None:
        """When it will end, if nothing stops it."""
        finish = self._finish
        if self.allowance is None or self.charged_since is None:
            return finish
        cut_off = self.charged_since + self.allowance
        return cut_off if finish is None else min(finish, cut_off)

    @property
    def _finish(self) -> int | None:
        return self.changed + self.left if self.running and self.left is not None else None

    def charge(self, now: int, *, admitted: bool) -> None:
        """As in Kueue, all the time that work is admitted counts, whether or not it has nodes."""
        if self.allowance is not None:
            if self.charged_since is not None:
                self.allowance -= now - self.charged_since
            self.charged_since = now if admitted else None

    def start(self, now: int, size: tuple[int, int]) -> None:
        self.waited += now - self.changed
        self.running, self.changed, self.size = True, now, size
        if self.started is None:
            self.started = now

    def stop(self, now: int, checkpoint: int) -> None:
        """All progress since the last checkpoint is lost. A service has none to lose."""
        if self.left is not None:
            ran = now - self.changed
            lost = ran % checkpoint if checkpoint else ran
            self.left -= ran - lost
            self.lost_gpu += lost * self.size[0]
            self.lost_cpu += lost * self.size[1]
        self.running, self.changed = False, now

    def end(self, now: int) -> None:
        self.close(now)
        self.ended, self.timed_out, self.running = now, self._finish != now, False

    def close(self, now: int) -> None:
        """Count its last wait, if it is in one."""
        if not self.running:
            self.waited += now - self.changed


def size_of(task: Task) -> tuple[int, int]:
    """The thousandths of GPUs, of any maker, and of cores that running work uses."""
    gpus = cores = 0
    for demand in pending_pods.of_task(task):
        shape = demand.template.requirements
        whole = sum(amount for name, amount in shape.requests.items() if name.endswith("/gpu"))
        gpus += demand.count * (whole * WHOLE_GPU + shape.gpu_share)
        cores += demand.count * shape.requests.get(CPU, 0)
    duplicated = task.binding and task.binding.placement.division == "duplicated"
    times = len(task.division.clusters) if duplicated and task.division is not None else 1
    return gpus * times, cores * times


def queue_of(task: Task) -> tuple[str, int]:
    """The ClusterQueue that it waits in first, if any, and its priority there."""
    for part in task.parts + task.copies:
        if part.workload and (name := part.site.admitter.cluster_queue(part.key)):
            return scoped(part.site.name, name), part.workload.priority
    return "", task.work.priority
