"""llm-d's `precise-prefix-cache-producer`: matches from the engines' own KV events."""

from typing import Any, Literal, Self

from msgspec import Struct, field

from apportion._route.kv_index import KvIndex
from apportion._route.plugins.interface import (
    Integer,
    KnownMatch,
    Natural,
    Port,
    PrefixMatch,
    PrefixProducer,
    Share,
    seconds,
)
from apportion._route.pool import EndpointPool, EndpointState
from apportion._route.values import BYTES_PER_TOKEN, Request


class _Parameters(Struct, frozen=True, rename="camel"):
    pass


class _TokenProcessor(_Parameters, frozen=True):
    """Our keys never leave the router, so how llm-d hashes its own makes no difference."""

    block_size: Natural = 0
    block_size_tokens: Natural = 0
    hash_seed: str = ""
    hash_algorithm: str = ""


class _InMemory(_Parameters, frozen=True):
    size: Natural = 0
    pod_cache_size: Natural = 0


class _CostAware(_Parameters, frozen=True):
    size: str = ""


class _Redis(_Parameters, frozen=True):
    address: str = ""


class _BlockIndex(_Parameters, frozen=True):
    in_memory_config: _InMemory | None = None
    cost_aware_memory_config: _CostAware | None = None
    redis_config: _Redis | None = None
    enable_metrics: bool = False
    metrics_logging_interval: int | str = 0


class _Tier(_Parameters, frozen=True):
    name: str
    weight: Share


class _Indexer(_Parameters, frozen=True):
    kv_block_index_config: _BlockIndex = _BlockIndex()
    kv_cache_backend_configs: tuple[_Tier, ...] = (_Tier("gpu", 1.0), _Tier("cpu", 0.8))
    tokenizers_pool_config: dict[str, Any] | None = None


class _PodDiscovery(_Parameters, frozen=True):
    pod_label_selector: str = ""
    pod_namespace: str = ""
    socket_port: Port = 5557
    replay_socket_port: Port = 0


class KvEvents(_Parameters, frozen=True):
    zmq_endpoint: str = ""  # to bind, for engines that connect to us
    topic_filter: str = "kv@"
    concurrency: Integer = 4
    engine_type: Literal["", "vllm", "sglang"] = ""
    discover_pods: bool = True
    pod_discovery_config: _PodDiscovery = _PodDiscovery()


class PrecisePrefixProducer(PrefixProducer, dict=True):
    """The caller feeds `index`. A request without token ids matches nothing."""

    token_processor_config: _TokenProcessor = _TokenProcessor()
    indexer_config: _Indexer = _Indexer()
    kv_events_config: KvEvents = KvEvents()
    speculative_indexing: bool = False
    speculative_ttl: str = field(default="", name="speculativeTTL")

    def check(self) -> None:
        tiers, sizes = self.indexer_config.kv_cache_backend_configs, self.token_processor_config
        self.index = KvIndex({tier.name.lower(): tier.weight for tier in tiers})
        self._block_tokens = sizes.block_size_tokens or sizes.block_size or 16
        self._ttl = seconds(self.speculative_ttl or "2s", "speculativeTTL")
        self._now = 0.0

    def note(self) -> str:
        return "no KV events are read, so no endpoint is known to hold a prompt"

    def adopt(self, old: Self) -> None:
        old.index.tier_weights.clear()
        old.index.tier_weights.update(self.index.tier_weights)
        self.index = old.index

    def match(self, request: Request, prompt: bytes, pool: EndpointPool) -> PrefixMatch:
        size, self._now = self._block_tokens, pool.now
        weighted, any_tier, offloaded = {}, {}, {}
        for name, held in self.index.match(request, pool.now).items():
            if state := pool.states.get(name):
                whole = any_tier[state.slot] = held.tokens // size * size
                # llm-d drops what the weights leave of a block.
                weighted[state.slot] = round(held.weighted * whole / held.tokens, 6) // size * size
                offloaded[state.slot] = held.offloaded // size * size
        return KnownMatch(
            weighted, len(prompt) // BYTES_PER_TOKEN // size, size, any_tier, offloaded
        )

    def add(self, request: Request, match: PrefixMatch, state: EndpointState) -> None:
        if request.tokens:
            name = state.endpoint.name
            self.index.sent(name, request)
            if self.speculative_indexing:
                self.index.speculate(name, request, self._block_tokens, self._now + self._ttl)

    def forget(self, state: EndpointState) -> None:
        self.index.drop(state.endpoint.name)
