"""Job and CronJob."""

from collections.abc import Iterator, Sequence
from typing import Any

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests import kinds
from apportion._manifests.annotations import annotations_of
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import MAIN, Integration, PodSetSpec, by_condition, under
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._manifests.patches import Patch

JOB_RANKS = {"podIndexLabel": "batch.kubernetes.io/job-completion-index"}
# The API server adds these to a Job's template, and Kueue leaves them out of its Workload.
_DROPPED_JOB_LABELS = ("job-name", "controller-uid", "batch.kubernetes.io/controller-uid")

BATCH_FIELDS = ("parallelism", "completions", "template")


class BatchSpec(Schema, frozen=True):
    parallelism: Count = 1
    completions: Count | None = None
    template: Any = None

    @property
    def pods(self) -> int:
        if self.completions is None:
            return self.parallelism
        return min(self.parallelism, self.completions)


class _Uncounted(Schema, frozen=True):
    succeeded: tuple[str, ...] = ()


class _Status(Schema, frozen=True):
    succeeded: Count = 0
    uncounted_terminated_pods: _Uncounted = _Uncounted()
    failed_indexes: str = ""


def _pod_sets(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    spec = obj.decode(BatchSpec, field)
    count, least, done = spec.pods, None, 0
    if names.MIN_PARALLELISM in obj.meta.annotations:
        least = min(annotations_of(obj).number(names.MIN_PARALLELISM, least=1) or 1, count)
    if field == "spec" and obj.raw.get("status"):
        status = obj.decode(_Status, "status")
        completions = count if spec.completions is None else spec.completions
        left = completions - _succeeded(status) - sum(run_lengths(status.failed_indexes))
        done = count - min(max(left, 0), count)
    return (
        PodSetSpec(MAIN, count, spec.template, f"{field}.template", least, done, None, JOB_RANKS),
    )


def _succeeded(status: _Status) -> int:
    return status.succeeded + len(status.uncounted_terminated_pods.succeeded)


def run_lengths(indexes: str) -> Iterator[int]:
    """Of a list such as `1,3-5`."""
    for run in indexes.split(","):
        ends = [int(end) for end in run.split("-") if end.isdecimal() and len(end) < 11]
        yield max(ends) - min(ends) + 1 if ends else 0


def _is_ready(obj: Object) -> bool:
    ready = obj.get(Count, "status.ready", 0) + _succeeded(obj.decode(_Status, "status"))
    return ready >= obj.decode(BatchSpec, "spec").pods


def _makes_no_more_pods(obj: Object) -> bool:
    """With no set number of completions, the first success ends the making of Pods."""
    return obj.at("spec.completions") is None and _succeeded(obj.decode(_Status, "status")) > 0


def _workload_pod_set(written: Raw) -> Raw:
    """With the labels and the topology request that Kueue gives it."""
    template = dict(written["template"])
    metadata = dict(template.pop("metadata", ()))
    labels = metadata.pop("labels", {})
    if kept := {name: text for name, text in labels.items() if name not in _DROPPED_JOB_LABELS}:
        metadata["labels"] = kept
    request = written.get("topologyRequest", {}) | JOB_RANKS
    template = ({"metadata": metadata} if metadata else {}) | template
    return written | {"template": template, "topologyRequest": request}


class _BatchJob(Integration, frozen=True):
    def is_outdated(self, pod_set: Raw) -> bool:
        # Kueue leaves this label out, so the Workload is ours.
        is_ours = "job-name" in pod_set["template"].get("metadata", {}).get("labels", ())
        return is_ours and "podIndexLabel" not in pod_set.get("topologyRequest", ())

    def stop(
        self, obj: Object, specs: Sequence[PodSetSpec], workload: Object | None
    ) -> Patch | None:
        """Its template can change only once it is suspended."""
        if self.is_suspended(obj):
            return super().stop(obj, specs, workload)
        changes: Raw = {"spec": {"suspend": True}}
        if workload and workload.at("status.admission"):
            changes["metadata"] = {"annotations": {names.STOPPING: "true"}}
        return Patch(changes)

    def _resized(self, obj: Object, raw: Raw, count: int) -> Raw:
        follows = obj.meta.annotations.get(names.COMPLETIONS_FOLLOW, "").lower() == "true"
        sizes = {"parallelism": count} | ({"completions": count} if follows else {})
        return raw | {"spec": raw["spec"] | sizes}

    def _patch(self, obj: Object, raw: Raw) -> Patch:
        # The template of a Job that has ever started is immutable.
        if obj.at("status.startTime") and raw["spec"]["template"] != obj.at("spec.template"):
            return Patch({"status": {"startTime": None}}, "status")
        return super()._patch(obj, raw)


INTEGRATIONS = {
    kinds.JOB: _BatchJob(
        "batch/job",
        _pod_sets,
        under("spec", *BATCH_FIELDS)
        + under("status", "succeeded", "uncountedTerminatedPods.succeeded", "failedIndexes"),
        finished=by_condition("Complete", "Failed"),
        ready=_is_ready,
        active=lambda obj: bool(obj.at("status.active")),
        ending=by_condition("SuccessCriteriaMet", "FailureTarget"),
        sequential=_makes_no_more_pods,
        workload_pod_set=_workload_pod_set,
        manager="kubernetes.io/job-controller",
        suspend="spec.suspend",
        deadline="spec.activeDeadlineSeconds",
    ),
    # It stands for its first run. After that, its Jobs are the work.
    kinds.CRON_JOB: Integration(
        "batch/job",
        lambda obj, field, env: _pod_sets(obj, f"{field}.jobTemplate.spec", env),
        (
            *under("spec.jobTemplate.spec", *BATCH_FIELDS),
            *("spec.jobTemplate.metadata", "status.lastScheduleTime"),
        ),
        ending=lambda obj: obj.at("status.lastScheduleTime"),
        workload_pod_set=_workload_pod_set,
        suspend="spec.suspend",
        deadline="spec.jobTemplate.spec.activeDeadlineSeconds",
    ),
}
