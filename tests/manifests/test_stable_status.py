"""Founding behaviour: status is sorted, and planning what a plan wrote changes none of it."""

import jsonschema
import pytest

from apportion._files import read_documents, write_yaml
from harness.machine import shared
from tests.builders import (
    KUEUE,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    manifest,
    node,
    policy,
    queue,
    workload,
)
from tests.conformance.cases import cases
from tests.manifests.fleets import applied, plan, written
from tests.manifests.jobs.test_job_kinds import KINDS, member


def checked():
    strategy = {"admissionChecks": [{"name": "budget"}]}
    return [
        *(flavor(), *queue("q", 4, admissionChecksStrategy=strategy), job("a", queue="q")),
        manifest(KUEUE, "AdmissionCheck", "budget", spec={"controllerName": "example.com/b"}),
    ]


def old_version():
    objects = [flavor(), *queue("q", 1), workload("a", queue="q"), workload("b", queue="q")]
    return [each | {"apiVersion": "kueue.x-k8s.io/v1beta1"} for each in objects]


FLEETS = {
    "three stages": [
        *(flavor(), *queue("q", 6), policy(), *cluster("east", node("a"), node("b"))),
        *(job("a", 2, queue="q"), job("b", 8, queue="q"), deployment("web", 6, queue="q")),
    ],
    "queues in the members": [
        *(policy(), *cluster("east", node("a")), *inside("east", flavor(), *queue("q", 2))),
        *(job("a", 2, queue="q"), job("b", 1, queue="q", at=1), deployment("web", 2, 0, queue="q")),
    ],
    "admission checks": checked(),
    "v1beta1": old_version(),
    "a pod group": [flavor(), *queue("q", 4), member("a"), member("b", 2), member("c")],
    **{f"{obj['kind']} {n}": [flavor(), *queue("q", 5), obj] for n, (obj, _) in enumerate(KINDS)},
}
UNPREEMPTED = [
    case
    for case in cases("admit")
    if all(w["state"] != "preempted" for w in case.values[0]["expect"]["workloads"].values())
]


def test_usage_lists_flavors_in_spec_order_and_resources_by_name_with_zero_rows():
    resources = [{"name": name, "nominalQuota": 2} for name in ("nvidia.com/gpu", "memory", "cpu")]
    group = {
        "coveredResources": [each["name"] for each in resources],
        "flavors": [{"name": name, "resources": resources} for name in ("spot", "plain")],
    }
    queues = queue("q", 0, resourceGroups=[group])
    found = written(flavor("spot"), flavor(), *queues, job("a", 2, queue="q"))
    assert [each["kind"] for each in found] == ["ClusterQueue", "LocalQueue", "Workload"]
    for each in found[:2]:
        for field in ("flavorsReservation", "flavorsUsage"):
            assert [
                (usage["name"], [(row["name"], row["total"]) for row in usage["resources"]])
                for usage in each["status"][field]
            ] == [
                ("spot", [("cpu", "0"), ("memory", "0"), ("nvidia.com/gpu", "2")]),
                ("plain", [("cpu", "0"), ("memory", "0"), ("nvidia.com/gpu", "0")]),
            ]


@pytest.mark.parametrize("name", FLEETS)
def test_feeding_the_output_back_in_changes_no_byte(name, tmp_path):
    first = write_yaml(written(*FLEETS[name]))
    (tmp_path / "out.yaml").write_text(first)
    objects = applied(FLEETS[name], [d.value for d in read_documents(tmp_path / "out.yaml")])
    assert write_yaml(written(*objects)) == first
    assert plan(*objects)["workloads"].keys() == plan(*FLEETS[name])["workloads"].keys()


@pytest.mark.parametrize("case", UNPREEMPTED)
def test_status_is_stable_over_the_admission_corpus(case):
    first = written(*case["objects"])
    assert written(*applied(case["objects"], first)) == first


def test_a_victim_is_written_as_preempted_and_without_its_admission():
    objects = [flavor(), *queue("q", 1, preemption={"withinClusterQueue": "LowerPriority"})]
    objects.append(workload("low", queue="q"))
    objects = applied(objects, [*written(*objects), workload("top", queue="q", priority=9)])
    *_, low, top = written(*objects)
    assert {
        each["type"]: (each["status"], each["reason"]) for each in low["status"]["conditions"]
    } == {
        "Admitted": ("False", "NoReservation"),
        "Evicted": ("True", "Preempted"),
        "Preempted": ("True", "InClusterQueue"),
        "QuotaReserved": ("False", "PendingEvaluation"),
        "Requeued": ("True", "Preempted"),
    }
    assert ("admission" in low["status"], "admission" in top["status"]) == (False, True)


def test_a_fractional_request_is_quoted_in_a_workload():
    (found,) = written(job("a", 0.5, queue="q"))
    (container,) = found["spec"]["podSets"][0]["template"]["spec"]["containers"]
    assert container["resources"] == {"limits": {"nvidia.com/gpu": "0.5"}}


def closed(schema):
    """A CRD's schema, made to refuse the fields that the API server would drop."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        result.setdefault("additionalProperties", "x-kubernetes-preserve-unknown-fields" in schema)
    return result


def test_what_is_written_is_valid_against_the_crds():
    validators = {
        (f"{crd['group']}/{version['name']}", crd["names"]["kind"]): jsonschema.Draft4Validator(
            closed(version["schema"]["openAPIV3Schema"])
        )
        for crd in (document.value["spec"] for document in read_documents(shared("data/crds")))
        for version in crd["versions"]
    }
    fleets = [*FLEETS.values(), *(case.values[0]["objects"] for case in cases("admit")[::14])]
    objects = [obj for fleet in fleets for obj in written(*fleet)]
    assert len({obj["kind"] for obj in objects}) == 5
    for obj in objects:
        validators[obj["apiVersion"], obj["kind"]].validate(obj)
