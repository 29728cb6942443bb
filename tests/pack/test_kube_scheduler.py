"""The strategy `kube-scheduler`, beyond the single Pods of its corpus."""

import json
import re
import subprocess
import sys

import pytest

import apportion
from tests.builders import (
    GPU,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    manifest,
    node,
    owned_by,
    pod,
    pod_spec,
    policy,
    priority_class,
    queue,
    time,
)

A, B, WEB = "default/job/a", "default/job/b", "default/deployment/web"
ZONE = "topology.kubernetes.io/zone"


def plan(*objects, **options):
    return apportion.plan(objects, **options).to_dict()


def pending(name, gpus=1, at=0, status=None, **spec):
    metadata = {"creationTimestamp": time(at)}
    return manifest(
        "v1", "Pod", name, metadata=metadata, spec=pod_spec(gpus, **spec), status=status
    )


def configuration(*profiles, **rest):
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return kind | {"profiles": list(profiles), **rest}


def with_args(plugin, name="default-scheduler", **args):
    return {"schedulerName": name, "pluginConfig": [{"name": plugin, "args": args}]}


def packing_profile(name="default-scheduler"):
    strategy = {"type": "MostAllocated", "resources": [{"name": GPU}]}
    return with_args("NodeResourcesFit", name, scoringStrategy=strategy)


def annotated(obj, **annotations):
    obj["metadata"]["annotations"] = {f"apportion.dev/{k}": v for k, v in annotations.items()}
    return obj


@pytest.mark.parametrize(
    ("scheduler", "option", "annotation", "expected"),
    [
        ("", None, None, "kube-scheduler"),
        ("default-scheduler", None, None, "kube-scheduler"),
        ("packer", None, None, "kube-scheduler"),
        ("apportion", None, None, "apportion"),
        ("other", None, None, "apportion"),
        ("", "apportion", None, "apportion"),
        ("apportion", "kube-scheduler", None, "kube-scheduler"),
        ("", "apportion", "kube-scheduler", "kube-scheduler"),
    ],
)
def test_pods_are_planned_as_their_own_scheduler_would(scheduler, option, annotation, expected):
    work = job("a", pods=3, schedulerName=scheduler)
    work = annotated(work, strategy=annotation) if annotation else work
    result = plan(node("n", 2), work, configuration(packing_profile("packer")), strategy=option)
    assert result["summary"]["schedulers"] == {expected: 3}
    assert result["packing"][A]["unplaced"] == (1 if expected == "kube-scheduler" else 3)
    assert result["summary"]["profiles"] == (["packer"] if scheduler == "packer" else [])
    assert ["how other chooses" in each for each in result["warnings"]] == [True] * (
        scheduler == "other"
    )


def test_a_gpu_share_needs_our_scheduler():
    share = pending("p", 0)
    share["metadata"]["annotations"] = {"gpu-fraction": "0.5"}
    assert plan(node("n"), share)["summary"]["schedulers"] == {"apportion": 1}


def test_a_job_with_some_of_its_pods_shows_the_gpus_that_they_hold():
    work = job("a", 2, pods=4)
    objects = node("n", 7), work, pod("a-0", "n", 2, ownerReferences=owned_by(work))
    result = plan(*objects, deployment("web", 2))
    entry = result["packing"][A]
    assert (entry["running"], entry["nodes"], entry["unplaced"]) == (1, {"n": 2}, 1)
    assert (entry["partial"], entry["idleGpus"]) == (True, 6)
    assert (result["summary"]["partialJobs"], result["summary"]["idleGpus"]) == (1, 6)
    assert "partial" not in result["packing"][WEB]


def test_a_victims_owner_replaces_it_elsewhere():
    web = deployment("web", 1, 2)
    victim = pod("web-0", "big", 2, labels={"app": "web"}, ownerReferences=owned_by(web))
    nodes = node("big", 4), node("small", 2)
    result = plan(*nodes, web, victim, pending("urgent", 4, priority=9))
    assert result["packing"]["default/pod/urgent"]["preempts"] == ["default/pod/web-0"]
    assert result["packing"][WEB] == {"nodes": {"small": 1}, "unplaced": 0}
    assert result["summary"]["podsPreempted"] == 1


def test_each_pod_of_a_job_preempts_but_under_atomic_only_if_all_then_fit():
    full = [node("m", 2), node("n", 2), pod("x", "m", 2), pod("y", "n", 2), priority_class(5)]
    entry = plan(*full, job("a", 2, pods=3, priority=5))["packing"][A]
    assert (entry["preempts"], entry["unplaced"]) == (["default/pod/x", "default/pod/y"], 1)
    assert entry["message"].startswith("2 of 3 pods would fit")
    assert "preempts" not in plan(*full, job("a", 2, pods=3, priority=5), atomic=True)["packing"][A]
    assert plan(*full, job("a", 2, pods=2, priority=5), atomic=True)["packing"][A]["preempts"]


def test_atomic_admission_counts_on_no_preemption_of_pods():
    objects = node("n", 2), pod("x", "n", 2), priority_class(5), flavor(), *queue("q", 8)
    work = job("a", 2, queue="q", priority=5)
    assert plan(*objects, work)["packing"][A]["preempts"] == ["default/pod/x"]
    assert plan(*objects, work, atomic=True)["workloads"][A]["state"] == "pending"


@pytest.mark.parametrize("policy", ["Never", "PreemptLowerPriority"])
def test_a_pod_that_is_only_planned_yields_to_a_higher_priority_and_is_no_victim(policy):
    admitted = flavor(), *queue("q", 8), job("a", 2, pods=2, queue="q")
    urgent = pending("urgent", 2, priority=9, preemptionPolicy=policy)
    result = plan(node("m", 2), node("n", 4), pod("x", "m", 2), *admitted, urgent)["packing"]
    assert result["default/pod/urgent"] == {"nodes": {"n": 1}, "unplaced": 0}
    assert (result[A]["nodes"], result[A]["unplaced"]) == ({"n": 1}, 1)


def test_a_bare_pod_is_last_only_among_its_equals():
    objects = node("n", 2), priority_class(5), job("a", 2, at=9, priority=5)
    assert plan(*objects, pending("p", 2, priority=5))["packing"][A]["nodes"]
    assert not plan(*objects, pending("p", 2, priority=6))["packing"][A]["nodes"]


def test_a_nominated_node_is_held_against_an_older_pod_of_equal_priority():
    nominated = pending("late", 4, at=9, status={"nominatedNodeName": "n"})
    result = plan(node("n", 4), pending("early", 1), nominated)["packing"]
    assert result["default/pod/late"]["nodes"] == {"n": 1}
    assert result["default/pod/early"]["unplaced"] == 1


def test_a_nominated_pod_waits_for_its_victim_and_preempts_no_other():
    stopping = pod("stopping", "n", 4, deletionTimestamp=time(5))
    stopping["spec"]["priority"] = 3
    nominated = pending("p", 4, priority=9, status={"nominatedNodeName": "n"})
    result = plan(node("m"), node("n"), pod("x", "m", 4), stopping, nominated)
    assert result["packing"]["default/pod/p"]["nodes"] == {"n": 1}
    assert result["summary"]["podsPreempted"] == 0


@pytest.mark.parametrize(
    ("spec", "victim"),
    [({"minAvailable": 1}, "y"), ({"minAvailable": 0}, "x"), ({"maxUnavailable": "1%"}, "x")],
)
def test_a_budget_with_no_status_allows_what_its_spec_does(spec, victim):
    selector = {"selector": {"matchLabels": {"app": "db"}}}
    budget = manifest("policy/v1", "PodDisruptionBudget", "db", spec=spec | selector)
    owners = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "db"}]
    running = pod("x", "m", 4, labels={"app": "db"}, ownerReferences=owners), pod("y", "n", 4)
    result = plan(node("m"), node("n"), *running, budget, pending("p", 4, priority=9))
    assert result["packing"]["default/pod/p"]["preempts"] == [f"default/pod/{victim}"]


def test_a_deployments_template_is_spread_by_default():
    nodes = [node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1", "b2")]
    assert plan(*nodes, deployment("web", 2))["packing"][WEB]["nodes"] == {"a1": 1, "b1": 1}


def test_a_members_own_configuration_outranks_the_hubs():
    nodes = node("m"), node("n")
    fleet = *cluster("east", *nodes), *inside("east", pod("x", "n")), policy(), job("a")
    own = configuration() | {"metadata": {}}
    assert plan(*fleet, configuration(packing_profile()))["packing"][A]["nodes"] == {"east/n": 1}
    both = configuration(packing_profile()), *inside("east", own)
    assert plan(*fleet, *both)["packing"][A]["nodes"] == {"east/m": 1}


IN_B = {
    "nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]
}
HARD_SPREAD = [{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]


@pytest.mark.parametrize(
    ("profile", "nodes"),
    [
        ({}, {"a": 4, "b": 1}),
        (
            with_args(
                "NodeAffinity",
                addedAffinity={"requiredDuringSchedulingIgnoredDuringExecution": IN_B},
            ),
            {"b": 1},
        ),
        (with_args("NodeResourcesFit", ignoredResourceGroups=["nvidia.com"]), {"a": 3, "b": 3}),
        (
            with_args("PodTopologySpread", defaultingType="List", defaultConstraints=HARD_SPREAD),
            {"a": 2, "b": 1},
        ),
    ],
)
def test_a_profiles_arguments_change_what_fits(profile, nodes):
    both = node("a", 4, labels={ZONE: "a"}), node("b", 1, labels={ZONE: "b"})
    result = plan(*both, deployment("web", 6), configuration(profile))
    assert result["packing"][WEB]["nodes"] == nodes


def test_a_profile_can_turn_preemption_off():
    off = configuration({"plugins": {"postFilter": {"disabled": [{"name": "DefaultPreemption"}]}}})
    result = plan(node("n"), pod("x", "n", 4), pending("p", priority=9), off)
    assert result["packing"]["default/pod/p"]["unplaced"] == 1


@pytest.mark.parametrize(
    "unknown",
    [
        configuration(extenders=[{"filterVerb": "filter"}]),
        configuration({"plugins": {"multiPoint": {"enabled": [{"name": "Coscheduling"}]}}}),
        configuration({"plugins": {"filter": {"disabled": [{"name": "TaintToleration"}]}}}),
    ],
)
def test_what_a_configuration_adds_that_is_not_modelled_leaves_work_undecided(unknown):
    assert list(plan(node("n"), job("a"), unknown)["undecided"]) == [A]


@pytest.mark.parametrize(
    ("profiles", "field"),
    [
        ([{}, {}], r"profiles\[1\].schedulerName"),
        ([with_args("NodeResourcesFit", scoringStrategy={"type": "Most"})], "scoringStrategy.type"),
        (
            [with_args("NodeResourcesFit", scoringStrategy={"type": "RequestedToCapacityRatio"})],
            "requestedToCapacityRatio.shape",
        ),
    ],
)
def test_a_bad_configuration_is_named(profiles, field):
    with pytest.raises(apportion.InputError, match=field):
        plan(node("n"), configuration(*profiles))


def test_very_many_pods_are_placed_in_batches():
    nodes = [node(name, 10**9) for name in "mn"]
    for each in nodes:
        each["status"]["allocatable"]["pods"] = 10**9
    entry = plan(*nodes, job("a", pods=2**31 - 1))["packing"][A]
    assert (entry["nodes"], entry["unplaced"]) == ({"m": 10**9, "n": 10**9}, 2**31 - 1 - 2 * 10**9)


def explained(tmp_path, key, *objects):
    path = tmp_path / "input.json"
    path.write_text(json.dumps({"kind": "List", "items": objects}))
    command = [sys.executable, "-m", "apportion", "explain", key, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_explain_shows_each_plugins_score_and_the_victims_of_a_partial_job(tmp_path):
    nodes = node("m", 2), node("n", 2, taints=["t"]), node("o", 2)
    nodes[1]["spec"]["taints"][0]["effect"] = "PreferNoSchedule"
    classes = priority_class(5), priority_class(9)
    # The first waits, so the preemption has the second tried again.
    work = job("b", 3, priority=9), job("a", 2, pods=4, priority=5)
    text = explained(tmp_path, A, *nodes, pod("x", "o", 2), *classes, *work)
    assert "3 of 4 pods would fit" in text
    assert re.search(r"TaintToleration +3 +100 +0\n", text)
    assert re.search(r"o +1 +it preempts default/pod/x", text)


def test_other_pods_are_scheduled_while_a_victim_stops():
    """So the first of them takes the only node that has room then, and the second waits for it."""
    objects = node("m", 8), node("n", 2), pod("x", "m", 8), pending("urgent", 4, priority=9)
    result = plan(*objects, pending("first", 2), pending("second", 4, at=1))["packing"]
    assert result["default/pod/first"]["nodes"] == {"n": 1}
    assert result["default/pod/second"] == {"nodes": {"m": 1}, "unplaced": 0}


def test_a_higher_pod_that_never_preempts_takes_the_room_that_a_lower_one_frees():
    patient = pending("patient", 4, priority=9, preemptionPolicy="Never")
    result = plan(node("n"), pod("x", "n", 4), patient, pending("p", 4, priority=5))["packing"]
    assert result["default/pod/patient"]["nodes"] == {"n": 1}
    assert (result["default/pod/p"]["unplaced"], result["default/pod/p"]["preempts"]) == (
        1,
        ["default/pod/x"],
    )


def test_a_pod_that_was_bound_while_a_victim_stopped_does_not_yield():
    patient = pending("patient", 6, priority=9, preemptionPolicy="Never")
    later = pending("bound", 2, priority=6), pending("preemptor", 4, priority=5)
    result = plan(node("n", 6), pod("x", "n", 4), patient, *later)["packing"]
    assert [key for key, each in result.items() if each["unplaced"]] == ["default/pod/patient"]


def test_a_bare_pod_goes_before_work_of_negative_priority():
    nodes = node("m", 2), node("n", 2)
    spare = priority_class(-1), job("a", 2, priority=-1)
    assert plan(*nodes, *spare, pending("p", 2))["packing"]["default/pod/p"]["nodes"] == {"m": 1}
