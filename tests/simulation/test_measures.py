"""Seeds, waits for nodes, and Pods that do not come back."""

import json

import pytest

import apportion
from apportion._simulation.intervals import intervals
from tests import builders
from tests.builders import node
from tests.simulation.fleets import job, lasting, quota

MIRROR = "kubernetes.io/config.mirror"
FLEET = [node("a"), *quota(8), *(job(f"j{n}", 4, 30 * n, 100) for n in range(6))]


def test_the_wait_for_nodes_is_the_part_after_admission():
    result = apportion.simulate(FLEET)
    rows = {row["key"][-2:]: row for row in result.rows()}
    assert [(rows[n]["waited"], rows[n]["waitedForNodes"]) for n in ("j1", "j2")] == [
        (70, 70),
        (140, 100),
    ]
    assert result.to_dict()["summary"]["waitForNodes"]["max"] == 100
    assert [(row["queue"], row["p90"]) for row in result.queue_rows()] == [("main", 315)]


def test_intervals_are_those_of_the_runs_with_each_seed():
    found = apportion.simulate(FLEET, jitter="1m", seed=3, seeds=3).to_dict()["runs"][0]
    runs = [apportion.simulate(FLEET, jitter="1m", seed=seed).to_dict() for seed in (3, 4, 5)]
    means = [run["summary"]["wait"]["mean"] for run in runs]
    interval = found["intervals"]["byQueue"]["main"]["mean"]
    assert len(set(means)) == 3
    assert interval["mean"] == pytest.approx(sum(means) / 3)
    assert interval["low"] < interval["mean"] < interval["high"]
    assert apportion.simulate(FLEET, seeds=3).to_dict()["runs"][0]["intervals"] is None


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (12, 2.201), (30, 2.045)])
def test_an_interval_follows_students_t(count, t):
    found = intervals([complex(100 + n % 2 * 2) for n in range(count)], ["real"])["real"]
    assert found.high - 101 == pytest.approx(t / (count - 1) ** 0.5, rel=1e-3)


def test_requests_get_intervals_too(save):
    lines = (
        {"timestamp": n * 9, "input_length": 99 * n + 1, "output_length": 1} for n in range(40)
    )
    trace = save("\n".join(map(json.dumps, lines)))
    found = apportion.simulate(trace=trace, seeds=3, routers=4, replicas=3, compare="round-robin")
    interval = found.to_dict()["policies"][1]["intervals"]["mean"]
    assert interval["low"] < interval["high"]


def test_a_bare_pod_on_a_lost_node_does_not_come_back_but_a_job_does(simulate):
    bare = builders.manifest("v1", "Pod", "bare", spec=builders.pod_spec(1))
    bare["metadata"]["creationTimestamp"] = builders.time(0)
    work = [lasting(100, bare), job("owned", 1, 0, 100, queue=None)]
    run = simulate([node("a"), *work], outage="node/a@10s..20s")
    assert [run["work"][name]["state"] for name in ("bare", "owned")] == ["lost", "finished"]
    assert (run["work"]["bare"]["nodes"], run["summary"]["lost"]) == ({"a": 1}, 1)


@pytest.mark.parametrize(("annotations", "started"), [({}, 20), ({MIRROR: "x"}, None)])
def test_a_node_returns_with_its_static_pods_but_not_its_bare_ones(simulate, annotations, started):
    bound = builders.manifest("v1", "Pod", "bound", spec=builders.pod_spec(4, nodeName="a"))
    bound["metadata"]["annotations"] = annotations
    run = simulate([node("a"), bound, job("j", 4, 0, 9, queue=None)], outage="node/a@10s..20s")
    assert run["work"]["j"]["started"] == started
