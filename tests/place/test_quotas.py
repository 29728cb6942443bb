"""FederatedResourceQuotas. `conformance/test_karmada.py` has Karmada's own answers."""

import pytest

import apportion
from tests.place.manifests import EVEN, binding, cluster, deployment, manifest, policy, program

ENFORCES = program("webhook", "--feature-gates=FederatedQuotaEnforcement=true")
A, B = "lab/deployment/a", "lab/deployment/b"


def quota(status=None, **spec):
    body = {"spec": {"overall": {"cpu": 5}} | spec, "status": status}
    meta = {"namespace": "lab"}
    return manifest("policy.karmada.io/v1alpha1", "FederatedResourceQuota", "q", meta, **body)


def fleet(*others):
    return [cluster("east", 99), policy(EVEN), deployment("a", 3), deployment("b", 3), *others]


def test_work_past_the_overall_limit_waits():
    plan = apportion.plan(fleet(quota(), ENFORCES)).to_dict()
    assert plan["bindings"][A] == {"clusters": {"east": 3}}
    message = (
        "the FederatedResourceQuota lab/q allows 5 cpu, of which 3 is used, and it needs 3 more"
    )
    assert (plan["bindings"][B]["message"], plan["undecided"]) == (message, {})
    assert message in apportion.explain(B, fleet(quota(), ENFORCES)).to_dict()["answer"]


def test_only_that_work_is_undecided_if_the_gate_is_unknown():
    assert list(apportion.plan(fleet(quota())).to_dict()["undecided"]) == [B]


def test_without_the_gate_it_limits_nothing():
    plan = apportion.plan(fleet(quota(), program("webhook"))).to_dict()
    assert plan["bindings"][B] == {"clusters": {"east": 3}}
    assert "limits nothing" in plan["warnings"][0]


def test_the_status_counts_bindings_that_the_input_lacks():
    plan = apportion.plan(fleet(quota({"overallUsed": {"cpu": 3}}))).to_dict()
    assert (plan["bindings"][A]["reason"], plan["undecided"]) == ("federated-quota-exceeded", {})


@pytest.mark.parametrize(("cpu", "change"), [(2, "stops"), ("500m", None)])
def test_larger_requests_of_placed_work_are_checked(cpu, change):
    rest = [cluster("east", 99), binding(on={"east": 4}), quota(), ENFORCES]
    diff = apportion.diff([*rest, deployment(replicas=4)], [*rest, deployment(replicas=4, cpu=cpu)])
    assert [each["change"] for each in diff.to_dict()["work"]] == ([change] if change else [])


def test_a_job_that_ends_frees_the_quota():
    meta = {"namespace": "lab", "annotations": {"apportion.dev/run-time": "100"}}
    spec = {"template": deployment(cpu=3)["spec"]["template"]}
    jobs = [manifest("batch/v1", "Job", name, meta, spec=spec) for name in "ab"]
    rules = policy(EVEN, select={"apiVersion": "batch/v1", "kind": "Job"})
    run = apportion.simulate([cluster("east", 99), rules, *jobs, quota(), ENFORCES]).to_dict()
    work = run["runs"][0]["work"]
    assert sorted(each["ended"] for each in work if "/job/" in each["key"]) == [100, 200]


def test_a_static_assignment_refuses_pods_in_its_member():
    assigned = quota(
        overall={"cpu": 9}, staticAssignments=[{"clusterName": "east", "hard": {"cpu": 4}}]
    )
    plan = apportion.plan(fleet(assigned)).to_dict()
    assert plan["bindings"][B] == {"clusters": {"east": 3}}
    assert (plan["packing"][B]["unplaced"], plan["packing"][B]["reason"]) == (2, "resource-quota")
    assert not plan["undecided"]


def test_a_quota_that_an_older_snapshot_dropped_leaves_work_undecided():
    old = quota() | {"spec": {"redacted": True}}
    assert list(apportion.plan(fleet(old)).to_dict()["undecided"]) == [A, B]
