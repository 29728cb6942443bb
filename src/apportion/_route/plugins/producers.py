"""llm-d's data producers that need no outside service."""

from functools import cached_property
from random import Random
from typing import Annotated, Literal, Self, cast

import numpy as np
from msgspec import Meta, Struct, field

from apportion._files.schema import FieldError
from apportion._route.plugins.interface import (
    EndpointCandidates,
    Integer,
    KnownMatch,
    Natural,
    NonNegative,
    Picked,
    Plugin,
    Positive,
    PrefixMatch,
    PrefixProducer,
    PrefixReader,
)
from apportion._route.pool import Column, EndpointPool, EndpointState, known
from apportion._route.prefix import Match, PrefixIndex
from apportion._route.values import BYTES_PER_TOKEN, CACHE_SOURCE_HEADER, Request, address_of

_BlockSize = Annotated[int, Meta(ge=1, le=2**31)]
_BLOCK_TOKENS = 64
_MAX_BLOCKS = 2048
_MAX_TOKENS = 131_072
_CAPACITY = 31_250


class ApproximatePrefixProducer(PrefixProducer, dict=True):
    """Assumes that an endpoint caches the prompts that were sent to it."""

    block_size_tokens: _BlockSize | None = None
    block_size: _BlockSize | None = None  # its older name
    max_prefix_blocks_to_match: Natural | None = None
    max_prefix_tokens_to_match: Natural | None = None
    lru_capacity_per_server: Natural = 0
    auto_tune: bool = True

    @cached_property
    def index(self) -> PrefixIndex:
        """A block size or a cap on blocks that is written out is taken as it is."""
        written = self.block_size_tokens or self.block_size or 0
        size = written or _BLOCK_TOKENS
        blocks, tokens = self.max_prefix_blocks_to_match, self.max_prefix_tokens_to_match
        if blocks is None and tokens is None:
            tokens = _MAX_TOKENS
        most = tokens // size if tokens else _MAX_BLOCKS if blocks is None else blocks or None
        return PrefixIndex(size * BYTES_PER_TOKEN, most, written * BYTES_PER_TOKEN)

    def match(self, request: Request, prompt: bytes, pool: EndpointPool) -> Match:
        return self.index.match(request.model, prompt)

    def add(self, request: Request, match: PrefixMatch, state: EndpointState) -> None:
        self.index.add_matched(request.model, cast(Match, match), state.slot)

    def refresh(self, state: EndpointState) -> None:
        capacity = self.lru_capacity_per_server or _CAPACITY
        if self.auto_tune and (tokens := known(state.endpoint.cache_tokens)) > 0:
            capacity = int(tokens * BYTES_PER_TOKEN // self.index.block_bytes)
        self.index.resize(state.slot, capacity)

    def forget(self, state: EndpointState) -> None:
        self.index.clear(state.slot)

    def adopt(self, old: Self) -> None:
        if old.index.shape == self.index.shape:
            self.index = old.index


class _BurstMatch(KnownMatch):
    prefix: tuple[str, bytes] = ("", b"")  # the model, and the part that has to be equal
    now: float = 0.0


class _Window(Struct):
    opened: float = 0.0
    requests: int = 0
    # For each prefix: the slot that takes it now, and how many requests that has taken.
    sent: dict[tuple[str, bytes], tuple[int, int]] = field(default_factory=dict)


class BurstPrefixProducer(PrefixProducer, dict=True):
    """Gives a prompt a full match where an equal one was sent within the window."""

    window_duration_ms: Annotated[int, Meta(ge=1, le=10_000)] = 100
    max_per_replica: Integer = -1
    block_size_tokens: _BlockSize = _BLOCK_TOKENS
    max_prefix_tokens_to_match: Natural = 0
    min_colocate_blocks: Natural = 0
    max_batch_size: Integer = 1000
    balance_by: Literal["", "requests", "tokens"] = ""

    def check(self) -> None:
        limits = {"maxPerReplica": self.max_per_replica, "maxBatchSize": self.max_batch_size}
        for name, limit in limits.items():
            if limit < 1 and limit != -1:
                raise FieldError(name, "expected a number above 0, or -1 for no limit")

    def note(self) -> str:
        return "delays no request: the scorers place a group's first prompt, and the rest follow it"

    @cached_property
    def _window(self) -> _Window:
        return _Window()

    def match(self, request: Request, prompt: bytes, pool: EndpointPool) -> PrefixMatch:
        size = self.block_size_tokens
        most = self.max_prefix_tokens_to_match // size or _MAX_BLOCKS
        text = prompt[: most * size * BYTES_PER_TOKEN]
        shared = text[: self.min_colocate_blocks * size * BYTES_PER_TOKEN or None]
        blocks = -(-len(text) // (size * BYTES_PER_TOKEN))
        match = _BurstMatch({}, blocks, size, prefix=(request.model, shared), now=pool.now)
        slot, taken = self._window.sent.get(match.prefix, (0, 0))
        if taken and taken != self.max_per_replica and self._is_open(pool.now):
            match.tokens = {slot: -(-len(text) // BYTES_PER_TOKEN)}
        return match

    def add(self, request: Request, match: PrefixMatch, state: EndpointState) -> None:
        match = cast(_BurstMatch, match)
        if not (self._window.requests and self._is_open(match.now)):
            self._window = _Window(match.now)
        window = self._window
        slot, taken = window.sent.get(match.prefix, (state.slot, 0))
        window.sent[match.prefix] = (state.slot, taken + 1 if slot == state.slot else 1)
        window.requests += 1

    def forget(self, state: EndpointState) -> None:
        self._window = _Window()

    def _is_open(self, now: float) -> bool:
        window = self._window
        in_time = now - window.opened < self.window_duration_ms / 1000
        return in_time and window.requests != self.max_batch_size


class InFlightLoadProducer(Plugin):
    """Says what a request adds to an endpoint's backlog. The pool keeps the counts."""

    add_estimated_output_tokens: bool = False
    output_ratio: NonNegative = 1.5
    max_estimated_output_tokens: Natural | None = None
    prefix_match_info_producer_name: str = ""  # stays empty if no prefixes are kept
    sync_cross_replica_state: bool = True

    def output_tokens(self, candidates: EndpointCandidates) -> int:
        if not self.add_estimated_output_tokens:
            return 0
        estimate = int(candidates.prompt_size // BYTES_PER_TOKEN * self.output_ratio + 0.5)
        limits = (candidates.request.max_output_tokens, self.max_estimated_output_tokens)
        return min([estimate, *(each for each in limits if each is not None and each >= 0)])

    def added_tokens(self, candidates: EndpointCandidates) -> Column:
        name = self.prefix_match_info_producer_name
        cached = candidates.cached_bytes(name) if name else np.zeros(len(candidates.subset))
        uncached = np.maximum(candidates.prompt_size - cached, 0.0) / BYTES_PER_TOKEN
        return uncached + self.output_tokens(candidates)


class PeerSourceProducer(PrefixReader):
    """Names a peer from which the endpoint that prefills can pull the blocks that it lacks."""

    min_cached_token_delta: Positive = 1
    prefill_profile_name: str = ""

    def picked(self, candidates: EndpointCandidates, picked: Picked, rng: Random) -> None:
        match, states = self.match(candidates), candidates.eligible.states
        held = [(state, size) for state in states if (size := match.offloaded(state.slot))]
        if not held:
            return
        least = max(size for _, size in held) - match.block_bytes
        near = [(state, size) for state, size in held if size >= least]
        weights = [1 / (1 + max(0.0, known(state.endpoint.waiting))) for state, _ in near]
        ((source, size),) = rng.choices(near, weights)
        computing = picked.by_profile.get(self.prefill_profile_name or "prefill", picked.target)
        gain = (size - match.cached_on_any_tier(computing.slot)) // BYTES_PER_TOKEN
        if source is not computing and gain >= self.min_cached_token_delta:
            picked.request_headers[CACHE_SOURCE_HEADER] = address_of(source.endpoint)
