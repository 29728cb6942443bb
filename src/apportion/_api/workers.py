"""Calling one function in several processes."""

import gc
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, islice
from multiprocessing.connection import Connection, wait
from typing import Generic, Self, TypeVar

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")
_MOST = 8  # each ends up with its own copy of the input
_ALLOCATIONS_PER_COLLECTION = 500_000
_WORTH_STOPPING = 0.2  # seconds; a shorter call costs less than a new process


class ForkedWorkers(Generic[K, R]):
    """Computes `function(key)` once for each key. No process outlives the `with` block.

    They are forked, so neither the function nor its data need be importable or picklable, and the
    caller's script is not run again. Where there is no fork, this process does the work.
    """

    def __init__(self, function: Callable[[K], R]) -> None:
        self._function = function
        self._results: dict[K, R | Exception] = {}
        self._idle: list[_Worker] = []
        self._busy: dict[K, _Worker] = {}
        may_fork = hasattr(os, "fork") and not multiprocessing.current_process().daemon
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._size = min(cores or 1, _MOST) if may_fork else 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (*self._idle, *self._busy.values()):
            worker.stop()

    def result(self, key: K, likely_next: Iterable[K] = ()) -> R:
        """Meanwhile, spare processes start on the keys that may be asked for next."""
        if self._size == 1 and key not in self._results:
            self._results[key] = self._function(key)
        ahead = (each for each in chain([key], likely_next) if each not in self._results)
        wanted: list[K] = []
        while key not in self._results:
            wanted = [each for each in wanted if each not in self._results]
            wanted += islice(ahead, self._size - len(wanted))
            self._start(wanted)
            self._collect()
        if isinstance(result := self._results[key], Exception):
            raise result
        return result

    def results(self, keys: Sequence[K]) -> list[R]:
        return [self.result(key, keys[at + 1 :]) for at, key in enumerate(keys)]

    def _start(self, wanted: list[K]) -> None:
        for key in (each for each in wanted if each not in self._busy):
            if len(self._busy) == self._size:
                unwanted = next(each for each in self._busy if each not in wanted)
                if time.monotonic() - self._busy[unwanted].since < _WORTH_STOPPING:
                    return
                self._busy.pop(unwanted).stop()
            # A worker inherits the mask, so Ctrl-C reaches only this process, which stops them all.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                self._busy[key] = self._idle.pop() if self._idle else _Worker(self._function)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            self._busy[key].send(key)

    def _collect(self) -> None:
        ready = wait([worker.connection for worker in self._busy.values()], _WORTH_STOPPING)
        for key in [key for key, worker in self._busy.items() if worker.connection in ready]:
            try:
                self._results[key] = self._busy[key].connection.recv()
            except (EOFError, ConnectionError):
                raise MemoryError("a worker process was killed") from None
            self._idle.append(self._busy.pop(key))


class _Worker:
    def __init__(self, function: Callable[[K], R]) -> None:
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.since = 0.0
        self._process = context.Process(target=_serve, args=(function, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def send(self, key: object) -> None:
        self.since = time.monotonic()
        self.connection.send(key)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve(function: Callable[[K], R], connection: Connection) -> None:
    gc.freeze()  # or collections would copy the parent's pages
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    while True:
        key = connection.recv()
        try:
            connection.send(function(key))
        except Exception as error:
            error.add_note(traceback.format_exc())
            connection.send(error)


def _end_with_parent() -> None:
    """In case it is killed, and so cannot stop its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
