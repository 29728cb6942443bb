"""Work that a dump shows as admitted, and the waits of work that never starts."""

from tests import builders
from tests.builders import node, priority_class
from tests.simulation.fleets import PREEMPTS, job, lasting, quota, spans


def admitted(name, gpus, seconds):
    """Since `time(0)`, with its Pod on the node `a`."""
    workload, pod = builders.running(name, gpus, queue="main", on="a")
    return lasting(seconds, workload), pod


def test_a_later_victim_loses_what_it_ran_before_time_0_too(simulate):
    arrivals = [job("small", 1, 600, 10), job("urgent", 5, 700, 50, priority=9)]
    fleet = [*quota(5, **PREEMPTS), priority_class(9), admitted("old", 4, 1000)[0], *arrivals]
    run = simulate(fleet, checkpoint=300)
    assert run["summary"]["lostGpuHours"] == round(4 * 100 / 3600, 6)
    assert spans(run)["old"] == (0, 100 + 50 + 400)


def test_an_outage_at_time_0_loses_it(simulate):
    fleet = [*quota(8), node("a"), node("b", 8), *admitted("old", 4, 1000), job("new", 1, 900, 1)]
    run = simulate(fleet, outage="node/a@0")
    assert (run["summary"]["lostGpuHours"], run["work"]["old"]["ended"]) == (1, 1000)


def test_admitted_work_that_never_had_nodes_has_waited_since_its_admission(simulate):
    fleet = [*quota(9), node("a"), admitted("stuck", 8, 1000)[0], job("new", 1, 600, 100)]
    wait = simulate(fleet)["summary"]["wait"]
    assert (wait["count"], wait["neverStarted"], wait["max"]) == (1, 1, 700)


def test_each_figure_of_the_waits_counts_work_that_never_starts(simulate):
    run = simulate([*quota(4), job("fits", 4, 0, 100), job("vast", 5, 20, 1)])
    wait = {"count": 1, "mean": 40, "p50": 40, "p99": 79.2, "max": 80, "neverStarted": 1}
    wait |= {"p90": 72, "p95": 76}
    assert run["summary"]["wait"] == run["waitsByQueue"]["main"] == wait
    assert run["waitPercentiles"][-1] == 80
