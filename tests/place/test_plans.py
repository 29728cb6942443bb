"""Placement from manifests to the plan document."""

import json
import re

import apportion
from harness.machine import ROOT
from tests.place.manifests import (
    DYNAMIC,
    EVEN,
    binding,
    cluster,
    deployment,
    manifest,
    policy,
)

FLEET = [cluster("ash"), cluster("birch")]


def planned(*objects):
    return apportion.plan(list(objects)).to_dict()


def clusters(*objects):
    return {key: entry.get("clusters") for key, entry in planned(*objects)["bindings"].items()}


def test_the_manuals_example_gives_what_it_says(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/place.md").read_text(), re.S))
    (path := tmp_path / "fleet.yaml").write_text(blocks["yaml"])
    shown = json.loads(blocks["json"])
    assert clusters(path) == {key: entry["clusters"] for key, entry in shown.items()}


def test_a_settled_binding_stays_and_uses_no_further_capacity():
    dump = [binding(replicas=8, on={"ash": 8}), deployment("db", 20), policy(DYNAMIC)]
    assert clusters(*FLEET, *dump) == {
        "lab/deployment/db": {"ash": 10, "birch": 10},
        "lab/web-deployment": {"ash": 8},
    }


def test_scaling_a_job_adds_to_its_bindings_clusters():
    dump = [binding(DYNAMIC, on={"ash": 4}), deployment(replicas=6), policy(DYNAMIC)]
    assert clusters(*FLEET, *dump) == {"lab/deployment/web": {"ash": 5, "birch": 1}}


def test_copies_reach_a_cluster_that_has_joined():
    assert clusters(*FLEET, binding({"clusterAffinity": {}}, on={"ash": 4})) == {
        "lab/web-deployment": {"ash": 4, "birch": 4}
    }


def test_work_that_leaves_a_deleted_cluster_uses_capacity_where_it_lands():
    going = cluster("ash", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    later = deployment("zoo", 7, creationTimestamp="2026-01-01T00:00:00Z")
    first = binding(on={"ash": 4}, meta={"creationTimestamp": "2025-01-01T00:00:00Z"})
    dump = [going, cluster("birch"), first, later, policy(DYNAMIC)]
    assert clusters(*dump) == {"lab/deployment/zoo": None, "lab/web-deployment": {"birch": 4}}


def test_a_kind_without_replicas_is_placed_whole():
    settings = manifest("v1", "ConfigMap", "settings", {"namespace": "lab"})
    everywhere = policy(EVEN, select={"apiVersion": "v1", "kind": "ConfigMap"})
    assert clusters(*FLEET, settings, everywhere) == {
        "lab/configmap/settings": {"ash": 0, "birch": 0}
    }


def test_a_cluster_resource_binding_is_placed():
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": "view"}
    spec = {"resource": role, "placement": {"clusterAffinity": {"exclude": ["ash"]}}}
    wide = manifest("work.karmada.io/v1alpha2", "ClusterResourceBinding", "view", spec=spec)
    assert clusters(*FLEET, wide) == {"view": {"birch": 0}}


def test_a_suspended_binding_is_skipped():
    suspended = binding(replicas=9, on={"ash": 4}, suspension={"scheduling": True})
    assert clusters(*FLEET, suspended) == {"lab/web-deployment": {"ash": 4}}


def queues_in(member, quota):
    meta = {"annotations": {"resource.karmada.io/cached-from-cluster": member}}
    flavor = {"name": "plain", "resources": [{"name": "cpu", "nominalQuota": quota}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    specs = {
        "ResourceFlavor": {},
        "ClusterQueue": {"namespaceSelector": {}, "resourceGroups": groups},
        "LocalQueue": {"clusterQueue": "plain"},
    }
    return [
        manifest("kueue.x-k8s.io/v1beta2", kind, "plain", meta | {"namespace": "lab"}, spec=spec)
        for kind, spec in specs.items()
    ]


def test_each_member_admits_its_share_against_its_own_quota():
    meta = {"namespace": "lab", "labels": {"kueue.x-k8s.io/queue-name": "plain"}}
    spec = {"parallelism": 4, "suspend": True, "template": deployment()["spec"]["template"]}
    job = manifest("batch/v1", "Job", "train", meta, spec=spec)
    jobs = policy(EVEN, select={"apiVersion": "batch/v1", "kind": "Job"})
    plan = planned(*FLEET, *queues_in("ash", 2), *queues_in("birch", 1), job, jobs)
    assert plan["bindings"]["lab/job/train"]["clusters"] == {"ash": 2, "birch": 2}
    assert {key: entry["state"] for key, entry in plan["workloads"].items()} == {
        "ash:lab/job/train": "admitted",
        "birch:lab/job/train": "pending",
    }


def test_surprising_results_and_misspellings_reach_the_plans_warnings():
    plan = planned(*FLEET, deployment(replicas=11), policy({"clusterAfinity": {}}))
    assert plan["bindings"]["lab/deployment/web"]["clusters"] == {"ash": 11, "birch": 11}
    warnings = json.dumps(plan["warnings"])
    assert "ash gets 11 but can fit 10" in warnings
    assert "did you mean clusterAffinity?" in warnings
