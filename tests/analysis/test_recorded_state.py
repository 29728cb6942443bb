import pytest

from apportion._analysis.recorded_state import recorded_state
from apportion._api.inputs import read_inventory
from apportion._model.errors import InputError
from tests import builders as b

LOCAL_QUEUE = b.queue("team", 4)[1]


def ask(name, *objects):
    return recorded_state(name, read_inventory(objects), "default")


def said(kind, status, message=""):
    return {"type": kind, "status": status, "message": message, "lastTransitionTime": b.time(5)}


def workload_of(owner, *conditions, **status):
    workload = b.workload(f"of-{owner['metadata']['name']}", queue="team")
    workload["metadata"]["ownerReferences"] = b.owned_by(owner)
    return workload | {"status": {"conditions": list(conditions), **status}}


def pod_of(owner, name, on="", phase="Pending", *conditions):
    pod = b.pod(name, on, ownerReferences=b.owned_by(owner))
    return pod | {"status": {"phase": phase, "conditions": list(conditions)}}


JOB = b.job("train", queue="team")
RESERVED = said("QuotaReserved", "True")
ADMITTED = workload_of(JOB, RESERVED, said("Admitted", "True"))
CHECKS = [{"name": "ready", "state": "Ready"}, {"name": "provision", "state": "Pending"}]
NO_NODE = said("PodScheduled", "False", "0/3 nodes are available")


@pytest.mark.parametrize(
    ("objects", "state", "words"),
    [
        ([], "waiting", "suspended in the queue team"),
        ([workload_of(JOB)], "waiting", "no attempt to admit it"),
        ([workload_of(JOB, said("QuotaReserved", "False", "2 more"))], "waiting", '"2 more"'),
        ([workload_of(JOB, RESERVED, admissionChecks=CHECKS)], "waiting", "check provision."),
        ([workload_of(JOB, said("Finished", "True"))], "finished", "has finished"),
        ([ADMITTED], "undecided", "cannot tell"),
        ([ADMITTED, pod_of(JOB, "a", "n1")], "waiting", "1 of 1 Pod yet to start"),
        ([ADMITTED, pod_of(JOB, "a", "n1", "Running")], "running", "runs 1 Pod on 1 node"),
        (
            [ADMITTED, pod_of(JOB, "a", "n1", "Running"), pod_of(JOB, "b", "", "Pending", NO_NODE)],
            "waiting",
            "1 of 2 Pods without a node: PodScheduled=False: 0/3 nodes",
        ),
    ],
)
def test_the_answer_follows_how_far_the_work_has_got(objects, state, words):
    found = ask("train", JOB, LOCAL_QUEUE, *objects)
    assert found.state == state
    assert words in found.answer


def test_it_names_the_namespaces_own_work_that_holds_quota_and_since_when():
    other = b.job("earlier", queue="team")
    found = ask("train", JOB, LOCAL_QUEUE, workload_of(JOB), other, workload_of(other, RESERVED))
    holders = [(each.object, each.time) for each in found.evidence if "has quota" in each.text]
    assert holders == [("default/job/earlier", b.time(5))]


def test_a_pod_is_explained_alone_and_not_with_its_siblings():
    pods = pod_of(JOB, "a", "n1", "Running"), pod_of(JOB, "b", "", "Pending", NO_NODE)
    states = [ask(name, JOB, ADMITTED, *pods).state for name in ("a", "pod/b", "of-train")]
    assert states == ["running", "waiting", "waiting"]


def test_a_name_that_two_kinds_share_is_refused():
    with pytest.raises(InputError, match="could mean deployment/train, job/train"):
        ask("train", JOB, b.deployment("train", 1))
