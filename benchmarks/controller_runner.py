"""Our own version of Kueue's performance runner.

It creates Workloads on a schedule, finishes each once it has run for its time, and lets go of those
that are preempted.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from apportion._kube.errors import Conflict
from apportion._kube.informer import Informer
from apportion._kube.resources import key_of
from apportion._manifests.values import format_time

KUEUE = "kueue.x-k8s.io"


class Arrival(NamedTuple):
    at: float
    run_time: float
    manifest: dict


def condition(kind, truth, reason):
    since = format_time(time.time())
    fields = {"type": kind, "status": str(truth), "reason": reason, "message": ""}
    return fields | {"lastTransitionTime": since}


class Runner:
    """`on_change` gets each Workload's key, and its admission while it holds quota."""

    def __init__(self, client, resource, streams, on_change=lambda key, admission: None):
        self.finished, self.evictions, self.waits = set(), 0, defaultdict(list)
        self._client, self._resource, self._note = client, resource, on_change
        self._streams = streams
        self._jobs = {key_of(job.manifest): job for stream in streams for job in stream}
        self._created, self._steps = {}, {}
        self._all_finished = asyncio.Event()

    async def play(self):
        informer = Informer(self._client, self._resource, self._on_change)
        await informer.sync()
        async with asyncio.TaskGroup() as self._group:
            watching = self._group.create_task(informer.run())
            for stream in self._streams:
                self._group.create_task(self._generate(stream))
            await self._all_finished.wait()
            watching.cancel()

    async def _generate(self, stream):
        """As in Kueue's runner, each pause starts once the last Workload has been created."""
        before = 0
        for job in stream:
            await asyncio.sleep(job.at - before)
            before = job.at
            self._created[key_of(job.manifest)] = time.monotonic()
            await self._client.create(self._resource, job.manifest)

    def _on_change(self, key, obj):
        status = obj.get("status", {})
        true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        holds_quota = "admission" in status and "Finished" not in true
        self._note(key, status["admission"] if holds_quota else None)
        if "Finished" in true:
            self.finished.add(key)
            if len(self.finished) == len(self._jobs):
                self._all_finished.set()
        if step := self._steps.pop(key, None):
            step.cancel()
        if holds_quota:
            step = self._let_go(obj) if "Evicted" in true else self._run(key, obj)
            self._steps[key] = self._group.create_task(step)

    async def _run(self, key, obj):
        job = self._jobs[key]
        if created := self._created.pop(key, None):
            self.waits[key.name.partition("-")[0]].append(time.monotonic() - created)
        await asyncio.sleep(job.run_time)
        await self._apply(obj, "runner", [condition("Finished", True, "Succeeded")])

    async def _let_go(self, obj):
        """Applying without `admission`, as its field manager, removes it."""
        self.evictions += 1
        kept = [c for c in obj["status"]["conditions"] if c["type"] in ("Evicted", "Preempted")]
        lost = [condition(kind, False, "Pending") for kind in ("QuotaReserved", "Admitted")]
        await self._apply(obj, "kueue-admission", kept + lost)

    async def _apply(self, obj, manager, conditions):
        metadata = {
            name: obj["metadata"][name] for name in ("namespace", "name", "resourceVersion")
        }
        body = {"metadata": metadata, "status": {"conditions": conditions}}
        with suppress(Conflict):  # the watch brings what changed
            await self._client.apply(self._resource, body, manager=manager, subresource="status")
