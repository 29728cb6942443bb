"""A dict of dicts of counts."""

from typing import TypeVar

K = TypeVar("K")
L = TypeVar("L")


def add_count(counts: dict[K, dict[L, int]], key: K, inner_key: L, change: int) -> bool:
    """Change a count, keeping no zeros. Return whether `key` was added or removed."""
    inner = counts.get(key)
    if inner is None:
        counts[key] = {inner_key: change}
        return True
    if total := inner.get(inner_key, 0) + change:
        inner[inner_key] = total
    else:
        del inner[inner_key]
        if not inner:
            del counts[key]
    return not inner
