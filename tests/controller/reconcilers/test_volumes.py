"""Claims that wait for their first Pod. Kubernetes' volume controller runs; the test provisions."""

import pytest

from harness.control_plane import wait_until
from tests.builders import manifest, node
from tests.controller.cluster import name_of
from tests.controller.objects import job, pod

pytestmark = pytest.mark.server

SELECTED, ZONE, HOST = (
    "volume.kubernetes.io/selected-node",
    "example.com/zone",
    "kubernetes.io/hostname",
)
CLAIM, STORAGE = "PersistentVolumeClaim", "storage.k8s.io/v1"


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **fields):
    fields |= {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest(STORAGE, "StorageClass", name, **fields)


def volume(name, gibibytes, label, value, of="local", **spec):
    term = {"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]}
    spec |= {"capacity": {"storage": f"{gibibytes}Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= {"storageClassName": of, "local": {"path": "/disk"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return manifest("v1", "PersistentVolume", name, spec=spec)


def claim(name, gibibytes=1, of="local"):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": of}
    spec["resources"] = {"requests": {"storage": f"{gibibytes}Gi"}}
    return manifest("v1", CLAIM, name, spec=spec)


def using(*claims):
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]


def selected_for(cluster, name):
    made = cluster.until(CLAIM, name, lambda c: SELECTED in c["metadata"].get("annotations", {}))
    return made["metadata"]["annotations"][SELECTED]


def provision(cluster, name, zone):
    reference = {"namespace": "default", "name": name}
    reference["uid"] = cluster.get(CLAIM, name)["metadata"]["uid"]
    cluster.create(volume(f"for-{name}", 1, ZONE, zone, "disks", claimRef=reference))


def is_bound(cluster, name):
    return "nodeName" in cluster.get("Pod", name)["spec"]


@pytest.fixture(params=["apportion", "default-scheduler"])
def scheduler(request, cluster, start):
    """Ours, and then kube-scheduler, of which the same is expected."""
    if request.param == "apportion":
        start("--stages=pack")
        yield {"schedulerName": request.param}
    else:
        cluster.plane.start_scheduler()
        yield {"schedulerName": request.param}
        cluster.plane.stop("kube-scheduler")


def test_claims_get_the_smallest_volume_in_reach_or_one_that_is_made_there(cluster, scheduler):
    cluster.create(*(node(name, labels={ZONE: name}) for name in "abc"), storage_class("local"))
    sizes = {"tiny": 1, "small": 5, "medium": 10, "large": 20}
    cluster.create(*(volume(name, size, HOST, "b") for name, size in sizes.items()))
    cluster.create(claim("data", 4), claim("logs", 6), claim("huge", 99))
    cluster.create(pod("too-large", volumes=using("huge"), **scheduler))
    cluster.create(pod("local", volumes=using("data", "logs"), **scheduler))
    assert cluster.until_bound(1) == {"local": "b"}
    taken = [cluster.get(CLAIM, name)["spec"]["volumeName"] for name in ("data", "logs")]
    assert taken == ["small", "medium"]
    marks = cluster.get("PersistentVolume", "small")["metadata"]["annotations"]
    assert marks == {"pv.kubernetes.io/bound-by-controller": "yes"}
    cluster.until_told("Pod", "too-large", "Unschedulable")

    in_c = [{"matchLabelExpressions": [{"key": ZONE, "values": ["c"]}]}]
    cluster.create(storage_class("disks", "disks.example.com", allowedTopologies=in_c))
    cluster.create(claim("new", of="disks"), pod("made", volumes=using("new"), **scheduler))
    assert selected_for(cluster, "new") == "c"
    assert not is_bound(cluster, "made")
    provision(cluster, "new", "c")
    assert cluster.until_bound(2)["made"] == "c"


def test_a_pod_keeps_its_node_while_it_waits_and_moves_if_provisioning_fails(cluster, start):
    cluster.create(node("a", 1, labels={ZONE: "a"}), storage_class("disks", "disks.example.com"))
    cluster.create(claim("new", of="disks"), pod("first", volumes=using("new")))
    controller = start("--stages=pack")
    assert selected_for(cluster, "new") == "a"
    cluster.create(pod("second"))
    cluster.until_told("Pod", "second", "Unschedulable")

    cluster.patch(CLAIM, "new", metadata={"annotations": {SELECTED: None}})
    assert cluster.until_bound(1) == {"second": "a"}
    wait_until(lambda: cluster.events("FailedScheduling"), "an Event")
    cluster.create(node("b", 1, labels={ZONE: "b"}))
    assert selected_for(cluster, "new") == "b"

    controller.stop()
    cluster.create(node("larger", 8, labels={ZONE: "b"}))
    start("--stages=pack").deciding().at_rest()
    provision(cluster, "new", "b")
    assert cluster.until_bound(2)["first"] in ("b", "larger")


def test_a_gang_is_bound_once_all_its_ephemeral_volumes_exist(cluster, start):
    cluster.create(node("a", 2, labels={ZONE: "a"}), storage_class("disks", "disks.example.com"))
    controller = start("--stages=pack").deciding()
    own = {
        "name": "scratch",
        "ephemeral": {"volumeClaimTemplate": {"spec": claim("", of="disks")["spec"]}},
    }
    cluster.create(job("gang", queue=None, pods=2, volumes=[own]))
    wait_until(lambda: len(cluster.all(CLAIM)) == 2, "the claims", seconds=60)
    first, second = map(name_of, cluster.all(CLAIM))
    assert selected_for(cluster, first) == selected_for(cluster, second) == "a"
    provision(cluster, first, "a")
    cluster.until(CLAIM, first, lambda made: made["status"]["phase"] == "Bound")
    controller.at_rest()
    assert not any(is_bound(cluster, name_of(each)) for each in cluster.pods_of("gang"))
    provision(cluster, second, "a")
    cluster.until_bound(2)


def test_many_pods_at_once_share_no_volume(cluster, start):
    cluster.create(node("a", 9), node("b", 9), storage_class("local"))
    cluster.create_many(volume(f"v{n}", 1, HOST, "ab"[n % 2]) for n in range(8))
    cluster.create_many(claim(f"c{n}") for n in range(9))
    cluster.create_many(pod(f"p{n}", volumes=using(f"c{n}")) for n in range(9))
    controller = start("--stages=pack")
    nodes = cluster.until_bound(8)
    for name, on in nodes.items():
        taken = cluster.get(CLAIM, f"c{name[1:]}")["spec"]["volumeName"]
        assert on == "ab"[int(taken[1:]) % 2]
    assert controller.metric("apportion_writes_total", kind="PersistentVolume", result="done") == 8
