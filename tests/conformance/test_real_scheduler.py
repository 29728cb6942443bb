"""Plans of random clusters, against a real API server and kube-scheduler."""

import pytest

from harness import kube_scheduler
from harness.control_plane import ControlPlane

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        kube_scheduler.prepare(running)
        yield running


@pytest.mark.parametrize("seed", [0, 1, 2, 4])
def test_the_same_pods_stay_pending_unless_a_tie_decides(plane, seed):
    result = kube_scheduler.compare(plane, seed)
    assert result.real.pending
    assert result.real.nodes
    assert result.verdict in ("agrees", "tie"), (result.planned, result.real)
