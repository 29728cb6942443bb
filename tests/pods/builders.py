"""Manifests for the tests of what a cluster does with pods before they reach a node."""

from tests.builders import manifest, node, owned_by, time
from tests.manifests.fleets import plan


def cpu_node(name, cpu=4, **labels):
    return node(name, 0, cpu=cpu, labels=labels)


def spec(cpu=1, limits=None, image="app:1", **fields):
    resources = {"requests": {"cpu": cpu} if cpu else {}, "limits": limits or {}}
    return {"containers": [{"name": "app", "image": image, "resources": resources}], **fields}


def new_pod(name, pod_spec=None, *, at=0, **metadata):
    metadata["creationTimestamp"] = time(at)
    return manifest("v1", "Pod", name, metadata=metadata, spec=pod_spec or spec())


def existing_pod(name, on, pod_spec=None, *, owner=None, **metadata):
    """It is pending if `on` is empty."""
    if owner:
        metadata["ownerReferences"] = owned_by(owner)
    pod = new_pod(name, (pod_spec or spec()) | ({"nodeName": on} if on else {}), **metadata)
    return pod | {"status": {"phase": "Running" if on else "Pending"}}


def batch(name, pods=1, pod_spec=None, *, at=0, **template_metadata):
    template = {
        "metadata": template_metadata,
        "spec": (pod_spec or spec()) | {"restartPolicy": "Never"},
    }
    body = {"parallelism": pods, "template": template}
    return manifest("batch/v1", "Job", name, metadata={"creationTimestamp": time(at)}, spec=body)


def app(kind, name, pod_spec=None, **fields):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec or spec()}
    body = {"selector": {"matchLabels": labels}, "template": template, **fields}
    return manifest("apps/v1", kind, name, spec=body)


def replica_set(deployment, revision, pod_spec, *nodes):
    """A ReplicaSet of a Deployment, with a Pod for each node."""
    name = deployment["metadata"]["name"]
    labels = {"app": name, "pod-template-hash": revision}
    body = {"template": {"metadata": {"labels": labels}, "spec": pod_spec}}
    metadata = {"ownerReferences": owned_by(deployment)}
    owner = manifest("apps/v1", "ReplicaSet", f"{name}-{revision}", metadata=metadata, spec=body)
    pods = (
        existing_pod(f"{name}-{revision}-{index}", on, pod_spec, owner=owner, labels=labels)
        for index, on in enumerate(nodes)
    )
    return [owner, *pods]


def quota(hard, name="ration", used=None, **fields):
    status = {"status": {"used": used}} if used else {}
    return manifest("v1", "ResourceQuota", name, spec={"hard": hard, **fields}, **status)


def limit_range(*items):
    return manifest("v1", "LimitRange", "bounds", spec={"limits": list(items)})


def claim_spec(storage_class, size="1Gi", mode="ReadWriteOnce", **fields):
    asked = {"accessModes": [mode], "resources": {"requests": {"storage": size}}, **fields}
    return asked | ({} if storage_class is None else {"storageClassName": storage_class})


def claim(name, storage_class="", **fields):
    return manifest("v1", "PersistentVolumeClaim", name, spec=claim_spec(storage_class, **fields))


def mounting(*claims, cpu=1, **fields):
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    return spec(cpu, volumes=volumes, **fields)


def volume(name, storage_class="", size="1Gi", on=None, mode="ReadWriteOnce", **labels):
    """`on` is the label and value of the nodes that can mount it."""
    body = {"storageClassName": storage_class, "capacity": {"storage": size}, "accessModes": [mode]}
    body["csi"] = {"driver": "disks.example.com", "volumeHandle": name}
    if on:
        term = {"matchExpressions": [{"key": on[0], "operator": "In", "values": [on[1]]}]}
        body["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return manifest("v1", "PersistentVolume", name, metadata={"labels": labels}, spec=body)


def storage_class(name, provisioner="disks.example.com", mode="WaitForFirstConsumer", **fields):
    body = {"provisioner": provisioner, "volumeBindingMode": mode, **fields}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **body)


def csi_node(name, count, keys=()):
    driver = {"name": "disks.example.com", "nodeID": name, "allocatable": {"count": count}}
    drivers = [driver | {"topologyKeys": list(keys)}]
    return manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def outcomes(document):
    """By name: the nodes of each piece of work, its unplaced pods, and the tag of its reason."""
    return {
        key.rpartition("/")[2]: (entry["nodes"], entry["unplaced"], entry.get("reason"))
        for key, entry in document["packing"].items()
    }


def packed(*objects, **options):
    return outcomes(plan(*objects, **options))
