import itertools
from datetime import datetime

import pytest

from harness.control_plane import ControlPlane
from tests.controller.cluster import Cluster
from tests.controller.faults import Gateway
from tests.controller.program import Controller

LOG_DELAY = 3  # seconds from a denial to its line in the log, on a busy machine


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), service_accounts=True) as plane:
        plane.install_kueue()
        plane.install_karmada()
        cluster = Cluster(plane)
        # Last, so that its garbage collector knows the CRDs.
        plane.start_controller_manager("persistentvolume-binder", "ephemeral-volume")
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.wipe()


@pytest.fixture
def gateway(cluster):
    with Gateway(cluster) as running:
        yield running


@pytest.fixture
def start(cluster, tmp_path):
    """Starts controllers under the shipped RBAC. None may log a fault or be denied a write."""
    started, numbers = [], itertools.count()

    def start(*options, kubeconfig=None):
        log = tmp_path / f"controller-{next(numbers)}.log"
        started.append(Controller(log, kubeconfig or cluster.kubeconfig, *options))
        return started[-1]

    yield start
    for controller in started:
        controller.kill()
        print(controller.output[-8000:])
    for controller in started:
        assert "Traceback" not in controller.output
        # A restarting API server denies everything until it has read its roles.
        for denial in controller.logged("is forbidden"):
            when = datetime.fromisoformat(denial["time"]).timestamp()
            assert when < cluster.plane.restarted_at + LOG_DELAY, denial
