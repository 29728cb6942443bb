"""What holds for every fleet."""

from unittest.mock import patch

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from msgspec.structs import replace

import apportion
from apportion._api.inputs import read_inventory
from apportion._engine import Engine, Options, Packed, load
from apportion._engine.fit_checker import ClusterFitChecker
from apportion._engine.state import FleetState
from apportion._manifests import assemble
from apportion._model.events import Put, Remove
from apportion._model.nodes import Node
from apportion._model.pods import Pod
from apportion._model.work import Work
from apportion._report.settled import as_settled
from tests import builders as make
from tests.engine.fleets import fleets, free_gpus, free_quota, gpus_of, of_kind, runs


@given(fleets(taints=True), st.booleans(), st.sampled_from([dict, as_settled]))
def test_nothing_is_overcommitted_or_packed_outside_its_decisions(objects, atomic, view):
    plan = view(apportion.plan(objects, atomic=atomic).to_dict())
    assert min(free_gpus(objects, plan).values()) >= 0
    assert free_quota(objects, plan) >= 0
    for key, entry in plan["packing"].items():
        assert plan["workloads"].get(key, {"state": "admitted"})["state"] == "admitted"
        if key in plan["bindings"]:
            clusters = plan["bindings"][key]["clusters"]
            assert {name.split("/")[0] for name in entry["nodes"]} <= set(clusters)


@given(fleets(), st.booleans(), st.randoms())
def test_the_order_of_the_input_changes_nothing(objects, atomic, random):
    shuffled = random.sample(objects, len(objects))
    plans = [repr(apportion.plan(each, atomic=atomic).to_dict()) for each in (objects, shuffled)]
    assert plans[0] == plans[1]


@given(fleets(taints=True))
def test_atomic_admission_packs_all_that_it_admits(objects):
    plan = apportion.plan(objects, atomic=True).to_dict()
    for key, entry in plan["workloads"].items():
        if entry.get("new"):
            assert runs(plan, key)
        if "preemptedBy" in entry:
            assert plan["workloads"][entry["preemptedBy"]]["state"] != "pending"


@given(fleets(members=False), st.integers(1, 6), st.integers(1, 2))
def test_no_victim_of_an_atomic_preemption_could_be_put_back(objects, gpus, pods):
    objects = [each for each in objects if each["kind"] != "Job"]
    for each in of_kind(objects, "ClusterQueue"):
        each["spec"]["preemption"] = {"withinClusterQueue": "LowerPriority"}
    objects.append(make.job("urgent", gpus, pods=pods, queue="q", priority=3))
    plan = apportion.plan(objects, atomic=True).to_dict()
    free = free_gpus(objects, plan)
    for pod in of_kind(objects, "Pod"):
        owner = pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"]
        if plan["workloads"][f"default/{owner}"]["state"] == "preempted":
            assert runs(plan, "default/job/urgent")
            needs = gpus_of(pod["spec"])
            assert needs > min(free[pod["spec"]["nodeName"]], free_quota(objects, plan))


@given(fleets(), st.booleans(), st.data())
def test_an_undone_trial_leaves_no_trace(objects, atomic, data):
    events = assemble(read_inventory(objects)).events
    late = [each for each in events if isinstance(each.value, Work) and "/job/" in each.value.key]
    early = [each for each in events if each not in late]
    losable = [each for each in events if isinstance(each.value, Node | Work)]
    tried, plain = (Engine(Options(atomic=atomic, on_eviction="requeue")) for _ in range(2))
    for engine in (tried, plain):
        load(engine, early)
        engine.settle(0)
    with tried.transaction():
        for event in late:
            tried.apply(event)
        tried.settle(1)
        for event in data.draw(st.lists(st.sampled_from(losable), max_size=3)):
            tried.apply(Remove(event.value, event.cluster))
        tried.settle(2)
    for engine in (tried, plain):
        for event in late:
            engine.apply(event)
    assert tried.settle(3) == plain.settle(3)
    assert tried.outcome() == plain.outcome()


@given(fleets(), st.booleans())
def test_a_settled_engine_decides_nothing_more(objects, atomic):
    engine = Engine(Options(atomic=atomic, on_eviction="requeue"))
    load(engine, assemble(read_inventory(objects)).events)
    assume(engine.settle(0))
    assert engine.settle(1) == []


@given(fleets(members=False), st.booleans(), st.randoms())
def test_passing_over_work_that_cannot_fit_changes_no_decision(objects, atomic, chance):
    events = assemble(read_inventory(objects)).events
    endings = [each for each in events if isinstance(each.value, Work | Pod)]
    chance.shuffle(endings)

    def starts():
        engine = Engine(Options(atomic=atomic, on_eviction="requeue"))
        load(engine, events)
        decisions = engine.settle(0)
        for now, event in enumerate(endings, 1):
            engine.apply(Remove(event.value, event.cluster))
            decisions += engine.settle(now)
        return [d for d in decisions if not isinstance(d, Packed) or d.packing.reservations]

    quick = starts()
    with (
        patch.object(FleetState, "_may_fit", return_value=True),
        patch.object(ClusterFitChecker, "may_fit", return_value=True),
    ):
        assert starts() == quick


@pytest.mark.parametrize("managed", [True, False])
def test_atomic_reserves_nodes_for_another_scheduler_only_if_it_starts_the_work(managed):
    held, _ = make.running("w", 4, queue="q", on="n")
    objects = [make.flavor(), *make.queue("q", 4), make.node("n"), held]
    *setting, last = assemble(read_inventory(objects)).events
    workloads = (replace(last.value.workloads[0], managed=managed),)
    engine = Engine(Options(atomic=True))
    load(engine, [*setting, Put(replace(last.value, workloads=workloads, packs=False))])
    assert any(isinstance(each, Packed) for each in engine.settle(0)) == managed
