"""Thousands of bindings repeat a few placements and requirements, so each is read once."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from msgspec import json

from apportion._manifests.objects import Object

T = TypeVar("T")
Reader = Callable[[Object, object], T]
_MOST_ENTRIES = 4096


def by_content(read: Reader[T]) -> Reader[T]:
    """Cache a reader by the raw value. It may use the object only to raise an error."""
    known: dict[bytes, T] = {}

    @wraps(read)
    def cached(obj: Object, value: object) -> T:
        try:
            content = json.encode(value)
        except (TypeError, ValueError):
            return read(obj, value)
        if content not in known:
            if len(known) >= _MOST_ENTRIES:
                known.clear()
            known[content] = read(obj, value)
        return known[content]

    return cached
