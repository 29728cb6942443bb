"""A plan in the terminal."""

import pytest

from apportion._report.cluster_use import out_of
from tests.builders import deployment
from tests.report.fleets import queued_in_members
from tests.simulation.fleets import quota


def test_a_job_that_waits_in_its_member_is_not_listed_as_starting(terminal):
    table = terminal("plan", queued_in_members())
    assert "4 jobs: 2 start, 2 wait\n" in table
    starting = table.partition("Starting")[2].partition("\n\n")[0]
    assert [line.split()[0] for line in starting.splitlines()[2:]] == [
        "default/job/j0",
        "default/job/j1",
    ]


def test_a_deployment_is_counted_once(terminal):
    table = terminal("plan", [*quota(4), deployment("serve", 6, queue="main")])
    assert "1 deployment: 1 runs in part\n" in table
    assert "default/deployment/serve (2 of its 6 Workloads):" in table
    assert "default/deployment-serve" not in table


@pytest.mark.parametrize(
    ("resource", "used", "limit", "text"),
    [
        ("cpu", 127_600, 128_000, "127.6 / 128"),
        ("cpu", 127_999, 128_000, "127.999 / 128"),
        ("cpu", 10_000_400, 10_000_000, "10,000.4 / 10,000"),
        ("cpu", 2_848_300, 10_041_000, "2,848 / 10,041"),
        ("cpu", 1, 128_000, "0.001 / 128"),
        ("memory", (4 << 30) - (30 << 20) - 1, 4 << 30, "<4Gi / 4Gi"),
        ("memory", (1 << 40) - 1, 1 << 40, "<1Ti / 1Ti"),
        ("memory", 1 << 40, 1 << 40, "1Ti / 1Ti"),
    ],
)
def test_unequal_amounts_never_look_equal(resource, used, limit, text):
    assert out_of(resource, used, limit) == text
