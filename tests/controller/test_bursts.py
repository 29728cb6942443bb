"""Bursts of creations and deletions, over every kind that the controller watches."""

import random
import signal
from contextlib import contextmanager, suppress

import pytest

from apportion._controller.cache.watched_kinds import OPTIONAL, WATCHED
from harness.control_plane import RequestFailed
from tests import builders
from tests.builders import BY_ROOM, KUEUE, ONE_CLUSTER, manifest, node
from tests.controller.cluster import COLLECTIONS, name_of
from tests.controller.objects import (
    PREEMPTING,
    binding,
    job,
    kueue_config,
    member,
    pod,
    queue,
    workload,
)

pytestmark = pytest.mark.server

NAMES = "abc"
# Kinds of which the cluster has objects of its own, so that it cannot be wiped of them.
SHARED = {
    "Namespace": "/api/v1/namespaces",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
}


def settings(draw, name):
    other, size = draw.choice(NAMES), {"storage": "1Gi"}
    rules = draw.choice([{}, PREEMPTING, {"cohortName": other}, {"stopPolicy": "HoldAndDrain"}])
    if draw.random() < 0.2:
        rules = {"admissionChecksStrategy": {"admissionChecks": [{"name": other}]}}
    laid_out = {"topologyName": other, "nodeLabels": {"kubernetes.io/hostname": other}}
    volume = {"capacity": size, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}}
    claim = {"resources": {"requests": size}, "accessModes": ["ReadWriteOnce"], "volumeName": name}
    limits = [{"type": "Container", "defaultRequest": {"memory": "0"}}]
    levels = [{"nodeLabel": "kubernetes.io/hostname"}]
    return [
        *builders.queue(name, draw.randint(1, 4), **rules),
        builders.flavor(**draw.choice([{}, {}, laid_out])),
        manifest(KUEUE, "Cohort", name, spec=draw.choice([{}, {"parentName": other}])),
        manifest(KUEUE, "Topology", name, spec={"levels": levels}),
        manifest(KUEUE, "AdmissionCheck", name, spec={"controllerName": "example.com/check"}),
        manifest(KUEUE, "WorkloadPriorityClass", name, value=draw.randint(1, 9)),
        manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=draw.randint(1, 9)),
        manifest("node.k8s.io/v1", "RuntimeClass", name, handler=name),
        manifest("v1", "LimitRange", name, spec={"limits": limits}),
        manifest("v1", "Namespace", name),
        manifest("v1", "PersistentVolume", name, spec=volume),
        manifest("v1", "PersistentVolumeClaim", name, spec=claim),
        *storage_and_devices(name, other),
        kueue_config(draw.choice(["", "fairSharing: {}", "["])),
    ]


def storage_and_devices(name, other):
    storage, devices, driver = "storage.k8s.io/v1", "resource.k8s.io/v1", f"{other}.example.com"
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    offered = {"driver": driver, "nodeName": other, "pool": pool, "devices": [{"name": "gpu"}]}
    asked = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": other}}]}}
    return [
        manifest(storage, "StorageClass", name, provisioner=driver),
        manifest(storage, "CSIDriver", name, spec={"storageCapacity": True}),
        manifest(storage, "CSINode", name, spec={"drivers": [{"name": driver, "nodeID": name}]}),
        manifest(storage, "CSIStorageCapacity", name, storageClassName=other, capacity="1Gi"),
        manifest(devices, "DeviceClass", name, spec={}),
        manifest(devices, "ResourceSlice", name, spec=offered),
        manifest(devices, "ResourceClaimTemplate", name, spec={"spec": asked}),
    ]


def work_and_room(draw, name):
    other, count = draw.choice(NAMES), draw.randint(1, 2)
    placement = draw.choice([BY_ROOM, ONE_CLUSTER, {}])
    of_job = {"apiVersion": "batch/v1", "kind": "Job", "namespace": "default", "name": other}
    claimed = [{"name": "data", "persistentVolumeClaim": {"claimName": other}}]
    marks = draw.choice([{}, {"annotations": {"kueue.x-k8s.io/workload": other}}])
    replicas = builders.deployment(name, count)
    replicas["spec"]["template"]["spec"]["schedulerName"] = "apportion"
    return [
        node(name, draw.randint(1, 4)),
        member(name, draw.randint(1, 4)),
        workload(name, count, queue=other, priority=draw.randint(0, 2)),
        job(name, pods=count, queue=draw.choice([other, other, None])),
        pod(name, count, metadata=marks, **draw.choice([{}, {"volumes": claimed}])),
        pod(f"{name}-bound", metadata=marks, nodeName=other),
        binding(name, count, placement, **draw.choice([{}, {"resource": of_job}])),
        binding(name, count, placement) | {"kind": "ClusterResourceBinding"},
        replicas | {"kind": draw.choice(["Deployment", "ReplicaSet", "StatefulSet"])},
    ]


def any_object(draw):
    return draw.choice(
        draw.choice([settings, work_and_room, work_and_room])(draw, draw.choice(NAMES))
    )


@contextmanager
def all_at_once(controller):
    """The controller sees the changes of this block together."""
    controller.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        controller.process.send_signal(signal.SIGCONT)


def create_or_delete(cluster, obj):
    kind, name = obj["kind"], name_of(obj)
    try:
        cluster.plane.request("POST", SHARED[kind], obj) if kind in SHARED else cluster.create(obj)
    except RequestFailed as error:
        if error.status != 409:
            raise
        delete(cluster, f"{(COLLECTIONS | SHARED)[kind]}/{name}")


def delete(cluster, path):
    with suppress(RequestFailed):  # it has gone by itself
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": 0}
        cluster.plane.request("DELETE", path, options)


def test_the_bursts_draw_from_every_watched_kind_but_the_operators():
    draw = random.Random(0)
    drawn = {any_object(draw)["kind"] for _ in range(1000)}
    # This cluster lacks the operators' CRDs. The tests of the job kinds have them.
    operators = {kind for group, kind in OPTIONAL if group != "storage.k8s.io"}
    assert drawn == {kind for kinds in WATCHED.values() for _, kind in kinds} - operators


def test_bindings_may_be_deleted_together_with_their_cluster(cluster, start):
    cluster.create(member("east", 3), *(binding(name, 1) for name in NAMES))
    controller = start("--stages=place").deciding()
    controller.at_rest()
    with all_at_once(controller):
        cluster.delete("Cluster", "east")
        delete(cluster, COLLECTIONS["ResourceBinding"])
    cluster.create(member("west", 1), binding("next", 1))
    cluster.until_holds("ResourceBinding", "next", "Scheduled")
    assert len(controller.logged('"deciding"')) == 1


@pytest.mark.parametrize(("seed", "options"), [(1, ()), (2, ("--atomic",))])
def test_random_bursts_cause_no_fault_and_leak_no_room(cluster, start, seed, options):
    draw = random.Random(seed)
    cluster.create(builders.flavor(), *(each for name in NAMES for each in builders.queue(name, 3)))
    controller = start(*options).deciding()
    for _ in range(12):
        with all_at_once(controller):
            for _ in range(10):
                create_or_delete(cluster, any_object(draw))
            if draw.random() < 0.5:
                for kind in draw.sample(["Cluster", "ResourceBinding", "Node", "Job", "Pod"], 3):
                    delete(cluster, COLLECTIONS[kind])
        for _ in range(15):
            create_or_delete(cluster, any_object(draw))
    controller.at_rest()

    for name in NAMES:
        for collection in SHARED.values():
            delete(cluster, f"{collection}/{name}")
    cluster.wipe(but=("Lease", "Event"))
    # Under the same names as before, each of these needs all the room that there is.
    cluster.create(*queue(4, "a"), node("a", 4), node("b", 4), member("a", 4))
    cluster.create(workload("a", 4, queue="a"), pod("a", 4), binding("a", 4))
    cluster.until_holds("Workload", "a", "Admitted")
    cluster.until_holds("ResourceBinding", "a", "Scheduled")
    cluster.until_bound(1)
    assert not controller.logged('"exception"')
