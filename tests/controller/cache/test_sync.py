"""Following changes one at a time leaves the engine as one list of the end state would."""

import asyncio
import copy
import logging
import random

import pytest

from apportion._controller.cache.sync import EngineSync
from apportion._controller.cache.watched_kinds import WATCHED, WatchedKinds
from apportion._controller.settings import ControllerSettings
from apportion._engine import STAGES, Admitted
from apportion._files import Document
from apportion._kube import tasks
from apportion._kube.resources import ApiResource
from apportion._manifests import kinds
from apportion._manifests.kueue.names import workload_name
from apportion._manifests.objects import Object
from tests import builders
from tests.controller.objects import job, pod, queue, workload
from tests.manifests.join.random_objects import any_object

RESOURCES = {
    kind: ApiResource(kind[0], "v1beta2", "", kind[1], True)
    for kinds in WATCHED.values()
    for kind in kinds
}


def new_sync():
    settings = ControllerSettings(kueue_namespace="", karmada_namespace="")
    sync = EngineSync(WatchedKinds(STAGES, RESOURCES, {}), None, settings)
    sync.store.on_change = sync.changed
    return sync


def ref_of(raw):
    return Object.of(Document(raw)).ref


def catch_up(sync):
    asyncio.run(sync.sync(lambda: True))


def state_of(sync):
    catch_up(sync)
    engine = sync.engine
    return {
        "work": {work.key: work.spec for work in engine.works()},
        "units": {key: unit.work.key for key, unit in engine.hub.units.items()},
        "queues": engine.hub.admitter.cluster_queues(),
        "nodes": engine.hub.packer.nodes(),
        "pods": sync.bound_pods.pods,
        "workloads": {key: each.work.name for key, each in sync.workloads.records.items()},
        "wanted": {key: work.name for key, work in sync.workloads.wanted_by.items()},
        "gated": sorted((w.name, sorted(w.gate_reasons.items())) for w in sync.records.values()),
    }


@pytest.mark.parametrize("seed", range(20))
def test_changes_in_any_order_give_the_state_of_a_fresh_list(seed, caplog):
    draw, objects, sync = random.Random(seed), {}, new_sync()
    for step in range(1, 151):
        made = any_object(draw)
        if draw.random() < 0.2:
            objects.pop(ref := ref_of(made), None)
        else:
            objects[ref := ref_of(made)] = made
        sync.store.watched(ref, copy.deepcopy(objects.get(ref)))
        if draw.random() < 0.5:
            catch_up(sync)
        if step % 10 == 0:
            fresh = new_sync()
            for ref in draw.sample(sorted(objects), len(objects)):
                fresh.store.watched(ref, copy.deepcopy(objects[ref]))
            assert state_of(sync) == state_of(fresh)
    assert not [each for each in caplog.records if each.levelno >= logging.ERROR]


async def test_an_admission_whose_answer_comes_during_a_join_keeps_its_quota(monkeypatch):
    monkeypatch.setattr(tasks, "SLICE_SECONDS", 0)  # a pause after every step
    sync, first = new_sync(), workload("first", priority=1)
    for each in (*queue(1), first, workload("second")):
        sync.store.watched(ref_of(each), each)
    await sync.sync(lambda: True)
    (decision,) = sync.engine.settle(0)
    record = sync.workloads.records["default/first"]
    record.admission, record.writing = decision.admission, True

    # The join sees a version that may not be admitted, and the answer comes in its first pause.
    deleting = first | {"metadata": first["metadata"] | {"deletionTimestamp": builders.time(0)}}
    sync.store.watched(ref_of(first), deleting)
    joining = asyncio.create_task(sync.sync(lambda: True))
    await asyncio.sleep(0)
    status = builders.running("first", 1, queue="team", on="")[0]["status"]
    sync.store.watched(ref_of(first), deleting | {"status": status})
    record.writing = False
    await joining
    assert not [each for each in sync.engine.settle(0) if isinstance(each, Admitted)]


def test_a_bare_pod_whose_binding_is_refused_late_still_backs_off():
    sync, bare = new_sync(), pod("bare") | {"status": {"phase": "Pending"}}
    for each in (builders.node("a"), bare):
        sync.store.watched(ref_of(each), each)
    catch_up(sync)
    work, obj = sync.record("default/pod/bare"), sync.store.get(ref_of(bare))
    work.busy = True
    sync.assume(obj, "a")
    assert state_of(sync)["pods"]["default/bare"].node == "a"

    sync.assume(obj, "")
    work.busy, work.refused = False, kinds.POD
    sync.touch(work)
    state = state_of(sync)
    assert (state["pods"], state["work"]) == ({}, {})
    work.refused = None
    sync.touch(work)
    assert list(state_of(sync)["work"]) == ["default/pod/bare"]
    sync.store.watched(obj.ref, None)
    catch_up(sync)
    assert not sync.records


def test_a_job_is_queued_once_another_workload_gives_up_its_name():
    sync, queued = new_sync(), job("train")
    name = workload_name(Object.of(Document(queued)))
    for each in (*queue(1), queued, namesake := workload(name, queue="absent")):
        sync.store.watched(ref_of(each), each)
    catch_up(sync)
    assert not sync.engine.settle(0)
    sync.store.watched(ref_of(namesake), None)
    catch_up(sync)
    assert [each.work for each in sync.engine.settle(0)] == ["default/job/train"]


@pytest.mark.parametrize(
    "metadata",
    [
        {"annotations": {"apportion.dev/limit": "few"}},
        {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "soon"}},
    ],
)
def test_a_malformed_pod_is_not_packed_and_the_others_are(metadata):
    sync, pending = new_sync(), {"status": {"phase": "Pending"}}
    for each in (builders.node("a"), pod("odd", metadata=metadata) | pending, pod("a") | pending):
        sync.store.watched(ref_of(each), each)
    assert list(state_of(sync)["work"]) == ["default/pod/a"]
    assert "it cannot be read" in sync.invalid.problem((*kinds.POD, "default", "odd"))
