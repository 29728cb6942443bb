"""Ways for tasks to wait, and to share one event loop."""

import asyncio
import math
import random
import signal
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

# The longest that a task computes before the Leases, the probes and the watches get their turn.
SLICE_SECONDS = 0.01
_POLL_SECONDS = 0.05


class Backoff:
    """Delays that double up to a ceiling, with jitter so that clients do not return together."""

    def __init__(self, first: float = 0.1, ceiling: float = 5.0) -> None:
        self._first = self._delay = first
        self._ceiling = ceiling

    def next(self) -> float:
        delay, self._delay = self._delay, min(2 * self._delay, self._ceiling)
        return delay * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._delay = self._first


async def until(condition: Callable[[], object], seconds: float = math.inf) -> None:
    """Wait for a condition, or for so many seconds. It still holds when the caller resumes."""
    deadline = time.monotonic() + seconds
    while not condition() and (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(left, _POLL_SECONDS))


async def until_signalled() -> None:
    """Wait for SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        with suppress(NotImplementedError):  # on Windows, where Ctrl-C stops at once
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()


async def first_of(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run some jobs until one ends, and end as it does."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def run_slice(steps: Iterable[object]) -> bool:
    """Take steps for one slice of time. Whether they came to their end."""
    deadline = time.monotonic() + SLICE_SECONDS
    return all(time.monotonic() < deadline for _ in steps)


async def run_in_slices(steps: Iterable[object]) -> None:
    """Take all steps, and let other tasks run between slices."""
    remaining = iter(steps)
    while not run_slice(remaining):
        await asyncio.sleep(0)
