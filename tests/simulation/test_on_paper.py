"""Queues small enough to work out by hand."""

import pytest

from tests import builders
from tests.builders import node, priority_class
from tests.simulation.fleets import PREEMPTS, job, lasting, quota, spans, table, use

HOUR = 3600
# Four GPUs. `big` cannot start until `first` ends; `short` fits beside `first`, and so does `long`.
LINE = [("first", 0, 100, 2), ("big", 10, 50, 4), ("long", 20, 200, 1), ("short", 30, 40, 1)]


def test_strict_order_holds_everything_behind_the_head(simulate):
    jobs = [job(name, gpus, at, seconds) for name, at, seconds, gpus in LINE]
    run = simulate(quota(4, queueingStrategy="StrictFIFO") + jobs)
    assert spans(run) == {
        "first": (0, 100),
        "big": (100, 150),
        "long": (150, 350),
        "short": (150, 190),
    }
    # The waits are 0, 90, 120 and 130.
    wait = {"count": 4, "mean": 85, "p50": 105, "p99": 129.7, "max": 130, "neverStarted": 0}
    wait |= {"p90": 127, "p95": 128.5}
    assert run["summary"]["wait"] == wait
    assert run["waitsByQueue"] == {"main": wait}
    assert (run["summary"]["finished"], run["summary"]["seconds"]) == (4, 350)
    assert run["course"]["mostWaiting"] == 3
    # 640 GPU-seconds of 1,400; and from 10 to 150, while work waits, 380 of 560.
    assert (use(run, "quota")["mean"], use(run, "quota")["whileWaiting"]) == (0.4571, 0.6786)


def test_best_effort_lets_small_work_delay_the_head(simulate):
    assert spans(simulate(quota(4), table(*LINE))) == {
        "first": (0, 100),
        "big": (220, 270),
        "long": (20, 220),
        "short": (30, 70),
    }


def test_backfill_passes_only_what_ends_in_time(simulate):
    run = simulate(quota(4), table(*LINE), queueing="backfill", estimates=1)
    assert spans(run) == {
        "first": (0, 100),
        "big": (100, 150),
        "long": (150, 350),
        "short": (30, 70),
    }
    assert run["warnings"] == []


def test_backfill_without_declared_times_is_warned_of(simulate):
    (warning,) = simulate(quota(4), table(*LINE), queueing="backfill")["warnings"]
    assert "--estimates" in warning


@pytest.mark.parametrize(
    ("options", "end", "lost"), [({}, 7.5, 10), ({"checkpoint": "1h"}, 5.5, 2)]
)
def test_a_preempted_job_queues_again_and_repeats_what_it_had_not_saved(
    simulate, options, end, lost
):
    jobs = [job("low", 4, 0, 4 * HOUR), job("high", 4, 2.5 * HOUR, HOUR, priority=9)]
    run = simulate([*quota(4, **PREEMPTS), priority_class(9), *jobs], **options)
    assert spans(run) == {"low": (0, end * HOUR), "high": (2.5 * HOUR, 3.5 * HOUR)}
    assert (run["summary"]["preemptions"], run["summary"]["lostGpuHours"]) == (1, lost)
    assert {rank: each["mean"] for rank, each in run["waitsByPriority"].items()} == {
        "9": 0,
        "0": HOUR,
    }


def test_staged_admission_holds_quota_for_work_that_fits_no_node(simulate):
    fleet = [*quota(8), node("a"), node("b")]
    jobs = table(("giant", 0, HOUR, 6), ("one", 0, HOUR, 2), ("two", 1, HOUR, 2))
    staged, atomic = simulate(fleet, jobs), simulate(fleet, jobs, atomic=True)
    # The giant times out after half an hour, and again half an hour after `one` has ended.
    assert spans(staged)["two"] == (HOUR / 2, 1.5 * HOUR)
    assert spans(atomic)["two"] == (1, HOUR + 1)
    assert [run["idleQuota"][0]["hours"] for run in (staged, atomic)] == [6, 0]
    for run in (staged, atomic):
        assert (run["summary"]["starved"], run["summary"]["wait"]["neverStarted"]) == (1, 1)
        assert "nvidia.com/gpu" in run["work"]["giant"]["message"]


def test_the_rest_of_a_shared_gpu_is_a_fragment_if_no_job_fits_it(simulate):
    run = simulate([node("a", 2)], table(*((name, 0, 10, 0.6) for name in "abc")))
    assert sorted(spans(run).values()) == [(0, 10), (0, 10), (10, 20)]
    # For ten seconds both devices have 0.4 left, and for ten more one has.
    assert (use(run, "nodes")["mean"], run["fragmentation"]["mean"]) == (0.45, 0.3)


def test_work_is_stopped_at_its_maximum_run_time(simulate):
    rows = [("over", 0, 100, 4, 30), ("under", 1, 10, 4, 30), ("unknown", 2, "", 4, 5)]
    run = simulate(quota(4), table(*rows, header="name,arrival,run_time,gpu,max_run_time"))
    assert spans(run) == {"over": (0, 30), "under": (30, 40), "unknown": (40, 45)}
    assert (run["summary"]["finished"], run["summary"]["timedOut"]) == (2, 1)


def test_a_maximum_run_time_counts_from_admission_but_an_estimate_stops_nothing(simulate):
    fleet, header = [*quota(8), node("a")], "name,arrival,run_time,gpu,max_run_time"
    rows = [("first", 0, 100, 4, ""), ("never", 1, 10, 2, 20), ("cut", 2, 50, 2, 120)]
    run = simulate(fleet, table(*rows, header=header))
    assert spans(run) == {"first": (0, 100), "never": (None, 21), "cut": (100, 122)}
    assert (run["summary"]["timedOut"], run["work"]["never"]["waited"]) == (2, 20)
    estimated = simulate(fleet, table(*(row[:4] for row in rows)), estimates=1)
    assert spans(estimated) == {"first": (0, 100), "never": (100, 110), "cut": (100, 150)}


def test_work_with_no_run_time_never_ends_unless_it_is_given_one(simulate):
    fleet = [*quota(4), builders.job("a", 4, queue="main"), job("b", 4, 1, 5)]
    run = simulate(fleet)
    assert [run["work"][name]["state"] for name in "ab"] == ["running", "waiting"]
    assert "default/job/a: no run time" in run["warnings"][0]
    assert spans(simulate(fleet, run_time="1m")) == {"a": (0, 60), "b": (60, 65)}


def test_until_stops_the_clock_and_patience_says_who_starved(simulate):
    jobs = table(("a", 0, 100, 4), ("b", 0, 100, 4), ("c", 140, 100, 4), ("d", 999, 1, 1))
    run = simulate(quota(4), jobs, until=150, patience=99)
    states = {name: (w["state"], w["waited"], w.get("starved")) for name, w in run["work"].items()}
    assert states == {
        "a": ("finished", 0, None),
        "b": ("running", 100, True),
        "c": ("waiting", 10, None),
    }


def test_what_a_dump_shows_as_running_frees_its_quota_and_node_when_it_ends(simulate):
    workload, pod = builders.running("old", 4, queue="main", on="a")
    run = simulate([*quota(4), node("a"), lasting(100, workload), pod, job("new", 4, 30, 10)])
    assert spans(run) == {"old": (0, 70), "new": (70, 80)}
    assert run["summary"]["wait"]["count"] == 1


def test_admission_checks_pass_at_once(simulate):
    check = builders.manifest(builders.KUEUE, "AdmissionCheck", "approve")
    checked = quota(4, admissionChecksStrategy={"admissionChecks": [{"name": "approve"}]})
    run = simulate([*checked, check, job("a", 1, 0, 5)])
    assert spans(run) == {"a": (0, 5)}
    assert "admission checks are not simulated" in run["warnings"][0]


def test_isolated_work_meets_no_other(simulate):
    run = simulate(quota(4), table(*LINE, ("giant", 5, 1, 5)), isolated=True)
    alone = {name: (at, at + seconds) for name, at, seconds, _ in LINE}
    assert spans(run) == alone | {"giant": (None, None)}


def test_stages_that_are_left_out_limit_nothing(simulate):
    fleet, jobs = [*quota(4), node("a", 2)], table(*((name, 0, 10, 2) for name in "abc"))
    assert simulate(fleet, jobs)["summary"]["seconds"] == 30
    assert simulate(fleet, jobs, stages="admit")["summary"]["seconds"] == 20


def test_work_that_takes_no_time_still_finishes(simulate):
    run = simulate(quota(1), table(*((name, 0, 0, 1) for name in "abc")))
    assert (run["summary"]["finished"], run["summary"]["seconds"]) == (3, 0)


def test_a_job_of_higher_priority_preempts_the_pod_that_started_last(simulate):
    nodes = [builders.node(name, 2) for name in "mn"]
    old, young = job("a", 2, 0, 100, queue=None), job("b", 2, 10, 100, queue=None)
    urgent = job("urgent", 2, 20, 30, queue=None, priority=5)
    objects = [*nodes, builders.priority_class(5), young, old, urgent]
    run = simulate(objects)
    assert spans(run) == {"a": (0, 100), "b": (10, 150), "urgent": (20, 50)}
    assert run["summary"]["preemptions"] == 1
    assert spans(simulate(objects, strategy="apportion"))["urgent"] == (100, 130)


def test_a_job_with_some_of_its_pods_holds_their_nodes_and_starts_with_the_last(simulate):
    first, wide = job("first", 2, 0, 100, queue=None), job("wide", 2, 10, 50, pods=2, queue=None)
    objects = [builders.node("n", 4), first, wide, job("small", 1, 20, 10, queue=None)]
    assert spans(simulate(objects)) == {"first": (0, 100), "wide": (100, 150), "small": (150, 160)}
    assert spans(simulate(objects, strategy="apportion"))["small"] == (20, 30)
