"""Admission that knows about clusters and nodes."""

import apportion
from tests.builders import (
    cluster,
    flavor,
    job,
    node,
    policy,
    priority_class,
    queue,
    running,
)

A, B = "default/job/a", "default/job/b"
EVICTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def plan(*objects):
    return apportion.plan(objects, atomic=True).to_dict()


def victims(result):
    return {key for key, each in result["workloads"].items() if each["state"] == "preempted"}


def test_quota_goes_to_work_that_can_run():
    fleet = [flavor(), *queue("q", 6), policy(), *cluster("east", node("m"), node("n"))]
    result = plan(*fleet, job("a", 6, queue="q"), job("b", 4, queue="q", at=1))
    assert result["workloads"][A]["state"] == "pending"
    assert list(result["bindings"]) == list(result["packing"]) == [B]


def test_a_flavor_with_no_fit_gives_way_to_the_next():
    flavors = [flavor(name, nodeLabels={"size": name}) for name in ("small", "large")]
    nodes = [node("s", 2, labels={"size": "small"}), node("l", 8, labels={"size": "large"})]
    result = plan(*flavors, *queue("q", {"small": 8, "large": 8}), *nodes, job("a", 4, queue="q"))
    assert result["workloads"][A]["podSets"]["main"]["flavors"] == {"nvidia.com/gpu": "large"}
    assert result["packing"][A]["nodes"] == {"l": 1}


def test_a_cluster_with_no_fit_gives_way_to_the_next():
    # Estimates count GPUs, and do not see that these pods need a node each.
    apart = {"containers": job("a")["spec"]["template"]["spec"]["containers"]}
    apart["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    clusters = [*cluster("east", node("n", 8)), *cluster("west", node("m", 1), node("n", 1))]
    result = plan(
        flavor(), *queue("q", 8), policy(), *clusters, job("a", pods=2, queue="q", **apart)
    )
    assert result["packing"][A]["nodes"] == {"west/m": 1, "west/n": 1}


def test_victims_are_taken_from_one_node_and_of_the_lowest_priority():
    busy = [
        *running("m1", 2, queue="q", on="m", priority=0),
        *running("m2", 2, queue="q", on="m", priority=2),
        *running("n1", 2, queue="q", on="n", priority=0),
        *running("n2", 2, queue="q", on="n", priority=1),
    ]
    fleet = [flavor(), *queue("q", 8, **EVICTS), node("m"), node("n"), priority_class(5)]
    result = plan(*fleet, *busy, job("a", 4, queue="q", priority=5))
    assert victims(result) == {"default/n1", "default/n2"}
    assert result["packing"][A]["nodes"] == {"n": 1}


def test_nobody_is_evicted_when_no_allowed_victims_give_a_fit():
    busy = [
        *running("low", 2, queue="q", on="n", priority=0),
        *running("high", 2, queue="q", on="n", priority=9),
    ]
    fleet = [flavor(), *queue("q", 6, **EVICTS), node("n"), priority_class(5)]
    result = plan(*fleet, *busy, job("a", 4, queue="q", priority=5))
    assert not victims(result)
    assert result["workloads"][A]["state"] == "pending"


def test_work_preempts_for_a_node_even_when_quota_is_free():
    fleet = [flavor(), *queue("q", 100, **EVICTS), node("n"), priority_class(5)]
    result = plan(*fleet, *running("old", 4, queue="q", on="n"), job("a", 4, queue="q", priority=5))
    assert victims(result) == {"default/old"}
