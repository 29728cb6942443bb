"""Preemption over time. Which victims Kueue picks is in the conformance corpus."""

import pytest

from apportion._admit import reasons
from apportion._model.queues import AdmitSettings, Preemption
from tests.admit.builders import (
    BY_PRIORITY,
    RECLAIM,
    Cluster,
    cohort,
    group,
    job,
    pods,
    queue,
    running,
)


def test_a_victim_records_who_displaced_it_and_under_which_policy():
    queues = queue("a", 2, cohort="c", preemption=RECLAIM), queue("b", 0, cohort="c")
    cluster = Cluster(*queues, running(job("guest", "b", 2)), job("owner", "a", 2))
    assert cluster.settle() == ["owner"]
    assert list(map(str, cluster.evictions)) == [
        "preempted by owner under reclaimWithinCohort: Any (InCohortReclamation)"
    ]


def test_a_preemptor_waits_until_its_victims_are_released():
    work = running(job("low", "a", 3)), job("high", "a", 4, priority=1), job("small", "a", 1)
    cluster = Cluster(queue("a", 4, preemption=BY_PRIORITY), *work)
    assert (cluster.settle("linger"), cluster.victims) == ([], ["low"])
    assert cluster.why("high") == reasons.AwaitingVictims(("low",))
    assert cluster.why("small") == reasons.BehindHead("a", "high")
    assert cluster.release("low").settle("linger") == ["high"]


def test_a_requeued_victim_does_not_get_in_ahead_of_its_preemptor():
    """The victim would borrow from a lower cohort than the preemptor, which puts it first."""
    eager = Preemption("Never", "Any", "LowerPriority")
    values = [
        cohort("low", "top", quota=4),
        queue("a", 0, cohort="top", preemption=eager),
        queue("b", 0, cohort="low"),
        queue("c", 0, cohort="low"),
        cohort("top", quota=2),
    ]
    work = running(job("wide", "b", 3)), running(job("kept", "c", 2, priority=9))
    cluster = Cluster(*values, *work, job("urgent", "a", 3, priority=5))
    assert (cluster.settle("requeue"), cluster.victims) == (["urgent"], ["wide"])


def test_work_that_would_evict_each_other_for_ever_keeps_what_runs():
    """The first could reclaim for two pods, would then start all four, and so be evicted again."""
    eager = Preemption("Never", "Any", "LowerPriority")
    queues = (
        queue("a", 2, cohort="c", preemption=RECLAIM),
        queue("b", 2, cohort="c", preemption=eager),
    )
    first = running(job("first", "a", pods(1, 4, min_count=2)))
    cluster = Cluster(*queues, first, job("second", "b", 4, priority=5))
    cluster.settle("requeue")
    assert (cluster.holding, cluster.victims) == (["second"], ["first"])
    assert cluster.why("first") == reasons.PreemptionWouldLoop(("second",))
    cluster.add(job("later", "a", 0)).settle("requeue")
    cluster.finish("later").settle("requeue")
    assert (cluster.holding, cluster.victims) == (["second"], [])


@pytest.mark.parametrize("weight", [0, 10_000_000])
def test_equals_of_extreme_weight_leave_each_other_alone(weight):
    queues = [queue(name, 0, weight, cohort="c", preemption=RECLAIM) for name in "ab"]
    values = AdmitSettings(fair_sharing=True), cohort("c", quota=4), *queues
    cluster = Cluster(*values, running(job("first", "a", 4)), job("second", "b", 4))
    assert (cluster.settle("requeue"), cluster.victims) == ([], [])


def test_work_gets_a_second_look_when_an_admission_exposes_a_victim():
    queues = [
        queue("a", 4, cohort="c", preemption=Preemption("Never", "LowerPriority")),
        queue("b", 4, cohort="c"),
        queue("d", 0, cohort="c"),
    ]
    work = running(job("big", "b", 4)), running(job("safe", "d", 1, priority=9))
    cluster = Cluster(*queues, *work, job("owner", "a", 4, priority=5))
    assert cluster.settle() == []
    assert cluster.add(job("extra", "b", 1, priority=9)).settle() == ["extra", "owner"]
    assert cluster.victims == ["big"]


def test_a_flavor_scan_that_never_ends_does_not_block_the_queue():
    """The two pod sets' scans wrap out of step, and a third always needs preemption."""
    quota = (group(plain=9, spare=9, third=9), group("disk", fourth=1))
    stuck = job("stuck", "a", pods(1), pods(9, name="aide"), pods({"disk": 1}, name="store"))
    holder = running(job("holder", "a", pods({"disk": 1})), "fourth")
    cluster = Cluster(queue("a", quota), holder, stuck, job("behind", "a", 1))
    assert cluster.settle() == ["behind"]
    assert cluster.why("stuck") == reasons.FlavorScanLoops("a")
