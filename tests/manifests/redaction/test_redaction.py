"""What a snapshot keeps of an object: all that a plan reads, and nothing else."""

import importlib
import json
import pkgutil
from functools import partial

import pytest

import apportion
from apportion import _manifests
from apportion._files import read_documents
from apportion._files.schema import Schema
from apportion._kube import namespace_status
from apportion._manifests.fleet_objects import KNOWN_KINDS, collect, new_flaws
from apportion._manifests.karmada.overrides import Plaintext
from apportion._manifests.kueue.installation import find_configuration, find_managers
from apportion._manifests.redaction import allow_list, events
from apportion._manifests.redaction.allow_list import redacted
from apportion._manifests.redaction.masks import fields_of
from apportion._model.errors import InputError
from harness.machine import ROOT, shared
from tests.builders import (
    GPU,
    KUEUE,
    QUEUE_LABEL,
    cluster,
    deployment,
    flavor,
    job,
    manifest,
    node,
    pod,
    policy,
    queue,
    workload,
)
from tests.manifests.fleets import applied, container, documents, edited, written
from tests.manifests.jobs.test_job_kinds import KINDS
from tests.manifests.karmada import test_members
from tests.manifests.karmada.test_interpreters import COUNTED, propagated
from tests.manifests.kueue.test_queue_objects import config_map, configuration
from tests.manifests.test_stable_status import FLEETS

SECRET = "hunter2"
POD = "spec.template.spec"
# Their keys are the user's own words, and a decision reads them all.
OPEN_MAPS = {
    *("labels", "matchLabels", "nodeLabels", "nodeSelector", "flavors", "resourceUsage"),
    *("requests", "limits", "allocatable", "allocated", "resourceRequest"),
}


def all_redacted(objects):
    by_cluster = collect(documents(objects)).clusters.values()
    configs = [
        found.raw for each in by_cluster if (found := find_configuration(each, find_managers(each)))
    ]
    return [redacted(each, configures_kueue=each in configs) for each in objects]


def assert_planned_alike(objects):
    plan = apportion.plan(objects).to_dict()
    assert apportion.plan(all_redacted(objects)).to_dict() == plan
    return plan


def objects_in(path):
    values = (each.value for each in read_documents(path, new_flaws()))
    return [each for each in values if "apiVersion" in each and "kind" in each]


def fleets():
    yield objects_in(ROOT / "examples/fleet")
    for fleet in FLEETS.values():
        yield fleet
        yield applied(fleet, written(*fleet))
    for obj, _ in KINDS:
        yield [flavor(), *queue("q", 64), node("n", 64), obj]
    for obj, *_ in COUNTED:
        yield propagated(obj)


def test_our_fleets_are_planned_alike():
    assert all(assert_planned_alike(fleet)["summary"] for fleet in fleets())


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/cases").glob("*/*.yaml")), ids=lambda p: p.stem
)
def test_each_case_is_planned_alike(path):
    assert_planned_alike(objects_in(path))


def test_upstream_examples_are_planned_alike():
    paths = sorted(shared("data/manifests").rglob("*.yaml"))
    plans = [assert_planned_alike([*objects_in(path), node("a-node")]) for path in paths]
    assert sum(bool(plan["workloads"] or plan["packing"]) for plan in plans) > 30


def planted(value, name=""):
    """A copy with a secret in a new field of every mapping."""
    if isinstance(value, list):
        return [planted(item) for item in value]
    if not isinstance(value, dict) or name in OPEN_MAPS:
        return value
    if name == "resources" and GPU in value:  # of a Workload's resourceRequests
        return value
    kept = {key: planted(item, key) for key, item in value.items()}
    extra = {"note": SECRET, "more": {SECRET: [SECRET]}, "message": SECRET}
    return kept | ({} if name.endswith("ReplicaSpecs") else extra)


def test_no_field_is_kept_unless_it_is_listed():
    for fleet in fleets():
        for obj in fleet:
            kept = redacted(planted(obj))
            for condition in kept.get("status", {}).get("conditions", ()):
                if condition["type"] in ("QuotaReserved", "Scheduled"):
                    condition.pop("message", None)
            assert SECRET not in json.dumps(kept)


def masks_in(mask):
    if isinstance(mask, partial):
        yield from masks_in(mask.args[0])
    elif isinstance(mask, dict):
        yield mask
        for inner in mask.values():
            yield from masks_in(inner)


def schemas(base=Schema):
    for schema in base.__subclasses__():
        module = schema.__module__  # no snapshot holds a scheduler's configuration
        if module.startswith(_manifests.__name__) and not module.endswith(".scheduler_profiles"):
            yield schema
        yield from schemas(schema)


def test_each_kind_and_schema_that_is_read_is_in_the_allow_list():
    assert allow_list._BY_KIND.keys() >= KNOWN_KINDS
    for module in pkgutil.walk_packages(_manifests.__path__, f"{_manifests.__name__}."):
        importlib.import_module(module.name)
    roots = [allow_list._IDENTITY, allow_list._MANAGER, *allow_list._BY_KIND.values()]
    roots += [allow_list.work._component_fields({})]
    roots += [allow_list.conditions._MESSAGES, fields_of(Plaintext)]  # each patch has its own mask
    roots += [events._FIELDS, namespace_status._FIELDS]
    masks = [mask.keys() for root in roots for mask in masks_in(root)]
    for schema in schemas():
        assert any(mask >= set(schema.__struct_encode_fields__) for mask in masks), schema


def with_pod_field(name, value):
    return edited(job("j"), f"{POD}.{name}", value)


WRAPPED = {"a": [{"env": SECRET}, {"metadata": {"labels": {QUEUE_LABEL: "q", "b": SECRET}}}]}
WARNED = [
    with_pod_field("volumes", [{"nfs": {"server": SECRET}}, {"iscsi": {"targetPortal": SECRET}}]),
    with_pod_field("volumes", [{"name": "a", "ephemeral": {"volumeClaimTemplate": {"a": SECRET}}}]),
    with_pod_field("resourceClaims", [{"name": "gpu", "resourceClaimName": "a"}]),
    edited(job("j"), "spec.managedBy", "kueue.x-k8s.io/multikueue"),
    edited(job("j"), "metadata.annotations", {"apportion.dev/stratgy": SECRET}),
    edited(workload("w", queue="q"), "spec.newField", [{"name": SECRET}]),
    edited(queue("other", 1)[0], "spec.concurrentAdmissionPolicy", {"a": SECRET}),
    edited(queue("other", 1)[0], "spec.preemption", {"newField": SECRET}),
    edited(policy(), "spec.failover", {"application": {"newField": SECRET}}),
    edited(cluster("c", node("m"))[0], "spec.newField", SECRET),
    manifest(KUEUE, "MultiKueueCluster", "x", spec={"kubeConfig": {"location": SECRET}}, new=1),
    manifest("example.com/v1", "Pipeline", "x", spec=WRAPPED),
    manifest(
        "apps/v1",
        "StatefulSet",
        "x",
        spec={"template": job("j")["spec"]["template"], "volumeClaimTemplates": [{"a": SECRET}]},
    ),
    edited(
        config_map(configuration(admissionFairSharing={"a": SECRET}, metrics={"b": SECRET})),
        "metadata.namespace",
        "kueue-system",
    ),
]


@pytest.mark.parametrize("obj", WARNED, ids=lambda obj: obj["kind"])
def test_a_field_that_is_not_modelled_keeps_its_warning_but_not_its_text(obj):
    fleet = [flavor(), *queue("q", 4), node("n"), obj]
    assert assert_planned_alike(fleet)["warnings"]
    assert SECRET not in json.dumps(all_redacted(fleet))


def test_an_override_keeps_only_what_a_plan_reads():
    fleet = [*test_members.members(), policy(test_members.HALVES), deployment("web", 4)]
    for overrides, _ in test_members.OVERRIDES:
        assert_planned_alike([*fleet, *overrides])
    env = [{"name": "KEY", "value": SECRET}]
    revealing = test_members.override(
        ("add", "/spec/template/spec/containers/0/env", env),
        ("add", "/spec/template/spec/containers/-", container({GPU: 7}, env=env)),
        ("add", "/data/password", SECRET),
        ("add", "/metadata/annotations/note", SECRET),
        annotationsOverrider=[{"operator": "add", "value": {"note": SECRET}}],
        argsOverrider=[{"containerName": "main", "operator": "add", "value": [SECRET]}],
    )
    assert assert_planned_alike([*fleet, revealing]) != assert_planned_alike(fleet)
    assert SECRET not in json.dumps(redacted(revealing))


def test_a_started_job_is_not_taken_for_a_new_one():
    fleet = [flavor(), *queue("default", 4), node("n")]
    started = job("j") | {"status": {"startTime": "2026-01-01T00:00:00Z"}}
    assert not assert_planned_alike([*fleet, started])["workloads"]
    assert assert_planned_alike([*fleet, job("j") | {"status": {"ready": 0}}])["workloads"]


def test_only_annotations_that_are_read_are_kept():
    placement = {"clusterAffinity": {"labelSelector": {"matchLabels": {"env": "prod"}}}}
    kept = {"apportion.dev/strategy": "fill", "kueue.x-k8s.io/podset-required-topology": "rack"}
    dropped = ("kapp.k14s.io/original", "kubernetes.io/description", "provreq.kueue.x-k8s.io/note")
    name = "policy.karmada.io/applied-placement"
    given = kept | dict.fromkeys(dropped, SECRET) | {name: json.dumps(placement | {"a": SECRET})}
    obj = edited(pod("p", "n"), "metadata.annotations", given)
    annotations = redacted(obj)["metadata"]["annotations"]
    assert json.loads(annotations.pop(name)) == placement
    assert annotations == kept


BINDING = manifest("work.karmada.io/v1alpha2", "ResourceBinding", "b")
WAITS = ("QuotaReserved", "False", "Pending")


@pytest.mark.parametrize(
    ("obj", "conditions", "kept"),
    [
        (pod("p", ""), [("PodScheduled", "False", "Unschedulable")], ["PodScheduled"]),
        (pod("p", ""), [("PodScheduled", "False", "SchedulerError"), ("Ready", "False", "")], []),
        (BINDING, [("Scheduled", "False", "NoClusterFit")], ["Scheduled"]),
        (BINDING, [("Scheduled", "False", "SchedulerError"), ("FullyApplied", "False", "A")], []),
        (workload("w", queue="q"), [WAITS], ["QuotaReserved"]),
        (workload("w", queue="q"), [WAITS, ("Evicted", "True", "Preempted")], ["QuotaReserved"]),
        (workload("w", queue="q"), [WAITS, ("Evicted", "True", "AdmissionCheck")], []),
        (workload("w", queue="q"), [WAITS, ("Finished", "True", "Failed")], []),
        (job("j"), [WAITS, ("PodScheduled", "False", "Unschedulable")], []),
    ],
)
def test_only_a_schedulers_own_reason_for_waiting_keeps_its_message(obj, conditions, kept):
    keys = ("type", "status", "reason", "message")
    given = [dict(zip(keys, (*each, "why"), strict=True)) for each in conditions]
    left = redacted(obj | {"status": {"conditions": given}})["status"]["conditions"]
    assert [each["type"] for each in left if "message" in each] == kept
    assert len(left) == len(given)


def test_an_unreadable_configuration_stays_an_error():
    broken = edited(config_map({}), "metadata.namespace", "kueue-system")
    broken["data"] = {"controller_manager_config.yaml": f"a: [{SECRET}"}
    kept = redacted(broken, configures_kueue=True)
    assert SECRET not in json.dumps(kept)
    with pytest.raises(InputError, match="expected one Kueue Configuration"):
        apportion.plan([kept])
