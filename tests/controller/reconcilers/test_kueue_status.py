"""What Kueue would write about a Job, so that it can take the Job back at any time."""

import json
from collections import Counter
from pathlib import Path

import pytest

from harness.control_plane import wait_until
from tests import builders
from tests.builders import GPU
from tests.controller.cluster import condition, holds, name_of
from tests.controller.objects import PREEMPTING, job, queue, urgent, workload

pytestmark = pytest.mark.server

LONG_AGO = "2026-01-01T00:00:00Z"
INDEXED = {"podIndexLabel": "batch.kubernetes.io/job-completion-index"}
WAITING = {"Admitted": ("False", "NoReservation"), "PodsReady": ("False", "WaitForStart")}
ADMITTED = {"Admitted": ("True", "Admitted"), "QuotaReserved": ("True", "QuotaReserved")}
# Jobs and their Workloads, as the API server had them once the first release had run.
FIRST_RELEASE = Path(__file__).with_name("jobs-v1.json")


def states(obj):
    conditions = obj.get("status", {}).get("conditions", ())
    return {each["type"]: (each["status"], each["reason"]) for each in conditions}


def until_state(cluster, name, kind, *state):
    return cluster.until("Workload", name, lambda w: states(w).get(kind) == state)


def evictions(obj):
    counts = obj["status"]["schedulingStats"]["evictions"]
    return {(each["reason"], each["underlyingCause"]): each["count"] for each in counts}


def requests(gpus):
    return [{"name": "main", "resources": {GPU: str(gpus)}}]


def managers(obj, field):
    fields = obj["metadata"]["managedFields"]
    return {(f["manager"], f["operation"]) for f in fields if field in json.dumps(f["fieldsV1"])}


def has_kueues_pod_set(obj, job_name):
    (pod_set,) = obj["spec"]["podSets"]
    labels = pod_set["template"]["metadata"]["labels"]
    is_labelled = labels == {"batch.kubernetes.io/job-name": job_name}
    return is_labelled and pod_set.get("topologyRequest") == INDEXED


def set_ready(cluster, job_name, *ready):
    """Run a Job's Pods, each ready or not, and wait until the Job has counted them."""
    cluster.until("Job", job_name, lambda j: j["status"].get("active") == len(ready))
    for pod, is_ready in zip(cluster.pods_of(job_name), ready, strict=True):
        conditions = [{"type": "Ready", "status": str(is_ready)}]
        cluster.set_status("Pod", name_of(pod), phase="Running", conditions=conditions)
    cluster.until("Job", job_name, lambda j: j["status"].get("ready") == sum(ready))


def backdate(cluster, name, kind):
    conditions = cluster.get("Workload", name)["status"]["conditions"]
    for each in conditions:
        each["lastTransitionTime"] = (
            LONG_AGO if each["type"] == kind else each["lastTransitionTime"]
        )
    cluster.set_status("Workload", name, conditions=conditions)


def until_events(cluster, kind, name, *expected):
    """The reasons of all of an object's Events, once it has these."""

    def reasons():
        uid = cluster.get(kind, name)["metadata"]["uid"]
        events = [each for each in cluster.all("Event") if each["involvedObject"].get("uid") == uid]
        found = {each["reason"]: each["type"] for each in events}
        return found.keys() >= set(expected) and found

    return wait_until(reasons, f"the Events {expected} of {name}", seconds=60)


def test_pods_ready_follows_the_pods_without_any_configuration(cluster, start):
    cluster.create(*queue(3), workload("ownerless"), job("train", pods=2))
    start("--stages=admit")
    name = cluster.workload_of("train")
    admitted = cluster.until_holds("Workload", name, "Admitted")
    assert states(admitted) == ADMITTED | {"PodsReady": ("False", "WaitForStart")}
    assert has_kueues_pod_set(admitted, "train")
    assert admitted["metadata"]["finalizers"] == ["kueue.x-k8s.io/resource-in-use"]
    assert states(cluster.until_holds("Workload", "ownerless", "Admitted")) == ADMITTED

    set_ready(cluster, "train", True, True)
    started = until_state(cluster, name, "PodsReady", "True", "Started")
    assert ("kueue-job-controller-PodsReady", "Apply") in managers(started, "PodsReady")
    set_ready(cluster, "train", True, False)
    until_state(cluster, name, "PodsReady", "False", "WaitForRecovery")
    set_ready(cluster, "train", True, True)
    until_state(cluster, name, "PodsReady", "True", "Recovered")

    for pod in cluster.pods_of("train"):
        cluster.set_status("Pod", name_of(pod), phase="Succeeded")
    until_events(cluster, "Job", "train", "CreatedWorkload", "Started", "FinishedWorkload")
    assert until_events(cluster, "Workload", name, "Admitted").keys() == ADMITTED.keys()


def test_pods_that_are_not_ready_in_time_are_evicted_and_counted_by_cause(cluster, start):
    cluster.create(*queue(2), job("never"), job("once"))
    start("--stages=admit")
    never, once = cluster.workload_of("never"), cluster.workload_of("once")
    set_ready(cluster, "never", False)
    set_ready(cluster, "once", True)
    cluster.until_holds("Workload", once, "PodsReady")
    set_ready(cluster, "once", False)
    until_state(cluster, once, "PodsReady", "False", "WaitForRecovery")
    backdate(cluster, once, "PodsReady")
    backdate(cluster, never, "Admitted")
    for name, cause in ((never, "WaitForStart"), (once, "WaitForRecovery")):
        evicted = until_state(cluster, name, "QuotaReserved", "False", "PendingEvaluation")
        assert evictions(evicted) == {("PodsReadyTimeout", cause): 1}
        assert states(evicted).items() >= WAITING.items()
        until_events(cluster, "Workload", name, "EvictedDueToPodsReadyTimeout")


def test_waiting_work_has_kueues_reason_and_says_what_it_asks_for(cluster, start):
    expected = {
        "short": (job("short", 1, pods=2), "WaitingForQuota"),
        "huge": (job("huge", 3), "ExceedsMaxQuota"),
        "lost": (job("lost", queue="nowhere"), "Misconfigured"),
        "held": (job("held", queue="held"), "Suspended"),
        "picky": (job("picky", queue="spot"), "NoMatchingFlavor"),
    }
    taint = {"key": "spot", "effect": "NoSchedule"}
    cluster.create(
        *(*queue(2), *builders.queue("held", 1, stopPolicy="Hold"), workload("first")),
        *(builders.flavor("spot", nodeTaints=[taint]), *builders.queue("spot", {"spot": 1})),
    )
    start("--stages=admit")
    cluster.until_admitted(1)
    cluster.create(*(made for made, _ in expected.values()))
    for each, (_, reason) in expected.items():
        name = cluster.workload_of(each)
        waiting = until_state(cluster, name, "QuotaReserved", "False", reason)
        assert states(waiting) == WAITING | {"QuotaReserved": ("False", reason)}
        assert until_events(cluster, "Workload", name, reason)[reason] == "Warning"

    short = cluster.workload_of("short")
    assert cluster.get("Workload", short)["status"]["resourceRequests"] == requests(2)
    cluster.delete("Workload", "first")
    admitted = cluster.until_holds("Workload", short, "Admitted")
    assert "resourceRequests" not in admitted["status"]
    # Kueue removes an admission by applying a status without it.
    assert managers(admitted, "f:admission") == {("kueue-admission", "Apply")}


def test_evictions_are_counted_and_announced(cluster, start):
    cluster.create(*queue(1, **PREEMPTING), urgent(), job("low"))
    start("--stages=admit")
    low = cluster.workload_of("low")
    for times in (1, 2):
        set_ready(cluster, "low", True)
        until_state(cluster, low, "PodsReady", "True", "Started")
        cluster.create(job(f"high{times}", priority_class="urgent"))
        victim = until_state(cluster, low, "QuotaReserved", "False", "WaitingForQuota")
        assert states(victim).items() >= WAITING.items()
        assert evictions(victim) == {("Preempted", ""): times}
        assert victim["status"]["resourceRequests"] == requests(1)
        until_events(cluster, "Workload", cluster.workload_of(f"high{times}"), "PreemptedWorkload")
        cluster.until("Job", "low", lambda j: not j["status"].get("terminating"))
        cluster.delete("Job", f"high{times}")
        assert "resourceRequests" not in cluster.until_holds("Workload", low, "Admitted")["status"]
    until_events(cluster, "Workload", low, "Preempted", "EvictedDueToPreempted")
    until_events(cluster, "Job", "low", "Stopped")

    cluster.patch("Workload", low, spec={"active": False})
    stopped = until_state(cluster, low, "QuotaReserved", "False", "Deactivated")
    assert evictions(stopped) == {("Preempted", ""): 2, ("Deactivated", ""): 1}
    cluster.patch("Workload", low, spec={"active": True})
    until_state(cluster, low, "Requeued", "True", "Reactivated")


def restore_first_release(cluster):
    """Create the stored objects, with the UIDs that their Jobs get now."""
    stored = json.loads(FIRST_RELEASE.read_text())
    for its_job, its_workload in zip(stored[::2], stored[1::2], strict=True):
        old_uid = its_job["metadata"].pop("uid")
        del its_job["spec"]["selector"], its_workload["metadata"]["uid"]
        labels = its_job["spec"]["template"]["metadata"]["labels"]
        del labels["controller-uid"], labels["batch.kubernetes.io/controller-uid"]
        uid = cluster.create(its_job)["metadata"]["uid"]
        made = json.loads(json.dumps(its_workload).replace(old_uid, uid))
        cluster.create({name: value for name, value in made.items() if name != "status"})
        applied = {name: made[name] for name in ("apiVersion", "kind", "status")}
        applied["metadata"] = {"name": name_of(made), "namespace": "default"}
        options = ("--server-side", "--subresource=status", "--field-manager=kueue-admission")
        cluster.plane.kubectl("apply", *options, "-f", "-", stdin=json.dumps(applied))


def identities(cluster):
    jobs = [(j["metadata"]["uid"], j["metadata"]["generation"]) for j in cluster.all("Job")]
    others = [*cluster.all("Workload"), *cluster.all("Pod")]
    return jobs, [(o["metadata"]["uid"], o["metadata"].get("deletionTimestamp")) for o in others]


def test_what_the_first_release_wrote_is_brought_up_to_date_and_keeps_running(
    cluster, gateway, start
):
    cluster.create(*queue(7, **PREEMPTING), urgent())
    restore_first_release(cluster)
    set_ready(cluster, "ready", True, True)
    set_ready(cluster, "restarting", True, False)
    names = {name_of(each): cluster.workload_of(name_of(each)) for each in cluster.all("Job")}
    old = {each: cluster.get("Workload", name) for each, name in names.items()}
    before = identities(cluster)

    controller = start("--stages=admit", kubeconfig=gateway.kubeconfig).deciding()
    controller.at_rest()
    new = {each: cluster.get("Workload", name) for each, name in names.items()}
    assert identities(cluster) == before
    assert states(new["ready"]) == ADMITTED | {"PodsReady": ("True", "Started")}
    assert states(new["restarting"]) == ADMITTED | {"PodsReady": ("False", "WaitForRecovery")}
    assert states(new["waiting"]) == WAITING | {"QuotaReserved": ("False", "ExceedsMaxQuota")}
    assert new["waiting"]["status"]["resourceRequests"] == requests(9)
    assert states(new["preempted"])["QuotaReserved"] == ("False", "WaitingForQuota")
    assert evictions(new["preempted"]) == {("Preempted", ""): 1}
    for each, obj in new.items():
        assert has_kueues_pod_set(obj, each)
        assert obj["status"].get("admission") == old[each]["status"].get("admission")
        since = condition(old[each], "QuotaReserved")["lastTransitionTime"]
        assert condition(obj, "QuotaReserved")["lastTransitionTime"] == since
        assert condition(obj, "Admitted")["observedGeneration"] == obj["metadata"]["generation"]

    written = Counter(gateway.writes)
    assert controller.stop() == 0
    start("--stages=admit", kubeconfig=gateway.kubeconfig).deciding().at_rest()
    assert Counter(gateway.writes) == written


def test_a_pods_ready_that_kueue_left_false_is_kept_up(cluster, start):
    cluster.create(*queue(7), urgent())
    restore_first_release(cluster)
    ready, restarting = cluster.workload_of("ready"), cluster.workload_of("restarting")
    for name in (ready, restarting):
        cluster.add_condition("Workload", name, "PodsReady", status="False", reason="WaitForStart")
    # One that we never start or stop, Kueue would evict all the same.
    gated = {"annotations": {"kueue.x-k8s.io/admission-gated-by": "example.com/gate"}}
    cluster.patch("Workload", ready, metadata=gated)
    set_ready(cluster, "ready", True, True)
    set_ready(cluster, "restarting", True, False)
    start("--stages=admit")
    until_state(cluster, ready, "PodsReady", "True", "Started")
    until_state(cluster, restarting, "PodsReady", "False", "WaitForRecovery")
    set_ready(cluster, "restarting", True, True)
    assert not holds(until_state(cluster, restarting, "PodsReady", "True", "Recovered"), "Evicted")
