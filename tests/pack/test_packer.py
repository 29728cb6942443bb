import pytest

from apportion._model.frozen import FrozenMap
from apportion._model.packing import Gang, PendingPods
from apportion._model.selectors import NodeClaim
from apportion._model.work import STRATEGIES
from apportion._model.workloads import TopologyAssignment
from tests.pack.builders import ZONE, gang, node, packer_of, pod, spread, template, term, where

SIZES = node("a", 2), node("b", 8), node("c", 5)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("auto", {"a": 1, "b": 2, "c": 1}),
        ("global", {"b": 3, "c": 1}),
        ("drained", {"a": 2, "c": 2}),
        ("best-fit", {"a": 2, "c": 2}),
    ],
)
def test_each_strategy_chooses_its_own_nodes(strategy, expected):
    assert where(packer_of(*SIZES).pack("web", gang(4, strategy=strategy))) == expected


def test_auto_counts_the_replicas_that_run_but_not_those_that_terminate():
    packer = packer_of(
        *SIZES, pod("up", "b", owner="web"), pod("down", "c", owner="web", terminating=True)
    )
    assert packer.running("web") == {"main": 1}
    assert where(packer.pack("web", gang(2))) == {"a": 1, "c": 1}
    assert packer.running("web") == {"main": 3}


def test_a_limit_caps_the_pods_on_a_node_old_ones_included():
    packer = packer_of(*SIZES, pod("up", "b", owner="web"))
    reason = packer.pack("web", gang(6, strategy="auto", limit=2)).reason
    assert str(reason).startswith("5 of 6 pods would fit; of 3 nodes: 2 at the limit of 2 a node")


def test_by_default_work_without_gpus_spares_the_nodes_that_have_them():
    nodes = node("gpu", 64, gpu=8), node("plain", 3)
    assert where(packer_of(*nodes).pack("web", gang(3))) == {"plain": 3}
    assert where(packer_of(*nodes).pack("web", gang(5))) == {"gpu": 2, "plain": 3}
    assert where(packer_of(*nodes).pack("web", gang(3, strategy="auto"))) == {"gpu": 2, "plain": 1}


@pytest.mark.parametrize("strategy", ["best-fit", "least-fragment"])
def test_ties_go_to_the_fuller_node_and_then_by_name(strategy):
    nodes = [node(name, 8, 64, gpu=4) for name in "cba"]
    one = gang(1, template(gpu=1), strategy)
    assert where(packer_of(*nodes).pack("job", one)) == {"a": 1}
    assert where(packer_of(*nodes, pod("p", "b", template(0, 8))).pack("job", one)) == {"b": 1}


def test_least_fragment_keeps_cpu_beside_free_gpus_where_best_fit_strands_them():
    job = template(6, gpu=1)
    for strategy, expected in ((None, "rich"), ("best-fit", "lean")):
        packer = packer_of(node("lean", 8, gpu=4), node("rich", 64, gpu=4))
        packer.set_expected_pods(
            {
                job.requirements: 1,
                template(2, gpu=4).requirements: 0,
                template(3, gpu=1).requirements: 9,
            }
        )
        assert where(packer.pack("job", gang(1, job, strategy))) == {expected: 1}


def test_least_fragment_spares_the_model_that_other_work_needs():
    packer = packer_of(node("a", gpu=2, labels={"model": "rare"}), node("b", gpu=2))
    picky = template(gpu=1, claim=NodeClaim(FrozenMap({"model": "rare"})))
    packer.set_expected_pods({picky.requirements: 1, template(gpu=1).requirements: 1})
    assert where(packer.pack("job", gang(1, template(gpu=1)))) == {"b": 1}


def test_thousands_of_kinds_of_expected_pods_still_decide_the_node():
    packer = packer_of(node("lean", 8, gpu=4), node("rich", 64, gpu=4))
    packer.set_expected_pods({template(3 + n / 1000, gpu=1).requirements: 1 for n in range(3000)})
    assert where(packer.pack("job", gang(1, template(6, gpu=1)))) == {"rich": 1}


def test_a_share_fits_within_one_device_and_whole_gpus_need_unused_ones():
    packer = packer_of(node("a", gpu=2))
    assert [s.device for s in packer.pack("x", gang(2, template(share=600))).reservations] == [0, 1]
    assert packer.pack("y", gang(1, template(share=600))).reason.causes[0].kind == "gpu-share"
    packer.unreserve("x")
    assert [s.device for s in packer.pack("x", gang(2, template(share=500))).reservations] == [0, 0]
    assert packer.fit_count(template(gpu=1).requirements) == 1


def test_gpu_totals_count_free_shares_that_expected_pods_cannot_use():
    packer = packer_of(node("a", gpu=2), pod("p", "a", template(share=700)))
    packer.set_expected_pods(
        {template(share=200).requirements: 1, template(share=700).requirements: 3}
    )
    totals = packer.gpu_totals()
    assert (totals.capacity, totals.allocated, totals.fragmented) == (2000, 700, 225)
    assert packer.totals().used == {"cpu": 1000, "nvidia.com/gpu": 1, "pods": 1}


def test_a_gang_is_all_or_nothing_unless_it_is_partial():
    packer = packer_of(*SIZES)
    refused = packer.pack("job", gang(16))
    assert (refused.reservations, refused.unplaced) == ((), 16)
    assert str(refused.reason) == "15 of 16 pods would fit; of 3 nodes: 3 short of cpu"
    assert refused.reason.heading() == "no node has enough free cpu"
    assert packer.pack("other", gang(16)) is refused
    partly = packer.pack("web", gang(16, partial=True))
    assert (where(partly), partly.unplaced) == ({"a": 2, "b": 8, "c": 5}, 1)


def test_a_small_leader_does_not_take_the_only_node_that_its_worker_fits():
    both = Gang((PendingPods("leader", 1, template(2)), PendingPods("worker", 1, template(8))))
    reserved = packer_of(*SIZES).pack("job", both).reservations
    assert [(each.pod_set, each.node) for each in reserved] == [("leader", "c"), ("worker", "b")]


def test_a_leader_goes_where_the_workers_that_must_join_it_fit():
    leader = template(app="leader")
    workers = template(3, affinity=(term("leader"),))
    both = Gang((PendingPods("worker", 2, workers), PendingPods("leader", 1, leader)))
    assert where(packer_of(*SIZES).pack("job", both)) == {"b": 3}


@pytest.mark.parametrize("strategy", [None, *STRATEGIES])
def test_pods_keep_to_their_topology_assignment(strategy):
    nodes = node("a", zone="x"), node("b", zone="y"), node("c", 64, zone="z")
    packer = packer_of(*nodes, pod("up", "a", owner="job"))
    domains = TopologyAssignment((ZONE,), ((("x",), 2), (("y",), 3)))
    assert where(packer.pack("job", gang(4, None, strategy, domains))) == {"a": 1, "b": 3}
    gone = TopologyAssignment((ZONE,), ((("w",), 1),))
    reason = packer.pack("late", gang(1, None, strategy, gone)).reason
    assert str(reason) == "0 of 1 pod would fit; of 3 nodes: 3 outside its topology assignment"


def test_losing_a_node_takes_only_the_reservations_on_it():
    packer = packer_of(*SIZES)
    packer.pack("web", gang(3))
    packer.pack("big", gang(1, template(7)))
    assert packer.remove(node("a")) == ["web"]
    assert (packer.running("web"), packer.running("big")) == ({"main": 2}, {"main": 1})


def test_unreserving_keeps_bound_pods_and_releasing_frees_them():
    packer = packer_of(node("a", 4), pod("up", "a", owner="job"))
    packer.pack("job", gang(2))
    packer.unreserve("job")
    assert packer.fit_count(template().requirements) == 3
    packer.release("job")
    packer.remove(pod("up", "a"))
    assert (packer.fit_count(template().requirements), packer.running("job")) == (4, {})


@pytest.mark.parametrize("strategy", [None, *STRATEGIES])
def test_two_billion_replicas_are_placed_or_refused_by_counting(strategy):
    vast = [node(name, 10**9, gpu=10**9, pods=2**63) for name in "ab"]
    wanted = gang(2 * 10**9, template(gpu=1), strategy)
    assert where(packer_of(*vast).pack("web", wanted)) == {"a": 10**9, "b": 10**9}
    assert packer_of(*SIZES).pack("web", gang(2 * 10**9, None, strategy)).unplaced == 2 * 10**9


@pytest.mark.parametrize("each", [template(share=500), template(app="a", spread=(spread("a"),))])
def test_two_billion_pods_that_go_one_by_one_are_refused_clearly(each):
    packer = packer_of(node("a", 10**10, gpu=10**10, pods=10**10, zone="x"))
    assert packer.pack("web", gang(2 * 10**9, each)).reason.to_dict()["reason"] == "too-many-pods"
