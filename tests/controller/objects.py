"""Manifests that a real API server accepts."""

from tests import builders
from tests.builders import BY_ROOM, GPU, KUEUE, manifest

OURS = {"schedulerName": "apportion"}
PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def queue(gpus, name="team", **spec):
    return [builders.flavor(), *builders.queue(name, gpus, **spec)]


def job(name, gpus=1, *, queue="team", priority_class="", **options):
    made = builders.job(name, gpus, queue=queue, **(OURS | options))
    if priority_class:
        made["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = priority_class
    return made


def urgent():
    return manifest(KUEUE, "WorkloadPriorityClass", "urgent", value=100)


def workload(name, gpus=1, *, queue="team", **options):
    return builders.workload(name, gpus, queue=queue, **options)


def pod(name, gpus=1, *, metadata=None, **spec):
    return manifest(
        "v1", "Pod", name, metadata=metadata, spec=builders.pod_spec(gpus, **OURS | spec)
    )


def member(name, gpus):
    return builders.cluster(name, builders.node("only", gpus))[0]


def binding(name, replicas, placement=BY_ROOM, **spec):
    resource = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "name": name}
    spec = {
        "resource": resource,
        "replicas": replicas,
        "replicaRequirements": {"resourceRequest": {GPU: "1"}},
        "placement": placement,
        **spec,
    }
    return manifest("work.karmada.io/v1alpha2", "ResourceBinding", name, spec=spec)


def clusters_of(obj):
    return {each["name"]: each.get("replicas") for each in obj["spec"].get("clusters", ())}


def kueue_config(text):
    head = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
    data = {"controller_manager_config.yaml": head + text}
    return manifest("v1", "ConfigMap", "kueue-manager-config", data=data)
