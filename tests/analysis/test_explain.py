"""`explain`, and that what it suggests works when a user makes the change to their manifests."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import apportion
from apportion._api.explanations import make_report
from apportion._api.inputs import read_inventory
from apportion._api.plans import plan_options
from apportion._manifests import assemble
from apportion._report.document import to_json
from apportion._report.settled import as_settled
from apportion._report.terminal import Page
from tests.builders import (
    GPU,
    MEMBER,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    node,
    policy,
    priority_class,
    queue,
    running,
    workload,
)
from tests.conformance.cases import cases
from tests.engine.fleets import fleets, node_key, of_kind, runs


def explain(key, *objects, plans=None, atomic=False, isolated=False):
    options = plan_options(atomic=atomic, isolated=isolated, stages=None, strategy=None)
    report = make_report(key, assemble(read_inventory(objects)), options, plans)
    text = report.text(Page(), everything=False)
    document = json.loads(to_json(report.document()))
    return document | {"text": " ".join(text.split())}


def remedies(result):
    return [[change["message"] for change in each["changes"]] for each in result["remedies"]]


def test_quota_names_its_holders_those_ahead_and_the_least_that_would_do():
    fleet = [flavor(), *queue("q", 4), *running("old", 3, queue="q", on="n")]
    result = explain("b", *fleet, job("a", 2, queue="q"), job("b", 2, queue="q", at=1))
    facts = result["workloads"]["default/job/b"]["quota"]
    (gpus,) = facts["podSets"][0]["flavors"][0]["resources"]
    assert (gpus["needed"], gpus["quota"], gpus["used"]) == ("2", "4", "3")
    assert [each["workload"] for each in gpus["holders"]] == ["default/old"]
    assert [each["workload"] for each in facts["ahead"]] == ["default/job/a"]
    # Five would go to the job ahead.
    assert [f"raise the {GPU} quota of ClusterQueue q on flavor plain from 4 to 7"] in remedies(
        result
    )


def test_the_priority_offered_is_the_lowest_that_wins():
    quota = queue("q", 4, preemption={"withinClusterQueue": "LowerPriority"})
    old = [
        *running("a", 2, queue="q", on="n", priority=5),
        *running("b", 2, queue="q", on="n", priority=9),
    ]
    assert ["raise its priority from 0 to 6"] in remedies(
        explain("c", flavor(), *quota, *old, job("c", 2, queue="q"))
    )


def test_nodes_are_counted_by_cause_with_a_remedy_for_each():
    result = explain("a", node("m", 2), node("n", 4, taints=["spot"]), job("a", pods=5))
    assert result["waitsAt"] == "pack"
    causes = result["nodes"][0]["podSets"][0]["causes"]
    assert {each["kind"] for each in causes} == {"resource", "taint"}
    assert sorted(remedies(result)) == [
        ["add 2 nodes like m"],
        ["add a toleration of spot:NoSchedule to its pods"],
        ["ask for 2 replicas, not 5"],
    ]


def test_changes_are_combined_when_no_single_one_will_do():
    result = explain(
        "a", flavor(), *queue("q", 0), node("n", 4, taints=["spot"]), job("a", queue="q")
    )
    assert [[change["change"] for change in each["changes"]] for each in result["remedies"]] == [
        ["quota", "toleration"]
    ]


def test_a_tainted_cluster_is_shown_and_can_be_tolerated():
    result = explain("a", policy(), *cluster("east", node("n"), taints=["new"]), job("a"))
    assert result["clusters"]["clusters"][0]["ruledOut"] == "taint"
    assert remedies(result) == [
        ["add a toleration of new:NoSchedule to its policy's clusterTolerations"]
    ]


def test_a_stopped_queue_can_be_resumed():
    result = explain("a", flavor(), *queue("q", 4, stopPolicy="Hold"), job("a", queue="q"))
    assert remedies(result) == [["set the stopPolicy of ClusterQueue q to None"]]


def test_work_behind_a_blocked_head_is_told_what_frees_the_head():
    fleet = [flavor(), *queue("q", 4, queueingStrategy="StrictFIFO")]
    result = explain("b", *fleet, job("a", 6, queue="q"), job("b", queue="q", at=1))
    assert sorted(remedies(result)) == [
        ["raise its priority from 0 to 1"],
        [f"raise the {GPU} quota of ClusterQueue q on flavor plain from 4 to 7"],
    ]


@pytest.mark.parametrize("isolated", [False, True])
def test_a_victim_is_told_who_displaced_it_and_under_which_policy(isolated):
    quota = queue("q", 4, preemption={"withinClusterQueue": "LowerPriority"})
    objects = [*running("old", 4, queue="q", on="n"), workload("new", 2, queue="q", priority=7)]
    result = explain("old", flavor(), *quota, *objects, isolated=isolated)
    assert result["state"] == "evicted"
    assert "by default/new under withinClusterQueue: LowerPriority" in result["text"]
    assert ["raise its priority from 0 to 7"] in remedies(result)


def test_work_that_runs_is_explained_by_the_room_that_it_met():
    clusters = [*cluster("east", node("n", 4)), *cluster("west", node("n", 3))]
    result = explain("a", policy(), *clusters, job("a", 2), job("b", 2, at=1), job("c", 2, at=2))
    ranked = [(each["name"], each["available"]) for each in result["clusters"]["clusters"]]
    assert (result["state"], ranked) == ("runs", [("east", 2), ("west", 1)])
    assert result["nodes"][0]["podSets"][0]["chosen"][0]["node"] == "n"
    assert result["search"]["plans"] == 0


def test_work_that_waits_in_a_member_is_offered_that_members_quota():
    east = [*cluster("east", node("n")), *inside("east", flavor(), *queue("q", 1))]
    result = explain("east:default/job/a", policy(), *east, job("a", 2, queue="q"))
    assert remedies(result) == [
        [f"raise the {GPU} quota of ClusterQueue east:q on flavor plain from 1 to 2"]
    ]


def test_a_deployment_that_is_admitted_pod_by_pod_is_explained_as_a_whole():
    result = explain("web", flavor(), *queue("q", 3), deployment("web", 5, queue="q"))
    assert sorted(remedies(result)) == [
        ["ask for 3 replicas, not 5"],
        [f"raise the {GPU} quota of ClusterQueue q on flavor plain from 3 to 5"],
    ]


def test_a_workload_that_a_member_forms_for_one_pod_answers_to_its_key():
    east = [*cluster("east", node("n")), *inside("east", flavor(), *queue("q", 1))]
    objects = [policy(), *east, deployment("web", 2, queue="q")]
    for key, entry in apportion.plan(objects).to_dict()["workloads"].items():
        assert explain(key, *objects)["workloads"][key]["state"] == entry["state"]


def test_an_uneven_division_is_offered_a_count_that_divides():
    uneven = job("a", pods=5)
    uneven["metadata"]["annotations"] = {"apportion.dev/strategy": "fill"}
    assert remedies(explain("a", node("m"), node("n"), uneven)) == [["ask for 4 replicas, not 5"]]


def test_two_billion_replicas_are_not_offered_a_node_each():
    result = explain("a", node("n", 4), job("a", pods=2_000_000_000))
    assert remedies(result) == [["ask for 4 replicas, not 2,000,000,000"]]


def test_nothing_is_offered_that_was_not_planned():
    result = explain("a", node("n", 2), job("a", pods=3), plans=0)
    assert (result["remedies"], result["search"]) == ([], {"plans": 0, "cutShort": True})


@pytest.mark.parametrize("name", ["train", "default/train", "job/train", "default/job/train"])
def test_a_key_may_be_shortened(name):
    assert explain(name, node("n"), job("train"), job("retrain"))["key"] == "default/job/train"


def test_an_ambiguous_or_unknown_name_lists_the_keys_that_it_might_mean():
    with pytest.raises(apportion.InputError, match="default/deployment/a, default/job/a"):
        explain("a", node("n"), job("a"), deployment("a", 1))
    with pytest.raises(apportion.InputError, match=r"did you mean default/job/train\?"):
        explain("trian", node("n"), job("train"), job("other"))


def make(change, objects, name):
    """Edit manifests as a user who follows the advice would."""
    (spec,) = (each["spec"] for each in of_kind(objects, "Job") if each["metadata"]["name"] == name)
    pod = spec["template"]["spec"]
    match change["change"]:
        case "quota":
            for each in of_kind(objects, "ClusterQueue"):
                if each["metadata"]["name"] == change["clusterQueue"]:
                    quota = each["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
                    quota["nominalQuota"] = change["to"]
        case "priority":
            objects.append(priority_class(change["to"]))
            pod["priorityClassName"] = f"p{change['to']}"
        case "replicas":
            spec["parallelism"] = change["to"]
        case "request":
            pod["containers"][0]["resources"]["limits"][change["resource"]] = change["to"]
        case "toleration":
            pod["tolerations"] = [{key: change[key] for key in ("key", "value", "effect")}]
        case "nodes":
            add_nodes(objects, change["like"], change["count"])


def add_nodes(objects, like, count):
    (model,) = (each for each in of_kind(objects, "Node") if node_key(each) == like)
    for number in range(1, count + 1):
        name = f"{model['metadata']['name']}-new-{number}"
        objects.append(model | {"metadata": model["metadata"] | {"name": name}})
    for each in of_kind(objects, "Cluster"):
        if each["metadata"]["name"] == model["metadata"]["annotations"][MEMBER]:
            for resource, amount in model["status"]["allocatable"].items():
                each["status"]["resourceSummary"]["allocatable"][resource] += amount * count


@settings(max_examples=40)
@given(fleets(taints=True), st.booleans())
def test_every_suggested_change_works(objects, atomic):
    plan = apportion.plan(objects, atomic=atomic).to_dict()
    for name in [each["metadata"]["name"] for each in of_kind(objects, "Job")][-2:]:
        key = f"default/job/{name}"
        result = explain(name, *objects, atomic=atomic)
        assert (result["state"] == "runs") == runs(plan, key)
        for remedy in result["remedies"]:
            changed = copy.deepcopy(objects)
            for change in remedy["changes"]:
                make(change, changed, name)
            after = apportion.plan(changed, atomic=atomic).to_dict()
            assert runs(after, key), remedy
            others = (f"default/job/{each['metadata']['name']}" for each in of_kind(objects, "Job"))
            stopped = {each for each in others if runs(plan, each) and not runs(after, each)}
            assert stopped <= {*remedy["evicts"], *remedy["holdsBack"]}


@pytest.mark.parametrize("corpus", ["admit", "place"])
def test_work_of_the_corpora_is_explained_as_it_was_planned(corpus):
    for (case,) in (each.values for each in cases(corpus)[::9]):
        options = {"isolated": case.get("options", {}).get("isolated", False)}
        plan = as_settled(apportion.plan(case["objects"], **options).to_dict())
        for key, entry in list(plan["workloads"].items())[-1:]:
            told = explain(key, *case["objects"], plans=8, **options)["workloads"][key]
            assert told.items() >= {k: v for k, v in entry.items() if k != "stranded"}.items()
        for key, entry in list(plan["bindings"].items())[-1:]:
            assert explain(key, *case["objects"], plans=8, **options)["binding"] == entry
