import time

import pytest

from harness.control_plane import ControlPlane, wait_until
from harness.webhook import Webhook
from tests.builders import flavor
from tests.controller.cluster import Cluster
from tests.controller.kinds.jobs import CUSTOM, big_node
from tests.controller.kinds.operators import APIS, Operators, collection, install_crds
from tests.controller.program import Controller

LATE = "PaddleJob"  # its CRD is installed while the controller runs


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A control plane of its own, since a webhook applies to everything in one."""
    with ControlPlane(tmp_path_factory.mktemp("kinds")) as plane:
        plane.install_kueue()
        install_crds(plane, CUSTOM.keys() - {LATE})
        cluster, webhook = Cluster(plane), Webhook(plane)
        cluster.create(flavor(nodeLabels={"pool": "a"}), big_node())
        plane.start_controller_manager("deployment", "statefulset")
        webhook.install()
        webhook.start()
        yield cluster


@pytest.fixture(scope="module")
def controller(cluster):
    """Under the shipped RBAC. It may log no fault, and be refused no write."""
    running = Controller(cluster.plane.folder / "controller.log", cluster.kubeconfig)
    try:
        running.deciding()
        install_crds(cluster.plane, [LATE])
        running.until_logged('"deciding"', times=2)
        yield running
    finally:
        running.kill()
    assert "Traceback" not in running.output, running.output[-8000:]
    assert not running.logged("is forbidden")
    assert not [each for each in running.logged("was refused") if "modified" not in each["error"]]


@pytest.fixture(scope="module")
def shared_operators(cluster, controller):
    with Operators(cluster.plane) as running:
        running.follow(*APIS)
        yield running


@pytest.fixture
def operators(shared_operators):
    """Afterwards all work is deleted, and no finalizer may keep any."""
    yield shared_operators

    def is_empty():
        kinds = [kind for kind in APIS if shared_operators.all(kind)]
        for kind in kinds:
            options = {"propagationPolicy": "Background"}
            shared_operators.plane.request("DELETE", collection(kind), options)
        return not kinds or time.sleep(0.3)

    wait_until(is_empty, "all work to go", seconds=120)
