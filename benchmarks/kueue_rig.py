"""A cluster of many small fleets under a real Kueue: changing them, and telling when they settle.

Kubernetes' own controllers run the Jobs and Deployments. A JobSet's stand-in controller makes no
Jobs: it only reports them active unless the JobSet is suspended, which is what Kueue waits for.
There are no nodes, so a Pod stays Pending and is gone as soon as it is deleted.
"""

import json
import re
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from http.client import HTTPException

from benchmarks.scenarios.changes import KUEUE, priority_classes
from harness.control_plane import RequestFailed, wait_until
from harness.kueue import Kueue

_API = f"apis/{KUEUE}/v1beta2"
_COLLECTIONS = {
    "Namespace": "api/v1/namespaces",
    "ConfigMap": "api/v1/configmaps",
    "WorkloadPriorityClass": f"{_API}/workloadpriorityclasses",
    "ResourceFlavor": f"{_API}/resourceflavors",
    "Cohort": f"{_API}/cohorts",
    "ClusterQueue": f"{_API}/clusterqueues",
    "LocalQueue": f"{_API}/localqueues",
    "Job": "apis/batch/v1/jobs",
    "JobSet": "apis/jobset.x-k8s.io/v1alpha2/jobsets",
    "Deployment": "apis/apps/v1/deployments",
    "ReplicaSet": "apis/apps/v1/replicasets",
    "Pod": "api/v1/pods",
    "Workload": f"{_API}/workloads",
}
_FRAMEWORKS = ("batch/job", "jobset.x-k8s.io/jobset", "pod", "deployment")
_FLEET = re.compile(r"fleet\d+")
_STRATEGIES = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
# Kueue tries inadmissible Workloads again a second after quota is freed, and shows that nowhere.
_REQUEUE_SECONDS = 1.5
_LOOP_EVICTIONS = 16  # of one job after one change: more than twice for each Pod of a Deployment
WAITS = "waits"


def fleet_of(obj):
    found = _FLEET.match(obj["metadata"].get("namespace") or obj["metadata"]["name"])
    return found and found[0]


def is_true(obj, condition):
    conditions = obj.get("status", {}).get("conditions", ())
    return any(each["type"] == condition and each["status"] == "True" for each in conditions)


def placement(pod_sets):
    """Text for the (name, count, flavors) of a Workload's pod sets, the same in every fleet."""
    return " ".join(
        f"{name}={count}@{'+'.join(sorted({each.partition('-')[2] for each in flavors.values()}))}"
        for name, count, flavors in sorted(pod_sets)
    )


def observed(dump):
    """For each job by name, the sorted states of its Workloads."""
    states = defaultdict(list)
    for workload in _workloads(dump):
        states[_job_of(workload)].append(_state(workload))
    return {job: sorted(each) for job, each in sorted(states.items())}


def _workloads(dump):
    return [obj for obj in dump if obj["kind"] == "Workload" and not is_true(obj, "Finished")]


def _job_of(workload):
    return workload["metadata"]["name"].split("-")[1]


def _state(workload):
    if not is_true(workload, "QuotaReserved"):
        return WAITS
    given = workload["status"]["admission"]["podSetAssignments"]
    asked = {each["name"]: each["count"] for each in workload["spec"]["podSets"]}  # may have shrunk
    return placement((e["name"], min(e["count"], asked[e["name"]]), e["flavors"]) for e in given)


class Cluster:
    def __init__(self, plane, *, fair_sharing, settings=()):
        self.plane = plane
        self.evictions = defaultdict(Counter)  # by fleet and job, since the fleet's last change
        self.looping = set()  # fleets, which are put on hold
        self._changed_at = time.monotonic()
        settings = {"leaderElection": {"leaderElect": False}, **dict(settings)}
        if fair_sharing:
            settings["fairSharing"] = {"preemptionStrategies": _STRATEGIES}
        plane.install_stand_in("jobset.x-k8s.io", "v1alpha2", "JobSet")
        self._kueue = Kueue(plane, settings, _FRAMEWORKS)
        self._kueue.install()
        plane.create(*priority_classes())

    def restore(self, dump, name):
        """Before `start`: a copy of a fleet as it was dumped, in which ties go the same way."""
        old = next(filter(None, map(fleet_of, dump)))
        text = json.dumps([obj for obj in dump if fleet_of(obj)]).replace(old, name)
        text = re.sub(r"((-[0-9a-f]{4}){3}-)[0-9a-f]{12}", rf"\g<1>{int(name[5:]):012}", text)
        for obj in json.loads(text):
            meta, path = obj["metadata"], _COLLECTIONS[obj["kind"]].split("/")
            group = path[1] if "." in path[1] else None
            del meta["resourceVersion"]
            parts = (group, path[-1], meta.get("namespace"), meta["name"])
            self.plane.restore("/".join(filter(None, parts)), obj)

    def start(self):
        self._kueue.start()
        self.plane.start_controller_manager("deployment")
        for target in (self._watch_workloads, self._run_job_sets):
            threading.Thread(target=_until_closed, args=(target,), daemon=True).start()

    def apply(self, manifest):
        """Create, edit or delete an object."""
        root, _, plural = _COLLECTIONS[manifest["kind"]].rpartition("/")
        namespace, name = manifest["metadata"].get("namespace"), manifest["metadata"]["name"]
        collection = (
            f"/{root}/namespaces/{namespace}/{plural}" if namespace else f"/{root}/{plural}"
        )
        self.evictions.pop(fleet_of(manifest), None)
        if "$patch" in manifest:
            self.plane.request("DELETE", f"{collection}/{name}?propagationPolicy=Background")
        else:
            try:
                self.plane.request("PATCH", f"{collection}/{name}", manifest)
            except RequestFailed as error:
                if error.status != 404:
                    raise
                self.plane.request("POST", collection, manifest)
        self._changed_at = time.monotonic()

    def pause(self, seconds):
        """Wait until no Workload has changed its state for so long."""
        wait_until(lambda: time.monotonic() - self._changed_at > seconds, "a pause", 600)

    def settle(self):
        """The dump of each fleet, once Kueue and the controllers have nothing left to do."""
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline:
            self.pause(0.3)
            since, (cycles, why) = self._changed_at, self._counters()
            dumps = self._dump()
            why = why or next(filter(None, map(_unfinished, self._live(dumps))), None)
            time.sleep(0.2 if why else _REQUEUE_SECONDS)
            if not (why := why or self._counters(cycles)[1]) and since == self._changed_at:
                return dumps
        raise TimeoutError(f"the cluster did not settle: {why}")

    def _live(self, dumps):
        return (dump for name, dump in dumps.items() if name not in self.looping)

    def _dump(self):
        fleets, common = defaultdict(list), []
        for kind, collection in _COLLECTIONS.items():
            listing = self.plane.request("GET", f"/{collection}")
            for item in listing["items"]:
                item["metadata"].pop("managedFields", None)
                obj = {"apiVersion": listing["apiVersion"], "kind": kind} | item
                if name := fleet_of(obj):
                    fleets[name].append(obj)
                elif kind == "WorkloadPriorityClass" or "kueue" in obj["metadata"]["name"]:
                    common.append(obj)
        return {name: common + objects for name, objects in fleets.items()}

    def _counters(self, earlier_cycles=None):
        """Kueue's count of scheduling cycles, and what shows that it is still busy."""
        names = ("kueue_admission_attempts_total", "kueue_pending_workloads", "workqueue_depth")
        metrics = self._kueue.metrics(*names)
        cycles, pending, depths = (metrics.get(name, ()) for name in names)
        count = sum(value for _, value in cycles)
        if any(depth for _, depth in depths):
            return count, "a controller has work queued"
        # A blocked StrictFIFO head is tried for ever, so it is enough that it has had many turns.
        active = sum(
            value
            for labels, value in pending
            if labels["status"] == "active"
            and _FLEET.match(labels["cluster_queue"])[0] not in self.looping
        )
        if active and earlier_cycles is not None and count - earlier_cycles < 8:
            return count, "the scheduler has Workloads to try"
        return count, None

    def _watch_workloads(self):
        states = {}
        for event, workload in self.plane.watch(f"/{_COLLECTIONS['Workload']}"):
            uid, fleet = workload["metadata"]["uid"], fleet_of(workload)
            state = event == "DELETED", _state(workload), is_true(workload, "Evicted")
            old, states[uid] = states.get(uid), state
            if old != state:
                self._changed_at = time.monotonic()
            if old and state[2] and not old[2]:
                self.evictions[fleet][job := _job_of(workload)] += 1
                if self.evictions[fleet][job] == _LOOP_EVICTIONS:
                    self._hold(fleet)

    def _hold(self, fleet):
        self.looping.add(fleet)
        queues = f"/{_COLLECTIONS['ClusterQueue']}"
        for queue in self.plane.request("GET", queues)["items"]:
            if fleet_of(queue) == fleet:
                patch = {"spec": {"stopPolicy": "Hold"}}
                self.plane.request("PATCH", f"{queues}/{queue['metadata']['name']}", patch)

    def _run_job_sets(self):
        root = _COLLECTIONS["JobSet"].removesuffix("/jobsets")
        for event, job_set in self.plane.watch(f"/{root}/jobsets"):
            meta, status = job_set["metadata"], _job_set_status(job_set)
            if event != "DELETED" and job_set.get("status") != status:
                path = f"/{root}/namespaces/{meta['namespace']}/jobsets/{meta['name']}/status"
                with suppress(RequestFailed):  # it has been deleted
                    self.plane.request("PATCH", path, {"status": status})


def _until_closed(target):
    with suppress(OSError, HTTPException):
        while True:  # the server ends each watch after a while
            target()


def _job_set_status(job_set):
    spec = job_set["spec"]
    return {
        "replicatedJobsStatus": [
            {"name": role["name"], "active": 0 if spec.get("suspend") else role["replicas"]}
            for role in spec["replicatedJobs"]
        ]
    }


def _unfinished_scaling(job, slices):
    name, reserved = job["metadata"]["name"], [is_true(each, "QuotaReserved") for each in slices]
    counts = [each["spec"]["podSets"][0]["count"] for each in slices]
    if job["spec"]["parallelism"] not in counts or sum(reserved) > 1:
        return f"{name} is yet to be scaled"
    return f"{name} is yet to start" if any(reserved) and job["spec"]["suspend"] else None


def _unfinished(dump):
    """What shows that a controller has yet to act on a fleet, or None."""
    by_kind, workloads = defaultdict(list), defaultdict(list)
    uids = {obj["metadata"]["uid"] for obj in dump}
    for obj in dump:
        by_kind[obj["kind"]].append(obj)
        owners = {each["uid"] for each in obj["metadata"].get("ownerReferences", ())}
        if "deletionTimestamp" in obj["metadata"] or owners - uids:
            return f"{obj['metadata']['name']} is being deleted"
    for workload in _workloads(dump):
        workloads[_job_of(workload)].append(workload)
        is_evicting = is_true(workload, "Evicted") and is_true(workload, "QuotaReserved")
        meta = workload["metadata"]
        if is_evicting or not (meta.get("ownerReferences") or meta["name"].startswith("workload-")):
            return f"{workload['metadata']['name']} is stopping"
    bare_pods = [pod for pod in by_kind["Pod"] if "ownerReferences" not in pod["metadata"]]
    for job in (*by_kind["Job"], *by_kind["JobSet"], *by_kind["Deployment"], *bare_pods):
        meta, spec = job["metadata"], job["spec"]
        own = workloads[meta["name"]]
        if f"{KUEUE}/elastic-job" in meta.get("annotations", ()):
            if why := _unfinished_scaling(job, own):
                return why
            continue
        if len(own) != spec.get("replicas", 1):
            return f"{meta['name']} lacks a Workload"
        priority = own[0]["spec"].get("priorityClassRef", {}).get("name")
        if priority != meta["labels"][f"{KUEUE}/priority-class"]:
            return f"{meta['name']} has another priority than its Workload"
        if "suspend" in spec and spec["suspend"] == is_true(own[0], "Admitted"):
            return f"{meta['name']} is yet to start or stop"
    return next(filter(None, map(_unseen, by_kind["ClusterQueue"])), None)


def _unseen(queue):
    conditions = queue.get("status", {}).get("conditions", ())
    if [each["observedGeneration"] for each in conditions] != [queue["metadata"]["generation"]]:
        return f"Kueue has yet to see {queue['metadata']['name']}"
    return None
