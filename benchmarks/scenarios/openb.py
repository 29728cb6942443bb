"""Print the Alibaba 2023 GPU trace as a JSON v1 List that needs all three planning stages.

The 1,523 real nodes are dealt into three clusters, and every real pod becomes a Job in the
queue of its QoS class. The trace has no clusters or quotas: those are made up here.
A share of a GPU is rounded up to a whole one, so demand (7,433) exceeds supply (6,212).
"""

import argparse
import csv
import gzip
import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from apportion._files import write_yaml
from benchmarks.rig import shared

Json = dict[str, Any]

KUEUE = "kueue.x-k8s.io/v1beta2"
GPU = "nvidia.com/gpu"
CLUSTERS = ("east", "north", "west")
QUOTA_PERCENT = {"ls": 55, "be": 35, "burstable": 8, "guaranteed": 2}
EPOCH = datetime(2023, 1, 1, tzinfo=UTC)
READY = [{"type": "Ready", "status": "True"}]


def rows(name: str) -> list[dict[str, str]]:
    with gzip.open(shared(f"data/traces/{name}.csv.gz"), "rt", newline="") as file:
        return list(csv.DictReader(file))


def amounts(group: list[dict[str, str]], gpu_column: str, percent: int = 100) -> dict[str, str]:
    cpu, memory, gpus = (
        sum(int(row[column]) for row in group) * percent // 100
        for column in ("cpu_milli", "memory_mib", gpu_column)
    )
    return {"cpu": f"{cpu}m", "memory": f"{memory}Mi", GPU: str(gpus)}


def manifest(api: str, kind: str, metadata: Json, **body: Json) -> Json:
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def fleet(nodes: list[dict[str, str]]) -> Iterator[Json]:
    apis = [{"groupVersion": "batch/v1", "resources": [{"name": "jobs", "kind": "Job"}]}]
    for index, cluster in enumerate(CLUSTERS):
        members = nodes[index :: len(CLUSTERS)]
        summary = {"allocatable": amounts(members, "gpu") | {"pods": str(110 * len(members))}}
        status = {"conditions": READY, "apiEnablements": apis, "resourceSummary": summary}
        name = {"name": cluster}
        spec = {"syncMode": "Push"}
        yield manifest("cluster.karmada.io/v1alpha1", "Cluster", name, spec=spec, status=status)
        for node in members:
            metadata = {
                "name": node["sn"],
                "labels": {"kubernetes.io/hostname": node["sn"]},
                "annotations": {"resource.karmada.io/cached-from-cluster": cluster},
            }
            allocatable = amounts([node], "gpu") | {"pods": "110"}
            status = {"allocatable": allocatable, "conditions": READY}
            yield manifest("v1", "Node", metadata, status=status)


def policies(nodes: list[dict[str, str]]) -> Iterator[Json]:
    yield manifest(KUEUE, "ResourceFlavor", {"name": "default"})
    for team, percent in QUOTA_PERCENT.items():
        quota = amounts(nodes, "gpu", percent)
        resources = [{"name": name, "nominalQuota": value} for name, value in quota.items()]
        flavors = [{"name": "default", "resources": resources}]
        groups = [{"coveredResources": list(quota), "flavors": flavors}]
        spec = {"cohortName": "all", "namespaceSelector": {}, "resourceGroups": groups}
        yield manifest("v1", "Namespace", {"name": team})
        yield manifest(KUEUE, "ClusterQueue", {"name": team}, spec=spec)
        local = {"name": "main", "namespace": team}
        yield manifest(KUEUE, "LocalQueue", local, spec={"clusterQueue": team})
    placement = {
        "replicaScheduling": {
            "replicaSchedulingType": "Divided",
            "replicaDivisionPreference": "Aggregated",
        },
        "spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}],
    }
    selectors = [{"apiVersion": "batch/v1", "kind": "Job"}]
    spec = {"resourceSelectors": selectors, "placement": placement}
    name = {"name": "jobs"}
    yield manifest("policy.karmada.io/v1alpha1", "ClusterPropagationPolicy", name, spec=spec)


def job(pod: dict[str, str]) -> Json:
    created = EPOCH + timedelta(seconds=int(pod["creation_time"]))
    metadata = {
        "name": pod["name"],
        "namespace": pod["qos"].lower(),
        "creationTimestamp": created.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "labels": {"kueue.x-k8s.io/queue-name": "main"},
    }
    resources = {"limits": amounts([pod], "num_gpu")}
    container = {"name": "main", "image": "example/task", "resources": resources}
    pod_spec = {"schedulerName": "apportion", "restartPolicy": "Never", "containers": [container]}
    template = {"spec": pod_spec}
    return manifest("batch/v1", "Job", metadata, spec={"suspend": True, "template": template})


def manifests(scale: int = 1) -> list[Json]:
    nodes, pods = (
        [row | {key: f"{row[key]}-{copy}"} for copy in range(scale) for row in rows(name)]
        for name, key in (("openb_node_list_all_node", "sn"), ("openb_pod_list_default", "name"))
    )
    return [*fleet(nodes), *policies(nodes), *map(job, pods)]


def gpus_packed(objects: list[Json], plan: Json) -> int:
    """How many GPUs a plan document gives to these jobs."""
    total = 0
    for each in objects:
        if each["kind"] == "Job":
            entry = plan["packing"].get("{namespace}/job/{name}".format_map(each["metadata"]), {})
            limits = each["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
            total += int(limits[GPU]) * sum(entry.get("nodes", {}).values())
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the openb trace as manifests.")
    parser.add_argument("--scale", type=int, default=1, help="repeat nodes and pods this often")
    parser.add_argument("--yaml", action="store_true", help="print it as kubectl's YAML")
    parser.add_argument(
        "--count-gpus", action="store_true", help="print the GPUs that the plan on stdin packs"
    )
    given = parser.parse_args()
    items = manifests(given.scale)
    if given.count_gpus:
        print(gpus_packed(items, json.load(sys.stdin)))
        return
    dump = {"apiVersion": "v1", "items": items, "kind": "List"}
    sys.stdout.write(write_yaml([dump]) if given.yaml else json.dumps(dump))


if __name__ == "__main__":
    main()
