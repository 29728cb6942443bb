"""A founding behaviour.

Nodes with more capacity come first, and `fill` first prefers nodes that already run more. `limit`
is the exact number of nodes, 0 means all, and a plan is all or nothing.
"""

import pytest

from apportion import pack
from harness.conformance import failures
from tests.conformance.cases import cases
from tests.pack.builders import gang, node, packer_of, pod, spread, template, where

BOTH = pytest.mark.parametrize("strategy", ["fill", "each"])


def slots(running=(0, 0, 0)):
    return pack.Slots(["anvil", "bench", "crate"], [2, 8, 5], running, [0] * 3, [0] * 3)


def cluster(*running):
    pods = (pod(f"web-{nth}", name, owner="web") for nth, name in enumerate(running))
    return packer_of(node("anvil", 2), node("bench", 8), node("crate", 5), node("full", 0), *pods)


@pytest.mark.parametrize(
    "case", [c for c in cases("edges", "founding") if c.id.startswith(("edge-fill", "edge-each"))]
)
def test_annotated_deployments_are_packed_as_promised(case):
    assert failures(case) == []


@BOTH
def test_nodes_with_more_capacity_come_first(strategy):
    assert pack.deploy(strategy, slots(), 2, 2) == {"bench": 2, "crate": 2}
    packing = cluster().pack("web", gang(4, strategy=strategy, limit=2))
    assert where(packing) == {"bench": 2, "crate": 2}


def test_fill_first_prefers_nodes_that_already_run_more():
    assert pack.deploy("fill", slots([1, 0, 0]), 2, 2) == {"anvil": 1, "bench": 2}
    assert pack.deploy("each", slots([1, 0, 0]), 2, 2) == {"bench": 2, "crate": 2}
    packing = cluster("anvil").pack("web", gang(3, strategy="fill", limit=2))
    assert where(packing) == {"anvil": 1, "bench": 2}


@BOTH
def test_a_limit_of_zero_means_every_node(strategy):
    assert pack.deploy(strategy, slots(), 2, 0) == {"anvil": 2, "bench": 2, "crate": 2}
    packing = cluster().pack("web", gang(6, strategy=strategy))
    assert where(packing) == {"anvil": 2, "bench": 2, "crate": 2}


@BOTH
@pytest.mark.parametrize(("per_node", "limit"), [(3, 0), (3, 3), (1, 4)])
def test_a_plan_is_all_or_nothing(strategy, per_node, limit):
    with pytest.raises(pack.InsufficientCapacity):
        pack.deploy(strategy, slots(), per_node, limit)
    packer, replicas = cluster(), per_node * (limit or 3)
    packing = packer.pack("web", gang(replicas, strategy=strategy, limit=limit, partial=True))
    assert (packing.reservations, packing.unplaced, packer.running("web")) == ((), replicas, {})


def test_a_refusal_says_how_many_nodes_could_take_their_share():
    assert str(cluster().pack("web", gang(9, strategy="each")).reason) == (
        "each needs 3 nodes that can each fit 3 pods and finds 2, though 15 would fit in all; "
        "of 4 nodes: 2 short of cpu"
    )


@BOTH
def test_an_uneven_division_is_refused_with_that_reason(strategy):
    reason = cluster().pack("web", gang(5, strategy=strategy, limit=2)).reason.to_dict()
    assert reason["reason"] == "uneven-division"
    assert "5 pods over 2 nodes" in reason["message"]


def test_fill_has_nothing_to_add_on_nodes_at_the_level():
    with pytest.raises(pack.AlreadyFilled):
        pack.deploy("fill", slots([0, 2, 3]), 2, 2)


def test_fill_counts_a_node_that_its_own_pods_have_filled():
    packing = cluster("anvil", "anvil").pack("web", gang(4, strategy="fill"))
    assert where(packing) == {"bench": 2, "crate": 2}


def test_fill_never_adds_more_pods_than_are_missing():
    packing = cluster(*["bench"] * 3).pack("web", gang(1, strategy="fill", limit=2))
    assert str(packing.reason) == "bringing 2 nodes to 2 pods would mean moving 1 running pod"


def test_each_adds_evenly_and_replaces_a_lost_pod_where_it_was():
    more = cluster("anvil", "anvil").pack("web", gang(2, strategy="each", limit=2))
    assert where(more) == {"bench": 1, "crate": 1}
    lost = cluster("bench", "bench", "crate").pack("web", gang(1, strategy="each", limit=2))
    assert where(lost) == {"crate": 1}


@BOTH
def test_a_spread_constraint_takes_part_in_choosing_the_nodes(strategy):
    packer = packer_of(node("a", 9, zone="x"), node("b", 8, zone="x"), node("c", 2, zone="y"))
    web = template(app="web", spread=(spread("web"),))
    assert where(packer.pack("web", gang(4, web, strategy, limit=2))) == {"a": 2, "c": 2}
