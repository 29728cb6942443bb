"""The endpoints, their scraped metrics and the load that we sent them, as columns."""

import math
from array import array
from collections.abc import Callable, Iterable, Sequence, Set
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from apportion._model.errors import InputError
from apportion._route.values import Endpoint

Column = NDArray[np.float64]
Mask = NDArray[np.bool_]
T = TypeVar("T")

# Retries ask for ever new sets of names, so the cache of them is bounded.
_MAX_SUBSETS = 256
# No server reports more. The limit keeps arithmetic on a broken metric finite.
_MAX_METRIC = 1e15
# However long a prefill has taken, no more than this share of it is taken to be done.
_MOST_PROGRESS = 0.9


def known(metric: float | None) -> float:
    """A scraped number, or NaN if it is missing or broken."""
    return metric if metric is not None and abs(metric) <= _MAX_METRIC else math.nan


def clamped(scores: Column) -> Column:
    """Scores brought into 0..1, with 0 for NaN."""
    return np.minimum(np.fmax(scores, 0.0), 1.0)


class EndpointState(Struct, eq=False):
    """An endpoint in the pool. `slot` is its row in the counters, reused after it leaves."""

    endpoint: Endpoint
    slot: int
    present: bool = True
    other_requests: float = math.nan  # requests at the last scrape that were not ours
    prefilling: float = 0.0  # ours that had no first token at the last scrape
    peak_running: float = 0.0  # the most requests that it was seen to decode at once
    limit: float = math.inf  # `peak_running` if requests waited at that peak


class PrefixHolder(Protocol):
    """Keeps something about each endpoint's cache."""

    def refresh(self, state: EndpointState) -> None: ...

    def forget(self, state: EndpointState) -> None: ...


class EndpointSet:
    """Some of the endpoints, in name order, as of one update."""

    def __init__(self, states: list[EndpointState]) -> None:
        self.states = states
        self.endpoints = [state.endpoint for state in states]
        self.slots = np.array([state.slot for state in states], dtype=np.intp)
        self._results: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self.states)

    def cached(self, compute: Callable[["EndpointSet"], T]) -> T:
        """`compute(self)`, computed once. Use it for what changes only with a scrape or a peak."""
        try:
            result: T = self._results[compute]
        except KeyError:
            result = self._results[compute] = compute(self)
        return result

    def column(self, read: Callable[[Endpoint], float | None]) -> Column:
        """One number for each endpoint, with NaN where it is unknown."""
        return np.array([known(read(endpoint)) for endpoint in self.endpoints], dtype=np.float64)

    def gather(self, by_slot: "array[float]") -> Column:
        """The subset's rows of one of the pool's counters."""
        return np.frombuffer(by_slot)[self.slots]

    def where(self, keep: Mask) -> "EndpointSet":
        rows = keep.nonzero()[0].tolist()
        return self if len(rows) == len(self) else EndpointSet([self.states[row] for row in rows])


class EndpointPool:
    """Every endpoint's state. The counters and the prefix indexes are addressed by slot.

    The counters are plain arrays: NumPy can read one whole, but is slow to change one number.
    """

    def __init__(self) -> None:
        self.holders: Sequence[PrefixHolder] = ()
        self.now = 0.0  # the latest time that flow control was given
        self.states: dict[str, EndpointState] = {}
        self.in_flight = array("d")
        self.backlog = array("d")  # uncached prompt tokens that await a first token
        self.prefilled = array("d")  # all the tokens that have left the backlog
        # Time is told by first tokens: it is at least a prefill's start plus its tokens. That shows
        # how far the prefills on other endpoints have come.
        self.token_clock = 0.0
        self.prefill_began = array("d")  # by that clock
        self.most_progress = array("d")  # the most tokens of the backlog that may be done
        self.decoding = array("d")  # those in flight that have had a first token
        self._free_slots: list[int] = []
        self.subset_of = lru_cache(_MAX_SUBSETS)(self._select)

    def update(self, endpoints: Iterable[Endpoint]) -> None:
        given: dict[str, Endpoint] = {}
        for endpoint in endpoints:
            if endpoint.name in given:
                raise InputError("is listed twice", subject=f"endpoint {endpoint.name}")
            given[endpoint.name] = endpoint
        for name in sorted(self.states.keys() - given.keys()):
            self._remove(self.states[name])
        self.states = {name: self._refreshed(given[name]) for name in sorted(given)}
        self.subset_of.cache_clear()

    def subset(self, names: Set[str] | None) -> EndpointSet:
        return self.subset_of(None if names is None else frozenset(names))

    def _select(self, names: frozenset[str] | None) -> EndpointSet:
        return EndpointSet([s for name, s in self.states.items() if names is None or name in names])

    def forget(self, state: EndpointState) -> None:
        for holder in self.holders:
            holder.forget(state)
        self._set_peak(state, 0.0)

    def start(self, slot: int, tokens: int) -> None:
        if not self.backlog[slot]:
            self.prefill_began[slot] = self.token_clock
            self.most_progress[slot] = tokens * _MOST_PROGRESS
        self.in_flight[slot] += 1
        self.backlog[slot] += tokens

    def first_token(self, state: EndpointState, tokens: int) -> None:
        slot = state.slot
        self.decoding[slot] = decoding = self.decoding[slot] + 1
        if tokens:
            self.token_clock = max(self.token_clock, self.prefill_began[slot] + tokens)
            self._end_prefill(slot, tokens)
        if decoding > state.peak_running:
            self._set_peak(state, decoding)

    def finish(self, slot: int, tokens: int, decoding: bool) -> None:
        """`tokens` are those that the request still has in the backlog."""
        self.in_flight[slot] -= 1
        if decoding:
            self.decoding[slot] -= 1
        if tokens:
            self._end_prefill(slot, tokens)

    def _end_prefill(self, slot: int, tokens: int) -> None:
        """The next prefill begins, and is taken to be of the mean length."""
        self.backlog[slot] = left = self.backlog[slot] - tokens
        self.prefilled[slot] += tokens
        self.prefill_began[slot] = self.token_clock
        prefilling = self.in_flight[slot] - self.decoding[slot]
        self.most_progress[slot] = left * _MOST_PROGRESS / (prefilling or 1)

    def _refreshed(self, endpoint: Endpoint) -> EndpointState:
        """The endpoint's state, made if it is new, with its latest metrics applied."""
        state = self.states.get(endpoint.name)
        if state is None:
            state = EndpointState(endpoint, self._take_slot())
        elif state.endpoint is endpoint:
            return state  # not scraped again, so not comparable with today's in-flight count
        state.endpoint = endpoint
        running, waiting = known(endpoint.running), known(endpoint.waiting)
        counts = [count for count in (running, waiting) if count >= 0]
        ours = self.in_flight[state.slot]
        state.other_requests = max(sum(counts) - ours, 0) if counts else math.nan
        if running > state.peak_running:
            self._set_peak(state, running)
        if waiting > 0 and running > 0 and running == state.peak_running:
            state.limit = running
        state.prefilling = ours - self.decoding[state.slot]
        for holder in self.holders:
            holder.refresh(state)
        return state

    def _set_peak(self, state: EndpointState, running: float) -> None:
        state.peak_running, state.limit = running, math.inf
        self.subset_of.cache_clear()

    def _take_slot(self) -> int:
        if self._free_slots:
            return self._free_slots.pop()
        for counter in (
            self.in_flight,
            self.backlog,
            self.decoding,
            self.prefilled,
            self.prefill_began,
            self.most_progress,
        ):
            counter.append(0)
        return len(self.in_flight) - 1

    def _remove(self, state: EndpointState) -> None:
        state.present = False
        self.forget(state)
        for counter in (self.in_flight, self.backlog, self.decoding, self.most_progress):
            counter[state.slot] = 0
        self._free_slots.append(state.slot)
