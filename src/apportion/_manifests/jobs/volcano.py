"""Volcano's Job, whose pods are one PodGroup. Kueue does not queue it."""

from collections.abc import Sequence

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import Integration, PodSetSpec, by_state, under
from apportion._manifests.objects import Object
from apportion._manifests.patches import with_value
from apportion._manifests.pods.pod_groups import VOLCANO_GROUP_NAME
from apportion._model.pods import PodGroup


class _Task(Schema, frozen=True):
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    template: Raw | None = None


class _Spec(Schema, frozen=True):
    tasks: tuple[_Task, ...] = ()
    min_available: Count = 0


def _pod_sets(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    succeeded = "status.taskStatusCount.{}.phase.Succeeded"
    return [
        PodSetSpec(
            name := task.name or f"default{index}",
            task.replicas,
            task.template,
            f"{field}.tasks[{index}].template",
            done=min(obj.get(Count, succeeded.format(name), 0), task.replicas),
        )
        for index, task in enumerate(obj.decode(_Spec, field).tasks)
    ]


def _as_created(obj: Object, template: Raw, env: Environment) -> Raw:
    if not (template.get("spec") or {}).get("schedulerName"):
        scheduler = obj.get(str, "spec.schedulerName", "volcano")
        template = with_value(template, "spec.schedulerName", scheduler)
    for name in (f"{obj.name}-{obj.meta.uid}", obj.name):
        if env.cluster_objects.get((*kinds.POD_GROUPS[0], obj.namespace, name)):
            marks = (template.get("metadata") or {}).get("annotations") or {}
            return with_value(template, "metadata.annotations", marks | {VOLCANO_GROUP_NAME: name})
    return template


def _pod_group(obj: Object) -> PodGroup:
    spec = obj.decode(_Spec, "spec")
    least = (t.replicas if t.min_available is None else t.min_available for t in spec.tasks)
    return PodGroup(
        obj.path, spec.min_available or sum(least), obj.get(Count, "status.succeeded", 0)
    )


INTEGRATIONS = {
    ("batch.volcano.sh", "Job"): Integration(
        "pod",
        _pod_sets,
        (
            *under("spec.tasks", "name", "replicas", "minAvailable", "template"),
            *under("spec", "minAvailable", "schedulerName"),
            *under("status", "state.phase", "succeeded", "taskStatusCount.*.phase.Succeeded"),
        ),
        finished=by_state("status.state.phase", "Completed", "Failed", "Terminated", "Aborted"),
        skipped=lambda _: True,
        as_created=_as_created,
        pod_group=_pod_group,
        priority_class="spec.priorityClassName",
        name_label="volcano.sh/job-name",
        role_label="volcano.sh/task-spec",
    )
}
