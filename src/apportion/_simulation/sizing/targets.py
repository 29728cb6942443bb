"""Targets for the wait, and whether a simulation meets them."""

import re
from collections.abc import Sequence
from math import floor
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from apportion._model.durations import parse_duration
from apportion._model.errors import InputError

_STATISTIC = re.compile(r"mean|max|median|p([0-9]{1,3}(?:\.[0-9]{1,6})?)")
_NAMED = {"mean": None, "max": 100.0, "median": 50.0}
_LISTED = 100


class Target(Struct, frozen=True):
    text: str
    queue: str  # empty for all work
    percentile: float | None  # None for the mean
    limit: float

    def measure(self, waits: Sequence[float]) -> float:
        """As `simulate` reports it."""
        if not waits:
            return 0.0
        value = np.mean(waits) if self.percentile is None else np.percentile(waits, self.percentile)
        return round(float(value), 6)

    def is_out_of_reach(self, waits: Sequence[float], to_come: int) -> bool:
        """Whether these waits so far miss it, even if up to `to_come` others are all 0."""
        count = len(waits) + to_come
        if self.percentile is None:
            return bool(waits) and sum(waits) >= self.limit * count
        allowed = count - 1 - floor((count - 1) * self.percentile / 100)
        return bool(waits) and sum(wait >= self.limit for wait in waits) > allowed


class Wait(NamedTuple):
    key: str
    seconds: float
    is_endless: bool = False  # the work never starts
    message: str = ""


class Trial(Struct, frozen=True):
    """What one simulation showed. The tuples have an entry for each target."""

    effort: int  # about the number of jobs or requests that were played
    is_complete: bool = False  # or else it was stopped once it was sure to miss
    met: tuple[bool, ...] = (False,)
    waits: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()  # of the work that each target covers
    excess: float = 0  # the highest ratio of a wait to its target
    never_started: int = 0  # of all work, whether a target covers it or not
    mean: float = 0  # likewise
    late: tuple[Wait, ...] = ()  # the first of the work that passes a missed target's limit
    late_count: int = 0
    by_queue: dict[str, float] = {}  # each ClusterQueue's mean wait

    @property
    def meets(self) -> bool:
        return all(self.met)


def parse_target(text: str) -> Target:
    """From such as `p95<30m`, or `research:mean<1h` for one queue."""
    left, _, limit = text.partition("<")
    queue, _, name = (part.strip() for part in left.rpartition(":"))
    found = _STATISTIC.fullmatch(name.lower())
    if not found or not limit or float(found[1] or 0) > 100:
        problem = "expected mean, max or a percentile, then < and a time, in quotes as in 'p95<30m'"
        raise InputError(f"{problem}; got {text[:60]!r}", field="--target")
    try:
        seconds = parse_duration(limit)
    except ValueError as error:
        raise InputError(str(error), field="--target") from None
    if not seconds:
        raise InputError("no wait is less than 0; for none at all, say 'max<1s'", field="--target")
    percentile = float(found[1]) if found[1] else _NAMED[found[0]]
    return Target("".join(text.split()), queue, percentile, seconds)


def judge(
    targets: Sequence[Target],
    covered: Sequence[Sequence[Wait]],
    everything: Sequence[Wait],
    effort: int,
) -> Trial:
    """`covered` has the waits that each target is about."""
    met, values, late = [], [], set[Wait]()
    for target, waits in zip(targets, covered, strict=True):
        values.append(target.measure([each.seconds for each in waits]))
        endless = [each for each in waits if each.is_endless]
        met.append(values[-1] < target.limit and not endless)
        late.update(endless)
        if values[-1] >= target.limit:
            late.update(each for each in waits if each.seconds >= target.limit)
    ranked = sorted(late, key=lambda each: (not each.is_endless, -each.seconds, each.key))
    return Trial(
        effort,
        is_complete=True,
        met=tuple(met),
        waits=tuple(values),
        counts=tuple(map(len, covered)),
        excess=max(value / target.limit for value, target in zip(values, targets, strict=True)),
        never_started=sum(each.is_endless for each in everything),
        mean=round(sum(each.seconds for each in everything) / max(len(everything), 1), 6),
        late=tuple(ranked[:_LISTED]),
        late_count=len(ranked),
    )
