"""The endpoints, their scraped metrics and the load that we sent them, as columns."""

import math
from array import array
from collections.abc import Callable, Iterable, Set
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from apportion._model.errors import InputError
from apportion._route.prefix import PrefixIndex
from apportion._route.settings import PrefixSettings
from apportion._route.values import BYTES_PER_TOKEN, Endpoint

Column = NDArray[np.float64]
# Among a few endpoints, calling NumPy costs more than the arithmetic, so a list may stand in.
Scores = Column | list[float]
Mask = NDArray[np.bool_]
T = TypeVar("T")

# Retries make up new sets of names without end, so only so many are remembered.
_MAX_GROUPS = 256
# No server reports more. The limit keeps arithmetic on a broken metric finite.
_MAX_METRIC = 1e15


def known(metric: float | None) -> float:
    """A scraped number, or NaN if it is missing or broken."""
    return metric if metric is not None and abs(metric) <= _MAX_METRIC else math.nan


class Member:
    """An endpoint for as long as it stays in the pool. A later one may reuse its slot."""

    __slots__ = ("endpoint", "others", "present", "slot")

    def __init__(self, endpoint: Endpoint, slot: int) -> None:
        self.endpoint = endpoint
        self.slot = slot
        self.present = True
        self.others = math.nan  # requests at the last scrape that were not ours


class Group:
    """Some of the endpoints, in name order, as of one update."""

    def __init__(self, members: list[Member]) -> None:
        self.members = members
        self.endpoints = [member.endpoint for member in members]
        self.slots = np.array([member.slot for member in members], dtype=np.intp)
        self._derived: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self.members)

    def derive(self, compute: Callable[["Group"], T]) -> T:
        """`compute(self)`, worked out once: for what changes only with a scrape."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        result: T = self._derived[compute]
        return result

    def column(self, read: Callable[[Endpoint], float | None]) -> Column:
        """One number for each endpoint, with NaN where it is unknown."""
        return np.array([known(read(endpoint)) for endpoint in self.endpoints], dtype=np.float64)

    def gather(self, by_slot: "array[float]") -> Column:
        """The group's rows of one of the pool's counters."""
        return np.frombuffer(by_slot)[self.slots]

    def where(self, keep: Mask) -> "Group":
        rows = keep.nonzero()[0].tolist()
        return self if len(rows) == len(self) else Group([self.members[row] for row in rows])


class Pool:
    """Every endpoint's state. The counters and the prefix index are addressed by slot.

    The counters are plain arrays: NumPy can read one whole, but is slow to change one number.
    """

    def __init__(self, prefix: PrefixSettings) -> None:
        self._prefix = prefix
        self.index = PrefixIndex(prefix.block_size_tokens * BYTES_PER_TOKEN, prefix.max_blocks)
        self.members: dict[str, Member] = {}
        self.in_flight = array("d")
        self.backlog = array("d")  # uncached prompt tokens that await a first token
        self.decoding = array("d")  # those in flight that have had a first token
        self.proven = array("d")  # the most requests that it was seen to decode at once
        self.limit = array("d")  # `proven` if others had to wait at that, else infinite
        self._free_slots: list[int] = []
        self._groups: dict[frozenset[str] | None, Group] = {}

    def update(self, endpoints: Iterable[Endpoint]) -> None:
        given: dict[str, Endpoint] = {}
        for endpoint in endpoints:
            if endpoint.name in given:
                raise InputError("is listed twice", subject=f"endpoint {endpoint.name}")
            given[endpoint.name] = endpoint
        for name in sorted(self.members.keys() - given.keys()):
            self._remove(self.members[name])
        self.members = {name: self._refreshed(given[name]) for name in sorted(given)}
        self._groups.clear()

    def group(self, names: Set[str] | None) -> Group:
        among = None if names is None else frozenset(names)
        group = self._groups.get(among)
        if group is None:
            if len(self._groups) >= _MAX_GROUPS:
                self._groups.clear()
            members = [m for name, m in self.members.items() if among is None or name in among]
            group = self._groups[among] = Group(members)
        return group

    def forget(self, member: Member) -> None:
        self.index.clear(member.slot)
        self.proven[member.slot] = 0
        self.limit[member.slot] = math.inf

    def start(self, member: Member, tokens: int) -> None:
        self.in_flight[member.slot] += 1
        self.backlog[member.slot] += tokens

    def first_token(self, member: Member, tokens: int) -> None:
        self.backlog[member.slot] -= tokens
        self.decoding[member.slot] += 1
        self._saw_running(member.slot, self.decoding[member.slot])

    def finish(self, member: Member, tokens: int, decoding: bool) -> None:
        self.in_flight[member.slot] -= 1
        if decoding:
            self.decoding[member.slot] -= 1
        else:
            self.backlog[member.slot] -= tokens

    def _refreshed(self, endpoint: Endpoint) -> Member:
        member = self.members.get(endpoint.name)
        if member is None:
            member = Member(endpoint, self._take_slot())
        elif member.endpoint is endpoint:
            return member  # not scraped again, so not comparable with today's in-flight count
        member.endpoint = endpoint
        running, waiting = known(endpoint.running), known(endpoint.waiting)
        counts = [count for count in (running, waiting) if count >= 0]
        ours = self.in_flight[member.slot]
        member.others = max(sum(counts) - ours, 0) if counts else math.nan
        self._saw_running(member.slot, running)
        if waiting > 0 and running > 0 and running == self.proven[member.slot]:
            self.limit[member.slot] = running
        self.index.resize(member.slot, self._prefix.capacity(known(endpoint.cache_tokens)))
        return member

    def _saw_running(self, slot: int, count: float) -> None:
        if count > self.proven[slot]:
            self.proven[slot] = count
            self.limit[slot] = math.inf

    def _take_slot(self) -> int:
        if self._free_slots:
            return self._free_slots.pop()
        for counter in (self.in_flight, self.backlog, self.decoding, self.proven):
            counter.append(0)
        self.limit.append(math.inf)
        return len(self.limit) - 1

    def _remove(self, member: Member) -> None:
        member.present = False
        self.forget(member)
        for counter in (self.in_flight, self.backlog, self.decoding):
            counter[member.slot] = 0
        self._free_slots.append(member.slot)
