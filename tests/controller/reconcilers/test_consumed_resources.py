"""Admission fair sharing keeps each LocalQueue's past usage in its status."""

from tests.builders import GPU, KUEUE, manifest
from tests.controller.objects import kueue_config, queue, workload

SHARING = "admissionFairSharing: {usageHalfLifeTime: 1m, usageSamplingInterval: 1s}"
BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}


def consumed(local_queue):
    sharing = local_queue.get("status", {}).get("fairSharing", {})
    return sharing.get("admissionFairSharingStatus", {}).get("consumedResources", {}).get(GPU, "0")


def test_the_queue_that_has_used_less_goes_first_under_the_next_leader_too(cluster, start):
    other = manifest(KUEUE, "LocalQueue", "other", spec={"clusterQueue": "team"})
    cluster.create(kueue_config(SHARING), *queue(4, **BY_USAGE), other, workload("first", 4))
    leader = start("--stages=admit")
    sampled = consumed(cluster.until("LocalQueue", "team", lambda obj: consumed(obj) != "0"))
    cluster.until("LocalQueue", "team", lambda obj: consumed(obj) != sampled)
    leader.stop()
    cluster.create(workload("older", 4), workload("younger", 4, queue="other"))
    cluster.delete("Workload", "first")
    start("--stages=admit")
    assert cluster.until_admitted(1) == ["younger"]
