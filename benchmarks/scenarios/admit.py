"""Print an admission benchmark scenario as a JSON v1 List of manifests.

    python -m benchmarks.scenarios.admit baseline > baseline.json

The output depends on nothing but the scenario's name, and Kueue's recorded decisions are for
exactly this output: keep the order of the random draws. Every workload is present from the start,
and none of them finishes.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

Manifest = dict[str, Any]

API_VERSION = "kueue.x-k8s.io/v1beta2"
EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
RECLAIM = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}


def manifest(kind: str, spec: Manifest, **metadata: str) -> Manifest:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def amounts(cpu: int, memory_gib: int = 0) -> dict[str, str]:
    """A resource list, which leaves memory out when it is zero."""
    return {"cpu": str(cpu)} | ({"memory": f"{memory_gib}Gi"} if memory_gib else {})


def team(
    name: str,
    cohort: str,
    flavors: Sequence[str],
    nominal: Mapping[str, str],
    borrowing_limit: Mapping[str, str],
    preemption: Mapping[str, str],
) -> Iterator[Manifest]:
    """A Namespace, a ClusterQueue and the LocalQueue that joins them."""
    quotas = [
        {"name": resource, "nominalQuota": quota, "borrowingLimit": borrowing_limit[resource]}
        for resource, quota in nominal.items()
    ]
    group = {
        "coveredResources": list(nominal),
        "flavors": [{"name": flavor, "resources": quotas} for flavor in flavors],
    }
    spec = {
        "cohortName": cohort,
        "namespaceSelector": {},
        "preemption": dict(preemption),
        "resourceGroups": [group],
    }
    yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    yield manifest("ClusterQueue", spec, name=name)
    yield manifest("LocalQueue", {"clusterQueue": name}, name="jobs", namespace=name)


def workload(
    serial: int, owner: str, priority: int, requests: Mapping[str, str], pods: int = 1
) -> Manifest:
    """A pending workload, created `serial` seconds after the epoch."""
    container = {"name": "main", "image": "job", "resources": {"requests": dict(requests)}}
    pod_set = {"name": "main", "count": pods, "template": {"spec": {"containers": [container]}}}
    return manifest(
        "Workload",
        {"queueName": "jobs", "priority": priority, "podSets": [pod_set]},
        name=f"job-{serial}",
        namespace=owner,
        uid=f"00000000-0000-4000-8000-{serial:012x}",
        creationTimestamp=f"{EPOCH + timedelta(seconds=serial):%Y-%m-%dT%H:%M:%SZ}",
    )


def running(serial: int, owner: str, priority: int, requests: Mapping[str, str]) -> Manifest:
    """A one-pod workload that was admitted to the `default` flavor when it was created."""
    result = workload(serial, owner, priority, requests)
    since = result["metadata"]["creationTimestamp"]
    assignment = {
        "name": "main",
        "count": 1,
        "flavors": dict.fromkeys(requests, "default"),
        "resourceUsage": dict(requests),
    }
    result["status"] = {
        "admission": {"clusterQueue": owner, "podSetAssignments": [assignment]},
        "conditions": [
            {"type": t, "status": "True", "reason": t, "message": "", "lastTransitionTime": since}
            for t in ("QuotaReserved", "Admitted")
        ],
    }
    return result


def baseline() -> Iterator[Manifest]:
    """5 cohorts of 6 queues and 15,000 pending workloads of three sizes, far over quota."""
    # How many per queue, milliseconds between arrivals, priority, CPUs.
    sizes = [(350, 100, 50, 1), (100, 500, 100, 5), (50, 1200, 200, 20)]
    teams = [f"team-{i}" for i in range(30)]
    yield manifest("ResourceFlavor", {}, name="default")
    for i, name in enumerate(teams):
        yield from team(name, f"cohort-{i // 6}", ["default"], amounts(20), amounts(100), RECLAIM)
    arrivals = sorted(
        (i * gap, name, priority, cpu)
        for name in teams
        for total, gap, priority, cpu in sizes
        for i in range(total)
    )
    for serial, (_, name, priority, cpu) in enumerate(arrivals):
        yield workload(serial, name, priority, amounts(cpu))


def large() -> Iterator[Manifest]:
    """1,000 queues in 10 cohorts, 3 flavors, 50,000 pending workloads, no preemption."""
    rng = random.Random(1)
    flavors = ["reserved", "on-demand", "spot"]
    teams = [f"team-{i}" for i in range(1000)]
    for flavor in flavors:
        yield manifest("ResourceFlavor", {"nodeLabels": {"capacity-type": flavor}}, name=flavor)
    for i, name in enumerate(teams):
        cpu = rng.choice([24, 48, 72])
        quota = amounts(cpu, 4 * cpu)
        yield from team(name, f"cohort-{i // 100}", flavors, quota, quota, {})
    for serial in range(50_000):
        cpu = rng.choice([1, 2, 4, 8])
        requests = amounts(cpu, cpu * rng.choice([2, 4]))
        priority = rng.choice([0, 100, 200])
        yield workload(serial, rng.choice(teams), priority, requests, pods=rng.randint(1, 3))


def preempt() -> Iterator[Manifest]:
    """200 queues in 10 cohorts, filled by 10,000 low-priority workloads; 2,000 arrivals.

    Half of the queues start above their nominal quota and half below it, so arrivals
    both reclaim from neighbours and displace work in their own queue.
    """
    rng = random.Random(2)
    serials = count()
    teams = [f"team-{i}" for i in range(200)]
    quota = amounts(100, 400)
    yield manifest("ResourceFlavor", {}, name="default")
    for i, name in enumerate(teams):
        yield from team(name, f"cohort-{i // 20}", ["default"], quota, quota, RECLAIM)
    for i, name in enumerate(teams):
        for _ in range(60 if i % 2 else 40):
            yield running(next(serials), name, rng.choice([0, 10, 20]), amounts(2, 8))
    for name in teams * 10:
        cpu = rng.choice([2, 4, 8])
        yield workload(next(serials), name, 1000, amounts(cpu, 4 * cpu))


SCENARIOS: dict[str, Callable[[], Iterator[Manifest]]] = {
    "baseline": baseline,
    "large": large,
    "preempt": preempt,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a scenario as a JSON v1 List.")
    parser.add_argument("scenario", choices=SCENARIOS)
    items = list(SCENARIOS[parser.parse_args().scenario]())
    sys.stdout.write(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}) + "\n")


if __name__ == "__main__":
    main()
