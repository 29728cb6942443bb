"""Print a placement benchmark scenario as a JSON v1 List.

fleet: 100 clusters in 10 regions, known by summary only, and 10,000 bindings.
nodes: one cluster of 5,000 Nodes and 100,000 Pods, and 1,000 bindings.

The output is the same on every run, and Karmada's recorded decisions are for exactly this
output: keep the order of the random draws. Each binding is a separate decision against the
same state (`--isolated`), since together they ask for several times the free capacity.
"""

import argparse
import json
import sys
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
UNITS = {"cpu": "m", "memory": "Mi"}
PROVIDERS = ["aws", "gcp", "azure", "onprem"]
REGIONS = [f"{area}-{side}" for area in ("us", "eu", "ap", "sa", "af") for side in ("east", "west")]
ZONES = [f"us-east-{letter}" for letter in "abc"]
APIS = {
    "v1": ["ConfigMap", "Namespace", "Node", "Pod", "Secret", "Service", "ServiceAccount"],
    "apps/v1": ["ControllerRevision", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"],
    "autoscaling/v2": ["HorizontalPodAutoscaler"],
    "batch/v1": ["CronJob", "Job"],
    "rbac.authorization.k8s.io/v1": ["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"],
}
POOLS = {
    "general": {"cpu": 31_850, "memory": 126_000, "pods": 110},
    "compute": {"cpu": 63_770, "memory": 126_000, "pods": 110},
    "memory": {"cpu": 31_850, "memory": 254_000, "pods": 58},
    "gpu": {"cpu": 95_690, "memory": 760_000, "pods": 110, GPU: 8},
}
DIVIDED = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}
DYNAMIC = {**DIVIDED, "weightPreference": {"dynamicWeight": "AvailableReplicas"}}
AGGREGATED = {**DIVIDED, "replicaDivisionPreference": "Aggregated"}
DUPLICATED = {"replicaSchedulingType": "Duplicated"}
DEDICATED = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
TOLERATION = {"key": "dedicated", "operator": "Exists"}


def quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: f"{amount}{UNITS.get(name, '')}" for name, amount in amounts.items()}


def one_of(key: str, values: list[str]) -> Json:
    return {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}


def request(rng: Random) -> dict[str, int]:
    cpu = rng.choice([100, 250, 250, 500, 500, 750, 1000, 1500, 2000, 4000, 8000])
    amounts = {"cpu": cpu, "memory": cpu * rng.choice([1, 2, 3, 4, 6, 8]) * 128 // 125}
    return {**amounts, GPU: rng.choice([1, 2, 4])} if rng.random() < 0.08 else amounts


def cluster(
    name: str, labels: Json, spec: Json, total: Mapping[str, int], used: Mapping[str, int]
) -> Json:
    ready = {"type": "Ready", "status": "True", "reason": "ClusterReady", "message": ""}
    return {
        "apiVersion": "cluster.karmada.io/v1alpha1",
        "kind": "Cluster",
        "metadata": {"name": name, "labels": labels},
        "spec": {"syncMode": "Push", **spec},
        "status": {
            "conditions": [{**ready, "lastTransitionTime": "2026-01-01T00:00:00Z"}],
            "apiEnablements": [
                {"groupVersion": v, "resources": [{"name": f"{k.lower()}s", "kind": k} for k in ks]}
                for v, ks in APIS.items()
            ],
            "resourceSummary": {"allocatable": quantities(total), "allocated": quantities(used)},
        },
    }


def binding(rng: Random, number: int, spec: Json) -> Json:
    meta = {"namespace": f"team-{number % 50}", "name": f"app-{number}"}
    uid = str(uuid.UUID(int=rng.getrandbits(128), version=4))
    resource = {"apiVersion": "apps/v1", "kind": "Deployment", **meta, "uid": uid}
    return {
        "apiVersion": "work.karmada.io/v1alpha2",
        "kind": "ResourceBinding",
        "metadata": meta,
        "spec": {"resource": resource, **spec},
    }


def spread(field: str, least: int, most: int) -> Json:
    return {"spreadByField": field, "minGroups": least, "maxGroups": most}


def affinity(rng: Random, names: list[str]) -> Json:
    options: list[Json] = [
        {"clusterNames": rng.sample(names, rng.randint(4, 12))},
        {"labelSelector": {"matchLabels": {"env": rng.choice(["prod", "prod", "staging"])}}},
        {"fieldSelector": one_of("region", rng.sample(REGIONS, rng.randint(3, 6)))},
        {"fieldSelector": one_of("provider", rng.sample(PROVIDERS, 2))},
        {"exclude": rng.sample(names, 3)},
    ]
    return rng.choice(options)


def placement(rng: Random, names: list[str]) -> Json:
    weights = [
        {"targetCluster": {"fieldSelector": one_of("region", [name])}, "weight": rng.randint(1, 5)}
        for name in rng.sample(REGIONS, 3)
    ]
    static = {**DIVIDED, "weightPreference": {"staticWeightList": weights}}
    strategies: list[Json] = [DYNAMIC, DUPLICATED, static, AGGREGATED]
    strategy = rng.choices(strategies, [40, 25, 20, 15])[0]
    result: Json = {"replicaScheduling": strategy}
    scope, shape = rng.random(), rng.random()
    if scope < 0.1:
        groups = ("primary", "backup")
        result["clusterAffinities"] = [{"affinityName": g, **affinity(rng, names)} for g in groups]
    elif scope < 0.75:
        result["clusterAffinity"] = affinity(rng, names)
    if strategy is not static and shape < 0.35:
        result["spreadConstraints"] = [spread("cluster", rng.randint(1, 3), rng.randint(3, 8))]
    elif strategy is not static and shape < 0.6:
        regions = spread("region", 2, rng.randint(2, 4))
        result["spreadConstraints"] = [regions, spread("cluster", rng.randint(2, 4), 6)]
    if rng.random() < 0.2:
        result["clusterTolerations"] = [TOLERATION]
    return result


def fleet(rng: Random) -> Iterator[Json]:
    """Bindings share 300 profiles of placement and request; a fifth are being rescaled."""
    names = [f"member{i:03d}" for i in range(100)]
    for i, name in enumerate(names):
        region, size = REGIONS[i % 10], rng.randint(10, 200)
        total = {k: v * size for k, v in POOLS[rng.choice(list(POOLS))].items()}
        used = {k: int(v * rng.uniform(0.4, 0.9)) for k, v in total.items()}
        spec: Json = {"provider": rng.choice(PROVIDERS), "region": region, "zones": [f"{region}-a"]}
        if rng.random() < 0.1:
            spec["taints"] = [DEDICATED]
        yield cluster(name, {"env": rng.choice(["prod", "prod", "staging"])}, spec, total, used)
    profiles = [(placement(rng, names), quantities(request(rng))) for _ in range(300)]
    for number in range(10_000):
        policy, needs = rng.choice(profiles)
        replicas = min(1000, 1 + int(rng.lognormvariate(2.3, 1.2)))
        spec = {"placement": policy, "replicas": replicas}
        spec["replicaRequirements"] = {"resourceRequest": needs}
        if rng.random() < 0.2:
            homes = policy.get("clusterAffinity", {}).get("clusterNames", names)
            spec["clusters"] = [
                {"name": home, "replicas": rng.randint(1, replicas)}
                for home in sorted(rng.sample(homes, 2))
            ]
        yield binding(rng, number, spec)


def member(rng: Random) -> Iterator[Json]:
    """Nodes with twenty Pods each, then the Cluster whose summary adds them up."""
    origin = {"resource.karmada.io/cached-from-cluster": "member1"}
    total: Counter[str] = Counter()
    used: Counter[str] = Counter()
    for i in range(5_000):
        name, pool = f"node-{i:04d}", rng.choices(list(POOLS), [55, 20, 15, 10])[0]
        size, load = POOLS[pool], rng.uniform(0.4, 1.0)
        labels = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/arch": rng.choice(["amd64", "amd64", "arm64"]),
            "topology.kubernetes.io/zone": ZONES[i % 3],
            "pool": pool,
        }
        total.update(size)
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels, "annotations": origin},
            "spec": {"taints": [DEDICATED]} if rng.random() < 0.1 else {},
            "status": {"allocatable": quantities(size)},
        }
        for j in range(20):
            needs = {k: int(size[k] * load * rng.uniform(0.035, 0.05)) for k in UNITS}
            resources = {"requests": quantities(needs)}
            if j < size.get(GPU, 0) * load - 1:
                needs[GPU] = 1
                resources = {"requests": quantities(needs), "limits": {GPU: "1"}}
            used.update(needs, pods=1)
            container = {"name": "main", "image": "registry.example/app:1", "resources": resources}
            yield {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"namespace": "default", "name": f"pod-{i}-{j}", "annotations": origin},
                "spec": {"nodeName": name, "containers": [container]},
                "status": {"phase": "Running"},
            }
    yield cluster("member1", {}, {"region": "us-east", "zones": ZONES}, total, used)


def nodes(rng: Random) -> Iterator[Json]:
    yield from member(rng)
    for number in range(1_000):
        terms = [one_of("topology.kubernetes.io/zone", rng.sample(ZONES, rng.randint(1, 2)))]
        selectors = [{"kubernetes.io/arch": "amd64"}, {"pool": rng.choice(list(POOLS))}]
        claims = {
            "nodeSelector": rng.choice(selectors),
            "hardNodeAffinity": {"nodeSelectorTerms": terms},
            "tolerations": [TOLERATION],
        }
        requirements: Json = {"resourceRequest": quantities(request(rng))}
        if claim := {k: v for k, v in claims.items() if rng.random() < 0.4}:
            requirements["nodeClaim"] = claim
        spec: Json = {"placement": {"replicaScheduling": DYNAMIC}}
        spec["replicas"] = min(5000, 1 + int(rng.lognormvariate(4.5, 1.6)))
        yield binding(rng, number, {**spec, "replicaRequirements": requirements})


def main() -> None:
    scenarios = {"fleet": fleet, "nodes": nodes}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenario", choices=scenarios)
    items = scenarios[parser.parse_args().scenario](Random(1))
    sys.stdout.write('{"apiVersion":"v1","kind":"List","items":[\n')
    for i, item in enumerate(items):
        sys.stdout.write((",\n" if i else "") + json.dumps(item, separators=(",", ":")))
    sys.stdout.write("\n]}\n")


if __name__ == "__main__":
    main()
