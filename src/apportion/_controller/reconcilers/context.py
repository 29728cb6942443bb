"""What the reconcilers share."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass, field

from apportion._controller.cache.records import WorkRecord
from apportion._controller.cache.sync import EngineSync
from apportion._controller.metrics import Metrics
from apportion._controller.writes.work_queue import WorkQueue
from apportion._controller.writes.writer import Writer
from apportion._kube.recorder import Recorder
from apportion._manifests.objects import Object
from apportion._model.reasons import Reason

log = logging.getLogger(__name__)

_EARLY_SECONDS = 0.01  # by which a loop's timer may fire


@dataclass(slots=True, eq=False)
class Context:
    sync: EngineSync
    writer: Writer
    recorder: Recorder
    metrics: Metrics
    work_queue: WorkQueue[WorkRecord]
    changes: asyncio.Event = field(default_factory=asyncio.Event)  # set if the engine is behind

    def enqueue(self, work: WorkRecord) -> None:
        """Reconcile a piece of work in the next round."""
        self.sync.touch(work)
        self.changes.set()

    def enqueue_at(self, work: WorkRecord, due: float) -> None:
        """Reconcile a piece of work again at a time, unless that has passed."""
        delay = due - time.time()
        if 0 < delay < math.inf and due < work.timer_due:
            work.cancel_timer()
            work.timer = asyncio.get_running_loop().call_later(
                delay + _EARLY_SECONDS, self._wake, work
            )
            work.timer_due = due

    def _wake(self, work: WorkRecord) -> None:
        work.cancel_timer()
        self.enqueue(work)

    def record_event(self, obj: Object, reason: str, message: str, warning: bool = False) -> None:
        """An Event and a line in the log, for something that was just written."""
        self.recorder.record(obj.raw, reason, message, warning=warning)
        log.info(message, extra={"object": obj.subject, "reason": reason})


def condition_message(reason: Reason) -> str:
    """The message of a pending object: its cause, then the current figures."""
    heading, sentence = reason.heading(), str(reason)
    return heading if sentence == heading else f"{heading}: {sentence}"


def has_same_cause(written: str, message: str) -> bool:
    """Figures change with every event, so only a new cause is worth a write."""
    return written.partition(": ")[0] == message.partition(": ")[0]
