"""Queued Jobs, with the real Job controller making their Pods."""

import pytest

from tests import builders
from tests.builders import GPU, node
from tests.controller.cluster import condition
from tests.controller.objects import job
from tests.kube.testbed import wait_until

pytestmark = pytest.mark.server

SPOT = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}


def spot_queue(gpus, **spec):
    flavor = builders.flavor(nodeLabels={"pool": "spot"}, tolerations=[SPOT])
    return [flavor, *builders.queue("team", gpus, **spec)]


def spot_node(name, gpus):
    return node(name, gpus, labels={"pool": "spot"}, taints=["spot"])


def test_a_job_goes_from_suspended_to_bound_to_finished(cluster, start):
    cluster.create(*spot_queue(4), node("other", 8), spot_node("a", 2), spot_node("b", 2))
    controller = start().deciding()
    cluster.create(job("first", 2, pods=2))
    assert sorted(cluster.until_bound(2).values()) == ["a", "b"]
    first, template = cluster.workload_of("first"), cluster.get("Job", "first")["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"pool": "spot"}
    assert template["spec"]["tolerations"] == [SPOT]
    assert all(pod["spec"]["volumes"] for pod in cluster.pods_of("first"))  # the account's token
    fields = cluster.get("Workload", first)["metadata"]["managedFields"]
    owners = [each for each in fields if "f:admission" in each["fieldsV1"].get("f:status", {})]
    assert [(each["manager"], each["operation"]) for each in owners] == [
        ("kueue-admission", "Apply")
    ]

    cluster.create(job("second", 1))
    cluster.until_told("Workload", cluster.workload_of("second"), f"not enough {GPU} quota is free")
    for kind in ("ClusterQueue", "LocalQueue"):
        status = cluster.until(kind, "team", lambda q: q["status"]["pendingWorkloads"] == 1)[
            "status"
        ]
        assert status["admittedWorkloads"] == 1
        assert status["flavorsUsage"][0]["resources"][0]["total"] == "4"
    assert cluster.get("Job", "second")["spec"]["suspend"]

    cluster.run_to_end("first")
    ended = cluster.until("Workload", first, lambda w: "finalizers" not in w["metadata"])
    assert condition(ended, "Finished")["reason"] == "Succeeded"
    cluster.until_bound(1, "job-name=second")
    wait_until(lambda: len(cluster.events("Started")) == 2, "the Events")
    assert controller.get("/healthz") == controller.get("/readyz") == (200, "ok\n")
    assert controller.metric("apportion_decisions_total", decision="bound") == 3
    assert controller.stop() == 0
