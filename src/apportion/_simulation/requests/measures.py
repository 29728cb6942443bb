"""What a replay of requests measured. Times are in seconds and rates lie in 0..1."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from apportion._simulation.intervals import Intervals
from apportion._simulation.requests.replica import ReplayedRequest, ReplicaModel

CAVEAT = "The replica model compares policies with each other. It does not predict real latency."


class LatencyStats(Struct, frozen=True, rename="camel"):
    mean: float
    p50: float
    p99: float
    percentiles: tuple[float, ...]  # the 0th to the 100th, for a chart of the distribution


class PriorityResult(Struct, frozen=True, rename="camel"):
    priority: int
    finished: int
    rejected: int
    time_to_first_token: LatencyStats


class PolicyResult(Struct, frozen=True, rename="camel"):
    """Times and hits are those of the requests that were not rejected."""

    policy: str
    replicas: int
    prefill_replicas: int
    routers: int
    rejected: int
    time_to_first_token: LatencyStats
    time_between_tokens: LatencyStats  # of each reply's mean
    time_to_end: LatencyStats
    block_hit_rate: float
    token_hit_rate: float
    requests_by_replica: tuple[int, ...]  # one that is prefilled apart counts twice
    busiest_over_mean: float  # in requests, among the replicas of one role; 1 is perfect balance
    by_priority: tuple[PriorityResult, ...]  # empty if all requests have the same
    intervals: Intervals | None = (
        None  # of the time to the first token, if there were several seeds
    )


class RequestResults(Struct, frozen=True, rename="camel"):
    trace_format: str
    requests: int
    seconds: float  # from the first arrival to the last, at this load
    load: float
    seed: int
    model: ReplicaModel  # of the first run
    policies: tuple[PolicyResult, ...]
    notes: tuple[str, ...] = ()
    caveat: str = CAVEAT
    seeds: int = 1


def _stats(seconds: Sequence[float]) -> LatencyStats:
    times = np.array(seconds or [0.0])
    percentiles = tuple(np.percentile(times, range(101)).round(6).tolist())
    return LatencyStats(
        round(float(times.mean()), 6), percentiles[50], percentiles[99], percentiles
    )


def _waits(routed: Sequence[ReplayedRequest]) -> LatencyStats:
    return _stats([each.first_token - each.request.arrival for each in routed])


def _by_priority(
    routed: Sequence[ReplayedRequest], rejected: Sequence[int]
) -> tuple[PriorityResult, ...]:
    groups: dict[int, list[ReplayedRequest]] = {priority: [] for priority in rejected}
    for each in routed:
        groups.setdefault(each.request.priority, []).append(each)
    return tuple(
        PriorityResult(priority, len(group), rejected.count(priority), _waits(group))
        for priority, group in sorted(groups.items(), reverse=True)
        if len(groups) > 1
    )


def measure(
    policy: str, routed: Sequence[ReplayedRequest], rejected: Sequence[int], model: ReplicaModel
) -> PolicyResult:
    """`rejected` has the priority of each request that was."""
    apart = [each.prefill_replica for each in routed if each.prefill_replica is not None]
    served = np.bincount([each.replica for each in routed] + apart, minlength=model.replicas)
    roles = np.split(served, [model.prefill_replicas]) if apart else [served]
    replies = [each for each in routed if each.request.output_tokens]
    blocks = sum(each.request.blocks for each in routed)
    tokens = sum(each.request.prompt_tokens for each in routed)
    return PolicyResult(
        policy=policy,
        replicas=model.replicas,
        prefill_replicas=model.prefill_replicas,
        routers=model.routers,
        rejected=len(rejected),
        time_to_first_token=_waits(routed),
        time_between_tokens=_stats(
            [(each.end - each.first_token) / each.request.output_tokens for each in replies]
        ),
        time_to_end=_stats([each.end - each.request.arrival for each in routed]),
        block_hit_rate=sum(each.hit_blocks for each in routed) / max(blocks, 1),
        token_hit_rate=(tokens - sum(each.uncached_tokens for each in routed)) / max(tokens, 1),
        requests_by_replica=tuple(served.tolist()),
        busiest_over_mean=max((float(r.max() / r.mean()) for r in roles if r.any()), default=1.0),
        by_priority=_by_priority(routed, rejected),
    )
