"""Pods with resource claims, on nodes."""

import json
import random
import subprocess
import sys

import pytest

import apportion
from apportion._capacity import allocator
from apportion._capacity.dra import DeviceUsage
from apportion._manifests.redaction.allow_list import redacted
from harness.random_devices import CLASSES, RandomDevices, resource, selectors
from tests import builders
from tests.builders import GPU
from tests.dra.builders import CLASS, DRIVER, asking, claim, job, model, node, running, template
from tests.manifests.fleets import edited, plan, what_if

ONE = [CLASS, template()]


def packing(*objects, name="j", **options):
    document = plan(*objects, **options)
    assert not document.get("undecided")
    return document["packing"][f"default/job/{name}"]


def claimed(entry):
    return [name.split("/", 1)[1] for pod in entry["pods"] for name in pod["claimed"]]


def why_undecided(*objects):
    return plan(*objects)["undecided"]["default/job/j"]["message"]


@pytest.mark.parametrize("strategy", ["kube-scheduler", "apportion", "auto", "best-fit"])
def test_pods_get_the_free_devices_that_match(strategy):
    nodes = [*node("a", 3), *node("b", 4, model="l4"), *running("old", "a", 1)]
    fleet = [CLASS, template(selectors=model("a100")), *nodes]
    assert claimed(packing(*fleet, job("j", pods=2), strategy=strategy)) == ["a/gpu-0", "a/gpu-2"]
    message = packing(*fleet, job("j", pods=3), strategy=strategy)["message"]
    assert "1 short of free devices of gpu" in message
    assert "1 with too few devices of gpu that match" in message


def test_a_claims_devices_are_freed_with_its_last_pod_and_kept_if_that_is_not_in_the_input():
    pod, held = running("old", "a", 0)
    fleet = [*ONE, *node("a", 1), held, job("j")]
    assert packing(*fleet, pod)["unplaced"] == packing(*fleet)["unplaced"] == 1
    assert packing(*fleet, edited(pod, "status.phase", "Succeeded"))["nodes"] == {"a": 1}
    after = what_if([*fleet, pod], without=["pod/old"])
    assert after["packing"]["default/job/j"]["nodes"] == {"a": 1}


@pytest.mark.parametrize("strategy", ["kube-scheduler", "apportion"])
def test_pods_that_share_a_claim_have_one_device_on_one_node(strategy):
    fleet = [CLASS, claim("c"), *node("a"), *node("b"), job("j", shared="c", pods=3)]
    assert claimed(packing(*fleet, strategy=strategy)) == ["a/gpu-0"] * 3


def test_a_pod_follows_a_claim_that_is_allocated_and_a_claim_has_at_most_256():
    nodes = [edited(node(n)[0], "status.allocatable.pods", 300) for n in "ab"]
    fleet = [*ONE, *nodes, node("a")[1], node("b")[1], *running("old", "b", 1)]
    entry = packing(*fleet, job("j", shared="old-gpu", pods=260))
    assert (entry["nodes"], entry["unplaced"]) == ({"b": 255}, 5)
    assert "2 unable to share the claim old-gpu" in entry["message"]


def test_a_node_that_meets_an_earlier_subrequest_scores_higher():
    choices = [{"name": m, "deviceClassName": "gpu", "selectors": model(m)} for m in ("h100", "l4")]
    best = template(devices={"requests": [{"name": "gpu", "firstAvailable": choices}]})
    fleet = [CLASS, best, *node("a", model="l4"), *node("b", model="h100")]
    assert claimed(packing(*fleet, job("j", pods=2))) == ["b/gpu-0", "b/gpu-1"]
    assert packing(*fleet, job("j", pods=4))["nodes"] == {"a": 2, "b": 2}


def test_kube_scheduler_preempts_no_pod_for_its_devices():
    fleet = [*ONE, *node("a", 1), builders.priority_class(9), *running("old", "a", 0)]
    entry = packing(*fleet, job("j", priority=9))
    assert (entry["unplaced"], entry.get("preempts")) == (1, None)


def test_v1beta1_reads_as_v1():
    own, new = node("a", 3)
    devices = [{"name": each.pop("name"), "basic": each} for each in new["spec"]["devices"]]
    request = {"name": "gpu", "deviceClassName": "gpu", "count": 2, "selectors": model("a100")}
    old = [CLASS, edited(new, "spec.devices", devices), template(devices={"requests": [request]})]
    old = [each | {"apiVersion": "resource.k8s.io/v1beta1"} for each in old]
    assert claimed(packing(*old, own, job("j", pods=2))) == ["a/gpu-0", "a/gpu-1"]


def test_a_taint_rule_keeps_pods_off_a_device():
    spec = {"deviceSelector": {"device": "gpu-0"}, "taint": {"key": "k", "effect": "NoSchedule"}}
    fleet = [*ONE, *node("a"), resource("DeviceTaintRule", "r", spec), job("j", pods=2)]
    assert claimed(packing(*fleet)) == ["a/gpu-1"]


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([CLASS, template("other")], "its ResourceClaimTemplate one does not exist"),
        ([CLASS, template(deviceClassName="tpu")], "DeviceClass tpu, which does not exist"),
        ([CLASS, template(count=33)], "more than the 32 devices"),
    ],
)
def test_a_claim_that_no_pod_can_have_is_the_reason(objects, message):
    entry = packing(*objects, *node("a"), job("j"))
    assert (entry["reason"], entry["unplaced"]) == ("resource-claim-unusable", 1)
    assert message in entry["message"]


PAIRED = {"constraints": [{"matchAttribute": f"{DRIVER}/pair"}]}
QUOTA = {"hard": {"gpu.deviceclass.resource.k8s.io/devices": 1}}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([CLASS], "ResourceClaimTemplate one is not in the input"),
        ([template()], "DeviceClass gpu, which is not in the input"),
        ([CLASS, template(selectors=selectors("device.driver.find('a') == ''"))], "'find'"),
        (
            [CLASS, template(selectors=selectors(f"device.attributes['{DRIVER}'].size > 1"))],
            "for gpu.nvidia.com/a/gpu-0: no such key: size",
        ),
        ([*ONE, running("old", "a", 0)[0]], "lacks a claim of Pod default/old"),
        ([CLASS, template(devices=asking(allocationMode="All") | PAIRED)], "break its constraint"),
        ([*ONE, builders.manifest("v1", "ResourceQuota", "few", spec=QUOTA)], "ResourceQuota few"),
    ],
)
def test_what_cannot_be_evaluated_is_undecided(objects, message):
    assert message in why_undecided(*objects, *node("a", 4), job("j"))


def test_an_eviction_by_a_taint_and_a_template_that_is_yet_to_be_made_are_undecided():
    tainted = node("a", taints=[{"key": "k", "effect": "NoExecute"}])
    undecided = plan(*ONE, *tainted, *running("old", "a", 0))["undecided"]
    assert "gpu-0 is tainted NoExecute" in undecided["default/pod/old"]["message"]
    channel = {"channel": {"resourceClaimTemplate": {"name": "link"}}}
    domain = builders.manifest("resource.nvidia.com/v1beta1", "ComputeDomain", "d", spec=channel)
    assert "ComputeDomain d" in why_undecided(*ONE, *node("a"), domain, job("j", "link"))


def test_without_slices_or_with_too_long_a_search_it_is_undecided(monkeypatch):
    assert "no ResourceSlice" in why_undecided(*ONE, node("a")[0], job("j"))
    monkeypatch.setattr(allocator, "_MOST_TESTS", 5)
    hard = template(devices=asking(count=3) | PAIRED)
    assert "too many combinations" in why_undecided(CLASS, hard, *node("a", 8), job("j"))


def test_work_that_may_lose_its_devices_to_undecided_work_is_undecided():
    unknown = template("odd", count=2, selectors=selectors("device.driver.find('a') == ''"))
    fleet = [*ONE, unknown, *node("a"), job("first", "odd"), job("j", at=1)]
    assert "competes for nodes with default/job/first" in why_undecided(*fleet)


def test_a_bad_slice_and_a_misspelt_request_are_named():
    own, bad = node("a", capacity={"memory": {"value": "80 GB"}})
    with pytest.raises(apportion.InputError, match=r"ResourceSlice a: spec.devices\[0\].capacity"):
        plan(own, bad)
    (warning,) = plan(CLASS, template(cuont=2), *node("a"))["warnings"]
    assert "exactly.cuont: unknown field, ignored; did you mean count?" in warning


def test_explain_shows_the_gpus_their_holders_and_a_remedy():
    fleet = [*ONE, *node("a"), *running("old", "a", 0, 1), job("j")]
    text = json.dumps(apportion.explain("default/job/j", fleet).to_dict())
    assert "add 1 node like a" in text
    assert '"requests": {"devices": "2"}' in text
    rows = apportion.explain("node/a", fleet).to_dict()["resources"]
    assert {"resource": GPU, "allocatable": "2", "requested": "2", "free": "0"} in rows


def test_a_partial_job_counts_its_idle_gpus():
    assert packing(CLASS, template(count=2), *node("a", 5), job("j", pods=3))["idleGpus"] == 4


def test_a_member_fits_propagated_work_to_its_own_devices():
    (member, plain), (_, own) = builders.cluster("m", builders.node("a", 0)), node("a", 1)
    fleet = [member, plain, *builders.inside("m", own, dict(CLASS, metadata={"name": "gpu"}))]
    fleet += [*builders.inside("m", template("other")), template(), job("j", pods=2)]
    policy = builders.policy()
    assert packing(*fleet, policy)["reason"] == "resource-claim-unusable"
    selector = {"apiVersion": CLASS["apiVersion"], "kind": "ResourceClaimTemplate"}
    policy["spec"]["resourceSelectors"].append(selector)
    assert claimed(packing(*fleet, policy)) == ["a/gpu-0"]


def random_fleet(seed):
    cluster = RandomDevices(seed)
    return [*CLASSES, *cluster.nodes, *cluster.objects, *cluster.earlier, *cluster.later]


@pytest.mark.parametrize("seed", range(8))
def test_order_snapshots_and_shortcuts_change_no_plan(seed, monkeypatch):
    fleet = random_fleet(seed)
    expected = plan(*fleet)
    assert plan(*random.Random(seed).sample(fleet, len(fleet))) == expected
    assert plan(*map(redacted, fleet)) == expected
    monkeypatch.setattr(DeviceUsage, "_plain_count", lambda *_: None)
    monkeypatch.setattr(allocator._Search, "_likeness", lambda _, device: device.name)
    assert plan(*fleet) == expected


@pytest.mark.parametrize("seed", range(4))
def test_an_isolated_plan_gives_each_pod_what_it_would_get_alone(seed):
    fleet = random_fleet(seed)
    rest = [each for each in fleet if each["kind"] != "Pod"]
    alone = plan(*rest, fleet[-1])["packing"]
    assert alone.items() <= plan(*fleet, isolated=True)["packing"].items()


def test_a_snapshot_keeps_allocations_but_no_drivers_configuration():
    pod, held = running("old", "a", 0)
    config = [{"opaque": {"driver": DRIVER, "parameters": {"key": "hidden"}}}]
    fleet = [*ONE, *node("a"), pod, edited(held, "spec.devices.config", config), job("j")]
    kept = list(map(redacted, fleet))
    assert claimed(packing(*kept)) == ["a/gpu-1"]
    assert "hidden" not in json.dumps(kept)


def test_a_fleet_without_dra_imports_none_of_it():
    code = (
        "import sys, apportion; apportion.plan('examples/fleet');"
        "print([m for m in sys.modules if m == 'cel' or 'dra.' in m or 'allocator' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
