"""Quota for DRA devices, live."""

import json

import pytest

from harness.dra_scheduler import collection
from tests.controller.objects import queue, workload
from tests.dra.builders import CLASS, configuration, model, node, template
from tests.manifests.fleets import edited

pytestmark = pytest.mark.server


@pytest.fixture
def create(cluster):
    """Creates objects of resource.k8s.io, which go when the test ends."""
    made = []

    def create(obj):
        cluster.plane.request("POST", collection(obj), obj)
        made.append(f"{collection(obj)}/{obj['metadata']['name']}")

    yield create
    for path in made:
        cluster.plane.request("DELETE", path)


def claiming(name):
    claims = [{"name": "gpu", "resourceClaimTemplateName": "two"}]
    spec = {"containers": [{"name": "main", "image": "task"}], "resourceClaims": claims}
    return edited(workload(name, 0), "spec.podSets.0.template.spec", spec)


def test_work_waits_for_its_template_and_devices_and_is_then_charged(
    cluster, create, start, tmp_path
):
    (config := tmp_path / "kueue.json").write_text(json.dumps(configuration()))
    cluster.create(*queue(3), claiming("first"))
    create(CLASS)
    start("--stages=admit", f"--kueue-config={config}")
    cluster.until_told("Workload", "first", "the ResourceClaimTemplate two does not exist")
    create(
        edited(template("two", count=2, selectors=model("a100")), "metadata.namespace", "default")
    )
    cluster.until_told("Workload", "first", "the cluster has 0 that match")
    create(edited(node("a")[1], "spec.pool.resourceSliceCount", 1))
    admission = cluster.until_holds("Workload", "first", "Admitted")["status"]["admission"]
    assert admission["podSetAssignments"][0]["resourceUsage"] == {"nvidia.com/gpu": "2"}
    cluster.create(claiming("second"))
    cluster.until_told("Workload", "second", "nvidia.com/gpu")
    assert cluster.admitted() == ["first"]
