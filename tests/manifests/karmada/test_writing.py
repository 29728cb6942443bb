from copy import deepcopy

import pytest

from apportion._manifests.karmada import read_binding, refresh_binding, warnings_for, write_binding
from apportion._manifests.karmada.interpreters import ReplicaCount
from apportion._model.clusters import ScheduleResult
from apportion._model.frozen import FrozenMap
from apportion._model.pods import PodRequirements
from apportion._model.selectors import NodeClaim, NodeTerm, Selector, Toleration
from apportion._place import reasons
from tests.manifests.karmada.reading import parsed, policies, read
from tests.place.manifests import (
    AGGREGATED,
    APPLIED,
    DYNAMIC,
    EVEN,
    ONE_CLUSTER,
    binding,
    deployment,
    policy,
)

DAY = 86400
FIRST, SECOND = "1970-01-02T00:00:00Z", "1970-01-03T00:00:00Z"
ONE_CPU = PodRequirements(FrozenMap(cpu=1000))
CLAIMED = {"annotations": {"clusterpropagationpolicy.karmada.io/name": "all"}}


def written(raw, result, now=DAY):
    before = deepcopy(raw)
    after = write_binding(parsed(raw), read(raw), result, now)
    assert raw == before
    return after


def test_a_scheduled_binding_has_all_that_karmada_writes_and_is_settled():
    after = written(binding(meta={"generation": 3}), ScheduleResult({"ash": 4}, "main"))
    assert after["spec"]["clusters"] == [{"name": "ash", "replicas": 4}]
    assert after["status"] == {
        "schedulerObservedGeneration": 3,
        "schedulerObservingAffinityName": "main",
        "lastScheduledTime": FIRST,
        "conditions": [
            {
                "type": "Scheduled",
                "status": "True",
                "reason": "Success",
                "message": "Binding has been scheduled successfully.",
                "lastTransitionTime": FIRST,
            }
        ],
    }
    assert read(after).skip_reason == "settled"


@pytest.mark.parametrize("placement", [EVEN, ONE_CLUSTER])
@pytest.mark.parametrize("result", [ScheduleResult({"ash": 4}), reasons.NoClusters()])
def test_the_same_result_later_writes_nothing(placement, result):
    once = written(binding(placement), result)
    assert written(once, result, 2 * DAY) == once


def test_a_condition_keeps_its_time_until_its_status_changes():
    applied = {"type": "FullyApplied", "status": "True"}
    raw = written(binding(status={"conditions": [applied]}), ScheduleResult({"ash": 4}))
    raw["spec"]["replicas"] = 6
    grown = written(raw, ScheduleResult({"ash": 6}), 2 * DAY)["status"]
    assert (grown["conditions"][1]["lastTransitionTime"], grown["lastScheduledTime"]) == (
        FIRST,
        SECOND,
    )
    refused = written(raw, reasons.InsufficientClusterCapacity(6, 5, 1), 2 * DAY)["status"]
    assert refused["conditions"][0] == applied
    assert refused["conditions"][1]["lastTransitionTime"] == SECOND
    assert refused["lastScheduledTime"] == FIRST


def test_a_reschedule_trigger_is_answered_even_from_a_clock_that_is_behind():
    raw = binding(on={"ash": 4}, rescheduleTriggeredAt=SECOND, status={"lastScheduledTime": FIRST})
    assert read(raw).fresh
    assert read(written(raw, ScheduleResult({"ash": 4}))).skip_reason == "settled"


@pytest.mark.parametrize(
    ("why", "reason", "stays"),
    [
        (reasons.NoClusters(), "NoClusterFit", False),
        (reasons.NoClusterFits({"affinity": 2}), "NoClusterFit", False),
        (reasons.InsufficientClusterCapacity(6, 5, 1), "Unschedulable", True),
        (reasons.NoSpreadFits(6, 5, 1), "SchedulerError", True),
        (reasons.TooFewGroups("region", 2, 1), "SchedulerError", True),
        (reasons.RegionsTooSmall(1, 2), "SchedulerError", True),
        (reasons.NoGroupsAllowed("cluster"), "SchedulerError", True),
        (reasons.UnsupportedSpread(), "SchedulerError", True),
    ],
)
def test_a_refusal_has_karmadas_reason_and_clears_clusters_only_if_none_fits(why, reason, stays):
    after = written(binding(replicas=6, on={"ash": 4}), why)
    (condition,) = after["status"]["conditions"]
    assert (condition["status"], condition["reason"]) == ("False", reason)
    assert ("clusters" in after["spec"]) == stays


def test_another_schedulers_binding_is_not_touched():
    raw = binding(schedulerName="other", meta={"generation": 2})
    assert written(raw, ScheduleResult({})) == raw


def test_work_that_a_policy_takes_gets_a_whole_binding_that_reads_back():
    term = NodeTerm(Selector.of({"zone": "a"}))
    claim = NodeClaim(FrozenMap(pool="gpu"), (term,), (Toleration("spot", "Exists"),))
    shape = PodRequirements(FrozenMap(cpu=500, memory=2**30), claim)
    selector = {"clusterAffinity": {"labelSelector": {"matchLabels": {"edge": ""}}}}
    job, chosen = parsed(deployment(uid="u-1")), policies(policy(DYNAMIC | ONE_CLUSTER | selector))
    made = chosen.policy_for(job).binding_for(job, "web", 2, shape)
    raw = write_binding(job, made, ScheduleResult({"ash": 2}), DAY, chosen)
    assert (raw["kind"], parsed(raw).path) == ("ResourceBinding", "lab/web-deployment")
    assert '"replicaDivisionPreference":"Weighted"' in raw["metadata"]["annotations"][APPLIED]
    back = read(raw)
    assert (back.placement, back.requirements, back.uid) == (made.placement, shape, "u-1")
    assert (back.skip_reason, warnings_for(parsed(raw))) == ("settled", [])


def refreshed(raw, replicas, *raws, shape=ONE_CPU):
    obj = refresh_binding(
        parsed(raw), parsed(deployment()), ReplicaCount(replicas, shape), policies(*raws)
    )
    return read_binding(obj, "web")


def test_an_unchanged_job_and_policy_leave_a_binding_settled():
    assert refreshed(binding(on={"ash": 4}), 4, policy(EVEN)).skip_reason == "settled"


def test_a_scaled_job_or_changed_policy_reopens_its_binding():
    scaled = refreshed(binding(on={"ash": 4}), 6)
    assert (scaled.replicas, scaled.previous, scaled.skip_reason) == (6, {"ash": 4}, None)
    moved = refreshed(binding(on={"ash": 4}), 4, policy(AGGREGATED))
    assert (moved.placement.division, moved.skip_reason) == ("aggregated", None)


def test_new_requests_alone_do_not_reschedule():
    larger = refreshed(binding(on={"ash": 4}), 4, shape=PodRequirements(FrozenMap(cpu=2000)))
    assert (larger.requirements.requests, larger.skip_reason) == ({"cpu": 2000}, "settled")


def test_a_lazy_policy_waits_for_a_change_to_the_job():
    lazy = policy(AGGREGATED, activationPreference="Lazy")
    assert refreshed(binding(on={"ash": 4}), 4, lazy).skip_reason == "settled"
    assert refreshed(binding(on={"ash": 4}), 5, lazy).placement.division == "aggregated"


def test_a_binding_whose_policy_is_not_in_the_input_keeps_its_placement():
    raw = binding(on={"ash": 4}, meta=CLAIMED)
    assert refreshed(raw, 4, policy(AGGREGATED, name="other")).skip_reason == "settled"


def test_a_binding_follows_its_own_policy_without_its_job():
    edited = policies(policy(AGGREGATED, namespace=""))
    obj = refresh_binding(parsed(binding(on={"ash": 4}, meta=CLAIMED)), None, None, edited)
    after = read_binding(obj, "web")
    assert (after.placement.division, after.replicas) == ("aggregated", 4)
