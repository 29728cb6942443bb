"""Kueue's `baseline` scenario, played live against a real API server.

This plays the part of Kueue's performance runner: it creates the Workloads on the scenario's
schedule, finishes each once it has run for its time, and lets go of those that are preempted. It
also checks, at every change, that no queue or cohort holds more than its quota.
"""

import argparse
import asyncio
import json
import sys
import time
import urllib.request
from collections import Counter, defaultdict
from contextlib import suppress
from statistics import mean

from prometheus_client.parser import text_string_to_metric_families

from apportion._files import read_documents
from apportion._kube.errors import Conflict
from apportion._kube.informer import Informer
from apportion._kube.resources import key_of
from apportion._manifests.values import format_time
from apportion._simulation.traces.generator import read_generator
from benchmarks.controller_rig import (
    CONTROLLER,
    control_plane,
    peak_mib,
    start_controller,
    while_alive,
)
from benchmarks.rig import shared

KUEUE = "kueue.x-k8s.io"
MOST_CPU, MOST_MIB = 60, 500
# Kueue ff69552e's minimalkueue under its own runner, on two shared cores.
RECORDED = {"wall": 620, "cpu": 125, "server": 644}


def condition(kind, truth, reason):
    since = format_time(time.time())
    fields = {"type": kind, "status": str(truth), "reason": reason, "message": ""}
    return fields | {"lastTransitionTime": since}


class Quotas:
    """The scenario's limits, and the reservations that a watch has shown."""

    def __init__(self, objects):
        self.breaches = 0
        self._held, self._used, self._limits, self._cohorts = {}, Counter(), Counter(), {}
        for each in (obj for obj in objects if obj["kind"] == "ClusterQueue"):
            name, spec = each["metadata"]["name"], each["spec"]
            (quota,) = spec["resourceGroups"][0]["flavors"][0]["resources"]
            self._cohorts[name] = ("cohort", spec["cohortName"])
            self._limits[name] = int(quota["nominalQuota"]) + int(quota["borrowingLimit"])
            self._limits[self._cohorts[name]] += int(quota["nominalQuota"])

    def note(self, key, admission):
        self._count(self._held.pop(key, None), -1)
        if admission:
            self._held[key] = admission
            self._count(admission, 1)

    def _count(self, admission, sign):
        if admission:
            queue = admission["clusterQueue"]
            cpus = sum(int(each["resourceUsage"]["cpu"]) for each in admission["podSetAssignments"])
            for account in (queue, self._cohorts[queue]):
                self._used[account] += sign * cpus
                self.breaches += sign > 0 and self._used[account] > self._limits[account]


class Runner:
    def __init__(self, client, resource, jobs, quotas):
        self.finished, self.evictions, self.waits = set(), 0, defaultdict(list)
        self._client, self._resource, self._quotas = client, resource, quotas
        self._jobs = {(job.template.namespace, job.name): job for job in jobs}
        self._created, self._steps = {}, {}
        self._all_finished = asyncio.Event()

    async def play(self):
        streams = defaultdict(list)
        for job in self._jobs.values():
            streams[job.template].append(job)
        informer = Informer(self._client, self._resource, self._on_change)
        await informer.sync()
        async with asyncio.TaskGroup() as self._group:
            watching = self._group.create_task(informer.run())
            for stream in streams.values():
                self._group.create_task(self._generate(stream))
            await self._all_finished.wait()
            watching.cancel()

    async def _generate(self, stream):
        """As in Kueue's runner, each pause starts once the last Workload has been created."""
        before = 0
        for job in stream:
            await asyncio.sleep(job.at - before)
            before, template = job.at, job.template
            manifest = template.manifest(job.name, template.namespace, template.queue)
            manifest["spec"]["priority"] = template.priority
            self._created[key_of(manifest)] = time.monotonic()
            await self._client.create(self._resource, manifest)

    def _on_change(self, key, obj):
        status = obj.get("status", {})
        true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        holds_quota = "admission" in status and "Finished" not in true
        self._quotas.note(key, status["admission"] if holds_quota else None)
        if "Finished" in true:
            self.finished.add(key)
            if len(self.finished) == len(self._jobs):
                self._all_finished.set()
        if step := self._steps.pop(key, None):
            step.cancel()
        if holds_quota:
            step = self._let_go(obj) if "Evicted" in true else self._run(key, obj)
            self._steps[key] = self._group.create_task(step)

    async def _run(self, key, obj):
        job = self._jobs[key]
        if created := self._created.pop(key, None):
            self.waits[job.name.partition("-")[0]].append(time.monotonic() - created)
        await asyncio.sleep(job.run_time)
        await self._apply(obj, "runner", [condition("Finished", True, "Succeeded")])

    async def _let_go(self, obj):
        """Applying without `admission`, as its field manager, removes it."""
        self.evictions += 1
        kept = [c for c in obj["status"]["conditions"] if c["type"] in ("Evicted", "Preempted")]
        lost = [condition(kind, False, "Pending") for kind in ("QuotaReserved", "Admitted")]
        await self._apply(obj, "kueue-admission", kept + lost)

    async def _apply(self, obj, manager, conditions):
        metadata = {
            name: obj["metadata"][name] for name in ("namespace", "name", "resourceVersion")
        }
        body = {"metadata": metadata, "status": {"conditions": conditions}}
        with suppress(Conflict):  # the watch brings what changed
            await self._client.apply(self._resource, body, manager=manager, subresource="status")


def writes_by_kind(plane):
    entries = map(json.loads, (plane.folder / "controller.log").read_text().splitlines())
    port = next(each["port"] for each in entries if "port" in each)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    writes = Counter()
    for sample in (sample for family in families for sample in family.samples):
        if sample.name == "apportion_writes_total":
            writes[sample.labels["kind"]] += sample.value
        elif sample.name == "apportion_api_requests_total" and sample.labels["method"] != "GET":
            writes["all"] += sample.value
    return writes


async def run(share):
    (document,) = read_documents(shared("data/manifests/kueue-perf/baseline/generator.yaml"))
    trace = read_generator(document)
    objects = [each.value for each in trace.objects]
    last = {job.template: job.at for job in trace.jobs}
    jobs = [job for job in trace.jobs if job.at <= share * last[job.template]]
    async with control_plane() as (plane, client):
        plane.install_kueue()
        for namespace in {job.template.namespace for job in jobs}:
            plane.namespace(namespace)
        plane.create(*objects)
        resource = (await client.discover([KUEUE]))[KUEUE, "Workload"]
        runner = Runner(client, resource, jobs, quotas := Quotas(objects))
        start_controller(
            plane, plane.kubeconfig_for("apportion-system", "apportion"), "--stages=admit"
        )
        started, server_cpu = time.monotonic(), plane.cpu_seconds("kube-apiserver")
        await while_alive(plane, CONTROLLER, runner.play())
        wall, server_cpu = (
            time.monotonic() - started,
            plane.cpu_seconds("kube-apiserver") - server_cpu,
        )
        cpu, mib = plane.cpu_seconds(CONTROLLER), peak_mib(plane, CONTROLLER)
        writes = writes_by_kind(plane)
    rows = [
        ("workloads finished", f"{len(runner.finished):,}", "15,000", f"{len(jobs):,}"),
        ("controller CPU s", f"{cpu:.1f}", RECORDED["cpu"], f"<= {MOST_CPU}"),
        ("controller MiB", mib, "", f"< {MOST_MIB}"),
        ("wall s", f"{wall:.0f}", RECORDED["wall"], ""),
        ("API server CPU s", f"{server_cpu:.0f}", RECORDED["server"], ""),
        ("writes per workload", f"{writes['all'] / len(jobs):.2f}", "", ""),
        ("  to Workloads", f"{writes['Workload'] / len(jobs):.2f}", "", ""),
        ("preemptions", f"{runner.evictions:,}", "", ""),
        ("quota breaches", quotas.breaches, "", 0),
        *(
            (f"mean wait s, {name}", f"{mean(waits):.1f}", "", "")
            for name, waits in runner.waits.items()
        ),
    ]
    for row in [("", "apportion", "Kueue (recorded)", "target"), *rows]:
        print("{:22}{:>10}{:>18}{:>9}".format(*row))
    return cpu > MOST_CPU or mib >= MOST_MIB or quotas.breaches > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="play only this part of each stream")
    sys.exit(asyncio.run(run(parser.parse_args().share)))


if __name__ == "__main__":
    main()
