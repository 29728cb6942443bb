"""What the writers of every stage share."""

import asyncio
import logging
import time
from dataclasses import dataclass

from apportion._controller.cache.records import WorkloadRecord, WorkRecord
from apportion._controller.cache.sync import EngineSync
from apportion._controller.metrics import ControllerMetrics
from apportion._controller.writes.work_queue import WorkQueue
from apportion._controller.writes.writer import Writer
from apportion._kube.recorder import Recorder
from apportion._manifests.jobs.adapters import JOB
from apportion._manifests.kueue.configuration import PodsReady
from apportion._manifests.objects import Object
from apportion._model.reasons import Reason

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class ReconcileContext:
    sync: EngineSync
    writer: Writer
    recorder: Recorder
    metrics: ControllerMetrics
    work_queue: WorkQueue[WorkRecord]
    changes: asyncio.Event  # set when there is something to tell the engine

    def touch(self, family: WorkRecord) -> None:
        self.sync.families.touch(family)
        self.changes.set()

    def requeue_after(self, family: WorkRecord, moment: float) -> None:
        """Look at a family again at a time of day, if not sooner."""
        loop = asyncio.get_running_loop()
        when = loop.time() + moment - time.time()
        if family.timer and family.timer.when() <= when + 0.01:
            return
        if family.timer:
            family.timer.cancel()
        family.timer = loop.call_at(when, self._ring, family)

    def pods_ready(self, ticket: WorkloadRecord) -> PodsReady | None:
        """The settings of `waitForPodsReady`, if it is on and the Workload is a Job's."""
        is_of_job = ticket.family.head[:2] == JOB
        return self.sync.config.env.configuration.pods_ready if is_of_job else None

    def record_event(
        self, obj: Object, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """An Event and a line in the log, for something that was just written."""
        self.recorder.record(obj.raw, reason, message, warning=warning)
        log.info(message, extra={"object": obj.subject, "reason": reason})

    def _ring(self, family: WorkRecord) -> None:
        family.timer = family.refused = None
        self.touch(family)


def condition_message(reason: Reason) -> str:
    """The message of a waiting object: its cause, then the figures of the moment."""
    heading, sentence = reason.heading(), str(reason)
    return heading if sentence == heading else f"{heading}: {sentence}"


def has_same_cause(written: str, message: str) -> bool:
    """Figures change with every event, so only a new cause is worth a write."""
    return written.partition(": ")[0] == message.partition(": ")[0]
