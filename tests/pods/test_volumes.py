import pytest

from tests.builders import manifest
from tests.manifests.fleets import edited, plan
from tests.pods.builders import (
    app,
    batch,
    claim,
    claim_spec,
    cpu_node,
    csi_node,
    existing_pod,
    mounting,
    packed,
    quota,
    storage_class,
    volume,
)

NODES = [
    cpu_node("ash", 8, zone="north"),
    cpu_node("elm", 4, zone="south"),
    cpu_node("oak", 4, zone="south"),
]
LOCAL = storage_class("local", "kubernetes.io/no-provisioner")
SOUTH = [{"matchLabelExpressions": [{"key": "zone", "values": ["south"]}]}]


def store(replicas, storage, policy="Parallel", size="1Gi"):
    claims = [{"metadata": {"name": "data"}, "spec": claim_spec(storage, size)}]
    fields = {"volumeClaimTemplates": claims, "podManagementPolicy": policy}
    return app("StatefulSet", "store", replicas=replicas, **fields)


def on(name):
    return "kubernetes.io/hostname", name


def test_a_claim_that_waits_for_its_first_pod_keeps_to_the_allowed_topologies():
    objects = [storage_class("fast", allowedTopologies=SOUTH), claim("data", "fast")]
    assert packed(*NODES, *objects, batch("j", 1, mounting("data")))["j"][0] == {"elm": 1}


def test_the_default_class_applies_to_a_claim_that_names_none():
    marks = {"storageclass.kubernetes.io/is-default-class": "true"}
    default = edited(storage_class("fast", allowedTopologies=SOUTH), "metadata.annotations", marks)
    assert packed(*NODES, default, store(20, None))["store"][:2] == ({"elm": 4, "oak": 4}, 12)
    assert packed(*NODES, storage_class("fast"), store(1, None))["store"][2] == "claim-unusable"


def test_later_pods_follow_the_volume_that_was_made_for_the_first():
    objects = [storage_class("fast"), claim("data", "fast"), csi_node("ash", 9, ["zone"])]
    assert packed(*NODES, *objects, batch("j", 9, mounting("data")))["j"][:2] == ({"ash": 8}, 1)


def test_a_driver_that_reports_its_capacity_provisions_only_where_it_has_enough():
    driver = manifest(
        "storage.k8s.io/v1", "CSIDriver", "disks.example.com", spec={"storageCapacity": True}
    )
    reports = [
        manifest(
            "storage.k8s.io/v1", "CSIStorageCapacity", zone, storageClassName="fast", capacity=size
        )
        | {"nodeTopology": {"matchLabels": {"zone": zone}}}
        for zone, size in (("north", "1Gi"), ("south", "9Gi"))
    ]
    found = packed(*NODES, storage_class("fast"), driver, *reports, store(1, "fast", size="2Gi"))
    assert found["store"][0] == {"elm": 1}


@pytest.mark.parametrize("strategy", ["kube-scheduler", "apportion"])
def test_each_free_volume_serves_one_claim_that_it_is_large_enough_for(strategy):
    volumes = [
        volume(f"v{n}", "local", size, on(at))
        for n, (at, size) in enumerate(
            [("ash", "1Gi"), ("elm", "5Gi"), ("elm", "6Gi"), ("oak", "5Gi")]
        )
    ]
    found = packed(*NODES, LOCAL, *volumes, store(5, "local", size="2Gi"), strategy=strategy)
    assert found["store"][:2] == ({"elm": 2, "oak": 1}, 2)


@pytest.mark.parametrize(
    ("policy", "placed"), [("Parallel", {"ash": 2}), ("OrderedReady", {"ash": 1})]
)
def test_under_ordered_ready_no_replica_follows_one_that_cannot_start(policy, placed):
    objects = [
        volume("v", on=on("gone")),
        claim("data-store-1", volumeName="v"),
        storage_class("fast"),
    ]
    assert packed(NODES[0], *objects, store(3, "fast", policy))["store"][0] == placed


def test_only_the_claims_that_do_not_exist_count_against_a_quota():
    objects = [volume("v"), claim("data-store-0", volumeName="v"), storage_class("fast")]
    found = packed(NODES[0], *objects, quota({"requests.storage": "2Gi"}), store(4, "fast"))
    assert found["store"] == ({"ash": 2}, 2, "resource-quota")


def test_a_node_attaches_only_so_many_volumes_and_a_shared_one_counts_once():
    objects = [csi_node("ash", 2), storage_class("fast"), volume("v"), claim("old", volumeName="v")]
    objects += [
        existing_pod("user", "ash", mounting("old")),
        batch("sharer", 2, mounting("old"), at=9),
    ]
    found = packed(NODES[0], *objects, store(3, "fast"))
    assert (found["store"][:2], found["sharer"][:2]) == (({"ash": 1}, 2), ({"ash": 2}, 0))


def test_one_pod_at_a_time_uses_a_read_write_once_pod_claim():
    objects = [volume("v"), claim("data", mode="ReadWriteOncePod", volumeName="v")]
    assert packed(*NODES, *objects, batch("j", 3, mounting("data")))["j"][:2] == ({"ash": 1}, 2)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (("status.phase", "Pending"), "is not bound"),
        (("spec.storageClassName", "typo"), "typo, which does not exist"),
        (("spec.volumeName", "typo"), "typo, which does not exist"),
        (("metadata.deletionTimestamp", "2026-01-01T00:00:00Z"), "is being deleted"),
    ],
)
def test_a_claim_that_cannot_be_used_says_why(change, problem):
    objects = [
        *NODES,
        storage_class("now", mode="Immediate"),
        volume("other"),
        batch("j", 1, mounting("data")),
    ]
    assert packed(*objects, claim("data", "now"))["j"][1] == 0
    entry = plan(*objects, edited(claim("data", "now"), *change))["packing"]["default/job/j"]
    assert (entry["unplaced"], problem in entry["message"]) == (1, True)
