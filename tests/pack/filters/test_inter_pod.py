from apportion._model.frozen import FrozenMap
from apportion._model.pods import HostPort, Namespace, TopologySpread
from apportion._model.selectors import Selector
from tests.pack.builders import ZONE, gang, node, packer_of, pod, spread, template, term, where

ZONED = node("a", 2, zone="x"), node("b", 3, zone="x"), node("c", 4, zone="y"), node("d", 9)


def test_a_host_port_is_taken_once_on_a_node():
    web = template(host_ports=(HostPort(80),))
    packer = packer_of(*ZONED, pod("p", "d", template(host_ports=(HostPort(80, address="::1"),))))
    packing = packer.pack("web", gang(5, web, partial=True))
    assert where(packing) == {"a": 1, "b": 1, "c": 1}
    assert str(packing.reason) == "3 of 5 pods would fit; of 4 nodes: 4 with host port 80 taken"


def test_anti_affinity_allows_one_pod_in_a_domain_and_any_outside_them():
    web = template(app="web", anti_affinity=(term("web", ZONE),))
    assert where(packer_of(*ZONED).pack("web", gang(6, web))) == {"b": 1, "c": 1, "d": 4}


def test_a_running_pod_keeps_out_those_that_its_anti_affinity_selects():
    packer = packer_of(*ZONED[:3], pod("loner", "a", template(anti_affinity=(term("web", ZONE),))))
    assert where(packer.pack("web", gang(2, template(app="web")))) == {"c": 2}


def test_pods_with_affinity_to_each_other_start_in_a_domain_that_fits_them_all():
    group = template(app="mpi", affinity=(term("mpi", ZONE),))
    assert where(packer_of(*ZONED).pack("job", gang(5, group, "best-fit"))) == {"a": 2, "b": 3}
    assert where(packer_of(*ZONED).pack("job", gang(4, group, "best-fit"))) == {"c": 4}
    assert packer_of(*ZONED).pack("job", gang(6, group)).reason.fit == 5


def test_a_namespace_selector_follows_the_namespaces_labels():
    near = term("db", namespaces=(), namespace_selector=Selector.of({"team": "data"}))
    packer = packer_of(*ZONED, pod("db", "b", template(app="db", namespace="store")))
    wanted = gang(1, template(affinity=(near,)))
    assert packer.pack("web", wanted).reason.heading() == "pod affinity is not met"
    packer.put(Namespace("store", FrozenMap({"team": "data"})))
    assert where(packer.pack("web", wanted)) == {"b": 1}


def test_spread_stops_when_the_emptiest_domain_is_full():
    web = template(app="web", spread=(spread("web"),))
    packer = packer_of(node("a", 9, zone="x"), node("b", 2, zone="y"), node("unzoned"))
    assert where(packer.pack("web", gang(9, web, partial=True))) == {"a": 3, "b": 2}


def test_a_spread_with_an_empty_selector_counts_no_pods():
    web = template(spread=(TopologySpread(ZONE, Selector()),))
    assert where(packer_of(*ZONED).pack("web", gang(5, web, "best-fit"))) == {"a": 2, "b": 3}
