"""Kueue's `resource-in-use` finalizer on queues, flavors, topologies and admission checks."""

import pytest

from tests import builders
from tests.builders import KUEUE, manifest
from tests.controller.cluster import condition
from tests.controller.objects import queue, workload

pytestmark = pytest.mark.server

IN_USE = "kueue.x-k8s.io/resource-in-use"
GUARDED = {
    "ClusterQueue": "team",
    "ResourceFlavor": "racked",
    "Topology": "racks",
    "AdmissionCheck": "budget",
}


def settings():
    checks = {"admissionChecks": [{"name": "budget", "onFlavors": ["racked"]}]}
    return [
        manifest(KUEUE, "Topology", "racks", spec={"levels": [{"nodeLabel": "rack"}]}),
        manifest(KUEUE, "AdmissionCheck", "budget", spec={"controllerName": "example.com/b"}),
        builders.flavor("racked", nodeLabels={"pool": "racked"}, topologyName="racks"),
        *queue({"plain": 2, "racked": 0}, admissionChecksStrategy=checks),
    ]


def finalizers(obj):
    return obj["metadata"].get("finalizers", [])


def test_settings_stay_while_they_are_in_use_and_go_when_they_are_not(cluster, start):
    spare = builders.flavor("spare")
    spare["metadata"]["finalizers"] = ["example.com/other"]
    cluster.create(*settings(), spare, workload("runs"))
    controller = start("--stages=admit")
    cluster.until_holds("Workload", "runs", "Admitted")
    for kind, name in GUARDED.items():
        assert finalizers(cluster.until(kind, name, finalizers)) == [IN_USE]
    cluster.until("ResourceFlavor", "spare", lambda f: IN_USE in finalizers(f))

    for kind, name in (*GUARDED.items(), ("ResourceFlavor", "spare")):
        cluster.delete(kind, name)
    cluster.until("ResourceFlavor", "spare", lambda f: finalizers(f) == ["example.com/other"])
    cluster.until_told("ClusterQueue", "team", "Terminating")
    cluster.create(workload("late"))
    late = cluster.until_told("Workload", "late", "QuotaReserved")
    assert condition(late, "QuotaReserved")["reason"] == "Suspended"
    controller.at_rest()
    assert cluster.admitted() == ["runs"]
    assert not condition(cluster.get("Workload", "runs"), "Evicted")
    assert all(cluster.get(kind, name) for kind, name in GUARDED.items())

    cluster.add_condition("Workload", "runs", "Finished")
    for kind, name in GUARDED.items():
        cluster.until_gone(kind, name)
    cluster.until_told("Workload", "late", "Misconfigured")


def test_none_is_added_by_a_dry_run_or_without_the_admit_stage(cluster, start):
    cluster.create(*settings())
    dry, packing = start("--dry-run"), start("--stages=pack")
    dry.until_logged("watching, and writing nothing")
    packing.deciding().at_rest()
    dry.at_rest()
    assert not any(finalizers(cluster.get(kind, name)) for kind, name in GUARDED.items())
