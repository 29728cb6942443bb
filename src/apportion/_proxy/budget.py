"""The bound on the bytes that all client connections hold together.

Every byte counts from when it is read, and a request that would pass the limit is refused. Large
bodies do not come to that: each reserves its whole size before it is read, and waits its turn if
it cannot. Reserving the whole size keeps half-read bodies from waiting for each other.
"""

from collections.abc import Callable

from msgspec import Struct

from apportion._proxy.http.answers import Refusal

LARGE_BODY_BYTES = 1024 * 1024
# The rest is left to small requests, so that uploads cannot keep them out.
_RESERVABLE_SHARE = 0.75
# Each holds what its first read brought.
_MAX_WAITING = 128


def overloaded() -> Refusal:
    message = "The proxy holds too many requests. Try again."
    return Refusal(503, "overloaded", message, b"retry-after: 1\r\n")


class MemoryBudget:
    def __init__(self, limit: int, max_body_bytes: int) -> None:
        self.limit = max(limit, 2 * max_body_bytes)
        self.held = 0
        self.waiting: dict[BudgetShare, Callable[[], object]] = {}  # oldest first
        self._unreserved = int(_RESERVABLE_SHARE * self.limit)

    def enqueue(self, share: "BudgetShare", on_reserved: Callable[[], object]) -> None:
        """Reserve `share.wanted` bytes, now or in turn. Raises Refusal if too many wait."""
        if len(self.waiting) >= _MAX_WAITING:
            raise overloaded()
        self.waiting[share] = on_reserved
        self._reserve_in_turn()

    def release(self, share: "BudgetShare", keep: int = 0) -> None:
        """End its wait, and give back what it reserved beyond `keep` bytes."""
        self.waiting.pop(share, None)
        self._unreserved += share.reserved - keep
        share.reserved = share.wanted = keep
        self._reserve_in_turn()

    def _reserve_in_turn(self) -> None:
        while self.waiting and (share := next(iter(self.waiting))).wanted <= self._unreserved:
            self._unreserved -= share.wanted
            share.reserved = share.wanted
            self.waiting.pop(share)()


class BudgetShare(Struct, eq=False):
    """One connection's reservation for a large body, in bytes."""

    wanted: int = 0  # more than `reserved` while it waits
    reserved: int = 0
