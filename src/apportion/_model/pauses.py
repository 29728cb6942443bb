"""Long computations written as generators, so that a server can do other work at each `yield`."""

from collections.abc import Generator
from typing import TypeVar, cast

T = TypeVar("T")
Pausing = Generator[None, None, T]  # yields at each pause, and returns its result


def run_to_end(computation: Pausing[T]) -> T:
    """The result, computed without pausing."""
    try:
        while True:
            next(computation)
    except StopIteration as end:
        return cast("T", end.value)
