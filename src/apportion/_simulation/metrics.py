"""Reading an engine into a timeline: what is used, what is held idle, and what there is.

A level is named by its meter and a resource. GPUs are counted in thousandths throughout.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum

from apportion._engine import Engine
from apportion._engine.state import Site, Task
from apportion._model.clusters import Cluster
from apportion._model.events import Put
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import GPU, PODS
from apportion._model.queues import ClusterQueue, Cohort
from apportion._simulation.shared_queue import GPU_THOUSANDTHS
from apportion._simulation.timeline import Timeline


class Meter(StrEnum):
    QUOTA = "quota"
    RESERVED = "reserved"
    IDLE = "idle"  # reserved for work that cannot run
    NODES = "nodes"
    PACKED = "packed"
    FRAGMENTED = "fragmented"
    CLUSTERS = "clusters"  # by their summaries, where no nodes are known
    PLACED = "placed"
    WAITING = "waiting"
    RUNNING = "running"


Reading = list[tuple[tuple[Meter, str], int]]
WAITING, RUNNING = (Meter.WAITING, ""), (Meter.RUNNING, "")


class Meters:
    """Each source keeps its last reading, so an update costs what changed."""

    def __init__(self, engine: Engine, fixtures: Iterable[Put]) -> None:
        self.timeline = Timeline()
        self._state = engine.state
        self._readings: dict[tuple[type, str] | str, Reading] = {}
        self._sites_of: dict[str, set[Site]] = {}
        self._stale: set[Site] = set()
        self._has_nodes = any(self._state.sites_with_nodes())
        quota: Counter[str] = Counter()
        for event in fixtures:
            if isinstance(event.value, ClusterQueue | Cohort):
                for flavor in (f for group in event.value.resource_groups for f in group.flavors):
                    quota.update({name: each.nominal for name, each in flavor.quotas.items()})
            elif isinstance(event.value, Cluster):
                self.read_cluster(event.value)
        self._replace((ClusterQueue, ""), list(_reading(Meter.QUOTA, quota)))
        self.touch_all()

    def read_work(self, task: Task, *, running: bool) -> None:
        reading: Reading = [(RUNNING if running else WAITING, 1)]
        for part in task.parts + task.copies:
            if part.workload and (admission := part.site.admitter.admission(part.key)):
                for assignment in admission.assignments:
                    reading += _reading(Meter.RESERVED, assignment.usage)
                    if not running:
                        reading += _reading(Meter.IDLE, assignment.usage)
        if self._has_nodes:
            self._follow(task)
        elif task.binding and task.binding.requirements and task.division is not None:
            added = sum(task.division.clusters.values())
            reading += _reading(Meter.PLACED, requests_of(task.binding.requirements), added)
        self._replace(task.work.key, reading)

    def forget_work(self, key: str) -> None:
        self._replace(key, [])
        self._stale.update(self._sites_of.pop(key, ()))

    def read_cluster(self, cluster: Cluster, *, lost: bool = False) -> None:
        reading: Reading = []
        if not self._has_nodes and not lost:
            reading += _reading(Meter.CLUSTERS, cluster.allocatable or {})
        self._replace((Cluster, cluster.name), reading)

    def touch_all(self) -> None:
        self._stale.update(self._state.sites_with_nodes())

    def read_nodes(self) -> None:
        """Call this once all that happens in an instant has."""
        for site in self._stale:
            totals, gpus = site.packer.totals(), site.packer.gpu_totals()
            reading: Reading = [
                ((meter, name), amount)
                for meter, amounts in (
                    (Meter.NODES, totals.allocatable),
                    (Meter.PACKED, totals.used),
                )
                for name, amount in amounts.items()
                if name not in (GPU, PODS)
            ]
            reading += [
                ((Meter.NODES, GPU), gpus.capacity),
                ((Meter.PACKED, GPU), gpus.allocated),
                ((Meter.FRAGMENTED, GPU), gpus.fragmented),
            ]
            self._replace((Site, site.name), reading)
        self._stale.clear()
        self.timeline.set_busy(self.timeline.value(WAITING) > 0)

    def _follow(self, task: Task) -> None:
        """The nodes may have changed where the work is, and where it was."""
        key = task.work.key
        self._stale.update(self._sites_of.get(key, ()))
        sites = {part.site for part in task.parts + task.copies if part.packing}
        self._sites_of[key] = sites
        self._stale |= sites

    def _replace(self, source: tuple[type, str] | str, reading: Reading) -> None:
        old, add = self._readings.pop(source, ()), self.timeline.add
        if reading:
            self._readings[source] = reading
        if reading != old:
            for name, amount in old:
                add(name, -amount)
            for name, amount in reading:
                add(name, amount)


def requests_of(shape: PodRequirements) -> Mapping[str, int]:
    """With a share of a GPU among them."""
    if shape.gpu_share:
        return {**shape.requests, GPU_THOUSANDTHS: shape.gpu_share}
    return shape.requests


def _reading(
    meter: Meter, amounts: Mapping[str, int], times: int = 1
) -> Iterator[tuple[tuple[Meter, str], int]]:
    for name, amount in amounts.items():
        if name == GPU:
            yield (meter, GPU), amount * times * WHOLE_GPU
        else:
            yield (meter, GPU if name == GPU_THOUSANDTHS else name), amount * times
