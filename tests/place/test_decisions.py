"""Reasons, warnings and explanations."""

import msgspec
import pytest

from apportion._model.clusters import ClusterAffinity, SpreadConstraint
from apportion._model.selectors import Taint
from tests.place.builders import binding, cluster, grade, placer_of

EVERY_CLUSTER = ((ClusterAffinity(), 1),)
DOWN = Taint("down", effect="NoExecute")


def spread(**bounds):
    return {"spread": tuple(SpreadConstraint(field, *pair) for field, pair in bounds.items())}


def groups(*names):
    return {"affinities": tuple(ClusterAffinity(f"on-{name}", names=(name,)) for name in names)}


@pytest.mark.parametrize("why", ["settled", "suspended", "other-scheduler"])
def test_a_binding_that_is_skipped_stays_where_it_is(why):
    work = binding(50, previous={"gone": 1, "ash": 49}, skip_reason=why)
    assert list(placer_of(cluster("ash")).schedule(work).clusters.items()) == [
        ("ash", 49),
        ("gone", 1),
    ]


def test_a_settled_binding_leaves_a_cluster_that_is_being_deleted():
    placer = placer_of(cluster("ash", deleting=True), cluster("birch"))
    work = binding(2, previous={"ash": 2}, skip_reason="settled")
    assert placer.reopened(work).skip_reason is None
    assert placer.schedule(work).clusters == {"birch": 2}


def test_clusters_can_be_passed_over():
    placer = placer_of(cluster("ash", 50), cluster("birch"))
    assert placer.schedule(binding(1), frozenset({"ash"})).clusters == {"birch": 1}
    assert placer.schedule(binding(1), frozenset({"ash", "birch"})).clusters == {"passed-over": 2}


def test_static_weights_with_no_rules_obey_spread_constraints():
    placer = placer_of(cluster("ash"), cluster("birch"))
    one = spread(cluster=(1, 1))
    assert placer.schedule(binding(2, division="static", on=one)).clusters == {"ash": 2}
    with_rule = binding(2, division="static", on=one | {"weights": EVERY_CLUSTER})
    assert placer.schedule(with_rule).clusters == {"ash": 1, "birch": 1}


@pytest.mark.parametrize(
    ("work", "cause", "words"),
    [
        (binding(31), "short-of-room", "only 30 can fit in the 2 clusters that it may use"),
        (binding(31), "short-of-room", "birch comes closest, but has insufficient cpu"),
        (binding(21, on=spread(cluster=(1, 1))), "spread-short-of-room", "20 can fit; birch comes"),
        (binding(on=spread(cluster=(3, 3))), "too-few-groups", "3 clusters, and may use only 2"),
        (binding(on=spread(region=(3, 3))), "too-few-groups", "3 regions, and may use only 2"),
        (binding(on=spread(region=(1, 1), cluster=(2, 2))), "regions-too-small", "1 region"),
        (binding(on=spread(cluster=(1, 0))), "no-groups-allowed", "no maxGroups"),
        (binding(on=spread(**{"": (1, 1)})), "unsupported-spread", "name neither"),
        (binding(on=groups("cedar")), "no-cluster-fits", "not tolerate (down:NoExecute)"),
        (binding(21, on=groups("ash", "birch")), "short-of-room", "on-ash; on-birch failed too"),
    ],
)
def test_each_refusal_has_its_own_cause_and_figures(work, cause, words):
    fleet = [cluster("ash", region="east"), cluster("birch", 20, region="west")]
    reason = placer_of(*fleet, cluster("cedar", taints=(DOWN,))).schedule(work)
    assert reason.to_dict()["reason"] == cause
    assert words in str(reason)
    assert not any(map(str.isdigit, reason.heading()))


@pytest.mark.parametrize(
    ("placer", "words"),
    [
        (placer_of(), "no Cluster objects"),
        (placer_of(cluster("ash", allocatable=None)), "none can fit: ash reports no resource"),
        (placer_of(cluster("ash", pods=999)), "only 1 can fit: ash is at its limit of pods"),
        (placer_of(cluster("ash", grades=(grade(1, 1),))), "its resource models"),
        (placer_of(cluster("ash"), nodes={"ash": 1}), "what fits on its nodes"),
    ],
)
def test_a_shortage_says_what_ran_out(placer, words):
    assert words in str(placer.schedule(binding(2)))


def test_where_none_fits_a_replica_the_closest_cluster_is_named():
    placer = placer_of(cluster("ash", 0), cluster("birch"), nodes={"birch": 0})
    assert str(placer.schedule(binding(on=spread(cluster=(1, 1))))) == (
        "it needs 1 replica in one cluster, and none can fit; "
        "birch comes closest, but is limited by what fits on its nodes"
    )


def warnings(work):
    placer = placer_of(cluster("ash", 3, zones=("a",)), cluster("birch", zones=("b",)))
    return [warning.message for warning in placer.warnings(work, placer.schedule(work))]


def test_copies_and_static_weights_beyond_a_clusters_capacity_warn():
    assert warnings(binding(4, division="duplicated")) == [
        "Duplicated does not check capacity: ash gets 4 but can fit 3"
    ]
    assert warnings(binding(8, division="static")) == [
        "static weights do not check capacity: ash gets 4 but can fit 3"
    ]


def test_replicas_that_fit_or_already_run_do_not_warn():
    assert warnings(binding(3, division="duplicated")) == []
    assert warnings(binding(9, division="duplicated", previous={"ash": 6})) == []


def test_counts_that_karmada_ignores_warn():
    (zones,) = warnings(binding(on=spread(zone=(2, 2), cluster=(1, 2))))
    assert "ignores zone counts" in zones
    static = binding(division="static", on=spread(cluster=(1, 1)) | {"weights": EVERY_CLUSTER})
    assert warnings(static) == ["Karmada ignores minGroups and maxGroups under static weights"]


def test_an_explanation_has_each_clusters_verdict_estimates_and_rank():
    fleet = [cluster("ash", 60), cluster("birch", 64, grades=(grade(8, 4),))]
    fleet += [cluster("cedar", taints=(DOWN,)), cluster("elm", 2)]
    placer = placer_of(*fleet, nodes={"ash": 9, "birch": 20})
    facts = placer.explain(binding(6, previous={"elm": 1}, on=spread(cluster=(1, 2))))
    assert [
        (c.name, c.rank, c.score, c.summary, c.models, c.nodes, c.available, c.replicas)
        for c in facts.clusters
    ] == [
        ("elm", 1, 100, 2, None, None, 3, 1),
        ("birch", 2, 0, 64, 32, 20, 20, 5),
        ("ash", 3, 0, 60, None, 9, 9, None),
        ("cedar", None, None, 10, None, None, None, None),
    ]
    cedar = msgspec.to_builtins(facts)["clusters"][-1]
    assert (cedar["ruledOut"], cedar["taint"]["key"]) == ("taint", "down")


def test_an_explanation_names_the_affinity_groups_that_failed():
    placer = placer_of(cluster("ash", 1), cluster("birch"))
    facts = placer.explain(binding(2, on=groups("ash", "birch")))
    assert facts.affinity == "on-birch"
    assert [(f.affinity, f.reason.available) for f in facts.failed_affinities] == [("on-ash", 1)]
    assert [(c.name, c.ruled_out) for c in facts.clusters] == [("birch", None), ("ash", "affinity")]
