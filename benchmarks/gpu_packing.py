"""The packing experiment of the FGD paper, through the whole `apportion plan` process.

Weng et al., "Beware of Fragmentation" (USENIX ATC 2023): the pods of Alibaba's 2023 trace are
shuffled, brought to 130% of the GPUs, and offered one at a time to its 1,213 GPU nodes. A figure
is the percentage of GPU that is allocated when that much demand has arrived. The plan is replayed
here, and counts only if nothing is overcommitted and every pod that it declines fits nowhere.
"""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.rig import SCHEDULERS, measure
from benchmarks.scenarios.openb import GPU, manifest, rows

MODEL = "nvidia.com/gpu.product"
LOAD = 1.3
FIRST_SEED = 42
SEEDS = {"default": 10, "gpuspec33": 3, "multigpu40": 3}
# The paper's means at 100% and 130%: FGD for least-fragment, and its BestFit.
PUBLISHED = {
    "least-fragment": {
        "default": (95.23, 95.39),
        "gpuspec33": (87.84, 94.55),
        "multigpu40": (96.91, 96.99),
    },
    "best-fit": {
        "default": (92.86, 93.08),
        "gpuspec33": (80.39, 93.09),
        "multigpu40": (95.10, 95.23),
    },
}


def demand(pod):
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def is_share(pod):
    return 0 < int(pod["gpu_milli"]) < 1000


def models(pod):
    return sorted(set(filter(None, pod.get("gpu_spec", "").split("|"))))


def draw(pod_list, seed, whole):
    """The nodes and the pods, each by a name that sorts in their drawn order."""
    rng = random.Random(seed)
    nodes, original = rows("openb_node_list_gpu_node"), rows(f"openb_pod_list_{pod_list}")
    if whole:
        original = [pod | {"gpu_milli": "1000"} if is_share(pod) else pod for pod in original]
    pods = list(original)
    rng.shuffle(nodes)
    rng.shuffle(pods)
    target = LOAD * 1000 * sum(int(node["gpu"]) for node in nodes)
    total = sum(map(demand, pods))
    if total < target:
        while total + int((pod := rng.choice(original))["gpu_milli"]) <= target:
            pods.append(pod)
            total += demand(pod)
    else:
        while total > target:
            total -= demand(pods.pop(rng.randrange(len(pods))))
    return (
        {f"node-{number:04}": node for number, node in enumerate(nodes)},
        {f"pod-{number:05}": pod for number, pod in enumerate(pods)},
    )


def node_manifest(name, node):
    allocatable = {"cpu": f"{node['cpu_milli']}m", "memory": f"{node['memory_mib']}Mi"}
    status = {"allocatable": allocatable | {GPU: node["gpu"], "pods": "1000"}}
    return manifest("v1", "Node", {"name": name, "labels": {MODEL: node["model"]}}, status=status)


def pod_manifest(name, pod):
    metadata = {"name": name}
    limits = {"cpu": f"{pod['cpu_milli']}m", "memory": f"{pod['memory_mib']}Mi"}
    if is_share(pod):
        metadata["annotations"] = {"gpu-fraction": str(int(pod["gpu_milli"]) / 1000)}
    else:
        limits[GPU] = pod["num_gpu"]
    spec = {"containers": [{"name": "main", "image": "task", "resources": {"limits": limits}}]}
    if models(pod):
        terms = [{"matchExpressions": [{"key": MODEL, "operator": "In", "values": models(pod)}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    return manifest("v1", "Pod", metadata, spec=spec)


class FreeCapacity:
    """One node, kept apart from the planner's own accounting."""

    def __init__(self, node):
        self.cpu, self.memory = int(node["cpu_milli"]), int(node["memory_mib"])
        self.model, self.unused, self.shared = node["model"], int(node["gpu"]), {}

    def fits(self, pod):
        if self.cpu < int(pod["cpu_milli"]) or self.memory < int(pod["memory_mib"]):
            return False
        if models(pod) and self.model not in models(pod):
            return False
        if is_share(pod) and any(left >= demand(pod) for left in self.shared.values()):
            return True
        return self.unused >= int(pod["num_gpu"])

    def reserve(self, pod, device):
        did_fit = self.fits(pod)
        self.cpu -= int(pod["cpu_milli"])
        self.memory -= int(pod["memory_mib"])
        if is_share(pod):
            self.unused -= device not in self.shared
            self.shared[device] = self.shared.get(device, 1000) - demand(pod)
        else:
            self.unused -= int(pod["num_gpu"])
        return did_fit and min([self.unused, *self.shared.values()]) >= 0


def replay(nodes, pods, packing):
    """The allocation at 100% and at 130% of demand."""
    free = {name: FreeCapacity(node) for name, node in nodes.items()}
    capacity = 1000 * sum(node.unused for node in free.values())
    allocations, fit_nowhere = defaultdict(list), set()
    arrived = allocated = 0
    for name, pod in pods.items():
        entry = packing[f"default/pod/{name}"]
        requirements = pod["cpu_milli"], pod["memory_mib"], demand(pod), *models(pod)
        if entry["nodes"]:
            (node,) = entry["nodes"]
            if not free[node].reserve(pod, entry["pods"][0]["device"] if is_share(pod) else None):
                raise SystemExit(f"{name} overcommits {node}")
            allocated += demand(pod)
        elif requirements not in fit_nowhere:
            if any(node.fits(pod) for node in free.values()):
                raise SystemExit(f"{name} was declined, but it fits")
            fit_nowhere.add(requirements)
        arrived += demand(pod)
        allocations[round(100 * arrived / capacity)].append(100 * allocated / capacity)
    return mean(allocations[100]), mean(allocations[130])


def run(pod_list, seed, strategy, whole):
    nodes, pods = draw(pod_list, seed, whole)
    items = [*map(node_manifest, nodes, nodes.values()), *map(pod_manifest, pods, pods.values())]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "experiment.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        options = SCHEDULERS.get(strategy, ("--strategy", strategy))
        result = measure("plan", path, *options, "-o", "json")
    return *replay(nodes, pods, json.loads(result.output)["packing"]), result.cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="append", choices=SEEDS, dest="lists")
    strategies = [*PUBLISHED, *SCHEDULERS]
    parser.add_argument("--strategy", action="append", choices=strategies, dest="strategies")
    parser.add_argument("--whole-gpus", action="store_true", help="round each share up to a GPU")
    parser.add_argument("--seeds", type=int, help="by default 10 of the default list, else 3")
    given = parser.parse_args()
    print(f"{'list':12}{'strategy':16}{'seeds':>5}  {'mean':15}{'lowest':15}{'paper':15}most CPU s")
    for pod_list in given.lists or SEEDS:
        seeds = range(FIRST_SEED, FIRST_SEED + (given.seeds or SEEDS[pod_list]))
        for strategy in given.strategies or strategies:
            runs = (run(pod_list, seed, strategy, given.whole_gpus) for seed in seeds)
            *figures, cpu = zip(*runs, strict=True)
            pairs = [map(mean, figures), map(min, figures)]
            if strategy in PUBLISHED and not given.whole_gpus:
                pairs.append(PUBLISHED[strategy][pod_list])
            cells = "".join(f"{full:.2f} / {over:.2f}  " for full, over in pairs).ljust(45)
            print(f"{pod_list:12}{strategy:16}{len(seeds):5}  {cells}{max(cpu):.1f}", flush=True)


if __name__ == "__main__":
    main()
