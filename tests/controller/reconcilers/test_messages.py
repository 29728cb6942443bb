"""What the owner of a waiting Workload is told."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from apportion._controller.reconcilers import pending_status
from apportion._kube.resources import Key
from apportion._kube.tasks import until
from apportion._manifests.values import format_time, latest_time
from harness.stand_in_server import StandInServer, new_leader
from tests.controller.cluster import condition, holds
from tests.controller.objects import PREEMPTING, job, queue, workload

HOUR = 3600


def limited(obj, hours):
    obj["spec"]["maximumExecutionTimeSeconds"] = hours * HOUR
    return obj


def in_namespace(name, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": name}}


class Cluster:
    def __init__(self):
        self.writes = []
        self.server = StandInServer(self.writes.append)

    def add(self, *objects):
        for obj in objects:
            is_namespaced = obj["kind"] in ("LocalQueue", "Workload", "Job")
            self.server.add(
                in_namespace(obj["metadata"].get("namespace", "default" * is_namespaced), obj)
            )

    async def once(self, name, check, namespace="default"):
        def find():
            return self.server.objects["Workload"][Key(namespace, name)]

        await until(lambda: check(find()), 60)
        assert check(find()), find()
        return find()

    async def message(self, name, words="", namespace="default"):
        def said(obj):
            found = condition(obj, "QuotaReserved")
            return found.get("status") == "False" and words in found["message"] and found["message"]

        return said(await self.once(name, said, namespace))


@asynccontextmanager
async def running(*objects):
    cluster = Cluster()
    cluster.add(*objects)
    task = asyncio.create_task(new_leader(cluster.server).run())
    try:
        yield cluster
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def test_it_says_what_is_short_how_many_are_ahead_and_when_it_should_start():
    works = [limited(workload(name, 2, at=at), at + 1) for at, name in enumerate("abc")]
    endless = [workload("endless", 2, at=3), workload("last", 2, at=4)]
    async with running(*queue(2), *works, *endless, workload("huge", 3, at=5)) as cluster:
        admitted = await cluster.once("a", lambda obj: holds(obj, "Admitted"))
        began = latest_time([condition(admitted, "Admitted")["lastTransitionTime"]])
        for name, place, hours in (
            ("b", "first", 1),
            ("c", "behind 1 Workload", 3),
            ("endless", "behind 2 Workloads", 6),
        ):
            message = await cluster.message(name)
            assert "it needs 2 nvidia.com/gpu, and ClusterQueue team has 0 unused" in message
            start = format_time(began + hours * HOUR)
            assert f"it is {place} in ClusterQueue team, and should get quota by {start}" in message
        assert (await cluster.message("last")).endswith("behind 3 Workloads in ClusterQueue team")
        assert "As of" not in await cluster.message("huge")


async def test_it_names_no_work_of_another_namespace():
    strict = queue(2, queueingStrategy="StrictFIFO", **PREEMPTING)
    secret = in_namespace("rivals", workload("secret", 2, priority=9, at=1))
    async with running(*strict, in_namespace("rivals", strict[-1]), workload("low")) as cluster:
        await cluster.once("low", lambda obj: holds(obj, "Admitted"))
        cluster.add(secret, workload("behind", at=2))
        evicted = await cluster.once("low", lambda obj: holds(obj, "Evicted"))
        uid = cluster.server.objects["Workload"][Key("rivals", "secret")]["metadata"]["uid"]
        assert f"another namespace (UID: {uid})" in condition(evicted, "Evicted")["message"]
        behind = await cluster.message("behind")
        assert "behind a Workload of another namespace" in behind
        assert "(waiting for preempted work to stop)" in behind
        theirs = await cluster.message("secret", namespace="rivals")
        assert theirs.endswith("has stopped: a Workload of another namespace")
        assert "secret" not in str([evicted, behind])


async def test_a_jobs_place_is_written_again_only_when_it_comes_first():
    ahead = [workload(f"w{n}", at=n) for n in range(4)]
    async with running(*queue(1), *ahead, job("mine", at=9)) as cluster:
        await until(lambda: len(cluster.server.objects["Workload"]) == 5, 60)
        (name,) = (key.name for key in cluster.server.objects["Workload"] if "mine" in key.name)
        await cluster.message(name, "behind 3 Workloads")
        for number in range(3):
            await cluster.once(f"w{number}", lambda obj: holds(obj, "Admitted"))
            cluster.server.remove("Workload", Key("default", f"w{number}"))
        await cluster.message(name, "it is first")
        await asyncio.sleep(0)  # the server tells of a write in its next turn
        assert len([w for w in cluster.writes if w["metadata"]["name"] == name]) == 1 + 2


async def test_a_short_wait_behind_others_costs_a_workload_with_no_job_no_write(monkeypatch):
    monkeypatch.setattr(pending_status, "_SHORT_WAIT_SECONDS", HOUR)
    works = [workload(f"w{n}", 2, at=n) for n in range(3)]
    async with running(*queue(2), *works) as cluster:
        await cluster.message("w1", "it is first")
        cluster.add(workload("huge", 3))  # its message comes after any that was due before
        await cluster.message("huge")
        for name in ("w1", "w0"):
            cluster.server.remove("Workload", Key("default", name))
        await cluster.once("w2", lambda obj: holds(obj, "Admitted"))
        await asyncio.sleep(0)
        assert len([w for w in cluster.writes if w["metadata"]["name"] == "w2"]) == 1


@pytest.mark.server
def test_a_jobs_deadline_gives_the_start_of_the_next(cluster, start):
    first = job("first")
    first["spec"]["activeDeadlineSeconds"] = HOUR
    cluster.create(*queue(1), first)
    start("--stages=admit")
    cluster.until_holds("Workload", cluster.workload_of("first"), "Admitted")
    cluster.create(job("next"))
    told = cluster.until_told("Workload", cluster.workload_of("next"), "should get quota by")
    when = condition(told, "QuotaReserved")["message"].partition("quota by ")[2].split()[0]
    assert latest_time([when]) == pytest.approx(time.time() + HOUR, abs=300)
