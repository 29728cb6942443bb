"""One term as leader: list the cluster, then decide and write until cancelled.

Nothing outlives a term. A list made after the Lease was won shows all that the last leader wrote.

A round tells the engine what has changed, lets it decide, and queues the writes. Each part pauses
often, so that the Leases, the probes and the watches go on. A pause may fall within a decision, so
whatever reads the engine waits until the round has stopped deciding.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from itertools import chain
from typing import Any, NoReturn

from apportion._controller.cache.informers import Informers
from apportion._controller.cache.invalid_objects import InvalidObjects
from apportion._controller.cache.records import WorkRecord
from apportion._controller.cache.store import Store
from apportion._controller.cache.sync import EngineSync
from apportion._controller.cache.watched_kinds import WatchedKinds
from apportion._controller.metrics import ControllerMetrics
from apportion._controller.reconcilers.binding import HOLD_SECONDS, BindingReconciler
from apportion._controller.reconcilers.cleanup import CleanupReconciler
from apportion._controller.reconcilers.context import ReconcileContext
from apportion._controller.reconcilers.job import Jobs
from apportion._controller.reconcilers.pending_status import PendingStatusReconciler
from apportion._controller.reconcilers.pod import Binder
from apportion._controller.reconcilers.queue import QueueReconciler
from apportion._controller.reconcilers.workload import WorkloadReconciler
from apportion._controller.unsupported import warn_of_unsupported
from apportion._controller.writes.work_queue import WorkQueue, Write
from apportion._controller.writes.writer import MOST_IN_FLIGHT, StaleObject, Writer, WriteRefused
from apportion._engine import Admitted, Decision, Engine, Evicted, Interrupted, Options, Packed
from apportion._kube.backoff import Backoff
from apportion._kube.client import KubeClient
from apportion._kube.recorder import Recorder
from apportion._kube.tasks import run_in_slices, run_slice, until
from apportion._manifests.objects import Object

log = logging.getLogger(__name__)

# A round stops deciding after a while, so that writes go out and changes come in. Changes can set
# the engine back, so the while grows with the time since it was last at rest, until it gets there.
_DECIDING_SECONDS = 0.1
_DECIDING_SHARE = 0.25
# The first change after a pause is acted on at once. Those that follow it cost less together.
_ROUND_SECONDS = 0.04
_SWEEP_SECONDS = 0.2
_SWEEP_SHARE = 0.02  # of the time, at most
_EXPIRY_SECONDS = 10
_LONGEST_REST = 30


class _RestingOutbox(WorkQueue[WorkRecord]):
    """An work_queue whose lulls, in which status_queue are written, also need the engine at rest."""

    def __init__(
        self, serve: Callable[[WorkRecord], Awaitable[None]], at_rest: asyncio.Event
    ) -> None:
        super().__init__(serve)
        self._at_rest = at_rest

    async def until_idle(self, since: float | None = None) -> None:
        await super().until_idle(since)
        await _until_set(self._at_rest)


class Leader:
    def __init__(
        self,
        client: KubeClient,
        sources: WatchedKinds,
        metrics: ControllerMetrics,
        configuration: Object | None,
        *,
        atomic: bool,
        sees_other_schedulers: Callable[[], bool],
    ) -> None:
        self._engine = Engine(Options(sources.stages, atomic, on_eviction="await_release"))
        self.stages = sources.stages
        self._sees_other_schedulers = sees_other_schedulers
        self._between_decisions = asyncio.Event()
        self._at_rest = asyncio.Event()
        self._metrics = metrics
        store = Store()
        store.on_change = self._changed
        self._informers = Informers(client, sources, store.watched)
        self._sync = EngineSync(
            self._engine, store, sources.resources, InvalidObjects(metrics), configuration
        )
        self._work_queue = _RestingOutbox(self._serve, self._at_rest)
        # Few Events may wait, so that none is still being written long after a burst.
        recorder = Recorder(client, per_second=10, capacity=50)
        writer = Writer(client, sources.resources, store, metrics)
        context = self._context = ReconcileContext(
            self._sync, writer, recorder, metrics, self._work_queue, asyncio.Event()
        )
        self._admitting = WorkloadReconciler(context)
        self._jobs = Jobs(context, self._admitting)
        self._waiting = PendingStatusReconciler(context)
        self._queues = QueueReconciler(context)
        self._placing = BindingReconciler(context)
        self._binder = Binder(context)
        self._housekeeping = CleanupReconciler(context, client)
        self._settled = asyncio.Event()
        self._has_begun = self._is_ending = False

    @property
    def is_ready(self) -> bool:
        return self._has_begun and self._is_current()

    async def run(self) -> None:
        reporters = (self._waiting, self._queues, self._binder, self._housekeeping)
        jobs: list[Coroutine[Any, Any, Any]] = [
            *(each.run() for each in self._informers.informers),
            *(self._work_queue.work() for _ in range(MOST_IN_FLIGHT)),
            *(each.status_queue.work() for each in reporters),
            *(self._decide(), self._sweep(), self._expire(), self._context.recorder.run()),
        ]

        def backlog() -> int:
            is_sweep_due = "admit" in self.stages and self._settled.is_set()
            status_queue = sum(len(each.status_queue) for each in reporters)
            return (
                len(self._work_queue) + status_queue + (is_sweep_due or not self._at_rest.is_set())
            )

        self._metrics.backlog.set_function(backlog)
        try:
            async with asyncio.TaskGroup() as group:
                for job in jobs:
                    group.create_task(job)
        finally:
            self._metrics.reset_gauges()
            for family in self._sync.families.by_key.values():
                if family.timer:
                    family.timer.cancel()

    async def wind_down(self, seconds: float) -> None:
        """Begin nothing new, and let what has begun end, so that no gang is left half bound."""
        self._is_ending = True
        await until(lambda: not len(self._work_queue), seconds)

    def _is_current(self) -> bool:
        return self._informers.are_current and self._sees_other_schedulers()

    def _changed(self, old: Object | None, new: Object | None) -> None:
        self._sync.changed(old, new)
        if new and new.meta.deletion_timestamp:
            self._housekeeping.note(new)
        self._context.changes.set()

    def _begin(self) -> None:
        if "admit" in self.stages:
            warn_of_unsupported(self._sync)
        self._placing.restore_assumed()
        self._has_begun = True
        self._metrics.deciding.set(1)
        log.info("deciding", extra={"stages": ",".join(self.stages)})

    async def _decide(self) -> NoReturn:
        adopting = True
        while True:
            await until(self._is_current)
            self._at_rest.clear()
            started = time.monotonic()
            while not await self._round(time.monotonic() - started, adopting=adopting):
                await asyncio.sleep(_ROUND_SECONDS)
            adopting = False
            self._at_rest.set()
            self._settled.set()
            await asyncio.sleep(_ROUND_SECONDS)
            await self._context.changes.wait()

    async def _round(self, busy_for: float, *, adopting: bool) -> bool:
        """Whether the engine has come to rest."""
        started = time.perf_counter()
        families = await self._sync.sync(self._is_current)
        self._context.changes.clear()
        if not self._has_begun:
            self._begin()
        self._between_decisions.clear()
        deadline = time.monotonic() + max(_DECIDING_SECONDS, busy_for * _DECIDING_SHARE)
        is_at_rest = await self._advance(deadline)
        for decision in self._engine.take_decisions():
            # Work that was interrupted by one change may have been deleted by the next.
            if not isinstance(decision, Interrupted) or self._engine.work(decision.work):
                families[self._note(decision)] = None
        self._between_decisions.set()
        await run_in_slices(self._queue_writes(families, adopting=adopting))
        self._metrics.rounds.observe(time.perf_counter() - started)
        return is_at_rest

    async def _advance(self, deadline: float) -> bool:
        """Decide until at rest, which gives True, or until a decision ends after the deadline."""
        is_at_rest = False

        def steps() -> Iterator[None]:
            nonlocal is_at_rest
            # Whole seconds, as in a status, so that an admission reads back as it was decided.
            for step in self._engine.steps(int(time.time())):
                if step is not None and time.monotonic() > deadline:
                    return
                yield
            is_at_rest = True

        await run_in_slices(steps())
        return is_at_rest

    def _note(self, decision: Decision) -> WorkRecord:
        family = self._sync.families.by_key[decision.work]
        if isinstance(decision, Admitted | Evicted):
            key = decision.workload if isinstance(decision, Admitted) else decision.eviction.victim
            # A Workload may be deleted or replaced during a pause. The next round takes this back.
            ticket = self._sync.families.tickets.get(key)
            if family.draft or (ticket and ticket.read_from):
                self._admitting.note(decision, family)
        elif isinstance(decision, Packed):
            self._binder.note(decision, family)
        return family

    def _queue_writes(self, families: Iterable[WorkRecord], *, adopting: bool) -> Iterator[None]:
        for family in families:
            if self._reconcile(family, adopting=adopting):
                self._work_queue.add(family)
            if family.tickets:
                self._waiting.note(family)
            if family.waiting and "pack" in self.stages:
                self._binder.explain(family, adopting=adopting)
            yield

    def _reconcile(self, family: WorkRecord, *, adopting: bool = False) -> Write | None:
        """A family has one write at a time, and each is worked out from the answer to the last."""
        if family.busy or family.refused or family in self._sync.families.dirty:
            return None
        try:
            return (
                self._housekeeping.reconcile(family)
                or self._admitting.reconcile(family)
                or self._jobs.reconcile(family)
                or self._placing.reconcile(family, adopting=adopting)
                or self._binder.reconcile(family)
            )
        except Exception:  # One family must not stop the others.
            log.exception("cannot work out what to write", extra={"work": family.key})
            return None

    async def _serve(self, family: WorkRecord) -> None:
        while not (self._is_current() and self._between_decisions.is_set()):
            await until(self._is_current)
            await self._between_decisions.wait()
        if self._is_ending or (act := self._reconcile(family)) is None:
            return
        family.busy = True
        try:
            await act()
            family.backoff = None
        except StaleObject:
            pass
        except WriteRefused as refusal:
            refusal.log()
            self._rest(family, refusal)
        except Exception:
            log.exception("cannot write", extra={"work": family.key})
            self._rest(family, WriteRefused(family.head[:2], family.key, None))
        finally:
            family.busy = False
            self._context.touch(family)

    def _rest(self, family: WorkRecord, refusal: WriteRefused) -> None:
        """What was decided for the refused object is taken back, so that others can have it."""
        family.refused = refusal.kind
        family.backoff = family.backoff or Backoff(0.5, _LONGEST_REST)
        if family.timer:
            family.timer.cancel()
            family.timer = None
        self._context.requeue_after(family, time.time() + family.backoff.next())

    async def _sweep(self) -> None:
        """StatusQueue that depend on many objects are brought up to date together."""
        while "admit" in self.stages:
            await self._settled.wait()
            await self._work_queue.until_idle()
            self._settled.clear()
            seconds = await self._paced(chain(self._queues.sweep(), self._waiting.sweep()))
            await asyncio.sleep(max(_SWEEP_SECONDS, seconds / _SWEEP_SHARE))

    async def _paced(self, steps: Iterator[object]) -> float:
        """Take steps that read the engine, in slices while it is at rest. Their CPU seconds."""
        seconds = 0.0
        while True:
            await _until_set(self._at_rest)
            started = time.process_time()
            is_done = run_slice(steps)
            seconds += time.process_time() - started
            if is_done:
                return seconds
            await asyncio.sleep(0)

    async def _expire(self) -> None:
        while "place" in self.stages:
            await asyncio.sleep(_EXPIRY_SECONDS)
            await _until_set(self._between_decisions)
            if self._engine.expire_assumed(time.time() - HOLD_SECONDS):
                self._context.changes.set()


async def _until_set(event: asyncio.Event) -> None:
    """Unlike after `wait`, the event is still set when the caller resumes."""
    while not event.is_set():
        await event.wait()
