"""The controller decides as `plan` does, and then writes nothing more."""

import random
import threading
import time
from collections import Counter

import pytest

import apportion
from harness.control_plane import wait_until
from tests import builders
from tests.builders import GPU, KUEUE, manifest, node
from tests.controller.cluster import COLLECTIONS, condition, holds, name_of
from tests.controller.faults import after
from tests.controller.objects import binding, clusters_of, job, member, pod, queue, urgent, workload

pytestmark = pytest.mark.server


def mixed_fleet():
    draw = random.Random(7)
    pools = ("fast", "slow")
    return [
        manifest(KUEUE, "Cohort", "all", spec={}),
        *(builders.flavor(pool, nodeLabels={"pool": pool}) for pool in pools),
        *builders.queue("otter", {"fast": 4, "slow": 2}, cohortName="all"),
        *builders.queue("heron", {"fast": 2, "slow": 6}, cohortName="all"),
        *(node(f"{pool}{n}", 2 + 2 * n, labels={"pool": pool}) for pool in pools for n in range(2)),
        node("spare", 3),
        member("east", 9),
        member("west", 5),
        *(
            workload(f"w{n}", draw.randint(1, 3), queue=queue, priority=draw.randint(0, 3))
            for n, queue in enumerate(("otter", "heron", "nowhere") * 4)
        ),
        *(binding(f"b{n}", draw.randint(2, 6)) for n in range(5)),
        *(pod(f"p{n}", draw.randint(1, 4)) for n in range(9)),
    ]


def test_its_decisions_are_those_of_plan(cluster, start):
    fleet = mixed_fleet()
    for each in fleet:
        if each["kind"] == "Workload":  # so that, as in a plan, admitted work takes nodes
            each["spec"]["podSets"][0]["template"]["spec"]["schedulerName"] = "apportion"
    cluster.create(*fleet)
    plan = apportion.plan([obj for kind in COLLECTIONS for obj in listed(cluster, kind)]).to_dict()
    start().deciding().at_rest()

    def decision(obj):
        if not holds(obj, "Admitted"):
            return None
        admission = obj["status"]["admission"]
        return admission["clusterQueue"], admission["podSetAssignments"][0]["flavors"]

    expected = {
        key: (each["clusterQueue"], each["podSets"]["main"]["flavors"])
        if each["state"] == "admitted"
        else None
        for key, each in plan["workloads"].items()
    }
    assert {f"default/{name_of(w)}": decision(w) for w in cluster.all("Workload")} == expected
    placed = {f"default/{name_of(b)}": clusters_of(b) for b in cluster.all("ResourceBinding")}
    assert placed == {key: each.get("clusters", {}) for key, each in plan["bindings"].items()}
    bound = {name_of(p): p["spec"].get("nodeName") for p in cluster.all("Pod")}
    assert bound == {
        n: next(iter(plan["packing"][f"default/pod/{n}"]["nodes"]), None) for n in bound
    }
    for outcomes in (expected, placed, bound):
        assert {bool(each) for each in outcomes.values()} == {True, False}
    for each in cluster.all("ClusterQueue"):
        assert reserved(each["status"]) == reserved(plan["clusterQueues"][name_of(each)])


def reserved(status):
    flavors = status["flavorsReservation"]
    return [(f["name"], r["total"], r["borrowed"]) for f in flavors for r in f["resources"]]


def test_jobs_get_the_quota_and_the_nodes_that_plan_gives_them(cluster, start):
    cluster.create(*queue(12), *(node(f"n{n}", 3 + n) for n in range(3)))
    cluster.create(job("a", 1, pods=3), job("b", 2, pods=2), job("c", 4), job("a-last", 2))
    for n, name in enumerate("abc"):
        level = manifest(KUEUE, "WorkloadPriorityClass", name, value=9 - n)
        cluster.create(level)
        cluster.patch("Job", name, metadata={"labels": {"kueue.x-k8s.io/priority-class": name}})
    plan = apportion.plan([obj for kind in COLLECTIONS for obj in listed(cluster, kind)]).to_dict()
    start()
    cluster.until_bound(6)
    for name in "abc":
        nodes = Counter(each["spec"]["nodeName"] for each in cluster.pods_of(name))
        assert nodes == plan["packing"][f"default/job/{name}"]["nodes"]
    assert plan["workloads"]["default/job/a-last"]["state"] == "pending"
    assert cluster.get("Job", "a-last")["spec"]["suspend"]


def listed(cluster, kind):
    listing = cluster.plane.request("GET", COLLECTIONS[kind])
    return [{"apiVersion": listing["apiVersion"], "kind": kind} | each for each in listing["items"]]


def test_an_unchanged_cluster_gets_no_writes_idle_after_a_relist_or_after_a_restart(
    cluster, gateway, start
):
    broken = node("broken")
    broken["metadata"]["annotations"] = {"apportion.dev/cores": "many"}
    cluster.create(
        *mixed_fleet(),
        broken,
        urgent(),
        job("runs", queue="heron", priority_class="urgent"),
        job("waits", 99, queue="otter"),
    )
    cluster.create(
        binding("copies", 1, {}), binding("lost", 1, {"clusterAffinity": {"clusterNames": ["x"]}})
    )
    controller = start(kubeconfig=gateway.kubeconfig).deciding()
    cluster.until_told("Workload", cluster.workload_of("waits"), "never")
    cluster.until_bound(1, "job-name=runs")
    wait_until(lambda: cluster.events("Malformed"), "an Event")
    controller.at_rest()
    written, lists = list(gateway.writes), gateway.lists

    watches = gateway.expire_watches()
    wait_until(lambda: gateway.lists >= lists + watches, "new lists")
    wait_until(lambda: controller.get("/readyz")[0] == 200, "it to catch up")
    controller.at_rest()
    assert gateway.writes == written

    assert controller.stop() == 0
    start(kubeconfig=gateway.kubeconfig).deciding().at_rest()
    assert gateway.writes == written


def test_a_busy_queues_status_is_written_at_most_once_a_second(cluster, gateway, start):
    cluster.create(*queue(61), workload("slow"))
    gateway.faults["/slow"] = after(threading.Event())  # so that decisions never pause
    start("--stages=admit", kubeconfig=gateway.kubeconfig).deciding()
    began = time.monotonic()
    cluster.create(*(workload(f"w{n}") for n in range(60)))
    cluster.until_told("ClusterQueue", "team", '"admittedWorkloads": 61')
    assert sum("/clusterqueues/" in each for each in gateway.writes) <= time.monotonic() - began + 2
    cluster.until_admitted(60)
    assert sum("/workloads/w" in each for each in gateway.writes) == 60


def test_a_malformed_object_is_reported_on_itself_and_stops_nothing_else(cluster, start):
    def annotated(obj, name, text):
        obj["metadata"]["annotations"] = {name: text}
        return obj

    running, _ = builders.running("running", 2, queue="team", on="a")
    for each in running["status"]["conditions"]:
        each["message"] = ""
    asking = workload("asking")
    for each in (running, asking):
        each["spec"]["podSets"][0]["template"]["metadata"] = {"annotations": {"gpu-fraction": "2"}}
    odd_queue, _ = builders.queue("odd", 1)
    cluster.create(
        *(*queue(3), node("a", 3), member("east", 4), running, asking),
        annotated(odd_queue, "apportion.dev/backfill", "perhaps"),
        annotated(workload("odd", priority=9), "apportion.dev/strategy", "fastest"),
        annotated(job("odd"), "apportion.dev/strategy", "fastest"),
        annotated(pod("odd"), "apportion.dev/limit", "few"),
        annotated(builders.pod("theirs", "a", 2), "gpu-fraction", "most"),
        binding("odd", 1, replicaRequirements={"resourceRequest": {GPU: "-1"}}),
        *(binding("sound", 1), workload("sound", priority=1), workload("surplus")),
        *(pod("sound"), pod("surplus")),
    )
    controller = start().deciding()
    cluster.until_told("Workload", "asking", "spec.podSets[0].template.metadata.annotations")
    assert not holds(cluster.until_told("ClusterQueue", "odd", "perhaps"), "Active")
    cluster.until_told("Pod", "odd", "apportion.dev/limit")
    cluster.until_told("ResourceBinding", "odd", "resourceRequest")
    cluster.until_holds("ResourceBinding", "sound", "Scheduled")
    controller.at_rest()
    told = {
        (e["involvedObject"]["kind"], e["involvedObject"]["name"])
        for e in cluster.events("Malformed")
    }
    assert {("Job", "odd"), ("Pod", "theirs"), ("Workload", "running")} <= told
    # What malformed objects hold is still counted.
    assert cluster.admitted() == ["running", "sound"]
    assert set(cluster.until_bound(2)) == {"theirs", "sound"}

    cluster.patch("Job", "odd", metadata={"annotations": None})
    waiting = cluster.until_told("Workload", cluster.workload_of("odd"), "quota")
    assert condition(waiting, "QuotaReserved")["status"] == "False"
