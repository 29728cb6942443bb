"""Virtual time, in whole microseconds so that events meant to coincide do."""

import re

SECOND = 1_000_000
HOUR = 3600 * SECOND
LONGEST = 1e11  # seconds: over 3,000 years

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_PART = re.compile(rf"({_NUMBER}) *({'|'.join(_UNITS)}) *")
_CLOCK = re.compile(rf"(?:([0-9]{{1,6}})-)?([0-9]{{1,6}}):([0-5][0-9]):({_NUMBER})")


def ticks(seconds: float) -> int:
    return round(seconds * SECOND)


def parse_duration(text: str) -> float:
    """Seconds, from a number, units such as `1h30m`, or `[D-]H:MM:SS`. Raises ValueError."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif clock := _CLOCK.fullmatch(text):
        sizes = (_UNITS[unit] for unit in "dhms")
        seconds = sum(float(n) * size for n, size in zip(clock.groups("0"), sizes, strict=True))
    elif 0 < len(text) < 100 and not _PART.sub("", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    else:
        raise ValueError(f"expected seconds or a duration such as 1h30m or 2d, got {text[:40]!r}")
    if seconds > LONGEST:
        raise ValueError(f"{text[:40]!r} is too long: the most is {LONGEST:,.0f} seconds")
    return seconds


def format_duration(seconds: float) -> str:
    """To three figures, in the unit that suits it."""
    for unit, size, least in (("d", 86_400, 2), ("h", 3600, 1), ("min", 60, 2), ("s", 1, 1)):
        if seconds >= size * least:
            value = seconds / size
            return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
    return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else f"{seconds:.0f} s"
