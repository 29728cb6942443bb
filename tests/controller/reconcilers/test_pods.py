"""Binding Pods."""

from collections import Counter

import pytest

from harness.control_plane import wait_until
from tests import builders
from tests.builders import GPU, QUEUE_LABEL, manifest, node
from tests.controller.cluster import condition, name_of
from tests.controller.objects import OURS, job, pod, queue, workload

pytestmark = pytest.mark.server


def in_group(name, size, *, queue="team"):
    labels = {"kueue.x-k8s.io/pod-group-name": "group"} | ({QUEUE_LABEL: queue} if queue else {})
    annotations = {"kueue.x-k8s.io/pod-group-total-count": str(size)}
    return pod(name, metadata={"labels": labels, "annotations": annotations})


def owned_by(obj):
    reference = {name: obj[name] for name in ("apiVersion", "kind")} | {"controller": True}
    return {"ownerReferences": [reference | {"name": name_of(obj), "uid": obj["metadata"]["uid"]}]}


def is_unbound(cluster, *names):
    return not any(cluster.get("Pod", name)["spec"].get("nodeName") for name in names)


def test_a_gang_is_bound_whole_or_not_at_all_beside_other_schedulers_pods(cluster, start):
    cluster.create(node("a", 2), node("b", 2), builders.pod("theirs", "a", 2))
    cluster.create(pod("for-another", schedulerName="default-scheduler"))
    start("--stages=pack").deciding()
    cluster.create(job("gang", pods=3, queue=None))
    wait_until(lambda: len(cluster.pods_of("gang")) == 3, "the Job's Pods")
    names = [name_of(each) for each in cluster.pods_of("gang")]
    for name in names:
        waiting = cluster.until_told("Pod", name, GPU)
        assert condition(waiting, "PodScheduled")["reason"] == "Unschedulable"
    assert is_unbound(cluster, *names)

    cluster.delete("Pod", "theirs")
    assert max(Counter(cluster.until_bound(3).values()).values()) == 2
    cluster.run_to_end("gang")

    cluster.create(in_group("one", 2))
    cluster.until_told("Pod", "one", "it waits for all 2 Pods")
    cluster.create(in_group("two", 2))
    assert set(cluster.until_bound(2)) == {"one", "two"}
    assert not cluster.get("Pod", "for-another")["status"].get("conditions")


def test_the_pods_of_a_group_that_names_no_queue_are_independent(cluster, start):
    cluster.create(node("a", 2), *(in_group(name, 4, queue=None) for name in ("p1", "p2", "p3")))
    start("--stages=pack")
    assert set(cluster.until_bound(2)) == {"p1", "p2"}
    cluster.until_told("Pod", "p3", "Unschedulable")


def test_a_daemon_sets_pod_is_bound_to_its_node(cluster, start):
    daemon = builders.deployment("agent", 1) | {"kind": "DaemonSet"}
    del daemon["spec"]["replicas"]
    on_b = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_b]}}
    agent = pod(
        "agent", metadata=owned_by(cluster.create(daemon)), affinity={"nodeAffinity": required}
    )
    cluster.create(node("a", 1), node("b", 4), agent)
    start("--stages=pack")
    assert cluster.until_bound(1) == {"agent": "b"}


def test_a_pod_that_a_binding_cannot_serve_stays_pending_with_the_reason(cluster, start):
    claim = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}
    disk = {"volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]}
    waiting = {
        "a GPU share": pod("share", 0, metadata={"annotations": {"gpu-fraction": "0.5"}}),
        "pinned cores": pod("pin", metadata={"annotations": {"apportion.dev/pin-cores": "true"}}),
        "spec.resourceClaims": pod("claim", **claim),
        "disk does not exist": pod("disk", **disk),
    }
    gated = pod("gated", schedulingGates=[{"name": "example.com/later"}])
    cluster.create(node("a", 8), node("b", 4), gated, pod("plain"), *waiting.values())
    start("--stages=pack")
    for words, each in waiting.items():
        cluster.until_told("Pod", name_of(each), words)
    assert list(cluster.until_bound(1)) == ["plain"]

    on_b = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["b"]}]
    }
    access = {"accessModes": ["ReadWriteOnce"]}
    volume = {"capacity": {"storage": "1Gi"}, "local": {"path": "/disk"}, **access}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [on_b]}}
    bound = {"volumeName": "disk", "resources": {"requests": {"storage": "1Gi"}}, **access}
    cluster.create(manifest("v1", "PersistentVolume", "disk", spec=volume))
    cluster.create(manifest("v1", "PersistentVolumeClaim", "disk", spec=bound))
    cluster.patch("Pod", "gated", spec={"schedulingGates": None})
    nodes = cluster.until_bound(3)
    assert (set(nodes), nodes["disk"]) == ({"plain", "gated", "disk"}, "b")


def test_a_replica_set_gets_as_many_as_fit_unless_it_names_a_strategy(cluster, start):
    def replica_set(name, replicas, **annotations):
        made = builders.deployment(name, replicas) | {"kind": "ReplicaSet"}
        made["metadata"]["annotations"] = annotations
        made["spec"]["template"]["spec"] |= OURS
        return made

    cluster.create(node("a", 4), node("b", 2))
    controller = start("--stages=pack").deciding()
    cluster.create(replica_set("even", 4, **{"apportion.dev/strategy": "each"}))
    assert Counter(cluster.until_bound(4).values()) == {"a": 2, "b": 2}
    cluster.create(replica_set("web", 3))
    cluster.until_bound(6)
    controller.at_rest()
    assert Counter(cluster.until_bound(6).values()) == {"a": 4, "b": 2}


def test_a_deployment_is_one_piece_of_work_across_its_replica_sets(cluster, start):
    web = builders.deployment("web", 2)
    web["metadata"]["annotations"] = {"apportion.dev/strategy": "auto"}
    owner = owned_by(cluster.create(node("a", 16), web))

    def replica_set(name, replicas):
        made = builders.deployment(name, replicas) | {"kind": "ReplicaSet"}
        made["metadata"] |= owner
        made["spec"]["template"]["spec"] |= OURS
        return made

    cluster.create(replica_set("old", 1))
    start("--stages=pack")
    (first,) = wait_until(lambda: cluster.all("Pod"), "a Pod")
    cluster.until_told("Pod", name_of(first), "it waits for all 2 Pods")
    cluster.patch("ReplicaSet", "old", spec={"replicas": 2})
    cluster.until_bound(2)
    # `auto` evens out the Pods of both ReplicaSets, although `a` has more capacity left.
    cluster.create(node("b", 2), replica_set("new", 2))
    assert Counter(cluster.until_bound(4).values()) == {"a": 2, "b": 2}


def test_pods_go_where_they_fit_now_and_as_they_are_not_where_their_workload_had_reserved(
    cluster, start
):
    planned = workload("planned", 1)
    planned["spec"]["podSets"][0]["template"]["spec"] |= OURS
    larger = planned | {"metadata": {"name": "larger"}}
    cluster.create(*queue(8), node("a", 1), planned)
    start().deciding()

    def under(name, gpus):
        return pod(name, gpus, metadata={"annotations": {"kueue.x-k8s.io/workload": name}})

    cluster.until_holds("Workload", "planned", "Admitted")
    cluster.create(pod("late"))
    cluster.until_told(
        "Pod", "late", "Unschedulable"
    )  # the admitted work has reserved the only node
    cluster.delete("Pod", "late")
    cluster.create(builders.pod("theirs", "a", 1), under("planned", 1))
    cluster.until_told("Pod", "planned", "Unschedulable")

    cluster.create(node("b", 1))
    assert cluster.until_bound(2)["planned"] == "b"
    cluster.create(node("c", 1), larger)
    cluster.until_holds("Workload", "larger", "Admitted")
    cluster.create(under("larger", 2))  # as if a webhook had added to it
    cluster.until_told("Pod", "larger", "Unschedulable")
    cluster.create(node("d", 2))
    assert cluster.until_bound(3)["larger"] == "d"
