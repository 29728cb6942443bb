"""The one switch that every write passes just before it is sent."""

import math
import time

from apportion._kube.errors import WritesClosed


class WriteGate:
    """Open unless some reason closes it. Reasons are independent: none can lift another.

    The reasons of the `parts` close it too.
    """

    def __init__(self, *parts: "WriteGate") -> None:
        self._parts = parts
        self._closed_from: dict[str, float] = {}

    def close(self, reason: str) -> None:
        self._closed_from[reason] = -math.inf

    def open(self, reason: str, *, until: float = math.inf) -> None:
        """Lift a reason until a time on the monotonic clock.

        The gate then closes by itself, so a process that was paused cannot write on waking.
        """
        self._closed_from[reason] = until

    @property
    def reasons(self) -> list[str]:
        """Why the gate is closed now; empty if it is open."""
        now = time.monotonic()
        own = [reason for reason, start in self._closed_from.items() if start <= now]
        return own + [reason for part in self._parts for reason in part.reasons]

    def check(self) -> None:
        if reasons := self.reasons:
            raise WritesClosed(f"not writing: {'; '.join(reasons)}")
