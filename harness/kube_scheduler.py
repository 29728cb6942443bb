"""Comparing a plan with what a real kube-scheduler then does.

A random cluster is made in a real API server, dumped with kubectl and planned with no options.
Then kube-scheduler is started, and runs until nothing changes. It takes Pods of equal priority in
the order of their names, which is also the order in which they were made. There is no kubelet, so
victims are deleted here, once all else has settled: real ones take seconds to stop.
"""

import json
import random
import time
from collections import Counter
from typing import NamedTuple

import apportion
from harness.control_plane import wait_until
from harness.random_clusters import PRIORITY_CLASSES, RandomCluster

_KINDS = "nodes,namespaces,pods,services,replicasets,jobs,poddisruptionbudgets,priorityclasses"
_PODS = "/api/v1/namespaces/default/pods"
_SERVICES = "/api/v1/namespaces/default/services"
_BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
_OWNERS = {
    "Job": "/apis/batch/v1/namespaces/default/jobs",
    "ReplicaSet": "/apis/apps/v1/namespaces/default/replicasets",
}
_QUIET_SECONDS = 1.5  # longer than the back-off
_AT_ONCE = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
_TIE_ORDERS = 100


class Result(NamedTuple):
    """Pods of one owner are interchangeable, so they are counted by its key."""

    pending: dict  # by key
    nodes: dict  # by (key, node)
    victims: set


class Comparison(NamedTuple):
    dump: list
    planned: Result
    real: Result

    @property
    def verdict(self):
        """`agrees`, or else `tie` if another order of equal nodes leaves the same Pods pending."""
        if self.planned.pending == self.real.pending:
            return "agrees"
        is_tie = any(each.pending == self.real.pending for each in self.with_other_ties())
        return "tie" if is_tie else "differs"

    def with_other_ties(self):
        """Plans that break ties in other ways: they go by name, so the nodes are renamed."""
        names = [obj["metadata"]["name"] for obj in self.dump if obj["kind"] == "Node"]
        for seed in range(_TIE_ORDERS):
            order = random.Random(seed).sample(names, len(names))
            renamed = {name: f"{at:02}.{name}" for at, name in enumerate(order)}
            yield planned([_on_nodes(obj, renamed) for obj in self.dump])


def prepare(plane):
    for each in PRIORITY_CLASSES:
        plane.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", each)


def compare(plane, seed):
    """On a prepared control plane that runs no scheduler. It is left as it was."""
    cluster = RandomCluster(seed)
    _create(plane, cluster)
    dump = json.loads(plane.kubectl("get", _KINDS, "-A", "-o", "json"))["items"]
    settings = {"percentageOfNodesToScore": 100, "podMaxBackoffSeconds": 1}
    if cluster.profile:
        settings["profiles"] = [cluster.profile]
        kind = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
        }
        dump.append(kind | settings)
    plan = planned(dump)
    plane.start_scheduler(**settings)
    try:
        pods = _when_settled(plane)
    finally:
        plane.stop("kube-scheduler")
    for path in (_PODS, _BUDGETS, *_OWNERS.values(), "/api/v1/nodes"):
        plane.request("DELETE", path, _AT_ONCE)
    for each in cluster.services:
        plane.request("DELETE", f"{_SERVICES}/{each['metadata']['name']}")
    return Comparison(dump, plan, _observed(cluster, pods))


def planned(dump):
    packing = apportion.plan(dump).to_dict()["packing"]
    return Result(
        {key: each["unplaced"] for key, each in packing.items() if each["unplaced"]},
        {
            (key, node.rpartition(".")[2]): pods
            for key, each in packing.items()
            for node, pods in each["nodes"].items()
        },
        {key.rpartition("/")[2] for each in packing.values() for key in each.get("preempts", ())},
    )


def _create(plane, cluster):
    for path, objects in (("/api/v1/nodes", cluster.nodes), (_SERVICES, cluster.services)):
        for each in objects:
            plane.request("POST", path, each)
    for number, pod in enumerate(cluster.running):
        plane.request("POST", _PODS, pod)
        status = {"phase": "Running", "startTime": f"2026-01-01T00:{number * 7 % 60:02}:00Z"}
        plane.request("PATCH", f"{_PODS}/{pod['metadata']['name']}/status", {"status": status})
    for app, allowed in cluster.budgets.items():
        spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": allowed}
        plane.request("POST", _BUDGETS, {"metadata": {"name": app}, "spec": spec})
        status = {"disruptionsAllowed": allowed, "observedGeneration": 1}
        plane.request("PATCH", f"{_BUDGETS}/{app}/status", {"status": status})
    for kind, name, pods, template in cluster.pending:
        made = template if kind == "Pod" else _create_owner(plane, kind, name, pods, template)
        for number in range(pods):
            metadata = made["metadata"] | {"name": name if kind == "Pod" else f"{name}-{number}"}
            plane.request("POST", _PODS, made | {"metadata": metadata})


def _create_owner(plane, kind, name, pods, template):
    """Return what its controller would make Pods from."""
    labels = template["metadata"]["labels"] | {"owner": name}
    spec = {"template": {"metadata": {"labels": labels}, "spec": template["spec"]}}
    if kind == "Job":
        spec["template"]["spec"] = template["spec"] | {"restartPolicy": "Never"}
        spec |= {"parallelism": pods, "completions": pods}
    else:
        spec |= {"replicas": pods, "selector": {"matchLabels": labels}}
    owner = plane.request("POST", _OWNERS[kind], {"metadata": {"name": name}, "spec": spec})
    reference = {"apiVersion": owner["apiVersion"], "kind": kind, "name": name}
    reference |= {"uid": owner["metadata"]["uid"], "controller": True}
    made = owner["spec"]["template"]
    return made | {"metadata": made["metadata"] | {"ownerReferences": [reference]}}


def _when_settled(plane):
    """The Pods, once each has a node or has been refused, and none has changed for a while."""
    seen, since = None, 0

    def settled():
        nonlocal seen, since
        time.sleep(0.2)
        pods = plane.request("GET", _PODS)["items"]
        if (versions := [pod["metadata"]["resourceVersion"] for pod in pods]) != seen:
            seen, since = versions, time.monotonic()
        unbound = [pod["status"] for pod in pods if "nodeName" not in pod["spec"]]
        is_tried = all(each.get("conditions") for each in unbound)
        if not is_tried or (unbound and time.monotonic() - since < _QUIET_SECONDS):
            return None
        stopping = [pod["metadata"] for pod in pods if "deletionTimestamp" in pod["metadata"]]
        for each in stopping:
            plane.request("DELETE", f"{_PODS}/{each['name']}", _AT_ONCE)
        return None if stopping else pods

    return wait_until(settled, "kube-scheduler to settle", seconds=120)


def _observed(cluster, pods):
    """A new Pod that was bound and then preempted counts as pending, since its owner lacks it."""
    node_of = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}
    pending, nodes = Counter(), Counter()
    made = {pod["metadata"]["name"] for pod in cluster.running}
    for kind, name, count, _ in cluster.pending:
        key = f"default/{kind.lower()}/{name}"
        for number in range(count):
            made.add(pod := name if kind == "Pod" else f"{name}-{number}")
            if node := node_of.get(pod):
                nodes[key, node] += 1
            else:
                pending[key] += 1
    return Result(dict(pending), dict(nodes), made - node_of.keys())


def _on_nodes(obj, renamed):
    if obj["kind"] == "Node":
        return obj | {"metadata": obj["metadata"] | {"name": renamed[obj["metadata"]["name"]]}}
    if obj["kind"] == "Pod" and "nodeName" in obj["spec"]:
        return obj | {"spec": obj["spec"] | {"nodeName": renamed[obj["spec"]["nodeName"]]}}
    return obj
