"""The one undo log that every stage writes to.

State is changed in place. While a transaction is open each change also records its inverse, so
an undo takes time in proportion to the changes. Outside a transaction nothing is recorded.
"""

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from msgspec import Struct

K = TypeVar("K")
T = TypeVar("T")
V = TypeVar("V")
_Inverse = tuple[Callable[..., object], tuple[Any, ...]]  # a function, and its arguments


class Journal:
    __slots__ = ("_inverses", "recording")

    def __init__(self) -> None:
        self.recording = False
        self._inverses: list[_Inverse] = []

    def transaction(self) -> "Transaction":
        """A `with` block whose changes are undone unless it commits. Blocks may nest."""
        return Transaction(self)

    def on_undo(self, inverse: Callable[..., object], *arguments: Any) -> None:
        """Record how to undo a change. What the inverse itself changes is not recorded."""
        if self.recording:
            self._inverses.append((inverse, arguments))

    def put(self, mapping: dict[K, V], key: K, value: V) -> None:
        """Set an entry. An undo restores entries but not their order, so do not rely on it."""
        if self.recording:
            if key in mapping:
                self._inverses.append((mapping.__setitem__, (key, mapping[key])))
            else:
                self._inverses.append((mapping.pop, (key,)))
        mapping[key] = value

    def pop(self, mapping: dict[K, V], key: K) -> V | None:
        if self.recording and key in mapping:
            self._inverses.append((mapping.__setitem__, (key, mapping[key])))
        return mapping.pop(key, None)

    def edit(self, target: T) -> T:
        """The target, to set a field on: `journal.edit(node).ready = True`. Do not keep it."""
        return cast(T, _RecordingSetter(self._inverses, target)) if self.recording else target


class _RecordingSetter(Struct, gc=False):
    """Sets a target's fields, and records their old values. Reads go through, for `+=`."""

    _inverses: list[_Inverse]
    _target: object

    def __getattr__(self, name: str) -> object:
        return getattr(self._target, name)

    def __setattr__(self, name: str, value: object) -> None:
        target = self._target
        self._inverses.append((setattr, (target, name, getattr(target, name))))
        setattr(target, name, value)


class Transaction:
    __slots__ = ("_committed", "_is_nested", "_journal", "_mark")

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._committed = False

    def __enter__(self) -> Self:
        self._mark, self._is_nested = len(self._journal._inverses), self._journal.recording
        self._journal.recording = True
        return self

    def commit(self) -> None:
        """Keep the changes. An enclosing transaction can still undo them."""
        self._committed = True

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        journal, inverses = self._journal, self._journal._inverses
        try:
            if error_type or not self._committed:
                # Inverses run as if no transaction were open, so they may open their own.
                journal._inverses, journal.recording = [], False
                while len(inverses) > self._mark:
                    inverse, arguments = inverses.pop()
                    inverse(*arguments)
        finally:
            journal._inverses, journal.recording = inverses, self._is_nested
            if not self._is_nested:
                inverses.clear()
