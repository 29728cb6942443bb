"""Which queues and cohorts a Workload's series are labelled with."""

from apportion._controller.cache.sync import EngineSync
from apportion._controller.kueue_metrics.families import Values
from apportion._manifests import kinds
from apportion._model.queues import ClusterQueue, Cohort, LocalQueue


def local_labels(sync: EngineSync, namespace: str, name: str) -> Values | None:
    """None unless the LocalQueue exists, and Kueue's Configuration gives it metrics."""
    selector = sync.config.env.configuration.local_queue_metrics
    obj = sync.store.get((*kinds.LOCAL_QUEUE, namespace, name))
    is_selected = obj and selector is not None and selector.matches(obj.meta.labels)
    return (name, namespace) if is_selected else None


def cluster_queue_of(sync: EngineSync, namespace: str, name: str) -> str:
    local = sync.config.values.get((*kinds.LOCAL_QUEUE, namespace, name))
    return local.cluster_queue if isinstance(local, LocalQueue) else ""


def cohorts_above(sync: EngineSync, queue: str) -> list[str]:
    spec = sync.config.values.get((*kinds.CLUSTER_QUEUE, "", queue))
    return path_to_root(sync, spec.cohort) if isinstance(spec, ClusterQueue) else []


def path_to_root(sync: EngineSync, cohort: str) -> list[str]:
    """A cohort and its ancestors, or nothing if they form a cycle."""
    path: list[str] = []
    while cohort:
        if cohort in path:
            return []
        path.append(cohort)
        spec = sync.config.values.get((*kinds.COHORT, "", cohort))
        cohort = spec.parent if isinstance(spec, Cohort) else ""
    return path
