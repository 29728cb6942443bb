"""Cutover, rollback and cutover again with a real Kueue, by the commands of docs/cutover.md.

It needs `$APPORTION_KUEUE`. Run it with `-s` to see its figures.
"""

import json
import os
import re
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from harness.control_plane import ControlPlane, wait_until
from harness.kueue import FRAMEWORKS, Kueue, kueue_binary
from harness.machine import ROOT
from harness.webhook import Webhook
from tests import builders
from tests.builders import KUEUE, READY, flavor, manifest
from tests.controller.cluster import Cluster, condition, holds, name_of
from tests.controller.kinds.churn import Churn, Referee
from tests.controller.kinds.jobs import CUSTOM, KINDS, K, big_node, job, queue
from tests.controller.kinds.operators import Operators, install_crds
from tests.controller.program import Controller

pytestmark = pytest.mark.server

TEAMS, GPUS_EACH = ("red", "green", "blue"), 4
JOBS = int(os.environ.get("APPORTION_CUTOVER_JOBS", "100"))  # that end in each turn
HOST, RACK = "kubernetes.io/hostname", "example.com/rack"
VERDICTS = ("agreed", "timing", "differed", "not_compared")
MANAGER = "/api/v1/namespaces/kueue-system/pods"


@pytest.fixture
def cluster(tmp_path):
    kueue_binary()
    with ControlPlane(tmp_path / "plane") as plane:
        install_crds(plane)
        plane.namespace("kueue-system")
        plane.start_controller_manager("deployment", "statefulset")
        with running_kueue(plane):
            cluster = Cluster(plane)
            cluster.create(flavor(nodeLabels={"pool": "a"}), big_node(), *queue("steady", 200))
            for name in TEAMS:
                cluster.create(*queue(name, GPUS_EACH, cohortName="all", preemption={}))
            levels = [{"nodeLabel": RACK}, {"nodeLabel": HOST}]
            cluster.create(manifest(KUEUE, "Topology", "racks", spec={"levels": levels}))
            cluster.create(flavor("racks", nodeLabels={"pool": "b"}, topologyName="racks"))
            for number in range(8):
                cluster.create(builders.node(f"n{number}", 1, labels={"pool": "b", RACK: "r"}))
            cluster.create(*queue("ranked", 8, "racks"))
            yield cluster


@contextmanager
def running_kueue(plane):
    """Plays the kubelet: the real Kueue runs for as long as its Deployment has a Pod."""
    deployment = builders.deployment("kueue-controller-manager", 1, gpus=0)
    pods = deployment["spec"]["template"]
    pods["metadata"]["labels"]["control-plane"] = "controller-manager"
    pods["spec"]["nodeName"] = "big"
    plane.request("POST", "/apis/apps/v1/namespaces/kueue-system/deployments", deployment)
    wait_until(lambda: plane.request("GET", MANAGER)["items"], "Kueue's Pod", seconds=120)
    kueue, stopped = Kueue(plane, frameworks=FRAMEWORKS), threading.Event()

    def play():
        for pod in plane.request("GET", MANAGER)["items"]:
            path = f"{MANAGER}/{name_of(pod)}"
            if "deletionTimestamp" in pod["metadata"]:
                kueue.stop()
                plane.request("DELETE", path, {"gracePeriodSeconds": 0})
            elif "kueue" not in plane.processes:
                kueue.start()
                status = {"phase": "Running", "conditions": READY}
                plane.request("PATCH", f"{path}/status", {"status": status})

    def keep_playing():
        while not stopped.wait(0.3):
            play()

    kueue.install()
    play()
    thread = threading.Thread(target=keep_playing)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def follow(cluster, heading):
    """Run the commands under a heading of the doc."""
    section = (ROOT / "docs/cutover.md").read_text().split(f"### {heading}\n")[1]
    script = "".join(re.findall(r"```sh\n(.*?)```", section.split("\n#")[0], re.DOTALL))
    folder = cluster.plane.folder
    env = os.environ | {"KUBECONFIG": str(cluster.plane.kubeconfig), "HOME": str(folder)}
    subprocess.run(["sh", "-exc", script], cwd=folder, env=env, check=True, timeout=600)


class Turns:
    """What happens while Kueue or the controller admits."""

    def __init__(self, cluster, operators, churn):
        self.verdicts = Counter()
        self.lasting = {}  # the number of Pods of each job that never ends
        self._cluster, self._operators, self._churn = cluster, operators, churn

    def take(self, turn):
        """Start a lasting job of each kind, replace Pods of earlier ones, and let `JOBS` end."""
        operators, enough = self._operators, self._churn.ended.total() + JOBS
        for name in self.lasting:
            if name.startswith(("ranked", "deployment", "statefulset", "leaderworkerset")):
                lost = max(operators.running(name), key=name_of)
                operators.leaving.add(lost["metadata"]["uid"])
                operators.delete("Pod", name_of(lost))
        for kind in KINDS:
            name = f"{kind.lower()}-{turn}"
            operators.create(*job(kind, name, "steady"))
            self.lasting[name] = 1 if kind == "Pod" else 2
        annotations = {f"{K}podset-required-topology": RACK}
        operators.create(*job("Job", f"ranked-{turn}", "ranked", annotations))
        self.lasting[f"ranked-{turn}"] = 2
        wait_until(lambda: self._churn.ended.total() >= enough, "the churn", seconds=600)
        with suppress(TimeoutError):
            wait_until(lambda: not self.not_running(), seconds=180)
        assert not self.not_running()
        wait_until(self._backdate, "the lasting jobs to be ready", seconds=180)

    def take_under_kueue(self, turn):
        log = self._cluster.plane.folder / f"dry-run-{turn}.log"
        dry_run = Controller(log, self._cluster.kubeconfig, "--dry-run", "--stages=admit")
        try:
            dry_run.until_logged("watching, and writing nothing")
            self.take(turn)
        finally:
            dry_run.stop()
        for totals in dry_run.logged("the dry run has ended"):
            self.verdicts += {name: totals[name] for name in VERDICTS}
        print(dry_run.report)

    def not_running(self):
        operators = self._operators
        return [
            name
            for name, pods in self.lasting.items()
            if sum(p["metadata"]["uid"] not in operators.leaving for p in operators.running(name))
            != pods
        ]

    def _backdate(self):
        """Make the lasting jobs older than Kueue's 30 minutes for Pods to get ready."""
        past = (datetime.now(UTC) - timedelta(hours=2)).strftime("%Y-%m-%dT%H:%M:%SZ")
        for each in self._cluster.all("Workload"):
            if each["spec"]["queueName"] in TEAMS or holds(each, "Finished"):
                continue
            if not (holds(each, "Admitted") and holds(each, "PodsReady")):
                return False
            condition(each, "Admitted")["lastTransitionTime"] = past
            self._cluster.set_status("Workload", name_of(each), **each["status"])
        return True


def test_cutover_rollback_and_cutover_again_restart_no_pod_and_pass_no_quota(cluster):
    plane, webhook = cluster.plane, Webhook(cluster.plane)
    webhook.install()
    webhook.start()
    controller = Controller(plane.folder / "controller.log", cluster.kubeconfig)
    plane.processes["controller"] = controller.process
    controller.until_running("pack")
    with Operators(plane) as operators, Churn(operators, TEAMS, at_once=12) as churn:
        operators.follow("Pod", "Job", "StatefulSet", "Workload", *CUSTOM)
        referee, turns = Referee(operators, TEAMS), Turns(cluster, operators, churn)
        turns.take_under_kueue("first")
        follow(cluster, "From Kueue")
        controller.until_running("admit,pack")
        turns.take("second")
        follow(cluster, "Back to Kueue")
        controller.until_running("pack")
        turns.take_under_kueue("third")
        follow(cluster, "From Kueue")
        controller.until_running("admit,pack")
        turns.take("fourth")
        churn.drain()
        with suppress(TimeoutError):
            wait_until(lambda: not churn.unfinished(), seconds=120)

    figures = {
        "jobs that ended": churn.ended.total(),
        "jobs that lasted": len(turns.lasting),
        "Pods started": len(referee.started),
        "restarted": sorted(referee.restarted),
        "evicted": sorted(referee.evicted),
        "escaped": sorted(referee.escaped),
        "stuck": churn.unfinished() + turns.not_running(),
        "most GPUs reserved": referee.most_reserved,
        "most GPUs in use": referee.most_in_use,
        "dry run": turns.verdicts,
    }
    print(json.dumps(figures, indent=1))
    assert not [name for name in ("restarted", "evicted", "escaped", "stuck") if figures[name]]
    assert referee.most_reserved == referee.most_in_use == GPUS_EACH * len(TEAMS)
    compared = turns.verdicts.total() - turns.verdicts["not_compared"]
    assert turns.verdicts["differed"] < compared / 100
    assert "Traceback" not in controller.output
    assert not controller.logged("is forbidden")
