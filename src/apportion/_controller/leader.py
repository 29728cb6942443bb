"""The leader: it lists the cluster, then decides and writes until it is cancelled.

Each starts afresh. A list made after the Lease was won shows all that the last leader wrote.

A round tells the engine what has changed, lets it decide, and queues the writes. Each part pauses
often, so that the Leases, the probes and the watches go on. A pause may fall within a join or a
decision, so whatever reads the engine or the records waits until the round has stopped deciding.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NoReturn

from apportion._controller.cache.finished_jobs import FinishedJobs
from apportion._controller.cache.records import WorkRecord
from apportion._controller.cache.sync import EngineSync
from apportion._controller.kueue_metrics.page import KueueMetrics
from apportion._controller.metrics import Metrics
from apportion._controller.reconcilers.binding import BindingReconciler
from apportion._controller.reconcilers.cleanup import CleanupReconciler
from apportion._controller.reconcilers.context import Context
from apportion._controller.reconcilers.job import JobReconciler
from apportion._controller.reconcilers.node_failures import NodeFailureReconciler
from apportion._controller.reconcilers.pending_status import PendingStatusReconciler
from apportion._controller.reconcilers.pod import Binder
from apportion._controller.reconcilers.pod_group_owner import PodGroupOwnerReconciler
from apportion._controller.reconcilers.queue import QueueReconciler
from apportion._controller.reconcilers.queued_pods import QueuedPodsReconciler
from apportion._controller.reconcilers.retention import RetentionReconciler
from apportion._controller.reconcilers.slices import SliceReconciler
from apportion._controller.reconcilers.topology_gates import TopologyUngater
from apportion._controller.reconcilers.workload import WorkloadReconciler
from apportion._controller.writes.work_queue import WorkQueue, Write
from apportion._controller.writes.writer import MOST_IN_FLIGHT, StaleObject, Writer, WriteRefused
from apportion._engine import Admitted, Evicted, Interrupted, Packed, Requeued
from apportion._kube.client import KubeClient
from apportion._kube.recorder import Recorder
from apportion._kube.tasks import Backoff, first_of, run_in_slices, run_slice, until
from apportion._manifests import kinds
from apportion._manifests.objects import GroupKind, Object

log = logging.getLogger(__name__)

# A round stops deciding at a deadline, so that writes go out and changes come in. Changes can undo
# its progress, so the deadline grows with the time since the engine last settled.
_DECIDING_SECONDS = 0.1
_DECIDING_SHARE = 0.25
# The first change after a pause is acted on at once. Those that follow it cost less together.
_ROUND_SECONDS = 0.04
_RESYNC_SECONDS = 0.2
_RESYNC_SHARE = 0.02  # of the time, at most
_LONGEST_BACKOFF = 30


class Leader:
    """`can_see` says whether we are current on the Leases of the schedulers that we replace."""

    def __init__(
        self, client: KubeClient, sync: EngineSync, metrics: Metrics, can_see: Callable[[], bool]
    ) -> None:
        self.stages = sync.watched.stages
        self._sync, self._engine, self._metrics = sync, sync.engine, metrics
        self._can_see = can_see
        self._between_decisions = asyncio.Event()
        sync.store.on_change = self._changed
        self._informers = sync.watched.informers(client, sync.store.watched)
        self._work_queue = WorkQueue(self._serve)
        self._is_settled = self._work_queue.is_settled
        writer = Writer(client, sync.watched.resources, sync.store, metrics)
        context = self._context = Context(sync, writer, Recorder(client), metrics, self._work_queue)
        self._workloads = WorkloadReconciler(context)
        jobs = JobReconciler(context, self._workloads)
        self._node_failures = NodeFailureReconciler(context, jobs)
        admitting = (
            self._workloads.reconcile,
            SliceReconciler(context, self._workloads, jobs).reconcile,
            jobs.reconcile,
            QueuedPodsReconciler(context, self._workloads, jobs).reconcile,
            PodGroupOwnerReconciler(context, jobs).reconcile,
            self._node_failures.reconcile,
            TopologyUngater(context).reconcile,
            RetentionReconciler(context).reconcile,
        )
        self._admitting = admitting if "admit" in self.stages else ()
        self._pending = PendingStatusReconciler(context)
        self._queues = QueueReconciler(context)
        self._bindings = BindingReconciler(context)
        self._binder = Binder(context)
        self._cleanup = CleanupReconciler(context)
        self._finished_jobs = FinishedJobs(sync)
        self._kueue_metrics = (
            KueueMetrics(sync, self._between_decisions) if "admit" in self.stages else None
        )
        self._resync_due = asyncio.Event()
        self._has_begun = self._is_ending = False

    @property
    def is_ready(self) -> bool:
        return self._has_begun and self._is_current()

    async def run(self) -> None:
        with_statuses = (self._pending, self._queues, self._binder, self._cleanup)

        def backlog() -> int:
            queued = len(self._work_queue) + sum(len(each.status_queue) for each in with_statuses)
            return queued + (self._resync_due.is_set() or not self._is_settled.is_set())

        self._metrics.backlog.set_function(backlog)
        try:
            await first_of(
                *(each.run() for each in self._informers),
                *(self._work_queue.work() for _ in range(MOST_IN_FLIGHT)),
                *(each.status_queue.work() for each in with_statuses),
                *(self._decide(), self._resync(), self._binder.run(), self._context.recorder.run()),
            )
        finally:
            self._metrics.reset_gauges()

    async def wind_down(self, seconds: float) -> None:
        """Begin nothing new, and let what has begun end, so that no gang is left half bound."""
        self._is_ending = True
        await until(lambda: not len(self._work_queue), seconds)

    def _is_current(self) -> bool:
        return all(each.current for each in self._informers) and self._can_see()

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if self._kueue_metrics and self._has_begun:
            self._kueue_metrics.counters.changed(old, new)
        self._sync.changed(old, new)
        if (obj := new or old) and obj.group_kind == kinds.NODE:
            self._node_failures.note(old, new)
        if new:
            self._cleanup.note(new)
        self._context.changes.set()

    def _begin(self) -> None:
        self._bindings.restore_assumed()
        self._has_begun = True
        self._metrics.deciding.set(1)
        self._metrics.kueue = self._kueue_metrics.text if self._kueue_metrics else None
        log.info("deciding", extra={"stages": ",".join(self.stages)})

    async def _decide(self) -> NoReturn:
        adopting = True
        while True:
            await until(self._is_current)
            self._is_settled.clear()
            started = time.monotonic()
            while not await self._round(time.monotonic() - started, adopting=adopting):
                await asyncio.sleep(_ROUND_SECONDS)
            adopting = False
            self._is_settled.set()
            if "admit" in self.stages:
                self._resync_due.set()
            await asyncio.sleep(_ROUND_SECONDS)
            # The engine is told the time in whole seconds.
            due = self._engine.next_due()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if due is None else math.ceil(due) - time.time()):
                    await self._context.changes.wait()

    async def _round(self, busy_for: float, *, adopting: bool) -> bool:
        """Whether the engine has settled."""
        started = time.perf_counter()
        self._finished_jobs.forget()
        self._context.changes.clear()
        self._between_decisions.clear()
        changed = await self._sync.sync(self._is_current)
        if not self._has_begun:
            self._begin()
        deadline = time.monotonic() + max(_DECIDING_SECONDS, busy_for * _DECIDING_SHARE)
        deciding = time.perf_counter()
        is_settled = await self._advance(deadline)
        decisions = self._engine.take_decisions()
        if self._kueue_metrics:
            self._kueue_metrics.counters.attempted(
                changed, decisions, time.perf_counter() - deciding
            )
        for decision in decisions:
            # Work that was interrupted by one change may have been deleted by the next.
            if isinstance(decision, Interrupted) and not self._engine.work(decision.work):
                continue
            changed[work := self._sync.record(decision.work)] = None
            if isinstance(decision, Admitted | Evicted | Requeued):
                self._workloads.note(decision, work)
            elif isinstance(decision, Packed):
                self._binder.note(decision, work)
        self._between_decisions.set()
        await run_in_slices(self._queue_writes(changed, adopting=adopting))
        self._metrics.rounds.observe(time.perf_counter() - started)
        return is_settled

    async def _advance(self, deadline: float) -> bool:
        """Decide until settled, which gives True, or until a decision ends after the deadline."""
        is_settled = False

        def steps() -> Iterator[None]:
            nonlocal is_settled
            # Whole seconds, as in a status, so that an admission reads back as it was decided.
            for step in self._engine.steps(int(time.time())):
                if step is not None and time.monotonic() > deadline:
                    return
                yield
            is_settled = True

        await run_in_slices(steps())
        return is_settled

    def _queue_writes(self, changed: Iterable[WorkRecord], *, adopting: bool) -> Iterator[None]:
        for work in changed:
            if self._reconcile(work, adopting=adopting):
                self._work_queue.add(work)
            self._pending.note(work)
            self._finished_jobs.note(work)
            self._binder.queue_reasons(work, adopting=adopting)
            yield

    def _reconcile(self, work: WorkRecord, *, adopting: bool = False) -> Write | None:
        """Work has one write at a time, and each is worked out from the answer to the last."""
        if work.busy or work.refused or work in self._sync.dirty:
            return None
        try:
            return (
                self._cleanup.reconcile(work)
                or self._admit(work)
                or self._bindings.reconcile(work, adopting=adopting)
                or self._binder.reconcile(work)
            )
        except Exception:  # One piece of work must not stop the others.
            log.exception("cannot work out what to write", extra={"work": work.name})
            return None

    def _admit(self, work: WorkRecord) -> Write | None:
        for reconcile in self._admitting:
            if write := reconcile(work):
                return write
        return None

    async def _serve(self, work: WorkRecord) -> None:
        while not (self._is_current() and self._between_decisions.is_set()):
            await until(self._is_current)
            await self._between_decisions.wait()
        if self._is_ending or (write := self._reconcile(work)) is None:
            return
        work.busy = True
        try:
            await write()
            work.backoff = None
        except StaleObject:
            pass
        except WriteRefused as refusal:
            refusal.log()
            self._back_off(work, refusal.kind)
        except Exception:
            log.exception("cannot write", extra={"work": work.name})
            self._back_off(work, work.objects.ref[:2])
        finally:
            work.busy = False
            self._context.enqueue(work)

    def _back_off(self, work: WorkRecord, kind: GroupKind) -> None:
        """What was decided for the refused object is taken back, so that others can have it."""
        work.refused = kind
        work.backoff = work.backoff or Backoff(0.5, _LONGEST_BACKOFF)
        asyncio.get_running_loop().call_later(work.backoff.next(), self._retry, work)

    def _retry(self, work: WorkRecord) -> None:
        work.refused = None
        self._context.enqueue(work)

    async def _resync(self) -> NoReturn:
        """Statuses that depend on many objects are brought up to date together."""
        while True:
            await self._resync_due.wait()
            await self._work_queue.until_idle()
            self._resync_due.clear()
            seconds = await self._paced(chain(self._queues.resync(), self._pending.resync()))
            await asyncio.sleep(max(_RESYNC_SECONDS, seconds / _RESYNC_SHARE))

    async def _paced(self, steps: Iterator[object]) -> float:
        """Take steps that read the engine, in slices while it is settled. Their CPU seconds."""
        seconds = 0.0
        while True:
            await self._work_queue.until_settled()
            started = time.process_time()
            is_done = run_slice(steps)
            seconds += time.process_time() - started
            if is_done:
                return seconds
            await asyncio.sleep(0)
