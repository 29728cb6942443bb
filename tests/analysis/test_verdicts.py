"""A plan beside the verdicts that its input records."""

import pytest

from tests.builders import (
    BY_ROOM,
    GPU,
    cluster,
    deployment,
    flavor,
    job,
    node,
    owned_by,
    pod,
    policy,
    queue,
    running,
    workload,
)
from tests.manifests.fleets import applied, edited, plan, what_if, written
from tests.manifests.test_stable_status import FLEETS

FULL = "insufficient unused quota for nvidia.com/gpu in flavor plain, 1 more needed"


def saying(obj, kind, status, reason, message="", **rest):
    said = {"type": kind, "status": status, "reason": reason, "message": message, **rest}
    return obj | {"status": obj.get("status", {}) | {"conditions": [said]}}


def refused(obj, reason="WaitingForQuota", **rest):
    return saying(obj, "QuotaReserved", "False", reason, FULL, **rest)


def verdicts(*objects):
    document = plan(*objects)
    return document["summary"]["verdictsAgreeing"], document["disagreements"]


def test_work_that_kueue_refused_and_we_admit_is_quoted():
    waiting = refused(workload("w", 4, queue="q"))
    assert verdicts(flavor(), *queue("q", 3), waiting | {}) == (1, [])
    agreed, (found,) = verdicts(flavor(), *queue("q", 4), waiting)
    assert (agreed, found["key"], found["object"]) == (0, "default/w", "Workload default/w")
    assert found["theirs"] == f"QuotaReserved=False (WaitingForQuota): {FULL}"


def test_another_kind_of_cause_is_a_disagreement():
    fleet = [flavor(), *queue("q", 4, stopPolicy="Hold")]
    assert verdicts(*fleet, refused(workload("w", queue="q"), "Suspended")) == (1, [])
    _, (found,) = verdicts(*fleet, refused(workload("w", queue="q")))
    assert "is stopped" in found["ours"]


def test_a_verdict_on_an_earlier_generation_or_another_fleet_is_not_compared():
    changed = edited(workload("w", queue="q"), "metadata.generation", 2)
    assert verdicts(flavor(), *queue("q", 4), refused(changed, observedGeneration=1)) == (0, [])
    fleet = [flavor(), *queue("q", 3), refused(workload("w", 4, queue="q"))]
    assert what_if(fleet, queue("q", 4))["disagreements"] == []


def test_a_charge_that_differs_shows_a_configuration_that_is_missing():
    admitted, _ = running("z", 2, queue="q", on="n")
    assert verdicts(flavor(), *queue("q", 4), admitted) == (1, [])
    admitted["status"]["admission"]["podSetAssignments"][0]["resourceUsage"] = {GPU: 1}
    _, (found,) = verdicts(flavor(), *queue("q", 4), admitted)
    assert (found["theirs"], found["ours"]) == (
        f"resourceUsage of main: 1 {GPU}",
        "the plan counts 2",
    )
    waiting = workload("w", 9, queue="q") | {
        "status": {"resourceRequests": [{"resources": {GPU: 3}}]}
    }
    assert verdicts(flavor(), *queue("q", 4), waiting)[1][0]["ours"] == "the plan counts 9"


def test_a_victim_is_a_disagreement_only_if_kueue_has_tried_its_preemptor():
    fleet = [flavor(), *queue("q", 4, preemption={"withinClusterQueue": "LowerPriority"})]
    fleet += running("z", 4, queue="q", on="n")
    urgent = workload("w", 4, queue="q", priority=9)
    assert verdicts(*fleet, urgent)[1] == []
    assert [each["key"] for each in verdicts(*fleet, refused(urgent))[1]] == [
        "default/w",
        "default/z",
    ]


def test_a_queues_usage_and_state_are_compared():
    cluster_queue, local_queue = queue("q", 4)

    def with_total(total):
        held = [{"name": "plain", "resources": [{"name": GPU, "total": total}]}]
        status = {"status": {"reservingWorkloads": 1, "flavorsReservation": held}}
        return saying(cluster_queue | status, "Active", "True", "Ready")

    rest = [local_queue, *running("z", 2, queue="q", on="n")]
    assert verdicts(flavor(), with_total("2"), *rest) == (3, [])
    _, (found,) = verdicts(flavor(), with_total("3"), *rest)
    assert (found["key"], found["ours"]) == ("q", "its Workloads reserve 2")
    _, (found,) = verdicts(flavor("other"), with_total("2"), *rest)
    assert "missing ResourceFlavor plain" in found["ours"]


def test_a_pod_that_the_scheduler_refused_is_compared():
    owner = job("a", 4)
    stuck = pod("a-0", "", 4, ownerReferences=owned_by(owner)) | {"status": {}}
    stuck = saying(stuck, "PodScheduled", "False", "Unschedulable", "0/1 nodes are available")
    assert verdicts(owner, stuck, node("n", 3)) == (1, [])
    _, (found,) = verdicts(owner, stuck, node("n", 4))
    assert (found["key"], found["object"]) == ("default/job/a", "Pod default/a-0")
    assert "0/1 nodes are available" in found["theirs"]


def test_a_binding_that_karmada_could_not_schedule_is_compared():
    work = [policy(BY_ROOM), deployment("web", 5)]
    (binding,) = written(cluster("ash", node("n", 4))[0], *work)
    assert verdicts(cluster("ash", node("n", 4))[0], *work, binding) == (1, [])
    _, (found,) = verdicts(cluster("ash", node("n", 5))[0], *work, binding)
    assert found["theirs"].startswith("Scheduled=False (Unschedulable)")
    assert found["ours"] == "the plan sends it to ash x5"


@pytest.mark.parametrize("name", FLEETS)
def test_a_plan_agrees_with_the_status_that_it_wrote(name):
    fleet = applied(FLEETS[name], written(*FLEETS[name]))
    agreed, found = verdicts(*applied(fleet, written(*fleet)))
    assert agreed
    assert not found
