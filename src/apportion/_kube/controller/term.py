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

from apportion._engine import Admitted, Decision, Engine, Evicted, Interrupted, Options, Packed
from apportion._kube.backoff import Backoff
from apportion._kube.client import Client
from apportion._kube.controller.admitting import Admitting
from apportion._kube.controller.binder import Binder
from apportion._kube.controller.complaints import Complaints
from apportion._kube.controller.desk import Desk
from apportion._kube.controller.housekeeping import Housekeeping
from apportion._kube.controller.jobs import Jobs
from apportion._kube.controller.metrics import Metrics
from apportion._kube.controller.mirror import Mirror
from apportion._kube.controller.outbox import Act, Outbox
from apportion._kube.controller.placing import HOLD_SECONDS, Placing
from apportion._kube.controller.queues import Queues
from apportion._kube.controller.records import Family
from apportion._kube.controller.sources import Sources
from apportion._kube.controller.store import Store
from apportion._kube.controller.undriven import warn_of_undriven
from apportion._kube.controller.waiting import Waiting
from apportion._kube.controller.watching import Watches
from apportion._kube.controller.writer import MOST_IN_FLIGHT, Outdated, Refused, Writer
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


class _RestingOutbox(Outbox[Family]):
    """An outbox whose lulls, in which reports are written, also need the engine at rest."""

    def __init__(self, serve: Callable[[Family], Awaitable[None]], at_rest: asyncio.Event) -> None:
        super().__init__(serve)
        self._at_rest = at_rest

    async def until_lull(self, since: float | None = None) -> None:
        await super().until_lull(since)
        await _until_set(self._at_rest)


class Term:
    def __init__(
        self,
        client: Client,
        sources: Sources,
        metrics: Metrics,
        configuration: Object | None,
        *,
        atomic: bool,
        sees_rivals: Callable[[], bool],
    ) -> None:
        self._engine = Engine(Options(sources.stages, atomic, on_eviction="await_release"))
        self.stages = sources.stages
        self._sees_rivals = sees_rivals
        self._between_decisions = asyncio.Event()
        self._at_rest = asyncio.Event()
        self._metrics = metrics
        store = Store()
        store.on_change = self._changed
        self._watches = Watches(client, sources, store.watched)
        self._mirror = Mirror(
            self._engine, store, sources.resources, Complaints(metrics), configuration
        )
        self._outbox = _RestingOutbox(self._serve, self._at_rest)
        # Few Events may wait, so that none is still being written long after a burst.
        recorder = Recorder(client, per_second=10, capacity=50)
        writer = Writer(client, sources.resources, store, metrics)
        desk = self._desk = Desk(
            self._mirror, writer, recorder, metrics, self._outbox, asyncio.Event()
        )
        self._admitting = Admitting(desk)
        self._jobs = Jobs(desk, self._admitting)
        self._waiting = Waiting(desk)
        self._queues = Queues(desk)
        self._placing = Placing(desk)
        self._binder = Binder(desk)
        self._housekeeping = Housekeeping(desk, client)
        self._settled = asyncio.Event()
        self._has_begun = self._is_ending = False

    @property
    def is_ready(self) -> bool:
        return self._has_begun and self._is_current()

    async def run(self) -> None:
        reporters = (self._waiting, self._queues, self._binder, self._housekeeping)
        jobs: list[Coroutine[Any, Any, Any]] = [
            *(each.run() for each in self._watches.informers),
            *(self._outbox.work() for _ in range(MOST_IN_FLIGHT)),
            *(each.reports.work() for each in reporters),
            *(self._decide(), self._sweep(), self._expire(), self._desk.recorder.run()),
        ]

        def backlog() -> int:
            is_sweep_due = "admit" in self.stages and self._settled.is_set()
            reports = sum(len(each.reports) for each in reporters)
            return len(self._outbox) + reports + (is_sweep_due or not self._at_rest.is_set())

        self._metrics.backlog.set_function(backlog)
        try:
            async with asyncio.TaskGroup() as group:
                for job in jobs:
                    group.create_task(job)
        finally:
            self._metrics.end_term()
            for family in self._mirror.families.by_key.values():
                if family.timer:
                    family.timer.cancel()

    async def wind_down(self, seconds: float) -> None:
        """Begin nothing new, and let what has begun end, so that no gang is left half bound."""
        self._is_ending = True
        await until(lambda: not len(self._outbox), seconds)

    def _is_current(self) -> bool:
        return self._watches.are_current and self._sees_rivals()

    def _changed(self, old: Object | None, new: Object | None) -> None:
        self._mirror.changed(old, new)
        if new and new.meta.deletion_timestamp:
            self._housekeeping.note(new)
        self._desk.changes.set()

    def _begin(self) -> None:
        if "admit" in self.stages:
            warn_of_undriven(self._mirror)
        self._placing.recall_holds()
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
            await self._desk.changes.wait()

    async def _round(self, busy_for: float, *, adopting: bool) -> bool:
        """Whether the engine has come to rest."""
        started = time.perf_counter()
        families = await self._mirror.sync(self._is_current)
        self._desk.changes.clear()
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

    def _note(self, decision: Decision) -> Family:
        family = self._mirror.families.by_key[decision.work]
        if isinstance(decision, Admitted | Evicted):
            key = decision.workload if isinstance(decision, Admitted) else decision.eviction.victim
            # A Workload may be deleted or replaced during a pause. The next round takes this back.
            ticket = self._mirror.families.tickets.get(key)
            if family.draft or (ticket and ticket.read_from):
                self._admitting.note(decision, family)
        elif isinstance(decision, Packed):
            self._binder.note(decision, family)
        return family

    def _queue_writes(self, families: Iterable[Family], *, adopting: bool) -> Iterator[None]:
        for family in families:
            if self._next_act(family, adopting=adopting):
                self._outbox.add(family)
            if family.tickets:
                self._waiting.note(family)
            if family.waiting and "pack" in self.stages:
                self._binder.explain(family, adopting=adopting)
            yield

    def _next_act(self, family: Family, *, adopting: bool = False) -> Act | None:
        """A family has one write at a time, and each is worked out from the answer to the last."""
        if family.busy or family.refused or family in self._mirror.families.dirty:
            return None
        try:
            return (
                self._housekeeping.next_act(family)
                or self._admitting.next_act(family)
                or self._jobs.next_act(family)
                or self._placing.next_act(family, adopting=adopting)
                or self._binder.next_act(family)
            )
        except Exception:  # One family must not stop the others.
            log.exception("cannot work out what to write", extra={"work": family.key})
            return None

    async def _serve(self, family: Family) -> None:
        while not (self._is_current() and self._between_decisions.is_set()):
            await until(self._is_current)
            await self._between_decisions.wait()
        if self._is_ending or (act := self._next_act(family)) is None:
            return
        family.busy = True
        try:
            await act()
            family.backoff = None
        except Outdated:
            pass
        except Refused as refusal:
            refusal.log()
            self._rest(family, refusal)
        except Exception:
            log.exception("cannot write", extra={"work": family.key})
            self._rest(family, Refused(family.head[:2], family.key, None))
        finally:
            family.busy = False
            self._desk.touch(family)

    def _rest(self, family: Family, refusal: Refused) -> None:
        """What was decided for the refused object is taken back, so that others can have it."""
        family.refused = refusal.kind
        family.backoff = family.backoff or Backoff(0.5, _LONGEST_REST)
        if family.timer:
            family.timer.cancel()
            family.timer = None
        self._desk.wake_at(family, time.time() + family.backoff.next())

    async def _sweep(self) -> None:
        """Reports that depend on many objects are brought up to date together."""
        while "admit" in self.stages:
            await self._settled.wait()
            await self._outbox.until_lull()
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
                self._desk.changes.set()


async def _until_set(event: asyncio.Event) -> None:
    """Unlike after `wait`, the event is still set when the caller resumes."""
    while not event.is_set():
        await event.wait()
