"""Placing ResourceBindings."""

import json
from collections import Counter

import pytest

from harness.control_plane import wait_until
from tests.builders import BY_ROOM, GPU, ONE_CLUSTER
from tests.controller.cluster import condition, holds
from tests.controller.objects import binding, clusters_of, job, member, queue

pytestmark = pytest.mark.server


def scheduled(cluster, name):
    def is_current(obj):
        observed = obj.get("status", {}).get("schedulerObservedGeneration")
        return holds(obj, "Scheduled") and observed == obj["metadata"]["generation"]

    return cluster.until("ResourceBinding", name, is_current)


def test_a_binding_gets_all_that_karmadas_scheduler_writes(cluster, start):
    groups = [
        {"affinityName": "first", "clusterNames": ["gone"]},
        {"affinityName": "second", "clusterNames": ["east", "west"]},
    ]
    placement = BY_ROOM | {"clusterAffinities": groups}
    cluster.create(member("east", 8), member("west", 4), binding("web", 3, placement))
    cluster.create(binding("theirs", 1, schedulerName="another"), binding("copies", 1, {}))
    start("--stages=place")
    web = scheduled(cluster, "web")
    assert clusters_of(web) == {"east": 2, "west": 1}
    applied = web["metadata"]["annotations"]["policy.karmada.io/applied-placement"]
    assert json.loads(applied) == web["spec"]["placement"]
    assert web["status"]["schedulerObservingAffinityName"] == "second"
    assert web["status"]["lastScheduledTime"]

    cluster.patch("ResourceBinding", "web", spec={"replicas": 6})
    assert sum(clusters_of(scheduled(cluster, "web")).values()) == 6
    cluster.create(member("north", 4))
    cluster.until("ResourceBinding", "copies", lambda obj: len(clusters_of(obj)) == 3)
    assert "status" not in cluster.get("ResourceBinding", "theirs")


def test_a_burst_does_not_overcommit_a_cluster_whose_summary_lags_even_across_a_restart(
    cluster, start
):
    def placed():
        bindings = cluster.all("ResourceBinding")
        if not all(condition(each, "Scheduled") for each in bindings):
            return None
        return sum((Counter(clusters_of(each)) for each in bindings), Counter())

    cluster.create(member("east", 6), member("west", 4))
    controller = start("--stages=place").deciding()
    cluster.create(*(binding(f"b{n}", 2, ONE_CLUSTER) for n in range(8)))
    assert wait_until(placed, "a verdict on each binding") == {"east": 6, "west": 4}
    controller.stop()

    assert start("--stages=place").deciding().at_rest() == 0
    summary = {"allocatable": {GPU: 8, "pods": 110}, "allocated": {GPU: 6, "pods": 6}}
    cluster.set_status("Cluster", "east", resourceSummary=summary)
    wait_until(lambda: placed() == {"east": 8, "west": 4}, "the new room to be used")


def test_a_queued_job_is_placed_only_once_it_is_admitted(cluster, start):
    resource = {"apiVersion": "batch/v1", "kind": "Job", "namespace": "default", "name": "train"}
    cluster.create(*queue(2, stopPolicy="Hold"), member("east", 4), job("train", pods=2))
    cluster.create(binding("train-job", 2, resource=resource))
    controller = start().deciding()
    controller.at_rest()
    assert not clusters_of(cluster.get("ResourceBinding", "train-job"))
    cluster.patch("ClusterQueue", "team", spec={"stopPolicy": "None"})
    assert clusters_of(scheduled(cluster, "train-job")) == {"east": 2}
