"""Our default policy: the endpoint with the least estimated wait for a first token.

Every cost is in prompt tokens to prefill, so the policy needs no clock and no server's speed.
"""

import numpy as np

from apportion._route.candidates import Candidates
from apportion._route.plugin import Scorer, clamped
from apportion._route.pool import Column, Group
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


def _or_typical(values: Column) -> Column:
    """Unknown values become the mean of the rest, so silence neither draws nor repels work."""
    unknown = np.isnan(values)
    return np.where(unknown, 0.0 if unknown.all() else values[~unknown].mean(), values)


def _other_requests(group: Group) -> Column:
    return _or_typical(np.array([member.others for member in group.members], dtype=np.float64))


def _kv_cost(group: Group) -> Column:
    usage = clamped(_or_typical(group.column(lambda endpoint: endpoint.kv_cache_usage)))
    return _KV_PRESSURE * usage**2 / (1.02 - usage)


def _scraped_waiting(group: Group) -> Column:
    return np.fmax(group.column(lambda endpoint: endpoint.waiting), 0.0)


def _surely_other_requests(group: Group) -> Column:
    """A scrape may still show one of ours that has just ended."""
    return np.maximum(group.derive(_other_requests) - 1.0, 0.0)


def _concurrency(candidates: Candidates) -> Column:
    """An endpoint is taken to decode as many as the best of them has, unless it showed a limit."""
    pool, slots = candidates.pool, candidates.group.slots
    return np.minimum(pool.limit[slots], max(pool.proven[slots].max(), 1.0))


class FirstToken(Scorer):
    def score(self, candidates: Candidates) -> Column:
        group, ours = candidates.group, candidates.in_flight()
        requests = ours + group.derive(_other_requests)
        queued = np.maximum(
            ours - candidates.pool.decoding[group.slots], group.derive(_scraped_waiting)
        )
        overflow = ours + group.derive(_surely_other_requests) + 1.0 - _concurrency(candidates)
        overflow_cost = _OVERFLOW + _OVERFLOW_PER_TOKEN * candidates.prompt_size / BYTES_PER_TOKEN
        cost = (
            candidates.backlog()
            + _OWN_TOKEN * candidates.uncached_tokens()
            + _CROWDING * requests * requests
            + _QUEUEING * queued * queued
            + overflow_cost * np.maximum(overflow, 0.0)
            + group.derive(_kv_cost)
        )
        return _HALF_SCORE / (_HALF_SCORE + cost)
