"""The gauges, which are measured when they are scraped."""

from collections import Counter
from collections.abc import Iterator
from math import inf, nan

from apportion._controller.cache.sync import EngineSync
from apportion._controller.kueue_metrics.families import Series
from apportion._controller.kueue_metrics.queues import cluster_queue_of, local_labels, path_to_root
from apportion._manifests import kinds
from apportion._manifests.conditions import condition, is_condition_true
from apportion._manifests.objects import Object
from apportion._model.frozen import EMPTY
from apportion._model.quantities import CPU
from apportion._model.queues import ClusterQueue, QueueUsage, Quota
from apportion._model.workloads import Workload


class Gauges:
    """One measurement. The cluster may change between its steps."""

    def __init__(self, sync: EngineSync) -> None:
        self.series = Series()
        self._sync, self._admitter = sync, sync.engine.hub.admitter
        self._active: dict[tuple[str, str], int] = {}  # pending Workloads, by LocalQueue

    def steps(self) -> Iterator[None]:
        queues = self._admitter.cluster_queues()
        for name, usage in queues.items():
            self._cluster_queue(name, usage)
            yield
        for path, usage in self._admitter.local_queues().items():
            namespace, _, name = path.partition("/")
            self._local_queue(namespace, name, usage)
            yield
        for name, usage in self._admitter.cohorts().items():
            self._cohort(name, usage)
            yield
        forgotten = self._sync.store.forgotten_workloads.items()
        for local, count in Counter((ref[2], name) for ref, name in forgotten).items():
            self._finished(local, count)
        for record in list(self._sync.workloads.records.values()):
            obj = record.obj
            local = obj.namespace, obj.raw.get("spec", {}).get("queueName", "")
            if is_condition_true(obj, "Finished"):
                self._finished(local, obj.ref not in self._sync.store.forgotten_workloads)
            elif not (is_condition_true(obj, "Admitted") or obj.meta.deletion_timestamp):
                queue = cluster_queue_of(self._sync, *local)
                self._unadmitted(obj, local, queue, record.workload if queue in queues else None)
            yield

    def _cluster_queue(self, name: str, usage: QueueUsage) -> None:
        add, ref = self.series.add, (*kinds.CLUSTER_QUEUE, "", name)
        spec, obj = self._sync.config.values.get(ref), self._sync.store.get(ref)
        if not (obj and isinstance(spec, ClusterQueue)):
            return
        queries = self._admitter.queries()
        pending = queries.pending(name)
        self._active.update(pending.active)
        self._counts("", (name,), usage, pending.active.total())
        add("pending_scheduling_hashes", (name, "active"), pending.active_classes)
        add("pending_scheduling_hashes", (name, "inadmissible"), pending.inadmissible_classes)
        state = "pending" if usage.inactive else "active"
        state = "terminating" if obj.meta.deletion_timestamp else state
        for each in ("pending", "active", "terminating"):
            add("cluster_queue_status", (name, each), each == state)
        path = path_to_root(self._sync, spec.cohort) or [""]
        add("cluster_queue_info", (name, path[0], path[-1]))
        if usage.weighted_share is not None:
            share = queries.queue_share(name)
            add("cluster_queue_weighted_share", (name, spec.cohort), nan if share == inf else share)
        quotas = {f.name: f.quotas for group in spec.resource_groups for f in group.flavors}
        for row in usage.rows:
            quota = quotas.get(row.flavor, EMPTY).get(row.resource, Quota(0))
            for measure, amount in {
                "resource_reservation": row.reserved,
                "resource_usage": row.admitted,
                "nominal_quota": row.nominal,
                "borrowing_limit": quota.borrowing_limit,
                "lending_limit": quota.lending_limit,
            }.items():
                labels = (spec.cohort, name, row.flavor, row.resource)
                add(f"cluster_queue_{measure}", labels, _units(row.resource, amount))
            add("cluster_queue_resource_pending", (name, row.resource), 0)

    def _local_queue(self, namespace: str, name: str, usage: QueueUsage) -> None:
        if (labels := local_labels(self._sync, namespace, name)) is None:
            return
        add = self.series.add
        self._counts("local_queue_", labels, usage, self._active.get((namespace, name), 0))
        for status in ("True", "False", "Unknown"):
            add("local_queue_status", (*labels, status), status == str(not usage.inactive))
        for row in usage.rows:
            where = (*labels, row.flavor, row.resource)
            add("local_queue_resource_reservation", where, _units(row.resource, row.reserved))
            add("local_queue_resource_usage", where, _units(row.resource, row.admitted))

    def _counts(self, prefix: str, labels: tuple[str, ...], usage: QueueUsage, active: int) -> None:
        add = self.series.add
        add(f"{prefix}pending_workloads", (*labels, "active"), active)
        add(f"{prefix}pending_workloads", (*labels, "inadmissible"), max(usage.pending - active, 0))
        add(f"{prefix}reserving_active_workloads", labels, usage.reserving)
        add(f"{prefix}admitted_active_workloads", labels, usage.admitted)
        add(f"{prefix}finished_workloads", labels, 0)

    def _cohort(self, name: str, usage: QueueUsage) -> None:
        if not (path := path_to_root(self._sync, name)):
            return
        add, queries = self.series.add, self._admitter.queries()
        add("cohort_info", (name, usage.parent, path[-1]))
        add("cohort_subtree_admitted_active_workloads", (name,), usage.admitted)
        if usage.weighted_share is not None:
            add("cohort_weighted_share", (name,), queries.cohort_share(name))
        reserved = {(row.flavor, row.resource): row.reserved for row in usage.rows}
        quotas = queries.subtree_quota(name)
        for measure, amounts in (("quota", quotas), ("resource_reservations", reserved)):
            for (flavor, resource), amount in amounts.items():
                if amount > 0:
                    labels = (name, flavor, resource)
                    add(f"cohort_subtree_{measure}", labels, _units(resource, amount))

    def _finished(self, local: tuple[str, str], count: int) -> None:
        if queue := cluster_queue_of(self._sync, *local):
            self.series.add("finished_workloads", (queue,), count)
        if labels := local_labels(self._sync, *local):
            self.series.add("local_queue_finished_workloads", labels, count)

    def _unadmitted(
        self, obj: Object, local: tuple[str, str], queue: str, workload: Workload | None
    ) -> None:
        reserved = condition(obj, "QuotaReserved")
        has_quota = reserved.get("status") == "True"
        cause = "" if has_quota else reserved.get("reason", "PendingEvaluation")
        why = (queue, condition(obj, "Admitted").get("reason", "NoReservation"), cause)
        if queue:
            self.series.add("unadmitted_workloads", why)
        if labels := local_labels(self._sync, *local):
            self.series.add("local_queue_unadmitted_workloads", (*labels, *why))
        for pod_set in workload.pod_sets if workload and workload.active and not has_quota else ():
            for resource, amount in pod_set.charge.items():
                asked = _units(resource, amount * (pod_set.count - pod_set.reclaimable))
                self.series.add("cluster_queue_resource_pending", (queue, resource), asked)


def _units(resource: str, amount: int | None) -> float:
    """No limit is infinity."""
    return inf if amount is None else amount / (1000 if resource == CPU else 1)
