"""Any order of puts and removes ends as one load of the last objects does."""

import random

import pytest

from apportion._files import Document
from apportion._manifests import karmada
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.environment import Environment
from apportion._manifests.join import Join, ObjectReader
from apportion._manifests.objects import Object
from apportion._model.events import HUB, Put
from tests.manifests.join.random_objects import any_object


def new_join():
    return Join({HUB: Environment(ClusterObjects(), [])}, karmada.Policies(()), ObjectReader(), {})


def follow(join, state):
    """Apply the join's events to a mapping, as the engine would to its state."""
    for event in join.flush():
        key = type(event.value), event.value.key
        if isinstance(event, Put):
            state[key] = event.value
        else:
            del state[key]
    return state


@pytest.mark.parametrize("seed", range(30))
def test_changes_in_any_order_end_as_one_load(seed):
    draw, objects, join, state = random.Random(seed), {}, new_join(), {}
    for step in range(1, 201):
        obj = Object.of(Document(any_object(draw)))
        if draw.random() < 0.25:
            objects.pop(obj.ref, None)
            join.remove(HUB, obj.ref)
        else:
            objects[obj.ref] = obj
            join.put(obj)
        if draw.random() < 0.5:
            follow(join, state)
        if step % 10 == 0:
            fresh = new_join()
            for ref in draw.sample(sorted(objects), len(objects)):
                fresh.put(objects[ref])
            assert follow(join, state) == follow(fresh, {})
    assert state
