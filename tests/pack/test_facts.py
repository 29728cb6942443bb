import msgspec

from apportion._model.frozen import FrozenMap
from apportion._model.nodes import CORDON
from apportion._model.selectors import NodeClaim, Taint
from tests.pack.builders import ZONE, gang, node, packer_of, template

GPU_ONLY = Taint("gpu", "only")


def test_waiting_work_has_nodes_by_cause_and_the_closest_nodes():
    packer = packer_of(
        node("far", 1, 1, zone="x"),
        node("near", 3, 9, zone="x"),
        node("tainted", 9, 9, zone="x", taints=(GPU_ONLY,)),
        node("cordoned", 1, 9, zone="x", taints=(CORDON,)),
        node("elsewhere", 1, 1),
    )
    facts = packer.explain("job", gang(2, template(4, 4, claim=NodeClaim(FrozenMap({ZONE: "x"})))))
    (pods,) = facts.pod_sets
    assert (facts.fits, facts.nodes, pods.fit, pods.chosen) == (False, 5, 0, [])
    assert [str(cause) for cause in pods.causes] == [
        "2 short of cpu",
        "1 short of memory",
        "1 not matching the node selector or affinity",
        "1 cordoned",
        "1 tainted gpu=only:NoSchedule",
    ]
    assert pods.causes[-1].taint == GPU_ONLY
    assert [(each.node, str(each)) for each in pods.closest[:2]] == [
        ("near", "cpu: needs 4, has 3 free"),
        ("tainted", "tainted gpu=only:NoSchedule"),
    ]
    assert "nearestMisses" in msgspec.to_builtins(facts)["podSets"][0]


def test_when_some_would_fit_the_closest_nodes_are_those_of_the_next_pod():
    (pods,) = packer_of(node("a", 5)).explain("job", gang(3, template(2))).pod_sets
    assert (pods.fit, str(pods.closest[0])) == (
        2,
        "fits 2 of its pods, and then cpu: needs 2, has 1 free",
    )


def test_work_that_fits_is_told_why_there():
    packer = packer_of(node("a", gpu=1), node("b", gpu=4), node("c"))
    facts = packer.explain("job", gang(1, template(share=400)))
    (pods,) = facts.pod_sets
    assert (facts.fits, pods.strategy, pods.fit, pods.feasible_nodes) == (
        True,
        "least-fragment",
        10,
        2,
    )
    assert [(choice.node, choice.why) for choice in pods.chosen] == [
        ("a", "it ranked 1 of 2 nodes that fit; a pod there raises GPU fragmentation by 0.6 GPU")
    ]


def test_a_cluster_that_lost_its_nodes_says_so():
    facts = packer_of().explain("job", gang(1, template(gpu=1)))
    assert (facts.reason, facts.pod_sets[0].fit) == ("the cluster has no nodes", 0)
