"""Pods that the API server would not create, or that their scheduler would pass over."""

import pytest

import apportion
from tests import builders as make
from tests.builders import manifest
from tests.manifests.fleets import edited, plan, what_if
from tests.pods.builders import (
    app,
    batch,
    cpu_node,
    existing_pod,
    limit_range,
    new_pod,
    outcomes,
    packed,
    quota,
    replica_set,
    spec,
)

NODE = cpu_node("elm", 64)
QUOTA = "resource-quota"


def test_a_pod_counts_against_a_quota_even_if_it_fits_no_node():
    found = packed(NODE, quota({"cpu": 101}), batch("huge", 1, spec(100)), batch("next", 3, at=1))
    assert found == {"huge": ({}, 1, "short-of-room"), "next": ({"elm": 1}, 2, QUOTA)}


@pytest.mark.parametrize(
    ("pods", "used", "fit"),
    [
        ([], {"pods": 3}, 1),
        ([existing_pod("a", "elm"), existing_pod("b", "")], None, 2),
        ([existing_pod("a", "elm"), existing_pod("b", "")], {"pods": 2}, 2),
        ([existing_pod("a", "elm") | {"status": {"phase": "Succeeded"}}], None, 4),
    ],
)
def test_a_quota_has_used_what_its_status_or_the_pods_show_but_not_both(pods, used, fit):
    assert packed(NODE, quota({"pods": 4}, used=used), *pods, batch("j", 9))["j"][0] == {"elm": fit}


def test_pods_that_a_status_shows_and_the_input_lacks_are_not_charged_twice():
    web = app("Deployment", "web", replicas=3) | {"status": {"replicas": 3}}
    assert packed(NODE, quota({"pods": 3}, used={"pods": 3}), web)["web"] == ({"elm": 3}, 0, None)


def test_pods_that_a_what_if_deletes_give_back_their_quota():
    web = app("Deployment", "web", replicas=2)
    objects = [NODE, quota({"pods": 2}, used={"pods": 2}), web, batch("j")]
    objects += replica_set(web, "a", spec(), "elm", "elm")
    assert packed(*objects)["j"] == ({}, 1, QUOTA)
    assert outcomes(what_if(objects, [edited(web, "spec.replicas", 1)]))["j"] == (
        {"elm": 1},
        0,
        None,
    )


def test_a_victim_gives_back_its_quota():
    queues = make.queue("q", 1, preemption={"withinClusterQueue": "LowerPriority"})
    objects = [make.node("a"), make.flavor(), *queues, quota({"pods": 1})]
    objects += [
        *make.running("low", 1, queue="q", on="a"),
        make.workload("top", queue="q", priority=9),
    ]
    assert packed(*objects)["top"] == ({"a": 1}, 0, None)


def test_a_job_beyond_the_count_of_its_kind_is_not_created_and_takes_no_kueue_quota():
    jobs = [make.job(name, queue="q", at=at) for at, name in enumerate("ba")]
    found = plan(
        make.node("n"), make.flavor(), *make.queue("q", 9), quota({"count/jobs.batch": 1}), *jobs
    )
    assert outcomes(found) == {"b": ({"n": 1}, 0, None), "a": ({}, 1, QUOTA)}
    assert list(found["workloads"]) == ["default/job/b"]


def test_a_gang_that_is_created_only_in_part_takes_no_node():
    found = packed(NODE, quota({"pods": 2}), batch("j", 3), strategy="apportion")
    assert found["j"] == ({}, 3, QUOTA)


def test_atomic_admission_does_not_admit_what_a_quota_refuses():
    objects = [make.node("n"), make.flavor(), *make.queue("q", 4), quota({"pods": 1})]
    objects += [make.job("wide", pods=2, queue="q"), make.job("one", queue="q", at=1)]
    states = {key: each["state"] for key, each in plan(*objects, atomic=True)["workloads"].items()}
    assert states == {"default/job/wide": "pending", "default/job/one": "admitted"}


def test_a_refusal_needs_no_nodes_in_the_input():
    found = packed(quota({"pods": 2}), batch("first"), batch("second", 2, at=1))
    assert found == {"second": ({}, 1, QUOTA)}


def test_a_member_refuses_by_its_own_quota_and_the_hubs_counts_for_nothing():
    objects = [make.policy(), *make.cluster("east", make.node("n")), make.deployment("web", 3)]
    assert packed(*objects, quota({"pods": 1}))["web"] == ({"east/n": 3}, 0, None)
    in_member = make.inside("east", quota({"pods": 1}))
    assert packed(*objects, *in_member)["web"] == ({"east/n": 1}, 2, QUOTA)


def test_a_default_limit_below_the_request_refuses_a_new_pod_but_not_one_that_exists():
    bounds = limit_range({"type": "Container", "default": {"cpu": 1}})
    found = plan(NODE, bounds, new_pod("new", spec(2)), existing_pod("old", "", spec(2)))
    assert outcomes(found) == {"new": ({}, 1, "limit-range"), "old": ({"elm": 1}, 0, None)}
    assert "LimitRange bounds" in found["packing"]["default/pod/new"]["message"]


@pytest.mark.parametrize(
    ("other", "field"),
    [
        (make.priority_class(1), "priorityClassName"),
        (manifest("node.k8s.io/v1", "RuntimeClass", "kata", handler="kata"), "runtimeClassName"),
    ],
)
def test_a_class_is_missing_only_if_the_input_has_others(other, field):
    job = batch("j", 1, spec(**{field: "typo"}))
    assert packed(NODE, job)["j"] == ({"elm": 1}, 0, None)
    assert packed(NODE, job, other)["j"] == ({}, 1, "missing-class")


@pytest.mark.parametrize(
    ("metadata", "others", "expected"),
    [
        ({"namespace": "lab"}, [], None),
        ({"namespace": "lab"}, ["lab", "shop"], None),
        ({"namespace": "lab"}, ["shop"], "missing-class"),
        ({"namespace": "lab", "uid": "stored"}, ["shop"], None),
        ({"namespace": "default"}, ["shop"], None),
    ],
)
def test_a_namespace_is_missing_only_if_the_input_has_others(metadata, others, expected):
    job = batch("j", 1, spec())
    job["metadata"] |= metadata
    namespaces = [manifest("v1", "Namespace", name) for name in others]
    [entry] = apportion.plan([NODE, job, *namespaces]).to_dict()["packing"].values()
    assert (entry.get("reason"), entry["unplaced"]) == (expected, 1 if expected else 0)


def test_a_gated_pod_takes_quota_and_no_node():
    gated = batch("gated", 1, spec(schedulingGates=[{"name": "example.com/approval"}]))
    found = packed(NODE, quota({"pods": 1}), gated, batch("next", at=1))
    assert found == {"gated": ({}, 1, "scheduling-gated"), "next": ({}, 1, QUOTA)}


GROUPS = {
    "scheduling.volcano.sh/v1beta1": {"annotations": {"scheduling.k8s.io/group-name": "ring"}},
    "scheduling.x-k8s.io/v1alpha1": {"labels": {"scheduling.x-k8s.io/pod-group": "ring"}},
    "scheduling.run.ai/v2alpha2": {"annotations": {"pod-group-name": "ring"}},
}


@pytest.mark.parametrize("api", GROUPS)
@pytest.mark.parametrize(("least", "running", "placed"), [(4, 0, 0), (3, 0, 3), (4, 1, 3)])
def test_a_pod_group_over_several_jobs_starts_only_with_enough_pods(api, least, running, placed):
    group = manifest(api, "PodGroup", "ring", spec={"minMember": least})
    jobs = [batch(name, 2, spec(schedulerName="other"), **GROUPS[api]) for name in "ab"]
    old = [existing_pod("old", "elm", spec(0), **GROUPS[api])] * running
    found = packed(cpu_node("elm", 3), group, *jobs, *old, batch("later", at=1))
    assert sum(found[name][0].get("elm", 0) for name in "ab") == placed
    assert found["later"][1] == (placed > 0)
    assert placed or {found[name][2] for name in "ab"} == {"pod-group-incomplete"}


def test_pods_wait_for_a_pod_group_that_does_not_exist():
    api, marks = next(iter(GROUPS.items()))
    job = batch("j", 1, spec(schedulerName="volcano"), **marks)
    assert packed(NODE, job, manifest(api, "PodGroup", "other"))["j"] == (
        {},
        1,
        "missing-pod-group",
    )
    assert "default/job/j" in plan(NODE, job)["undecided"]


@pytest.mark.parametrize(("least", "placed"), [(None, {}), (2, {"elm": 2})])
def test_a_volcano_job_that_has_no_pods_yet_is_a_gang(least, placed):
    task = {"name": "work", "replicas": 3, "template": {"spec": spec()}}
    body = {"tasks": [task], "minAvailable": least}
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "ring", spec=body)
    assert packed(cpu_node("elm", 2), job)["ring"][0] == placed


def job_set(name, jobs, *, exclusive, at=0, **fields):
    child = {"spec": {"parallelism": 2, "template": {"spec": spec(**fields)}}}
    marks = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "pool"} if exclusive else {}
    metadata = {"annotations": marks, "creationTimestamp": make.time(at)}
    body = {"replicatedJobs": [{"name": "work", "replicas": jobs, "template": child}]}
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, metadata=metadata, spec=body)


POOLS = [cpu_node(f"{pool}{n}", pool=pool) for pool in "ab" for n in (1, 2)]


@pytest.mark.parametrize("strategy", ["kube-scheduler", "apportion"])
def test_an_exclusive_job_keeps_out_only_job_sets_of_its_own_priority(strategy):
    others = [job_set("equal", 1, exclusive=False, at=1), batch("plain", at=1)]
    others += [
        job_set("lower", 1, exclusive=False, priorityClassName="p-1"),
        make.priority_class(-1),
    ]
    found = packed(*POOLS, job_set("own", 2, exclusive=True), *others, strategy=strategy)
    by_pool = [sum(n for node, n in found["own"][0].items() if node[0] == pool) for pool in "ab"]
    assert by_pool == [2, 2]
    assert {name for name, each in found.items() if each[1]} == {"equal"}


def test_each_group_of_a_leader_worker_set_may_have_a_domain_to_itself():
    marks = {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": "pool"}}
    body = {"replicas": 3, "leaderWorkerTemplate": {"size": 2, "workerTemplate": {"spec": spec()}}}
    serve = manifest(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "s", metadata=marks, spec=body
    )
    assert packed(*POOLS, serve)["s"][1] == 2


@pytest.mark.parametrize(
    ("wanted", "allocated", "actual", "conditions", "fit"),
    [
        (2, 2, 2, [], 6),
        (6, 2, 2, [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}], 2),
        (60, 2, 2, [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}], 6),
        (1, 1, 5, [], 3),
    ],
)
def test_a_pod_that_is_resized_holds_the_most_that_it_may_use(
    wanted, allocated, actual, conditions, fit
):
    status = {"name": "app", "allocatedResources": {"cpu": allocated}}
    status["resources"] = {"requests": {"cpu": actual}}
    pod = existing_pod("db", "elm", spec(wanted))
    pod["status"] |= {"containerStatuses": [status], "conditions": conditions}
    assert packed(cpu_node("elm", 8), pod, batch("j", 9))["j"][0] == {"elm": fit}


def test_gpu_memory_is_another_share_on_each_size_of_gpu():
    sizes = {"small": 16_000, "large": 40_000, "tiny": 6_000}
    nodes = [make.node(n, 1, labels={"nvidia.com/gpu.memory": str(m)}) for n, m in sizes.items()]
    marks = {"gpu-memory": "7000"}
    web = edited(app("Deployment", "web", replicas=9), "spec.template.metadata.annotations", marks)
    found = packed(
        *nodes, make.node("unlabelled", 1), web, existing_pod("old", "large", annotations=marks)
    )
    assert found["web"][:2] == ({"large": 4, "small": 2}, 3)


def test_a_bad_bound_of_a_rollout_is_named():
    web = app(
        "Deployment", "web", spec(image="app:2"), strategy={"rollingUpdate": {"maxSurge": "x"}}
    )
    with pytest.raises(apportion.InputError, match=r"spec\.strategy\.rollingUpdate\.maxSurge"):
        plan(NODE, web, *replica_set(web, "a", spec(), "elm"))
