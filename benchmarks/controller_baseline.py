"""Kueue's `baseline` scenario, played live against a real API server, beside a real Kueue.

Each controller gets a fresh control plane and the same runner, and neither client has a limit on
its rate. At every change, no queue or cohort may hold more than its quota. `$APPORTION_KUEUE` is
the binary of Kueue's manager, which runs with its webhooks, as it is installed.
"""

import argparse
import asyncio
import sys
import time
from collections import Counter, defaultdict
from statistics import mean

from prometheus_client.parser import text_string_to_metric_families

from apportion._files import read_documents
from apportion._simulation.traces.generator import read_generator
from benchmarks.controller_rig import (
    CONTROLLER,
    KUEUE_PROCESS,
    control_plane,
    install_kueue,
    peak_mib,
    require_kueue,
    start_controller,
    while_alive,
)
from benchmarks.controller_runner import KUEUE, Arrival, Runner
from benchmarks.rig import shared

MOST_CPU, MOST_MIB = 60, 500
TARGETS = {"controller CPU s": f"<= {MOST_CPU}", "controller MiB": f"< {MOST_MIB}"}
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")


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


def scenario(share):
    """Its queues, and a stream of arrivals for each kind of Workload in each queue."""
    (document,) = read_documents(shared("data/manifests/kueue-perf/baseline/generator.yaml"))
    trace, streams = read_generator(document), defaultdict(list)
    last = {job.template: job.at for job in trace.jobs}
    for job in (job for job in trace.jobs if job.at <= share * last[job.template]):
        template = job.template
        manifest = template.manifest(job.name, template.namespace, template.queue, ())
        manifest["spec"]["priority"] = template.priority
        streams[template].append(Arrival(job.at, job.run_time, manifest))
    return [each.value for each in trace.objects], list(streams.values())


def others_writes(plane, client):
    """The writes that the API server has had from all but the runner, by resource."""
    lines = plane.kubectl("get", "--raw=/metrics").splitlines()
    text = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
    writes = Counter()
    for family in text_string_to_metric_families(text):
        for sample in (each for each in family.samples if each.labels["verb"] in _WRITES):
            writes[sample.labels["resource"]] += sample.value
    answers = client.transport.answers.items()
    writes["workloads"] -= sum(count for (method, _), count in answers if method != "GET")
    return writes


async def run(name, share):
    """One controller's figures."""
    objects, streams = scenario(share)
    count = sum(map(len, streams))
    async with control_plane() as (plane, client):
        if name == KUEUE_PROCESS:
            install_kueue(plane).start()
        else:
            plane.install_kueue()
            kubeconfig = plane.kubeconfig_for("apportion-system", "apportion")
            start_controller(plane, kubeconfig, "--stages=admit", until="deciding")
        for namespace in {each[0].manifest["metadata"]["namespace"] for each in streams}:
            plane.namespace(namespace)
        plane.create(*objects)
        resource = (await client.discover([KUEUE]))[KUEUE, "Workload"]
        runner = Runner(client, resource, streams, (quotas := Quotas(objects)).note)
        before = others_writes(plane, client)
        started, server_cpu = time.monotonic(), plane.cpu_seconds("kube-apiserver")
        await while_alive(plane, name, runner.play())
        wall = time.monotonic() - started
        server_cpu = plane.cpu_seconds("kube-apiserver") - server_cpu
        cpu, mib = plane.cpu_seconds(name), peak_mib(plane, name)
        writes = others_writes(plane, client) - before
    return {
        "workloads finished": len(runner.finished),
        "wall s": round(wall),
        "controller CPU s": round(cpu, 1),
        "controller MiB": mib,
        "API server CPU s": round(server_cpu),
        "writes per workload": round(writes.total() / count, 2),
        "  to Workloads": round(writes["workloads"] / count, 2),
        "  Events": round(writes["events"] / count, 2),
        "preemptions": runner.evictions,
        "quota breaches": quotas.breaches,
        **{f"mean wait s, {size}": round(mean(each), 1) for size, each in runner.waits.items()},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="play only this part of each stream")
    parser.add_argument("--alone", action="store_true", help="leave Kueue out")
    given = parser.parse_args()
    if not given.alone:
        require_kueue()
    names = {"apportion": CONTROLLER} | ({} if given.alone else {"Kueue": KUEUE_PROCESS})
    runs = [asyncio.run(run(name, given.share)) for name in names.values()]
    print(f"{'':22}" + "".join(f"{title:>11}" for title in (*names, "target")))
    for row in runs[0]:
        figures = "".join(f"{each.get(row, 0):11,}" for each in runs)
        print(f"{row:22}{figures}{TARGETS.get(row, ''):>11}".rstrip())
    ours = runs[0]
    is_too_costly = ours["controller CPU s"] > MOST_CPU or ours["controller MiB"] >= MOST_MIB
    sys.exit(is_too_costly or ours["quota breaches"] > 0)


if __name__ == "__main__":
    main()
