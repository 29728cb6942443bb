"""What admission adds to a job's pod templates, and how that is taken out again."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from apportion._files.schema import Raw
from apportion._manifests.kueue import names
from apportion._manifests.objects import KUEUE, Object

_LOCAL_QUEUE, _CLUSTER_QUEUE = f"{KUEUE}/local-queue-name", f"{KUEUE}/cluster-queue-name"
_KUEUES_LABELS = (names.POD_SET, _LOCAL_QUEUE, _CLUSTER_QUEUE)
# The API server adds these, and a Job must keep them whatever its Workload remembers.
_SERVERS_LABELS = [
    f"{prefix}{name}"
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("job-name", "controller-uid")
]
_LABEL_VALUE = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")
# The fields of a template that may change while its job is suspended.
_MUTABLE = {
    "metadata": ("labels", "annotations"),
    "spec": ("nodeSelector", "tolerations", "schedulingGates"),
}
_TOPOLOGY_GATE = {"name": names.TOPOLOGY_GATE}
_ELASTIC_GATE = {"name": names.ELASTIC}
_TOPOLOGY_MODES = ("required", "preferred", "unconstrained")


class PodSetInfoConflict(Exception):
    """What admission adds to the Pods contradicts itself or the job."""


class PodSetInfo(Struct, frozen=True):
    count: int | None  # set if the pod set may be admitted in part
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    updates: list[tuple[str, Raw]]  # from each flavor and admission check, by its name
    has_topology: bool  # its Pods are gated until each has been given a domain

    def merge_into(self, template: Raw) -> Raw:
        fields = _mutable_fields(template)
        fields["labels"] |= self.labels
        fields["annotations"] |= self.annotations
        for source, update in self.updates:
            _merge(fields, update, source)
        if self.has_topology and _TOPOLOGY_GATE not in fields["schedulingGates"]:
            fields["schedulingGates"].append(_TOPOLOGY_GATE)
        if names.FIRST_SLICE in self.annotations and _ELASTIC_GATE not in fields["schedulingGates"]:
            fields["schedulingGates"].append(_ELASTIC_GATE)
        return _with_fields(template, fields)


def pod_set_infos(workload: Object, flavors: Iterable[Object]) -> list[PodSetInfo]:
    """One for each pod set of an admitted Workload, in order. `flavors` are its admission's."""
    spec, status = workload.raw["spec"], workload.raw["status"]
    admission, by_name = status["admission"], {each.name: each for each in flavors}
    assignments = {each["name"]: each for each in admission["podSetAssignments"]}
    queues = {_LOCAL_QUEUE: spec.get("queueName", ""), _CLUSTER_QUEUE: admission["clusterQueue"]}
    infos = []
    for pod_set in spec["podSets"]:
        name, updates = pod_set["name"], []
        assignment = assignments[name]
        for flavor in (by_name[each] for each in sorted({*assignment.get("flavors", {}).values()})):
            given = flavor.raw.get("spec", {})
            updates.append((flavor.subject, given | {"nodeSelector": given.get("nodeLabels")}))
        for check in status.get("admissionChecks", ()):
            own = (each for each in check.get("podSetUpdates", ()) if each["name"] == name)
            updates += [(f"admission check {check['name']}", each) for each in own]
        labels = {names.POD_SET: name, **queues}
        labels = {label: text for label, text in labels.items() if _LABEL_VALUE.fullmatch(text)}
        count = assignment.get("count") if "minCount" in pod_set else None
        annotations, has_topology = (
            {names.WORKLOAD: workload.name},
            "topologyAssignment" in assignment,
        )
        if has_topology and pod_set.get("topologyRequest", {}).keys().isdisjoint(_TOPOLOGY_MODES):
            annotations[names.UNCONSTRAINED_TOPOLOGY] = "true"
        if first := workload.meta.annotations.get(names.FIRST_SLICE):
            annotations[names.FIRST_SLICE] = first
        infos.append(PodSetInfo(count, labels, annotations, updates, has_topology))
    return infos


def restore_template(current: Raw, original: Raw | None) -> Raw:
    """A template as it was before its job started, as far as its Workload remembers."""
    fields, now = (
        _mutable_fields(current if original is None else original),
        _mutable_fields(current),
    )
    labels = {name: text for name, text in fields["labels"].items() if name not in _KUEUES_LABELS}
    fields["labels"] = labels | {n: t for n, t in now["labels"].items() if n in _SERVERS_LABELS}
    fields["annotations"].pop(names.WORKLOAD, None)
    fields["annotations"].pop(names.FIRST_SLICE, None)
    fields["schedulingGates"] = [g for g in fields["schedulingGates"] if g != _TOPOLOGY_GATE]
    return _with_fields(current, fields)


def _mutable_fields(template: Raw) -> Raw:
    metadata, spec = template.get("metadata") or {}, template.get("spec") or {}
    return {
        "labels": dict(metadata.get("labels") or {}),
        "annotations": dict(metadata.get("annotations") or {}),
        "nodeSelector": dict(spec.get("nodeSelector") or {}),
        "tolerations": list(spec.get("tolerations") or ()),
        "schedulingGates": list(spec.get("schedulingGates") or ()),
    }


def _with_fields(template: Raw, fields: Raw) -> Raw:
    return {
        part: {name: v for name, v in (template.get(part) or {}).items() if name not in mutable}
        | {name: fields[name] for name in mutable if fields[name]}
        for part, mutable in _MUTABLE.items()
    }


def _merge(fields: Raw, update: Raw, source: str) -> None:
    for field in ("labels", "annotations", "nodeSelector"):
        for name, text in (update.get(field) or {}).items():
            if (given := fields[field].setdefault(name, text)) != text:
                raise PodSetInfoConflict(
                    f"{source} sets {name}={text} in {field}, which has {given}"
                )
    for toleration in update.get("tolerations") or ():
        if _meaning(toleration) not in map(_meaning, fields["tolerations"]):
            fields["tolerations"].append(toleration)


def _meaning(toleration: Raw) -> Raw:
    return {"operator": "Equal"} | {name: text for name, text in toleration.items() if text != ""}
