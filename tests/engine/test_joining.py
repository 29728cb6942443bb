"""How the stages join."""

import pytest

import apportion
from tests.builders import (
    BY_ROOM,
    GPU,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    manifest,
    node,
    owned_by,
    pod,
    policy,
    priority_class,
    queue,
    running,
    workload,
)

A, B = "default/job/a", "default/job/b"


def plan(*objects, **options):
    return apportion.plan(objects, **options).to_dict()


def test_work_that_is_not_admitted_goes_no_further():
    fleet = [flavor(), *queue("q", 2), policy(), *cluster("east", node("n"))]
    result = plan(*fleet, job("a", 2, queue="q"), job("b", 2, queue="q", at=1))
    assert result["workloads"][B]["state"] == "pending"
    assert list(result["bindings"]) == list(result["packing"]) == [A]
    assert result["packing"][A]["nodes"] == {"east/n": 1}


def test_admitted_work_is_packed_before_unqueued_work_and_bare_pods_come_last():
    bare = pod("c", "", 2)
    bare["status"] = {}
    work = [job("a", 2, queue="q", at=9), job("b", 2, at=5), bare]
    result = plan(flavor(), *queue("q", 8), node("n", 4), *work)
    unplaced = {key: entry["unplaced"] for key, entry in result["packing"].items()}
    assert unplaced == {A: 0, B: 0, "default/pod/c": 1}


def test_unqueued_work_is_packed_by_priority_before_age():
    result = plan(node("n", 1), priority_class(5), job("a"), job("b", at=9, priority=5))
    assert (result["packing"][A]["unplaced"], result["packing"][B]["unplaced"]) == (1, 0)


def test_admitted_work_that_fits_nowhere_is_flagged():
    result = plan(flavor(), *queue("q", 8), node("n", 4), job("a", 6, queue="q"))
    assert result["workloads"][A]["stranded"]
    assert result["summary"]["stranded"] == 1


def test_pods_keep_to_their_flavor_and_take_its_tolerations():
    spot = flavor("spot", nodeLabels={"pool": "spot"}, tolerations=[{"operator": "Exists"}])
    nodes = [node("a"), node("b", labels={"pool": "spot"}, taints=["spot"])]
    result = plan(spot, *queue("q", {"spot": 4}), *nodes, job("a", queue="q"))
    assert result["packing"][A]["nodes"] == {"b": 1}


@pytest.mark.parametrize(("strategy", "unplaced"), [("apportion", 3), ("kube-scheduler", 1)])
def test_only_our_strategy_packs_a_job_whole_and_a_deployment_takes_what_fits(strategy, unplaced):
    packing = plan(node("n", 2), job("a", pods=3), strategy=strategy)["packing"]
    assert packing[A]["unplaced"] == unplaced
    web = plan(node("n", 2), deployment("web", 3), strategy=strategy)["packing"][
        "default/deployment/web"
    ]
    assert (web["nodes"], web["unplaced"]) == ({"n": 2}, 1)


def test_preempting_work_frees_the_room_of_its_pods():
    quota = queue("q", 4, preemption={"withinClusterQueue": "LowerPriority"})
    old, new = running("old", 4, queue="q", on="n"), workload("new", 4, queue="q", priority=1)
    result = plan(flavor(), *quota, node("n"), *old, new)
    assert result["workloads"]["default/old"]["preemptedBy"] == "default/new"
    assert result["packing"]["default/new"]["nodes"] == {"n": 1}


def test_work_admitted_earlier_without_pods_is_packed_first():
    old, _ = running("old", 4, queue="q", on="n")
    result = plan(flavor(), *queue("q", 8), node("n"), old, workload("a", 4, queue="q", priority=9))
    assert result["packing"]["default/old"]["nodes"] == {"n": 1}
    assert result["packing"]["default/a"]["unplaced"] == 1


def test_members_hold_their_own_quota_and_admit_after_placement():
    east = [*cluster("east", node("n", 8)), *inside("east", flavor(), *queue("q", 1))]
    west = [*cluster("west", node("n", 4)), *inside("west", flavor(), *queue("q", 4))]
    result = plan(policy(), *east, *west, job("a", 2, queue="q"))
    assert result["bindings"][A]["clusters"] == {"east": 1}
    assert {key: each["state"] for key, each in result["workloads"].items()} == {
        f"east:{A}": "pending"
    }
    assert set(result["clusterQueues"]) == {"east:q", "west:q"}
    assert not result["packing"]


def test_a_divided_deployment_is_packed_in_each_of_its_clusters():
    clusters = [*cluster("east", node("n", 4)), *cluster("west", node("n", 2))]
    result = plan(policy(BY_ROOM), *clusters, deployment("web", 3))
    assert result["packing"]["default/deployment/web"]["nodes"] == {"east/n": 2, "west/n": 1}


def test_isolated_work_is_decided_as_if_it_were_alone():
    work = [job("a", 4, queue="q"), job("b", 4, queue="q")]
    result = plan(flavor(), *queue("q", 4), node("n"), *work, isolated=True)
    assert result["packing"][A]["nodes"] == result["packing"][B]["nodes"] == {"n": 1}


@pytest.mark.parametrize(
    ("stages", "sections"),
    [
        ("admit", {"workloads"}),
        ("place", {"bindings"}),
        ("admit,place", {"workloads", "bindings"}),
        ("place,pack", {"bindings", "packing"}),
    ],
)
def test_only_the_named_stages_report(stages, sections):
    fleet = [flavor(), *queue("q", 2), policy(), *cluster("east", node("n"))]
    result = plan(*fleet, job("a", queue="q"), stages=stages)
    assert {name for name in ("workloads", "bindings", "packing") if result[name]} == sections


def test_only_the_missing_replicas_of_a_deployment_are_packed():
    web = deployment("web", 4)
    replica_set = manifest("apps/v1", "ReplicaSet", "web-1", spec=web["spec"] | {"replicas": 2})
    replica_set["metadata"]["ownerReferences"] = owned_by(web)
    owner = {"ownerReferences": owned_by(replica_set), "labels": {"app": "web"}}
    result = plan(node("n", 8), web, replica_set, *(pod(f"w{i}", "n", **owner) for i in (1, 2)))
    assert result["packing"] == {
        "default/deployment/web": {"nodes": {"n": 2}, "unplaced": 0, "running": 2}
    }


def test_two_billion_replicas_are_answered():
    clusters = [policy(BY_ROOM), *cluster("east", node("n", 4))]
    key, huge = "default/deployment/web", deployment("web", 2_000_000_000)
    assert plan(node("n", 4), huge)["packing"][key]["unplaced"] == 1_999_999_996
    assert plan(*clusters, huge)["bindings"][key]["unschedulable"]


def test_usage_counts_only_what_was_admitted():
    result = plan(flavor(), *queue("q", 3), job("a", 2, queue="q"), job("b", 2, queue="q"))
    (plain,) = result["clusterQueues"]["q"]["flavorsReservation"]
    assert plain["resources"] == [{"name": GPU, "total": "2", "borrowed": "0", "quota": "3"}]


def test_a_queue_with_no_cohort_borrows_nothing_even_over_its_quota():
    result = plan(flavor(), *queue("q", 1), *running("old", 3, queue="q", on="n"))
    (row,) = result["clusterQueues"]["q"]["flavorsReservation"][0]["resources"]
    assert (row["total"], row["borrowed"]) == ("3", "0")
