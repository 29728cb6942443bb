"""A control plane set up as `deploy/` says, and the people and kubelets around it."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness.control_plane import ControlPlane, RequestFailed, wait_until
from harness.machine import ROOT

NAMESPACE = "apportion-system"
_KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces"
_HERE = "/namespaces/default"
# In the order of wiping: owners first, so that nothing is made again.
COLLECTIONS = {
    "Job": f"/apis/batch/v1{_HERE}/jobs",
    "Deployment": f"/apis/apps/v1{_HERE}/deployments",
    "DaemonSet": f"/apis/apps/v1{_HERE}/daemonsets",
    "ReplicaSet": f"/apis/apps/v1{_HERE}/replicasets",
    "StatefulSet": f"/apis/apps/v1{_HERE}/statefulsets",
    "Pod": f"/api/v1{_HERE}/pods",
    "Workload": f"{_KUEUE}{_HERE}/workloads",
    "LocalQueue": f"{_KUEUE}{_HERE}/localqueues",
    "ClusterQueue": f"{_KUEUE}/clusterqueues",
    "Cohort": f"{_KUEUE}/cohorts",
    "ResourceFlavor": f"{_KUEUE}/resourceflavors",
    "Topology": f"{_KUEUE}/topologies",
    "AdmissionCheck": f"{_KUEUE}/admissionchecks",
    "WorkloadPriorityClass": f"{_KUEUE}/workloadpriorityclasses",
    "ResourceBinding": f"/apis/work.karmada.io/v1alpha2{_HERE}/resourcebindings",
    "ClusterResourceBinding": "/apis/work.karmada.io/v1alpha2/clusterresourcebindings",
    "Cluster": "/apis/cluster.karmada.io/v1alpha1/clusters",
    "Node": "/api/v1/nodes",
    "PersistentVolumeClaim": f"/api/v1{_HERE}/persistentvolumeclaims",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "CSIDriver": "/apis/storage.k8s.io/v1/csidrivers",
    "CSINode": "/apis/storage.k8s.io/v1/csinodes",
    "CSIStorageCapacity": f"/apis/storage.k8s.io/v1{_HERE}/csistoragecapacities",
    "DeviceClass": "/apis/resource.k8s.io/v1/deviceclasses",
    "ResourceSlice": "/apis/resource.k8s.io/v1/resourceslices",
    "ResourceClaimTemplate": f"/apis/resource.k8s.io/v1{_HERE}/resourceclaimtemplates",
    "LimitRange": f"/api/v1{_HERE}/limitranges",
    "RuntimeClass": "/apis/node.k8s.io/v1/runtimeclasses",
    "ConfigMap": "/api/v1/namespaces/kueue-system/configmaps",
    "Event": f"/api/v1{_HERE}/events",
    "Lease": f"{_LEASES}/kube-system/leases",
    "Kueue's Lease": f"{_LEASES}/kueue-system/leases",
    "Karmada's Lease": f"{_LEASES}/karmada-system/leases",
    "a team's Lease": f"{_LEASES}/default/leases",
    "a team's ConfigMap": f"/api/v1{_HERE}/configmaps",
}
# kube-system also has the API server's own Lease.
_OURS = "?labelSelector=!apiserver.kubernetes.io/identity"


def name_of(obj):
    return obj["metadata"]["name"]


def condition(obj, kind):
    conditions = obj.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def holds(obj, kind):
    return condition(obj, kind).get("status") == "True"


class Cluster:
    """Everything namespaced lives in `default`, but for Leases and Kueue's ConfigMap."""

    def __init__(self, plane: ControlPlane):
        self.plane = plane
        plane.kubectl("create", "-f", ROOT / "deploy/namespace.yaml")
        plane.kubectl("create", "-f", ROOT / "deploy/rbac.yaml")
        for name in ("default", "kueue-system", "karmada-system"):
            plane.namespace(name)
        self.kubeconfig = plane.kubeconfig_for(NAMESPACE, "apportion")

    def create(self, *objects):
        """The last of the objects as the server has it. A `status` is written too."""
        for obj in objects:
            kind = obj["kind"]
            made = self.plane.request("POST", COLLECTIONS[kind], obj)
            if "status" in obj and kind not in ("Node", "Pod"):
                made = self.set_status(kind, name_of(made), **obj["status"])
        return made

    def create_as(self, collection, obj):
        return self.plane.request("POST", COLLECTIONS[collection], obj)

    def create_many(self, objects):
        """Create objects in no particular order."""
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.create, objects))

    def get(self, kind, name):
        try:
            return self.plane.request("GET", f"{COLLECTIONS[kind]}/{name}")
        except RequestFailed as error:
            if error.status != 404:
                raise
            return None

    def all(self, kind, labels=""):
        return self.plane.request("GET", f"{COLLECTIONS[kind]}?labelSelector={labels}")["items"]

    def patch(self, kind, name, /, **changes):
        return self.plane.request("PATCH", f"{COLLECTIONS[kind]}/{name}", changes)

    def set_status(self, kind, name, **status):
        return self.plane.request("PATCH", f"{COLLECTIONS[kind]}/{name}/status", {"status": status})

    def delete(self, kind, name):
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": 0}
        self.plane.request("DELETE", f"{COLLECTIONS[kind]}/{name}", options)

    def until(self, kind, name, check=bool):
        """An object, once it passes a check."""
        seen = None

        def passes():
            nonlocal seen
            seen = self.get(kind, name)
            return seen is not None and check(seen) and seen

        try:
            return wait_until(passes, f"{kind} {name}", seconds=60)
        except TimeoutError as error:
            raise AssertionError(f"{error}; it is {json.dumps(seen, indent=1)}") from None

    def until_holds(self, kind, name, state):
        return self.until(kind, name, lambda obj: holds(obj, state))

    def until_told(self, kind, name, words):
        """An object, once one of its conditions has these words."""
        return self.until(kind, name, lambda obj: words in json.dumps(obj.get("status", {})))

    def until_gone(self, kind, name):
        wait_until(lambda: self.get(kind, name) is None, f"{kind} {name} to go", seconds=60)

    def workload_of(self, job):
        """The name of a Job's Workload, once it has one."""

        def owned():
            owners = (
                (name_of(w), w["metadata"].get("ownerReferences")) for w in self.all("Workload")
            )
            return next((name for name, by in owners if by and by[0]["name"] == job), None)

        return wait_until(owned, f"a Workload for {job}", seconds=60)

    def pods_of(self, job):
        return self.all("Pod", f"job-name%3D{job}")

    def until_bound(self, count, labels=""):
        """The node of each Pod that runs, once there are so many."""

        def nodes():
            bound = {
                name_of(pod): pod["spec"]["nodeName"]
                for pod in self.all("Pod", labels.replace("=", "%3D"))
                if pod["spec"].get("nodeName") and pod["status"]["phase"] in ("Pending", "Running")
                if not pod["metadata"].get("deletionTimestamp")
            }
            return len(bound) >= count and bound

        return wait_until(nodes, f"{count} bound Pods", seconds=60)

    def admitted(self):
        return sorted(
            name_of(each)
            for each in self.all("Workload")
            if "admission" in each.get("status", {}) and not holds(each, "Finished")
        )

    def until_admitted(self, count):
        wait_until(lambda: len(self.admitted()) >= count, f"{count} admissions", seconds=60)
        return self.admitted()

    def events(self, reason):
        return [each for each in self.all("Event") if each["reason"] == reason]

    def add_condition(self, kind, name, state, **more):
        """Make a condition true, as another controller would."""
        new = {"type": state, "status": "True", "reason": "ByTest", "message": "", **more}
        new["lastTransitionTime"] = "2026-01-01T00:00:00Z"
        others = [c for c in self.get(kind, name)["status"]["conditions"] if c["type"] != state]
        self.set_status(kind, name, conditions=[*others, new])

    def run_to_end(self, job, phase="Succeeded"):
        for pod in self.pods_of(job):
            if pod["spec"].get("nodeName"):
                self.set_status("Pod", name_of(pod), phase=phase)

    def reap(self):
        """End the Pods that are terminating, as their kubelets would."""
        for pod in self.all("Pod"):
            if pod["metadata"].get("deletionTimestamp"):
                with suppress(RequestFailed):
                    self.delete("Pod", name_of(pod))

    def wipe(self, but=()):
        kinds = [kind for kind in COLLECTIONS if kind not in but]
        wait_until(lambda: not sum(map(self._wipe, kinds)), "an empty cluster", seconds=120)

    def _wipe(self, kind):
        path = COLLECTIONS[kind] + _OURS
        if not (objects := self.plane.request("GET", path)["items"]):
            return 0
        for obj in objects:
            if obj["metadata"].get("finalizers"):
                with suppress(RequestFailed):
                    self.patch(kind, name_of(obj), metadata={"finalizers": None})
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": 0}
        with suppress(RequestFailed):
            self.plane.request("DELETE", path, options)
        return len(objects)
