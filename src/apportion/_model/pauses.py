"""Long computations written as generators, so that a server can do other work at each `yield`."""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import TypeVar, cast

T = TypeVar("T")
Pausing = Generator[None, None, T]  # yields at each pause, and returns its result
_BATCH = 50


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """The items a few dozen at a time, for work too slight to pause after each."""
    left = iter(items)
    while batch := list(islice(left, _BATCH)):
        yield batch


def run_to_end(computation: Pausing[T]) -> T:
    """The result, computed without pausing."""
    try:
        while True:
            next(computation)
    except StopIteration as end:
        return cast("T", end.value)
