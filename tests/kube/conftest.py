import secrets

import pytest

from apportion._kube.client import connect
from apportion._kube.kubeconfig import find_connection
from harness.control_plane import ControlPlane


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    """One control plane for the tests that keep to a namespace of their own."""
    with ControlPlane(tmp_path_factory.mktemp("plane"), service_accounts=True) as running:
        yield running


@pytest.fixture
def namespace(plane):
    return plane.namespace(f"test-{secrets.token_hex(4)}")


@pytest.fixture
async def client(plane):
    async with connect(find_connection(plane.kubeconfig)) as connected:
        yield connected
