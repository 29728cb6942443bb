"""Starting beside, or in place of, the schedulers that a cluster has."""

import json

import pytest

from tests import builders
from tests.builders import KUEUE, manifest, node
from tests.controller.cluster import NAMESPACE, name_of
from tests.controller.objects import (
    PREEMPTING,
    binding,
    job,
    kueue_config,
    member,
    pod,
    queue,
    workload,
)

pytestmark = pytest.mark.server

IN_USE = ["kueue.x-k8s.io/resource-in-use"]


def admitted(name, gpus=1, **metadata):
    made, _ = builders.running(name, gpus, queue="team", on="")
    for each in made["status"]["conditions"]:
        each["message"] = ""
    made["metadata"] |= metadata
    return made


def owner(kind, api_version, name="owner", uid="1"):
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}]


def test_work_that_it_cannot_start_and_stop_is_counted_listed_and_left_alone(cluster, start):
    theirs = {"ownerReferences": owner("SparkApplication", "sparkoperator.k8s.io/v1beta2")}
    waits = workload("waits")
    waits["metadata"] |= theirs
    cluster.create(*queue(3, **PREEMPTING))
    cluster.create(admitted("runs", 2, **theirs), waits, workload("high", 2, priority=9))
    its_own = {"kueue.x-k8s.io/workload": "runs"}
    cluster.create(node("a", 4), builders.pod("ray", "a", 2, annotations=its_own), pod("beside", 2))
    before = [cluster.get("Workload", name) for name in ("runs", "waits")]
    controller = start("--atomic").deciding()
    assert cluster.until_bound(2)["beside"] == "a"  # so its room is counted only once
    listed = {each["object"] for each in controller.logged("counted, but never admitted")}
    assert listed >= {"Workload default/runs", "Workload default/waits"}
    cluster.until_told("Workload", "high", "has 1 unused")
    controller.at_rest()
    assert [cluster.get("Workload", name) for name in ("runs", "waits")] == before


def test_it_adopts_what_runs_and_releases_kueues_finalizers(cluster, start):
    running = job("running")
    running["spec"]["suspend"] = False
    running["spec"]["template"]["spec"]["nodeSelector"] = {"added": "by-kueue"}
    uid = cluster.create(running)["metadata"]["uid"]
    its_own = {"ownerReferences": owner("Job", "batch/v1", "running", uid), "finalizers": IN_USE}
    settings = queue(2)
    for each in settings[:2]:
        each["metadata"]["finalizers"] = IN_USE
    cluster.create(
        *settings, admitted("kueues-name", **its_own), admitted("left", finalizers=IN_USE)
    )
    cluster.create(pod("queued", metadata={"finalizers": ["kueue.x-k8s.io/managed"]}))
    for kind, name in {
        "Workload": "left",
        "Pod": "queued",
        "ClusterQueue": "team",
        "ResourceFlavor": "plain",
    }.items():
        cluster.delete(kind, name)
    before = cluster.get("Workload", "kueues-name")

    controller = start().deciding()
    controller.until_logged("Kueue's defaults apply")
    cluster.until_gone("Workload", "left")
    cluster.until_gone("Pod", "queued")
    cluster.until_told("ClusterQueue", "team", "Terminating")
    controller.at_rest()
    (adopted,) = cluster.all("Workload")
    added = [c for c in adopted["status"]["conditions"] if c not in before["status"]["conditions"]]
    assert [each["type"] for each in added] == ["PodsReady"]
    assert adopted["metadata"]["uid"] == before["metadata"]["uid"]
    assert adopted["spec"] == before["spec"]
    assert adopted["status"]["admission"] == before["status"]["admission"]
    assert cluster.get("Job", "running")["metadata"]["generation"] == 1
    assert cluster.get("ResourceFlavor", "plain")

    cluster.delete("Job", "running")
    cluster.until_gone("ClusterQueue", "team")
    cluster.until_gone("ResourceFlavor", "plain")


def test_a_configuration_file_takes_the_place_of_kueues_config_map(cluster, start, tmp_path):
    config = manifest("config.kueue.x-k8s.io/v1beta2", "Configuration", "", fairSharing={})
    (tmp_path / "kueue.json").write_text(json.dumps(config))
    cluster.create(kueue_config(""), manifest(KUEUE, "Cohort", "all", spec={}))
    cluster.create(*queue(1, cohortName="all"), *builders.queue("lender", 3, cohortName="all"))
    cluster.create(workload("borrows", 2))
    start("--kueue-config", tmp_path / "kueue.json")
    cluster.until_told("ClusterQueue", "team", '"weightedShare": 250')
    cluster.until_told("Cohort", "all", '"weightedShare": 0')


def test_a_dry_run_needs_only_to_read_and_judges_what_others_decide(cluster, start):
    reader = {"kind": "ServiceAccount", "name": "reader", "namespace": NAMESPACE}
    role = {
        "apiGroup": "rbac.authorization.k8s.io",
        "kind": "ClusterRole",
        "name": "apportion-read",
    }
    cluster.plane.create(
        manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "reader")
        | {"roleRef": role, "subjects": [reader]}
    )
    cluster.create(*queue(2, **PREEMPTING), node("a", 1), member("east", 4), member("west", 2))
    cluster.create(workload("low"), workload("mid", priority=1), workload("last", priority=-1))
    controller = start("--dry-run", kubeconfig=cluster.plane.kubeconfig_for(NAMESPACE, "reader"))
    controller.until_logged("writing nothing")
    judged = 0

    def verdict():
        nonlocal judged
        judged += 1
        return controller.until_logged('"verdict"', times=judged)[-1]["verdict"]

    def admit(name):
        cluster.set_status("Workload", name, **admitted(name)["status"])
        return verdict()

    def evict(name, reason):
        cluster.add_condition("Workload", name, "Evicted", reason=reason)
        return verdict()

    def place(name, **shares):
        cluster.create(binding(name, 3))
        clusters = [{"name": each, "replicas": count} for each, count in shares.items()]
        cluster.patch("ResourceBinding", name, spec={"clusters": clusters})
        return verdict()

    def bind(made):
        cluster.create(made)
        target = manifest("v1", "Binding", name_of(made), target={"name": "a"})
        cluster.plane.request("POST", "/api/v1/namespaces/default/bindings", target)
        return verdict()

    assert (admit("mid"), admit("last")) == ("agreed", "differed")
    # The real outcome was adopted, so `low` may now preempt `last`.
    assert (evict("last", "Preempted"), evict("mid", "PodsReadyTimeout")) == (
        "agreed",
        "not_compared",
    )
    assert (place("split", east=2, west=1), place("whole", east=3)) == ("agreed", "differed")
    share = pod("share", 0, metadata={"annotations": {"gpu-fraction": "0.5"}})
    assert [bind(pod("fits")), bind(pod("over")), bind(share)] == [
        "agreed",
        "differed",
        "not_compared",
    ]
    assert controller.metric("apportion_dry_run_decisions_total", verdict="agreed") == 4
    requests = "apportion_api_requests_total"
    assert controller.metric(requests) == controller.metric(requests, method="GET")
    assert controller.stop() == 0
    (summary,) = controller.logged("the dry run has ended")
    assert [summary[name] for name in ("agreed", "timing", "not_compared")] == [4, 0, 2]
    assert "Workload default/last: it got team" in controller.report
