"""The array types that columns use, exact arithmetic on them, and a bounded cache of them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

K = TypeVar("K")
V = TypeVar("V")
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Exact = NDArray[Any]  # int64, or Python's own integers once a value outgrows that
Rows = Ints | slice
ALL = slice(None)

LARGEST = 2**63 - 1
# No node is said to fit more pods than this, so that sums of fits stay within int64.
MOST_PODS = 2**40
_CACHED_CELLS = 2_000_000


def exact(amounts: Sequence[int]) -> Exact:
    """A column of non-negative amounts that neither wraps nor rounds."""
    return np.array(amounts, dtype=object if max(amounts, default=0) > LARGEST else np.int64)


def divided(free: Exact, amount: int) -> Exact:
    """How many times `amount` fits in each entry."""
    times: Exact = (free.astype(object) if amount > LARGEST else free) // amount
    return times


def remember(cache: dict[K, V], key: K, value: V, cells: int = 1) -> V:
    """Cache a value of about `cells` numbers, dropping the oldest entry if the cache is full."""
    if len(cache) >= max(256, _CACHED_CELLS // max(cells, 500)):
        del cache[next(iter(cache))]
    cache[key] = value
    return value
