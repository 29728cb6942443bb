"""Topology over time. Which domains Kueue picks is in the conformance corpus."""

from msgspec.structs import replace

from apportion._model.pods import Pod
from apportion._model.queues import Flavor, Topology
from apportion._model.selectors import HOSTNAME
from apportion._model.workloads import TopologyRequest
from tests.admit.builders import Cluster, group, job, node, pods, queue

ONE_RACK = TopologyRequest("required", "rack")


def racks(*values, levels=("rack", HOSTNAME)):
    nodes = node("n0", 2, rack="east"), node("n1", 2, rack="east"), node("n2", 2, rack="west")
    flavor = Flavor("plain", topology="racks")
    return Cluster(flavor, Topology("racks", levels), *nodes, queue("a", 99), *values)


def test_a_new_node_lets_waiting_work_in():
    cluster = racks(job("wide", "a", pods(2, 3, topology=ONE_RACK)))
    assert cluster.settle() == []
    assert str(cluster.why("wide")) == (
        "it needs 3 pods in one rack, and at most 2 can fit on the nodes of flavor plain, "
        "even with no admitted work there"
    )
    assert cluster.add(node("n3", 2, rack="east")).settle() == ["wide"]
    assert cluster.given("wide").domains.counts == ((("n0",), 1), (("n1",), 1), (("n3",), 1))


def test_pods_outside_the_topology_use_room_until_they_go():
    pod = Pod("lab/loose", "n0", pods(1).template)
    cluster = racks(pod, job("wide", "a", pods(2, 2, topology=ONE_RACK)))
    assert cluster.settle() == []
    cluster.admitter.remove(pod)
    assert cluster.settle() == ["wide"]


def test_work_that_ends_in_another_queue_frees_its_nodes():
    cluster = racks(queue("b", 99), job("first", "b", pods(2, 3)))
    cluster.settle()
    assert cluster.add(job("second", "a", 2)).settle() == []
    assert cluster.finish("first").settle() == ["second"]


def test_an_adopted_assignment_uses_its_domain():
    earlier = racks(job("first", "a", pods(1, 3, topology=ONE_RACK)), levels=("rack",))
    earlier.settle()
    first = replace(earlier.workloads["first"], admission=earlier.admitter.admission("first"))
    cluster = racks(first, job("second", "a", pods(1, 3, topology=ONE_RACK)), levels=("rack",))
    assert cluster.settle() == []
    assert cluster.why("second").most == 2


def test_flavors_that_share_a_host_do_not_both_take_it_in_one_cycle():
    cluster = Cluster(Topology("hosts", (HOSTNAME,)), node("only", 4))
    for name in "ab":
        cluster.add(Flavor(name, topology="hosts"), queue(name, group(**{name: 4})))
        cluster.add(job(name, name, 4))
    assert cluster.settle() == ["a"]
