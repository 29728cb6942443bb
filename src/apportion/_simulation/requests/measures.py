"""What a replay of requests measured. Times are in seconds and rates lie in 0..1."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from apportion._simulation.requests.replica import ReplicaModel, RoutedRequest

CAVEAT = "The replica model compares policies with each other. It does not predict real latency."


class LatencyStats(Struct, frozen=True, rename="camel"):
    mean: float
    p50: float
    p99: float
    percentiles: tuple[float, ...]  # the 0th to the 100th, for a chart of the distribution


class PolicyResult(Struct, frozen=True, rename="camel"):
    policy: str
    time_to_first_token: LatencyStats
    block_hit_rate: float
    token_hit_rate: float
    requests_by_replica: tuple[int, ...]
    busiest_over_mean: float  # in requests; 1 is perfect balance


class RequestResults(Struct, frozen=True, rename="camel"):
    trace_format: str
    requests: int
    seconds: float  # from the first arrival to the last, at this load
    load: float
    seed: int
    model: ReplicaModel
    policies: tuple[PolicyResult, ...]
    caveat: str = CAVEAT


def measure(policy: str, routed: Sequence[RoutedRequest], replicas: int) -> PolicyResult:
    waits = np.array([each.wait for each in routed])
    percentiles = tuple(np.percentile(waits, range(101)).round(6).tolist())
    mean = round(float(waits.mean()), 6)
    served = np.bincount([each.replica for each in routed], minlength=replicas)
    blocks = sum(each.request.blocks for each in routed)
    tokens = sum(each.request.prompt_tokens for each in routed)
    return PolicyResult(
        policy=policy,
        time_to_first_token=LatencyStats(mean, percentiles[50], percentiles[99], percentiles),
        block_hit_rate=sum(each.hit_blocks for each in routed) / max(blocks, 1),
        token_hit_rate=(tokens - sum(each.uncached_tokens for each in routed)) / max(tokens, 1),
        requests_by_replica=tuple(served.tolist()),
        busiest_over_mean=float(served.max() / served.mean()),
    )
