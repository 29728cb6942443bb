"""Clusters rank by score, then by available replicas, then by name."""

from collections import Counter

import apportion
from tests.place.manifests import (
    DYNAMIC,
    ONE_CLUSTER,
    binding,
    cluster,
    deployment,
    node,
    policy,
)

PICK_ONE = DYNAMIC | ONE_CLUSTER


def placed(*objects, **options):
    bindings = apportion.plan(list(objects), **options).to_dict()["bindings"]
    return [entry.get("clusters") for entry in bindings.values()]


def test_the_cluster_with_more_available_replicas_wins():
    fleet = [cluster("ash", 60), cluster("birch", 64)]
    assert placed(*fleet, policy(PICK_ONE), deployment(replicas=5)) == [{"birch": 5}]


def test_equal_clusters_rank_by_name():
    fleet = [cluster("member2"), cluster("member10")]
    assert placed(*fleet, policy(PICK_ONE), deployment()) == [{"member10": 1}]


def test_score_comes_before_available_replicas():
    scaled_up = binding(PICK_ONE, replicas=5, on={"ash": 2})
    assert placed(cluster("ash", 4), cluster("birch", 64), scaled_up) == [{"ash": 5}]


def test_available_is_the_lower_of_the_summary_and_the_node_estimate():
    fleet = [cluster("ash", 60), node("ash", "n", 9), cluster("birch", 64), node("birch", "n", 20)]
    assert placed(*fleet, policy(PICK_ONE), deployment(replicas=20)) == [{"birch": 20}]
    assert placed(*fleet, policy(PICK_ONE), deployment(replicas=21)) == [None]


def test_the_larger_summary_loses_if_fewer_replicas_fit_its_nodes():
    fleet = [cluster("ash", 64), node("ash", "n", 9), cluster("birch", 60), node("birch", "n", 20)]
    assert placed(*fleet, policy(PICK_ONE), deployment(replicas=5)) == [{"birch": 5}]


def test_the_larger_node_fit_loses_if_its_summary_is_lower():
    fleet = [cluster("ash", 8), node("ash", "n", 50), cluster("birch", 60), node("birch", "n", 20)]
    assert placed(*fleet, policy(PICK_ONE), deployment(replicas=5)) == [{"birch": 5}]


def test_equal_applications_spread_over_equal_clusters():
    fleet = [cluster("ash"), cluster("birch"), cluster("cedar"), policy(PICK_ONE)]
    apps = [deployment(f"app{number}", replicas=2) for number in range(9)]
    homes = Counter(name for clusters in placed(*fleet, *apps) for name in clusters)
    assert homes == {"ash": 3, "birch": 3, "cedar": 3}


def test_isolated_applications_all_see_the_same_capacity():
    fleet = [cluster("ash"), cluster("birch"), policy(PICK_ONE)]
    apps = [deployment(f"app{number}", replicas=8) for number in range(3)]
    assert placed(*fleet, *apps, isolated=True) == [{"ash": 8}] * 3
