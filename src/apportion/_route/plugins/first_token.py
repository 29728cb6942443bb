"""Our default policy: the endpoint with the least estimated wait for a first token.

Every cost is in prompt tokens to prefill, so the policy needs no clock and no server's speed.
"""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from apportion._route.plugins.interface import EndpointCandidates, PrefixReader, Scorer
from apportion._route.pool import Column, EndpointPool, EndpointSet, clamped
from apportion._route.values import BYTES_PER_TOKEN

# A token prefilled again delays this request, those queued behind it, and evicts another prefix.
_UNCACHED_BYTE = 4.0 / BYTES_PER_TOKEN
# Times the square of the requests on an endpoint: each one slows all the others.
_CROWDING = 10.0
# Times the square of the requests that await a first token, which spreads a burst.
_QUEUEING = 100.0
# For each request beyond what the endpoint is known to decode at once: a new one may have to wait
# for a whole reply to end. It grows with the prompt, or a long shared prefix would never spread.
_OVERFLOW = 8000.0
_OVERFLOW_PER_TOKEN = 2.0
_OVERFLOW_TOKENS = 8192  # beyond which it does not grow, or long prompts would lose their caches
# Scales a cost that is slight up to half a KV cache and steep near a full one, where servers
# preempt requests.
_KV_PRESSURE = 2000.0
# The cost that scores one half.
_HALF_SCORE = 10_000.0


def _or_mean(values: Column) -> Column:
    """Unknown values become the mean of the rest, so that missing metrics favour no endpoint."""
    unknown = np.isnan(values)
    return np.where(unknown, 0.0 if unknown.all() else values[~unknown].mean(), values)


def _scraped(subset: EndpointSet) -> tuple[Column, Column, Column, Column]:
    """Other clients' requests, waiting requests, the KV cost, and the room for our requests.

    An endpoint's concurrency is the highest peak of any candidate, or its own known limit.
    """
    states = subset.states
    others = _or_mean(np.array([state.other_requests for state in states], dtype=np.float64))
    waiting = np.fmax(subset.column(lambda endpoint: endpoint.waiting), 0.0)
    usage = clamped(_or_mean(subset.column(lambda endpoint: endpoint.kv_cache_usage)))
    peak = max(state.peak_running for state in states) or 1.0
    # A scrape may still show one of ours that has just ended, so one other is not counted.
    room = np.minimum([state.limit for state in states], peak) - np.maximum(others, 1.0)
    return others, waiting, _KV_PRESSURE * usage * usage / (1.02 - usage), room


def _overflow_cost(prompt_bytes: int) -> float:
    tokens = prompt_bytes / BYTES_PER_TOKEN
    return _OVERFLOW + _OVERFLOW_PER_TOKEN * (
        tokens if tokens < _OVERFLOW_TOKENS else _OVERFLOW_TOKENS
    )


def scores_of(costs: Column) -> Column:
    return _HALF_SCORE / (_HALF_SCORE + costs)


class FirstToken(PrefixReader, Scorer):
    def score(self, candidates: EndpointCandidates) -> Column:
        pool, subset, size = candidates.pool, candidates.subset, candidates.prompt_size
        others, waiting, kv_cost, room = subset.cached(_scraped)
        ours = candidates.in_flight()
        elapsed = pool.token_clock - subset.gather(pool.prefill_began)
        backlog = candidates.backlog() - np.minimum(elapsed, subset.gather(pool.most_progress))
        own = _UNCACHED_BYTE * (size - self.cached_bytes(candidates))
        requests = ours + others
        queued = np.maximum(ours - subset.gather(pool.decoding), waiting)
        overflow = np.maximum(ours - room, 0.0)
        cost = backlog + own + kv_cost + _CROWDING * requests * requests
        cost = cost + _QUEUEING * queued * queued + _overflow_cost(size) * overflow
        candidates.detail = backlog, own
        return scores_of(cost)

    def costs(self, detail: object, subset: EndpointSet, scores: Column) -> Mapping[str, Column]:
        backlog, own = cast(tuple[Column, Column], detail)
        kv_cost = subset.cached(_scraped)[2]
        load = _HALF_SCORE / scores - _HALF_SCORE - backlog - own - kv_cost
        terms = {"backlog": backlog, "own prefill": own, "requests": load, "KV pressure": kv_cost}
        return {name: np.abs(column.round(1)) for name, column in terms.items()}


def _rows(subset: EndpointSet) -> list[tuple[Any, ...]]:
    columns = (subset.slots, *subset.cached(_scraped))
    return list(zip(*(column.tolist() for column in columns), strict=True))


def plain_costs(
    pool: EndpointPool, subset: EndpointSet, size: int, cached: Mapping[int, int]
) -> list[float]:
    """`FirstToken.score` without NumPy, which is quicker for a few endpoints.

    Gives each endpoint's cost, backlog and own prefill in turn. `cached` has bytes by slot.
    """
    in_flight, decoding, backlogs = pool.in_flight, pool.decoding, pool.backlog
    overflow_cost = _overflow_cost(size)
    terms: list[float] = []
    for slot, others, waiting, kv_cost, room in subset.cached(_rows):
        ours = in_flight[slot]
        if backlog := backlogs[slot]:
            elapsed, most = pool.token_clock - pool.prefill_began[slot], pool.most_progress[slot]
            backlog -= elapsed if elapsed < most else most
        own = _UNCACHED_BYTE * (size - cached[slot] if slot in cached else size)
        requests = ours + others
        if (queued := ours - decoding[slot]) < waiting:
            queued = waiting
        cost = backlog + own + kv_cost + _CROWDING * requests * requests
        cost += _QUEUEING * queued * queued
        if ours > room:
            cost += overflow_cost * (ours - room)
        terms += cost, backlog, own
    return terms
