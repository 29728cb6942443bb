"""A finished Job leaves memory, but not before its last write, and the caches stay small."""

import copy

from apportion._controller.cache.finished_jobs import FinishedJobs
from apportion._controller.cache.sync import EngineSync
from apportion._controller.cache.watched_kinds import WatchedKinds
from apportion._controller.settings import ControllerSettings
from apportion._files import Document
from apportion._manifests import kinds
from apportion._manifests.kueue.transitions import IN_USE
from apportion._manifests.objects import Object
from tests import builders
from tests.controller.cache.test_sync import RESOURCES, ref_of
from tests.controller.objects import job, queue, workload

OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "done", "uid": "Job", "controller": True}


def version(obj, number, true="", **metadata):
    metadata = {"uid": obj["kind"], "resourceVersion": str(number), **metadata}
    status = {"status": {"conditions": [{"type": true, "status": "True"}]}} if true else {}
    return copy.deepcopy(obj | status | {"metadata": obj["metadata"] | metadata})


def its_workload(number, true="Finished", **metadata):
    return version(workload("its"), number, true, ownerReferences=[OWNER], **metadata)


class Watcher:
    def __init__(self):
        settings = ControllerSettings(kueue_namespace="", karmada_namespace="")
        self.sync = EngineSync(WatchedKinds(("admit",), RESOURCES, {}), None, settings)
        self.store, self._finished = self.sync.store, FinishedJobs(self.sync)
        self.store.on_change = self.sync.changed

    async def show(self, *objects):
        """How many Jobs, Workloads and Pods are stored after two more rounds."""
        for each in objects:
            self.store.watched(ref_of(each), each)
        for _ in range(2):
            self._finished.forget()
            for work in await self.sync.sync(lambda: True):
                self._finished.note(work)
        return len(self.store.of(kinds.JOB, kinds.WORKLOAD, kinds.POD))


async def test_it_is_forgotten_once_nothing_is_left_to_write_or_to_watch():
    watcher, pod = Watcher(), builders.pod("done-0", "a", 1)
    running = version(pod, 1, ownerReferences=[OWNER]) | {"status": {"phase": "Running"}}
    done = version(job("done"), 1, "Complete")
    assert await watcher.show(*queue(1), done, running, its_workload(1, "")) == 3
    assert await watcher.show(its_workload(2, finalizers=[IN_USE])) == 3
    watcher.store.answered(its_workload(4))
    assert await watcher.show(running | {"status": {"phase": "Succeeded"}}) == 3
    assert await watcher.show(its_workload(3, finalizers=[IN_USE])) == 3  # its watch is behind
    assert await watcher.show(its_workload(4)) == 0
    assert not watcher.sync.records
    assert list(watcher.store.forgotten_workloads.values()) == ["team"]
    watcher.store.watched(ref_of(its_workload(5)), None)
    assert not watcher.store.forgotten_workloads


async def test_it_can_be_fetched_again_for_a_workload_that_is_seen_late():
    watcher, done = Watcher(), version(job("done"), 1, "Failed")
    assert await watcher.show(*queue(1), copy.deepcopy(done)) == 0
    assert await watcher.show(its_workload(1, "")) == 1
    assert watcher.store.answered(done) is watcher.store.get(ref_of(done))


def test_only_recent_templates_are_kept():
    templates, owner = Watcher().sync.config.env.templates, Object.of(Document(job("any")))

    def read(number):
        template = {"metadata": {"labels": {"job-name": str(number)}}, "spec": builders.pod_spec(1)}
        return templates.read(owner, "spec.template", template)

    first = [read(number) for number in range(2500)]
    assert read(2000) is first[2000]
    assert read(0) is not first[0]
