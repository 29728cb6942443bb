"""What an adapter says about a job kind, and the forms of spec that several kinds share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from apportion._files.schema import Count, Schema
from apportion._manifests.annotations import annotations_of
from apportion._manifests.environment import Environment
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._manifests.values import Condition

Unit = Literal["job", "pod", "group"]  # what one Workload stands for
MAIN = "main"


class Role(Struct, frozen=True, gc=False):
    """Alike pods of a job."""

    name: str
    count: int
    template: Any  # raw
    field: str  # where the template was found
    min_count: int | None = None
    done: int = 0  # how many of `count` will not be needed again


# Given a job and the path of its spec, which is not `spec` inside an AppWrapper.
ReadRoles = Callable[[Object, str, Environment], Sequence[Role]]


class Adapter(Struct, frozen=True):
    """A job kind. Fields are paths from the top of the object."""

    framework: str  # its name in the Configuration's `integrations`
    roles: ReadRoles
    ended: Callable[[Object], bool] | None = None
    suspend: str = ""
    deadline: str = ""
    priority_class: str = ""
    unit: Unit = "job"
    groups: str = ""  # the number of groups, if that is the unit
    elastic: bool = False
    name_label: str = ""  # holds the job's name on its pods
    role_label: str = ""  # holds the name of each pod's role


class _Status(Schema, frozen=True):
    conditions: tuple[Condition, ...] = ()


def has_condition(*types: str) -> Callable[[Object], bool]:
    def ended(obj: Object) -> bool:
        conditions = obj.decode(_Status, "status").conditions
        return any(each.type in types and each.status == "True" for each in conditions)

    return ended


def has_state(field: str, *states: str) -> Callable[[Object], bool]:
    return lambda obj: obj.get(str, field, "") in states


class Replicas(Schema, frozen=True):
    replicas: Count = 1
    template: Any = None


def replicas(obj: Object, field: str, _: Environment) -> Sequence[Role]:
    spec = obj.decode(Replicas, field)
    return (Role(MAIN, spec.replicas, spec.template, f"{field}.template"),)


def single_pod(obj: Object, field: str, _: Environment) -> Sequence[Role]:
    whole = field.removesuffix("spec").rstrip(".")
    return (Role(MAIN, 1, obj.at(whole), whole),)


def replica_specs(name: str, *order: str) -> ReadRoles:
    """Kubeflow's mapping from a type of replica to its count and template."""

    def roles(obj: Object, field: str, _: Environment) -> Sequence[Role]:
        specs = obj.decode(dict[str, Replicas], f"{field}.{name}")
        ranks = {kind.lower(): rank for rank, kind in enumerate(order)}
        return [
            Role(kind.lower(), spec.replicas, spec.template, f"{field}.{name}.{kind}.template")
            for kind, spec in sorted(
                specs.items(), key=lambda item: (ranks.get(item[0].lower(), len(ranks)), item[0])
            )
        ]

    return roles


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


class _BatchStatus(Schema, frozen=True):
    succeeded: Count = 0
    uncounted_terminated_pods: _Uncounted = _Uncounted()
    failed_indexes: str = ""


def batch_job(obj: Object, field: str, _: Environment) -> Sequence[Role]:
    spec = obj.decode(BatchSpec, field)
    count, least, done = spec.pods, None, 0
    if names.MIN_PARALLELISM in obj.meta.annotations:
        least = min(annotations_of(obj).number(names.MIN_PARALLELISM, least=1) or 1, count)
    if field == "spec" and obj.raw.get("status"):
        status = obj.decode(_BatchStatus, "status")
        completions = count if spec.completions is None else spec.completions
        succeeded = status.succeeded + len(status.uncounted_terminated_pods.succeeded)
        left = completions - succeeded - sum(_run_lengths(status.failed_indexes))
        done = count - min(max(left, 0), count)
    return (Role(MAIN, count, spec.template, f"{field}.template", least, done),)


def cron_job(obj: Object, field: str, env: Environment) -> Sequence[Role]:
    return batch_job(obj, f"{field}.jobTemplate.spec", env)


def _run_lengths(indexes: str) -> Iterator[int]:
    """Of a list such as `1,3-5`."""
    for run in indexes.split(","):
        ends = [int(end) for end in run.split("-") if end.isdecimal() and len(end) < 11]
        yield max(ends) - min(ends) + 1 if ends else 0
