"""The clock and the measures, against plain ways to work them out."""

import gc
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from apportion._engine.work_state import WorkState
from apportion._files.collector import collector_paused
from apportion._simulation.timeline import Timeline
from tests.builders import cluster, node, policy
from tests.simulation.fleets import PREEMPTS, quota, spans, table, use

reusing_files = settings(max_examples=40, suppress_health_check=list(HealthCheck))
jobs = st.lists(
    st.tuples(st.integers(1, 9), st.integers(1, 30), st.integers(1, 4), st.integers(0, 2)),
    min_size=1,
    max_size=14,
)


def rows_of(drawn):
    at, rows = -drawn[0][0], []
    for number, (gap, *rest) in enumerate(drawn):
        at += gap
        rows.append((f"j{number}", at, *rest))
    return rows


def second_by_second(rows, gpus, *, strict):
    started = {}
    for now in range(1000):
        free = gpus - sum(g for name, _, _, g in rows if started.get(name, (0, 0))[1] > now)
        for name, at, seconds, wanted in rows:
            if at <= now and name not in started:
                if wanted <= free:
                    started[name], free = (now, now + seconds), free - wanted
                elif strict:
                    break
    return started


@reusing_files
@given(jobs, st.booleans())
def test_one_queue_runs_as_it_does_second_by_second(simulate, drawn, strict):
    rows = [row[:4] for row in rows_of(drawn)]
    run = simulate(quota(4), table(*rows), queueing="strict" if strict else "best-effort")
    assert spans(run) == second_by_second(rows, 4, strict=strict)


@reusing_files
@given(jobs, st.booleans(), st.sampled_from(["node/east/a", "cluster/west"]), st.integers(0, 60))
def test_all_work_ends_and_every_gpu_second_is_accounted_for(simulate, drawn, atomic, lost, when):
    rows = rows_of(drawn)
    fleet = [*cluster("east", node("a"), node("b", 2)), *cluster("west", node("a")), policy()]
    run = simulate(
        fleet + quota(9, **PREEMPTS),
        table(*rows, header="name,arrival,run_time,gpu,priority"),
        outage=f"{lost}@{when}..{when + 20}",
        **({"atomic": True} if atomic else {}),
    )
    assert run["summary"]["finished"] == len(rows)
    ran = 0
    for name, at, seconds, gpus, _ in rows:
        work = run["work"][name]
        wasted = work.get("lostGpuHours", 0) * 3600 / gpus
        assert work["ended"] - at == pytest.approx(work["waited"] + wasted + seconds, abs=0.01)
        ran += gpus * (wasted + seconds)
    end = run["summary"]["seconds"]
    capacity = 10 * end - 4 * (min(when + 20, end) - min(when, end))
    assert use(run, "nodes")["mean"] == pytest.approx(ran / capacity, abs=1e-3)
    reserved = ran + run["idleQuota"][0]["hours"] * 3600
    assert use(run, "quota")["mean"] == pytest.approx(reserved / (9 * end), abs=1e-3)


@given(st.lists(st.tuples(st.integers(0, 10**3) | st.integers(0, 10**9), st.integers(0, 9))))
def test_a_series_holds_the_exact_area_of_each_bucket(changes):
    timeline, name, pieces = Timeline(), ("metric", ""), []
    for length, value in changes:
        timeline.add(name, value - timeline.value(name))
        pieces.append((timeline.now, timeline.now + length, value))
        timeline.advance(timeline.now + length)
    series = timeline.finish()
    assert series.areas.get(name, []) == [
        sum(max(min(b, start + series.step) - max(a, start), 0) * value for a, b, value in pieces)
        for start in range(0, timeline.now, series.step)
    ]
    assert len(series.lengths()) <= 400


@pytest.mark.parametrize("seed", range(20))
def test_a_timeline_keeps_the_peak_of_each_bucket(seed):
    chance, name = random.Random(seed), ("waiting", "")
    timeline, pieces = Timeline(name), []
    for _ in range(60):
        value = chance.randrange(100)
        timeline.add(name, value - timeline.value(name))
        start = timeline.now
        timeline.advance(start + chance.choice([0, 1, 1000, chance.randrange(10**6)]))
        pieces += [(start, timeline.now, value)] * (timeline.now > start)
    series = timeline.finish()
    assert series.peaks == [
        max(value for a, b, value in pieces if a < start + series.step and b > start)
        for start in range(0, timeline.now, series.step)
    ]
    assert timeline.peak_at == max(pieces, key=lambda piece: piece[2])[0]


def test_charts_leave_out_a_long_end_in_which_nothing_arrives_or_waits(simulate):
    run = simulate(quota(2), table(("a", 0, "1w", 1), ("b", 0, 50, 1), ("c", 10, 50, 1)))
    assert (run["course"]["seconds"], run["summary"]["seconds"]) == (50, 604_800)


def test_a_straggler_does_not_decide_the_use_while_work_waits(simulate):
    rush = [(f"j{n}", 0, 1, 4) for n in range(200)]
    run = simulate(quota(4), table(*rush, ("long", 1, "1w", 1), ("straggler", 2, 1, 4)))
    assert run["work"]["straggler"]["started"] > 604_800
    assert use(run, "quota")["whileWaiting"] == 1


def test_the_seed_fixes_when_copies_arrive_and_load_brings_all_closer(simulate):
    chance = random.Random(0)
    trace = table(*((f"j{n}", n * 100, chance.randint(1, 500), 1) for n in range(20)))
    first, again, other = (simulate(quota(4), trace, copies=3, seed=n) for n in (1, 1, 2))
    assert first == again
    assert first["summary"]["finished"] == other["summary"]["finished"] == 60
    assert first["work"] != other["work"]
    faster = simulate(quota(4), trace, copies=3, seed=1, load=4)
    assert {name: each["arrived"] * 4 for name, each in faster["work"].items()} == {
        name: each["arrived"] for name, each in first["work"].items()
    }


def test_finished_work_leaves_nothing_for_the_garbage_collector(simulate):
    gc.collect()
    with collector_paused():
        before = sum(isinstance(each, WorkState) for each in gc.get_objects())
        simulate([node("a")], table(*((f"j{n}", n, 3, 2) for n in range(200))))
        assert sum(isinstance(each, WorkState) for each in gc.get_objects()) == before
