"""The Workloads that `plan -o manifests` prints have Kueue's conditions, fields and form."""

import pytest

from apportion._admit import reasons
from apportion._manifests.kueue import status
from apportion._model import holds
from apportion._model.reasons import Reason
from tests.builders import GPU, flavor, job, manifest, queue, workload
from tests.manifests.fleets import applied, written


def states(obj):
    return {each["type"]: (each["status"], each["reason"]) for each in obj["status"]["conditions"]}


def test_a_waiting_job_has_kueues_conditions_requests_and_pod_set():
    made = job("a", 2, pods=3, queue="q")
    labels = {"job-name": "a", "controller-uid": "1", "batch.kubernetes.io/job-name": "a"}
    made["spec"]["template"]["metadata"] = {"labels": labels}
    *_, found = written(flavor(), *queue("q", 4), made)
    assert states(found) == {
        "Admitted": ("False", "NoReservation"),
        "PodsReady": ("False", "WaitForStart"),
        "QuotaReserved": ("False", "ExceedsMaxQuota"),
    }
    assert found["status"]["resourceRequests"] == [{"name": "main", "resources": {GPU: "6"}}]
    (pod_set,) = found["spec"]["podSets"]
    assert pod_set["template"]["metadata"] == {"labels": {"batch.kubernetes.io/job-name": "a"}}
    assert pod_set["topologyRequest"] == {
        "podIndexLabel": "batch.kubernetes.io/job-completion-index"
    }

    *_, admitted = written(flavor(), *queue("q", 6), made, found)
    assert states(admitted)["Admitted"] == ("True", "Admitted")
    assert "resourceRequests" not in admitted["status"]


def test_there_is_no_pods_ready_without_an_owner_or_with_the_feature_off():
    gates = {"featureGates": {"DisableWaitForPodsReady": True}}
    off = manifest("config.kueue.x-k8s.io/v1beta2", "Configuration", "", **gates)
    for objects in ([workload("a", queue="q")], [job("a", queue="q"), off]):
        *_, found = written(flavor(), *queue("q", 1), *objects)
        assert states(found).keys() == {"Admitted", "QuotaReserved"}


def test_an_eviction_adds_to_the_counts_that_the_input_has():
    objects = [flavor(), *queue("q", 1, preemption={"withinClusterQueue": "LowerPriority"})]
    objects.append(workload("low", queue="q"))
    *_, low = written(*objects)
    earlier = {"reason": "PodsReadyTimeout", "underlyingCause": "WaitForStart", "count": 1}
    preempted = {"reason": "Preempted", "underlyingCause": "", "count": 2}
    low["status"]["schedulingStats"] = {"evictions": [preempted, earlier]}
    *_, low, _ = written(*applied(objects, [low, workload("top", queue="q", priority=9)]))
    assert low["status"]["schedulingStats"] == {"evictions": [earlier, preempted | {"count": 3}]}


def test_deactivated_work_counts_as_evicted_once_though_it_never_had_quota():
    made = workload("a", queue="q")
    made["spec"]["active"] = False
    *_, found = written(flavor(), *queue("q", 1), made)
    assert states(found)["QuotaReserved"] == ("False", "Deactivated")
    assert states(found)["Evicted"] == ("True", "Deactivated")
    counted = {"reason": "Deactivated", "underlyingCause": "", "count": 1}
    assert found["status"]["schedulingStats"] == {"evictions": [counted]}
    assert written(flavor(), *queue("q", 1), found)[-1] == found


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (reasons.AwaitingVictims(("default/low",)), "WaitingForPreemptedWorkloads"),
        (reasons.BehindHead("q", "default/first"), "PendingEvaluation"),
        (reasons.ClusterQueueInactive("q", "NotFound", "does not exist"), "Misconfigured"),
        (reasons.ClusterQueueInactive("q", "FlavorNotFound", "lacks a flavor"), "Suspended"),
        (reasons.NoTopologyFit("main", "f", "rack", 4, 2, True), "TopologyPlacementFailed"),
        (reasons.NoTopologyFit("main", "f", "rack", 4, 2, False), "WaitingForQuota"),
        (reasons.ResourceNotCovered("q", "main", ("cpu",)), "NoMatchingFlavor"),
    ],
)
def test_a_cause_has_kueues_reason(reason, expected):
    assert status.waiting_reason(reason) == expected


def test_every_cause_in_the_table_of_reasons_exists():
    kinds = [each for each in (vars(reasons) | vars(holds)).values() if isinstance(each, type)]
    causes = {each.__struct_config__.tag for each in kinds if issubclass(each, Reason)}
    assert status._WAITING_REASONS.keys() <= causes
