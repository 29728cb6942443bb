"""Which blocks each endpoint caches, as its engine reports in KV events.

An engine's block hashes are opaque, so a block is known here by a key of our own: a hash of its
tokens, chained from its parent's key. A request's keys follow from its token ids alone.

An engine announces a block once, and a busy prefix may stay cached for days. If that event was
missed, the blocks stored after it have an unknown parent. Their tokens are then looked for in the
prompts lately sent to the endpoint, which shows the prefix that it must hold.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from msgspec import Struct

from apportion._route.values import BYTES_PER_TOKEN, Request

EngineHash = int | bytes
Extras = frozenset[str]  # what else an engine hashes into a block: a cache salt, media hashes
Tier = tuple[str, int | None]  # a medium such as gpu, and a KV cache group

_NO_EXTRAS: Extras = frozenset()
_INFERRED: Tier = ("gpu", -1)
_SPECULATIVE: Tier = ("gpu", -2)
_RECENT_PROMPTS = 16


class StoredBlocks(Struct, frozen=True):
    """Consecutive blocks that an engine has cached. Without tokens, it copied them to a tier."""

    hashes: Sequence[EngineHash]
    parent: EngineHash | None = None
    tokens: bytes = b""  # as in a Request
    tier: Tier = ("gpu", None)
    adapter: str = ""
    extras: Sequence[Extras] = ()  # for each block


class HeldPrefix(Struct, frozen=True):
    """How much of a prompt an endpoint holds, in tokens."""

    tokens: int  # on any tier
    weighted: float  # by the best tier of each block
    offloaded: int  # on the CPU tier, from which a peer can pull


def _chain(key: int, tokens: bytes, size: int, extras: Mapping[int, Extras]) -> list[int]:
    """The keys of the whole blocks of `size` bytes that follow the block with this key."""
    keys = []
    for number, start in enumerate(range(0, len(tokens) - size + 1, size)):
        key = hash((key, tokens[start : start + size], extras.get(number, _NO_EXTRAS)))
        keys.append(key)
    return keys


class _Cache:
    """One endpoint's blocks. An engine may store a block twice, and then removes it twice."""

    def __init__(self, tier_weights: Mapping[str, float]) -> None:
        self.tier_weights = tier_weights
        self.block_bytes = 0
        self.weights: dict[int, float] = {}  # of each key's best tier
        self.keys: dict[EngineHash, int] = {}
        self.inferred: dict[EngineHash, list[int]] = {}  # a prefix, by its last block
        self.recent: deque[Request] = deque(maxlen=_RECENT_PROMPTS)
        self.speculated: deque[tuple[float, list[int]]] = deque()  # each with its expiry
        self._copies = defaultdict[Tier, Counter[int]](Counter)

    def add(self, tier: Tier, keys: Sequence[int]) -> None:
        self._copies[tier].update(keys)
        weight, weights = self.tier_weights.get(tier[0], 1.0), self.weights
        for key in keys:
            if weights.get(key, -1.0) < weight:
                weights[key] = weight

    def on_medium(self, medium: str, keys: list[int]) -> int:
        """How many of the first keys it holds there."""
        tiers = [copies for tier, copies in self._copies.items() if tier[0] == medium]
        return max((len(list(takewhile(each.__contains__, keys))) for each in tiers), default=0)

    def remove(self, tier: Tier, keys: Iterable[int]) -> None:
        copies = self._copies[tier]
        for key in keys:
            if copies[key] > 1:
                copies[key] -= 1
            elif copies.pop(key, 0):
                left = [each[0] for each, held in self._copies.items() if key in held]
                if left:
                    self.weights[key] = max(self.tier_weights.get(each, 1.0) for each in left)
                else:
                    del self.weights[key]


class KvIndex:
    """Endpoints are known by name. A block on a slower tier counts for that tier's weight."""

    def __init__(self, tier_weights: Mapping[str, float]) -> None:
        self.tier_weights = dict(tier_weights)
        self._caches = defaultdict[str, _Cache](lambda: _Cache(self.tier_weights))
        self._adapters: set[str] = set()  # any other model name is taken for the base model's

    def blocks(self, endpoint: str) -> int:
        return len(self._caches[endpoint].weights) if endpoint in self._caches else 0

    def store(self, endpoint: str, stored: StoredBlocks) -> None:
        cache = self._caches[endpoint]
        if not stored.tokens:
            cache.add(stored.tier, [cache.keys[h] for h in stored.hashes if h in cache.keys])
            return
        size, rest = divmod(len(stored.tokens), len(stored.hashes) or 1)
        if rest or size % BYTES_PER_TOKEN or not stored.hashes:
            return  # the hashes cover only some of the tokens
        cache.block_bytes = size
        if stored.adapter:
            self._adapters.add(stored.adapter)
        if stored.parent is None:
            parent: int | None = hash(stored.adapter)
        else:
            parent = cache.keys.get(stored.parent) or self._infer(cache, stored.parent, stored)
        if parent is not None:
            keys = _chain(parent, stored.tokens, size, dict(enumerate(stored.extras)))
            cache.keys.update(zip(stored.hashes, keys, strict=True))
            cache.add(stored.tier, keys)

    def remove(self, endpoint: str, hashes: Iterable[EngineHash], tier: Tier) -> None:
        cache = self._caches[endpoint]
        for each in hashes:
            if (key := cache.keys.get(each)) is not None:
                # The hashes of an inferred prefix are unknown, so it goes with its last block.
                if tier[0] == _INFERRED[0]:
                    cache.remove(_INFERRED, cache.inferred.pop(each, ()))
                cache.remove(tier, (key,))
                if key not in cache.weights:
                    del cache.keys[each]

    def clear(self, endpoint: str) -> None:
        """The endpoint's blocks are gone, or no longer known."""
        if (former := self._caches.pop(endpoint, None)) and former.recent:
            self._caches[endpoint].recent = former.recent

    def drop(self, endpoint: str) -> None:
        """Forget its prompts too."""
        self._caches.pop(endpoint, None)

    def sent(self, endpoint: str, request: Request) -> None:
        kept = Request(request.model, tokens=request.tokens, token_extras=request.token_extras)
        self._caches[endpoint].recent.append(kept)

    def speculate(self, endpoint: str, request: Request, block_tokens: int, until: float) -> None:
        """Credit a prompt until its events have had time to come."""
        cache = self._caches[endpoint]
        cache.block_bytes = cache.block_bytes or block_tokens * BYTES_PER_TOKEN
        keys = self._keys(request, cache.block_bytes)
        cache.add(_SPECULATIVE, keys)
        cache.speculated.append((until, keys))

    def match(self, request: Request, now: float) -> dict[str, HeldPrefix]:
        """For each endpoint that holds any of the prompt."""
        by_size: dict[int, list[int]] = {}
        found = {}
        for endpoint, cache in self._caches.items():
            while cache.speculated and cache.speculated[0][0] <= now:
                cache.remove(_SPECULATIVE, cache.speculated.popleft()[1])
            if not cache.weights:
                continue
            size = cache.block_bytes
            if size not in by_size:
                by_size[size] = self._keys(request, size)
            if held := list(takewhile(cache.weights.__contains__, by_size[size])):
                tokens = size // BYTES_PER_TOKEN
                weight = sum(map(cache.weights.__getitem__, held))
                offloaded = cache.on_medium("cpu", held)
                found[endpoint] = HeldPrefix(
                    len(held) * tokens, weight * tokens, offloaded * tokens
                )
        return found

    def _keys(self, request: Request, size: int) -> list[int]:
        tokens = size // BYTES_PER_TOKEN
        extras: dict[int, Extras] = {}
        for start, end, extra in request.token_extras:
            for number in range(start // tokens, -(-min(end, len(request.tokens)) // tokens)):
                extras[number] = extras.get(number, _NO_EXTRAS) | {extra}
        adapter = request.model if request.model in self._adapters else ""
        return _chain(hash(adapter), request.tokens, size, extras)

    def _infer(self, cache: _Cache, parent: EngineHash, stored: StoredBlocks) -> int | None:
        """The key of an unknown parent, if the recent prompts agree on what comes before."""
        size, prefixes = cache.block_bytes, {}
        for request in cache.recent:
            if (request.model if request.model in self._adapters else "") != stored.adapter:
                continue
            at = request.tokens.find(stored.tokens, size)
            while at > 0:
                if at % size == 0:
                    prefix = self._keys(request, size)[: at // size]
                    prefixes[prefix[-1]] = prefix
                    if len(prefixes) > 1:
                        return None
                at = request.tokens.find(stored.tokens, at - at % size + size)
        if not prefixes:
            return None
        cache.keys[parent], cache.inferred[parent] = prefixes.popitem()
        cache.add(_INFERRED, cache.inferred[parent])
        return cache.keys[parent]
