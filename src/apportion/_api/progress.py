"""How far a long call has got, for a display in another thread to read."""

from collections.abc import Callable


class Progress:
    def __init__(self) -> None:
        self._phase = "Reading"
        self._count: Callable[[], int] | None = None

    def begin(self, phase: str, count: Callable[[], int] | None = None) -> None:
        """Enter a phase. `count`, if given, returns how much of it is done."""
        self._phase, self._count = phase, count

    def __str__(self) -> str:
        count = self._count
        return f"{self._phase}: {count():,}" if count else self._phase
