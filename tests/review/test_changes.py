"""What `diff` says of a change of configuration."""

import pytest

import apportion
from tests.audit.fleets import (
    cluster_queue,
    edited,
    local_queue,
    namespace,
    on,
    propagation,
    research,
    sound,
)
from tests.builders import GPU, flavor, job, node, priority_class, running

A100 = {"gpu": "a100"}
REPOSITORY = edited(sound(), without=["Node", "Namespace"])


def review(before, *changes, without=()):
    return apportion.diff(before, edited(before, *changes, without=without)).to_dict()


def quota(document):
    fields = ("object", "guaranteedBefore", "guaranteedAfter", "mostBefore", "mostAfter", "harm")
    return [tuple(map(each.get, fields)) for each in document["configuration"]["quota"]]


def access(document):
    return [(e["object"], e["message"], e["harm"]) for e in document["configuration"]["access"]]


@pytest.mark.parametrize(
    ("queue", "findings"),
    [
        (research(0), []),
        (research({"a1000": 8}), ["missing-flavor"]),
        (research(stopPolicy="Hold"), ["queue-inactive"]),
        (research(namespaceSelector=None), ["queue-selects-no-namespace"]),
    ],
)
def test_a_queue_that_loses_everything_is_harm_without_any_work(queue, findings):
    document = review(REPOSITORY, queue)
    assert quota(document) == [("ClusterQueue research", "8", "0", "8", "0", True)]
    assert [f["rule"] for f in document["newFindings"] if f["severity"] != "note"] == findings
    assert document["harm"]
    undone = apportion.diff(edited(REPOSITORY, queue), REPOSITORY)
    assert (undone.harm, undone.changed) == ([], True)
    assert [
        f["rule"] for f in undone.to_dict()["goneFindings"] if f["severity"] != "note"
    ] == findings


def test_queues_alone_are_reviewed_as_if_their_flavors_existed():
    assert quota(review([research()], research(4))) == [
        ("ClusterQueue research", "8", "4", "8", "4", True)
    ]


def test_deleting_the_last_of_a_kind_is_no_mere_note():
    document = review(REPOSITORY, without=["ResourceFlavor"])
    assert [(f["rule"], f["severity"]) for f in document["newFindings"]] == [
        ("missing-flavor", "error")
    ]


def test_a_lending_limit_harms_the_queue_that_was_not_edited():
    lender = cluster_queue("lender", {"a100": 4}, cohortName="c")
    before = edited(REPOSITORY, research(4, cohortName="c"), lender)
    limited = cluster_queue(
        "lender", {"a100": {"nominalQuota": 4, "lendingLimit": 1}}, cohortName="c"
    )
    assert quota(review(before, limited)) == [("ClusterQueue research", "4", "4", "8", "5", True)]


def test_a_new_preemptor_is_named_and_is_no_harm_by_itself():
    before = edited(
        REPOSITORY, research(4, cohortName="c"), cluster_queue("b", {"a100": 4}, cohortName="c")
    )
    reclaims = cluster_queue(
        "b", {"a100": 4}, cohortName="c", preemption={"reclaimWithinCohort": "Any"}
    )
    document = review(before, reclaims)
    message = "b may now preempt it while it borrows (reclaimWithinCohort: Any)"
    assert (access(document), document["harm"]) == ([("ClusterQueue research", message, False)], [])


def test_renaming_a_queue_is_harm_only_if_its_users_get_less():
    def renamed(amount):
        changes = cluster_queue("lab", {"a100": amount}), local_queue("default", "lab")
        return review(sound(), *changes, without=["research"])

    assert renamed(8)["harm"] == []
    assert quota(renamed(6))[0] == ("LocalQueue default/main", "8", "6", "8", "6", True)


def test_a_narrower_selector_is_harm_unless_the_namespaces_show_otherwise():
    selecting = research(namespaceSelector={"matchLabels": {"team": "ml"}})
    assert review(edited(sound(), namespace("idle")), selecting)["harm"] == []
    assert review(REPOSITORY, selecting)["harm"] != []


def test_a_node_is_lost_unless_an_equal_one_replaces_it():
    before = edited(sound(), research(4))
    message = f"the work of research loses the node n2 (64 cpu, 4 {GPU})"
    assert access(review(before, without=["n2"])) == [("ResourceFlavor a100", message, True)]
    assert review(before, node("n3", 4, labels=A100), without=["n2"])["harm"] == []
    halves = (node(name, 2, labels=A100) for name in ("n3", "n4"))
    assert review(before, *halves, without=["n2"])["harm"] != []


@pytest.mark.parametrize(
    ("gpus", "zone", "pod"),
    [(4, "a", ""), (2, "a", f"a pod of more than 2 {GPU}"), (4, "b", "a pod that selects zone=a")],
)
def test_a_flavor_put_first_is_harm_if_its_nodes_do_not_suit_every_pod(gpus, zone, pod):
    nodes = [node(name, 4, labels=A100 | {"zone": "a"}) for name in ("n1", "n2")]
    nodes += (node(name, gpus, labels={"gpu": "t4", "zone": zone}) for name in ("t1", "t2"))
    t4 = flavor("t4", nodeLabels={"gpu": "t4"})
    before = edited(sound(), *nodes, t4, research({"a100": 8, "t4": 4}))
    ((_, message, harm),) = access(review(before, research({"t4": 4, "a100": 8})))
    assert message.startswith("now tries the flavor t4 before a100")
    assert (pod in message, harm) == (True, bool(pod))


def test_without_clusters_a_placement_is_judged_by_what_it_names():
    before = [propagation("p", placement=on("east", "west"))]
    assert review(before, propagation("p", placement=on("east")))["harm"] != []
    assert review(before, propagation("p", placement=on("east", "west", "north")))["harm"] == []
    assert review(before, propagation("p"))["harm"] == []


def test_a_deleted_priority_class_is_harm_unless_the_work_shows_that_none_names_it():
    before = [*sound(), priority_class(1), priority_class(2)]
    assert review(before, without=["p1"])["harm"] != []
    assert review([*before, job("j", queue="main", priority=2)], without=["p1"])["harm"] == []


def test_a_default_that_is_spelt_out_is_no_change_and_any_setting_is():
    explicit = research(queueingStrategy="BestEffortFIFO", stopPolicy="None")
    assert not apportion.diff(sound(), edited(sound(), explicit)).changed
    (change,) = review(sound(), research(queueingStrategy="StrictFIFO"))["configuration"]["objects"]
    assert change["fields"] == ["spec.queueingStrategy"]


def test_a_refused_edit_is_harm_and_leaves_the_queue_as_it_was():
    document = review(sound(), research(-1))
    assert [f["rule"] for f in document["newFindings"]] == ["refused-by-webhook"]
    assert (quota(document), document["harm"]) == ([], ["audit has 1 new error"])


def test_work_that_is_evicted_and_starts_again_is_harm():
    fleet = [
        flavor(),
        flavor("b"),
        local_queue("default", "q", "q"),
        *running("low", 4, queue="q", on="n"),
    ]
    spec = {
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "flavorFungibility": {"whenCanPreempt": "MayStopSearch"},
    }
    fleet += [cluster_queue("q", {"plain": 4, "b": 4}, **spec), priority_class(9), node("n", 8)]
    work = apportion.diff(fleet, with_=job("high", 4, queue="q", priority=9)).to_dict()["work"]
    assert [(e["key"], e["change"], e["after"]["state"], e["harm"]) for e in work] == [
        ("default/low", "preempted", "runs", True),
        ("default/job/high", "starts", "runs", False),
    ]


def test_undecided_work_is_harm_only_if_the_change_seems_to_stop_it():
    newer = job("j", 4, queue="main")
    newer["metadata"]["annotations"] = {"kueue.x-k8s.io/curfew": "22:00"}
    before = edited(sound(), research(4), newer)
    assert list(review(before, research(8))["undecided"]) == ["default/job/j"]
    assert review(before, research(8))["harm"] == []
    assert review(before, research(2))["harm"][0] == "work may stop (default/job/j)"


def test_rows_are_flat_and_share_their_keys():
    before = [*sound(), job("j", 4, queue="main")]
    rows = apportion.diff(before, with_=research(stopPolicy="Hold")).rows()
    assert {row["section"] for row in rows} == {
        "quota",
        "access",
        "newFindings",
        "work",
        "usage",
        "objects",
    }
    assert len({tuple(row) for row in rows}) == 1
    assert all(isinstance(value, str | bool | None) for row in rows for value in row.values())
