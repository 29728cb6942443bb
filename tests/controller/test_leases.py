"""Who may write for each stage: one controller, and none while the peer has its Lease."""

import json

import pytest

from harness.control_plane import wait_until
from harness.machine import ROOT
from tests.builders import manifest, node
from tests.controller.cluster import NAMESPACE, condition
from tests.controller.objects import binding, member, pod, queue, workload

pytestmark = pytest.mark.server

KUEUES, KARMADAS = "c1f6bfd2.kueue.x-k8s.io", "karmada-scheduler"
RELEASED = {"holderIdentity": "", "leaseDurationSeconds": 1}
EXPIRED = RELEASED | {"holderIdentity": "peer", "renewTime": "2020-01-01T00:00:00.000000Z"}


def lease(name, spec=RELEASED):
    return manifest("coordination.k8s.io/v1", "Lease", name, spec=spec)


def submit(cluster, name):
    cluster.create(workload(name), binding(name, 1), pod(name))


def until_all_stages_ran(cluster, name):
    cluster.until_holds("Workload", name, "Admitted")
    cluster.until_holds("ResourceBinding", name, "Scheduled")
    cluster.until("Pod", name, lambda obj: obj["spec"].get("nodeName"))


@pytest.fixture
def fleet(cluster):
    cluster.create(*queue(8), member("east", 8), node("a", 8))
    return cluster


def test_controllers_in_different_namespaces_elect_one_leader(fleet, start):
    user = {"token": fleet.plane.token}
    first, second = (
        start(kubeconfig=fleet.plane.write_kubeconfig(f"in-{name}", user, namespace=name))
        for name in ("default", NAMESPACE)
    )
    submit(fleet, "one")
    until_all_stages_ran(fleet, "one")
    for each in (first, second):
        each.until_ready()
    assert sorted([first.stages(), second.stages()]) == ["", "admit,place,pack"]
    leases = [fleet.get("Lease", f"apportion-{stage}") for stage in ("admit", "place", "pack")]
    assert len({each["spec"]["holderIdentity"] for each in leases}) == 1


def test_controllers_with_overlapping_stages_run_each_stage_once(fleet, start):
    late = start("--stages=place,pack").until_running("place,pack")
    early = start("--stages=admit,place").until_running("admit,place")
    late.until_running("pack")
    submit(fleet, "one")
    until_all_stages_ran(fleet, "one")
    for each in (early, late):
        each.until_ready()
    assert late.logged("gave up")[0]["time"] < early.logged('"deciding"')[-1]["time"]
    for each, decisions in {early: [1, 1, 0], late: [0, 0, 1]}.items():
        each.at_rest()
        names = ("admitted", "placed", "bound")
        assert [each.metric("apportion_decisions_total", decision=n) for n in names] == decisions

    assert early.stop() == 0
    late.until_running("place,pack")


@pytest.mark.parametrize("spec", [RELEASED, EXPIRED], ids=["released", "expired"])
def test_a_stage_is_the_peers_for_as_long_as_its_lease_exists(fleet, gateway, start, spec):
    fleet.create_as("Kueue's Lease", lease(KUEUES, spec))
    fleet.create_as("Karmada's Lease", lease(KARMADAS, spec))
    submit(fleet, "one")
    controller = start(kubeconfig=gateway.kubeconfig).until_running("pack")
    fleet.until_bound(1)
    controller.at_rest()
    status, text = controller.get("/readyz")
    assert status == 503
    assert f"admit: refusing to write while Kueue has the Lease kueue-system/{KUEUES}" in text
    assert not [each for each in gateway.writes if "kueue" in each or "karmada" in each]

    fleet.delete("Kueue's Lease", KUEUES)
    fleet.delete("Karmada's Lease", KARMADAS)
    until_all_stages_ran(fleet, "one")
    controller.until_ready()

    fleet.create_as("Kueue's Lease", lease(KUEUES, spec))
    controller.until_logged("refusing to write while Kueue", times=2)
    submit(fleet, "two")
    controller.until_running("place,pack")
    fleet.until_holds("ResourceBinding", "two", "Scheduled")
    controller.at_rest()
    assert "status" not in fleet.get("Workload", "two")


def test_only_a_lease_in_the_peers_namespace_counts(fleet, start):
    renewed = EXPIRED | {"renewTime": "2200-01-01T00:00:00.000000Z", "leaseDurationSeconds": 600}
    for name in (KUEUES, KARMADAS):
        fleet.create_as("a team's Lease", lease(name, renewed))
    submit(fleet, "one")
    controller = start()
    until_all_stages_ran(fleet, "one")
    assert controller.stop() == 0

    controller = start("--kueue-namespace=default", "--karmada-namespace=default")
    controller.until_running("pack")
    assert f"default/{KARMADAS}" in controller.get("/readyz")[1]


def test_an_unavailable_cluster_api_stops_only_the_place_stage(fleet, gateway, start):
    gateway.unavailable.add("cluster.karmada.io")
    alone = start("--stages=admit", kubeconfig=gateway.kubeconfig)
    alone.until_ready()
    assert alone.stop() == 0

    submit(fleet, "one")
    controller = start(kubeconfig=gateway.kubeconfig).until_running("admit,pack")
    fleet.until_holds("Workload", "one", "Admitted")
    assert controller.get("/readyz")[0] == 503
    assert not condition(fleet.get("ResourceBinding", "one"), "Scheduled")

    gateway.unavailable.clear()
    until_all_stages_ran(fleet, "one")
    controller.until_ready()

    gateway.unavailable.add("cluster.karmada.io")
    gateway.expire_watches()
    wait_until(lambda: controller.get("/readyz")[0] == 503, "it to fall behind")
    submit(fleet, "two")
    fleet.until_holds("Workload", "two", "Admitted")
    assert "place: its API is unavailable" in controller.get("/readyz")[1]


def test_an_upgrade_ends_the_old_pods_before_it_starts_new_ones(cluster):
    path = ROOT / "deploy/controller.yaml"
    released = json.loads(cluster.plane.kubectl("create", "--dry-run=client", "-ojson", "-f", path))
    released["spec"].pop("strategy", None)
    cluster.plane.kubectl("apply", "-f", "-", stdin=json.dumps(released))
    try:
        upgraded = json.loads(cluster.plane.kubectl("apply", "-ojson", "-f", path))
    finally:
        cluster.plane.kubectl("delete", "-f", path)
    assert upgraded["spec"]["strategy"] == {"type": "Recreate"}
