"""The plugins that order a priority band: which tenant goes next, and which of its requests."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple, Self

from msgspec import Struct, field

from apportion._route.plugins.interface import NonNegative, Plugin
from apportion._route.values import Request, header

# A request lets cheaper ones pass until each endpoint has prefilled this many times its own cost.
_AGEING = 1.0
# Tenants are named by clients, so what is kept about them is bounded.
_MAX_TENANTS = 100_000


class Place(NamedTuple):
    """A request's place in its tenant's queue. The least goes first."""

    key: float
    number: int  # in order of arrival
    arrival: float
    tokens: int  # to prefill, as estimated on arrival


class BandState(Struct):
    """What the policies keep for one band, until it is empty."""

    last_tenant: str | None = None
    tokens_per_endpoint: float = 0.0  # that it has dispatched
    tokens_per_tenant: float = 0.0  # that a tenant which always waited would have had
    tokens_by_tenant: dict[str, float] = field(default_factory=dict)


class OrderingPolicy(Plugin):
    """First come, first served."""

    def key(self, request: Request, now: float, tokens: int, band: BandState) -> float:
        return 0.0


class SloDeadline(OrderingPolicy):
    def key(self, request: Request, now: float, tokens: int, band: BandState) -> float:
        text = (header(request, "x-llm-d-slo-ttft-ms") or header(request, "x-slo-ttft-ms")).strip()
        is_number = text.isascii() and text.isdigit() and len(text) < 13
        return now + int(text) / 1000 if is_number else math.inf


class CheapestFirst(OrderingPolicy):
    """Age is counted in tokens dispatched, so the order does not depend on the servers' speed."""

    def key(self, request: Request, now: float, tokens: int, band: BandState) -> float:
        return band.tokens_per_endpoint + _AGEING * tokens


class FairnessPolicy(Plugin):
    """The first request of any tenant."""

    def choose(self, heads: Mapping[str, Place], now: float, band: BandState) -> str:
        """The tenant that goes next, given each one's first request. It changes nothing."""
        return min(heads, key=heads.__getitem__)


class RoundRobinFairness(FairnessPolicy):
    def choose(self, heads: Mapping[str, Place], now: float, band: BandState) -> str:
        last = band.last_tenant
        return min([each for each in heads if last is not None and each > last] or heads)


class TokenFairness(FairnessPolicy):
    """Fair queueing: tenants get equal shares of the tokens that are prefilled."""

    def choose(self, heads: Mapping[str, Place], now: float, band: BandState) -> str:
        had = band.tokens_by_tenant
        return min(heads, key=lambda each: (had[each] + heads[each].tokens, heads[each]))


def _spread(values: list[float]) -> list[float]:
    """0 for the least up to 1 for the greatest."""
    low, high = min(values), max(values)
    return [(each - low) / (high - low) if high > low else 0.5 for each in values]


class ProgramAwareFairness(FairnessPolicy, dict=True):
    """Favours the tenant that has lately been served least, and the one that has waited longest."""

    strategy: Literal["", "las"] = ""
    eviction_ttl_seconds: NonNegative = 3600
    eviction_sweep_seconds: NonNegative = 300
    las_weight_service: NonNegative = 0.8
    las_weight_head_wait: NonNegative = 0.2
    las_half_life_seconds: NonNegative = 60

    @cached_property
    def _service(self) -> dict[str, tuple[float, float]]:
        """Each tenant's service and the time of that figure, the least recent first."""
        return {}

    def adopt(self, old: Self) -> None:
        self._service = old._service

    def served(self, tenant: str, prompt_tokens: int, output_tokens: int, now: float) -> None:
        total = self._service_at(tenant, now) + prompt_tokens + 2 * output_tokens
        self._service.pop(tenant, None)
        self._service[tenant] = (total, now)
        if len(self._service) > _MAX_TENANTS:
            del self._service[next(iter(self._service))]

    def choose(self, heads: Mapping[str, Place], now: float, band: BandState) -> str:
        service = _spread([self._service_at(tenant, now) for tenant in heads])
        waits = _spread([now - head.arrival for head in heads.values()])
        scores = {
            tenant: self.las_weight_head_wait * wait - self.las_weight_service * served
            for tenant, served, wait in zip(heads, service, waits, strict=True)
        }
        return min(heads, key=lambda tenant: (-scores[tenant], heads[tenant]))

    def _service_at(self, tenant: str, now: float) -> float:
        total, then = self._service.get(tenant, (0.0, now))
        idle = max(now - then, 0.0)
        if 0 < self.eviction_ttl_seconds < idle:
            return 0.0
        half_life = self.las_half_life_seconds
        return total * math.exp2(-idle / half_life) if half_life else total
