"""How much a figure varies with the seed."""

from collections.abc import Iterable, Sequence
from math import sqrt
from statistics import fmean, stdev

from msgspec import Struct

# Student's t for 95%, by the degrees of freedom from 1. Past these, a series in 1/n is as exact.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


class Interval(Struct, frozen=True):
    """A figure's mean over the seeds, and the 95% confidence interval of that mean."""

    mean: float
    low: float
    high: float


Intervals = dict[str, Interval]  # by the name of the figure


def intervals(samples: Sequence[object], figures: Iterable[str]) -> Intervals:
    """For each of these attributes, which two or more samples have."""
    return {name: _interval([getattr(each, name) for each in samples]) for name in figures}


def _interval(values: Sequence[float]) -> Interval:
    mean, freedom = fmean(values), len(values) - 1
    t = _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.372 / freedom + 3.1 / freedom**2
    margin = t * stdev(values) / sqrt(len(values))
    return Interval(round(mean, 6), round(max(mean - margin, 0), 6), round(mean + margin, 6))
