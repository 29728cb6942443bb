"""Devices counted against Kueue's quota."""

import pytest

import apportion
from harness.random_devices import selectors
from tests import builders
from tests.builders import GPU
from tests.dra.builders import (
    CLASS,
    asking,
    claim,
    configuration,
    job,
    model,
    node,
    queues,
    running,
    template,
)
from tests.manifests.fleets import edited, plan

FIRST = {"requests": [{"name": "a", "firstAvailable": [{"name": "b", "deviceClassName": "gpu"}]}]}


def states(*objects, **options):
    document = plan(*objects, **options)
    assert not document.get("undecided")
    return {key.rpartition("/")[2]: each["state"] for key, each in document["workloads"].items()}


def test_each_pods_devices_count_as_the_mapped_resource():
    jobs = [job("a", pods=2, queue="q"), job("b", queue="q", at=1)]
    assert states(*queues(5), template(count=2), *jobs) == {"a": "admitted", "b": "pending"}
    assert states(*queues(6), template(count=2), *jobs) == {"a": "admitted", "b": "admitted"}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([template("other")], "the ResourceClaimTemplate one does not exist"),
        ([template(devices=FIRST)], "has firstAvailable"),
        ([template(allocationMode="All")], "has the allocationMode All"),
        ([template(deviceClassName="tpu")], "no deviceClassMappings has the DeviceClass tpu"),
        ([template(count=3, selectors=model("a100"))], "3 devices of gpu, and the cluster has 2"),
    ],
)
def test_work_whose_devices_kueue_cannot_count_waits_and_blocks_nothing(objects, message):
    fleet = [*queues(4, queueingStrategy="StrictFIFO"), CLASS, *node("a"), *objects]
    fleet += [job("j", queue="q"), builders.job("next", queue="q", at=1)]
    assert states(*fleet) == {"j": "pending", "next": "admitted"}
    entry = plan(*fleet)["workloads"]["default/job/j"]
    assert entry["reason"] == "devices-not-counted"
    assert message in entry["message"]


def test_a_shared_claim_and_a_gate_that_is_off_keep_work_out_of_its_queue():
    assert states(*queues(4), claim("c"), job("j", shared="c", queue="q")) == {"j": "pending"}
    off = configuration(featureGates={"KueueDRAIntegration": False})
    assert states(off, *queues(4)[1:], template(), job("j", queue="q")) == {"j": "pending"}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([*queues(4)[1:], template()], "no Kueue configuration"),
        (queues(4), "no ResourceClaimTemplate"),
        ([*queues(4), CLASS, template(selectors=model("l4"))], "no ResourceSlice"),
        ([*queues(4), CLASS, node("a")[1], template(selectors=selectors("1 +"))], "be parsed"),
    ],
)
def test_a_charge_that_the_input_cannot_settle_is_undecided(objects, message):
    assert message in plan(*objects, job("j", queue="q"))["undecided"]["default/job/j"]["message"]


def test_an_extended_resource_counts_as_its_class_unless_only_a_jobs_limits_name_it():
    backed = edited(CLASS, "spec.extendedResourceName", "example.com/gpu")
    resources, asked = "spec.template.spec.containers.0.resources", {"example.com/gpu": 1}
    work = [
        edited(builders.job("both", queue="q"), resources, {"requests": asked, "limits": asked}),
        edited(builders.job("limits", queue="q"), resources, {"limits": asked}),
        edited(builders.deployment("pods", 1, queue="q"), resources, {"limits": asked}),
    ]
    config = configuration(integrations={"frameworks": ["batch/job", "deployment"]})
    found = states(config, *queues(4)[1:], backed, *work)
    assert found == {"both": "admitted", "limits": "pending", "pods": "admitted"}


def test_atomic_admission_waits_for_devices_and_preempts_only_their_holder():
    fleet = [*queues(3, preemption={"withinClusterQueue": "LowerPriority"}), CLASS, *node("a", 3)]
    fleet += [template(), template("two", devices=asking(count=2)), builders.priority_class(9)]
    for name, devices in (("small", [0]), ("large", [1, 2])):
        workload, pod = builders.running(name, len(devices), queue="q", on="a")
        fleet += [
            workload,
            *running(f"{name}-0", "a", *devices, annotations=pod["metadata"]["annotations"]),
        ]
    document = plan(*fleet, job("j", "two", queue="q", priority=9), atomic=True)
    (pod,) = document["packing"]["default/job/j"]["pods"]
    assert [name[-1] for name in pod["claimed"]] == ["1", "2"]
    assert document["workloads"]["default/small"]["state"] == "admitted"
    short = [*queues(9), CLASS, *node("a"), template(), job("j", pods=3, queue="q")]
    assert (states(*short), states(*short, atomic=True)) == ({"j": "admitted"}, {"j": "pending"})


def test_simulated_jobs_take_turns_on_a_device():
    lasting = {"apportion.dev/run-time": "1h"}
    jobs = [edited(job(name, queue="q"), "metadata.annotations", lasting) for name in "abc"]
    result = apportion.simulate([*queues(9), CLASS, template(), *node("a", 1), *jobs]).to_dict()
    assert result["summary"]["finished"] == 3
    assert result["summary"]["seconds"] == 3 * 3600


def test_diff_takes_a_lost_mapping_or_lost_devices_for_harm():
    before = [*queues(4), CLASS, *node("a", 4)]
    unmapped = apportion.diff(before, [configuration([]), *before[1:]]).to_dict()
    assert "devices of gpu is no longer admitted" in str(unmapped)
    assert unmapped["harm"]
    fewer = apportion.diff(before, [*before[:-1], node("a", 1)[1]]).to_dict()
    assert f"less capacity on a (3 {GPU})" in str(fewer)
    assert fewer["harm"]
    assert apportion.audit(before).to_dict()["findings"] == []
