"""Caches for readers. Thousands of objects repeat a few values, so each value is read once.

A reader takes the object too, to name it in an error, so `lru_cache` cannot wrap it directly.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import TypeAlias, TypeVar

from msgspec import json

from apportion._manifests.objects import Object

T = TypeVar("T")
Slots: TypeAlias = Callable[[Hashable], list[T]]
# A controller reads for months, and each Job's template is a new one, so it keeps few.
CACHE_SIZE, ONE_OFF_CACHE_SIZE = 1 << 11, 1 << 16


def slots(size: int = CACHE_SIZE) -> Slots[T]:
    """A function from a key to the list that holds its cached value. A new key's list is empty."""
    return lru_cache(size)(lambda _: [])


def by_content(read: Callable[[Object, object], T]) -> Callable[[Object, object], T]:
    """Cache a reader by the raw value. It may use the object only to raise an error."""
    slot_of: Slots[T] = slots(4096)

    @wraps(read)
    def cached(obj: Object, value: object) -> T:
        try:
            slot = slot_of(json.encode(value))
        except (TypeError, ValueError):
            return read(obj, value)
        if not slot:
            slot.append(read(obj, value))
        return slot[0]

    return cached
