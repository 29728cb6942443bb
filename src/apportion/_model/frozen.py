"""A mapping that can be a key, so that equal requests and labels share cached answers."""

from typing import Any, TypeVar

V = TypeVar("V")


class FrozenMap(dict[str, V]):
    """A dict that is never changed once made. It stays a dict to keep reads at C speed."""

    # `Labels(...)` sets `__orig_class__`. Without the slot, failing to do so doubles its cost.
    __slots__ = ("__orig_class__", "_hash")
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash


Labels = FrozenMap[str]
EMPTY: FrozenMap[Any] = FrozenMap()
