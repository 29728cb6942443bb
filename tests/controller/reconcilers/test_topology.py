"""The second pass, and nodes that fail under a topology assignment."""

from harness.control_plane import wait_until
from tests import builders
from tests.builders import KUEUE, manifest
from tests.controller.cluster import condition, holds, name_of
from tests.controller.objects import job

HOST, RACK = "kubernetes.io/hostname", "example.com/rack"
NOW = "2026-01-01T00:00:00Z"


def node(name, *, taints=()):
    return builders.node(name, 1, labels={"pool": "gpu", RACK: name[0]}, taints=taints)


def racks(tolerations=(), **spec):
    levels = [{"nodeLabel": RACK}, {"nodeLabel": HOST}]
    flavor = {"nodeLabels": {"pool": "gpu"}, "topologyName": "racks", "tolerations": tolerations}
    topology = manifest(KUEUE, "Topology", "racks", spec={"levels": levels})
    return [topology, builders.flavor(**flavor), *builders.queue("team", 8, **spec)]


def in_one_rack(name, pods):
    made = job(name, pods=pods)
    made["spec"]["template"]["metadata"] = {
        "annotations": {"kueue.x-k8s.io/podset-required-topology": RACK}
    }
    return made


def until_on(cluster, *nodes):
    def running():
        pods = (p for p in cluster.pods_of("train") if "deletionTimestamp" not in p["metadata"])
        return sorted(
            p["spec"].get("nodeName", "") for p in pods if p["status"]["phase"] != "Failed"
        )

    wait_until(lambda: running() == [*nodes], f"Pods on {nodes}", seconds=60)


def pod_on(cluster, host):
    pods = cluster.pods_of("train")
    return next(name_of(p) for p in pods if p["spec"].get("nodeSelector", {}).get(HOST) == host)


def test_a_failed_node_is_replaced_in_its_rack_or_else_the_job_moves(cluster, start):
    cluster.create(*map(node, ("a1", "a2", "a3")), *racks(), in_one_rack("train", 2))
    start("--stages=admit,pack")
    until_on(cluster, "a1", "a2")
    name, kept = cluster.workload_of("train"), pod_on(cluster, "a1")
    cluster.set_status("Node", "a2", conditions=[{"type": "Ready", "status": "Unknown"}])
    cluster.create(node("b1"), node("b2"))
    cluster.delete("Pod", pod_on(cluster, "a2"))
    until_on(cluster, "a1", "a3")
    workload = cluster.get("Workload", name)
    assert "unhealthyNodes" not in workload["status"]
    assert not condition(workload, "Evicted")
    assert pod_on(cluster, "a1") == kept

    cluster.delete("Node", "a3")
    wait_until(lambda: cluster.events("EvictedDueToNodeFailures"), "an eviction", seconds=60)
    wait_until(lambda: cluster.reap() or not cluster.get("Pod", kept), "a stop", seconds=60)
    wait_until(
        lambda: cluster.reap() or holds(cluster.get("Workload", name), "Requeued"),
        "a requeue",
        seconds=60,
    )
    until_on(cluster, "b1", "b2")


def test_a_pod_that_waits_for_a_tainted_node_is_failed_unless_the_flavor_tolerates_it(
    cluster, start
):
    tolerations = [{"key": "gpu", "operator": "Exists"}]
    nodes = (node(name, taints=["gpu"]) for name in ("a1", "a2", "a3"))
    cluster.create(*nodes, *racks(tolerations), in_one_rack("train", 2))
    start("--stages=admit")  # nothing binds its Pods

    def hosts():
        return {p["spec"].get("nodeSelector", {}).get(HOST) for p in cluster.pods_of("train")}

    wait_until(lambda: hosts() == {"a1", "a2"}, "two domains", seconds=60)
    stranded = pod_on(cluster, "a2")
    cluster.patch("Node", "a2", spec={"taints": [{"key": "broken", "effect": "NoSchedule"}]})
    failed = cluster.until_holds("Pod", stranded, "TerminatedByKueue")
    assert failed["status"]["phase"] == "Failed"
    assert cluster.get("Pod", pod_on(cluster, "a1"))["status"]["phase"] == "Pending"


def test_domains_are_assigned_once_nodes_have_been_provisioned(cluster, start):
    spec = {"controllerName": "kueue.x-k8s.io/provisioning-request"}
    active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
    status = {"conditions": [active | {"lastTransitionTime": NOW}]}
    check = manifest(KUEUE, "AdmissionCheck", "nodes", spec=spec, status=status)
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}}
    cluster.create(check, *racks(**checks), in_one_rack("train", 2))
    start("--stages=admit,pack")
    name = cluster.workload_of("train")

    def delay(workload):
        return workload["status"]["admission"]["podSetAssignments"][0]["delayedTopologyRequest"]

    assert delay(cluster.until_holds("Workload", name, "QuotaReserved")) == "Pending"
    ready = {"name": "nodes", "state": "Ready", "message": "", "lastTransitionTime": NOW}
    ready["podSetUpdates"] = [{"name": "main", "nodeSelector": {RACK: "b"}}]
    cluster.create(node("a1"), node("a2"))
    cluster.set_status("Workload", name, admissionChecks=[ready])
    cluster.create(node("b1"), node("b2"))
    assert delay(cluster.until_holds("Workload", name, "Admitted")) == "Ready"
    until_on(cluster, "b1", "b2")
