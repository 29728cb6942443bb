"""Elastic jobs, which change size while they run."""

from harness.control_plane import wait_until
from tests import builders
from tests.controller.cluster import condition, holds, name_of
from tests.controller.objects import PREEMPTING, job, queue, urgent, workload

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
