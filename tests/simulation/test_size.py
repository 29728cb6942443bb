"""`size`, against an exhaustive search that uses `simulate` alone."""

import json
import os
import signal
import subprocess
import sys
from itertools import product
from random import Random

import numpy as np
import pytest

import apportion
from apportion._api.workers import ForkedWorkers
from apportion._simulation.sizing.targets import parse_target
from tests.builders import GPU, flavor, node, queue
from tests.dra import builders as dra
from tests.simulation.fleets import table

GPUS, PRICES = {"big": 8, "small": 2}, {"big": 7, "small": 2}
BY_QUEUE = "name,arrival,run_time,gpu,queue"


def fleet(big=0, small=0, strict=False):
    nodes = [node(name, gpus) for name, gpus in GPUS.items()]
    for name, count in (("big", big), ("small", small)):
        nodes += [node(f"{name}-new-{n + 1}", GPUS[name]) for n in range(count)]
    order = "StrictFIFO" if strict else "BestEffortFIFO"
    return [*nodes, flavor(), *queue("main", 10 + 8 * big + 2 * small, queueingStrategy=order)]


def waits(objects, trace, **options):
    rows = apportion.simulate(objects, trace=trace, all=True, **options).rows()
    return [row["waited"] if row["state"] == "finished" else np.inf for row in rows]


@pytest.mark.parametrize("seed", range(5))
def test_the_answer_is_that_of_an_exhaustive_search(save, seed):
    random, strict = Random(seed), seed % 2
    sizes = (1, 1, 2, 2, 4, 8)
    rows = [
        (f"j{n}", random.randrange(400), random.randrange(50, 300), random.choice(sizes))
        for n in range(18)
    ]
    trace = save(table(*rows))
    target, measure = [("mean<20s", np.mean), ("p90<20s", lambda w: np.percentile(w, 90))][
        seed // 3
    ]
    found = apportion.size(
        fleet(strict=strict), trace=trace, target=target, node_like=PRICES
    ).to_dict()
    by_cost = sorted((7 * b + 2 * s, b + s, b, s) for b, s in product(range(8), range(25)))
    cost, _, big, small = next(
        each for each in by_cost if measure(waits(fleet(*each[2:], strict), trace)) < 20
    )
    assert cost
    assert (found["met"], found["proven"], found["cost"]) == (True, True, cost)
    assert found["buy"] == {name: n for name, n in (("big", big), ("small", small)) if n}
    assert [each["met"] for each in found["oneFewer"]] == [False] * len(found["buy"])
    loaded = measure(waits(fleet(big, small, strict), trace, load=1.2))
    assert found["atMoreLoad"]["waits"][target] == pytest.approx(loaded)


def test_a_cheap_purchase_is_found_though_dearer_ones_miss(save):
    """With four to seven nodes, a wide job takes them, and the small ones wait behind it."""
    rows = [("first", 0, 50, 1, 1), *((f"wide{n}", 1, 1000, 1, 4) for n in range(1))]
    rows += [(f"s{n}", 10 + 10 * (n // 2), 10, 1, 1) for n in range(20)]
    rows[0] = ("first", 0, 200, 1, 2)
    trace = save(table(*rows, header="name,arrival,run_time,gpu,pods"))
    nodes = [node(f"n{n}", 1) for n in range(8)]
    met = [np.percentile(waits(nodes[:n], trace), 80) < 5 for n in range(4, 9)]
    assert met == [True, True, False, False, True]
    found = apportion.size(nodes[:1], trace=trace, target="p80<5s", node_like="n0=1.5").to_dict()
    assert (found["buy"], found["cost"]) == ({"n0": 3}, 4.5)


@pytest.mark.parametrize("text", ["mean<30", "p50<30", "p95<30", "max<30"])
def test_a_run_is_stopped_early_only_if_it_would_miss(text):
    target, random, stops = parse_target(text), Random(0), 0
    for _ in range(300):
        so_far = [random.choice((0, 29, 30, 90)) for _ in range(random.randrange(1, 12))]
        if target.is_out_of_reach(so_far, to_come := random.randrange(6)):
            stops += 1
            assert all(target.measure(so_far + [0] * n) >= 30 for n in range(to_come + 1))
    assert stops


def test_a_long_trace_with_no_effort_to_spare_still_has_no_node_too_many(save):
    trace = save(table(*((f"j{n}", n, 40, 2) for n in range(400))))
    how = {"target": "p95<1s", "node_like": "small=2", "effort": 0}
    found = apportion.size(fleet(), trace=trace, **how)
    assert (found.to_dict()["buy"], found.to_dict()["proven"]) == ({"small": 35}, False)
    curve = [(row["cost"], row["waits.p95<1s"]) for row in found.rows()]
    assert curve[0][0] == 0
    assert curve == sorted(curve, key=lambda point: -point[1])


def test_work_that_never_starts_misses_any_target_and_is_named(save):
    trace = save(table(("vast", 99, 1, 9), *((f"j{n}", n, 1, 1) for n in range(50))))
    found = apportion.size(fleet(), trace=trace, target="p50<1h", node_like=PRICES).to_dict()
    assert (found["met"], found["buy"], found["proven"]) == (False, {}, True)
    assert [(each["key"], each["waited"]) for each in found["preventedBy"]] == [
        ("default/job/vast", None)
    ]


def two_queues(a, b):
    return [node("n", 4), node("m", 4), flavor(), *queue("a", a), *queue("b", b)]


UNEVEN = table(
    *((f"a{n}", 0, 100, 1, "a") for n in range(6)), ("b0", 0, 100, 2, "b"), header=BY_QUEUE
)


@pytest.mark.parametrize(
    ("options", "bought", "quotas"),
    [
        ({"target": "max<1s"}, 2, {"a": "8", "b": "8"}),
        ({"target": "a:max<1s"}, 1, {"a": "8"}),
        ({"target": "max<1s", "grow": "a"}, 1, {"a": "8"}),
    ],
)
def test_quota_grows_in_proportion_or_for_the_queue_that_is_named(save, options, bought, quotas):
    trace = save(UNEVEN + "a6,0,100,1,a\n")
    found = apportion.size(two_queues(4, 4), trace=trace, node_like={"n": 1}, **options).to_dict()
    assert found["buy"] == {"n": bought}
    assert {each["name"]: each["after"] for each in found["quota"]} == quotas


def test_the_quota_that_dra_devices_count_as_grows_too():
    mapped = dra.configuration([{"name": "cards", "deviceClassNames": ["gpu"]}])
    queues = json.loads(json.dumps(queue("q", 2)).replace(GPU, "cards"))
    objects = [mapped, flavor(), *queues, dra.CLASS, dra.template(), *dra.node("a", 2)]
    objects += [dra.job(f"j{n}", queue="q") for n in range(5)]
    found = apportion.size(objects, target="max<1s", node_like="a=1", run_time="1h").to_dict()
    assert found["buy"] == {"a": 2}
    assert [(each["resource"], each["after"]) for each in found["quota"]] == [("cards", "6")]


def test_with_nothing_to_buy_the_quota_is_split_anew(save):
    found = apportion.size(two_queues(2, 6), trace=save(UNEVEN), target="max<1s")
    assert [[row[f"quota.{name}.plain.{GPU}"] for name in "ab"] for row in found.rows()] == [
        ["2", "6"],
        ["6", "2"],
    ]
    document = found.to_dict()
    assert (document["met"], document["cost"], document["today"]["met"]) == (True, 0, False)
    assert max(waits(two_queues(6, 2), save(UNEVEN))) == 0


def test_a_fleet_is_bought_from_nothing_by_gpu_type(save):
    catalog = save("name,gpu,gpu_type\nfast,4,NVIDIA-H100\nslow,2,NVIDIA-T4\n", "kinds.csv")
    rows = [("a", 0, 9, 4, "h100"), *((f"b{n}", 0, 9, 1, "") for n in range(3))]
    trace = save(table(*rows, header="name,arrival,run_time,gpu,gpu_type"))
    how = {"target": "max<1s", "node_like": {"fast": 10, "slow": 1}, "catalog": catalog}
    assert apportion.size(trace=trace, **how).to_dict()["buy"] == {"fast": 1, "slow": 2}


def test_the_fewest_replicas_are_those_at_which_simulate_first_meets_the_target(save):
    lines = ({"timestamp": n * 50, "input_length": 2000, "output_length": 3} for n in range(60))
    trace = save("\n".join(map(json.dumps, lines)))
    runs = apportion.simulate(trace=trace, replicas=[1, 2, 3, 4, 5, 6], compare="default").rows()
    fewest = min(row["replicas"] for row in runs if row["timeToFirstToken.p99"] < 0.5)
    assert apportion.size(trace=trace, target="p99<500ms").to_dict()["replicas"] == fewest > 1
    hopeless = apportion.size(trace=trace, target="max<100ms").to_dict()
    assert (hopeless["met"], hopeless["replicas"], hopeless["late"]) == (False, None, 60)


def test_replays_that_are_stopped_early_leave_the_answer_as_it_is(save):
    lines = ({"timestamp": n * 50, "input_length": 1400, "output_length": 1} for n in range(400))
    found = apportion.size(trace=save("\n".join(map(json.dumps, lines))), target="p90<1s").to_dict()
    assert (found["replicas"], found["proven"]) == (3, True)  # each prefill takes 140 ms
    assert found["oneFewer"][0]["waits"]["p90<1s"] > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "p95"}, "--target: expected mean, max or a percentile"),
        ({"target": "p101<1h"}, "--target: expected mean"),
        ({"target": "mian:p95<1h"}, "no queue is named 'mian'; did you mean main"),
        ({"target": "p95<1h", "node_like": "big"}, "'big' needs a cost above 0"),
        ({"target": "p95<1h", "node_like": "bigg=1"}, "--node-like: the input has no node bigg"),
    ],
)
def test_bad_options_are_explained(save, options, message):
    with pytest.raises(apportion.InputError, match=message):
        apportion.size(fleet(), trace=save(table(("a", 0, 1, 1))), **options)


def test_the_command_prints_the_calls_document_and_a_page(save):
    nodes, trace = save(fleet(), "fleet"), save(table(*((n, 0, 60, 8) for n in "abc")))
    command = [sys.executable, "-m", "apportion", "size", nodes, "--trace", trace]
    command += ["--target", "max<1m", "--node-like", "big=2.5", "-o"]
    document, page = (subprocess.check_output([*command, o], text=True) for o in ("json", "html"))
    called = apportion.size(nodes, trace=trace, target="max<1m", node_like={"big": 2.5})
    assert json.loads(document) == called.to_dict()
    assert "Buy 2 like big, for 5, to meet max&lt;1m." in page
    assert "<polyline" in page


has_cores = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2,
    reason="needs two cores, on Linux",
)


@has_cores
def test_workers_run_a_closure_in_other_processes_and_pass_on_its_errors():
    with ForkedWorkers(lambda n: (1 / n, os.getpid())) as workers:
        (one, first), (half, second) = workers.results([1, 2])
        with pytest.raises(ZeroDivisionError):
            workers.result(0)
    assert (one, half, len({first, second, os.getpid()})) == (1, 0.5, 3)


SCRIPT = """
import os, time
from apportion._api.workers import ForkedWorkers
with ForkedWorkers(lambda n: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(600))) as workers:
    workers.results([1, 2])
"""


@has_cores
@pytest.mark.parametrize(
    "stop",
    [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGKILL)],
    ids=["ctrl-c", "killed"],
)
def test_no_worker_outlives_a_script_that_has_no_main_guard(save, stop):
    handled = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, save(handled + SCRIPT, "s.py")], **pipes) as script:
        workers = {script.stdout.readline() for _ in range(2)}
        stop(script.pid)
        # The pipes close only once every worker has ended too.
        _, errors = script.communicate(timeout=120)
    assert len(workers) == 2
    assert errors.count(b"KeyboardInterrupt") <= 1
