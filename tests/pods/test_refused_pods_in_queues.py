"""Kueue queues a Deployment through its Pods, so one that is never created reserves nothing."""

import apportion
from tests.builders import deployment, flavor, job, manifest, node, queue


def plan(hard):
    quota = manifest("v1", "ResourceQuota", "team", spec={"hard": hard})
    elsewhere = job("train", 2, queue="q")
    elsewhere["metadata"] |= {"namespace": "lab", "creationTimestamp": None}
    cluster_queue, local = queue("q", 4)
    in_lab = local | {"metadata": {"name": "q", "namespace": "lab"}}
    web = deployment("web", 3, queue="q")
    web["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z"
    fleet = [node("n1", 8), flavor(), cluster_queue, local, in_lab, quota, web, elsewhere]
    return apportion.plan(fleet).to_dict()


def test_pods_that_lack_a_request_leave_the_quota_to_others():
    workloads = plan({"requests.memory": "1Gi"})["workloads"]
    assert workloads.pop("lab/job/train")["state"] == "admitted"
    assert [each["reason"] for each in workloads.values()] == ["no-workload"] * 3


def test_work_behind_pods_that_exceed_a_resource_quota_is_not_said_to_wait():
    assert "lab/job/train" in plan({"pods": 1})["undecided"]
    assert not plan({"pods": 3})["undecided"]
