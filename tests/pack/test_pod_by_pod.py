"""Scores and candidates that are kept between pods, against those of a packer that is new."""

import random

import pytest
from msgspec.structs import replace

from apportion._api.inputs import Edits, read_fleet
from apportion._model.journal import Journal
from apportion._model.kube_scheduler import SchedulerSettings
from apportion._model.nodes import Node
from apportion._model.pods import Pod
from apportion._model.work import Work
from harness.random_clusters import PRIORITY_CLASSES, RandomCluster
from tests.pack.builders import gang, packer_of


def values_of(seed):
    made = RandomCluster(seed, nodes=24)
    pending = [
        each | {"metadata": each["metadata"] | {"name": n}} for _, n, _, each in made.pending
    ]
    kinds = {
        ("v1", "Node"): made.nodes,
        ("v1", "Pod"): [*made.running, *pending],
        ("v1", "Service"): made.services,
        ("scheduling.k8s.io/v1", "PriorityClass"): PRIORITY_CLASSES,
        ("kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration"): [
            {"profiles": [made.profile or {}]}
        ],
    }
    objects = [
        {"apiVersion": v, "kind": k} | each for (v, k), all_ in kinds.items() for each in all_
    ]
    values = [event.value for event in read_fleet(objects, (), Edits()).events]
    return (
        [each for each in values if type(each) is k] for k in (Node, Pod, SchedulerSettings, Work)
    )


def outcome(packing):
    nodes = sorted(each.node for each in packing.reservations for _ in range(each.count))
    return nodes, sorted(each.key for each in packing.preempted)


@pytest.mark.parametrize("seed", range(8))
def test_a_pod_set_is_placed_as_a_new_packer_places_each_of_its_pods(seed):
    chance, journal = random.Random(seed), Journal()
    nodes, pods, (settings,), works = values_of(seed)
    templates = [work.pod_sets[0].template for work in works if work.pods]
    bound, victims = {pod.key: pod for pod in pods}, 0
    kept = packer_of(*nodes, *pods, journal=journal)
    kept.configure(settings)
    for step in range(25):
        template, count = chance.choice(templates), chance.choice((1, 2, 12))
        one = gang(1, template, "kube-scheduler", partial=True, preempts=True)
        many = gang(count, template, "kube-scheduler", partial=True, preempts=True)
        with journal.transaction():
            kept.pack("undone", replace(many, pod_sets=gang(3, chance.choice(templates)).pod_sets))
        with journal.transaction():
            got = outcome(kept.pack("new", many))
        chosen, preempted = [], []
        for number in range(count):
            new = packer_of(*nodes, *bound.values())
            new.configure(settings)
            on, gone = outcome(new.pack("new", one))
            if not on:
                break
            chosen, preempted = chosen + on, sorted({*preempted, *gone})
            for key in gone:
                bound[key] = replace(bound[key], terminating=True)
                kept.put(bound[key])
            key = f"default/{step}-{number}"
            bound[key] = Pod(key, on[0], template)
            kept.put(bound[key])
        assert got == (sorted(chosen), preempted)
        victims += len(preempted)
        for key in sorted({*preempted, chance.choice(sorted(bound))}):
            kept.remove(bound.pop(key))
    assert victims
