"""What follows an eviction in a plan."""

import pytest

import apportion
from apportion._files import Document
from apportion._model.errors import InputError
from apportion._report.saved import read_plan
from apportion._report.settled import as_settled
from tests import builders as make
from tests.builders import GPU, QUEUE_LABEL, flavor, queue
from tests.simulation.fleets import PREEMPTS

TIERS = [flavor(name, nodeLabels={"tier": name}) for name in ("owned", "rented")]
RECLAIMS = {"reclaimWithinCohort": "Any"}


def admitted(name, gpus, on, *, queue="main", owner=None, **rest):
    workload = make.running(name, gpus, queue=queue, on="", **rest)[0]
    workload["status"]["admission"]["podSetAssignments"][0]["flavors"] = {GPU: on}
    if owner:
        workload["metadata"]["ownerReferences"] = make.owned_by(owner)
    return workload


def urgent():
    workload = make.workload("urgent", 4, queue="main", priority=9, at=60)
    workload["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] = {"tier": "owned"}
    return workload


def two_tiers(*work, **options):
    fleet = [*TIERS, *queue("main", {"owned": 4, "rented": 4}, **PREEMPTS), urgent(), *work]
    return apportion.plan(fleet, **options).to_dict()


def states(document):
    """By name: the flavor of what is admitted, and the state of the rest."""
    return {
        key.rpartition("/")[2]: entry["podSets"]["main"]["flavors"][GPU]
        if "podSets" in entry
        else entry["state"]
        for key, entry in document["workloads"].items()
    }


def queued_pod(**metadata):
    return make.pod("p", "", 4, labels={QUEUE_LABEL: "main", "app": "web"}, **metadata)


@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"isolated": True}])
def test_a_victim_starts_on_another_flavor_and_the_main_sections_leave_it_stopped(options):
    document = two_tiers(admitted("tune", 4, "owned"), **options)
    assert states(document) == {"tune": "preempted", "urgent": "owned"}
    assert states(as_settled(document)) == {"tune": "rented", "urgent": "owned"}
    settled = document["settled"]
    assert list(settled["workloads"]) == ["default/tune"]
    assert "by default/urgent" in settled["workloads"]["default/tune"]["restartedAfter"]
    assert (settled["summary"]["restarted"], settled["summary"]["evicted"]) == (1, 0)


def test_a_plan_that_evicts_nothing_has_nothing_to_add():
    assert "settled" not in two_tiers(admitted("tune", 4, "rented"))


def test_a_victim_evicts_another_which_then_waits():
    work = admitted("tune", 4, "owned", priority=5), admitted("sweep", 4, "rented")
    sweep = as_settled(two_tiers(*work))["workloads"]["default/sweep"]
    assert (sweep["preemptedBy"], sweep["waits"]["reason"]) == ("default/tune", "short-of-quota")


def test_a_pod_without_an_owner_is_gone():
    pod = queued_pod()
    document = as_settled(two_tiers(pod, admitted("w", 4, "owned", owner=pod)))
    entry = document["workloads"]["default/pod/p"]
    assert (entry["state"], entry["deleted"]) == ("preempted", True)


def test_a_job_keeps_its_place_in_the_queue_but_a_new_pod_goes_to_the_back():
    """`big` blocks the queue from behind the victim, and `rented` has room for the victim alone."""
    strict = queue("main", {"owned": 4, "rented": 4}, queueingStrategy="StrictFIFO", **PREEMPTS)
    fleet = [*TIERS, *strict, urgent(), make.workload("big", 5, queue="main", at=30)]
    job = make.job("web", 4, queue="main")
    deployment = make.deployment("web", 1, 4, queue="main")
    pod = queued_pod(ownerReferences=make.owned_by(deployment))
    for work, expected in (((job,), "rented"), ((deployment, pod), "preempted")):
        workload = admitted("w", 4, "owned", owner=work[-1])
        document = apportion.plan([*fleet, *work, workload]).to_dict()
        assert states(as_settled(document))["web"] == expected


def test_a_victim_is_tried_before_the_work_that_was_inadmissible():
    """The eviction leaves 2 GPUs spare. Kueue tries `waiting` again only a second later."""
    victim = admitted("victim", 6, "plain", queue="b")
    victim["spec"]["podSets"][0] |= {"count": 3, "minCount": 1}
    victim["spec"]["podSets"][0]["template"]["spec"] = make.pod_spec(2)
    victim["status"]["admission"]["podSetAssignments"][0]["count"] = 3
    fleet = [
        flavor(),
        *queue("a", 6, cohortName="all", preemption=RECLAIMS),
        *queue("b", 0, cohortName="all"),
        *queue("c", 0, cohortName="all"),
        victim,
        make.workload("waiting", 2, queue="c", priority=5),
        make.workload("owner", 4, queue="a"),
    ]
    document = apportion.plan(fleet).to_dict()
    assert states(document)["waiting"] == "plain"
    assert states(as_settled(document)) == {
        "owner": "plain",
        "victim": "plain",
        "waiting": "pending",
    }


def looping():
    """`wide` can reclaim for two of its pods, but `urgent` then always gets in again first."""
    eager = RECLAIMS | {"borrowWithinCohort": {"policy": "LowerPriority"}}
    wide = make.workload("wide", queue="a", pods=4)
    wide["spec"]["podSets"][0]["minCount"] = 2
    return [
        flavor(),
        *queue("a", 2, cohortName="all", preemption=RECLAIMS),
        *queue("b", 2, cohortName="all", preemption=eager),
        admitted("urgent", 3, "plain", queue="b", priority=5),
        wide,
    ]


def test_a_loop_is_named():
    settled = apportion.plan(looping()).to_dict()["settled"]
    assert settled["loops"] == [[{"preemptor": "default/wide", "victim": "default/urgent"}]]
    assert settled["workloads"]["default/wide"]["reason"] == "preemption-would-loop"
    assert all("wide preempts" in entry["loop"] for entry in settled["workloads"].values())
    assert settled["summary"]["looping"] == 2


def test_atomic_admission_does_not_loop():
    assert apportion.plan(looping(), atomic=True).to_dict()["settled"]["loops"] == []


def test_a_saved_plan_is_read_as_it_settles():
    document = two_tiers(admitted("tune", 4, "owned"))
    assert read_plan(Document(document)).workloads["default/tune"].state == "admitted"
    with pytest.raises(InputError, match=r"settled\.workloads"):
        read_plan(Document(document | {"settled": {"workloads": []}}))
