"""Stand-ins for the kubelet, and for the operators of the kinds that Kubernetes does not have.

No package has those operators. Each stand-in makes its job's Pods from the templates as they are
when the job is resumed, deletes them when it is suspended, and keeps the status that Kueue reads.
The real controllers of Job and StatefulSet make the Pods wherever the operator would use them.
"""

import copy
import threading
from contextlib import suppress
from http.client import HTTPException

from harness.control_plane import RequestFailed
from tests.builders import KUEUE, READY, manifest
from tests.controller.cluster import holds, name_of
from tests.controller.kinds.jobs import CUSTOM, KUBEFLOW, OF, batch_spec, runtime

APIS = {
    **CUSTOM,
    "Pod": "v1",
    "Job": "batch/v1",
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "Workload": KUEUE,
}
_LWS = "leaderworkerset.sigs.k8s.io/"


def install_crds(plane, kinds=CUSTOM):
    crds = [(*CUSTOM[kind].split("/"), kind, "Namespaced") for kind in kinds]
    if "TrainJob" in kinds:
        api = CUSTOM["TrainJob"].split("/")
        crds += [
            (*api, "TrainingRuntime", "Namespaced"),
            (*api, "ClusterTrainingRuntime", "Cluster"),
        ]
    plane.install_stand_ins(crds)
    if "TrainJob" in kinds:
        plane.request("POST", f"/apis/{CUSTOM['TrainJob']}/clustertrainingruntimes", runtime())


def collection(kind, api=""):
    api = api or APIS[kind]
    return f"/{'apis' if '/' in api else 'api'}/{api}/namespaces/default/{kind.lower()}s"


def is_leaving(obj):
    phase = obj.get("status", {}).get("phase")
    return "deletionTimestamp" in obj["metadata"] or phase in ("Succeeded", "Failed")


def is_running(pod):
    return pod["status"]["phase"] == "Running" and not is_leaving(pod)


class Operators:
    """`seen` has each kind's objects by name. `observers` get every (kind, event, object)."""

    def __init__(self, plane):
        self.plane = plane
        self.seen = {}
        self.observers = []
        self.ending = set()  # the jobs whose Pods are to succeed
        self.leaving = set()  # the jobs, and the UIDs of the Pods, that a test ends or deletes
        self.unready = set()  # the jobs whose Pods run, but do not get ready
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def follow(self, *kinds):
        for kind in kinds:
            self.seen[kind] = {}
            threading.Thread(target=self._watch, args=[kind], daemon=True).start()

    def all(self, kind):
        return list(self.seen.get(kind, {}).values())

    def pods_of(self, job):
        return [p for p in self.all("Pod") if p["metadata"].get("labels", {}).get(OF) == job]

    def running(self, job):
        return [pod for pod in self.pods_of(job) if is_running(pod)]

    def create(self, *objects):
        for obj in objects:
            self.plane.request("POST", collection(obj["kind"], obj["apiVersion"]), obj)

    def patch(self, kind, name, /, **changes):
        return self.plane.request("PATCH", f"{collection(kind)}/{name}", changes)

    def delete(self, kind, name, **options):
        options["propagationPolicy"] = "Background"
        self.plane.request("DELETE", f"{collection(kind)}/{name}", options)

    def _watch(self, kind):
        with suppress(OSError, HTTPException):  # when the control plane stops
            for event, obj in self.plane.watch(collection(kind)):
                if event == "DELETED":
                    del self.seen[kind][name_of(obj)]
                else:
                    self.seen[kind][name_of(obj)] = obj
                for observer in self.observers:
                    observer(kind, event, obj)
                self._changed.set()

    def _run(self):
        while not self._stopped.wait(0.1):
            self._changed.wait(0.4)
            self._changed.clear()
            for kind in ("Pod", *CUSTOM):
                for obj in self.all(kind):
                    with suppress(RequestFailed):  # it has changed since, and is seen again
                        (self._run_pod if kind == "Pod" else self._operate)(obj)

    def _set_status(self, obj, **status):
        if any(obj.get("status", {}).get(name) != value for name, value in status.items()):
            version = {"resourceVersion": obj["metadata"]["resourceVersion"]}
            path = f"{collection(obj['kind'])}/{name_of(obj)}/status"
            self.plane.request("PATCH", path, {"metadata": version, "status": status})

    def _run_pod(self, pod):
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        job = metadata.get("labels", {}).get(OF)
        if "deletionTimestamp" in metadata:
            if phase in ("Pending", "Running"):
                self._set_status(pod, phase="Failed")
            elif metadata["deletionGracePeriodSeconds"]:
                uid = {"uid": metadata["uid"]}
                self.delete("Pod", name_of(pod), gracePeriodSeconds=0, preconditions=uid)
        elif phase == "Running" and job in self.ending:
            self._set_status(pod, phase="Succeeded")
        elif phase in ("Pending", "Running") and "nodeName" in pod["spec"]:
            if job in self.unready:
                self._set_status(pod, phase="Running")
            elif not holds(pod, "Ready"):
                self._set_status(pod, phase="Running", conditions=READY)

    def _operate(self, obj):
        kind, name, spec = obj["kind"], name_of(obj), obj["spec"]
        holder = spec.get("runPolicy") or spec.get("rayClusterConfig") or spec
        is_suspended = holder.get("suspend", False)
        wanted = [] if is_suspended else list(self._children(obj))
        for child in wanted:
            child["metadata"].setdefault("ownerReferences", [_reference(obj)])
            if name_of(child) not in self.seen[child["kind"]] and name not in self.ending:
                self.create(child)
        for each in ("Pod", "Job", "StatefulSet"):
            for child in self.all(each):
                is_own = _reference(obj) in child["metadata"].get("ownerReferences", ())
                is_deleted = "deletionTimestamp" in child["metadata"]
                if is_own and not is_deleted and name_of(child) not in map(name_of, wanted):
                    self.delete(each, name_of(child))
        pods = self.pods_of(name)
        active = sum(not is_leaving(pod) for pod in pods)
        is_done = sum(pod["status"]["phase"] == "Succeeded" for pod in pods) >= 2
        is_ready = sum(is_running(pod) and holds(pod, "Ready") for pod in pods) >= 2
        self._set_status(obj, **_status(kind, is_suspended, active, is_ready, is_done))

    def _children(self, obj):
        kind, name, spec = obj["kind"], name_of(obj), copy.deepcopy(obj["spec"])
        if kind in KUBEFLOW:
            for role, each in spec[KUBEFLOW[kind][0]].items():
                for index in range(each["replicas"]):
                    labels = {"training.kubeflow.org/replica-index": str(index)}
                    yield _pod(f"{name}-{role.lower()}-{index}", each["template"], labels)
        elif kind.startswith("Ray"):
            ray = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
            yield _pod(f"{name}-head", ray["headGroupSpec"]["template"], {})
            yield _pod(f"{name}-worker", ray["workerGroupSpecs"][0]["template"], {})
        elif kind == "JobSet":
            (each,) = spec["replicatedJobs"]
            for index in range(each["replicas"]):
                own = copy.deepcopy(each["template"]["spec"])
                own["template"]["metadata"]["labels"]["jobset.sigs.k8s.io/job-index"] = str(index)
                yield manifest("batch/v1", "Job", f"{name}-{index}", spec=own)
        elif kind == "AppWrapper":
            (each,) = spec["components"]
            for info in each.get("podSetInfos", ()):
                _add(each["template"]["spec"]["template"], info, info)
            yield each["template"]
        elif kind == "TrainJob":
            yield manifest("batch/v1", "Job", name, spec=batch_spec(2, _trainer(name, spec)))
        else:
            for index in range(spec["replicas"]):
                yield from self._group(obj, spec["leaderWorkerTemplate"], index)

    def _group(self, obj, templates, index):
        """A leader, which owns the StatefulSet of its one worker."""
        name = f"{name_of(obj)}-{index}"
        labels = {f"{_LWS}name": name_of(obj), f"{_LWS}group-index": str(index)}
        yield _set(name, templates["leaderTemplate"], labels | {f"{_LWS}worker-index": "0"})
        if (leader := self.seen["Pod"].get(f"{name}-0")) and not is_leaving(leader):
            pods = copy.deepcopy(templates["workerTemplate"])
            pods["metadata"]["annotations"][f"{_LWS}leader-name"] = name_of(leader)
            workers = _set(f"{name}-workers", pods, labels | {f"{_LWS}worker-index": "1"})
            workers["metadata"]["ownerReferences"] = [_reference(leader)]
            yield workers


def _reference(obj):
    names = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": name_of(obj)}
    return names | {"uid": obj["metadata"]["uid"], "controller": True}


def _add(template, metadata, spec):
    for field in ("labels", "annotations"):
        template["metadata"].setdefault(field, {}).update(metadata.get(field, {}))
    added = ("nodeSelector", "tolerations", "schedulingGates")
    template["spec"] |= {field: spec[field] for field in added if field in spec}


def _pod(name, template, labels):
    metadata = template["metadata"] | {"labels": template["metadata"]["labels"] | labels}
    return manifest("v1", "Pod", name, metadata=metadata, spec=template["spec"])


def _set(name, template, labels):
    pod = _pod("", template, labels)
    del pod["metadata"]["name"]
    pods = {"metadata": pod["metadata"], "spec": pod["spec"]}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": pods}
    return manifest("apps/v1", "StatefulSet", name, metadata={"labels": labels}, spec=spec)


def _trainer(name, spec):
    (job,) = runtime()["spec"]["template"]["spec"]["replicatedJobs"]
    template = job["template"]["spec"]["template"]
    template["metadata"]["labels"][OF] = name
    for patch in spec.get("runtimePatches", ()):
        for each in patch["trainingRuntimeSpec"]["template"]["spec"].get("replicatedJobs", ()):
            added = each["template"]["spec"]["template"]
            _add(template, added["metadata"], added["spec"])
    return template


def _status(kind, is_suspended, active, is_ready, is_done):
    def conditions(**truths):
        since = {"reason": "StandIn", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        return [{"type": name, "status": "True"} | since for name, it in truths.items() if it]

    def jobs(name, count):
        counts = {"active": min(active, count), "ready": count * is_ready}
        return [{"name": name, "succeeded": count * is_done, "failed": 0, "suspended": 0} | counts]

    state = "ready" if is_ready else "suspended"
    is_held = bool(active or not is_suspended)
    deployment = "Complete" if is_done else "Running" if is_held else "Suspended"
    if kind in KUBEFLOW:
        told = conditions(Running=is_ready, Succeeded=is_done)
        return {"conditions": told, "replicaStatuses": {"Worker": {"active": active}}}
    return {
        "JobSet": {
            "conditions": conditions(Completed=is_done),
            "replicatedJobsStatus": jobs("work", 2),
        },
        "TrainJob": {"conditions": conditions(Complete=is_done), "jobsStatus": jobs("node", 1)},
        "RayCluster": {"state": state},
        "RayJob": {"jobDeploymentStatus": deployment, "rayClusterStatus": {"state": state}},
        "RayService": {"conditions": conditions(Ready=is_ready)},
        "AppWrapper": {
            "phase": "Succeeded" if is_done else "Running" if is_held else "Suspended",
            "conditions": conditions(QuotaReserved=is_held and not is_done, PodsReady=is_ready),
        },
        "LeaderWorkerSet": {"readyReplicas": int(is_ready)},
    }[kind]
