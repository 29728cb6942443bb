"""Work that is called decided fares the same whatever becomes of the undecided work."""

from random import Random

import pytest

from apportion._report.settled import as_settled
from tests.builders import flavor, job, node, priority_class, queue, running
from tests.manifests.fleets import edited, plan

POLICIES = (
    {},
    {"withinClusterQueue": "LowerPriority"},
    {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
)


def random_job(rng, name, queue_name):
    size = {"gpus": rng.randint(1, 3), "pods": rng.randint(1, 2)}
    return job(
        name, **size, queue=queue_name, at=rng.randint(1, 99), priority=rng.choice((0, 0, 5))
    )


def with_queues(rng):
    """A fleet, and the name of one of its queues."""
    objects = [flavor(), priority_class(5)]
    for name in "qrs":
        spec = {
            "cohortName": rng.choice(("", "c", "c")),
            "preemption": rng.choice(POLICIES),
            "queueingStrategy": rng.choice(("BestEffortFIFO", "BestEffortFIFO", "StrictFIFO")),
        }
        objects += queue(name, rng.randint(3, 9), **spec)
        objects += running(f"old-{name}", rng.randint(1, 3), queue=name, on="n")[:1]
    return objects + [random_job(rng, f"j{n}", rng.choice("qrs")) for n in range(6)], "q"


def with_nodes(rng):
    nodes = [node(f"n{n}", rng.randint(2, 8)) for n in range(3)]
    return [priority_class(5), *nodes, *(random_job(rng, f"j{n}", None) for n in range(5))], None


def running_work(document):
    document = as_settled(document)
    admitted = {key for key, each in document["workloads"].items() if each["state"] == "admitted"}
    return admitted | {key for key, each in document["packing"].items() if not each["unplaced"]}


@pytest.mark.parametrize("fleet_of", [with_queues, with_nodes])
def test_decided_work_runs_or_waits_without_the_undecided_work_too(fleet_of, seeds=range(100)):
    changed = decided = 0
    for seed in seeds:
        rng = Random(seed)
        fleet, queue_name = fleet_of(rng)
        odd = random_job(rng, "odd", queue_name)
        field = "metadata.annotations" if queue_name else "spec.template.spec.curfew"
        guess = plan(*fleet, edited(odd, field, {"kueue.x-k8s.io/curfew": "22:00"}))
        differing = running_work(guess) ^ running_work(plan(*fleet))
        assert differing <= guess["undecided"].keys(), seed
        changed += len(differing) > 1
        decided += len(guess["undecided"]) == 1
    assert changed > len(seeds) / 10
    assert decided > len(seeds) / 10
