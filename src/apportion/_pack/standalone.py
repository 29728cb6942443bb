"""Eru's strategies and CPU planner, for callers who track what is free themselves."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from math import ceil
from operator import index
from typing import Any

import numpy as np
from msgspec.structs import replace

from apportion._capacity.arrays import LARGEST, Exact, Floats
from apportion._capacity.cores import CpuPlan, FreeCores
from apportion._model.errors import InputError
from apportion._model.quantities import total
from apportion._model.text import counted
from apportion._pack.strategies import eru

_STRATEGIES = ("auto", "fill", "each", "global", "drained")
_TOO_LARGE = 10**40
_MOST_PLANS = 1_000_000


class InsufficientCapacity(Exception):
    """The instances do not all fit, or too few nodes can take their share."""


class AlreadyFilled(Exception):
    """Under `fill`, every chosen node is at the level already."""


class Slots:
    """Nodes, as columns of equal length.

    On each node, `capacity` is how many more instances fit, `count` how many it runs, `usage` its
    used fraction, and `rate` what one instance adds to that.
    """

    def __init__(
        self,
        names: Iterable[str],
        capacity: Iterable[int],
        count: Iterable[int],
        usage: Iterable[float],
        rate: Iterable[float],
    ) -> None:
        given = _listed(names)
        if len(set(given)) != len(given):
            raise InputError("expected each name once", field="names")
        order = np.array(sorted(range(len(given)), key=given.__getitem__), np.int64)
        self._names = np.array(given, object)[order]
        self._capacity = _whole_column("capacity", _listed(capacity), len(given))[order]
        self._count = _whole_column("count", _listed(count), len(given))[order]
        self._usage = _real_column("usage", _listed(usage), len(given))[order]
        self._rate = _real_column("rate", _listed(rate), len(given))[order]


def deploy(strategy: str, slots: Slots, count: int, limit: int = 0) -> dict[str, int]:
    """How many instances to add on each node that gets any. A plan is all or nothing.

    `auto`, `global` and `drained` add `count` in all; under `auto` no node ends with more than
    `limit`. `each` adds `count` on each of `limit` nodes, and `fill` brings `limit` nodes up to
    `count`. A `limit` of 0 means no cap, or all the nodes.

    Raises InsufficientCapacity or AlreadyFilled, and InputError for a wrong argument.
    """
    if strategy not in _STRATEGIES:
        problem = f"expected one of {', '.join(_STRATEGIES)}, got {strategy!r}"
        raise InputError(problem, field="strategy")
    count, limit = _whole("count", count), _whole("limit", limit)
    capacity, running = slots._capacity, slots._count
    largest = max(int(capacity.max(initial=0)), int(running.max(initial=0)), count, limit)
    if largest * (len(capacity) + 4) > LARGEST // 2:
        capacity, running = capacity.astype(object), running.astype(object)
    if strategy in ("fill", "each"):
        added = _per_node(strategy, capacity, running, count, limit or max(len(capacity), 1))
    else:
        allowed = eru.within_limit(capacity, running, limit if strategy == "auto" else 0)
        if (fit := int(allowed.sum())) < count:
            raise InsufficientCapacity(f"{fit:,} of {counted(count, 'instance')} would fit")
        if not count:
            return {}
        if strategy == "auto":
            added = eru.auto(capacity, running, count, allowed)
        elif strategy == "global":
            added = eru.global_(capacity, slots._usage, slots._rate, count)
        else:
            added = eru.drained(capacity, slots._usage, count)
    chosen = np.flatnonzero(added)
    return dict(zip(slots._names[chosen].tolist(), added[chosen].tolist(), strict=True))


class CpuPool:
    """The free shares of each core, and the free bytes of the node and of its NUMA zones.

    `numa` gives each core's zone. `share_base` shares make one CPU, and at most `max_share` cores
    may be split between instances, or any number for -1.
    """

    def __init__(
        self,
        cores: Mapping[str, int],
        memory: int,
        numa: Mapping[str, str] | None = None,
        numa_memory: Mapping[str, int] | None = None,
        share_base: int = 100,
        max_share: int = -1,
    ) -> None:
        if not _whole("share_base", share_base):
            raise InputError("expected 1 or more", field="share_base")
        self._free = FreeCores(
            {str(core): _whole("cores", shares) for core, shares in cores.items()},
            _whole("memory", memory),
            {str(core): str(zone) for core, zone in (numa or {}).items()},
            {str(zone): _whole("numa_memory", free) for zone, free in (numa_memory or {}).items()},
            int(share_base),
            -1 if max_share == -1 else _whole("max_share", max_share),
        )

    def plans(self, cpu: float | str | Decimal | Fraction, memory: int = 0) -> list[CpuPlan]:
        """As many instances as fit together, each with its `cores` (shares by core) and `zone`.

        `cpu` counts as the decimal that it prints as, and is rounded up to a whole share. The
        pool is not changed.
        """
        free, shares, memory = self._free, self._shares(cpu), _whole("memory", memory)
        if sum(free.cores.values()) > shares * _MOST_PLANS and free.memory >= memory * _MOST_PLANS:
            raise InputError(f"more than {_MOST_PLANS:,} would fit, too many to list", field="cpu")
        return free.plans(shares, memory)

    def realloc(
        self,
        cores: Mapping[str, int],
        *,
        cpu: float | str | Decimal | Fraction,
        memory: int = 0,
        zone: str = "",
        old_memory: int = 0,
    ) -> CpuPlan:
        """The plan for a running instance at a new size, with the zone and cores that it can keep.

        It has `cores` (shares by core), `zone` and `old_memory`, none of which the pool counts as
        free. `cpu` and `memory` are its new totals. The pool is not changed.
        """
        free, shares, memory = self._free, self._shares(cpu), _whole("memory", memory)
        old = CpuPlan({str(core): _whole("cores", n) for core, n in cores.items()}, str(zone))
        if unknown := sorted(old.cores.keys() - free.cores.keys()):
            problem = f"the pool has no core {unknown[0]}; list a core that is used up with 0"
            raise InputError(problem, field="cores")
        if old.zone and any(free.numa.get(core) != old.zone for core in old.cores):
            raise InputError(f"not all of its cores are in the zone {old.zone}", field="zone")
        held = _whole("old_memory", old_memory)
        without_it = replace(
            free,
            cores=total([free.cores, old.cores]),
            memory=free.memory + held,
            numa_memory=total([free.numa_memory, {old.zone: held}]),
        )
        if plan := without_it.realloc(old, shares, memory):
            return plan
        lacking = (
            f"memory for {memory:,} bytes"
            if memory > without_it.memory
            else f"cores for {cpu} CPUs"
        )
        raise InsufficientCapacity(f"even with its own, the pool has no {lacking}")

    def _shares(self, cpu: float | str | Decimal | Fraction) -> int:
        try:
            exact = cpu if isinstance(cpu, Fraction) else Fraction(str(float(cpu)))
        except (TypeError, ValueError, OverflowError):
            exact = Fraction(0)
        if exact <= 0:
            raise InputError(f"expected a number above zero, got {cpu!r}", field="cpu")
        return ceil(exact * self._free.share_base)


def _whole(field: str, value: Any) -> int:
    """An argument that must be a whole number."""
    try:
        if 0 <= index(value) < _TOO_LARGE:
            return index(value)
    except TypeError:
        pass
    raise InputError("expected a whole number of zero or more, below 1e40", field=field)


def _per_node(strategy: str, capacity: Exact, running: Exact, count: int, nodes: int) -> Exact:
    if strategy == "each":
        running = np.zeros_like(running)
    order, share = eru.fill_order(capacity, running, count), np.maximum(count - running, 0)
    if len(order) < nodes:
        goal = f"take {count:,} more" if strategy == "each" else f"reach {count:,}"
        raise InsufficientCapacity(f"{len(order):,} of {counted(nodes, 'node')} can {goal}")
    added = np.zeros_like(capacity)
    added[order[:nodes]] = share[order[:nodes]]
    if strategy == "fill" and not added.any():
        raise AlreadyFilled(f"{counted(nodes, 'node')} already at {count:,} or more")
    return added


def _listed(values: Iterable[Any]) -> list[Any]:
    if isinstance(values, np.ndarray):
        return list(values.tolist())
    return values if isinstance(values, list) else list(values)


def _whole_column(field: str, values: Sequence[int], length: int) -> Exact:
    _check_length(field, values, length)
    try:
        # Unlike NumPy, `array` refuses what it would have to round or wrap.
        column = np.array(array("q", values), np.int64)
    except (TypeError, OverflowError):
        return np.array([_whole(field, value) for value in values], object)
    _whole(field, column.min(initial=0))
    return column


def _real_column(field: str, values: Sequence[float], length: int) -> Floats:
    _check_length(field, values, length)
    try:
        column = np.array(array("d", values), np.float64)
        if ((column >= 0) & (column < _TOO_LARGE)).all():
            return column
    except (TypeError, OverflowError):
        pass
    raise InputError("expected numbers of zero or more, below 1e40", field=field)


def _check_length(field: str, values: Sequence[object], length: int) -> None:
    if len(values) != length:
        problem = f"expected {counted(length, 'value')}, one for each name, got {len(values):,}"
        raise InputError(problem, field=field)
