"""Queued Jobs, with the real Job controller making their Pods."""

import signal

import pytest

from harness.control_plane import wait_until
from tests import builders
from tests.builders import GPU, KUEUE, manifest, node
from tests.controller.cluster import condition, holds, name_of
from tests.controller.objects import PREEMPTING, job, kueue_config, queue, urgent, workload

pytestmark = pytest.mark.server

SPOT = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}


def spot_queue(gpus, **spec):
    flavor = builders.flavor(nodeLabels={"pool": "spot"}, tolerations=[SPOT])
    return [flavor, *builders.queue("team", gpus, **spec)]


def spot_node(name, gpus):
    return node(name, gpus, labels={"pool": "spot"}, taints=["spot"])


def test_a_job_goes_from_suspended_to_bound_to_finished(cluster, start):
    cluster.create(*spot_queue(4), node("other", 8), spot_node("a", 2), spot_node("b", 2))
    controller = start().deciding()
    cluster.create(job("first", 2, pods=2))
    assert sorted(cluster.until_bound(2).values()) == ["a", "b"]
    first, template = cluster.workload_of("first"), cluster.get("Job", "first")["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"pool": "spot"}
    assert template["spec"]["tolerations"] == [SPOT]
    assert all(pod["spec"]["volumes"] for pod in cluster.pods_of("first"))  # the account's token
    fields = cluster.get("Workload", first)["metadata"]["managedFields"]
    owners = [each for each in fields if "f:admission" in each["fieldsV1"].get("f:status", {})]
    assert [(each["manager"], each["operation"]) for each in owners] == [
        ("kueue-admission", "Apply")
    ]

    cluster.create(job("second", 1))
    cluster.until_told("Workload", cluster.workload_of("second"), f"not enough {GPU} quota is free")
    for kind in ("ClusterQueue", "LocalQueue"):
        status = cluster.until(
            kind, "team", lambda q: q.get("status", {}).get("pendingWorkloads") == 1
        )["status"]
        assert status["admittedWorkloads"] == 1
        assert status["flavorsUsage"][0]["resources"][0]["total"] == "4"
    assert cluster.get("Job", "second")["spec"]["suspend"]

    cluster.run_to_end("first")
    ended = cluster.until("Workload", first, lambda w: "finalizers" not in w["metadata"])
    assert condition(ended, "Finished")["reason"] == "Succeeded"
    cluster.until_bound(1, "job-name=second")
    wait_until(lambda: len(cluster.events("Started")) == 2, "the Events")
    assert controller.get("/healthz") == controller.get("/readyz") == (200, "ok\n")
    assert controller.metric("apportion_decisions_total", decision="bound") == 3
    assert controller.stop() == 0


def test_a_preempted_job_is_restored_and_its_quota_waits_until_it_has_stopped(cluster, start):
    cluster.create(*spot_queue(2, **PREEMPTING), urgent(), spot_node("a", 2))
    start().deciding()
    before = cluster.create(job("low", 1, pods=2))["spec"]["template"]
    cluster.until_bound(2)
    low = cluster.workload_of("low")

    cluster.plane.processes["kube-controller-manager"].send_signal(signal.SIGSTOP)
    try:
        cluster.create(job("high", 2, priority_class="urgent"))
        cluster.until("Job", "low", lambda low: low["spec"]["template"] == before)
        high = cluster.until_told("Workload", cluster.workload_of("high"), "preempted work to stop")
        assert condition(high, "QuotaReserved")["reason"] == "WaitingForPreemptedWorkloads"
        assert cluster.get("Job", "low")["spec"]["suspend"]
        assert cluster.admitted() == [low]
        assert condition(cluster.get("Workload", low), "Preempted")["reason"] == "InClusterQueue"
    finally:
        cluster.plane.processes["kube-controller-manager"].send_signal(signal.SIGCONT)

    # The quota is free once the Pods are terminating, but their room only once they have gone.
    (waiting,) = wait_until(lambda: cluster.pods_of("high"), "the preemptor's Pod")
    cluster.until_told("Pod", name_of(waiting), "Unschedulable")
    assert holds(cluster.get("Workload", low), "Requeued")
    cluster.reap()
    cluster.until_bound(1, "job-name=high")
    cluster.run_to_end("high")
    cluster.until_bound(2, "job-name=low")
    assert not holds(cluster.get("Workload", low), "Evicted")


def test_a_job_whose_pods_are_never_ready_backs_off_and_is_then_deactivated(cluster, start):
    strategy = "{backoffBaseSeconds: 1, backoffLimitCount: 1}"
    config = kueue_config(f"waitForPodsReady: {{timeout: 2s, requeuingStrategy: {strategy}}}")
    cluster.create(*queue(2), config)
    controller = start().deciding()
    cluster.create(job("stuck"))
    name = cluster.workload_of("stuck")
    cluster.until("Workload", name, lambda w: not w["spec"]["active"])
    cluster.until_told("Workload", name, "it is deactivated")
    assert cluster.get("Job", "stuck")["spec"]["suspend"]
    steps = [entry["reason"] for entry in controller.logged('"reason"')]
    assert [step for step in steps if step not in ("CreatedWorkload", "Started", "Stopped")] == [
        *("Admitted", "EvictedDueToPodsReadyTimeout", "Admitted", "RequeuingLimitExceeded"),
        "EvictedDueToDeactivatedDueToRequeuingLimitExceeded",
    ]
    assert "Its Pods were not ready in time" in controller.output

    cluster.patch("ConfigMap", name_of(config), **kueue_config("waitForPodsReady: {timeout: 1h}"))
    cluster.create(node("a"))
    cluster.patch("Workload", name, spec={"active": True})
    (pod,) = cluster.until_bound(1)
    cluster.set_status("Pod", pod, phase="Running", conditions=builders.READY)
    cluster.until_holds("Workload", name, "PodsReady")


def test_a_job_that_is_edited_or_loses_its_workload_is_stopped_and_queued_again(cluster, start):
    cluster.create(*queue(3))
    start("--stages=admit").deciding()
    growing = job("growing", pods=5)
    growing["spec"]["suspend"] = False  # as without the policy that suspends new Jobs
    cluster.create(growing)
    name = cluster.workload_of("growing")
    cluster.until_told("Workload", name, "can never get more than 3")
    assert cluster.get("Job", "growing")["spec"]["suspend"]

    def runs_under_a_new_workload(count, old):
        def is_new(w):
            return w["metadata"]["uid"] != old and holds(w, "Admitted")

        workload = cluster.until("Workload", name, is_new)
        assert workload["spec"]["podSets"][0]["count"] == count
        cluster.until("Job", "growing", lambda j: j["status"].get("active") == count)
        return workload["metadata"]["uid"]

    cluster.patch("Job", "growing", spec={"parallelism": 2})
    first = runs_under_a_new_workload(2, None)
    cluster.patch("Job", "growing", spec={"parallelism": 3})
    second = runs_under_a_new_workload(3, first)
    cluster.delete("Workload", name)
    runs_under_a_new_workload(3, second)

    cluster.create(job("next", 3))
    cluster.delete("Job", "growing")
    cluster.until_gone("Workload", name)
    cluster.until_holds("Workload", cluster.workload_of("next"), "Admitted")


def test_a_job_that_another_controller_runs_gets_quota_but_is_left_alone(cluster, start):
    theirs = job("theirs", 2)
    theirs["spec"]["managedBy"] = "example.com/dispatcher"
    cluster.create(*queue(2, **PREEMPTING), urgent(), theirs)
    controller = start("--stages=admit").deciding()
    name = cluster.workload_of("theirs")
    cluster.until_holds("Workload", name, "Admitted")
    cluster.create(job("next", priority_class="urgent"))
    cluster.until_told("Workload", cluster.workload_of("next"), "not enough")
    controller.at_rest()
    assert cluster.get("Job", "theirs")["metadata"]["generation"] == 1
    assert not condition(cluster.get("Workload", name), "Evicted")
    cluster.delete("Job", "theirs")
    cluster.until("Job", "next", lambda j: not j["spec"]["suspend"])


def test_a_job_runs_under_its_prebuilt_workload_and_gets_no_other(cluster, start):
    made = job("waits")
    made["metadata"]["labels"]["kueue.x-k8s.io/prebuilt-workload-name"] = "built"
    cluster.create(*queue(1), made)
    start("--stages=admit").deciding().at_rest()
    assert not cluster.all("Workload")
    cluster.create(workload("built"))
    cluster.until("Job", "waits", lambda j: not j["spec"]["suspend"])
    assert [name_of(each) for each in cluster.all("Workload")] == [cluster.workload_of("waits")]


def test_a_job_may_start_smaller_and_gives_back_the_quota_of_pods_that_are_done(cluster, start):
    cluster.create(*queue(3), node("a", 8))
    start().deciding()
    flexible = job("flexible", pods=5)
    flexible["spec"]["completionMode"] = "Indexed"
    flexible["metadata"]["annotations"] = {
        "kueue.x-k8s.io/job-min-parallelism": "2",
        "kueue.x-k8s.io/job-completions-equal-parallelism": "true",
    }
    cluster.create(flexible)
    cluster.until_bound(3)
    spec = cluster.get("Job", "flexible")["spec"]
    assert (spec["parallelism"], spec["completions"]) == (3, 3)
    cluster.run_to_end("flexible")

    cluster.create(job("whole", pods=3))
    done, *_ = cluster.until_bound(3, "job-name=whole")
    cluster.create(job("next"))
    cluster.set_status("Pod", done, phase="Succeeded")
    cluster.until_bound(1, "job-name=next")
    whole = cluster.until_told("Workload", cluster.workload_of("whole"), "reclaimablePods")
    assert whole["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]


def test_admission_checks_hold_a_job_back_add_to_its_pods_and_can_reject_it(cluster, start):
    check = manifest(KUEUE, "AdmissionCheck", "budget", spec={"controllerName": "example.com/b"})
    rules = {"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}}
    cluster.create(check, *queue(2, **rules))
    start("--stages=admit").deciding()
    cluster.create(job("checked"))
    name = cluster.workload_of("checked")

    def answer(state, **more):
        def is_asked(w):
            states = [each["state"] for each in w.get("status", {}).get("admissionChecks", ())]
            return holds(w, "QuotaReserved") and not holds(w, "Evicted") and states != [state]

        (asked,) = cluster.until("Workload", name, is_asked)["status"]["admissionChecks"]
        cluster.set_status("Workload", name, admissionChecks=[asked | {"state": state, **more}])
        return asked["state"]

    assert answer("Retry", requeueAfterSeconds=3) == "Pending"
    cluster.until_told("Workload", name, "requeueAt")
    assert cluster.get("Job", "checked")["spec"]["suspend"]
    cluster.until_told("Workload", name, "Previously: Retry")
    answer("Ready", podSetUpdates=[{"name": "main", "nodeSelector": {"paid": "yes"}}])
    started = cluster.until("Job", "checked", lambda j: not j["spec"]["suspend"])
    assert started["spec"]["template"]["spec"]["nodeSelector"] == {"paid": "yes"}
    assert "requeueState" not in cluster.get("Workload", name)["status"]
    answer("Rejected")
    rejected = cluster.until_told("Workload", name, "it is deactivated")
    assert condition(rejected, "Evicted")["reason"] == "DeactivatedDueToAdmissionCheck"
    assert condition(rejected, "Requeued")["reason"] == "Deactivated"
    assert "nodeSelector" not in cluster.get("Job", "checked")["spec"]["template"]["spec"]


def test_a_job_is_stopped_when_its_maximum_execution_time_is_up(cluster, start):
    brief = job("brief")
    brief["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "1"
    cluster.create(*queue(1), brief)
    controller = start("--stages=admit")
    stopped = cluster.until_told("Workload", cluster.workload_of("brief"), "it is deactivated")
    assert stopped["status"]["schedulingStats"]["evictions"] == [
        {"reason": "Deactivated", "underlyingCause": "MaximumExecutionTimeExceeded", "count": 1}
    ]
    assert not condition(stopped, "DeactivationTarget")
    assert cluster.get("Job", "brief")["spec"]["suspend"]
    assert controller.logged("exceeded its maximum execution time")


def test_atomic_admission_waits_for_nodes_and_preempts_no_more_than_it_must(cluster, start):
    cluster.create(*queue(4, **PREEMPTING), urgent(), node("a", 2), node("b", 1), job("wide", 3))
    start("--atomic").deciding()
    cluster.until_told("Workload", cluster.workload_of("wide"), "node")
    cluster.create(job("large", 2), job("small", 1))
    cluster.until_bound(2)
    assert not holds(cluster.get("Workload", cluster.workload_of("wide")), "QuotaReserved")

    cluster.create(job("high", 2, priority_class="urgent"))
    cluster.until("Job", "large", lambda j: j["status"].get("terminating"))
    assert not holds(cluster.get("Workload", cluster.workload_of("high")), "QuotaReserved")
    cluster.reap()
    assert list(cluster.until_bound(1, "job-name=high").values()) == ["a"]
    assert not condition(cluster.get("Workload", cluster.workload_of("small")), "Evicted")
