"""However much there is to decide, the Leases, the probes, the watches and the writes go on."""

import pytest

from harness.control_plane import wait_until
from tests import builders
from tests.builders import node
from tests.controller.objects import PREEMPTING, queue, workload

pytestmark = pytest.mark.server

NODES = 200


def full_nodes():
    for n in range(NODES):
        admitted, pod = builders.running(f"r{n}", 1, queue="team", on=f"n{n}")
        for each in admitted["status"]["conditions"]:
            each["message"] = ""
        yield from (node(f"n{n}", 1), admitted, pod)


def too_wide(n):
    return workload(f"wide{n}", 2 + n, priority=1)


def short_of_ports(n):
    """Only a search of its own shows that a port keeps its last Pod from every node."""
    made = workload(f"ports{n}", 0, pods=NODES + 2, priority=1)
    (container,) = made["spec"]["podSets"][0]["template"]["spec"]["containers"]
    container["ports"] = [{"containerPort": 80, "hostPort": 1000 + n}]
    return made


def test_preemptors_that_fit_nowhere_starve_nothing(cluster, start):
    def renewal():
        return cluster.get("Lease", "apportion-admit")["spec"]["renewTime"]

    cluster.create(*queue(10**6, **PREEMPTING), node("spare", 1), workload("fits"))
    cluster.create_many([*full_nodes(), *map(too_wide, range(400))])
    cluster.create_many(map(short_of_ports, range(400)))
    controller = start("--atomic").deciding()
    for _ in range(2):
        before = renewal()
        wait_until(lambda before=before: renewal() != before, "a renewal")
        assert controller.get("/readyz")[0] == 200
    cluster.create(workload("urgent", 0, priority=2))
    for name in ("urgent", "fits"):
        cluster.until_holds("Workload", name, "Admitted")
    assert len(cluster.admitted()) == NODES + 2
    assert not controller.logged("no longer leading")
