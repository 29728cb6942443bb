"""Reading an engine into a timeline: what there is, what is used, and what is reserved but idle.

A gauge is named by a metric and a resource. GPUs are counted in thousandths throughout.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum

from apportion._engine import ClusterView, Engine, WorkView
from apportion._model.clusters import Cluster
from apportion._model.events import Put
from apportion._model.nodes import Node
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import GPU, PODS
from apportion._model.queues import ClusterQueue, Cohort
from apportion._simulation.shared_queue import GPU_THOUSANDTHS
from apportion._simulation.timeline import Timeline


class Metric(StrEnum):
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


Sample = tuple[tuple[Metric, str], int]  # a gauge's name, and what one source adds to it
WAITING, RUNNING = (Metric.WAITING, ""), (Metric.RUNNING, "")


class MetricsCollector:
    """Keeps the last samples of each piece of work and cluster, so an update costs what changed."""

    def __init__(self, engine: Engine, initial_state: Iterable[Put]) -> None:
        self.timeline = Timeline(WAITING)
        self._with_nodes = [cluster for cluster in engine.clusters() if cluster.knows_nodes]
        self.has_nodes = bool(self._with_nodes)
        self._samples: dict[tuple[type, str] | str, list[Sample]] = {}  # by source
        self._clusters_of: dict[str, set[ClusterView]] = {}  # where each piece of work has nodes
        self._stale = set(self._with_nodes)  # clusters whose nodes must be read again
        quota: Counter[str] = Counter()
        for event in initial_state:
            if isinstance(event.value, ClusterQueue | Cohort):
                for flavor in (f for group in event.value.resource_groups for f in group.flavors):
                    quota.update({name: each.nominal for name, each in flavor.quotas.items()})
            elif isinstance(event.value, Cluster):
                self.read_cluster(event.value)
        self._replace((ClusterQueue, ""), list(_samples(Metric.QUOTA, quota)))

    def read_work(self, work: WorkView, *, running: bool) -> None:
        samples: list[Sample] = [(RUNNING if running else WAITING, 1)]
        for unit in work.units:
            if unit.workload and (admission := unit.cluster.admitter.admission(unit.key)):
                for assignment in admission.assignments:
                    samples += _samples(Metric.RESERVED, assignment.usage)
                    if not running:
                        samples += _samples(Metric.IDLE, assignment.usage)
        if self.has_nodes:
            # The nodes may have changed where the work is, and where it was.
            clusters = {unit.cluster for unit in work.units if unit.packing}
            self._stale.update(clusters, self._clusters_of.get(work.key, ()))
            self._clusters_of[work.key] = clusters
        elif work.binding and (pod := work.binding.requirements) and work.result is not None:
            share = {GPU_THOUSANDTHS: pod.gpu_share} if pod.gpu_share else {}
            replicas = sum(work.result.clusters.values())
            samples += _samples(Metric.PLACED, {**pod.requests, **share}, replicas)
        self._replace(work.key, samples)

    def forget_work(self, key: str) -> None:
        self._replace(key, [])
        self._stale.update(self._clusters_of.pop(key, ()))

    def read_cluster(self, cluster: Cluster, *, lost: bool = False) -> None:
        amounts = None if self.has_nodes or lost else cluster.allocatable
        self._replace((Cluster, cluster.name), list(_samples(Metric.CLUSTERS, amounts or {})))

    def invalidate_nodes(self) -> None:
        self._stale.update(self._with_nodes)

    def read_nodes(self) -> None:
        """Call this at the end of each instant."""
        for cluster in self._stale:
            totals, gpus = cluster.packer.totals(), cluster.packer.gpu_totals()
            by_metric = (Metric.NODES, totals.allocatable), (Metric.PACKED, totals.used)
            samples: list[Sample] = [
                ((metric, name), amount)
                for metric, amounts in by_metric
                for name, amount in amounts.items()
                if name not in (GPU, PODS)
            ]
            samples += [
                ((Metric.NODES, GPU), gpus.capacity),
                ((Metric.PACKED, GPU), gpus.allocated),
                ((Metric.FRAGMENTED, GPU), gpus.fragmented),
            ]
            self._replace((Node, cluster.name), samples)
        self._stale.clear()
        self.timeline.set_contended(self.timeline.value(WAITING) > 0)

    def _replace(self, source: tuple[type, str] | str, samples: list[Sample]) -> None:
        old, add = self._samples.pop(source, ()), self.timeline.add
        if samples:
            self._samples[source] = samples
        if samples != old:
            for name, amount in old:
                add(name, -amount)
            for name, amount in samples:
                add(name, amount)


class NoMetrics(MetricsCollector):
    """For a run of which only the waits are wanted, and which is a quarter faster so."""

    def read_work(self, work: WorkView, *, running: bool) -> None:
        pass

    def read_nodes(self) -> None:
        pass


def _samples(metric: Metric, amounts: Mapping[str, int], times: int = 1) -> Iterator[Sample]:
    for name, amount in amounts.items():
        if name == GPU:
            yield (metric, GPU), amount * times * WHOLE_GPU
        else:
            yield (metric, GPU if name == GPU_THOUSANDTHS else name), amount * times
