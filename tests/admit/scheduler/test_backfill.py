"""Smaller work passing a blocked head."""

from random import Random

import pytest

from apportion._admit import reasons
from apportion._admit.scheduler.forecast import Forecast
from apportion._model.pauses import run_to_end
from tests.admit.builders import Cluster, job, pods, queue, running


def blocked(*behind, limit=100):
    """Of 8 GPUs, 4 are free, and the head needs 6."""
    work = running(job("old", "a", 4, max_run_time=limit)), job("head", "a", 6, created=0)
    return Cluster(queue("a", 8, backfill=True), *work, *behind)


def test_work_that_ends_by_the_reserved_start_passes():
    cluster = blocked(job("long", "a", 4, max_run_time=101), job("short", "a", 4, max_run_time=100))
    assert cluster.settle(tick=0) == ["short"]


def test_work_that_the_head_has_room_beside_passes_whatever_its_run_time():
    cluster = blocked(job("one", "a", 2), job("two", "a", 2))
    assert cluster.settle(tick=0) == ["one"]
    assert cluster.why("two") == reasons.WouldDelayHead("a", "head")


def test_nothing_passes_on_the_same_quota_while_the_start_is_unknown():
    assert blocked(job("short", "a", 1, max_run_time=1), limit=None).settle() == []


def test_a_head_that_can_never_start_reserves_nothing():
    cluster = Cluster(queue("a", 8, backfill=True), job("vast", "a", 9), job("one", "a", 8))
    assert cluster.settle() == ["one"]


def reserved_start(cluster):
    cache = cluster.admitter._refreshed()
    return run_to_end(Forecast(cache).reservation(cache.hierarchy.queues["a"])).start


@pytest.mark.parametrize("atomic", [False, True], ids=["staged", "atomic"])
def test_backfill_never_delays_the_reserved_start(atomic):
    passed = 0
    for seed in range(60):
        rng = Random(seed)
        nodes = {f"n{n}": ("plain", 4) for n in range(4)} if atomic else None
        cluster = Cluster(queue("a", 14, backfill=True), nodes=nodes)
        arrivals = {f"w{n:02}": n * rng.choice([1, 3]) for n in range(25)}
        ends, promised = {}, {}
        while arrivals or cluster.workloads:
            cluster.now = now = min([*arrivals.values(), *ends.values()])
            for key in [key for key in ends if ends[key] == now]:
                cluster.finish(key)
                del ends[key]
            for key in [key for key in arrivals if arrivals[key] == now]:
                size = pods(rng.randint(1, 4), rng.randint(1, 3))
                cluster.add(job(key, "a", size, max_run_time=rng.randint(1, 30)))
                del arrivals[key]
            for key in cluster.settle(tick=0):
                assert now <= promised.pop(key, now), seed
                passed += bool(promised)
                limit = cluster.workloads[key].max_run_time
                ends[key] = now + rng.choice([limit, rng.randint(1, limit)])
            waiting = [key for key in cluster.workloads if key not in ends]
            if waiting:
                start = reserved_start(cluster)
                promised[waiting[0]] = min(start, promised.get(waiting[0], start))
    assert passed > 100


def limited(name, gpus, used, **fields):
    return job(
        name, "a", gpus, max_run_time=500, max_execution_time=500, past_run_time=used, **fields
    )


def test_execution_time_that_earlier_admissions_used_is_not_expected_again():
    work = running(limited("old", 4, 400)), job("head", "a", 6, created=0)
    behind = limited("long", 4, 399), limited("short", 4, 400)
    cluster = Cluster(queue("a", 8, backfill=True), *work, *behind)
    assert cluster.settle(tick=0) == ["short"]
    assert reserved_start(cluster) == 100


def test_an_admission_uses_up_execution_time():
    cluster = Cluster(queue("a", 8, strict=True), running(limited("old", 8, 100)))
    cluster.add(job("next", "a", 8, priority=-1))
    cluster.admitter.evict(limited("old", 8, 100), "NodeFailures", "", now=300)
    cluster.release("old")
    assert cluster.settle(tick=0) == ["old"]
    started = cluster.admitter.admission("old").reserved_at
    assert reserved_start(cluster) == started + 100
