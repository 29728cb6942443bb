"""Print eight-GPU nodes that whole-GPU pods of the Alibaba 2023 trace fill to 80%, at random.

Each pod is drawn from the trace and put on a random node that has room. One in twenty has no
owner, and each of the others is a Job's. The nodes are the trace's commonest with eight GPUs.
"""

import argparse
import json
import random
import sys
from collections import Counter

from benchmarks.scenarios.openb import GPU, READY, amounts, manifest, rows

COLUMNS = ("cpu_milli", "memory_mib")


def manifests(nodes, seed=0, *, gpus_only=False):
    chance = random.Random(seed)
    kinds = [row for row in rows("openb_node_list_all_node") if row["gpu"] == "8"]
    shape = Counter(tuple(row[name] for name in COLUMNS) for row in kinds).most_common(1)[0][0]
    kind = dict(zip((*COLUMNS, "gpu"), (*shape, "8"), strict=True))
    pods = [row for row in rows("openb_pod_list_default") if row["gpu_milli"] == "1000"]
    free = {f"n{number:04}": [*map(int, shape), 8] for number in range(nodes)}
    names, left, number = list(free), nodes * 8 * 4 // 5, 0
    for name in names:
        status = {"allocatable": amounts([kind], "gpu") | {"pods": "110"}, "conditions": READY}
        labels = {"kubernetes.io/hostname": name}
        yield manifest("v1", "Node", {"name": name, "labels": labels}, status=status)
    while left:
        pod = chance.choice(pods)
        size = [*(0 if gpus_only else int(pod[name]) for name in COLUMNS), int(pod["num_gpu"])]
        tried = (chance.choice(names) for _ in range(200))
        node = next((n for n in tried if all(map(int.__le__, size, free[n]))), None)
        if node and size[-1] <= left:
            free[node] = [has - takes for has, takes in zip(free[node], size, strict=True)]
            left, number = left - size[-1], number + 1
            limits = {GPU: pod["num_gpu"]} if gpus_only else amounts([pod], "num_gpu")
            yield from _running(f"p{number:05}", node, limits, is_owned=chance.random() >= 0.05)


def _running(name, node, limits, *, is_owned):
    container = {"name": "main", "image": "example/task", "resources": {"limits": limits}}
    spec = {"restartPolicy": "Never", "containers": [container]}
    metadata = {"name": name, "namespace": "lab"}
    if is_owned:
        yield manifest("batch/v1", "Job", dict(metadata), spec={"template": {"spec": spec}})
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": True}
        metadata["ownerReferences"] = [owner]
    bound = spec | {"nodeName": node}
    yield manifest("v1", "Pod", metadata, spec=bound, status={"phase": "Running"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gpus-only", action="store_true", help="leave out CPU and memory")
    given = parser.parse_args()
    items = list(manifests(given.nodes, given.seed, gpus_only=given.gpus_only))
    json.dump({"apiVersion": "v1", "items": items, "kind": "List"}, sys.stdout)


if __name__ == "__main__":
    main()
