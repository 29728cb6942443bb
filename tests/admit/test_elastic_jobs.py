"""Elastic jobs, from their first plan through a change of size."""

import copy

import pytest

import apportion
from tests.builders import flavor, job, node, owned_by, pod, priority_class, queue
from tests.manifests.fleets import written
from tests.manifests.redaction.test_redaction import all_redacted

ELASTIC = {"kueue.x-k8s.io/elastic-job": "true"}
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def elastic(pods, **rest):
    made = job("grows", 1, pods=pods, queue="q", **rest)
    made["metadata"] |= {"annotations": dict(ELASTIC), "generation": pods}
    made["spec"]["completions"] = 100
    return made


def as_admitted(*objects):
    """With the Workloads that a plan of them writes."""
    return [*objects, *(each for each in written(*objects) if each["kind"] == "Workload")]


def resized(objects, pods):
    """Two of its Pods run, and its parallelism has been changed."""
    objects = copy.deepcopy(objects)
    (grown,) = (each for each in objects if each["metadata"]["name"] == "grows")
    grown["spec"]["parallelism"] = grown["metadata"]["generation"] = pods
    owner = owned_by(grown)
    return [*objects, node("n", 8), *(pod(f"p{n}", "n", ownerReferences=owner) for n in (0, 1))]


def slices(document):
    """The state and pods of each of its Workloads, the earlier slice first."""
    own = [(key, e) for key, e in document["workloads"].items() if "grows" in key]
    own.sort(key=lambda each: "replaces" in each[1])
    return [(e["state"], e.get("podSets", {}).get("main", {}).get("count")) for _, e in own]


def reserved(document):
    rows = document["clusterQueues"]["q"]["flavorsReservation"]
    return [each["resources"][0]["total"] for each in rows]


@pytest.mark.parametrize("atomic", [False, True])
def test_a_larger_slice_needs_quota_and_nodes_only_for_the_added_pods(atomic):
    objects = resized(as_admitted(flavor(), *queue("q", 5), elastic(2)), 5)
    document = apportion.plan(objects, atomic=atomic).to_dict()
    assert (slices(document), reserved(document)) == ([("admitted", 5)], ["5"])
    assert sum(each["nodes"].get("n", 0) for each in document["packing"].values()) == 3
    assert not document["undecided"]


def test_the_job_runs_on_while_its_larger_slice_waits_for_its_own_flavor():
    queues = [flavor(), flavor("spare"), *queue("q", {"plain": 4, "spare": 8})]
    document = apportion.plan(resized(as_admitted(*queues, elastic(2)), 5)).to_dict()
    assert (slices(document), reserved(document)) == (
        [("admitted", 2), ("pending", None)],
        ["2", "0"],
    )
    (waiting,) = (each for each in document["workloads"].values() if "replaces" in each)
    assert waiting["message"].startswith(
        "it needs 3 nvidia.com/gpu, and ClusterQueue q has 2 unused"
    )


def test_a_snapshot_keeps_what_makes_a_job_elastic_and_links_its_slices():
    objects = as_admitted(*resized(as_admitted(flavor(), *queue("q", 4), elastic(2)), 5))
    unique = [*{(each["kind"], each["metadata"]["name"]): each for each in objects}.values()]
    document = apportion.plan(all_redacted(unique)).to_dict()
    assert slices(document) == [("admitted", 2), ("pending", None)]


def test_a_slice_that_is_resized_in_place_is_written_with_its_new_count():
    objects = resized(as_admitted(flavor(), *queue("q", 4), elastic(3)), 2)
    (only,) = (each for each in written(*objects) if each["kind"] == "Workload")
    assert only["spec"]["podSets"][0]["count"] == 2


def test_a_larger_slice_may_preempt():
    setup = [flavor(), priority_class(1), *queue("q", 4, **PREEMPTS)]
    before = as_admitted(*setup, elastic(2, priority=1), job("low", 2, queue="q"))
    document = apportion.plan(resized(before, 4)).to_dict()
    assert document["workloads"]["default/job/low"]["state"] == "preempted"
    assert slices(document) == [("admitted", 4)]


def test_once_the_running_slice_is_preempted_the_next_asks_for_all_its_pods():
    before = as_admitted(flavor(), priority_class(1), *queue("q", 4, **PREEMPTS), elastic(2))
    document = apportion.plan(
        [*resized(before, 5), job("high", 3, queue="q", priority=1)]
    ).to_dict()
    assert slices(document) == [("preempted", None), ("pending", None)]
    (waiting,) = (each for each in document["workloads"].values() if "replaces" in each)
    assert waiting["message"].startswith("it needs 5 ")


def test_scaling_down_frees_quota_at_once():
    before = as_admitted(flavor(), *queue("q", 4), elastic(4))
    document = apportion.plan([*resized(before, 2), job("next", 2, queue="q")]).to_dict()
    assert slices(document) == [("admitted", 2)]
    assert document["workloads"]["default/job/next"]["state"] == "admitted"


@pytest.mark.parametrize(("pods", "change"), [(4, "grows"), (5, "waits")])
def test_growth_is_no_harm_whether_or_not_it_must_wait(pods, change):
    before = as_admitted(flavor(), *queue("q", 4), elastic(2))
    found = apportion.diff(resized(before, 2), resized(before, pods)).to_dict()
    assert ([each["change"] for each in found["work"]], found["harm"]) == ([change], [])


def test_a_simulation_runs_the_job_while_its_larger_slice_waits():
    before = as_admitted(flavor(), *queue("q", 4), elastic(2))
    summary = apportion.simulate(resized(before, 5), run_time="100s").to_dict()["summary"]
    assert (summary["finished"], summary["seconds"] <= 100) == (1, True)
