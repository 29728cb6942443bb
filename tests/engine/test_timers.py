"""Each timer through `plan`, through `simulate`, and as the controller drives it."""

import pytest
from msgspec.structs import replace

import apportion
from apportion._api.inputs import read_inventory
from apportion._api.plans import make_plan
from apportion._api.variants import baseline
from apportion._engine import Admitted, Engine, Evicted, Options, Placed, Requeued, load
from apportion._manifests import assemble
from apportion._manifests.writing import write_manifests
from apportion._model.events import Put, Release, Remove
from apportion._model.queues import AdmitSettings, PodsReady
from apportion._simulation.scenario import build_scenario
from apportion._simulation.simulator import Simulator
from apportion._simulation.statistics import summarise_run
from tests import builders as make
from tests.builders import cluster, flavor, node, policy, queue, time
from tests.simulation.fleets import PREEMPTS, job, lasting

ZERO = 1_767_225_600  # `time(0)`
OLD, NEW = "default/old", "default/job/new"


def configured(timeout="5m", recovery="2m", **requeuing):
    section = {"timeout": timeout, "recoveryTimeout": recovery, "requeuingStrategy": requeuing}
    api = "config.kueue.x-k8s.io/v1beta2"
    return {"apiVersion": api, "kind": "Configuration", "waitForPodsReady": section}


def fleet(quota=8, **settings):
    """Quota for 8 GPUs, over nodes of 4."""
    return [configured(**settings), flavor(), *queue("main", quota), node("a"), node("b")]


def condition(kind, truth, reason, at):
    return {"type": kind, "status": str(truth), "reason": reason, "lastTransitionTime": time(at)}


def old(*conditions, limit=None, **status):
    """A Workload that was admitted at time 0 with all the quota, and fits no node."""
    workload, _ = make.running("old", 8, queue="main", on="")
    workload["status"]["conditions"] += conditions
    workload["status"] |= status
    if limit is not None:
        workload["spec"]["maximumExecutionTimeSeconds"] = limit
    return workload


def backing_off(until):
    workload = make.workload("old", 4, queue="main")
    conditions = [
        condition(kind, truth, "PodsReadyTimeout", 0)
        for kind, truth in (("Evicted", True), ("Requeued", False))
    ]
    workload["status"] = {
        "conditions": conditions,
        "requeueState": {"count": 2, "requeueAt": time(until)},
    }
    return workload


def new(at):
    return job("new", 2, at, 10)


def planned(*objects, **options):
    return apportion.plan(objects, **options).to_dict()["workloads"]


def written(*objects):
    made = make_plan(assemble(read_inventory(objects)), Options(cycle_seconds=1))
    found = write_manifests(made.fleet, made.outcome)
    (workload,) = (each for each in found if each["metadata"]["name"] == "old")
    reasons = {each["type"]: each["reason"] for each in workload["status"]["conditions"]}
    return workload["spec"], workload["status"], reasons


def simulated(*objects, **options):
    variant = baseline([(name, str(value)) for name, value in options.items()])
    scenario = build_scenario(read_inventory(objects), [], variant.settings)
    simulator = Simulator(scenario, variant.options, variant.settings)
    simulator.run()
    run = summarise_run("", simulator, variant.settings)
    return {each.key.rpartition("/")[2]: each for each in run.work}, run.summary


STARTING = condition("PodsReady", False, "WaitForStart", 0)
RECOVERING = condition("PodsReady", False, "WaitForRecovery", 1000)
TIMEOUTS = {
    "start": (old(STARTING), 300, "PodsReadyTimeout"),
    "recovery": (old(RECOVERING), 1120, "PodsReadyTimeout"),
    "requeuing limit": (old(STARTING, requeueState={"count": 3}), 300, "Deactivated"),
    "execution time": (old(limit=100), 100, "Deactivated"),
    "past time": (old(limit=100, accumulatedPastExecutionTimeSeconds=30), 70, "Deactivated"),
}


@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"isolated": True}])
@pytest.mark.parametrize(("workload", "due", "reason"), TIMEOUTS.values(), ids=TIMEOUTS)
def test_a_plan_evicts_from_the_second_that_a_timer_is_due(workload, due, reason, options):
    objects = [*fleet(backoffLimitCount=3), workload]
    before, after = (planned(*objects, new(at), **options) for at in (due - 1, due))
    assert (before[OLD]["state"], before[NEW]["state"]) == ("admitted", "pending")
    assert (after[OLD]["state"], after[OLD]["reason"]) == ("evicted", reason)
    assert after[NEW]["state"] == "admitted"


@pytest.mark.parametrize(("workload", "due", "_"), TIMEOUTS.values(), ids=TIMEOUTS)
def test_a_simulation_frees_the_quota_when_a_plan_does(workload, due, _):
    for at, wait in ((due - 1, 1), (due, 0)):
        work, summary = simulated(*fleet(backoffLimitCount=3), workload, new(at))
        assert (work["new"].started, summary.preemptions) == (wait, 0)


@pytest.mark.parametrize(
    "objects",
    [
        [*fleet(), old()],
        [*fleet(), old(condition("PodsReady", True, "Started", 0))],
        [*fleet(recovery="0s"), old(RECOVERING)],
        [
            configured() | {"featureGates": {"DisableWaitForPodsReady": True}},
            *fleet()[1:],
            old(STARTING),
        ],
    ],
)
def test_admitted_work_times_out_only_if_its_pods_are_not_ready_and_that_has_a_limit(objects):
    assert planned(*objects, new(99_999))[OLD]["state"] == "admitted"
    work, summary = simulated(*objects, new(99_999))
    assert (work["new"].started, summary.seconds) == (None, 0)


def test_a_jobs_own_deadline_stops_it_in_a_simulation_but_is_not_kueues_to_enforce():
    train = job("train", 4, 0, 100)
    train["spec"]["activeDeadlineSeconds"] = 30
    work, _ = simulated(*fleet(), train)
    assert (work["train"].state, work["train"].ended) == ("timed-out", 30)
    admitted = old()
    admitted["metadata"]["ownerReferences"] = make.owned_by(train)
    assert planned(*fleet(), train, admitted, new(999))["default/job/train"]["state"] == "admitted"


def test_a_backoff_ends_at_its_time_in_both():
    objects = [*fleet(), lasting(5, backing_off(50))]
    assert planned(*objects, new(49))[OLD]["reason"] == "backing-off"
    assert planned(*objects, new(50))[OLD]["state"] == "admitted"
    assert not apportion.plan(objects).to_dict()["warnings"]
    assert simulated(*objects)[0]["old"].started == 50


def test_the_manifests_have_what_kueue_writes():
    _, status, reasons = written(*fleet(), old(STARTING, requeueState={"count": 2}), new(300))
    assert status["requeueState"] == {"count": 3, "requeueAt": time(300 + 240)}
    assert reasons["Evicted"] == "PodsReadyTimeout"
    spec, status, reasons = written(*fleet(), TIMEOUTS["past time"][0], new(300))
    assert (spec["active"], "accumulatedPastExecutionTimeSeconds" in status) == (False, False)
    assert reasons["Evicted"] == "DeactivatedDueToMaximumExecutionTimeExceeded"
    _, status, reasons = written(*fleet(), backing_off(50), new(50))
    assert (status["requeueState"], reasons["Requeued"]) == ({"count": 2}, "BackoffFinished")
    retry = {"name": "c", "state": "Retry", "requeueAfterSeconds": 20}
    _, status, _ = written(*fleet(), old(admissionChecks=[retry]), new(50))
    assert status["requeueState"] == {"requeueAt": time(51 + 20)}


def test_the_backoff_doubles_up_to_its_maximum_and_the_limit_deactivates():
    settings = fleet(backoffBaseSeconds=100, backoffMaxSeconds=300, backoffLimitCount=3)
    engine = Engine(Options(on_eviction="requeue"))
    load(engine, assemble(read_inventory([*settings, job("wide", 8, 0, 1)])).events)
    engine.settle(0)
    times = []
    while (due := engine.next_due()) is not None:
        times.append(due)
        last = engine.settle(due)
    assert times == [300, 400, 700, 900, 1200, 1500, 1800]
    assert last[0].eviction.deactivation == "RequeuingLimitExceeded"


@pytest.mark.parametrize(("timestamp", "started"), [("Eviction", 300), ("Creation", None)])
def test_work_that_timed_out_queues_by_its_eviction_unless_told_otherwise(timestamp, started):
    objects = [*fleet(backoffBaseSeconds=0, timestamp=timestamp), job("wide", 8, 0, 1)]
    # Its back-off ends within the same instant, before the next admission.
    assert simulated(*objects, new(1))[0]["new"].started == started


def test_a_run_ends_with_the_cause_once_only_timeouts_remain():
    wide = [job(f"wide{n}", 8, n, 1) for n in range(5)]
    work, summary = simulated(*fleet(), *wide, job("never", 9, 5, 1), new(6))
    assert (work["new"].started, summary.seconds, summary.waiting) == (1500, 1510, 6)
    assert all("0 of 1 pod would fit" in work[f"wide{n}"].message for n in range(5))
    assert simulated(*fleet(), wide[0])[1].seconds == 0


def test_a_run_ends_although_work_that_cannot_start_preempts():
    objects = [configured(), flavor(), *queue("main", 8, **PREEMPTS), node("a")]
    jobs = [make.priority_class(5), job("long", 4, 0, 99_999), job("wide", 8, 1, 1, priority=5)]
    work, _ = simulated(*objects, *jobs)
    assert (work["long"].state, work["wide"].state) == ("finished", "waiting")


def test_work_that_loses_its_node_has_the_recovery_timeout():
    objects = [*fleet(4)[:-1], node("b", 2), job("big", 4, 0, 9999), new(1)]
    assert simulated(*objects, outage="node/a@1000")[0]["new"].started == 1120
    assert simulated(*objects, outage="node/a@1000..1119")[0]["new"].started == 1119 + 9999


def test_work_is_ready_at_once_where_no_nodes_are_known():
    work, _ = simulated(*fleet()[:-2], lasting(9999, old(STARTING)), new(1))
    assert work["new"].started == 9998


def test_propagated_work_times_out_in_the_hub_but_not_for_those_of_its_pods_that_run():
    objects = [*fleet()[:-2], policy(make.BY_ROOM), *cluster("east", node("a"), node("b"))]
    assert simulated(*objects, job("wide", 8, 0, 1), new(1))[0]["new"].started == 300
    engine = Engine(Options(on_eviction="requeue"))
    objects = [*fleet(9)[:-2], policy({}), *cluster("east", node("a", 7), node("b", 2))]
    objects[0] |= {"integrations": {"frameworks": ["deployment"]}}
    web = make.deployment("web", 3, 3, queue="main")
    load(engine, assemble(read_inventory([*objects, web])).events)
    engine.settle(0)
    assert sum(isinstance(each, Evicted) for each in engine.settle(300)) == 1


def test_the_execution_time_adds_up_over_preemptions():
    low = job("low", 4, 0, 1000)
    low["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "100"
    objects = [flavor(), *queue("main", 4, **PREEMPTS), make.priority_class(5), low]
    work, _ = simulated(*objects, job("high", 4, 30, "0.123457", priority=5))
    assert (work["low"].state, work["low"].ended) == ("timed-out", 100.123457)


def live(*objects):
    engine, events = (
        Engine(Options(on_eviction="await_release")),
        assemble(read_inventory(objects)).events,
    )
    load(engine, events)
    return engine, events[-1]


def test_a_live_workload_keeps_its_quota_until_it_is_released_and_then_backs_off():
    engine, _ = live(*fleet(), old(STARTING))
    engine.settle(ZERO)
    assert engine.next_due() == ZERO + 300
    (evicted,) = engine.settle(ZERO + 305)
    assert (evicted.eviction.requeues, evicted.eviction.requeue_at) == (1, ZERO + 365)
    assert engine.hub.admitter.admission(OLD)
    assert engine.next_due() is None
    engine.apply(Release(OLD, quota_only=True))
    assert engine.settle(ZERO + 364) == []
    assert [type(each) for each in engine.settle(ZERO + 365)][:2] == [Requeued, Admitted]


@pytest.mark.parametrize("change", [{"pods_ready": True}, {"managed": False}, {"evicting": True}])
def test_a_put_or_new_settings_move_a_timer(change):
    engine, put = live(*fleet(), old(STARTING))
    engine.apply(Put(AdmitSettings(pods_ready=PodsReady(timeout=10))))
    assert engine.next_due() == ZERO + 10
    engine.apply(Put(replace(put.value, workloads=(replace(put.value.workloads[0], **change),))))
    assert engine.next_due() is None


def test_an_assumed_placement_expires_only_live():
    east = cluster("east", node("a"))[0]
    objects = [policy(), east, make.job("first", 4), make.job("second", 4, at=1)]
    engine, _ = live(*objects)
    engine.settle(ZERO)
    assert (engine.next_due(), engine.settle(ZERO + 299)) == (ZERO + 300, [])
    assert [type(each) for each in engine.settle(ZERO + 300)] == [Placed]
    assert simulated(*objects)[0]["second"].started is None


@pytest.mark.parametrize("on_eviction", ["drop", "requeue", "await_release"])
def test_a_transaction_that_is_undone_restores_the_timers(on_eviction):
    events = assemble(read_inventory([*fleet(), old(STARTING), new(1)])).events
    tried, plain = (Engine(Options(on_eviction=on_eviction)) for _ in range(2))
    for engine in (tried, plain):
        load(engine, events)
        engine.settle(ZERO)
    with tried.transaction():
        tried.apply(Put(AdmitSettings(pods_ready=PodsReady(timeout=10))))
        assert any(isinstance(each, Evicted) for each in tried.settle(ZERO + 10))
        tried.settle(ZERO + 999)
        for event in events[-2:]:
            tried.apply(Remove(event.value))
        assert tried.next_due() is None
    assert tried.next_due() == ZERO + 300
    for now in (299, 300, 360, 999):
        assert tried.settle(ZERO + now) == plain.settle(ZERO + now)
        assert tried.next_due() == plain.next_due()
