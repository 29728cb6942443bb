"""Binding 5,000 Pods to 1,000 nodes through a real API server, beside kube-scheduler.

Each scheduler gets a fresh control plane that already holds the nodes and Pods, and runs as its own
user under RBAC. The clock runs from the start of its process until no Pod is unbound.
"""

import argparse
import asyncio
import sys
import time
from collections import Counter
from typing import NamedTuple

from apportion._kube.resources import PODS, ApiResource, key_of
from benchmarks.controller_rig import (
    CONTROLLER,
    control_plane,
    peak_mib,
    start_controller,
    while_alive,
)

NODES = ApiResource("", "v1", "nodes", "Node", namespaced=False)
NODE_CPUS = 16
PEER = "kube-scheduler"


class Run(NamedTuple):
    seconds: float
    cpu: float
    server_cpu: float
    mib: int


def node(number):
    name = f"node-{number:04}"
    room = {"cpu": str(NODE_CPUS), "memory": "64Gi", "pods": "110"}
    labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": f"z{number % 3}"}
    conditions = [{"type": "Ready", "status": "True"}]
    status = {"capacity": room, "allocatable": room, "conditions": conditions}
    return {"metadata": {"name": name, "labels": labels}, "status": status}


def pod(number, scheduler):
    requests = {"cpu": str(1 + number % 4), "memory": f"{1 + number % 7}Gi"}
    container = {"name": "main", "image": "task", "resources": {"requests": requests}}
    spec = {"schedulerName": scheduler, "containers": [container]}
    return {"metadata": {"namespace": "default", "name": f"pod-{number:05}"}, "spec": spec}


async def until_bound(plane, client, count):
    """Wait for a few Pods, and only then for all: a watch would take CPU from what it measures."""
    for number in range(count - 1, -1, -max(count // 20, 1)):
        key = key_of(pod(number, ""))
        while "nodeName" not in (await client.get(PODS, key))["spec"]:
            await asyncio.sleep(0.1)
    unbound = "/api/v1/pods?fieldSelector=spec.nodeName%3D&resourceVersion=0"
    while plane.request("GET", unbound)["items"]:
        await asyncio.sleep(0.1)


async def fullest_node(client):
    used = Counter()
    for each in (await client.list_all(PODS)).objects:
        requests = each["spec"]["containers"][0]["resources"]["requests"]
        used[each["spec"]["nodeName"]] += int(requests["cpu"])
    return max(used.values())


async def run(name, nodes, pods):
    async with control_plane() as (plane, client):
        plane.namespace("default")
        scheduler = "default-scheduler" if name == PEER else "apportion"
        await asyncio.gather(*(client.create(NODES, node(n)) for n in range(nodes)))
        await asyncio.gather(*(client.create(PODS, pod(n, scheduler)) for n in range(pods)))
        kubeconfig = plane.kubeconfig_for("apportion-system", "apportion")
        started, server_cpu = time.monotonic(), plane.cpu_seconds("kube-apiserver")
        if name == PEER:
            plane.start_scheduler()
        else:
            start_controller(plane, kubeconfig, "--stages=pack")
        await while_alive(plane, name, until_bound(plane, client, pods))
        seconds = time.monotonic() - started
        server_cpu = plane.cpu_seconds("kube-apiserver") - server_cpu
        result = Run(seconds, plane.cpu_seconds(name), server_cpu, peak_mib(plane, name))
        if await fullest_node(client) > NODE_CPUS:
            sys.exit(f"{name} overcommitted a node")
        return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=5000)
    given = parser.parse_args()
    peer, ours = (asyncio.run(run(name, given.nodes, given.pods)) for name in (PEER, CONTROLLER))
    print(f"{'':16}{'seconds':>8}{'Pods/s':>8}{'CPU s':>7}{'MiB':>6}{'API server CPU s':>18}")
    for name, each in ((PEER, peer), ("apportion", ours)):
        rate = given.pods / each.seconds
        print(f"{name:16}{each.seconds:8.1f}{rate:8.0f}{each.cpu:7.1f}{each.mib:6}", end="")
        print(f"{each.server_cpu:18.1f}")
    speed, cpu = peer.seconds / ours.seconds, ours.cpu / peer.cpu
    print(f"{speed:.1f} times as fast (target: 2), with {cpu:.0%} of the CPU (target: under 100%)")
    sys.exit(speed < 2 or cpu >= 1)


if __name__ == "__main__":
    main()
