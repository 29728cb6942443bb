"""Our default policy: the endpoint with the least estimated wait for a first token.

Every cost is in prompt tokens to prefill, so the policy needs no clock and no server's speed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from apportion._route.plugins.interface import EndpointCandidates, Scorer
from apportion._route.pool import Column, EndpointSet, Scores, clamped
from apportion._route.values import BYTES_PER_TOKEN

# A token prefilled again delays this request, those queued behind it, and evicts another prefix.
_UNCACHED_TOKEN = 4.0
# Times the square of the requests on an endpoint: each one slows all the others.
_CROWDING = 10.0
# Times the square of the requests that await a first token, which spreads a burst.
_QUEUEING = 100.0
# For each request beyond what the endpoint is known to decode at once: a new one may have to wait
# for a whole reply to end. It grows with the prompt, or a long shared prefix would never spread.
_OVERFLOW = 8000.0
_OVERFLOW_PER_TOKEN = 2.0
# Scales a cost that is slight up to half a KV cache and steep near a full one, where servers
# preempt requests.
_KV_PRESSURE = 2000.0
# The cost that scores one half.
_HALF_SCORE = 10_000.0
# Up to this many endpoints are quicker to score one by one.
_FEW = 16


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


def _scraped_by_slot(subset: EndpointSet) -> dict[int, list[float]]:
    rows = np.transpose(subset.cached(_scraped)).tolist()
    return dict(zip(subset.slots.tolist(), rows, strict=True))


def _score(
    larger: Callable[[Any, Any], Any],
    prompt_bytes: int,
    cached_bytes: Any,
    backlog: Any,
    ours: Any,
    decoding: Any,
    concurrency: Any,
    scraped: Any,
) -> Any:
    """The score, from one endpoint's numbers or from whole columns. `larger` is their `max`."""
    other_requests, waiting, kv_cost = scraped
    requests = ours + other_requests
    queued = larger(ours - decoding, waiting)
    # A scrape may still show one of ours that has just ended, so the first other is not counted.
    overflow = larger(ours + larger(other_requests, 1.0) - concurrency, 0.0)
    cost = (
        backlog
        + _UNCACHED_TOKEN / BYTES_PER_TOKEN * (prompt_bytes - cached_bytes)
        + _CROWDING * requests * requests
        + _QUEUEING * queued * queued
        + (_OVERFLOW + _OVERFLOW_PER_TOKEN * prompt_bytes / BYTES_PER_TOKEN) * overflow
        + kv_cost
    )
    return _HALF_SCORE / (_HALF_SCORE + cost)


def _larger(one: float, other: float) -> float:
    return one if one > other else other  # twice as quick as `max`


class FirstToken(Scorer):
    """An endpoint's concurrency is the highest peak of any candidate, or its own known limit."""

    def score(self, candidates: EndpointCandidates) -> Scores:
        few = len(candidates.subset.states) <= _FEW
        return _one_by_one(candidates) if few else _by_columns(candidates)


def _by_columns(candidates: EndpointCandidates) -> Column:
    pool, subset = candidates.pool, candidates.subset
    peak_running = max(subset.gather(pool.peak_running).max(), 1.0)
    scores: Column = _score(
        np.maximum,
        candidates.prompt_size,
        candidates.cached_bytes(),
        candidates.backlog(),
        candidates.in_flight(),
        subset.gather(pool.decoding),
        np.minimum(subset.gather(pool.limit), peak_running),
        subset.cached(_scraped),
    )
    return scores


def _one_by_one(candidates: EndpointCandidates) -> list[float]:
    pool, by_slot = candidates.pool, candidates.subset.cached(_scraped_by_slot)
    peak_running = max(1.0, *map(pool.peak_running.__getitem__, by_slot))
    return [
        _score(
            _larger,
            candidates.prompt_size,
            candidates.match.cached_at(slot),
            pool.backlog[slot],
            pool.in_flight[slot],
            pool.decoding[slot],
            pool.limit[slot] if pool.limit[slot] < peak_running else peak_running,
            scraped,
        )
        for slot, scraped in by_slot.items()
    ]
