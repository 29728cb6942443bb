"""MultiKueue, against answers recorded from a real Kueue (ff69552e) with two workers.

Each case has the dumps of the three clusters and one new Job, and expects the state of the
manager's Workloads once Kueue had settled. Where the plan calls it a race, either worker is right.
"""

import pytest

import apportion
from apportion._report.settled import as_settled
from tests.conformance.cases import cases


def check(case):
    plan = as_settled(apportion.plan(case["objects"], clusters=case["clusters"]).to_dict())
    assert not plan["undecided"]
    for key, theirs in case["expect"].items():
        ours = plan["workloads"][key]
        assert {"preempted": "pending", "evicted": "pending"}.get(
            ours["state"], ours["state"]
        ) == theirs["state"]
        racing = [
            each["name"] for each in ours.get("workers", ()) if each["state"] == "also-admits"
        ]
        assert theirs["worker"] in (ours.get("worker", ""), *racing)


@pytest.mark.parametrize("case", cases("multikueue"))
def test_work_goes_to_the_worker_that_kueue_sends_it_to(case):
    check(case)
