"""Following changes one at a time leaves the engine as one list of the end state would."""

import asyncio
import copy
import logging
import random

import pytest

from apportion._controller.cache.invalid_objects import Complaints
from apportion._controller.cache.store import Store
from apportion._controller.cache.sync import Mirror
from apportion._controller.cache.watched_kinds import OWNERS
from apportion._controller.metrics import Metrics
from apportion._engine import Engine, Options
from apportion._kube.resources import ApiResource
from apportion._manifests import kinds
from apportion._manifests.objects import group_of
from tests import builders
from tests.controller.objects import binding, job, member, pod, queue, workload

FOLLOWED = {
    kind: ApiResource(kind[0], "v1beta2", "", kind[1], True) for kind in (*OWNERS, kinds.WORKLOAD)
}
NAMES = "abc"


def new_mirror():
    store = Store()
    engine = Engine(Options(on_eviction="await_release"))
    mirror = Mirror(engine, store, FOLLOWED, Complaints(Metrics()), None)
    store.on_change = mirror.changed
    return mirror


def owner(draw):
    """Nothing, a Job of one of two generations, or something foreign."""
    name = draw.choice(NAMES)
    reference = {"name": name, "uid": f"Job-{name}-{draw.randrange(2)}", "controller": True}
    api, kind = draw.choice([("batch/v1", "Job")] * 3 + [("ray.io/v1", "RayJob")])
    return [reference | {"apiVersion": api, "kind": kind}] if draw.random() < 0.7 else []


def any_workload(draw, name):
    made = workload(name, draw.randint(1, 2))
    if draw.random() < 0.6:
        made, _ = builders.running(name, draw.randint(1, 2), queue="team", on="")
        for kind in ("Finished", "Evicted"):
            if draw.random() < 0.2:
                made["status"]["conditions"].append({"type": kind, "status": "True"})
    made["metadata"]["ownerReferences"] = owner(draw)
    return made


def any_pod(draw, name):
    made = pod(f"{name}{draw.randrange(2)}", draw.randint(1, 2), nodeName=draw.choice(["", *NAMES]))
    made["status"] = {"phase": draw.choice(["Pending", "Running", "Running", "Succeeded"])}
    made["metadata"]["ownerReferences"] = owner(draw)
    if draw.random() < 0.4:
        made["metadata"]["annotations"] = {"kueue.x-k8s.io/workload": draw.choice(NAMES)}
    if draw.random() < 0.2:
        made["metadata"]["deletionTimestamp"] = builders.time(0)
    return made


def any_job(draw, name):
    made = job(name, pods=draw.randint(1, 2), queue=draw.choice(["team", None]))
    made["spec"]["suspend"] = draw.random() < 0.5
    return made


def any_object(draw):
    name = draw.choice(NAMES)
    resource = {"apiVersion": "batch/v1", "kind": "Job", "name": name}
    made = draw.choice(
        [
            *(
                any_workload(draw, name),
                any_job(draw, name),
                any_pod(draw, name),
                any_pod(draw, name),
            ),
            draw.choice([builders.node(name, draw.randint(1, 4)), *queue(draw.randint(1, 4))]),
            draw.choice([binding(name, 1, resource=resource), member(name, 2)]),
        ]
    )
    metadata = made["metadata"]
    metadata["uid"] = f"{made['kind']}-{metadata['name']}-{draw.randrange(2)}"
    is_namespaced = made["kind"] not in ("Node", "Cluster", "ClusterQueue", "ResourceFlavor")
    namespace = "default" if is_namespaced else ""
    return (group_of(made["apiVersion"]), made["kind"], namespace, metadata["name"]), made


def sync(mirror):
    asyncio.run(mirror.sync(lambda: True))


def state_of(mirror):
    sync(mirror)
    engine = mirror.engine
    families = mirror.families.by_key.values()
    return {
        "work": {work.key: work.spec for work in engine.works()},
        "units": {key: unit.work.key for key, unit in engine.hub.units.items()},
        "queues": engine.hub.admitter.cluster_queues(),
        "nodes": engine.hub.packer.nodes(),
        "families": {f.key: {name: m.pod for name, m in f.members.items()} for f in families},
    }


@pytest.mark.parametrize("seed", range(20))
def test_changes_in_any_order_give_the_state_of_a_fresh_list(seed, caplog):
    draw, objects, mirror = random.Random(seed), {}, new_mirror()
    for step in range(1, 151):
        ref, made = any_object(draw)
        if draw.random() < 0.2:
            objects.pop(ref, None)
        else:
            objects[ref] = made
        mirror.store.watched(ref, copy.deepcopy(objects.get(ref)))
        if draw.random() < 0.5:
            sync(mirror)
        if step % 10 == 0:
            fresh = new_mirror()
            for ref in draw.sample(sorted(objects), len(objects)):
                fresh.store.watched(ref, copy.deepcopy(objects[ref]))
            assert state_of(mirror) == state_of(fresh)
    assert not [each for each in caplog.records if each.levelno >= logging.ERROR]
