"""The controller's memory while Jobs come, run and finish.

The real leader, with its informers, engine, reconcilers and metrics, runs in this process against
`StandInServer`, not a real API server. This plays the Job controller and the kubelet. Each Job has
a name, labels and a command of its own, and one Pod, which the default scheduler binds. Two hundred
are unfinished at any time. Most finish at once, but one in five goes to a small queue, where half
run for a while and the others wait for them or preempt them.
"""

import argparse
import asyncio
import gc
import sys
import time
from pathlib import Path

from apportion._kube.resources import Key, key_of
from apportion._kube.tasks import first_of
from apportion._manifests.values import format_time
from benchmarks.controller_runner import KUEUE, condition
from harness.stand_in_server import StandInServer, new_leader

MOST_BYTES = 50  # for each Job of the second half
_UNFINISHED, _SAMPLES, _RUN_SECONDS = 200, 10, 0.2
_QUOTAS = {"large": 200, "small": 30}


def setting(kind, name, **fields):
    metadata = {"name": name, **({"namespace": "default"} if kind == "LocalQueue" else {})}
    return {"apiVersion": f"{KUEUE}/v1beta2", "kind": kind, "metadata": metadata, **fields}


def settings():
    room = {"allocatable": {"cpu": "1000", "pods": "1000"}}
    yield {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "only"}, "status": room}
    yield setting("ResourceFlavor", "plain", spec={})
    yield setting("WorkloadPriorityClass", "urgent", value=100)
    for name, cpus in _QUOTAS.items():
        quota = {"name": "plain", "resources": [{"name": "cpu", "nominalQuota": cpus}]}
        spec = {
            "namespaceSelector": {},
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [quota]}],
            "preemption": {"withinClusterQueue": "LowerPriority"},
        }
        yield setting("ClusterQueue", name, spec=spec)
        yield setting("LocalQueue", name, spec={"clusterQueue": name})


def job(number):
    name, uid = f"job-{number}", f"{number:036}"
    labels = {f"{KUEUE}/queue-name": "large" if number % 5 else "small"}
    labels |= {} if number % 10 else {f"{KUEUE}/priority-class": "urgent"}
    container = {"name": "main", "image": "task", "args": [f"--shard={number}"]}
    container["resources"] = {"requests": {"cpu": "1"}}
    own = {"job-name": name, "controller-uid": uid}
    template = {
        "metadata": {"labels": own | {f"batch.kubernetes.io/{k}": v for k, v in own.items()}},
        "spec": {"containers": [container], "restartPolicy": "Never"},
    }
    metadata = {"namespace": "default", "name": name, "uid": uid, "labels": labels}
    spec = {"suspend": True, "parallelism": 1, "completions": 1, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


class Cluster:
    """With `keep`, the controller never learns of a finished Job's deletion."""

    def __init__(self, total, keep, on_finished=lambda count: None):
        self.server = StandInServer(self._written)
        self.done = asyncio.Event()
        self.preempted = self._made = self._finished = 0
        self._total, self._keep, self._on_finished = total, keep, on_finished
        for each in settings():
            self.server.add(each)
        for _ in range(min(_UNFINISHED, total)):
            self._submit()

    def _submit(self):
        self._made += 1
        self.server.add(job(self._made))

    def _written(self, obj):
        key, server = key_of(obj), self.server
        if obj is not server.objects[obj["kind"]].get(key):
            return
        if obj["kind"] == "Job":
            self._run_job(key, obj)
        elif obj["kind"] == "Workload":
            true = {c["type"] for c in obj.get("status", {}).get("conditions", ()) if _is_true(c)}
            job_key = Key("default", obj["metadata"]["ownerReferences"][0]["name"])
            if "Finished" in true and not obj["metadata"].get("finalizers"):
                self.preempted += "schedulingStats" in obj["status"]
                self._collect(job_key, key)
            elif "PodsReady" in true and not true & {"Finished", "Evicted"}:
                asyncio.get_running_loop().call_later(_RUN_SECONDS, self._succeed, job_key)

    def _run_job(self, key, obj):
        server, has_pod = self.server, key in self.server.objects["Pod"]
        if obj["spec"]["suspend"] and has_pod and obj["status"].get("active"):
            server.remove("Pod", key)
            server.change("Job", key, {"status": {"active": None, "ready": 0}})
        elif not (obj["spec"]["suspend"] or has_pod):
            template, meta = obj["spec"]["template"], obj["metadata"]
            owner = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
            owner |= {"name": meta["name"], "uid": meta["uid"]}
            metadata = template["metadata"] | key._asdict() | {"ownerReferences": [owner]}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
            spec = template["spec"] | {"nodeName": "only"}
            server.add(pod | {"spec": spec, "status": {"phase": "Running"}})
            status = {"active": 1, "ready": 1, "startTime": format_time(time.time())}
            server.change("Job", key, {"status": status})
            if not key.name.endswith("5"):
                self._succeed(key)

    def _succeed(self, key):
        if self.server.objects["Job"].get(key, {}).get("status", {}).get("active"):
            self.server.change("Pod", key, {"status": {"phase": "Succeeded"}})
            complete = [condition("Complete", True, "CompletionsReached")]
            status = {"active": None, "ready": 0, "succeeded": 1, "conditions": complete}
            self.server.change("Job", key, {"status": status})

    def _collect(self, key, workload):
        for kind, each in (("Job", key), ("Pod", key), ("Workload", workload)):
            if self._keep:
                del self.server.objects[kind][each]  # so that they do not count as the controller's
            else:
                self.server.remove(kind, each)
        self._finished += 1
        self._on_finished(self._finished)
        if self._made < self._total:
            self._submit()
        elif self._finished == self._total:
            self.done.set()


def _is_true(condition):
    return condition["status"] == "True"


def resident_kib():
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0])


async def run(total, keep):
    samples = []

    def sample(finished):
        if finished % max(total // _SAMPLES, 1) == 0:
            samples.append((finished, resident_kib()))
            print(f"{finished:14,}{samples[-1][1] / 1024:8.1f}", flush=True)

    print(f"{'finished Jobs':>14}{'MiB':>8}")
    cluster = Cluster(total, keep, sample)
    await first_of(new_leader(cluster.server).run(), cluster.done.wait())
    (first, before), (last, after) = samples[len(samples) // 2 - 1], samples[-1]
    each = 1024 * (after - before) / (last - first)
    target = "" if keep else f" (target: under {MOST_BYTES})"
    print(f"{each:,.0f} bytes for each Job of the second half{target}")
    print(f"{cluster.preempted:,} were preempted, {time.process_time():.0f} CPU s")
    return not keep and each >= MOST_BYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--keep", action="store_true", help="never delete a finished Job")
    given = parser.parse_args()
    gc.set_threshold(50_000)  # as the controller does
    sys.exit(asyncio.run(run(given.jobs, given.keep)))


if __name__ == "__main__":
    main()
