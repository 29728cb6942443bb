"""Which jobs get Workloads, and which Workloads are queued."""

import json

import pytest

from tests.builders import (
    GPU,
    KUEUE,
    QUEUE_LABEL,
    deployment,
    flavor,
    job,
    manifest,
    node,
    pod_spec,
    priority_class,
    queue,
    running,
    workload,
)
from tests.cases.check import run
from tests.manifests.fleets import conditions, edited, plan, running_job, what_if, work_of
from tests.manifests.jobs.test_job_kinds import RAY, leader_worker_set, queued, wrapper
from tests.manifests.kueue.test_queue_objects import configuration

BASE = [flavor(), *queue("q", 4), node("n", 64)]
JOB = job("j", queue="q")
LABELS, NOTES = "metadata.labels.kueue~x-k8s~io/", "metadata.annotations.kueue~x-k8s~io/"
POD = manifest("v1", "Pod", "p", metadata={"labels": {QUEUE_LABEL: "q"}}, spec=pod_spec(1))
ONLY_TEAMS = configuration(managedJobsNamespaceSelector={"matchLabels": {"team": "yes"}})
TWO_MODES = {
    "kueue.x-k8s.io/podset-required-topology": "rack",
    "kueue.x-k8s.io/podset-preferred-topology": "rack",
}


def enabling(*frameworks):
    return configuration(integrations={"frameworks": list(frameworks)})


def workload_class(name, value):
    return manifest(KUEUE, "WorkloadPriorityClass", name, value=value)


def reasons(*objects):
    return [each.get("reason") for each in plan(*BASE, *objects)["workloads"].values()]


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([edited(JOB, f"{NOTES}admission-gated-by", "a.dev/b")], "admission-gated"),
        (
            [edited(workload("w", queue="q"), f"{NOTES}admission-gated-by", "a/b")],
            "admission-gated",
        ),
        ([job("j", queue="q", priority=5), priority_class(7)], "no-workload"),
        ([JOB, enabling("pod")], "no-workload"),
        ([POD, enabling("deployment")], "no-workload"),
        ([JOB, ONLY_TEAMS, manifest("v1", "Namespace", "default")], "no-workload"),
        ([job("j", queue="Team_A")], "refused-by-webhook"),
        ([edited(JOB, f"{NOTES}job-min-parallelism", "1")], "refused-by-webhook"),
        ([edited(JOB, "spec.template.metadata.annotations", TWO_MODES)], "refused-by-webhook"),
        ([edited(POD, f"{LABELS}pod-group-name", "g")], "refused-by-webhook"),
        ([queued("ray.io/v1", "RayJob", rayClusterSpec=RAY)], "refused-by-webhook"),
    ],
)
def test_work_that_kueue_does_not_queue_waits_and_gets_no_nodes(objects, reason):
    found = plan(*BASE, *objects)
    assert [each["reason"] for each in found["workloads"].values()] == [reason]
    assert not any(each["nodes"] for each in found["packing"].values())
    assert found["clusterQueues"]["q"]["pendingWorkloads"] == 0


def test_a_job_waits_for_its_prebuilt_workload():
    naming = edited(JOB, f"{LABELS}prebuilt-workload-name", "mine")
    assert reasons(naming, workload("mine", queue="q")) == [None]
    assert reasons(naming, workload("other", queue="q")) == ["no-workload", None]
    assert "default/job/j" in plan(*BASE, naming)["undecided"]


def test_a_namespace_whose_labels_were_not_dumped_is_undecided():
    assert "default/job/j" in plan(*BASE, JOB, ONLY_TEAMS)["undecided"]
    assert not plan(*BASE, JOB, configuration())["undecided"]


def test_an_unsuspended_job_that_kueue_ignores_runs_outside_quota():
    found = plan(*BASE, edited(job("j", 8, queue="q"), "spec.suspend", False), enabling("pod"))
    assert (found["workloads"], found["packing"]["default/job/j"]["nodes"]) == ({}, {"n": 1})


def test_the_default_queue_takes_the_job_before_its_pods_label_counts():
    labelled = edited(job("j", pods=2), "spec.template.metadata.labels", {QUEUE_LABEL: "q"})
    assert [each.queue for each in work_of(labelled).workloads] == ["q", "q"]
    assert [each.queue for each in work_of(labelled, *queue("default", 1)).workloads] == ["default"]


def test_the_default_queue_takes_the_pods_of_a_kind_that_is_not_enabled():
    work = work_of(job("j", pods=2), enabling("pod"), *queue("default", 1))
    assert [each.queue for each in work.workloads] == ["default", "default"]


@pytest.mark.parametrize(
    ("objects", "priority"),
    [
        ([job("j", queue="q", priority=7), priority_class(7)], 100),
        ([JOB | {"status": {"startTime": "2026-01-01T00:00:00Z"}}], 0),
        ([JOB, configuration(featureGates={"WorkloadPriorityClassDefaulting": False})], 0),
    ],
)
def test_only_a_new_job_gets_the_default_class(objects, priority):
    assert work_of(*objects, workload_class("default", 100)).priority == priority


def stateful_set(replicas, gpus=1):
    return deployment("s", replicas, gpus, queue="q") | {"kind": "StatefulSet"}


def owned(made, owner):
    reference = {name: owner[name] for name in ("apiVersion", "kind")}
    return edited(
        made, "metadata.ownerReferences", [reference | {"name": owner["metadata"]["name"]}]
    )


def test_a_stateful_set_frees_its_quota_at_zero_and_is_queued_again_above():
    admitted = owned(running("w", 4, queue="q", on="n")[0], stateful_set(0))
    assert reasons(stateful_set(0, 4), admitted, job("j", 4, queue="q")) == [None, "on-hold"]
    held = {"conditions": [{"type": "QuotaReserved", "status": "False", "reason": "OnHold"}]}
    assert reasons(stateful_set(1, 4), admitted | {"status": held}) == [None]


def test_a_pod_group_is_queued_again_once_its_pods_are_replaced():
    waiting = workload("g", queue="q", pods=2) | {
        "status": conditions(WaitingForReplacementPods=True)
    }
    first = edited(POD, f"{LABELS}pod-group-name", "g")
    assert reasons(waiting, first) == ["awaiting-replacement-pods"]
    assert reasons(waiting, first, edited(first, "metadata.name", "second")) == [None]


def test_resources_outside_a_limit_range_block_a_strict_queue():
    limits = [{"type": "Container", "max": {GPU: 2}}]
    objects = [manifest("v1", "LimitRange", "r", spec={"limits": limits}), job("a", 3, queue="q")]
    objects.append(job("b", queue="q", at=1))
    assert reasons(*objects) == ["invalid-resources", None]
    strict = plan(flavor(), *queue("q", 4, queueingStrategy="StrictFIFO"), *objects)
    assert strict["workloads"]["default/job/b"]["reason"] == "behind-head"


def test_a_traces_jobs_keep_their_queues_and_priorities(tmp_path):
    trace = tmp_path / "jobs.csv"
    trace.write_text(
        "name,arrival,run_time,gpu,queue,priority\nlow,0,9,64,A_1,1\ntop,0,9,64,A_1,2\n"
    )
    (tmp_path / "fleet.json").write_text(json.dumps([node("n", 64), workload_class("default", 5)]))
    result = run("simulate fleet.json --trace jobs.csv -o json", trace)["doc"]
    assert (result["summary"]["finished"], sorted(result["runs"][0]["waitsByPriority"])) == (
        2,
        ["1", "2"],
    )


def test_a_job_that_is_about_to_finish_keeps_its_quota_and_makes_no_pods():
    top, held, _ = running_job("a", 4, queue="q", on="n")
    found = plan(*BASE, top | {"status": conditions(SuccessCriteriaMet=True)}, held, JOB)
    assert found["workloads"]["default/job/j"]["state"] == "pending"
    assert not any(each["nodes"] for each in found["packing"].values())


def test_kueue_charges_for_a_ray_groups_replicas_and_kuberay_makes_its_own_number():
    ray = edited(queued("ray.io/v1", "RayCluster", **RAY), "spec.workerGroupSpecs.0.maxReplicas", 1)
    found = plan(flavor(), *queue("q", 9), node("n", 64), ray)
    assert found["workloads"]["default/raycluster/x"]["podSets"]["w"]["count"] == 8
    assert found["packing"]["default/raycluster/x"]["nodes"] == {"n": 5}


STARTED = edited(running_job("j", 1, queue="q", on="n")[0], "metadata.uid", "u") | {
    "status": {"active": 1}
}


@pytest.mark.parametrize(
    ("before", "path", "value"),
    [
        (stateful_set(1), "spec.template.spec.nodeSelector", {"a": "b"}),
        (stateful_set(1), "spec.template.spec.containers.0.resources.limits", {GPU: 2}),
        (leader_worker_set(size=1), "spec.leaderWorkerTemplate.size", 2),
        (STARTED, f"{LABELS}queue-name", "other"),
        (STARTED, f"{LABELS}priority-class", "high"),
        (
            deployment("d", 1, queue="q") | {"status": {"readyReplicas": 1}},
            f"{LABELS}queue-name",
            "b",
        ),
    ],
)
def test_an_edit_that_kueue_refuses_is_not_applied(before, path, value):
    fleet = [*BASE, workload_class("high", 9), before]
    found = what_if(fleet, [edited(before, path, value)])
    assert any("webhook refuses this edit" in each for each in found["warnings"])
    assert [found[part] for part in ("workloads", "packing")] == [
        plan(*fleet)[part] for part in ("workloads", "packing")
    ]


def job_set(labels):
    queued_job = {"metadata": {"labels": {QUEUE_LABEL: "q"}}, "spec": job("j", 3)["spec"]}
    jobs = [{"name": "a", "replicas": 2, "template": queued_job}]
    jobs += [{"name": "b", "template": {"spec": job("j")["spec"]}}]
    api, spec = "jobset.x-k8s.io/v1alpha2", {"replicatedJobs": jobs}
    return manifest(api, "JobSet", "s", metadata={"labels": labels}, spec=spec)


def test_the_queued_jobs_of_an_unqueued_job_set_are_admitted_one_by_one():
    found = plan(*BASE, job_set({}))
    states = {key: each["state"] for key, each in found["workloads"].items()}
    assert states == {"default/job/s-a-0": "admitted", "default/job/s-a-1": "pending"}
    packed = {key for key, each in found["packing"].items() if each["nodes"]}
    assert packed == {"default/job/s-a-0", "default/job/s-b-0"}


@pytest.mark.parametrize(
    ("labels", "frameworks", "key"),
    [
        ({QUEUE_LABEL: "q"}, ["batch/job", "workload.codeflare.dev/appwrapper"], "appwrapper/w"),
        ({QUEUE_LABEL: "q"}, ["batch/job"], "job/j"),
        ({}, ["batch/job", "workload.codeflare.dev/appwrapper"], "job/j"),
    ],
)
def test_only_a_queued_ancestor_takes_a_job_over(labels, frameworks, key):
    top = edited(wrapper({"template": JOB}), "metadata", {"name": "w", "labels": labels})
    top["status"] = {"phase": "Running"}
    middle = owned(job_set({}), top)
    found = plan(*BASE, enabling(*frameworks), top, middle, owned(JOB, middle))
    assert found["workloads"].keys() == found["packing"].keys() == {f"default/{key}"}
