"""The steps of a defrag, run on a real API server with its controllers and kube-scheduler."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness.control_plane import ControlPlane, wait_until
from harness.machine import program
from tests.pods.builders import app, cpu_node, spec
from tests.upkeep.real_cluster import BUDGETS, budget, places, play_kubelet

pytestmark = pytest.mark.server


def test_the_scheduler_follows_the_moves(tmp_path):
    with ControlPlane(tmp_path, scheduler=True) as plane:
        plane.start_controller_manager("deployment", "disruption")
        plane.create(*(cpu_node(f"n{n}", 8) for n in range(4)))
        plane.create(app("Deployment", "web", spec(2), replicas=6), budget("web", maxUnavailable=1))

        def has_started():
            running = sum(n for (_, node), n in places(plane).items() if node.startswith("n"))
            allowed = plane.request("GET", BUDGETS)["items"][0]["status"]["disruptionsAllowed"]
            return running == 6 and allowed

        wait_until(has_started, "the work to run", 120)
        # Left to itself, the scheduler would choose the emptiest node.
        plane.create(cpu_node("spare", 64))
        options = ["--free-nodes=3", "--selector=kubernetes.io/hostname", "-ojson"]
        command = [sys.executable, "-m", "apportion", "defrag", "--kubeconfig", plane.kubeconfig]
        document = json.loads(
            subprocess.run([*command, *options], check=True, capture_output=True).stdout
        )
        expected = places(plane)
        for move in document["moves"]:
            expected.update({("web", move["from"]): -1, ("web", move["to"]): 1})
        assert len(document["moves"]) >= 2

        path = f"{Path(program('kubectl')).parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "HOME": str(tmp_path)}
        script = subprocess.Popen(["sh", "-c", "\n".join(document["steps"])], env=env)
        try:
            wait_until(lambda: play_kubelet(plane) and script.poll() is not None, "the steps", 180)
        finally:
            script.kill()
        assert script.returncode == 0
        assert places(plane) == +Counter(expected)
        nodes = plane.request("GET", "/api/v1/nodes")["items"]
        cordoned = [n["metadata"]["name"] for n in nodes if n["spec"].get("unschedulable")]
        assert cordoned == document["freed"]
