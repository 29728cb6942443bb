"""Planning what `-o manifests` has written gives the same outcome again."""

import os
import random

import pytest

from apportion._api.plans import make_plan, plan_options
from apportion._manifests.writing import write_manifests
from tests import builders as make
from tests.manifests.fleets import applied, read

FLEETS = int(os.environ.get("APPORTION_FEEDBACK_FLEETS", "150"))
WITH_VICTIMS = (288, 525, 731, 1573, 1639, 1677)  # where a victim has Pods or queues again
PRIORITIES = (1, 2, 3)


def random_queues(draw):
    objects = [make.flavor()]
    for name in "pq":
        preemption = {
            "withinClusterQueue": draw.choice(["Never", "LowerPriority"]),
            "reclaimWithinCohort": draw.choice(["Never", "LowerPriority", "Any"]),
        }
        strategy = draw.choice(["BestEffortFIFO", "StrictFIFO"])
        spec = {"cohortName": "all", "preemption": preemption, "queueingStrategy": strategy}
        objects += make.queue(name, draw.randint(0, 10), **spec)
    return objects


def random_fleet(draw):
    """Queues over the hub's own nodes, or two members, with or without queues and nodes."""
    objects = [make.priority_class(each) for each in PRIORITIES]
    nodes = [make.node(f"n{index}", draw.randint(1, 6)) for index in range(draw.randint(2, 5))]
    shape = draw.choice(["hub", "members", "members", "queues in members", "summaries"])
    if shape == "hub":
        objects += [*random_queues(draw), *nodes]
        for node in nodes[: draw.randint(0, 2)]:
            name = node["metadata"]["name"]
            objects += make.running(f"old-{name}", 1, queue=draw.choice("pq"), on=name)
    else:
        objects.append(make.policy(draw.choice([make.ONE_CLUSTER, make.BY_ROOM])))
        for name, own in (("east", nodes[::2]), ("west", nodes[1::2])):
            objects += make.cluster(name, *own)[: 1 if shape == "summaries" else None]
            if shape == "queues in members":
                objects += make.inside(
                    name, *random_queues(draw), *map(make.priority_class, PRIORITIES)
                )
        objects += [] if shape == "queues in members" else random_queues(draw)
    for index in range(draw.randint(1, 7)):
        gpus, pods, queue = draw.randint(1, 5), draw.randint(1, 3), draw.choice(["p", "q", None])
        name, priority = f"w{draw.randrange(100)}-{index}", draw.choice(PRIORITIES)
        if draw.random() < 0.2:
            objects.append(make.deployment(name, pods, gpus))
        else:
            objects.append(
                make.job(name, gpus, pods=pods, queue=queue, at=index, priority=priority)
            )
    if shape == "queues in members" and draw.random() < 0.5:
        objects += random_queues(draw)  # the hub admits first
    return objects


def decisions(result):
    found = result.outcome
    return {
        "admitted": {key for key, each in found.workloads.items() if each.admission},
        "clusters": {
            key: each.division and each.division.clusters for key, each in found.bindings.items()
        },
        "nodes": {key: (each.nodes, each.unplaced) for key, each in found.packing.items()},
    }


def planned(objects, atomic):
    options = plan_options(atomic=atomic, isolated=False, stages=None, strategy=None)
    return make_plan(read(*objects), options)


def is_stable(objects, atomic):
    """The manifests are of the plan before its victims queue again, which may settle otherwise."""
    first = planned(objects, atomic)
    written = first.without_requeues()
    second = planned(applied(objects, write_manifests(first.fleet, written.outcome)), atomic)
    return decisions(second) in (decisions(first), decisions(written))


@pytest.mark.parametrize("atomic", [False, True], ids=["staged", "atomic"])
def test_feeding_the_manifests_back_changes_no_outcome(atomic):
    changed = [
        seed
        for seed in (*range(FLEETS), *WITH_VICTIMS)
        if not is_stable(random_fleet(random.Random(seed)), atomic)
    ]
    assert not changed, f"{len(changed)} of {FLEETS} fleets differ"
