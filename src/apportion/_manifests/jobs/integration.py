"""The interface of a job kind: read its pod sets, start it, stop it, see it ready or finished.

Nothing here does I/O. Most kinds are data: an `Integration` with the paths of a few fields.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.pod_set_info import PodSetInfo, restore_template
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._manifests.patches import Patch, merge_patch, with_value
from apportion._manifests.values import Condition, true_condition
from apportion._model.errors import InputWarning
from apportion._model.frozen import EMPTY
from apportion._model.pods import PodGroup

Unit = Literal["job", "pod", "group"]  # what one Workload stands for
MAIN = "main"


class PodSetSpec(Struct, frozen=True, gc=False):
    """A pod set as its job states it."""

    name: str
    count: int
    template: Any  # raw
    field: str  # where the template was found
    min_count: int | None = None
    done: int = 0  # how many of `count` will not be needed again
    charged: int | None = None  # how many Kueue counts, if it differs from the kind's own operator
    # The fields of its `topologyRequest` that name the labels from which a Pod's rank is read.
    ranks: Mapping[str, object] = EMPTY


class Finished(NamedTuple):
    reason: Literal["Succeeded", "Failed"]
    message: str


# Given a job and the path of its spec, which is not `spec` inside an AppWrapper.
ReadPodSets = Callable[[Object, str, Environment], Sequence[PodSetSpec]]
ReadFinished = Callable[[Object], Finished | None]


def _never(_: Object) -> Any:
    return None


def _none(*_: object) -> tuple[()]:
    return ()


class Integration(Struct, frozen=True):
    """A job kind. The strings are paths from the top of the object, or names of labels."""

    framework: str  # its name in the Configuration's `integrations`
    pod_sets: ReadPodSets
    # What the functions read, so that a snapshot keeps it. A path that ends in `template` or
    # `Template` is a pod template. `*` stands for any key, and `~` for a dot within one.
    fields: tuple[str, ...]
    finished: ReadFinished = _never
    # Whether all its Pods are ready or have succeeded. With this, the controller suspends the kind.
    ready: Callable[[Object], bool] = _never
    active: Callable[[Object], bool] = _never  # whether its status still shows Pods
    ending: Callable[[Object], object] = _never  # whether it wants no more Pods, though unfinished
    sequential: Callable[[Object], bool] = _never  # whether its missing Pods may not all be made
    staged: Callable[[Object], object] = _never  # whether some Pods are made only once others run
    skipped: Callable[[Object], object] = _never  # whether Kueue leaves it alone, queue or not
    on_hold: Callable[[Object], object] = _never  # whether Kueue takes its Workload off the queue
    # Each field for which Kueue's webhook refuses a job of this kind, with the cause.
    refusals: Callable[[Object], Iterable[tuple[str, str]]] = _none
    # The jobs that its operator makes, if any of them names a queue of its own.
    queued_children: Callable[[Object], Iterable[Raw]] = _none
    # What makes its pod sets a guess, unless a Workload has recorded them.
    unknowns: Callable[[Object, Environment], Iterable[InputWarning]] = _none
    # A raw template, with what the kind's controller adds to each pod that decides its node.
    as_created: Callable[[Object, Raw, Environment], Raw] | None = None
    pod_group: Callable[[Object], PodGroup] | None = None  # the one that its controller makes
    # A Workload's raw pod set, with what Kueue adds or leaves out for this kind.
    workload_pod_set: Callable[[Raw], Raw] = dict
    manager: str = ""  # the `managed_by` of the controller that makes its Pods in this cluster
    managed_by: str = "spec.managedBy"
    suspend: str = ""
    deadline: str = ""
    priority_class: str = ""
    unit: Unit = "job"
    groups: str = ""  # the number of groups, if that is the unit
    allows_partial: bool = False
    name_label: str = ""  # holds the job's name on its pods
    role_label: str = ""  # holds the name of each pod's pod set

    @property
    def ends(self) -> bool:
        """Whether the kind runs to an end, unlike a Deployment."""
        return self.finished is not _never or self.ending is not _never

    @property
    def has_children(self) -> bool:
        return self.queued_children is not _none

    @property
    def can_be_held(self) -> bool:
        return self.on_hold is not _never

    @property
    def is_live(self) -> bool:
        """Whether the controller starts and stops the kind by its `suspend` field."""
        return self.ready is not _never

    def is_suspended(self, obj: Object) -> bool:
        return bool(self.suspend) and obj.get(bool, self.suspend, False)

    def is_run_elsewhere(self, obj: Object) -> bool:
        return bool(self.manager) and obj.at(self.managed_by) not in (None, self.manager)

    def is_outdated(self, pod_set: Raw) -> bool:
        """Whether an earlier release wrote this pod set of a Workload, in a form unlike Kueue's."""
        return False

    def start(self, obj: Object, specs: Sequence[PodSetSpec], infos: Sequence[PodSetInfo]) -> Patch:
        """The next patch that runs a suspended job as admitted. Raises PodSetInfoConflict."""
        raw = with_value(obj.raw, self.suspend, False)
        for spec, info in zip(specs, infos, strict=True):
            raw = with_value(raw, spec.field, info.merge_into(obj.at(spec.field) or spec.template))
            if info.count is not None:
                raw = self._resized(obj, raw, info.count)
        return self._patch(obj, raw)

    def stop(
        self, obj: Object, specs: Sequence[PodSetSpec], workload: Object | None
    ) -> Patch | None:
        """The next patch that suspends a job and takes out what `start` put in. None when done."""
        is_suspended, raw = self.is_suspended(obj), with_value(obj.raw, self.suspend, True)
        was_started = not is_suspended and workload and workload.at("status.admission")
        if was_started or self.has_pod_set_info(obj, specs):
            return self._patch(obj, self._restored(obj, raw, specs, workload))
        return None if is_suspended else self._patch(obj, raw)

    def has_pod_set_info(self, obj: Object, specs: Sequence[PodSetSpec]) -> bool:
        """Whether a job still has what it was given when it was started."""
        given = (obj.at(f"{spec.field}.metadata.annotations") or () for spec in specs)
        return names.STOPPING in obj.meta.annotations or any(names.WORKLOAD in a for a in given)

    def _restored(
        self, obj: Object, raw: Raw, specs: Sequence[PodSetSpec], workload: Object | None
    ) -> Raw:
        """The job without what `start` put in."""
        originals = workload.at("spec.podSets") if workload else ()
        if len(originals) != len(specs):
            originals = [{}] * len(specs)
        for spec, original in zip(specs, originals, strict=True):
            if current := obj.at(spec.field):
                restored = restore_template(current, original.get("template"))
                raw = with_value(raw, spec.field, restored)
            if "minCount" in original:
                raw = self._resized(obj, raw, original["count"])
        return raw

    def _resized(self, obj: Object, raw: Raw, count: int) -> Raw:
        """The job with this many pods. Only a kind that reads a `min_count` is asked."""
        return raw

    def _patch(self, obj: Object, raw: Raw) -> Patch:
        changes = merge_patch(obj.raw, raw)
        if names.STOPPING in obj.meta.annotations:
            changes["metadata"] = {"annotations": {names.STOPPING: None}}
        return Patch(changes)


def always(_: Object) -> bool:
    return True


def has_condition(kind: str) -> Callable[[Object], bool]:
    return lambda obj: true_condition(obj.decode(_Status, "status").conditions, kind) is not None


def under(parent: str, *paths: str) -> tuple[str, ...]:
    return tuple(f"{parent}.{path}" for path in paths)


def as_child(parent: Object, raw: Raw, name: str) -> Raw:
    """An object as the operator of `parent` would create it."""
    owner = {"apiVersion": parent.api_version, "kind": parent.kind, "name": parent.name}
    owner |= {"uid": parent.meta.uid}
    metadata = (raw.get("metadata") or {}) | {"name": name, "namespace": parent.namespace}
    metadata["ownerReferences"] = [owner | {"controller": True}]
    metadata["creationTimestamp"] = parent.meta.creation_timestamp
    return raw | {"metadata": metadata}


class _Status(Schema, frozen=True):
    conditions: tuple[Condition, ...] = ()


def by_condition(succeeded: str, failed: str) -> ReadFinished:
    def finished(obj: Object) -> Finished | None:
        for index, each in enumerate(obj.decode(_Status, "status").conditions):
            if each.type in (succeeded, failed) and each.status == "True":
                message = obj.at(f"status.conditions[{index}].message")
                reason: Any = "Succeeded" if each.type == succeeded else "Failed"
                return Finished(reason, str(message or f"The {obj.kind} is {each.type}"))
        return None

    return finished


def by_state(field: str, succeeded: str, *failed: str) -> ReadFinished:
    def finished(obj: Object) -> Finished | None:
        if (state := obj.get(str, field, "")) != succeeded and state not in failed:
            return None
        return Finished("Failed" if state in failed else "Succeeded", f"The {obj.kind} is {state}")

    return finished


class Replicas(Schema, frozen=True):
    replicas: Count = 1
    template: Any = None


def replicas(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    """The pod set of a kind with `replicas` and a `template`."""
    spec = obj.decode(Replicas, field)
    return (PodSetSpec(MAIN, spec.replicas, spec.template, f"{field}.template"),)
