import copy

import pytest

from apportion._manifests import collect
from apportion._manifests.whatif.overlays import overlay
from apportion._model.errors import InputError
from tests.builders import (
    KUEUE,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    manifest,
    node,
    pod,
    policy,
    queue,
)
from tests.manifests.fleets import (
    applied,
    documents,
    edited,
    running_deployment,
    running_job,
    what_if,
    written,
)

CLASS_LABEL = "metadata.labels.kueue~x-k8s~io/priority-class"
TRAIN, WEB = "default/job/train", "default/deployment/web"


def dump():
    return [node("a"), flavor(), *queue("q", 2), *running_job("train", 2, queue="q", on="a")]


def propagated():
    objects = [*cluster("east", node("n", 8)), *cluster("west", node("n", 4)), policy()]
    objects.append(deployment("web", 2))
    return [*objects, *written(*objects), *inside("east", *running_deployment("web", "n", "n"))]


def test_an_overlay_keeps_the_live_uid_and_status_and_changes_no_input():
    live = edited(edited(job("j"), "metadata.uid", "u1"), "status.succeeded", 1)
    before = collect(documents([live]))
    saved = copy.deepcopy([obj.raw for obj in before])
    (after,) = overlay(before, documents([job("j", pods=5)]))
    assert (after.meta.uid, after.at("status.succeeded"), after.at("spec.parallelism")) == (
        "u1",
        1,
        5,
    )
    assert [obj.raw for obj in before] == saved


def test_more_quota_lets_a_waiting_job_start():
    objects = [*dump(), job("next", 2, queue="q")]
    assert what_if(objects)["workloads"]["default/job/next"]["state"] == "pending"
    assert what_if(objects, queue("q", 4))["workloads"]["default/job/next"]["state"] == "admitted"


def test_a_job_that_is_given_again_unchanged_keeps_running():
    found = what_if(dump(), [job("train", 2, queue="q")])
    assert not found["workloads"][TRAIN]["new"]
    assert found["packing"][TRAIN]["nodes"] == {}


@pytest.mark.parametrize("change", [{"gpus": 3}, {"gpus": 2, "pods": 2}])
def test_a_job_that_grows_queues_again(change):
    found = what_if(dump(), [job("train", queue="q", **change)])
    assert found["workloads"][TRAIN]["state"] == "pending"


def test_a_waiting_workload_follows_its_job_to_another_queue():
    objects = [flavor(), *queue("q", 1), *queue("big", 8), job("train", 4, queue="q")]
    found = what_if(applied(objects, written(*objects)), [job("train", 4, queue="big")])
    assert (found["workloads"][TRAIN]["state"], len(found["workloads"])) == ("admitted", 1)


def test_workloads_follow_their_priority_class():
    def priority(name, value):
        return manifest(KUEUE, "WorkloadPriorityClass", name, value=value)

    rival = edited(job("rival", 2, queue="q", at=5), CLASS_LABEL, "low")
    objects = [*dump(), rival, priority("low", 0), priority("high", 9)]
    objects = applied(objects, queue("q", 2, preemption={"withinClusterQueue": "LowerPriority"}))
    objects = applied(objects, written(*objects))
    assert what_if(objects)["workloads"][TRAIN]["state"] == "admitted"
    for change in (priority("low", 5), edited(rival, CLASS_LABEL, "high")):
        assert what_if(objects, [change])["workloads"][TRAIN]["state"] == "preempted"


def test_a_deployment_with_new_requests_replaces_its_pods():
    objects = [node("a", 5), *running_deployment("web", "a", "a")]
    assert what_if(objects, [deployment("web", 2, gpus=2)])["packing"][WEB]["nodes"] == {"a": 2}


def test_a_binding_follows_its_policy():
    west_only = edited(policy(), "spec.placement.clusterAffinity.clusterNames", ["west"])
    assert what_if(propagated())["bindings"][WEB]["clusters"] == {"east": 2}
    assert what_if(propagated(), [west_only])["packing"][WEB]["nodes"] == {"west/n": 2}


def test_an_edit_goes_to_the_only_cluster_that_has_the_object():
    objects = inside("east", flavor(), *queue("q", 1), job("train", 2, queue="q"))
    assert what_if(objects, queue("q", 2))["workloads"][f"east:{TRAIN}"]["state"] == "admitted"
    with pytest.raises(InputError, match="is in the clusters east, west"):
        what_if([*objects, *inside("west", *queue("q", 1))], queue("q", 2))


def test_the_pods_of_a_lost_node_are_planned_again():
    daemon = pod("agent", "a", ownerReferences=[{"kind": "DaemonSet", "name": "agent"}])
    objects = [node("a"), node("b"), *running_deployment("web", "a", "b"), pod("solo", "a"), daemon]
    found = what_if(objects, without=["node/a"])
    assert {key: each["nodes"] for key, each in found["packing"].items()} == {WEB: {"b": 1}}
    outcomes = {key: each["outcome"] for key, each in found["disrupted"].items()}
    assert outcomes == {WEB: "moves", "default/pod/solo": "lost"}


def test_losing_the_last_node_leaves_its_pods_unplaced():
    assert what_if(dump(), without=["Node/a"])["packing"][TRAIN]["unplaced"] == 1


def test_work_tied_to_a_lost_node_by_its_topology_is_admitted_again():
    levels = [{"nodeLabel": "kubernetes.io/hostname"}]
    objects = [
        *(node("a", 2), node("b", 4), manifest(KUEUE, "Topology", "t", spec={"levels": levels})),
        *(flavor(topologyName="t"), *queue("q", 2), job("train", 2, queue="q")),
    ]
    objects = applied(objects, written(*objects))
    assert what_if(objects)["packing"][TRAIN]["nodes"] == {"a": 1}
    assert what_if(objects, without=["node/a"])["packing"][TRAIN]["nodes"] == {"b": 1}


def test_the_replicas_of_a_lost_cluster_are_placed_again():
    found = what_if(propagated(), without=["cluster/east"])
    assert found["bindings"][WEB]["clusters"] == {"west": 2}
    assert found["packing"][WEB]["nodes"] == {"west/n": 2}


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("cluster/est", "no cluster est; did you mean cluster/"),
        ("node/east/m", "no node east/m; did you mean node/east/n"),
        ("node/n", "say node/east/n or node/west/n"),
        ("east", "expected KIND/NAME"),
        ("deployment/wbe", "no deployment/wbe; did you mean default/deployment/web"),
    ],
)
def test_a_name_that_is_unknown_or_ambiguous_is_refused(argument, words):
    with pytest.raises(InputError, match=words):
        what_if(propagated(), without=[argument])
