"""Eviction from tainted clusters and of unhealthy applications, in plans and over time."""

import pytest

import apportion
from apportion import InputError
from apportion._api.inputs import Edits, as_sources, read_fleet
from apportion._manifests import karmada
from apportion._manifests.redaction.allow_list import redacted
from tests.place import manifests
from tests.place.manifests import AGGREGATED, binding, cluster, deployment, manifest, node, policy

KEY = "lab/deployment/web"
NOON = "2026-03-01T12:00:00Z"
TAINT = {"key": "repair", "effect": "NoExecute"}
EVICTS = ("--feature-gates=Failover=true", "--enable-no-execute-taint-eviction")
APPLICATION = {"application": {"decisionConditions": {"tolerationSeconds": 120}}}


def manager(*flags):
    return manifests.program("controller-manager", *flags)


def tolerating(seconds=None):
    toleration = {"key": "repair", "operator": "Exists", "tolerationSeconds": seconds}
    return AGGREGATED | {"clusterTolerations": [toleration]}


def when_not_ready(*, removes=True):
    ready = {"conditionType": "Ready", "statusValues": ["True"]}
    spec = {"taints": [TAINT], "addOnConditions": [ready | {"operator": "NotIn"}]}
    spec |= {"removeOnConditions": [ready | {"operator": "In"}]} if removes else {}
    return manifest("policy.karmada.io/v1alpha1", "ClusterTaintPolicy", "down", spec=spec)


def fleet(placement=AGGREGATED, taint=TAINT, *, west=10, now=NOON, **spec):
    """Four replicas in east, which has the taint."""
    web = deployment(replicas=4, creationTimestamp=now)
    east = cluster("east", taints=[taint] if taint else [])
    return [east, cluster("west", west), web, binding(placement, on={"east": 4}, **spec)]


def test_work_leaves_a_cluster_whose_taint_it_does_not_tolerate():
    objects = [*fleet(), manager(*EVICTS)]
    plan = apportion.plan(objects).to_dict()
    assert plan["bindings"][KEY]["clusters"] == {"west": 4}
    message = "evicted from east: it does not tolerate the taint repair:NoExecute"
    assert [each["message"] for each in plan["bindings"][KEY]["evictions"]] == [message]
    assert not plan["undecided"]
    assert apportion.explain(KEY, objects).to_dict()["binding"] == plan["bindings"][KEY]


@pytest.mark.parametrize(
    ("flags", "goes_to"),
    [
        ((), "east"),
        (EVICTS[:1], "east"),
        (EVICTS[1:], "east"),
        ((*EVICTS, "--enable-taint-manager=false"), "east"),
        (("--feature-gates", "AllBeta=true", EVICTS[1]), "west"),
        (("--feature-gates=Failover=false,AllBeta=true", EVICTS[1]), "east"),
    ],
)
def test_the_controller_managers_flags_say_whether_taints_evict(flags, goes_to):
    objects = [*fleet(), manager(*flags)]
    for given in objects, [*fleet(), redacted(objects[-1])] if len(flags) < 3 else objects:
        plan = apportion.plan(given).to_dict()
        assert (plan["bindings"][KEY]["clusters"], plan["undecided"]) == ({goes_to: 4}, {})


def test_without_those_flags_the_eviction_is_undecided():
    assert "by default it is not" in str(apportion.plan(fleet()).to_dict()["undecided"][KEY])


def test_work_that_has_long_outstayed_a_taint_shows_that_nothing_evicts():
    plan = apportion.plan(fleet(taint=TAINT | {"timeAdded": "2026-02-01T00:00:00Z"})).to_dict()
    assert (plan["bindings"][KEY]["clusters"], plan["undecided"]) == ({"east": 4}, {})


@pytest.mark.parametrize(
    ("seconds", "added", "goes_to"),
    [(None, None, "east"), (300, None, "west"), (300, "11:56", "east"), (300, "11:54", "west")],
)
def test_a_toleration_runs_from_the_time_of_the_taint(seconds, added, goes_to):
    taint = TAINT | ({"timeAdded": f"2026-03-01T{added}:00Z"} if added else {})
    objects = [*fleet(tolerating(seconds), taint), manager(*EVICTS)]
    for given in objects, list(map(redacted, objects)):
        plan = apportion.plan(given).to_dict()
        assert plan["bindings"][KEY]["clusters"] == {goes_to: 4}
        assert any("in 60 s it will be evicted" in w for w in plan["warnings"]) == (
            added == "11:56"
        )


def test_a_diff_calls_an_eviction_with_nowhere_to_go_harm():
    old, new = ([*fleet(taint=taint, west=3), manager(*EVICTS)] for taint in (None, TAINT))
    (change,) = apportion.diff(old, new).to_dict()["work"]
    assert (change["key"], change["change"], change["harm"]) == (KEY, "stops", True)


def test_a_taint_policy_taints_by_conditions():
    objects = [*fleet(taint=None), when_not_ready()]
    for status, goes_to in ("True", "east"), ("False", "west"):
        objects[0]["status"]["conditions"] = [{"type": "Ready", "status": status}]
        for given in objects, list(map(redacted, objects)):
            assert apportion.plan(given).to_dict()["bindings"][KEY]["clusters"] == {goes_to: 4}


def test_an_application_that_fits_no_node_fails_over():
    rules = policy(AGGREGATED, failover=APPLICATION, propagateDeps=True)
    objects = [*fleet(taint=None), rules, node("east", "a", 3), node("west", "a", 4)]
    plan = apportion.plan(objects).to_dict()
    assert plan["packing"][KEY]["nodes"] == {"west/a": 4}
    assert plan["bindings"][KEY]["evictions"][0]["reason"] == "application-failure"
    rules["spec"]["propagateDeps"] = False
    assert apportion.plan(objects).to_dict()["packing"][KEY]["unplaced"] == 1


def test_an_application_that_is_recorded_as_unhealthy_is_undecided():
    status = {"aggregatedStatus": [{"clusterName": "east", "health": "Unhealthy"}]}
    objects = fleet(taint=None, failover=APPLICATION, propagateDeps=True, status=status)
    assert "unless it recovers" in str(apportion.plan(objects).to_dict()["undecided"][KEY])


def test_a_bad_flag_names_its_deployment():
    with pytest.raises(
        InputError, match=r"karmada-controller-manager.*--graceful-eviction-timeout"
    ):
        apportion.plan([*fleet(), manager("--graceful-eviction-timeout=soon")])


@pytest.mark.parametrize(
    ("placement", "flags", "seconds"),
    [
        (AGGREGATED, EVICTS, 30),
        (tolerating(300), EVICTS, 330),
        (tolerating(), EVICTS, None),
        (AGGREGATED, (), None),
    ],
)
def test_how_long_work_stays_in_a_member_that_fails(placement, flags, seconds):
    objects = [*fleet(placement, None), when_not_ready(), manager(*flags)]
    read = read_fleet(as_sources(objects), (), Edits())
    settings = karmada.read_failover(read.fleet_objects.clusters[""])
    assert settings.leaves_after(read.join.work(KEY).work.binding, "east") == seconds


def jobs(placement, count=1, **spec):
    """Jobs of an hour that start in east, which is the larger."""
    template = deployment()["spec"]["template"]
    meta = {"namespace": "lab", "annotations": {"apportion.dev/run-time": "1h"}}
    made = [
        manifest("batch/v1", "Job", f"j{n}", meta, spec={"template": template})
        for n in range(count)
    ]
    return [*made, policy(placement, select={"apiVersion": "batch/v1", "kind": "Job"}, **spec)]


def simulated(objects, **options):
    run = apportion.simulate(objects, **options).to_dict()["runs"][0]
    return {each["key"].rpartition("/")[2]: each for each in run["work"]}


@pytest.mark.parametrize("with_nodes", [False, True])
@pytest.mark.parametrize(
    ("placement", "flags", "outage", "restarts"),
    [
        (AGGREGATED, EVICTS, "100", 130),
        (AGGREGATED, (*EVICTS, "--cluster-failure-threshold=5s"), "100", 105),
        (tolerating(300), EVICTS, "100", 430),
        (tolerating(300), EVICTS, "100..200", 200),
        (AGGREGATED, EVICTS, "100..110", 110),
        (AGGREGATED, (), "100..1000", 1000),
        (AGGREGATED, (), "100", None),
    ],
)
def test_work_waits_in_a_failed_member_until_it_is_evicted(
    placement, flags, outage, restarts, with_nodes
):
    objects = [cluster("east", 99), cluster("west"), when_not_ready(), *jobs(placement)]
    objects += [node("east", "a", 99), node("west", "a", 9)] * with_nodes
    host = manager(*flags)
    job = simulated([*objects, host], outage=[f"cluster/east@{outage}"])["j0"]
    assert job["ended"] == (restarts and restarts + 3600)
    assert restarts or "east is down" in str(job)


def test_evictions_are_paced():
    objects = [cluster("east", 99), cluster("west"), when_not_ready(), *jobs(AGGREGATED, 7)]
    ends = [each["ended"] for each in simulated(objects, outage=["cluster/east@70"]).values()]
    assert sorted(ends) == [3700, 3700, 3700, 3702, 3702, 3702, 3704]


@pytest.mark.parametrize(
    ("purge", "west", "stops", "ends"),
    [("Gracefully", 9, 60, 3660), ("Gracefully", 0, 660, None), ("Directly", 0, 60, None)],
)
def test_a_graceful_eviction_lets_work_run_on_until_it_has_somewhere_to_go(
    purge, west, stops, ends
):
    placed = jobs(tolerating(60), failover={"cluster": {"purgeMode": purge}})
    objects = [cluster("east", 99, taints=[TAINT]), cluster("west", west), *placed]
    run = apportion.simulate([*objects, manager(*EVICTS)], until="2h").to_dict()["runs"][0]
    assert [each["ended"] for each in run["work"] if "j0" in each["key"]] == [ends]
    assert run["summary"]["lostCpuHours"] == pytest.approx(stops / 3600, abs=1e-3)


def test_a_service_that_is_up_elsewhere_first_is_not_interrupted():
    objects = [cluster("east", 99, taints=[TAINT]), cluster("west"), deployment()]
    objects += [policy(tolerating(60)), *jobs(tolerating(60), name="jobs"), manager(*EVICTS)]
    assert apportion.simulate(objects).to_dict()["summary"]["interruptions"] == 1  # the job


@pytest.mark.parametrize(("west", "starts"), [(4, 120), (3, None)])
def test_an_unhealthy_application_moves_in_time_and_a_hopeless_one_ends_the_run(west, starts):
    groups = [{"affinityName": name, "clusterNames": [name]} for name in ("east", "west")]
    rules = policy({"clusterAffinities": groups}, failover=APPLICATION, propagateDeps=True)
    objects = [cluster("east"), cluster("west"), node("east", "a", 3), node("west", "a", west)]
    assert simulated([*objects, deployment(replicas=4), rules])["web"]["started"] == starts


def test_work_that_runs_at_the_start_has_its_grace_period_too():
    objects = [*fleet(west=3), manager(*EVICTS)]
    webs = (simulated(objects, until=until)["web"] for until in ("599s", "601s"))
    assert [each.get("interruptions", 0) for each in webs] == [0, 1]
