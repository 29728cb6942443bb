"""A simple model of an LLM server. It compares policies; it does not predict real latency."""

import math
from collections import OrderedDict, deque
from heapq import heappop, heappush

from msgspec import Struct

from apportion._model.errors import InputError
from apportion._simulation.requests.traces import BLOCK_TOKENS, TracedRequest

MOST_REPLICAS = 10_000
_LIMITS = {
    "replicas": (1, MOST_REPLICAS),
    "cache_blocks": (1, 10**9),
    "prefill_tokens_per_second": (1, 10**9),
    "decode_seconds_per_token": (0, 3600),
    "max_running": (1, 10**9),
    "prefill_chunk": (0, 10**7),
    "prefill_replicas": (0, 10_000),
    "transfer_tokens_per_second": (1, 10**12),
    "routers": (1, 100),
}


class ReplicaModel(Struct, frozen=True, rename="camel"):
    """Each replica prefills one request at a time, in order, and decodes many at once."""

    replicas: int = 8
    cache_blocks: int = 2000  # of 512 tokens, on each replica
    prefill_tokens_per_second: float = 10_000.0
    decode_seconds_per_token: float = 0.03
    max_running: int | None = None  # no prefill starts while this many requests decode
    prefill_chunk: int = 512  # during a prefill, each step of decoding waits for so many tokens
    prefill_replicas: int = 0  # how many of the replicas have the role prefill; the rest decode
    transfer_tokens_per_second: float = 100_000.0  # of KV cache, from prefill to decode
    routers: int = 1  # they share nothing, and each request goes to one at random

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                problem = f"expected {low:,} to {high:,}, found {value}"
                raise InputError(problem, field=name.replace("_", " "))
        if self.prefill_replicas >= self.replicas:
            problem = f"expected fewer than the {self.replicas:,} replicas, so that some decode"
            raise InputError(problem, field="prefill replicas")


class ReplayedRequest(Struct):
    """A request, with where it was sent and what became of it."""

    number: int  # its place in the trace
    request: TracedRequest
    replica: int
    prefill_replica: int | None = None  # if another one prefills
    hit_blocks: int = 0
    uncached_tokens: int = 0
    first_token: float = 0.0
    end: float = 0.0


class Replica:
    """One simulated server: a queue for prefill, a batch that decodes, and an LRU of blocks."""

    def __init__(self, model: ReplicaModel, block_tokens: int = BLOCK_TOKENS) -> None:
        self.model = model
        self._capacity = max(model.cache_blocks * BLOCK_TOKENS // block_tokens, 1)
        self._cache: OrderedDict[int, None] = OrderedDict()  # oldest first
        self._queue: deque[tuple[ReplayedRequest, int]] = deque()  # with the tokens to prefill
        self._queued_tokens = 0
        self._prefilling: ReplayedRequest | None = None
        self.prefill_ends = math.inf
        # The batch advances in steps of one token each. A request is filed under its last step.
        self._decoding: list[tuple[float, int, ReplayedRequest]] = []
        self._steps = self._steps_time = 0.0
        self._running_blocks = 0

    @property
    def waiting(self) -> int:
        """Requests that have not had their first token."""
        return len(self._queue) + (self._prefilling is not None)

    @property
    def running(self) -> int:
        return len(self._decoding)

    @property
    def kv_cache_usage(self) -> float:
        return min(self._running_blocks / self._capacity, 1.0)

    @property
    def decode_ends(self) -> float:
        """When the next reply ends, unless a prefill starts or ends first."""
        if not self._decoding:
            return math.inf
        return self._steps_time + max(self._decoding[0][0] - self._steps, 0) * self._step_seconds

    @property
    def _step_seconds(self) -> float:
        model = self.model
        chunk = model.prefill_chunk if self._prefilling else 0
        return model.decode_seconds_per_token + chunk / model.prefill_tokens_per_second

    def hit_blocks(self, request: TracedRequest) -> int:
        """How many of the request's leading blocks are cached."""
        ids = request.block_ids
        return next((at for at, block in enumerate(ids) if block not in self._cache), len(ids))

    def uncached_tokens(self, request: TracedRequest) -> int:
        return request.tokens_after(self.hit_blocks(request))

    def backlog_seconds(self, now: float) -> float:
        current = self.prefill_ends - now if self._prefilling else 0.0
        return current + self._queued_tokens / self.model.prefill_tokens_per_second

    def accept(self, routed: ReplayedRequest, tokens: int) -> None:
        """Queue a request. Its blocks count as cached at once, the last as the oldest."""
        self._queue.append((routed, tokens))
        self._queued_tokens += tokens
        for block in reversed(routed.request.block_ids):
            self._cache[block] = None
            self._cache.move_to_end(block)
        while len(self._cache) > self._capacity:
            self._cache.popitem(last=False)

    def start_prefill(self, now: float) -> None:
        """Start the next prefill, if one can start."""
        if self._queue and not self._prefilling and self.running != self.model.max_running:
            self._advance(now)
            self._prefilling, tokens = self._queue.popleft()
            self._queued_tokens -= tokens
            self.prefill_ends = now + tokens / self.model.prefill_tokens_per_second

    def end_prefill(self, now: float) -> ReplayedRequest:
        assert self._prefilling
        self._advance(now)
        routed, self._prefilling, self.prefill_ends = self._prefilling, None, math.inf
        return routed

    def start_decoding(self, routed: ReplayedRequest) -> None:
        """Call it as the request's prefill ends."""
        last_step = self._steps + routed.request.output_tokens
        heappush(self._decoding, (last_step, routed.number, routed))
        self._running_blocks += routed.request.blocks

    def end_decoding(self, now: float) -> ReplayedRequest:
        self._steps, _, routed = heappop(self._decoding)
        self._steps_time = now
        self._running_blocks -= routed.request.blocks
        return routed

    def _advance(self, now: float) -> None:
        if self._decoding and self._step_seconds:
            self._steps += (now - self._steps_time) / self._step_seconds
        self._steps_time = now
