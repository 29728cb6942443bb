"""Deleting objects in a what-if, and laying a repository over a snapshot."""

import pytest

import apportion
from tests.audit.fleets import cluster_queue, edited, local_queue, propagation, research, sound
from tests.builders import cluster, flavor, job, manifest, node, running

REPOSITORY = edited(sound(), without=["Node", "Namespace"])


def deletion(obj):
    return {key: obj[key] for key in ("apiVersion", "kind", "metadata")} | {"$patch": "delete"}


def test_a_deleted_workload_frees_its_quota_and_its_node():
    first, _ = objects = running("old", 4, queue="q", on="n")
    fleet = [
        flavor(),
        cluster_queue("q", {"plain": 4}),
        local_queue("default", "q", "q"),
        node("n"),
        *objects,
    ]
    work = apportion.diff([*fleet, job("j", 4, queue="q")], with_=deletion(first)).to_dict()["work"]
    assert [(e["key"], e["change"]) for e in work] == [
        ("default/old", "stops"),
        ("default/job/j", "starts"),
    ]


def test_deleting_a_node_or_cluster_is_the_same_as_losing_it():
    east, west = cluster("east", node("e")), cluster("west", node("w", 2), node("x", 1))
    fleet = [*east, *west, propagation("p"), job("j", 2)]
    for obj, name in (east[0], "cluster/east"), (west[1], "node/w"):
        lost = apportion.diff(fleet, without=name).to_dict()
        assert lost["work"]
        assert apportion.diff(fleet, with_=deletion(obj)).to_dict() == lost


def test_an_object_that_is_not_there_cannot_be_deleted():
    with pytest.raises(apportion.InputError, match=r"ResourceFlavor b: .*no such object"):
        apportion.diff(sound(), with_=deletion(flavor("b")))


def test_a_repository_is_judged_against_a_snapshots_work():
    snapshot, page = [*sound(), job("j", 4, queue="main")], manifest("v1", "Service", "unapplied")
    pruned = edited(REPOSITORY, without=["LocalQueue"])
    assert not apportion.diff([*REPOSITORY, page], REPOSITORY, over=snapshot).changed
    for new in edited(REPOSITORY, research(2)), pruned:
        rows = apportion.diff(REPOSITORY, new, over=snapshot).rows()
        assert [(r["object"], r["change"]) for r in rows if r["section"] == "work"] == [
            ("default/job/j", "stops")
        ]
