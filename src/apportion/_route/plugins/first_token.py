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


def _scraped(subset: EndpointSet) -> tuple[Column, Column, Column]:
    """From the scraped metrics: other clients' requests, waiting requests and the KV cost."""
    other_requests = np.array([state.other_requests for state in subset.states], dtype=np.float64)
    waiting = np.fmax(subset.column(lambda endpoint: endpoint.waiting), 0.0)
    usage = clamped(_or_mean(subset.column(lambda endpoint: endpoint.kv_cache_usage)))
    return _or_mean(other_requests), waiting, _KV_PRESSURE * usage * usage / (1.02 - usage)


def _overflow_cost(prompt_bytes: int) -> float:
    tokens = prompt_bytes / BYTES_PER_TOKEN
    return _OVERFLOW + _OVERFLOW_PER_TOKEN * (
        tokens if tokens < _OVERFLOW_TOKENS else _OVERFLOW_TOKENS
    )


def scores_of(costs: Column) -> Column:
    return _HALF_SCORE / (_HALF_SCORE + costs)


class FirstToken(PrefixReader, Scorer):
    """An endpoint's concurrency is the highest peak of any candidate, or its own known limit."""

    def score(self, candidates: EndpointCandidates) -> Column:
        pool, subset, size = candidates.pool, candidates.subset, candidates.prompt_size
        others, waiting, kv_cost = subset.cached(_scraped)
        ours = candidates.in_flight()
        elapsed = pool.token_clock - subset.gather(pool.prefill_began)
        backlog = candidates.backlog() - np.minimum(elapsed, subset.gather(pool.most_progress))
        own = _UNCACHED_BYTE * (size - self.cached_bytes(candidates))
        requests = ours + others
        queued = np.maximum(ours - subset.gather(pool.decoding), waiting)
        peak_running = max(subset.gather(pool.peak_running).max(), 1.0)
        concurrency = np.minimum(subset.gather(pool.limit), peak_running)
        # A scrape may still show one of ours that has just ended, so one other is not counted.
        overflow = np.maximum(ours + np.maximum(others, 1.0) - concurrency, 0.0)
        cost = backlog + own + _CROWDING * requests * requests + _QUEUEING * queued * queued
        cost = cost + kv_cost + _overflow_cost(size) * overflow
        candidates.detail = backlog, own
        return scores_of(cost)

    def costs(self, detail: object, subset: EndpointSet, scores: Column) -> Mapping[str, Column]:
        backlog, own = cast(tuple[Column, Column], detail)
        kv_cost = subset.cached(_scraped)[2]
        load = _HALF_SCORE / scores - _HALF_SCORE - backlog - own - kv_cost
        terms = {"backlog": backlog, "own prefill": own, "requests": load, "KV pressure": kv_cost}
        return {name: np.abs(column.round(1)) for name, column in terms.items()}


def _rows(subset: EndpointSet) -> tuple[list[int], list[tuple[Any, ...]]]:
    others, waiting, kv_cost = subset.cached(_scraped)
    columns = (subset.slots, others, np.maximum(others, 1.0), waiting, kv_cost)
    return subset.slots.tolist(), list(zip(*(each.tolist() for each in columns), strict=True))


def plain_costs(
    pool: EndpointPool, subset: EndpointSet, size: int, cached: Mapping[int, int]
) -> list[float]:
    """`FirstToken.score` without NumPy, which is quicker for a few endpoints.

    Gives each endpoint's cost, backlog and own prefill in turn. `cached` has bytes by slot.
    """
    slots, rows = subset.cached(_rows)
    in_flight, decoding, backlogs, limit = pool.in_flight, pool.decoding, pool.backlog, pool.limit
    clock, began, most_progress = pool.token_clock, pool.prefill_began, pool.most_progress
    peak_running = max(map(pool.peak_running.__getitem__, slots)) or 1.0
    overflow_cost = _overflow_cost(size)
    terms: list[float] = []
    for slot, others, others_or_one, waiting, kv_cost in rows:
        ours = in_flight[slot]
        if backlog := backlogs[slot]:
            elapsed = clock - began[slot]
            backlog -= elapsed if elapsed < most_progress[slot] else most_progress[slot]
        own = _UNCACHED_BYTE * (size - cached[slot] if slot in cached else size)
        requests = ours + others
        if (queued := ours - decoding[slot]) < waiting:
            queued = waiting
        cost = backlog + own + _CROWDING * requests * requests + _QUEUEING * queued * queued
        cost += kv_cost
        if (concurrency := limit[slot]) > peak_running:
            concurrency = peak_running
        if (overflow := ours + others_or_one - concurrency) > 0.0:
            cost += overflow_cost * overflow
        terms += cost, backlog, own
    return terms
