"""The families, and the series that a leader has counted or measured in them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

Values = tuple[str, ...]  # of a family's labels

_WAIT = (1, *(2.5 * 2**n for n in range(13)))
_LONG_WAIT = (*_WAIT, 20_480, 40_960)
_CREATION = tuple(0.01 * 2**n for n in range(11))
_USUAL = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_LOCAL = "local_queue_"


class Family(NamedTuple):
    kind: Literal["gauge", "counter", "histogram"]
    labels: tuple[str, ...]
    help: str
    buckets: tuple[float, ...] = ()


def _gauge(labels: str, text: str) -> Family:
    return Family("gauge", tuple(labels.split()), text)


def _counter(labels: str, text: str) -> Family:
    return Family("counter", tuple(labels.split()), text)


def _histogram(labels: str, text: str, buckets: tuple[float, ...] = _WAIT) -> Family:
    return Family("histogram", tuple(labels.split()), text, buckets)


_Q, _QP = "cluster_queue", "cluster_queue priority_class"
_CAUSE, _QUOTA = "reason underlying_cause", "cohort cluster_queue flavor resource"
_TREE = "parent_cohort root_cohort"
# Each of these has a twin for LocalQueues, whose first labels are `name` and `namespace`.
_TWINNED = {
    "pending_workloads": _gauge(f"{_Q} status", "Workloads that wait for quota."),
    "reserving_active_workloads": _gauge(_Q, "Unfinished Workloads that have quota."),
    "admitted_active_workloads": _gauge(_Q, "Unfinished Workloads that are admitted."),
    "finished_workloads": _gauge(_Q, "Finished Workloads that still exist."),
    "quota_reserved_workloads_total": _counter(_QP, "Reservations of quota."),
    "admitted_workloads_total": _counter(_QP, "Admissions."),
    "finished_workloads_total": _counter(_QP, "Workloads that finished."),
    "evicted_workloads_total": _counter(f"{_QP} {_CAUSE}", "Evictions."),
    "quota_reserved_wait_time_seconds": _histogram(_QP, "From queueing to the reservation."),
    "admission_wait_time_seconds": _histogram(_QP, "From queueing to admission.", _LONG_WAIT),
    "admission_checks_wait_time_seconds": _histogram(_QP, "From the reservation to admission."),
    "ready_wait_time_seconds": _histogram(_QP, "From queueing until the Pods are ready."),
    "admitted_until_ready_wait_time_seconds": _histogram(_QP, "From admission until then."),
    "execution_time_seconds": _histogram(_QP, "Time admitted, once finished.", _LONG_WAIT),
}
FAMILIES = {
    **_TWINNED,
    **{
        _LOCAL + name: family._replace(labels=("name", "namespace", *family.labels[1:]))
        for name, family in _TWINNED.items()
    },
    "local_queue_admission_wait_time_seconds": _histogram(
        "name namespace priority_class", "From queueing to admission."
    ),
    "local_queue_status": _gauge("name namespace active", "1 for its Active condition's status."),
    "local_queue_resource_reservation": _gauge("name namespace flavor resource", "Quota reserved."),
    "local_queue_resource_usage": _gauge("name namespace flavor resource", "Quota admitted."),
    "local_queue_unadmitted_workloads": _gauge(
        f"name namespace {_Q} {_CAUSE}", "Workloads that are not admitted, by why."
    ),
    "unadmitted_workloads": _gauge(f"{_Q} {_CAUSE}", "Workloads that are not admitted, by why."),
    "pending_scheduling_hashes": _gauge(f"{_Q} status", "Classes of equal pending Workloads."),
    "evicted_workloads_once_total": _counter(f"{_QP} {_CAUSE}", "First evictions for a cause."),
    "preempted_workloads_total": _counter("preempting_cluster_queue reason", "Preemptions."),
    "pods_ready_to_evicted_time_seconds": _histogram(f"{_Q} {_CAUSE}", "From ready to evicted."),
    "workload_eviction_latency_seconds": _histogram(f"{_Q} reason", "From evicted to stopped."),
    "admission_attempts_total": _counter("result", "Rounds that tried to admit Workloads."),
    "admission_attempt_duration_seconds": _histogram("result", "The time of those.", _USUAL),
    "pod_scheduling_gate_removal_seconds": _histogram(
        f"name {_Q} is_group", "From admission until a Pod's gate is lifted.", _USUAL
    ),
    "workload_creation_latency_seconds": _histogram(
        "job_kind", "From a job's creation to its Workload's.", _CREATION
    ),
    "cluster_queue_status": _gauge(f"{_Q} status", "1 for the state that it is in."),
    "cluster_queue_info": _gauge(f"{_Q} {_TREE}", "Always 1."),
    "cluster_queue_resource_reservation": _gauge(_QUOTA, "Quota reserved."),
    "cluster_queue_resource_usage": _gauge(_QUOTA, "Quota admitted."),
    "cluster_queue_nominal_quota": _gauge(_QUOTA, "The nominal quota."),
    "cluster_queue_borrowing_limit": _gauge(_QUOTA, "The borrowing limit."),
    "cluster_queue_lending_limit": _gauge(_QUOTA, "The lending limit."),
    "cluster_queue_resource_pending": _gauge(f"{_Q} resource", "What pending Workloads ask for."),
    "cluster_queue_weighted_share": _gauge(f"{_Q} cohort", "Its share under fair sharing."),
    "cohort_info": _gauge(f"cohort {_TREE}", "Always 1."),
    "cohort_weighted_share": _gauge("cohort", "Its share under fair sharing."),
    "cohort_subtree_quota": _gauge("cohort flavor resource", "Its quota and what is lent to it."),
    "cohort_subtree_resource_reservations": _gauge("cohort flavor resource", "Quota reserved."),
    "cohort_subtree_admitted_active_workloads": _gauge("cohort", "Admitted Workloads under it."),
    "cohort_subtree_admitted_workloads_total": _counter("cohort priority_class", "Admissions."),
}


class Series(Collector):
    """Each series is a list: its value, or a histogram's count in each bucket and then its sum.

    prometheus-client's own histograms write a bound of 1 as `1.0`, which Kueue's queries miss.
    """

    def __init__(self) -> None:
        self._families: dict[str, dict[Values, list[float]]] = defaultdict(dict)

    def add(self, name: str, labels: Values, value: float = 1) -> None:
        """Add to a counter or a gauge, or observe a value in a histogram."""
        series, buckets = self._families[name], FAMILIES[name].buckets
        if (numbers := series.get(labels)) is None:
            numbers = series[labels] = [0.0] * (len(buckets) + 2 if buckets else 1)
        if buckets:
            value = max(value, 0)  # the API server's clock is not ours
            numbers[bisect_left(buckets, value)] += 1
        numbers[-1] += value

    def add_twins(
        self, name: str, queue: str, local: Values | None, labels: Values, value: float = 1
    ) -> None:
        """For a ClusterQueue, and for a LocalQueue if its name and namespace are given."""
        self.add(name, (queue, *labels), value)
        if local:
            self.add(_LOCAL + name, (*local, *labels), value)

    def drop(self, **labels: str) -> None:
        """Forget the series that have all these labels, with these values."""
        for name, series in self._families.items():
            names = FAMILIES[name].labels
            if labels.keys() <= set(names):
                wanted = [(names.index(label), value) for label, value in labels.items()]
                for key in [k for k in series if all(k[at] == value for at, value in wanted)]:
                    del series[key]

    def copy(self) -> "Series":
        other = Series()
        for name, series in self._families.items():
            other._families[name] = {labels: numbers[:] for labels, numbers in series.items()}
        return other

    def collect(self) -> Iterator[Metric]:
        for name, series in sorted(self._families.items()):
            family, full = FAMILIES[name], f"kueue_{name}"
            metric = Metric(full.removesuffix("_total"), family.help, family.kind)
            bounds = [*(f"{bound:g}" for bound in family.buckets), "+Inf"]
            for values, numbers in sorted(series.items()):
                labels = dict(zip(family.labels, values, strict=True), replica_role="leader")
                if not family.buckets:
                    metric.add_sample(full, labels, numbers[0])
                    continue
                for bound, count in zip(bounds, accumulate(numbers), strict=False):
                    metric.add_sample(f"{full}_bucket", labels | {"le": bound}, count)
                metric.add_sample(f"{full}_sum", labels, numbers[-1])
                metric.add_sample(f"{full}_count", labels, sum(numbers[:-1]))
            yield metric
