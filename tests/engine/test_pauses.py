"""`Engine.steps` does a bounded amount of work between two steps, however much is pending."""

import sys

import pytest

from apportion._api.inputs import Edits, read_fleet
from apportion._engine import Engine, Options, load
from tests.builders import cluster, flavor, job, node, policy, priority_class, queue, running

EVICTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}
MOST_CALLS = 10_000  # a few milliseconds of Python


def full_nodes(count, gpus):
    objects = [flavor(), priority_class(1), *(node(f"n{n}", gpus) for n in range(count))]
    for n in range(count * gpus):
        objects += running(f"r{n}", 1, queue="q", on=f"n{n % count}")
    return objects


def preemptors_that_fit_nowhere(count=60):
    jobs = [job(f"j{n}", 5 + n, queue="q", priority=1, at=n) for n in range(count)]
    return [*full_nodes(10, 4), *queue("q", 10**6, **EVICTS), *jobs]


def a_head_in_each_of_many_queues():
    objects = [flavor(), node("n", 4)]
    for n in range(200):
        objects += [*queue(f"q{n}", 8), job(f"j{n}", 5, queue=f"q{n}")]
    return objects


def a_long_backfill_pass():
    cluster_queue, local_queue = queue("q", 10**6)
    cluster_queue["metadata"]["annotations"] = {"apportion.dev/backfill": "true"}
    jobs = [job(f"j{n}", 5 + n, queue="q", at=n) for n in range(300)]
    return [flavor(), node("n", 4), cluster_queue, local_queue, *jobs]


def admitted_work_without_pods():
    workloads = [running(f"r{n}", 1, queue="q", on="")[0] for n in range(200)]
    return [flavor(), *queue("q", 200), node("m", 100), node("n", 100), *workloads]


def engine_with(objects, **options):
    engine = Engine(Options(**options))
    load(engine, read_fleet(objects, (), Edits()).events)
    return engine


def calls_between(steps):
    """The number of function calls before each step, and after the last."""
    counts = [0]

    def count(frame, event, argument):
        counts[-1] += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        for _ in steps:
            counts.append(0)
    finally:
        sys.setprofile(None)
    return counts


def assert_pauses(engine):
    engine.hub.admitter.cluster_queues()  # building the cohort trees is not deciding
    counts = calls_between(engine.steps(0))
    assert sum(counts) > 2 * MOST_CALLS
    assert max(counts) < MOST_CALLS


@pytest.mark.parametrize(
    "objects",
    [
        preemptors_that_fit_nowhere,
        a_head_in_each_of_many_queues,
        a_long_backfill_pass,
        admitted_work_without_pods,
    ],
)
def test_atomic_admission_pauses(objects):
    assert_pauses(engine_with(objects(), atomic=True))


def test_staged_admission_and_packing_pause():
    assert_pauses(engine_with(a_head_in_each_of_many_queues()))


def test_one_search_for_victims_in_member_clusters_pauses():
    objects = [flavor(), priority_class(1), policy(), *queue("q", 10**6, **EVICTS)]
    objects += [*cluster("east", node("n", 60)), *(job(f"j{n}", queue="q") for n in range(60))]
    engine = engine_with(objects, atomic=True)
    engine.settle(0)
    urgent = job("urgent", 50, queue="q", priority=1)
    engine.apply(
        next(
            event
            for event in read_fleet([*objects, urgent], (), Edits()).events
            if getattr(event.value, "key", "") == "default/job/urgent"
        )
    )
    assert_pauses(engine)
    assert engine.work("default/job/urgent").is_running


def test_preemptors_that_fit_nowhere_share_one_search():
    def calls(count):
        return sum(
            calls_between(engine_with(preemptors_that_fit_nowhere(count), atomic=True).steps(0))
        )

    assert calls(21) - calls(1) < 20 * calls(1) / 5


def test_a_caller_that_starts_again_after_every_step_gets_the_same_decisions():
    objects = [*full_nodes(3, 2), node("spare", 1), *queue("q", 99, **EVICTS)]
    for n in range(6):
        # There is room for the pods, but only one on a node gets the port.
        wide = job(f"wide{n}", pods=5, queue="q", priority=1, at=n)
        wide["spec"]["template"]["spec"]["containers"][0]["ports"] = [
            {"containerPort": 80, "hostPort": 80 + n}
        ]
        objects.append(wide)
    objects.append(job("last", 2, queue="q", priority=1, at=9))
    engine, restarts = engine_with(objects, atomic=True), 0
    while any(step is not None for step in engine.steps(0)):
        restarts += 1
        assert restarts < 100
    assert restarts > 6
    assert engine.settle(0) == engine_with(objects, atomic=True).settle(0)
    assert engine.work("default/job/last").is_running
