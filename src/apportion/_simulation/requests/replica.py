"""A simple model of an LLM server. It compares policies; it does not predict real latency."""

from collections import OrderedDict, deque

from msgspec import Struct

from apportion._model.errors import InputError
from apportion._simulation.requests.traces import TracedRequest

_LIMITS = {
    "replicas": (1, 10_000),
    "cache_blocks": (1, 10**9),
    "prefill_tokens_per_second": (1, 10**9),
    "decode_seconds_per_token": (0, 3600),
    "max_running": (1, 10**9),
}


class ReplicaModel(Struct, frozen=True, rename="camel"):
    """Each replica prefills one request at a time, in order, and decodes many at once."""

    replicas: int = 8
    cache_blocks: int = 2000  # of 512 tokens, on each replica
    prefill_tokens_per_second: float = 10_000.0
    decode_seconds_per_token: float = 0.03
    max_running: int | None = None  # no prefill starts while this many requests decode

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                problem = f"expected {low:,} to {high:,}, found {value}"
                raise InputError(problem, field=name.replace("_", " "))


class RoutedRequest(Struct):
    """A request, with the replica that it was sent to."""

    number: int  # its place in the trace
    request: TracedRequest
    replica: int
    hit_blocks: int
    uncached_tokens: int
    wait: float = 0.0  # seconds to its first token


class Replica:
    """One simulated server: a queue for prefill, and an LRU cache of blocks."""

    def __init__(self, model: ReplicaModel) -> None:
        self.model = model
        self._cache: OrderedDict[int, None] = OrderedDict()  # oldest first
        self._queue: deque[RoutedRequest] = deque()
        self._queued_tokens = 0
        self._prefill_ends: float | None = None
        self._running_blocks = 0
        self.running = 0  # requests that decode

    @property
    def waiting(self) -> int:
        """Requests that have not had their first token."""
        return len(self._queue) + (self._prefill_ends is not None)

    @property
    def kv_cache_usage(self) -> float:
        return min(self._running_blocks / self.model.cache_blocks, 1.0)

    def hit_blocks(self, request: TracedRequest) -> int:
        """How many of the request's leading blocks are cached."""
        ids = request.block_ids
        return next((at for at, block in enumerate(ids) if block not in self._cache), len(ids))

    def backlog_seconds(self, now: float) -> float:
        current = 0.0 if self._prefill_ends is None else self._prefill_ends - now
        return current + self._queued_tokens / self.model.prefill_tokens_per_second

    def prefill_seconds(self, request: TracedRequest) -> float:
        uncached = request.tokens_after(self.hit_blocks(request))
        return uncached / self.model.prefill_tokens_per_second

    def accept(self, routed: RoutedRequest) -> None:
        """Queue a request. Its blocks count as cached at once, the last as the oldest."""
        self._queue.append(routed)
        self._queued_tokens += routed.uncached_tokens
        for block in reversed(routed.request.block_ids):
            self._cache[block] = None
            self._cache.move_to_end(block)
        while len(self._cache) > self.model.cache_blocks:
            self._cache.popitem(last=False)

    def start_prefill(self, now: float) -> tuple[RoutedRequest, float] | None:
        """The request whose prefill starts now, if one can, and when its first token comes."""
        is_busy = self._prefill_ends is not None or self.running == self.model.max_running
        if is_busy or not self._queue:
            return None
        routed = self._queue.popleft()
        self._queued_tokens -= routed.uncached_tokens
        self._prefill_ends = now + routed.uncached_tokens / self.model.prefill_tokens_per_second
        return routed, self._prefill_ends

    def start_decoding(self, request: TracedRequest, now: float) -> float:
        """End the prefill. Returns the time at which the request will finish."""
        self._prefill_ends = None
        self.running += 1
        self._running_blocks += request.blocks
        return now + request.output_tokens * self.model.decode_seconds_per_token

    def finish(self, request: TracedRequest) -> None:
        self.running -= 1
        self._running_blocks -= request.blocks
