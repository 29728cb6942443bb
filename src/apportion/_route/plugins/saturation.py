"""llm-d's plugins that tell when a pool is saturated, and which priorities may then go on."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from random import Random
from typing import ClassVar, Literal

import numpy as np

from apportion._files.schema import FieldError
from apportion._route.plugins.interface import (
    EndpointCandidates,
    Filter,
    NonNegative,
    Plugin,
    Positive,
    Share,
    seconds,
)
from apportion._route.pool import Column, EndpointPool, EndpointSet


class SaturationDetector(Filter):
    """In a profile, it drops the endpoints that are past their limits and the headroom."""

    headroom: NonNegative = 0.0

    def saturation(self, pool: EndpointPool, subset: EndpointSet) -> float:
        """1 or more if the endpoints, of which there are some, are full."""
        raise NotImplementedError


def _utilization(subset: EndpointSet, queue_depth: int, kv_cache_usage: float) -> Column:
    """The larger of each endpoint's two ratios, with NaN where neither metric is known."""
    queue = subset.column(lambda endpoint: endpoint.waiting) / queue_depth
    return np.fmax(queue, subset.column(lambda endpoint: endpoint.kv_cache_usage) / kv_cache_usage)


def _mean_utilization(ratios: Column) -> float:
    return float(np.nan_to_num(ratios, nan=1.0).mean())


def _check_usage(threshold: float) -> None:
    if threshold < 1e-9:
        raise FieldError("kvCacheUtilThreshold", "expected a number above 0")


class UtilizationDetector(SaturationDetector):
    """An endpoint without metrics counts as full."""

    queue_depth_threshold: Positive = 5
    kv_cache_util_threshold: Share = 0.8
    metrics_staleness_threshold: str = "200ms"

    def check(self) -> None:
        _check_usage(self.kv_cache_util_threshold)
        seconds(self.metrics_staleness_threshold, "metricsStalenessThreshold")

    def saturation(self, pool: EndpointPool, subset: EndpointSet) -> float:
        return subset.cached(self._mean)

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        subset = candidates.subset
        within = subset.cached(self._ratios) < 1 + self.headroom
        return subset.where(within) if within.any() else subset

    def _ratios(self, subset: EndpointSet) -> Column:
        return _utilization(subset, self.queue_depth_threshold, self.kv_cache_util_threshold)

    def _mean(self, subset: EndpointSet) -> float:
        return _mean_utilization(self._ratios(subset))


class ConcurrencyDetector(SaturationDetector):
    concurrency_mode: Literal["requests", "tokens", "hybrid"] = "requests"
    max_concurrency: Positive = 100
    max_token_concurrency: Positive = 1_000_000
    in_flight_load_producer_name: str = ""

    def saturation(self, pool: EndpointPool, subset: EndpointSet) -> float:
        loads = self._loads(pool, subset)
        if len(loads) == 1:
            ((load, limit),) = loads
            return float(load.sum()) / (limit * len(subset))
        return float(np.maximum(*(load / limit for load, limit in loads)).mean())

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        loads = self._loads(candidates.pool, candidates.subset)
        within = [load < math.floor(limit * (1 + self.headroom)) for load, limit in loads]
        return candidates.subset.where(np.logical_and.reduce(within))

    def _loads(self, pool: EndpointPool, subset: EndpointSet) -> list[tuple[Column, float]]:
        """What the mode counts on each endpoint, with its limit."""
        loads = []
        if self.concurrency_mode != "tokens":
            loads.append((subset.gather(pool.in_flight), float(self.max_concurrency)))
        if self.concurrency_mode != "requests":
            loads.append((subset.gather(pool.backlog), float(self.max_token_concurrency)))
        return loads


class AdmitterPlugin(Plugin):
    def admits(self, subset: EndpointSet, rng: Random) -> bool:
        """Whether a request of negative priority may go to these endpoints."""
        raise NotImplementedError


class ProbabilisticAdmitter(AdmitterPlugin):
    queue_depth_threshold: Positive = 5
    kv_cache_util_threshold: NonNegative = 0.8
    power: NonNegative = 5.0
    k: NonNegative = 300.0

    def check(self) -> None:
        _check_usage(self.kv_cache_util_threshold)
        for name, value in (("power", self.power), ("k", self.k)):
            if not value:
                raise FieldError(name, "expected a number above 0")

    def admits(self, subset: EndpointSet, rng: Random) -> bool:
        ratios = _utilization(subset, self.queue_depth_threshold, self.kv_cache_util_threshold)
        with np.errstate(over="ignore"):
            chance = self.k * np.power(max(_mean_utilization(ratios), 0.0), self.power)
        return bool(rng.random() >= chance)


class UsageLimitPolicy(Plugin):
    takes_turns: ClassVar[bool] = False  # whether asking again may give another answer

    def ceilings(self, saturation: float, priorities: Sequence[int]) -> list[float]:
        """For each priority, from the highest, the saturation at which it has to wait."""
        raise NotImplementedError


class StaticUsageLimit(UsageLimitPolicy):
    threshold: NonNegative = 1.0

    def ceilings(self, saturation: float, priorities: Sequence[int]) -> list[float]:
        return [self.threshold] * len(priorities)


class PriorityHoldback(UsageLimitPolicy):
    min_ceiling: Share
    max_ceiling: Share = 1.0
    shape: Literal["linear"] = "linear"
    domain: Literal["rank", "value"] = "rank"

    def check(self) -> None:
        if self.min_ceiling >= self.max_ceiling:
            raise FieldError("minCeiling", "must be below maxCeiling")

    def ceilings(self, saturation: float, priorities: Sequence[int]) -> list[float]:
        by_value = self.domain == "value"
        below = [priorities[0] - p if by_value else rank for rank, p in enumerate(priorities)]
        step = (self.max_ceiling - self.min_ceiling) / (below[-1] or 1)
        return [self.max_ceiling - each * step for each in below]


class SoftReflectiveCeiling(UsageLimitPolicy, dict=True):
    """The fuller the pool, the more of the lower bands get only one turn in several."""

    takes_turns = True

    @cached_property
    def _turns(self) -> "count[int]":
        return count(1)

    def ceilings(self, saturation: float, priorities: Sequence[int]) -> list[float]:
        has_turn = False
        if 0.5 <= saturation < 1:
            period = int(saturation / (1 - saturation + 1e-9) + 0.5)
            has_turn = next(self._turns) % period == 0
        lowest = max(len(priorities) - 1, 1)
        return [
            float(has_turn or saturation < 1 - rank * saturation / lowest)
            for rank in range(len(priorities))
        ]
