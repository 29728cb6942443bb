"""One term as leader: list the cluster, then decide and write until cancelled.

Nothing outlives a term. A list made after the Lease was won shows all that the last leader wrote.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from apportion._engine import Admitted, Engine, Evicted, Options, Packed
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
from apportion._kube.controller.watching import Watches, list_first
from apportion._kube.controller.writer import MOST_IN_FLIGHT, Outdated, Refused, Writer
from apportion._kube.recorder import Recorder
from apportion._manifests.objects import Object

log = logging.getLogger(__name__)

T = TypeVar("T")

_STEPS_PER_TURN = 200
# The first change after a pause is acted on at once. Those that follow it cost less together.
_ROUND_SECONDS = 0.04
_SWEEP_SECONDS = 0.2
_SWEEP_SHARE = 0.02  # of the time, at most
_EXPIRY_SECONDS = 10
_LONGEST_REST = 30


class Term:
    def __init__(
        self,
        client: Client,
        sources: Sources,
        metrics: Metrics,
        configuration: Object | None,
        *,
        atomic: bool,
    ) -> None:
        self._engine = Engine(Options(sources.stages, atomic, on_eviction="await_release"))
        self._stages = sources.stages
        self._metrics = metrics
        store = Store()
        store.on_change = self._changed
        self._watches = Watches(client, sources, store)
        self._mirror = Mirror(
            self._engine, store, sources.resources, Complaints(metrics), configuration
        )
        self._outbox: Outbox[Family] = Outbox(self._serve)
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
        return self._has_begun and self._watches.are_current

    async def run(self) -> None:
        await list_first(self._watches.informers)
        await self._begin()
        reporters = (self._waiting, self._queues, self._binder, self._housekeeping)
        jobs: list[Coroutine[Any, Any, Any]] = [
            *(each.run() for each in self._watches.informers),
            *(self._outbox.work() for _ in range(MOST_IN_FLIGHT)),
            *(each.reports.work() for each in reporters),
            *(self._decide(), self._sweep(), self._expire(), self._desk.recorder.run()),
        ]

        def backlog() -> int:
            is_sweep_due = "admit" in self._stages and self._settled.is_set()
            return len(self._outbox) + sum(len(each.reports) for each in reporters) + is_sweep_due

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
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len(self._outbox):
                    await asyncio.sleep(0.02)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        self._mirror.changed(old, new)
        if new and new.meta.deletion_timestamp:
            self._housekeeping.note(new)
        self._desk.changes.set()

    async def _begin(self) -> None:
        families = await _unhurried(self._mirror.steps())
        if "admit" in self._stages:
            warn_of_undriven(self._mirror)
        self._placing.recall_holds()
        await _unhurried(self._engine.steps(int(time.time())))
        self._settle(families, adopting=True)
        self._has_begun = True
        self._metrics.deciding.set(1)
        log.info("deciding", extra={"stages": ",".join(self._stages)})

    async def _decide(self) -> NoReturn:
        changes = self._desk.changes
        while True:
            await changes.wait()
            await self._watches.until_current()
            changes.clear()
            started = time.perf_counter()
            self._settle(self._mirror.flush(), adopting=False)
            self._metrics.rounds.observe(time.perf_counter() - started)
            await asyncio.sleep(_ROUND_SECONDS)

    def _settle(self, changed: list[Family], *, adopting: bool) -> None:
        by_key, families = self._mirror.families.by_key, dict.fromkeys(changed)
        # Whole seconds, as in a status, so that an admission reads back as it was decided.
        for decision in self._engine.settle(int(time.time())):
            family = by_key[decision.work]
            families[family] = None
            if isinstance(decision, Admitted | Evicted):
                self._admitting.note(decision, family)
            elif isinstance(decision, Packed):
                self._binder.note(decision, family)
        for family in families:
            if self._next_act(family, adopting=adopting):
                self._outbox.add(family)
            if family.tickets:
                self._waiting.note(family)
            if family.waiting and "pack" in self._stages:
                self._binder.explain(family, adopting=adopting)
        self._settled.set()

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
        await self._watches.until_current()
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
        while "admit" in self._stages:
            await self._settled.wait()
            await self._outbox.until_lull()
            self._settled.clear()
            started = time.process_time()
            self._queues.sweep()
            self._waiting.sweep()
            await asyncio.sleep(max(_SWEEP_SECONDS, (time.process_time() - started) / _SWEEP_SHARE))

    async def _expire(self) -> None:
        while "place" in self._stages:
            await asyncio.sleep(_EXPIRY_SECONDS)
            if self._engine.expire_assumed(time.time() - HOLD_SECONDS):
                self._desk.changes.set()


async def _unhurried(steps: Iterable[T]) -> list[T]:
    """Take steps with pauses between, so that a large cluster does not cost us the Lease."""
    taken = []
    for step in steps:
        taken.append(step)
        if len(taken) % _STEPS_PER_TURN == 0:
            await asyncio.sleep(0)
    return taken
