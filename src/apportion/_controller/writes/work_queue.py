"""The order and pace of writes.

A write costs the API server far more than a decision costs us. So decisions go first and at once,
while statuses (why work waits, how full a queue is) wait until decisions pause, or else go slowly.
Only a key is queued: the write is worked out in its turn, so many changes make one write, or none.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any, Generic, NoReturn, TypeVar

from apportion._controller.writes.writer import StaleObject, WriteRefused

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Hashable)
Write = Callable[[], Awaitable[object]]

_IDLE_SECONDS = 0.25
_GATHER_SECONDS = 1.0  # how long a status waits for decisions to pause
_PACE_SECONDS = 0.1
_RETRY_SECONDS = 10


def together(writes: Iterable[Write]) -> Write | None:
    """One write that makes several at once, and ends only when each has. None if there are none."""

    async def write_all() -> None:
        results = await asyncio.gather(*(write() for write in given), return_exceptions=True)
        errors = [each for each in results if isinstance(each, BaseException)]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, StaleObject))

    given = list(writes)
    return write_all if given else None


class WorkQueue(Generic[T]):
    """Decisions, first come first served, by as many workers as call `work`."""

    def __init__(self, serve: Callable[[T], Awaitable[None]]) -> None:
        self.is_settled = asyncio.Event()  # set while the engine has nothing left to decide
        self._serve = serve
        self._queue: asyncio.Queue[T] = asyncio.Queue()
        self._waiting: set[T] = set()
        self._serving = 0
        self._last_served = 0.0

    def __len__(self) -> int:
        return len(self._waiting) + self._serving

    @property
    def is_idle(self) -> bool:
        return not len(self) and time.monotonic() - self._last_served >= _IDLE_SECONDS

    async def until_idle(self, since: float | None = None) -> None:
        """Wait for a pause in the writes, though not long after `since` or now, then to settle."""
        deadline = (since or time.monotonic()) + _GATHER_SECONDS
        while not self.is_idle and time.monotonic() < deadline:
            await asyncio.sleep(_PACE_SECONDS)
        await self.until_settled()

    async def until_settled(self) -> None:
        """Unlike after `wait`, the event is still set when the caller resumes."""
        while not self.is_settled.is_set():
            await self.is_settled.wait()

    def add(self, item: T) -> None:
        if item not in self._waiting:
            self._waiting.add(item)
            self._queue.put_nowait(item)

    async def work(self) -> NoReturn:
        while True:
            item = await self._queue.get()
            self._waiting.discard(item)
            self._serving += 1
            try:
                await self._serve(item)
            finally:
                self._serving -= 1
                self._last_served = time.monotonic()


class StatusQueue(Generic[T]):
    """Statuses of one kind, oldest first. `serve` says whether it wrote anything."""

    def __init__(self, serve: Callable[[T], Awaitable[bool]], work_queue: WorkQueue[Any]) -> None:
        self._serve = serve
        self._work_queue = work_queue
        self._since: dict[T, float] = {}
        self._delayed: dict[T, asyncio.TimerHandle] = {}
        self._wake = asyncio.Event()

    def __len__(self) -> int:
        return len(self._since) + len(self._delayed)

    def __iter__(self) -> Iterator[T]:
        return chain(self._since, self._delayed)

    def add(self, item: T) -> None:
        self._cancel_delay(item)
        if item not in self._since:
            self._since[item] = time.monotonic()
            self._wake.set()

    def add_after(self, item: T, seconds: float) -> None:
        self.discard(item)
        self._delayed[item] = asyncio.get_running_loop().call_later(seconds, self.add, item)

    def discard(self, item: T) -> None:
        self._cancel_delay(item)
        self._since.pop(item, None)

    def _cancel_delay(self, item: T) -> None:
        if timer := self._delayed.pop(item, None):
            timer.cancel()

    async def work(self) -> NoReturn:
        while True:
            await self._wake.wait()
            self._wake.clear()
            # A burst of changes with no decision among them is gathered too.
            await asyncio.sleep(_PACE_SECONDS)
            for item in list(self._since):
                if since := self._since.get(item):
                    await self._work_queue.until_idle(since)
                if self._since.pop(item, None) is not None:
                    is_paced = await self._attempt(item) and not self._work_queue.is_idle
                    await asyncio.sleep(_PACE_SECONDS if is_paced else 0)

    async def _attempt(self, item: T) -> bool:
        try:
            return await self._serve(item)
        except StaleObject:
            self.add(item)
        except WriteRefused as refusal:
            refusal.log()
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.add, item)
        except Exception:  # One object must not stop the others.
            log.exception("cannot write a report")
        return True
