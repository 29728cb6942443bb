"""Elastic jobs, which change size while they run."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

from apportion._kube.resources import Key
from apportion._kube.tasks import until
from harness.control_plane import wait_until
from tests import builders
from tests.controller.cluster import condition, holds, name_of
from tests.controller.objects import PREEMPTING, job, queue, urgent, workload
from tests.controller.reconcilers.test_messages import in_namespace, running
from tests.controller.webhook.api import owned

K = "kueue.x-k8s.io/"


def elastic(pods):
    made = job("train", pods=pods)
    made["metadata"]["annotations"] = {f"{K}elastic-job": "true"}
    made["spec"]["completions"] = 100
    return made


def scale(cluster, pods):
    cluster.patch("Job", "train", spec={"parallelism": pods})


def until_slices(cluster, *wanted):
    """Each unfinished slice, once they have these sizes and are admitted or not."""
    found = {}

    def are_as_wanted():
        found.clear()
        for each in cluster.all("Workload"):
            if name_of(each).startswith("job-train") and not holds(each, "Finished"):
                found[each["spec"]["podSets"][0]["count"], holds(each, "Admitted")] = each
        return found.keys() == {*wanted}

    wait_until(are_as_wanted, f"the slices {wanted}", seconds=60)
    return [found[each] for each in wanted]


def test_a_job_grows_and_shrinks_without_stopping(cluster, start):
    cluster.create(builders.node("n", 8), *queue(4), workload("other", 1), elastic(2))
    start("--stages=admit,pack")
    before = cluster.until_bound(2)
    scale(cluster, 4)
    first, second = until_slices(cluster, (2, True), (4, False))
    assert second["metadata"]["annotations"] == {
        f"{K}elastic-job": "true",
        f"{K}workload-slice-name": name_of(first),
        f"{K}workload-slice-replacement-for": f"default/{name_of(first)}",
    }
    cluster.until_told("Workload", name_of(second), "quota")
    wait_until(lambda: len(cluster.pods_of("train")) == 4, "four Pods", seconds=60)
    assert sum("schedulingGates" in pod["spec"] for pod in cluster.pods_of("train")) == 2

    cluster.delete("Workload", "other")
    assert before.items() <= cluster.until_bound(4).items()
    finished = condition(cluster.get("Workload", name_of(first)), "Finished")
    assert finished["reason"] == "WorkloadSliceReplaced"

    cluster.create(workload("next", 3))
    scale(cluster, 1)
    assert [*map(name_of, until_slices(cluster, (1, True)))] == [name_of(second)]
    cluster.until_holds("Workload", "next", "Admitted")
    assert not cluster.events("Stopped")


def test_a_job_that_is_preempted_while_it_waits_to_grow_starts_again_at_its_full_size(
    cluster, start
):
    cluster.create(builders.node("n", 8), *queue(3, **PREEMPTING), urgent())
    cluster.create(workload("other", 1, priority=100), elastic(2))
    start("--stages=admit,pack")
    cluster.until_bound(2)
    scale(cluster, 3)
    until_slices(cluster, (2, True), (3, False))
    cluster.create(workload("big", 2, priority=100))
    wait_until(lambda: cluster.reap() or "big" in cluster.admitted(), "a preemption", seconds=60)
    until_slices(cluster, (3, False))
    assert cluster.get("Job", "train")["spec"]["suspend"]
    for name in ("big", "other"):
        cluster.delete("Workload", name)
    until_slices(cluster, (3, True))
    cluster.until_bound(3)


@asynccontextmanager
async def nearly_done(completions):
    """An elastic Job of four Pods that has had one left to run, in memory."""
    made = elastic(4)
    made["spec"]["completions"] = completions
    async with running(*queue(4), made) as cluster:
        server, key = cluster.server, Key("default", "train")
        await until(lambda: not server.objects["Job"][key]["spec"]["suspend"], 60)
        (name,) = (each.name for each in server.objects["Workload"])
        server.change("Job", key, {"status": {"succeeded": completions - 1, "active": 1}})
        await cluster.once(name, lambda obj: obj["status"].get("reclaimablePods"))
        yield cluster, name, partial(server.change, "Job", key)


async def test_the_quota_of_finished_pods_lets_no_pod_of_a_scale_up_run():
    async with nearly_done(4) as (cluster, _, change):
        cluster.add(workload("other", 3))
        await cluster.once("other", lambda obj: holds(obj, "Admitted"))
        grown = change({"spec": {"parallelism": 8, "completions": 8}})
        template, pods = grown["spec"]["template"], cluster.server.objects["Pod"]
        for number in range(5):
            metadata = template["metadata"] | {"name": f"p{number}"}
            pod = builders.manifest("v1", "Pod", "", metadata=metadata, spec=template["spec"])
            pod["status"] = {"phase": "Pending"}
            cluster.add(in_namespace("default", owned(pod, grown)))

        def ungated():
            return [key.name for key, pod in pods.items() if not pod["spec"]["schedulingGates"]]

        await until(ungated, 60)  # all that have room are ungated at once
        await asyncio.sleep(0)
        assert ungated() == ["p0"]


async def test_a_scale_down_keeps_the_quota_of_the_pod_that_runs():
    async with nearly_done(10) as (cluster, name, change):
        change({"spec": {"parallelism": 2}})
        shrunk = await cluster.once(name, lambda obj: obj["spec"]["podSets"][0]["count"] == 2)
        assert shrunk["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]
