"""Workloads and settings coming, changing and going."""

import pytest
from msgspec.structs import replace

from apportion._admit import reasons
from apportion._model.frozen import FrozenMap
from apportion._model.holds import IncompletePodGroup
from apportion._model.pods import Namespace
from apportion._model.queues import (
    AdmissionCheck,
    AdmitSettings,
    CheckRule,
    Flavor,
    LocalQueue,
    Quota,
)
from apportion._model.selectors import Selector
from tests.admit.builders import BY_PRIORITY, Cluster, cohort, group, job, pods, queue, running


def test_work_that_ends_makes_way_for_parked_work():
    cluster = Cluster(queue("a", 4), job("one", "a", 4), job("two", "a", 3))
    assert cluster.settle() == ["one"]
    assert cluster.finish("one").settle() == ["two"]


def test_more_quota_in_the_cohort_wakes_its_queues():
    cluster = Cluster(queue("a", 1, cohort="c"), job("big", "a", 4))
    assert cluster.settle() == []
    assert cluster.add(cohort("c", quota=3)).settle() == ["big"]


def test_a_queue_that_leaves_its_cohort_takes_its_quota_along():
    cluster = Cluster(queue("a", 1, cohort="c"), queue("b", 9, cohort="c"), job("one", "a", 4))
    cluster.settle()
    assert cluster.add(queue("b", 9), job("two", "a", 1)).settle() == []
    assert cluster.admitter.cohorts()["c"].rows[0].nominal == 1


def test_work_may_arrive_before_its_queue_and_flavor():
    cluster = Cluster(job("early", "a", 1))
    assert cluster.why("early") == reasons.NoLocalQueue("lab", "a")
    cluster.admitter.put(LocalQueue("lab", "a", "a"))
    assert str(cluster.why("early")) == "ClusterQueue a does not exist"
    cluster.admitter.put(queue("a", 1))
    assert cluster.settle() == []
    assert str(cluster.why("early")) == "ClusterQueue a names the missing ResourceFlavor plain"
    assert cluster.add(Flavor("plain")).settle() == ["early"]


def test_labelling_a_namespace_lets_its_work_in():
    selective = queue("a", 1, namespace_selector=Selector.of({"team": "ml"}))
    cluster = Cluster(selective, job("one", "a", 1))
    assert cluster.settle() == []
    assert cluster.why("one") == reasons.NamespaceNotSelected("a", "lab", "team=ml")
    assert cluster.add(Namespace("lab", FrozenMap(team="ml"))).settle() == ["one"]


def test_reclaimable_pods_give_their_quota_back():
    wide = running(job("wide", "a", pods(1, 4)))
    cluster = Cluster(queue("a", 4), wide, job("next", "a", 3))
    assert cluster.settle() == []
    assert cluster.add(replace(wide, pod_sets=(pods(1, 4, reclaimable=3),))).settle() == ["next"]


def test_reclaimable_pods_are_not_asked_for_again():
    cluster = Cluster(queue("a", 2), job("rest", "a", pods(1, 4, reclaimable=2)))
    cluster.settle()
    assert cluster.given("rest").count == 2


def test_deactivated_work_is_evicted_and_stays_out():
    paused = running(job("paused", "a", 1, active=False))
    cluster = Cluster(queue("a", 1), paused)
    assert cluster.settle("requeue") == []
    assert [(e.victim, e.reason) for e in cluster.evictions] == [("paused", "Deactivated")]
    assert cluster.why("paused") == reasons.Deactivated()


@pytest.mark.parametrize(
    ("stopped", "reason"),
    [
        (queue("a", 2, stop_policy="HoldAndDrain"), "ClusterQueueStopped"),
        (LocalQueue("lab", "a", "a", "HoldAndDrain"), "LocalQueueStopped"),
    ],
)
def test_draining_evicts_and_resuming_admits_again(stopped, reason):
    cluster = Cluster(queue("a", 2), job("one", "a", 1))
    cluster.settle()
    assert cluster.add(stopped).settle("requeue") == []
    assert [(e.victim, e.reason) for e in cluster.evictions] == [("one", reason)]
    assert cluster.add(queue("a", 2)).settle() == ["one"]


def test_hold_takes_back_reservations_but_not_admissions():
    held = queue("a", 2, stop_policy="Hold", checks=(CheckRule("scan"),))
    work = running(job("runs", "a", 1)), running(job("reserved", "a", 1), awaited=("scan",))
    cluster = Cluster(AdmissionCheck("scan"), held, *work)
    cluster.settle()
    assert cluster.victims == ["reserved"]


def checked():
    quota = group(plain=1, spare=1)
    rules = (CheckRule("scan"), CheckRule("provision", ("spare",)))
    checks = AdmissionCheck("scan"), AdmissionCheck("provision")
    cluster = Cluster(
        *checks, queue("a", quota, checks=rules), job("one", "a", 1), job("two", "a", 1)
    )
    cluster.settle()
    return cluster


def report(cluster, key, **states):
    admission = cluster.admitter.admission(key)
    cluster.add(replace(cluster.workloads[key], admission=admission, checks=FrozenMap(states)))


def test_quota_is_reserved_until_the_checks_of_the_chosen_flavor_are_ready():
    cluster = checked()
    assert cluster.why("one") == reasons.AwaitingChecks(("scan",))
    assert cluster.why("two") == reasons.AwaitingChecks(("provision", "scan"))
    report(cluster, "one", scan="Ready")
    report(cluster, "two", scan="Ready", provision="Pending")
    assert cluster.settle() == ["one"]
    usage = cluster.admitter.cluster_queue_usage("a")
    assert (usage.reserving, usage.admitted) == (2, 1)
    assert [(row.reserved, row.admitted) for row in usage.rows] == [(1, 1), (1, 0)]


@pytest.mark.parametrize("state", ["Retry", "Rejected"])
def test_a_failed_check_evicts(state):
    cluster = checked()
    report(cluster, "one", scan=state)
    assert cluster.settle("requeue") == []
    assert [(e.victim, e.reason) for e in cluster.evictions] == [("one", "AdmissionCheck")]
    assert cluster.why("one") == reasons.AdmissionCheckFailed("scan", state)


def test_a_missing_check_makes_the_queue_inactive():
    cluster = Cluster(queue("a", 1, checks=(CheckRule("scan"),)), job("one", "a", 1))
    assert cluster.settle() == []
    assert cluster.admitter.cluster_queues()["a"].inactive[0] == "AdmissionCheckNotFound"


def test_unmanaged_work_is_counted_but_never_touched():
    theirs = running(job("theirs", "a", 2, managed=False, active=False))
    waiting, urgent = job("waiting", "a", 1, managed=False), job("urgent", "a", 3, priority=9)
    cluster = Cluster(queue("a", 4, preemption=BY_PRIORITY), theirs, waiting, urgent)
    assert (cluster.settle(), cluster.victims) == ([], [])
    assert cluster.why("waiting") == reasons.NotManaged()
    assert cluster.admitter.local_queue_usage("lab/a").pending == 2


def test_work_on_a_flavor_that_the_queue_dropped_still_counts_in_the_cohort():
    queues = queue("a", group(spare=1), cohort="c"), queue("b", 2, cohort="c")
    cluster = Cluster(running(job("old", "a", 2)), *queues, job("new", "b", 1))
    assert cluster.settle() == []
    assert cluster.finish("old").settle() == ["new"]


def test_a_cohort_cycle_stops_only_its_tree_until_it_is_mended():
    cohorts = cohort("x", "y"), cohort("y", "x"), cohort("under", "y")
    queues = queue("a", 1, cohort="under"), queue("b", 1, cohort="sound")
    cluster = Cluster(*cohorts, *queues, job("stuck", "a", 1), job("fine", "b", 1))
    assert cluster.settle() == ["fine"]
    assert list(map(str, cluster.admitter.warnings())) == [
        "Cohort x: spec.parentName: the cohorts form a cycle (x -> y -> x), "
        "so their queues admit nothing"
    ]
    assert cluster.add(cohort("x")).settle() == ["stuck"]
    assert cluster.admitter.warnings() == []


def test_a_cohort_reports_all_that_lies_under_it():
    cohorts = cohort("top", quota=5), cohort("mid", "top", group(plain=Quota(1, None, 0)))
    cluster = Cluster(*cohorts, queue("a", 2, cohort="mid"), job("one", "a", 6))
    cluster.settle()
    usage = cluster.admitter.cohorts()
    assert {name: (u.rows[0].nominal, u.rows[0].reserved) for name, u in usage.items()} == {
        "mid": (3, 6),
        "top": (8, 6),
    }


def test_sums_past_64_bits_are_exact():
    cluster = Cluster(queue("a", 2**70), job("most", "a", pods(2**60, 1024)), job("more", "a", 1))
    assert cluster.settle() == ["most"]


def test_an_incomplete_pod_group_waits_for_its_pods():
    cluster = Cluster(queue("q", 4), job("group", "q", 1, hold=IncompletePodGroup(2)))
    assert cluster.settle() == []
    assert cluster.why("group") == IncompletePodGroup(2)
    assert "lacks 2 Pods" in str(cluster.why("group"))


def test_a_stopped_queue_that_is_alone_in_its_cohort_still_has_a_share():
    stopped = queue("stopped", 2, cohort="lab", stop_policy="Hold")
    tree = cohort("lab", "org"), stopped, queue("lender", 8, cohort="org")
    cluster = Cluster(AdmitSettings(fair_sharing=True), *tree, running(job("old", "stopped", 5)))
    assert cluster.admitter.cluster_queue_usage("stopped").weighted_share == 300


def test_under_fair_sharing_a_cohort_wins_an_exact_tie_with_a_queue():
    tree = cohort("org", quota=4), cohort("lab", "org")
    queues = queue("near", 0, cohort="org"), queue("far", 0, cohort="lab")
    work = job("a", "near", 4, created=1), job("b", "far", 4, created=1)
    assert Cluster(AdmitSettings(fair_sharing=True), *tree, *queues, *work).settle() == ["b"]
