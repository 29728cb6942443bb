"""How long to wait between attempts."""

import random


class Backoff:
    """Delays that double up to a ceiling, with jitter so that clients do not return together."""

    def __init__(self, first: float = 0.1, ceiling: float = 5.0) -> None:
        self._first = self._delay = first
        self._ceiling = ceiling

    def next(self) -> float:
        delay, self._delay = self._delay, min(2 * self._delay, self._ceiling)
        return delay * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._delay = self._first
