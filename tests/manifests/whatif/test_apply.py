"""What-ifs merge as `kubectl apply` does, and autoscalers keep their bounds."""

import json

import pytest

from apportion._manifests import collect
from apportion._manifests.redaction.allow_list import redacted
from apportion._manifests.whatif.overlays import overlay
from tests.builders import manifest
from tests.manifests.fleets import documents, edited, what_if
from tests.pods.builders import app, cpu_node, outcomes, packed, replica_set, spec

RECORD = "metadata.annotations.kubectl~kubernetes~io/last-applied-configuration"
NODE = cpu_node("elm", 64)


def merged(live, new):
    (obj,) = overlay(collect(documents([live])), documents([new]))
    return obj.raw


@pytest.mark.parametrize("kept", [lambda obj: obj, redacted], ids=["dump", "snapshot"])
def test_only_what_the_last_file_had_is_removed(kept):
    last = app("Deployment", "web", spec(nodeSelector={"mine": "1"}), paused=True)
    live = edited(last, "spec.template.spec.nodeSelector.theirs", "1")
    live["spec"]["template"]["spec"]["containers"].append({"name": "injected", "image": "proxy"})
    live = edited(edited(live, "spec.replicas", 7), RECORD, json.dumps(last))
    found = merged(kept(live), app("Deployment", "web", spec(2, nodeSelector={})))["spec"]
    pod = found["template"]["spec"]
    assert (found["replicas"], "paused" in found, pod["nodeSelector"]) == (
        7,
        False,
        {"theirs": "1"},
    )
    assert [each["name"] for each in pod["containers"]] == ["app", "injected"]


@pytest.mark.parametrize("record", [None, "not JSON", "[]"])
def test_with_no_record_the_file_is_whole_but_for_its_replicas(record):
    live = edited(
        app("Deployment", "web", spec(nodeSelector={"a": "b"}), replicas=7), RECORD, record
    )
    found = merged(live, app("Deployment", "web"))["spec"]
    assert (found["replicas"], "nodeSelector" in found["template"]["spec"]) == (7, False)


def test_a_snapshot_keeps_no_more_of_the_last_file_than_of_the_object():
    last = edited(app("Deployment", "web"), "spec.template.spec.containers.0.args", ["hunter2"])
    assert "hunter2" not in json.dumps(redacted(edited(last, RECORD, json.dumps(last))))


@pytest.mark.parametrize("kept", [lambda obj: obj, redacted], ids=["dump", "snapshot"])
@pytest.mark.parametrize(("argument", "added"), [("old", {}), ("new", {"elm": 1})])
def test_a_change_to_any_field_of_the_template_starts_a_rollout(kept, argument, added):
    def with_argument(text):
        return edited(spec(0.5), "containers.0.args", [text])

    stored = edited(with_argument("old"), "containers.0.resources.requests.cpu", "500m")
    stored |= {"dnsPolicy": "ClusterFirst", "securityContext": {}}
    web = app("Deployment", "web", stored)
    objects = map(kept, [NODE, web, *replica_set(web, "a", stored, "elm")])
    found = what_if(objects, [app("Deployment", "web", with_argument(argument))])
    assert outcomes(found)["web"] == (added, 0, None)


@pytest.mark.parametrize(
    ("api", "kind", "bounds", "given", "replicas"),
    [
        ("autoscaling/v2", "HorizontalPodAutoscaler", {"minReplicas": 3, "maxReplicas": 5}, 9, 5),
        ("autoscaling/v1", "HorizontalPodAutoscaler", {"minReplicas": 3, "maxReplicas": 5}, 1, 3),
        ("autoscaling/v2", "HorizontalPodAutoscaler", {"minReplicas": 3, "maxReplicas": 5}, 4, 4),
        ("autoscaling/v2", "HorizontalPodAutoscaler", {"minReplicas": 3, "maxReplicas": 5}, 0, 0),
        ("keda.sh/v1alpha1", "ScaledObject", {"minReplicaCount": 2}, 0, 2),
        ("autoscaling.karmada.io/v1alpha1", "FederatedHPA", {"maxReplicas": 2}, 9, 2),
    ],
)
def test_an_autoscalers_bounds_hold(api, kind, bounds, given, replicas):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    autoscaler = manifest(api, kind, "by-load", spec={"scaleTargetRef": target, **bounds})
    for kept in (lambda obj: obj, redacted):
        found = packed(NODE, kept(autoscaler), app("Deployment", "web", replicas=given))
        assert sum(found["web"][0].values()) == replicas


@pytest.mark.parametrize("is_older", [False, True])
def test_a_deployment_of_which_a_snapshot_keeps_more_is_not_taken_to_roll_out(is_older):
    pod = spec(
        image="registry.example.com/kueue/kueue:v0.16.0",
        volumes=[{"name": "c", "configMap": {"name": "c"}}],
    )
    manager = app("Deployment", "kueue-controller-manager", pod)
    manager["metadata"]["labels"] = {
        "control-plane": "controller-manager",
        "app.kubernetes.io/name": "kueue",
    }
    kept = [redacted(each) for each in (manager, *replica_set(manager, "a", pod, "elm"))]
    assert kept[0]["spec"]["template"]["spec"] != kept[1]["spec"]["template"]["spec"]
    for each in kept[:2] if is_older else ():  # version 1 kept no image and no hash
        del (
            each["metadata"]["annotations"],
            each["spec"]["template"]["spec"]["containers"][0]["image"],
        )
    assert packed(NODE, *kept)["kueue-controller-manager"] == ({}, 0, None)
