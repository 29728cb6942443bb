"""Our default policy: the endpoint with the least estimated wait for a first token.

Every cost is in prompt tokens to prefill, so the policy needs no clock and no server's speed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from apportion._route.candidates import Candidates
from apportion._route.plugin import Scorer, clamped
from apportion._route.pool import Column, Group, Scores
from apportion._route.values import BYTES_PER_TOKEN

# A token prefilled again delays this request, those queued behind it, and evicts another prefix.
_OWN_TOKEN = 4.0
# Times the square of the requests on an endpoint: each one slows all the others.
_CROWDING = 10.0
# Times the square of the requests that await a first token, which spreads a burst.
_QUEUEING = 100.0
# For each request beyond what the endpoint is known to decode at once: a newcomer may have to wait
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


def _or_typical(values: Column) -> Column:
    """Unknown values become the mean of the rest, so silence neither draws nor repels work."""
    unknown = np.isnan(values)
    return np.where(unknown, 0.0 if unknown.all() else values[~unknown].mean(), values)


def _scraped(group: Group) -> tuple[Column, Column, Column]:
    """Other clients' requests, all that wait, and the cost of KV pressure."""
    others = np.array([member.others for member in group.members], dtype=np.float64)
    waiting = np.fmax(group.column(lambda endpoint: endpoint.waiting), 0.0)
    usage = clamped(_or_typical(group.column(lambda endpoint: endpoint.kv_cache_usage)))
    return _or_typical(others), waiting, _KV_PRESSURE * usage * usage / (1.02 - usage)


def _scraped_by_slot(group: Group) -> dict[int, list[float]]:
    rows = np.transpose(group.derive(_scraped)).tolist()
    return dict(zip(group.slots.tolist(), rows, strict=True))


def _score(
    larger: Callable[[Any, Any], Any],
    prompt_bytes: int,
    held_bytes: Any,
    backlog: Any,
    ours: Any,
    decoding: Any,
    concurrency: Any,
    scraped: Any,
) -> Any:
    """The rule, for one endpoint's numbers or for whole columns."""
    others, waiting, kv_cost = scraped
    requests = ours + others
    queued = larger(ours - decoding, waiting)
    # A scrape may still show one of ours that has just ended, so the first other is not counted.
    overflow = larger(ours + larger(others, 1.0) - concurrency, 0.0)
    cost = (
        backlog
        + _OWN_TOKEN / BYTES_PER_TOKEN * (prompt_bytes - held_bytes)
        + _CROWDING * requests * requests
        + _QUEUEING * queued * queued
        + (_OVERFLOW + _OVERFLOW_PER_TOKEN * prompt_bytes / BYTES_PER_TOKEN) * overflow
        + kv_cost
    )
    return _HALF_SCORE / (_HALF_SCORE + cost)


def _larger(one: float, other: float) -> float:
    return one if one > other else other  # twice as quick as `max`


class FirstToken(Scorer):
    """An endpoint is taken to decode as many as the best of them has, unless it showed a limit."""

    def score(self, candidates: Candidates) -> Scores:
        few = len(candidates.group.members) <= _FEW
        return _one_by_one(candidates) if few else _by_columns(candidates)


def _by_columns(candidates: Candidates) -> Column:
    pool, group = candidates.pool, candidates.group
    proven = max(group.gather(pool.proven).max(), 1.0)
    scores: Column = _score(
        np.maximum,
        candidates.prompt_size,
        candidates.held_bytes(),
        candidates.backlog(),
        candidates.in_flight(),
        group.gather(pool.decoding),
        np.minimum(group.gather(pool.limit), proven),
        group.derive(_scraped),
    )
    return scores


def _one_by_one(candidates: Candidates) -> list[float]:
    pool, by_slot = candidates.pool, candidates.group.derive(_scraped_by_slot)
    proven = max(1.0, *map(pool.proven.__getitem__, by_slot))
    return [
        _score(
            _larger,
            candidates.prompt_size,
            candidates.match.held_by(slot),
            pool.backlog[slot],
            pool.in_flight[slot],
            pool.decoding[slot],
            pool.limit[slot] if pool.limit[slot] < proven else proven,
            scraped,
        )
        for slot, scraped in by_slot.items()
    ]
