"""The commands of the manual, run as they stand, against stand-ins for the peers."""

import json
import os
import re
import subprocess
import sysconfig
import threading
from contextlib import contextmanager, suppress

import pytest

from harness.control_plane import ControlPlane, RequestFailed, wait_until
from harness.machine import ROOT, free_port
from harness.webhook import Webhook
from tests import builders
from tests.builders import manifest, node
from tests.controller.cluster import Cluster, condition, holds, name_of
from tests.controller.objects import binding, job, kueue_config, member, queue
from tests.controller.program import Controller

pytestmark = pytest.mark.server

OF_KUEUE = {"labels": {"app.kubernetes.io/name": "kueue"}}
NOWHERE = {"name": "stopped", "namespace": "kueue-system"}
WEBHOOKS = "admissionregistration.k8s.io/v1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A control plane of its own, since webhooks and policies apply to everything in one."""
    with ControlPlane(tmp_path_factory.mktemp("cutover")) as plane:
        plane.install_kueue()
        plane.install_karmada()
        cluster = Cluster(plane)
        plane.start_controller_manager()
        yield cluster


@pytest.fixture
def controller(cluster, tmp_path):
    """What the kubelet would make of deploy/controller.yaml."""
    running = Controller(tmp_path / "log", cluster.kubeconfig)
    yield running
    running.stop()
    print(running.output[-8000:])
    assert "Traceback" not in running.output


@pytest.fixture
def follow(cluster, tmp_path):
    """Runs the commands under a heading of the doc."""
    config = json.loads(cluster.plane.kubeconfig.read_text())
    config["contexts"] += [
        config["contexts"][0] | {"name": name} for name in ("karmada-host", "karmada-apiserver")
    ]
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    env = os.environ | {"KUBECONFIG": str(tmp_path / "kubeconfig"), "HOME": str(tmp_path)}
    env["PATH"] = os.pathsep.join((sysconfig.get_path("scripts"), env["PATH"]))

    def follow(heading):
        pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("install", "cutover"))
        section = pages.split(f"## {heading}\n")[1]
        script = "".join(re.findall(r"```sh\n(.*?)```", section.split("\n#")[0], re.DOTALL))
        assert script
        subprocess.run(["sh", "-exc", script], cwd=tmp_path, env=env, check=True, timeout=180)

    return follow


@contextmanager
def peer(cluster, namespace, name, labels, lease):
    """Plays a scheduler's Deployment. While it has replicas, it has a Pod and takes its Lease."""
    plane, stop = cluster.plane, threading.Event()
    here = f"namespaces/{namespace}"
    deployment, pods = f"/apis/apps/v1/{here}/deployments/{name}", f"/api/v1/{here}/pods"
    made = builders.deployment(name, 1)
    plane.request("POST", deployment.rpartition("/")[0], made)

    def play():
        now = plane.request("GET", deployment)
        count = now["spec"]["replicas"]
        if now["status"].get("observedGeneration") == now["metadata"]["generation"]:
            return
        if count:
            with suppress(RequestFailed):
                held = {"metadata": {"name": lease}, "spec": {"holderIdentity": name}}
                plane.request("POST", f"/apis/coordination.k8s.io/v1/{here}/leases", held)
            plane.request("POST", pods, builders.pod(name, "", 0, labels=labels))
        else:
            plane.request("DELETE", f"{pods}/{name}")
        fields = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
        status = dict.fromkeys(fields, count) | {
            "observedGeneration": now["metadata"]["generation"]
        }
        plane.request("PATCH", f"{deployment}/status", {"status": status})

    def keep_playing():
        while not stop.wait(0.2):
            play()

    play()
    thread = threading.Thread(target=keep_playing)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def kueues_extensions():
    """Webhooks that fail closed and an APIService, none of which is answered."""
    rule = {"apiGroups": ["batch", "kueue.x-k8s.io"], "apiVersions": ["*"], "operations": ["*"]}
    hook = {
        "name": "job.kb.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "rules": [rule | {"resources": ["jobs", "workloads"]}],
    }
    for sort in ("Mutating", "Validating"):
        name = f"kueue-{sort.lower()}-webhook-configuration"
        yield manifest(
            WEBHOOKS, f"{sort}WebhookConfiguration", name, metadata=OF_KUEUE, webhooks=[hook]
        )
    group = "visibility.kueue.x-k8s.io"
    spec = {"group": group, "version": "v1beta2", "groupPriorityMinimum": 1, "versionPriority": 1}
    yield manifest(
        "apiregistration.k8s.io/v1",
        "APIService",
        f"v1beta2.{group}",
        metadata=OF_KUEUE,
        spec=spec | {"service": NOWHERE},
    )


def is_accepted(cluster, made):
    with suppress(RequestFailed):
        path = "/apis/batch/v1/namespaces/default/jobs?dryRun=All"
        return cluster.plane.request("POST", path, made)
    return None


def test_from_karmadas_scheduler_and_back(cluster, follow, request):
    name = "karmada-scheduler"
    with peer(cluster, "karmada-system", name, {"app": name}, name):
        cluster.create(member("east", 4), binding("first", 1))
        controller = request.getfixturevalue("controller").until_running("admit,pack")
        follow("From Karmada's scheduler")
        cluster.until_holds("ResourceBinding", "first", "Scheduled")

        follow("Back to Karmada's scheduler")
        controller.until_running("admit,pack")
        cluster.create(binding("second", 1))
        controller.at_rest()
        assert not condition(cluster.get("ResourceBinding", "second"), "Scheduled")
    cluster.delete("Karmada's Lease", name)


def test_from_kueue_and_back(cluster, follow, request):
    cluster.create(*queue(2), node("a", 2), job("early"), kueue_config(""))
    cluster.plane.create(*kueues_extensions())
    wait_until(lambda: not is_accepted(cluster, job("probe")), "the webhooks to come into force")
    labels, lease = {"control-plane": "controller-manager"}, "c1f6bfd2.kueue.x-k8s.io"
    with peer(cluster, "kueue-system", "kueue-controller-manager", labels, lease):
        controller = request.getfixturevalue("controller").until_running("place,pack")
        assert not cluster.all("Workload")
        follow("With kubectl")
        Webhook(cluster.plane).start()
        follow("From Kueue")
        controller.until_ready()
        unsuspended = job("late")
        unsuspended["spec"]["suspend"] = False
        assert cluster.create(unsuspended)["spec"]["suspend"]
        ready = [{"type": "Ready", "status": "True"}]
        for name in cluster.until_bound(2):
            cluster.set_status("Pod", name, phase="Running", conditions=ready)
        # Without this condition, Kueue evicts what was admitted over 30 minutes ago.
        for name in ("early", "late"):
            cluster.until_holds("Workload", cluster.workload_of(name), "PodsReady")

        follow("Back to Kueue")
        controller.until_running("place,pack")
        wait_until(lambda: not is_accepted(cluster, job("probe")), "the webhooks to be back")
        assert cluster.plane.kubectl("get", "apiservices", "-l", "app.kubernetes.io/name=kueue")
        assert "Kueue has the Lease" in controller.get("/readyz")[1]
        for each in cluster.all("Workload"):
            assert holds(each, "Admitted") and holds(each, "PodsReady"), name_of(each)
        assert [each["spec"]["suspend"] for each in cluster.all("Job")] == [False, False]
