"""Virtual time, in whole microseconds so that events meant to coincide do."""

SECOND = 1_000_000
HOUR = 3600 * SECOND


def ticks(seconds: float) -> int:
    return round(seconds * SECOND)
