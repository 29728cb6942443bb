"""A pending Pod is packed as it is. A template stands only for Pods that do not exist yet."""

import pytest

import apportion
from apportion._api.explanations import make_report
from apportion._api.inputs import read
from apportion._api.plans import make_plan
from apportion._engine import Engine, Options, load
from apportion._manifests import assemble, collect
from apportion._manifests.whatif.overlays import overlay
from tests.builders import (
    GPU,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    manifest,
    node,
    owned_by,
    pod,
    policy,
    queue,
    running,
)

WEB, TRAIN = "default/deployment/web", "default/job/train"
HOST = "kubernetes.io/hostname"


def pod_of(owner, name, gpus=1, *, on="", labels=None, **spec):
    given = owner["spec"]["template"].get("metadata", {}).get("labels", {})
    made = pod(name, on, gpus, ownerReferences=owned_by(owner), labels=given | (labels or {}))
    made["spec"] |= spec
    return made


def packed(key, *objects, **options):
    entry = apportion.plan(objects, **options).to_dict()["packing"][key]
    return entry["nodes"], entry["unplaced"]


def events_of(*objects):
    return assemble(collect(read(objects))).events


def settled(*objects):
    engine = Engine(Options())
    load(engine, events_of(*objects))
    engine.settle(0)
    return engine


def nodes_by_pod(engine, key):
    return {name: reserved.node for name, reserved in engine.hub.units[key].reserved_pods()}


def admitted_with(*gpus, pods=1, **spec):
    """An admitted Workload of 1-GPU pods, and a pending Pod of each size."""
    workload, _ = running("w", pods, queue="q", on="")
    workload["spec"]["podSets"][0] |= {"count": pods, "template": job("w")["spec"]["template"]}
    workload["status"]["admission"]["podSetAssignments"][0]["count"] = pods
    marks = {"kueue.x-k8s.io/workload": "w"}
    pending = [pod(f"w-{n}", "", each, annotations=marks) for n, each in enumerate(gpus)]
    for each in pending:
        each["spec"] |= spec
    return [*queue("q", 8), workload, *pending]


def test_the_template_stands_for_the_pods_that_do_not_exist():
    web = deployment("web", 3)
    pods = [pod_of(web, "a", 3), pod_of(web, "b", on="n")]
    assert packed(WEB, node("n", 5), web, *pods) == ({"n": 2}, 0)
    assert packed(WEB, node("n", 4), web, *pods) == ({"n": 1}, 1)


@pytest.mark.parametrize(
    "change",
    [{"status": {"phase": "Failed"}}, {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}],
)
def test_a_pod_that_has_failed_or_is_being_deleted_is_replaced(change):
    web = deployment("web", 1)
    gone = pod_of(web, "a", 9)
    for part, fields in change.items():
        gone[part] |= fields
    assert packed(WEB, node("n"), web, gone) == ({"n": 1}, 0)


def test_each_pod_has_the_node_that_was_reserved_for_it():
    web = deployment("web", 3)
    pods = [pod_of(web, name, nodeSelector={HOST: on}) for name, on in ("ay", "bx")]
    engine = settled(node("x"), node("y"), web, *pods)
    assert nodes_by_pod(engine, WEB) == {"a": "y", "b": "x"}
    assert sum(each.count for each in engine.hub.units[WEB].packing.reservations) == 3


def test_pods_that_differ_from_their_template_give_up_its_node():
    train = job("train", 2, at=1)
    engine = settled(node("x", 4), node("y", 1), train, job("other", 3, at=2))
    assert not engine.work("default/job/other").is_running
    for event in events_of(train, pod_of(train, "a", 1, nodeSelector={HOST: "y"})):
        engine.apply(event)
    engine.settle(0)
    assert nodes_by_pod(engine, TRAIN) == {"a": "y"}
    assert engine.work("default/job/other").is_running


def test_pods_that_only_gained_labels_and_tolerations_are_divided_with_the_rest():
    train = job("train", pods=4)
    index = "batch.kubernetes.io/job-completion-index"
    gained = {"tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]}
    pods = [pod_of(train, f"p{n}", labels={index: str(n), "a": "b"}, **gained) for n in range(3)]
    assert packed(TRAIN, node("x"), node("y"), train, *pods, strategy="each") == (
        {"x": 2, "y": 2},
        0,
    )


def test_an_index_that_a_rule_reads_is_kept():
    web, index = deployment("web", 2), "apps.kubernetes.io/pod-index"
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {index: "0"}}}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    first = pod_of(web, "a", labels={index: "0"}, nodeSelector={HOST: "y"})
    second = pod_of(web, "b", labels={index: "1"}, affinity=near)
    assert packed(WEB, node("x"), node("y"), web, first, second) == ({"y": 2}, 0)


def test_admitted_pods_are_packed_as_they_are_and_never_beyond_their_admission():
    assert packed("default/w", flavor(), node("n"), *admitted_with(5)) == ({}, 1)
    assert packed("default/w", flavor(), node("n"), *admitted_with(1, 1, 1, pods=2)) == (
        {"n": 2},
        0,
    )


def test_an_admitted_pod_keeps_to_its_flavor_but_gains_no_toleration_unless_it_is_gated():
    pool = flavor(nodeLabels={"pool": "a"}, tolerations=[{"key": "slow", "operator": "Exists"}])
    fleet = [pool, node("x"), node("y", labels={"pool": "a"}, taints=["slow"])]
    assert packed("default/w", *fleet, *admitted_with(1)) == ({}, 1)
    gated = admitted_with(1, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    assert packed("default/w", *fleet, *gated) == ({"y": 1}, 0)


def test_the_pods_of_work_that_is_not_admitted_are_not_used():
    train = job("train", queue="q")
    fleet = [flavor(), *queue("q", 8), node("n")]
    assert packed(TRAIN, *fleet, train, pod_of(train, "old", 9)) == ({"n": 1}, 0)


@pytest.mark.parametrize(
    ("replicas", "expected"), [(2, ({"east/n": 3}, 0)), (1, ({"east/n": 1}, 0))]
)
def test_a_members_pods_all_count_unless_its_share_changes(replicas, expected):
    copy = deployment("web", 2)
    pods = inside("east", copy, *(pod_of(copy, name, 2) for name in "abc"))
    resource = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "namespace": "default",
        "name": "web",
    }
    spec = {"resource": resource, "replicas": 2, "clusters": [{"name": "east", "replicas": 2}]}
    binding = manifest("work.karmada.io/v1alpha2", "ResourceBinding", "web-deployment", spec=spec)
    fleet = [policy(), *cluster("east", node("n", 6)), binding]
    assert packed(WEB, *fleet, deployment("web", replicas), *pods) == expected


def test_a_what_if_replaces_or_deletes_pending_pods():
    web = deployment("web", 2)
    fleet = collect(read([node("n"), web, pod_of(web, "a", on="n"), pod_of(web, "b", 9)]))

    def packed_with(change):
        planned = make_plan(assemble(overlay(fleet, read([change]))), Options())
        return planned.outcome.packing[WEB].nodes, planned.outcome.packing[WEB].unplaced

    relabelled = deployment("web", 2)
    relabelled["spec"]["template"]["metadata"]["labels"] = {"app": "web", "v": "2"}
    assert packed_with(deployment("web", 3)) == ({"n": 1}, 1)
    assert packed_with(deployment("web", 1)) == ({}, 0)
    assert packed_with(relabelled) == ({"n": 2}, 0)


def remedies(*objects):
    found = make_report(WEB, assemble(collect(read(objects))), Options()).document()
    return [change["message"] for remedy in found["remedies"] for change in remedy["changes"]]


def test_remedies_change_the_pods_too():
    web = deployment("web", 2)
    too_large, cut = pod_of(web, "a", 9), "ask for 1 replica, not 2"
    found = remedies(node("n", 8), web, too_large)
    assert f"ask for 8 {GPU} a pod, not 9" in found
    assert cut not in found  # the Pod that exists would stay
    assert cut in remedies(node("n", 8), web, too_large, pod_of(web, "b", on="n"))
