"""Which work is undecided."""

from tests.builders import flavor, job, queue, running
from tests.manifests.fleets import plan

BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}


def test_a_queues_field_reaches_its_open_work_and_no_other():
    fleet = [
        flavor(),
        *queue("q", 4, **BY_USAGE),
        *queue("r", 4),
        *running("z", 1, queue="q", on="n"),
    ]
    work = [job("a", 2, queue="q"), job("b", 2, queue="q"), job("c", queue="r")]
    undecided = plan(*fleet, *work)["undecided"]
    assert list(undecided) == ["default/job/a", "default/job/b"]
    assert "ClusterQueue q: spec.admissionScope" in undecided["default/job/a"]["message"]
