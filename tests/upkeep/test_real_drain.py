"""A drain carried out on a real API server, with its controllers and kube-scheduler."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from harness.control_plane import ControlPlane, wait_until
from tests.manifests.fleets import edited
from tests.pods.builders import app, batch, cpu_node, new_pod, spec
from tests.upkeep.real_cluster import BUDGETS, JOBS, budget, evict, places, play_kubelet

pytestmark = pytest.mark.server
IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
EXPECTED = {
    "deployment/web": "moves",
    "deployment/large": "blocked",
    "deployment/strict": "blocked",
    "deployment/twice": "blocked",
    "deployment/pinned": "waits",
    "job/retries": "moves",
    "job/ignores": "moves",
    "job/once": "lost",
    "job/unscaled": "blocked",
    "pod/bare": "lost",
}


def job(name, pods=1, **fields):
    made = batch(name, pods, labels={"app": name})
    return made | {"metadata": {"name": name}, "spec": made["spec"] | fields}


def work():
    return [
        *(app("Deployment", "web", replicas=3), budget("web", maxUnavailable=1)),
        *(app("Deployment", "large", spec(20), replicas=2), budget("large", minAvailable=1)),
        *(app("Deployment", "strict", replicas=1), budget("strict", minAvailable=1)),
        app("Deployment", "twice", replicas=1),
        *(budget(name, "twice", minAvailable=0) for name in ("one", "two")),
        app("Deployment", "pinned", spec(nodeSelector={"pool": "old"}), replicas=1),
        job("retries", backoffLimit=1),
        job("ignores", backoffLimit=0, podFailurePolicy=IGNORE),
        job("once", 2, backoffLimit=1),
        *(job("unscaled"), budget("unscaled", maxUnavailable=1)),
        edited(new_pod("bare"), "metadata", {"name": "bare", "labels": {"app": "bare"}}),
    ]


@pytest.fixture
def plane(tmp_path):
    with ControlPlane(tmp_path, scheduler=True) as plane:
        plane.start_controller_manager("deployment", "disruption")
        yield plane


def drain(*arguments):
    command = [sys.executable, "-m", "apportion", "drain", "-l", "pool=old", "-ojson", *arguments]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def test_the_cluster_does_what_the_drain_says(plane, tmp_path):
    plane.create(*(cpu_node(name, 32, pool="old") for name in ("old-1", "old-2")), *work())

    def has_started():
        running = sum(n for (_, node), n in places(plane).items() if node.startswith("old"))
        statuses = {
            b["metadata"]["name"]: b["status"] for b in plane.request("GET", BUDGETS)["items"]
        }
        return running == 14 and all(statuses[n]["disruptionsAllowed"] for n in ("web", "large"))

    wait_until(has_started, "the work to run", 120)
    plane.create(cpu_node("new", 16))
    document = drain("--kubeconfig", plane.kubeconfig)
    outcomes = {key.removeprefix("default/"): e["outcome"] for key, e in document["work"].items()}
    assert (outcomes, document["undecided"]) == (EXPECTED, {})

    # With no status, each budget is worked out as the disruption controller has it.
    dump = json.loads(plane.kubectl("get", "nodes,pods,jobs,deploy,rs,pdb", "-o", "json"))
    for each in dump["items"]:
        if each["kind"] == "PodDisruptionBudget":
            del each["status"]
    (tmp_path / "dump.json").write_text(json.dumps(dump))
    offline = drain(tmp_path / "dump.json")["work"]
    assert {key.removeprefix("default/"): e["outcome"] for key, e in offline.items()} == EXPECTED

    expected = places(plane)
    plane.kubectl(*document["cordon"][0].split()[1:])
    for steps in (steps for each in document["batches"] for steps in each["rounds"]):
        for step in steps:
            name, label = step["pod"].rpartition("/")[2], step["work"].rpartition("/")[2]
            if step["evicted"]:
                wait_until(lambda name=name: evict(plane, name), f"the eviction of {name}", 60)
            expected[label, step["from"]] -= 1
            expected[label, step["to"] or ""] += document["work"][step["work"]]["outcome"] != "lost"
        wait_until(lambda: places(plane) == +expected, f"the Pods to be {+expected}", 120)

    left = [p for p in play_kubelet(plane) if p["spec"].get("nodeName", "").startswith("old")]
    assert Counter(pod["metadata"]["labels"]["app"] for pod in left).keys() == {
        key.partition("/")[2] for key, outcome in EXPECTED.items() if outcome == "blocked"
    }
    assert not any(evict(plane, pod["metadata"]["name"], dryRun=["All"]) for pod in left)

    def failed():
        jobs = plane.request("GET", JOBS)["items"]
        return [j["metadata"]["name"] for j in jobs if '"Failed"' in json.dumps(j["status"])]

    wait_until(lambda: failed() == ["once"], "the Job to fail", 60)
