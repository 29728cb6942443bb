"""Which of Kueue's configurations the controller obeys."""

import pytest

from tests.builders import GPU
from tests.controller.objects import job, kueue_config, queue, workload

pytestmark = pytest.mark.server

NAME = "kueue-manager-config"
NO_QUOTA = kueue_config(f"resources: {{excludeResourcePrefixes: [{GPU}]}}")
BROKEN = kueue_config("resources: [")


def test_a_config_map_counts_only_in_kueues_namespace(cluster, start):
    cluster.create_as("a team's ConfigMap", NO_QUOTA)
    cluster.create(*queue(1), workload("large", 2))
    controller = start("--stages=admit")
    cluster.until_told("Workload", "large", "never")
    assert controller.stop() == 0
    start("--stages=admit", "--kueue-namespace=default")
    cluster.until_holds("Workload", "large", "Admitted")


def test_a_job_is_queued_once_its_namespace_is_selected(cluster, start):
    selective = kueue_config("managedJobsNamespaceSelector: {matchLabels: {queued: 'yes'}}")
    cluster.create(*queue(4), selective, job("train"), workload("other", 1))
    start("--stages=admit")
    cluster.until_holds("Workload", "other", "Admitted")
    assert len(cluster.all("Workload")) == 1
    path = "/api/v1/namespaces/default"
    try:
        cluster.plane.request("PATCH", path, {"metadata": {"labels": {"queued": "yes"}}})
        cluster.until_admitted(2)
    finally:
        cluster.plane.request("PATCH", path, {"metadata": {"labels": {"queued": None}}})


def test_a_job_is_queued_once_its_admission_gate_is_lifted(cluster, start):
    gated, name = job("train"), "kueue.x-k8s.io/admission-gated-by"
    gated["metadata"]["annotations"] = {name: "example.com/review"}
    cluster.create(*queue(4), gated)
    start("--stages=admit")
    cluster.create(workload("other", 1))
    cluster.until_holds("Workload", "other", "Admitted")
    made = cluster.workload_of("train")
    assert cluster.admitted() == ["other"]
    cluster.patch("Job", "train", metadata={"annotations": {name: None}})
    cluster.until_holds("Workload", made, "Admitted")


def test_the_last_good_config_map_is_kept_by_a_standby_too(cluster, start):
    cluster.create(*queue(1), BROKEN, workload("first", 2))
    leader = start("--stages=admit")
    leader.until_logged("contending")
    assert "cannot be read" in leader.get("/readyz")[1]
    cluster.patch("ConfigMap", NAME, **NO_QUOTA)
    cluster.until_holds("Workload", "first", "Admitted")
    standby = start("--stages=admit")
    standby.until_ready()

    cluster.patch("ConfigMap", NAME, **BROKEN)
    leader.until_logged("keeping the last good")
    cluster.create(workload("second", 2))
    cluster.until_holds("Workload", "second", "Admitted")

    cluster.delete("ConfigMap", NAME)
    leader.until_logged("was deleted; keeping the last good")
    cluster.create(workload("third", 2))
    cluster.until_holds("Workload", "third", "Admitted")

    assert leader.stop() == 0
    cluster.create(workload("fourth", 2))
    cluster.until_holds("Workload", "fourth", "Admitted")
