"""The moves that free 97 in 500 nodes of a cluster that is 80% full, and the CPU that it takes.

Beside it is a baseline that empties the nodes with the fewest GPUs in use first, each pod going
to the fullest node that has room. The moves are replayed here, to see that each fits.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from apportion._model.quantities import parse_amount
from benchmarks.rig import measure, write_scenario
from benchmarks.scenarios.openb import GPU

RESOURCES = (GPU, "cpu", "memory")
MOST_ABOVE_BOUND, MOST_SECONDS = 0.03, 30


def size_of(amounts):
    return [parse_amount(name, amounts.get(name, "0")) for name in RESOURCES]


class Nodes:
    def __init__(self, items):
        self.free = {
            n["metadata"]["name"]: size_of(n["status"]["allocatable"])
            for n in items
            if n["kind"] == "Node"
        }
        self.pods = {name: set() for name in self.free}
        self.sizes, self.bare = {}, set()
        for pod in (each for each in items if each["kind"] == "Pod"):
            key = f"lab/pod/{pod['metadata']['name']}"
            self.sizes[key] = size_of(pod["spec"]["containers"][0]["resources"]["limits"])
            self.bare |= set() if "ownerReferences" in pod["metadata"] else {key}
            self._count(key, pod["spec"]["nodeName"], 1)

    def fits(self, pod, node):
        return all(map(int.__le__, self.sizes[pod], self.free[node]))

    def move(self, pod, source, target):
        if pod in self.bare or pod not in self.pods[source] or not self.fits(pod, target):
            sys.exit(f"{pod} cannot move from {source} to {target}")
        self._count(pod, source, -1)
        self._count(pod, target, 1)

    def empty(self):
        return sum(not pods for pods in self.pods.values())

    def _count(self, pod, node, sign):
        self.free[node] = [
            has - sign * n for has, n in zip(self.free[node], self.sizes[pod], strict=True)
        ]
        self.pods[node] ^= {pod}


def emptiest_first(nodes, wanted):
    """The moves that it makes, and the nodes that it frees."""
    count, empty = 0, nodes.empty()
    for source in sorted(nodes.free, key=lambda name: -nodes.free[name][0]):
        if empty == wanted or not nodes.pods[source] or nodes.pods[source] & nodes.bare:
            continue
        made = []
        for pod in sorted(
            nodes.pods[source], key=lambda key: (nodes.sizes[key], key), reverse=True
        ):
            others = (
                n for n, free in nodes.free.items() if free[0] and n != source and nodes.pods[n]
            )
            if target := min(
                (n for n in others if nodes.fits(pod, n)), key=nodes.free.get, default=""
            ):
                nodes.move(pod, source, target)
                made.append((pod, target))
        for pod, target in made if nodes.pods[source] else ():
            nodes.move(pod, target, source)
        if not nodes.pods[source]:
            count, empty = count + len(made), empty + 1
    return count, empty


def run(path, wanted):
    """Print a row, and return whether it meets the targets."""
    done = measure("defrag", path, "--free-nodes", str(wanted), "-o", "json")
    document, items = json.loads(done.output), json.loads(path.read_bytes())["items"]
    nodes = Nodes(items)
    for move in document["moves"]:
        nodes.move(move["pod"], move["from"], move["to"])
    count, bound = len(document["moves"]), document["bound"]
    if document["met"] and nodes.empty() < wanted:
        sys.exit(f"the moves free only {nodes.empty()} nodes")
    ours = f"{count} moves, bound {bound}" if document["met"] else f"only {document['nearest']}"
    baseline = "{} moves for {} nodes".format(*emptiest_first(Nodes(items), wanted))
    print(f"{path.stem}: {ours}, {done.cpu:.1f} CPU s; baseline {baseline}", flush=True)
    return document["met"] and count <= bound * (1 + MOST_ABOVE_BOUND) and done.cpu <= MOST_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--gpus-only", action="store_true", help="leave out CPU and memory")
    given = parser.parse_args()
    options, met = [str(given.nodes), *["--gpus-only"] * given.gpus_only], []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(given.seeds):
            path = write_scenario(
                Path(folder) / f"seed {seed}.json", "fragmented", *options, f"--seed={seed}"
            )
            met.append(run(path, given.nodes * 97 // 500))
    if given.nodes == 500 and not all(met):
        sys.exit("a target is missed")


if __name__ == "__main__":
    main()
