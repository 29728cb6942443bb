"""What Kueue's webhooks add to a job, so that none of its Pods starts before its admission."""

from collections.abc import Iterable, Mapping
from hashlib import sha256

import msgspec

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.registry import INTEGRATIONS
from apportion._manifests.kueue import names
from apportion._manifests.kueue.configuration import Configuration
from apportion._manifests.kueue.construct import has_default_class
from apportion._manifests.kueue.queueing import DEFAULT
from apportion._manifests.kueue.workloads import ELASTIC_GATE
from apportion._manifests.objects import GroupKind, Object, group_of
from apportion._manifests.patches import with_value

_LEADER = "spec.leaderWorkerTemplate.leaderTemplate"
_WORKER = "spec.leaderWorkerTemplate.workerTemplate"
_LEADER_WORKER_SET = ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")
# The kinds that cannot be suspended, with the templates that have their Pods gated instead.
SERVING: Mapping[GroupKind, tuple[str, ...]] = {
    kinds.DEPLOYMENT: ("spec.template",),
    kinds.STATEFUL_SET: ("spec.template",),
    _LEADER_WORKER_SET: (_WORKER, _LEADER),
}
_SUSPENDED = [k for k, each in INTEGRATIONS.items() if each.suspend and k != kinds.CRON_JOB]
GUARDED = (kinds.POD, *SERVING, *_SUSPENDED)
_SHAPE = (
    *("affinity", "nodeSelector", "overhead", "priority", "resourceClaims", "runtimeClassName"),
    *("tolerations", "topologySpreadConstraints"),
)


def is_enabled(kind: GroupKind, configuration: Configuration) -> bool:
    """Whether Kueue queues a kind itself, or is told that the kind's own controller does."""
    if kind in GUARDED:
        return configuration.enables(INTEGRATIONS[kind].framework, kind)
    return configuration.frameworks is not None and configuration.enables("", kind)


def suspending_parent(obj: Object) -> str:
    """The framework that has a Pod gated, or the Pods of a serving kind."""
    field = f"{SERVING[obj.group_kind][0]}.metadata" if obj.group_kind in SERVING else "metadata"
    return str((obj.at(f"{field}.annotations") or {}).get(names.SUSPENDING_PARENT, ""))


def is_part_of_another(obj: Object) -> bool:
    """Whether it is one of the StatefulSets that a LeaderWorkerSet is made of."""
    parents = ("", INTEGRATIONS[kinds.STATEFUL_SET].framework)
    return obj.group_kind == kinds.STATEFUL_SET and suspending_parent(obj) not in parents


def with_defaults(obj: Object, old: Object | None, env: Environment) -> Raw:
    """A job that has no queued ancestor, as it is to be stored."""
    kind = obj.group_kind
    if kind == kinds.POD and suspending_parent(obj):
        return _gated(obj.raw)
    labels = obj.meta.labels | _default_labels(obj, old, env)
    # An edit does not bring in what has run outside the queues so far.
    is_wanted = suspending_parent(old) if old else env.configuration.manages_unlabelled
    if not (labels.get(names.QUEUE) or is_wanted) or is_part_of_another(obj):
        return obj.raw
    raw = _with_metadata(obj.raw, labels)
    if kind == kinds.POD:
        finalizers = dict.fromkeys((*(obj.at("metadata.finalizers") or ()), names.MANAGED))
        raw = with_value(raw, "metadata.finalizers", list(finalizers))
        return _gated(_with_metadata(raw, {names.MANAGED: "true"}))
    if kind in SERVING:
        for field in filter(obj.at, SERVING[kind]):
            raw = with_value(raw, field, _serving_template(obj, field, labels))
        return raw
    raw = _with_elastic_gate(raw, obj, lacking_elastic_gate(obj, env).values())
    return _with_kinds_own(obj, with_value(raw, INTEGRATIONS[kind].suspend, True))


def with_defaults_of_a_part(obj: Object, env: Environment) -> Raw:
    """What a queued job makes. Kueue gates an elastic RayJob's cluster, and not the RayJob."""
    fields = lacking_elastic_gate(obj, env).values()
    started = (
        f for f in fields if names.FIRST_SLICE in (obj.at(f"{f}.metadata.annotations") or ())
    )
    return _with_elastic_gate(obj.raw, obj, started)


def lacking_elastic_gate(obj: Object, env: Environment) -> dict[str, str]:
    """The field of each template of an elastic job that would not gate its Pods, by pod set."""
    kind = INTEGRATIONS[obj.group_kind]
    if not (kind.suspend and names.is_elastic(obj) and ELASTIC_GATE in env.configuration.gates):
        return {}
    return {
        each.name: each.field
        for each in kind.pod_sets(obj, "spec", env)
        if obj.at(each.field) and {"name": names.ELASTIC} not in _gates_of(obj, each.field)
    }


def _with_elastic_gate(raw: Raw, obj: Object, templates: Iterable[str]) -> Raw:
    for field in templates:
        gates = [*_gates_of(obj, field), {"name": names.ELASTIC}]
        raw = with_value(raw, f"{field}.spec.schedulingGates", gates)
    return raw


def _gates_of(obj: Object, template: str) -> list[Raw]:
    return obj.at(f"{template}.spec.schedulingGates") or []


def role_hash(spec: Raw) -> str:
    """Kueue's name for the pod set of a Pod, whose spec is as the API server spells it.

    It must be the same, or a group could not have Pods from both sides of a cutover.
    """
    shape = {name: spec.get(name) for name in _SHAPE}
    for name in ("containers", "initContainers"):
        shape[name] = [
            {"ports": each.get("ports"), "resources": {"requests": _requests(each)}}
            for each in spec.get(name) or ()
        ] or None
    if "resources" in spec:
        shape["resources"] = _requests(spec)
    return sha256(msgspec.json.encode({"spec": dict(sorted(shape.items()))})).hexdigest()[:8]


def _requests(holder: Raw) -> object:
    return (holder.get("resources") or {}).get("requests")


def _default_labels(obj: Object, old: Object | None, env: Environment) -> dict[str, str]:
    missing = [n for n in (names.QUEUE, names.PRIORITY_CLASS) if not obj.meta.labels.get(n)]
    owners = (each for each in obj.meta.owner_references if each.controller)
    if any(is_enabled((group_of(o.api_version), o.kind), env.configuration) for o in owners):
        # Only a Pod is queued by itself under a job that is not.
        missing = [name for name in missing if name == names.QUEUE and obj.group_kind == kinds.POD]
    exists = {
        names.QUEUE: env.has_local_queue(obj.namespace, DEFAULT),
        names.PRIORITY_CLASS: has_default_class(env),
    }
    kept = (name for name in missing if not old or old.meta.labels.get(name))
    return {name: DEFAULT for name in kept if exists[name]}


def _gated(pod: Raw) -> Raw:
    metadata, gates = pod["metadata"], pod["spec"].get("schedulingGates") or []
    own = ({"name": name} for name in (names.ADMISSION_GATE, names.TOPOLOGY_GATE))
    annotations, labels = metadata.get("annotations") or {}, {}
    if index_label := annotations.get(names.POD_INDEX_LABEL):
        labels[names.POD_INDEX] = (metadata.get("labels") or {}).get(index_label, "")
    pod = with_value(pod, "spec.schedulingGates", gates + [g for g in own if g not in gates])
    return _with_metadata(pod, labels, {names.ROLE_HASH: role_hash(pod["spec"])} | annotations)


def _serving_template(obj: Object, field: str, own: Mapping[str, str]) -> Raw:
    template, kind = obj.at(field), obj.group_kind
    annotations = {names.SUSPENDING_PARENT: INTEGRATIONS[kind].framework}
    labels = {name: own[name] for name in (names.QUEUE, names.PRIORITY_CLASS) if own.get(name)}
    if kind == kinds.STATEFUL_SET:
        labels = {}  # its Pods get them one by one, so that a change of queue restarts none
    elif kind == kinds.DEPLOYMENT:
        labels[names.MANAGED] = "true"
    else:
        annotations[names.SERVING] = "true"
        if field == _WORKER and obj.at(_LEADER) and not _is_in_pod_set_group(template):
            annotations[names.POD_INDEX_OFFSET] = "1"
    return _with_metadata(template, labels, annotations)


def _with_kinds_own(obj: Object, raw: Raw) -> Raw:
    if obj.kind == "MPIJob" and obj.at("spec.runLauncherAsWorker"):
        launcher, worker = (f"spec.mpiReplicaSpecs.{r}.template" for r in ("Launcher", "Worker"))
        if obj.at(launcher) and obj.at(worker) and not _is_in_pod_set_group(obj.at(launcher)):
            offset = {names.POD_INDEX_OFFSET: "1"}
            return with_value(raw, worker, _with_metadata(obj.at(worker), {}, offset))
    if obj.kind == "TrainJob":  # Kueue starts one only through a patch of its own
        patches = obj.at("spec.runtimePatches") or []
        if all(each.get("manager") != names.RUNTIME_PATCH_MANAGER for each in patches):
            empty: Raw = {"trainingRuntimeSpec": {"template": {"spec": {}}}}
            own = {"manager": names.RUNTIME_PATCH_MANAGER} | empty
            return with_value(raw, "spec.runtimePatches", [*patches, own])
    return raw


def _is_in_pod_set_group(template: Raw) -> bool:
    return names.POD_SET_GROUP in ((template.get("metadata") or {}).get("annotations") or ())


def _with_metadata(
    raw: Raw, labels: Mapping[str, str], annotations: Mapping[str, str] | None = None
) -> Raw:
    metadata = dict(raw.get("metadata") or {})
    for part, added in ("labels", labels), ("annotations", annotations):
        if added:
            metadata[part] = {**(metadata.get(part) or {}), **added}
    return raw | {"metadata": metadata}
