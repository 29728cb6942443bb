"""Our default policy: the endpoint with the least estimated wait for a first token.

Every cost is in prompt tokens to prefill, so the policy needs no clock and no server's speed.
"""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from apportion._route.plugins.interface import EndpointCandidates, PrefixMatch, PrefixReader, Scorer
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


def _scraped_rows(subset: EndpointSet) -> list[tuple[int, float, float, float]]:
    return list(
        zip(subset.slots.tolist(), *(c.tolist() for c in subset.cached(_scraped)), strict=True)
    )


class FirstToken(PrefixReader, Scorer):
    """An endpoint's concurrency is the highest peak of any candidate, or its own known limit."""

    def score(self, candidates: EndpointCandidates) -> Scores:
        match = candidates.matches[self.prefix_match_info_producer_name]
        few = len(candidates.subset.states) <= _FEW
        return _one_by_one(candidates, match) if few else _by_columns(candidates, match)

    def costs(self, detail: object, subset: EndpointSet, scores: Scores) -> Mapping[str, Column]:
        backlog, own = map(np.array, cast(tuple[Sequence[float], Sequence[float]], detail))
        kv_cost = subset.cached(_scraped)[2]
        load = _HALF_SCORE / np.array(scores) - _HALF_SCORE - backlog - own - kv_cost
        terms = {"backlog": backlog, "own prefill": own, "requests": load, "KV pressure": kv_cost}
        return {name: np.abs(column.round(1)) for name, column in terms.items()}


def _by_columns(candidates: EndpointCandidates, match: PrefixMatch) -> Column:
    pool, subset, size = candidates.pool, candidates.subset, candidates.prompt_size
    other_requests, waiting, kv_cost = subset.cached(_scraped)
    ours, backlog = candidates.in_flight(), candidates.backlog()
    cached = match.cached_by_slot(len(pool.in_flight))[subset.slots]
    own = _UNCACHED_TOKEN / BYTES_PER_TOKEN * (size - cached)
    requests = ours + other_requests
    queued = np.maximum(ours - subset.gather(pool.decoding), waiting)
    peak_running = max(subset.gather(pool.peak_running).max(), 1.0)
    concurrency = np.minimum(subset.gather(pool.limit), peak_running)
    # A scrape may still show one of ours that has just ended, so the first other is not counted.
    overflow = np.maximum(ours + np.maximum(other_requests, 1.0) - concurrency, 0.0)
    cost = backlog + own + _CROWDING * requests * requests + _QUEUEING * queued * queued + kv_cost
    cost += (_OVERFLOW + _OVERFLOW_PER_TOKEN * size / BYTES_PER_TOKEN) * overflow
    candidates.detail = backlog, own
    scores: Column = _HALF_SCORE / (_HALF_SCORE + cost)
    return scores


def _one_by_one(candidates: EndpointCandidates, match: PrefixMatch) -> list[float]:
    """`_by_columns` in plain arithmetic."""
    pool, size = candidates.pool, candidates.prompt_size
    rows = candidates.subset.cached(_scraped_rows)
    in_flight, decoding, limit, peaks = pool.in_flight, pool.decoding, pool.limit, pool.peak_running
    peak_running = max([peaks[row[0]] for row in rows]) or 1.0
    overflow_cost = _OVERFLOW + _OVERFLOW_PER_TOKEN * size / BYTES_PER_TOKEN
    scores, backlogs, owns = [], [], []
    for slot, other_requests, waiting, kv_cost in rows:
        ours, backlog = in_flight[slot], pool.backlog[slot]
        own = _UNCACHED_TOKEN / BYTES_PER_TOKEN * (size - match.cached_at(slot))
        requests = ours + other_requests
        queued = ours - decoding[slot]
        if waiting > queued:
            queued = waiting
        overflow = requests if other_requests > 1.0 else ours + 1.0
        overflow -= limit[slot] if limit[slot] < peak_running else peak_running
        cost = (
            backlog + own + _CROWDING * requests * requests + _QUEUEING * queued * queued + kv_cost
        )
        if overflow > 0.0:
            cost += overflow_cost * overflow
        scores.append(_HALF_SCORE / (_HALF_SCORE + cost))
        backlogs.append(backlog)
        owns.append(own)
    candidates.detail = backlogs, owns
    return scores
