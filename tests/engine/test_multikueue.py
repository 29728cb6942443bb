"""Which worker takes a manager's work. `conformance/test_multikueue.py` has Kueue's own answers."""

import pytest

import apportion
from apportion._api.inputs import Edits, as_sources, read_fleet
from apportion._api.plans import make_plan, plan_options
from apportion._manifests.redaction.allow_list import redacted
from apportion._manifests.writing import write_manifests
from tests import builders
from tests.builders import KUEUE, flavor, inside, manifest, node, queue
from tests.simulation.fleets import PREEMPTS, job

MULTIKUEUE = "kueue.x-k8s.io/multikueue"
INCREMENTAL = {"dispatcherName": f"{MULTIKUEUE}-dispatcher-incremental"}
ONE_BY_ONE = INCREMENTAL | {"incrementalDispatcherConfig": {"stepSize": 1}}
A, B = "default/job/a", "default/job/b"


def fleet(workers, settings=None, *, quota=99, checks=("mk",), **spec):
    """A manager, and workers with so many GPUs of quota. One with None is left out."""
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "all"}
    rules = {"admissionChecks": [{"name": name} for name in checks]}
    objects = [
        flavor(),
        *queue("main", quota, admissionChecksStrategy=rules, **PREEMPTS),
        manifest(
            KUEUE,
            "AdmissionCheck",
            "mk",
            spec={"controllerName": MULTIKUEUE, "parameters": parameters},
        ),
        manifest(KUEUE, "MultiKueueConfig", "all", spec={"clusters": list(workers)}),
    ]
    for name, gpus in workers.items():
        objects += inside(name, flavor(), *queue("main", gpus, **spec)) if gpus is not None else ()
    if settings:
        objects += [
            {"apiVersion": f"config.{KUEUE}", "kind": "Configuration", "multiKueue": settings}
        ]
    return objects


def planned(objects, **options):
    return apportion.plan(objects, **options).to_dict()


def applied(objects):
    """The objects, with the Workloads and the status that a plan of them would write."""
    read = read_fleet(as_sources(objects), (), Edits())
    options = plan_options(atomic=False, isolated=False, stages=None, strategy=None)
    written = write_manifests(read, make_plan(read, options).outcome)
    return [*objects, *(each for each in written if each["kind"] == "Workload")]


@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"isolated": True}])
def test_the_worker_with_quota_takes_it_and_only_that_gives_it_nodes(options):
    nodes = [node("hub", 9), *inside("w1", node("n", 9)), *inside("w2", node("n", 9))]
    plan = planned([*fleet({"w1": 1, "w2": 4, "w3": 4}), *nodes, job("a", 2, 0, 9)], **options)
    entry = plan["workloads"][A]
    assert (entry["state"], entry["worker"], entry["delay"]) == ("admitted", "w2", 0)
    assert [each["state"] for each in entry["workers"]] == ["waits", "chosen", "also-admits"]
    assert (list(plan["workloads"]), plan["packing"][A]["nodes"]) == ([A, f"w2:{A}"], {"w2/n": 1})
    assert (plan["undecided"], plan["warnings"]) == ({}, [])


def test_work_that_no_worker_admits_has_each_ones_reason():
    objects = [*fleet({"w1": 2, "w2": 1}), job("a", 2, 0, 9), job("b", 2, 1, 9)]
    for given in objects, list(map(redacted, objects)):
        entry = planned(given)["workloads"][B]
        assert (entry["state"], entry["reason"]) == ("reserved", "awaiting-worker")
    explained = apportion.explain(B, objects).to_dict()
    assert "no worker admits it: in w1, " in explained["answer"]
    assert "; in w2, " in explained["answer"]
    assert explained["remedies"]


@pytest.mark.parametrize(
    ("settings", "delay", "last"),
    [
        (None, 0, "also-admits"),
        (INCREMENTAL, 0, "not-nominated"),
        (ONE_BY_ONE, 600, "not-nominated"),
    ],
)
def test_the_incremental_dispatcher_goes_through_the_config_in_rounds(settings, delay, last):
    objects = [*fleet({"z": 1, "y": 1, "x": 4, "w": 4}, settings), job("a", 2, 0, 100)]
    for given in objects, list(map(redacted, objects)):
        entry = planned(given)["workloads"][A]
        assert (entry["worker"], entry["delay"], entry["workers"][3]["state"]) == ("x", delay, last)
    assert spans(objects) == {"a": (delay, delay + 100)}


@pytest.mark.parametrize(
    ("workers", "settings", "cause"),
    [({"w1": None}, None, "--cluster w1=PATH"), ({"w1": 4}, {"dispatcherName": "x"}, "external")],
)
def test_what_the_input_cannot_show_is_undecided(workers, settings, cause):
    assert (
        cause in planned([*fleet(workers, settings), job("a", 2, 0, 9)])["undecided"][A]["message"]
    )


def test_other_checks_come_first():
    other = manifest(KUEUE, "AdmissionCheck", "other", spec={"controllerName": "example.com/x"})
    plan = planned([*fleet({"w1": 4}, checks=("mk", "other")), other, job("a", 2, 0, 9)])
    assert [each["reason"] for each in plan["workloads"].values()] == ["awaiting-checks"]


def test_a_workload_without_a_job_is_rejected():
    entry = planned([*fleet({"w1": 4}), builders.workload("w", queue="main")])["workloads"][
        "default/w"
    ]
    assert (entry["state"], entry["reason"]) == ("evicted", "AdmissionCheck")
    assert "no Workload that has no job" in entry["message"]


def test_running_work_and_its_copy_count_once_and_stay():
    objects = applied([*fleet({"w1": 2, "w2": 2}), job("a", 2, 0, 9)])
    for given in objects, list(map(redacted, objects)):
        plan = planned([*given, job("b", 2, 1, 9)])
        assert (plan["workloads"][A]["worker"], plan["workloads"][A]["new"]) == ("w1", False)
        assert (plan["workloads"][B]["worker"], len(plan["workloads"])) == ("w2", 4)
    (change,) = apportion.diff(objects, objects, without="cluster/w1").to_dict()["work"][:1]
    assert (change["key"], change["after"]["clusters"], change["harm"]) == (A, {"w2": 1}, True)


def test_work_that_its_worker_preempts_is_dispatched_again():
    objects = applied([*fleet({"w1": 2, "w2": 2}, **PREEMPTS), job("a", 2, 0, 9)])
    local = inside("w1", builders.priority_class(5), job("b", 2, 1, 9, priority=5))
    plan = planned([*objects, *local])
    assert f"preempted by w1:{B}" in plan["workloads"][A]["message"]
    assert plan["settled"]["workloads"][A]["worker"] == "w2"


def test_a_worker_that_need_not_preempt_is_first_but_the_other_has_evicted():
    low = inside("w1", job("b", 2, 0, 9))
    objects = [*applied([*fleet({"w1": 2, "w2": 2}, **PREEMPTS), *low]), builders.priority_class(5)]
    plan = planned([*objects, job("a", 2, 1, 9, priority=5)])
    assert [each["state"] for each in plan["workloads"][A]["workers"]] == ["must-preempt", "chosen"]
    assert plan["workloads"][f"w1:{B}"]["state"] == "preempted"


def spans(objects, **options):
    work = apportion.simulate(objects, **options).to_dict()["runs"][0]["work"]
    return {each["key"].rpartition("/")[2]: (each["started"], each["ended"]) for each in work}


def test_waiting_work_takes_whichever_worker_is_free_first():
    jobs = [job("a", 2, 0, 100), job("b", 2, 0, 50), job("c", 2, 1, 10), job("d", 2, 2, 10)]
    expected = {"a": (0, 100), "b": (0, 50), "c": (50, 60), "d": (60, 70)}
    assert spans([*fleet({"w1": 2, "w2": 2}), *jobs]) == expected


def test_the_managers_preemption_frees_the_worker():
    jobs = [job("a", 2, 0, 100), job("b", 2, 10, 10, priority=5), builders.priority_class(5)]
    assert spans([*fleet({"w1": 2}, quota=2), *jobs]) == {"a": (0, 120), "b": (10, 20)}


@pytest.mark.parametrize("with_nodes", [False, True])
@pytest.mark.parametrize(
    ("settings", "outage", "restarts"),
    [(None, "10", 910), (None, "10..50", 50), ({"workerLostTimeout": "1m"}, "10", 70)],
)
def test_a_lost_worker_keeps_its_work_until_the_timeout(settings, outage, restarts, with_nodes):
    nodes = [*inside("w1", node("n")), *inside("w2", node("n"))] * with_nodes
    objects = [*fleet({"w1": 2, "w2": 2}, settings), *nodes, job("a", 2, 0, 100)]
    assert spans(objects, outage=[f"cluster/w1@{outage}"]) == {"a": (0, restarts + 100)}


def test_a_maximum_run_time_starts_with_the_worker():
    limited = job("a", 2, 0, 999)
    limited["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "400"
    assert spans([*fleet({"w1": 1, "w2": 2}, ONE_BY_ONE), limited]) == {"a": (300, 700)}


@pytest.mark.parametrize(("other", "outcome"), [(2, "moves"), (1, "waits")])
def test_draining_a_worker_dispatches_its_work_again(other, outcome):
    objects = applied([*fleet({"w1": 2, "w2": other}), job("a", 2, 0, 9)])
    work = apportion.drain(objects, member="w1").to_dict()["work"]
    assert {key: each["outcome"] for key, each in work.items()} == {A: outcome}
