"""A dry run beside a real Kueue, under churn in cohorts. `$APPORTION_KUEUE` is Kueue's binary.

Each cohort has four ClusterQueues that lend to each other and preempt, one of them StrictFIFO,
with two flavors. Workloads of random sizes and priorities arrive a little faster than they can run.
One more dry run is given the opposite of Kueue's setting for fair sharing, to show that a real
difference is not put down to timing.
"""

import argparse
import asyncio
import json
import random
import sys
from collections import Counter

from benchmarks.controller_rig import (
    CONTROLLER,
    KUEUE_PROCESS,
    control_plane,
    install_kueue,
    require_kueue,
    start_controller,
    while_alive,
)
from benchmarks.controller_runner import KUEUE, Arrival, Runner

MOST_DIFFERED = 0.01
MISCONFIGURED = "misconfigured"
_FAIR = {"fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}}
_FLAVORS = ("reserved", "spot")
_QUOTA, _SIZES, _QUEUES = 4, (1, 1, 2, 2, 3, 4, 6), 4
_LOAD = 1.1


def manifest(kind, name, spec, **metadata):
    metadata["name"] = name
    return {"apiVersion": f"{KUEUE}/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}


def queues(cohorts):
    yield from (manifest("ResourceFlavor", name, {}) for name in _FLAVORS)
    flavors = [
        {"name": f, "resources": [{"name": "cpu", "nominalQuota": _QUOTA}]} for f in _FLAVORS
    ]
    for number in range(cohorts * _QUEUES):
        name, place = f"q{number}", number % _QUEUES
        spec = {
            "cohortName": f"cohort{number // _QUEUES}",
            "namespaceSelector": {},
            "queueingStrategy": "BestEffortFIFO" if place else "StrictFIFO",
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}],
            "preemption": {
                "reclaimWithinCohort": ("Any", "Any", "LowerPriority", "Never")[place],
                "withinClusterQueue": "Never" if place == 1 else "LowerPriority",
            },
        }
        yield manifest("ClusterQueue", name, spec)
        yield manifest("LocalQueue", name, {"clusterQueue": name}, namespace="default")


def arrivals(cohort, count, run_time, draw):
    capacity = _QUEUES * _QUOTA * len(_FLAVORS)
    rate, at = _LOAD * capacity / (run_time * sum(_SIZES) / len(_SIZES)), 0
    for number in range(count):
        at += draw.expovariate(rate)
        requests = {"requests": {"cpu": str(draw.choice(_SIZES))}}
        pod = {"containers": [{"name": "main", "image": "task", "resources": requests}]}
        place = draw.choices(range(_QUEUES), weights=(2, 4, 1, 3))[0]
        spec = {
            "queueName": f"q{cohort * _QUEUES + place}",
            "priority": draw.choice((0, 0, 0, 10, 100)),
            "podSets": [{"name": "main", "count": 1, "template": {"spec": pod}}],
        }
        made = manifest("Workload", f"job-{cohort}-{number}", spec, namespace="default")
        yield Arrival(at, draw.uniform(0.2, 1.8) * run_time, made)


def finish(plane, name):
    """Stop a dry run and print its report. Returns the share of verdicts that are `differed`."""
    process = plane.processes.pop(name)
    process.terminate()
    process.wait()
    print((plane.folder / f"{name}.out").read_text())
    entries = map(json.loads, (plane.folder / f"{name}.log").read_text().splitlines())
    counts = Counter(entry["verdict"] for entry in entries if "verdict" in entry)
    return counts["differed"] / counts.total()


async def run(given):
    draw, each = random.Random(given.seed), given.workloads // given.cohorts
    streams = [list(arrivals(n, each, given.run_time, draw)) for n in range(given.cohorts)]
    async with control_plane() as (plane, client):
        plane.namespace("default")
        install_kueue(plane, **_FAIR if given.fair_sharing else {}).start()
        plane.create(*queues(given.cohorts))
        other = plane.folder / "other.json"
        head = {"apiVersion": f"config.{KUEUE}/v1beta2", "kind": "Configuration"}
        other.write_text(json.dumps(head if given.fair_sharing else head | _FAIR))
        options = (plane.kubeconfig_for("apportion-system", "apportion"), "--stages=admit")
        for name, more in ((CONTROLLER, ()), (MISCONFIGURED, (f"--kueue-config={other}",))):
            start_controller(plane, *options, "--dry-run", *more, name=name, until="watching")
        resource = (await client.discover([KUEUE]))[KUEUE, "Workload"]
        await while_alive(plane, KUEUE_PROCESS, Runner(client, resource, streams).play())
        await asyncio.sleep(2)
        print("With the opposite setting for fair sharing:\n")
        shown = finish(plane, MISCONFIGURED)
        print("With Kueue's own configuration:\n")
        differed = finish(plane, CONTROLLER)
    print(f"{differed:.2%} differed (target: under {MOST_DIFFERED:.0%});", end=" ")
    print(f"with the opposite setting, {shown:.2%}")
    return differed >= MOST_DIFFERED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, default=600)
    parser.add_argument("--cohorts", type=int, default=3)
    parser.add_argument("--run-time", type=float, default=4, help="the mean, in seconds")
    parser.add_argument("--fair-sharing", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    require_kueue()
    sys.exit(asyncio.run(run(given)))


if __name__ == "__main__":
    main()
