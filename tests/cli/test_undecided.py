"""Every command and output form shows what is undecided, and what the cluster says otherwise."""

import json

import pytest
import yaml

from tests.builders import GPU, flavor, job, manifest, node, queue, workload
from tests.manifests.fleets import edited

COMMAND = "kubectl get workloads.kueue.x-k8s.io -A -o yaml"


@pytest.fixture
def partial_dump(save):
    cluster_queue, local_queue = queue("q", 4)
    held = [{"name": "plain", "resources": [{"name": GPU, "total": "4"}]}]
    status = {"reservingWorkloads": 1, "flavorsReservation": held}
    objects = [flavor(), cluster_queue | {"status": status}, local_queue, job("train", queue="q")]
    return save("dump.json", *objects)


FORMS = {
    "plan": ("table", "json", "manifests", "html"),
    "explain": ("table", "json"),
    "diff": ("table", "json", "markdown", "html"),
    "simulate": ("table", "json", "html"),
}


@pytest.mark.parametrize(("command", "form"), [(c, form) for c in FORMS for form in FORMS[c]])
def test_each_form_names_the_work_and_the_command(run, partial_dump, command, form):
    first = {"explain": ["train"], "diff": [partial_dump]}.get(command, [])
    out = run(command, *first, partial_dump, "-o", form, "--check", code=1).stdout
    assert "default/job/train" in out
    assert COMMAND in out
    for words in (
        "Starting",
        "train runs",
        '"state": "runs"',
        '"state": "running"',
        "No difference",
    ):
        assert words not in out
    if form == "manifests":
        (written,) = (each for each in yaml.safe_load_all(out) if each["kind"] == "Workload")
        assert "status" not in written
        assert "ClusterQueue q" in written["metadata"]["annotations"]["apportion.dev/undecided"]


def test_pack_cannot_tell_the_room_of_live_nodes_without_their_pods(run, save):
    live = save("nodes.json", edited(node("n"), "status.nodeInfo", {"kubeletVersion": "v1.34.1"}))
    asked = ("pack", live, "--request", "cpu=1", "--check")
    assert "kubectl get pods -A -o yaml" in run(*asked, code=1).stdout
    assert json.loads(run(*asked, "-o", "json", code=1).stdout)["undecided"]["pods"]["commands"]


def test_a_queued_kind_that_is_not_read_is_explained(run, save):
    labels = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}
    sweep = manifest("example.com/v1", "Sweep", "grid", metadata=labels, spec={"trials": 9})
    dump = save("dump.json", flavor(), *queue("q", 4), sweep)
    assert (
        "default/sweep/grid is undecided" in run("explain", "grid", dump, "--check", code=1).stdout
    )


@pytest.mark.parametrize("arguments", [("plan",), ("plan", "-o", "html"), ("explain", "w")])
def test_the_clusters_own_verdict_is_quoted(run, save, arguments):
    said = {"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": "no room"}
    refused = workload("w", queue="q") | {"status": {"conditions": [said]}}
    out = run(*arguments, save("dump.json", flavor(), *queue("q", 4), refused)).stdout
    assert "The cluster says otherwise" in out
    assert "no room" in " ".join(out.split())
    assert ("Agrees with 0 of" in out) == (arguments[0] == "plan")


def test_a_traces_jobs_are_undecided_in_such_a_queue_and_no_other(run, save, tmp_path):
    fleet = save("fleet.json", flavor(), *queue("q", 4, curfew="22:00"), *queue("r", 4))
    trace = tmp_path / "jobs.csv"
    trace.write_text("name,submit,duration,gpus,queue\na,0,60,1,q\nb,5,60,1,r\nc,9,60,1,q\n")
    document = json.loads(run("simulate", fleet, "--trace", trace, "-o", "json").stdout)
    assert [key.rpartition("/")[2] for key in document["undecided"]] == ["a", "c"]
