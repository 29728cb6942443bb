"""Small fleets with DRA devices."""

from harness.random_devices import resource, selectors
from tests import builders
from tests.builders import GPU, KUEUE, manifest
from tests.manifests.fleets import edited

DRIVER = "gpu.nvidia.com"
CLASS = resource("DeviceClass", "gpu", {"selectors": selectors(f"device.driver == '{DRIVER}'")})


def model(name):
    return selectors(f"device.attributes['{DRIVER}'].model == '{name}'")


def node(name, gpus=2, *, cpu=64, model="a100", **device):
    """A Node with no device plugin, and its slice."""
    own = manifest("v1", "Node", name, status={"allocatable": {"cpu": cpu}})
    devices = [
        {"name": f"gpu-{n}", "attributes": {"model": {"string": model}, "pair": {"int": n // 2}}}
        | device
        for n in range(gpus)
    ]
    spec = {"driver": DRIVER, "pool": {"name": name}, "nodeName": name, "devices": devices}
    return [own, resource("ResourceSlice", name, spec)]


def asking(**exactly):
    return {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"} | exactly}]}


def template(name="one", devices=None, **exactly):
    spec = {"spec": {"devices": devices or asking(**exactly)}}
    return resource("ResourceClaimTemplate", name, spec)


def claim(name, **exactly):
    return resource("ResourceClaim", name, {"devices": asking(**exactly)})


def job(name, template="one", *, shared=None, **options):
    source = {"resourceClaimName": shared} if shared else {"resourceClaimTemplateName": template}
    made = builders.job(name, 0, resourceClaims=[{"name": "gpu"} | source], **options)
    return edited(made, "spec.template.spec.containers.0.resources", {})


def running(name, on, *devices, **metadata):
    """A bound Pod, and the claim that was made for it."""
    pod = builders.pod(name, on, 0, **metadata)
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "one"}]
    pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]
    results = [{"driver": DRIVER, "pool": on, "device": f"gpu-{n}"} for n in devices]
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    status = {
        "allocation": {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [here]},
        },
        "reservedFor": [{"resource": "pods", "name": name}],
    }
    return [pod, claim(f"{name}-gpu", count=len(devices)) | {"status": status}]


def configuration(mappings=({"name": GPU, "deviceClassNames": ["gpu"]},), **fields):
    resources = {"deviceClassMappings": list(mappings)}
    return {
        "apiVersion": f"config.{KUEUE}",
        "kind": "Configuration",
        "resources": resources,
    } | fields


def queues(gpus, **spec):
    return [configuration(), builders.flavor(), *builders.queue("q", gpus, **spec)]
