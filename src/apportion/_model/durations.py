"""Durations: seconds from text such as `1h30m`, and back."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

LONGEST = 1e11  # the most seconds in a simulation: over 3,000 years

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_CLOCK = re.compile(rf"(?:([0-9]{{1,6}})-)?([0-9]{{1,6}}):([0-5][0-9]):({_NUMBER})")
_COMMON_UNITS = {"ms": 1e-3, "s": 1, "m": 60, "h": 3600}


class DurationSyntax(NamedTuple):
    units: Mapping[str, float]  # the seconds in each
    example: str
    is_loose: bool = False  # spaces and `[D-]H:MM:SS` are allowed
    longest: float = math.inf


# In manifests, as Go's time.ParseDuration reads them.
GO_SYNTAX = DurationSyntax({"ns": 1e-9, "us": 1e-6, "µs": 1e-6, **_COMMON_UNITS}, "1h30m")
# In a simulation's options and traces.
LOOSE_SYNTAX = DurationSyntax(
    {**_COMMON_UNITS, "d": 86_400, "w": 604_800}, "1h30m or 2d", is_loose=True, longest=LONGEST
)


def parse_duration(text: str, syntax: DurationSyntax = LOOSE_SYNTAX) -> float:
    """Seconds, from a plain number of them or from numbers with units. Raises ValueError."""
    text, gap = (text.strip(), " *") if syntax.is_loose else (text, "")
    part = rf"({_NUMBER}){gap}({'|'.join(syntax.units)}){gap}"
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif syntax.is_loose and (clock := _CLOCK.fullmatch(text)):
        days, hours, minutes, rest = map(float, clock.groups("0"))
        seconds = days * 86_400 + hours * 3600 + minutes * 60 + rest
    elif 0 < len(text) < 100 and not re.sub(part, "", text):
        seconds = sum(float(number) * syntax.units[unit] for number, unit in re.findall(part, text))
    else:
        expected = f"seconds or a duration such as {syntax.example}"
        raise ValueError(f"expected {expected}, got {text[:40]!r}")
    if seconds > syntax.longest:
        raise ValueError(f"{text[:40]!r} is too long: the most is {syntax.longest:,.0f} seconds")
    return seconds


def format_duration(seconds: float) -> str:
    """To three figures, in the unit that suits it."""
    for unit, size, least in (("d", 86_400, 2), ("h", 3600, 1), ("min", 60, 2), ("s", 1, 1)):
        if seconds >= size * least:
            value = seconds / size
            return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
    return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else f"{seconds:.0f} s"
