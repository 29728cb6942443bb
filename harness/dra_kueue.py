"""Comparing the quota that a plan charges for devices with what a real Kueue charges.

Each Workload has quota enough, so it waits only if Kueue cannot count its devices.
"""

import random

from apportion._api.inputs import Edits, as_sources, read_fleet
from apportion._api.plans import make_plan
from apportion._engine import Options
from apportion._manifests.writing import write_manifests
from apportion._model.quantities import parse_quantity
from harness.control_plane import wait_until
from harness.dra_scheduler import collection
from harness.kueue import NAMESPACE, Kueue
from harness.random_devices import API, EXTENDED, GPU, RandomDevices, selectors

_KUEUE = "kueue.x-k8s.io/v1beta2"
_KINDS = (
    "deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates,"
    "clusterqueues,localqueues,resourceflavors"
)
_ANY_GPU = selectors(f"device.driver == '{GPU}'")[0]
_SLICES = {"counter": {"name": "slices", "driver": GPU, "deviceSelector": _ANY_GPU}}
# The class `link` has none.
_MAPPINGS = [
    {"name": "gpus", "deviceClassNames": ["gpu"]},
    {"name": "gpu-slices", "deviceClassNames": ["mig"], "sources": [_SLICES]},
    {"name": "example.com/nic", "deviceClassNames": ["nic"]},
]
_RESOURCES = ["cpu", "memory", EXTENDED, *(each["name"] for each in _MAPPINGS)]


def _object(kind, name, spec, **metadata):
    return {
        "apiVersion": _KUEUE,
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def prepare(plane):
    kueue = Kueue(plane, {"resources": {"deviceClassMappings": _MAPPINGS}})
    kueue.install()
    kueue.start()
    quotas = [{"name": name, "nominalQuota": "1P"} for name in _RESOURCES]
    group = {"coveredResources": _RESOURCES, "flavors": [{"name": "any", "resources": quotas}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [group]}
    plane.create(_object("ResourceFlavor", "any", {}), _object("ClusterQueue", "all", spec))


def compare(plane, seed):
    """The dump, and by Workload what Kueue charges for each resource, or None."""
    namespace, chance = f"seed-{seed}", random.Random(seed)
    cluster = RandomDevices(seed, namespace, consumable=False)
    queue = _object("LocalQueue", "all", {"clusterQueue": "all"}, namespace=namespace)
    plane.add(namespace, [*cluster.objects, queue])
    config_map = f"/api/v1/namespaces/{NAMESPACE}/configmaps/kueue-manager-config"
    dump = [*plane.dump(namespace, _KINDS), plane.request("GET", config_map)]
    workloads = []
    for pod in cluster.later:
        pods = {"name": "main", "count": chance.randint(1, 3), "template": {"spec": pod["spec"]}}
        spec = {"queueName": "all", "podSets": [pods]}
        workloads.append(_object("Workload", pod["metadata"]["name"], spec, namespace=namespace))
        plane.request("POST", path := collection(workloads[-1]), workloads[-1])

    def decided():
        found = plane.request("GET", path)["items"]
        return all(map(_is_decided, found)) and found

    real = _charges(wait_until(decided, "Kueue to decide", seconds=60))
    for each in (path, f"/apis/{API}/resourceslices"):
        plane.request("DELETE", each)
    return [*dump, *workloads], real


def planned(dump):
    """In the form that `compare` gives. None if the plan leaves any Workload undecided."""
    plan = make_plan(read_fleet(as_sources(dump), (), Edits((), ())), Options())
    written = write_manifests(plan.fleet, plan.outcome)
    workloads = [each for each in written if each["kind"] == "Workload"]
    return None if plan.outcome.undecided else _charges(workloads)


def verdict(dump, real):
    ours = planned(dump)
    return "undecided" if ours is None else "agrees" if ours == real else "differs"


def _is_decided(workload):
    status = workload.get("status", {})
    reasons = {each["reason"] for each in status.get("conditions", ())}
    return "admission" in status or "Inadmissible" in reasons


def _charges(workloads):
    found = {}
    for each in workloads:
        admission = each["status"].get("admission")
        usage = admission["podSetAssignments"][0]["resourceUsage"] if admission else {}
        exact = {name: str(parse_quantity(amount)) for name, amount in usage.items()}
        found[each["metadata"]["name"]] = exact or None
    return found
