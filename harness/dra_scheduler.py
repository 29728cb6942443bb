"""Comparing a plan for Pods with resource claims with what a real kube-scheduler then does.

The scheduler first places some Pods, so that the dump has real allocations. The later Pods are
made with a scheduling gate, which the dump leaves out, and let through one by one in the plan's
order. The DRA features that Kubernetes 1.36 has on by default are turned on, but for
consumable capacity, under which kube-scheduler 1.34.3 panics on a request for all devices.
"""

import json
import random
import re

import apportion
from harness.control_plane import ControlPlane, wait_until
from harness.random_devices import API, CLASSES, RandomDevices

_GATES = "DRADeviceTaints DRAExtendedResource DRAPartitionableDevices"
KINDS = "nodes,pods,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"
_SCHEDULER = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    # Subrequests are scored only since 1.35.
    "profiles": [{"plugins": {"score": {"disabled": [{"name": "DynamicResources"}]}}}],
}
_AT_ONCE = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
_TIE_ORDERS = 60


class DevicePlane(ControlPlane):
    """With the controller that makes claims from templates, and no other."""

    def __enter__(self):
        super().__enter__()
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=resourceclaim-controller",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        )
        self.create(*CLASSES)
        return self

    def _start(self, name, *args):
        if name != "etcd":
            args += tuple(f"--feature-gates={gate}=true" for gate in _GATES.split())
        if name == "kube-apiserver":  # the scheduler then watches DeviceTaintRules
            args += ("--runtime-config=resource.k8s.io/v1alpha3=true",)
        return super()._start(name, *args)

    def add(self, namespace, objects):
        """Create the objects, in a new namespace that allows admin access."""
        labels = {"resource.kubernetes.io/admin-access": "true"}
        self.request(
            "POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}}
        )
        for obj in objects:
            self.request("POST", collection(obj), obj)

    def dump(self, namespace, kinds=KINDS):
        return json.loads(self.kubectl("get", kinds, "-n", namespace, "-o", "json"))["items"]


def collection(obj):
    root = "/api/v1" if obj["apiVersion"] == "v1" else f"/apis/{obj['apiVersion']}"
    space = obj["metadata"].get("namespace")
    plural = obj["kind"].lower() + ("es" if obj["kind"].endswith("s") else "s")
    return f"{root}/namespaces/{space}/{plural}" if space else f"{root}/{plural}"


def compare(plane, seed):
    """The dump, and by Pod its node and its devices, or None. The plane must run no scheduler."""
    namespace = f"seed-{seed}"
    cluster, pods = (
        RandomDevices(seed, namespace, consumable=False),
        f"/api/v1/namespaces/{namespace}/pods",
    )
    gate = {"schedulingGates": [{"name": "example.com/wait"}]}
    gated = [pod | {"spec": pod["spec"] | gate} for pod in (*cluster.earlier, *cluster.later)]
    plane.add(namespace, [*cluster.nodes, *cluster.objects, *gated])
    wait_until(lambda: all(map(_has_claims, plane.request("GET", pods)["items"])), "claims")
    plane.start_scheduler(percentageOfNodesToScore=100, profiles=_SCHEDULER["profiles"])
    try:
        for pod in cluster.earlier:
            if not _schedule(plane, path := f"{pods}/{pod['metadata']['name']}"):
                plane.request("DELETE", path, _AT_ONCE)
        dump = [_as_planned(obj) for obj in plane.dump(namespace)]
        names = [pod["metadata"]["name"] for pod in cluster.later]
        nodes = {name: _schedule(plane, f"{pods}/{name}") for name in names}
    finally:
        plane.stop("kube-scheduler")
    claims = plane.request(
        "GET", claim_path := f"/apis/{API}/namespaces/{namespace}/resourceclaims"
    )
    real = {name: node and [node, _devices(claims["items"], name)] for name, node in nodes.items()}
    for path in (pods, claim_path, f"/apis/{API}/resourceslices", "/api/v1/nodes"):
        plane.request("DELETE", path, _AT_ONCE)
    wait_until(lambda: not plane.request("GET", claim_path)["items"], "the claims to go")
    return [*dump, _SCHEDULER], real


def planned(dump):
    """In the form that `compare` gives. None if the plan leaves any Pod undecided."""
    plan, found = apportion.plan(dump).to_dict(), {}
    for key, entry in plan["packing"].items():
        if entry["nodes"] or entry["unplaced"]:
            devices = sorted(name for pod in entry.get("pods", ()) for name in pod["claimed"])
            found[key.rpartition("/")[2]] = [*entry["nodes"], devices] if entry["nodes"] else None
    return None if plan.get("undecided") else found


def verdict(dump, real):
    """`agrees` on every node and device, or would if ties between nodes went another way."""
    if (ours := planned(dump)) is None or ours == real:
        return "agrees" if ours else "undecided"
    text = json.dumps([dump, real])
    names = [obj["metadata"]["name"] for obj in dump if obj["kind"] == "Node"]
    for seed in range(_TIE_ORDERS):
        new = dict(zip(names, random.Random(seed).sample(names, len(names)), strict=True))
        renamed, expected = json.loads(re.sub(r"node-\d", lambda m, new=new: new[m[0]], text))
        if planned(renamed) == expected:
            return "tie"
    return "differs"


def _has_claims(pod):
    own = [
        each for each in pod["spec"].get("resourceClaims", ()) if "resourceClaimName" not in each
    ]
    return len(own) == len(pod["status"].get("resourceClaimStatuses", ()))


def _schedule(plane, path):
    """Lift a Pod's gate, and return the node that it gets."""
    plane.request("PATCH", path, {"spec": {"schedulingGates": None}})

    def tried():
        pod = plane.request("GET", path)
        reasons = {each.get("reason") for each in pod["status"].get("conditions", ())}
        return ("nodeName" in pod["spec"] or reasons & {"Unschedulable", "SchedulerError"}) and pod

    return wait_until(tried, f"kube-scheduler to try {path}", seconds=60)["spec"].get("nodeName")


def _as_planned(obj):
    if obj["kind"] == "Pod" and obj["spec"].pop("schedulingGates", None):
        del obj["status"]["conditions"]
    return obj


def _devices(claims, pod):
    return sorted(
        f"{each['driver']}/{each['pool']}/{each['device']}"
        for claim in claims
        if any(user["name"] == pod for user in claim["status"].get("reservedFor", ()))
        for each in claim["status"]["allocation"]["devices"]["results"]
        if not each.get("adminAccess")
    )
