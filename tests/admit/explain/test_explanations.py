"""Reasons and facts, as a user reads them."""

import msgspec
import pytest

from apportion._model.frozen import FrozenMap
from apportion._model.queues import Flavor, Quota
from apportion._model.selectors import NodeClaim, Taint
from tests.admit.builders import BY_PRIORITY, Cluster, group, job, pods, queue, running

TAINTED = Flavor("spare", node_taints=(Taint("spot"),))
LABELLED = Flavor("plain", FrozenMap(zone="east"))
IN_WEST = NodeClaim(FrozenMap(zone="west"))


@pytest.mark.parametrize(
    ("values", "sentence"),
    [
        (
            [queue("a", 4), running(job("old", "a", 3)), job("it", "a", 2)],
            "it needs 2 gpu, and ClusterQueue a has 1 unused in flavor plain",
        ),
        (
            [queue("a", group(plain=1, spare=3)), job("it", "a", pods(1, 9, min_count=4))],
            "it needs 4 gpu, and ClusterQueue a can never get more than 3 in flavor spare; "
            "none of its 2 flavors fits, and this lacks least",
        ),
        (
            [queue("a", 4), job("it", "a", pods(3), pods(2, name="aide"))],
            "pod set aide needs 5 gpu with its other pod sets, "
            "and ClusterQueue a can never get more than 4 in flavor plain",
        ),
        (
            [queue("a", 4), job("it", "a", pods({"gpu": 1, "fpga": 1}))],
            "it asks for fpga, which ClusterQueue a does not cover",
        ),
        (
            [
                TAINTED,
                LABELLED,
                queue("a", group(plain=1, spare=1)),
                job("it", "a", pods(1, claim=IN_WEST)),
            ],
            "no flavor of a suits it: plain has zone=east, not west; "
            "spare has the taint spot:NoSchedule",
        ),
        (
            [queue("a", 4, strict=True), job("vast", "a", 5), job("it", "a", 1)],
            "it waits behind vast, which blocks ClusterQueue a",
        ),
        (
            [
                queue("a", 4, cohort="c", strict=True),
                queue("b", 0, cohort="c"),
                running(job("guest", "b", 2)),
                job("owner", "a", 4),
                job("it", "b", 1),
            ],
            "what it needs is free, but is set aside for owner, which waits in ClusterQueue a",
        ),
        (
            [queue("a", 4, namespace_selector=None), job("it", "a", 1)],
            "ClusterQueue a has no namespaceSelector, so it selects no namespace ({} selects all)",
        ),
        (
            [queue("a", 4, stop_policy="Hold"), job("it", "a", 1)],
            "ClusterQueue a is stopped (Hold)",
        ),
    ],
)
def test_a_reason_is_one_sentence_with_the_figures(values, sentence):
    cluster = Cluster(*values)
    cluster.settle()
    assert str(cluster.why("it")) == sentence


def test_alike_work_shares_one_reason_which_follows_the_state():
    cluster = Cluster(queue("a", 4), job("one", "a", 5), job("two", "a", 5))
    cluster.settle()
    assert cluster.why("one") is cluster.why("two")
    with cluster.journal.transaction():
        cluster.add(queue("a", 3)).settle()
        assert cluster.why("one").available == "3"
    assert cluster.why("one").available == "4"


def crowded(quota=4):
    queues = queue("a", group(plain=Quota(quota, 3)), cohort="c"), queue("b", 4, cohort="c")
    work = running(job("old", "a", 3, priority=7)), job("first", "a", 99), job("it", "a", 6)
    cluster = Cluster(*queues, *work)
    cluster.settle()
    return cluster


def test_the_facts_give_the_figures_the_holders_and_who_is_ahead():
    facts = msgspec.json.decode(msgspec.json.encode(crowded().admitter.explain("it")))
    assert (facts["clusterQueue"], facts["cohort"], facts["aheadCount"]) == ("a", "c", 1)
    assert facts["ahead"][0]["workload"] == "first"
    resources = facts["podSets"][0]["flavors"][0]["resources"]
    (holder,) = resources[0].pop("holders")
    assert (
        holder.items()
        >= {"workload": "old", "clusterQueue": "a", "priority": 7, "amount": "3"}.items()
    )
    assert resources == [
        {
            "resource": "gpu",
            "verdict": "short",
            "needed": "6",
            "quota": "4",
            "used": "3",
            "borrowable": "3",
            "available": "4",
            "shortfall": "2",
            "neededAmount": 6,
            "quotaAmount": 4,
            "shortfallAmount": 2,
            "holderCount": 1,
        }
    ]


def test_the_shortfall_is_the_least_extra_quota_that_admits_it():
    assert "it" not in crowded(quota=5).holding
    assert "it" in crowded(quota=6).holding


def test_the_facts_of_admitted_work_say_why_it_has_that_flavor():
    values = queue("a", group(plain=1, spare=4), preemption=BY_PRIORITY), job("it", "a", 4)
    cluster = Cluster(*values)
    cluster.settle()
    flavors = cluster.admitter.explain("it").pod_sets[0].flavors
    assert [(f.flavor, f.verdict, f.chosen) for f in flavors] == [
        ("plain", "exceeds", False),
        ("spare", "fits", True),
    ]
