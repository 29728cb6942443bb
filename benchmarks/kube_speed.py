"""The CPU that the strategy `kube-scheduler` takes, beside kube-scheduler and beside `apportion`.

First 5,000 pending Pods on 1,000 nodes are dumped from a real API server and planned, and then
kube-scheduler binds them. It scores only some of the nodes for each Pod, and the plan all of them.
Then Alibaba's GPU trace is planned under both strategies. Each plan is a whole process.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from pathlib import Path

from apportion._kube.resources import PODS
from benchmarks.controller_pods import NODES, PEER, node, pod, until_bound
from benchmarks.controller_rig import control_plane, while_alive
from benchmarks.rig import measure, shared, write_scenario

MOST_OF_PEER, MOST_OF_OURS = 1 / 8, 2


async def beside_peer(nodes, pods, runs):
    async with control_plane() as (plane, client):
        plane.namespace("default")
        await asyncio.gather(*(client.create(NODES, node(n)) for n in range(nodes)))
        await asyncio.gather(
            *(client.create(PODS, pod(n, "default-scheduler")) for n in range(pods))
        )
        dump = plane.folder / "dump.json"
        dump.write_text(plane.kubectl("get", "nodes,pods", "-A", "-o", "json"))
        plan = measure("plan", dump, "-o", "json", runs=runs)
        summary = json.loads(plan.output)["summary"]
        if summary["podsPacked"] != pods or summary["schedulers"] != {PEER: pods}:
            sys.exit(f"the plan is not of all the Pods under {PEER}: {summary}")
        plane.start_scheduler()
        await while_alive(plane, PEER, until_bound(plane, client, pods))
        return plan.cpu, plane.cpu_seconds(PEER)


def beside_ours(runs):
    """The two take turns, so that a change in the machine's load falls on both."""
    with tempfile.TemporaryDirectory() as folder:
        trace = write_scenario(Path(folder) / "trace.json", "openb")
        turns = [
            [
                measure("plan", trace, "--strategy", name, "-o", "json").cpu
                for name in (PEER, "apportion")
            ]
            for _ in range(runs)
        ]
    return map(min, zip(*turns, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3, help="of each plan; the least counts")
    given = parser.parse_args()
    shared("data/traces")
    plan, peer = asyncio.run(beside_peer(given.nodes, given.pods, given.runs))
    print(f"The dump: {plan:.2f} CPU s to plan, {peer:.1f} for {PEER} to bind: 1/{peer / plan:.1f}")
    predicted, ours = beside_ours(given.runs)
    ratio = predicted / ours
    print(f"The trace: {predicted:.2f} CPU s under {PEER}, {ours:.2f} under ours: {ratio:.2f}x")
    if plan > MOST_OF_PEER * peer or ratio > MOST_OF_OURS:
        sys.exit(f"Missed: at most 1/{1 / MOST_OF_PEER:g}, and {MOST_OF_OURS}x")


if __name__ == "__main__":
    main()
