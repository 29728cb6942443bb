"""Our default policy: the endpoint with the least estimated wait for a first token.

Every cost is in prompt tokens to prefill, so the policy needs no clock and no server's speed.
"""

import numpy as np

from apportion._route.candidates import Candidates
from apportion._route.plugin import Scorer, clamped
from apportion._route.pool import Column, Group

# A token prefilled again delays this request, those queued behind it, and evicts another prefix.
_OWN_TOKEN = 4.0
# Times the square of the requests on an endpoint: each one slows all the others.
_CROWDING = 10.0
# For each request beyond the most that the endpoint was seen to decode at once. If that is its
# limit, a newcomer waits for a whole reply to end.
_OVERFLOW = 3000.0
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


class FirstToken(Scorer):
    def score(self, candidates: Candidates) -> Column:
        group = candidates.group
        requests = candidates.in_flight() + group.derive(_other_requests)
        proven = np.maximum(candidates.pool.proven[group.slots], 1.0)
        cost = (
            candidates.backlog()
            + _OWN_TOKEN * candidates.uncached_tokens()
            + _CROWDING * requests * requests
            + _OVERFLOW * np.maximum(requests + 1.0 - proven, 0.0)
            + group.derive(_kv_cost)
        )
        return _HALF_SCORE / (_HALF_SCORE + cost)
