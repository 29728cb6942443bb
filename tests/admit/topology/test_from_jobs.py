"""Kueue's recorded decisions again, with each new Workload made from a JobSet's annotations."""

import json

import pytest

import apportion
from tests.conformance.cases import cases

PREFIX = "kueue.x-k8s.io/"
ANNOTATIONS = {
    "required": "podset-required-topology",
    "preferred": "podset-preferred-topology",
    "unconstrained": "podset-unconstrained-topology",
    "podSetGroupName": "podset-group-name",
    "podSetSliceRequiredTopology": "podset-slice-required-topology",
    "podSetSliceSize": "podset-slice-size",
    "podsetSliceRequiredTopologyConstraints": "podset-slice-required-topology-constraints",
}


def as_job_set(workload):
    """It has a UID, as if applied, since the webhook would refuse the slices that cannot fit."""
    spec, roles = workload["spec"], []
    for pod_set in spec["podSets"]:
        annotations = {
            PREFIX + ANNOTATIONS[name]: value if isinstance(value, str) else json.dumps(value)
            for name, value in pod_set.get("topologyRequest", {}).items()
        }
        pods = pod_set["template"]["spec"] | {"priority": spec.get("priority", 0)}
        template = {"metadata": {"annotations": annotations}, "spec": pods}
        job = {"parallelism": pod_set.get("count", 1), "template": template}
        roles.append({"name": pod_set.get("name", "main"), "template": {"spec": job}})
    labels = {f"{PREFIX}queue-name": spec["queueName"]}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"uid": "u"} | workload["metadata"] | {"labels": labels},
        "spec": {"suspend": True, "replicatedJobs": roles},
    }


def is_plain(obj):
    pod_sets = obj["spec"]["podSets"] if obj["kind"] == "Workload" and "status" not in obj else ()
    return bool(pod_sets) and not any("minCount" in each for each in pod_sets)


@pytest.mark.parametrize(
    "case", cases("admit-more", "topology-slices", "topology-layers", "podset-groups")[::2]
)
def test_annotations_ask_for_what_the_workload_does(case):
    objects = [as_job_set(each) if is_plain(each) else each for each in case["objects"]]
    assert objects != case["objects"]
    planned = apportion.plan(objects, stages="admit").to_dict()["workloads"]
    planned = {key.replace("/jobset/", "/"): entry for key, entry in planned.items()}
    for key, theirs in case["expect"]["workloads"].items():
        assert planned[key]["state"] == theirs["state"]
        for name, pod_set in theirs.get("podSets", {}).items():
            assert planned[key]["podSets"][name].get("nodes") == pod_set.get("nodes")
