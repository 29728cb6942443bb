"""Routing policies for a replay: the real picker, and simple ones to compare it with."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import blake2b
from random import Random
from typing import Any

from apportion._model.errors import InputError
from apportion._route.picker import Pick, Picker
from apportion._route.values import BYTES_PER_TOKEN, Endpoint, NoEndpoint, Request
from apportion._simulation.requests.replica import Replica
from apportion._simulation.requests.traces import BLOCK_TOKENS, TracedRequest

Config = Mapping[str, Any]  # an EndpointPickerConfig
PolicySpec = str | Config  # text names a built-in policy

_BLOCK_BYTES = BLOCK_TOKENS * BYTES_PER_TOKEN
_DIGEST_BYTES = 16


class RoutingPolicy:
    """Chooses a replica for each request. Both are identified by their index."""

    def __init__(self, replicas: Sequence[Replica], seed: int) -> None:
        self.replicas = replicas
        self.seed = seed
        self._random = Random(seed)

    def choose(self, number: int, request: TracedRequest) -> int:
        raise NotImplementedError

    def first_token(self, number: int) -> None:
        pass

    def finish(self, number: int) -> None:
        pass

    def least(self, cost: Callable[[Replica], float]) -> int:
        """The replica with the lowest cost. Ties are broken at random."""
        costs = [cost(replica) for replica in self.replicas]
        lowest = min(costs)
        return self._random.choice([at for at, each in enumerate(costs) if each == lowest])


class RoundRobin(RoutingPolicy):
    def choose(self, number: int, request: TracedRequest) -> int:
        return number % len(self.replicas)


class LeastRequests(RoutingPolicy):
    def choose(self, number: int, request: TracedRequest) -> int:
        return self.least(lambda replica: replica.waiting + replica.running)


class SecondBlockHash(RoutingPolicy):
    """Hashes a prompt's second block, since the first is often a system prompt that all share."""

    def choose(self, number: int, request: TracedRequest) -> int:
        key = request.block_ids[1] if len(request.block_ids) > 1 else f"request {number}"
        return int.from_bytes(_digest(f"{self.seed} {key}")) % len(self.replicas)


class LeastBacklog(RoutingPolicy):
    """A reference that no real router can be: it sees each cache and each prefill's progress."""

    def choose(self, number: int, request: TracedRequest) -> int:
        def cost(replica: Replica) -> float:
            return replica.backlog_seconds(request.arrival) + 4 * replica.prefill_seconds(request)

        return self.least(cost)


class PickerPolicy(RoutingPolicy):
    """The real picker. If `scraped`, it gets exact metrics before each pick; if not, none."""

    def __init__(
        self, replicas: Sequence[Replica], seed: int, config: Config | None, scraped: bool = True
    ) -> None:
        super().__init__(replicas, seed)
        self._scraped = scraped
        self._cache_tokens = replicas[0].model.cache_blocks * BLOCK_TOKENS
        self._picks: dict[int, Pick] = {}
        self._picker = Picker.from_config(config, seed)
        names = map(str, range(len(replicas)))
        self._picker.update(Endpoint(name, cache_tokens=self._cache_tokens) for name in names)

    def choose(self, number: int, request: TracedRequest) -> int:
        if self._scraped:
            self._picker.update(map(self._scrape, range(len(self.replicas))))
        try:
            pick = self._picker.pick(Request("model", prompt_text(number, request)))
        except NoEndpoint:
            raise InputError("its filters keep no replica: simulated ones have no labels") from None
        self._picks[number] = pick
        return int(pick.endpoint)

    def first_token(self, number: int) -> None:
        self._picker.first_token(self._picks[number])

    def finish(self, number: int) -> None:
        self._picker.finish(self._picks.pop(number))

    def _scrape(self, at: int) -> Endpoint:
        replica = self.replicas[at]
        return Endpoint(
            str(at),
            waiting=replica.waiting,
            running=replica.running,
            kv_cache_usage=replica.kv_cache_usage,
            cache_tokens=self._cache_tokens,
        )


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()


def prompt_text(number: int, request: TracedRequest) -> bytes:
    """A prompt of the request's length, in which equal block ids give equal text."""
    digests = [_digest(str(block)) for block in request.block_ids]
    digests += [_digest(f"request {number}")] * (request.blocks - len(digests))
    text = b"".join(digest * (_BLOCK_BYTES // _DIGEST_BYTES) for digest in digests)
    return text[: request.prompt_tokens * BYTES_PER_TOKEN]


def _llm_d_config(prefix: dict[str, int], *plugins: str) -> dict[str, Any]:
    """A config of these plugins, which matches prefixes in the replicas' blocks."""
    parameters = {"blockSizeTokens": BLOCK_TOKENS, **prefix}
    producer = {"type": "approx-prefix-cache-producer", "parameters": parameters}
    listed = [producer, *({"type": name} for name in plugins)]
    return {"apiVersion": "llm-d.ai/v1alpha1", "kind": "EndpointPickerConfig", "plugins": listed}


# llm-d's optimized baseline, with its default match length.
_BASELINE = _llm_d_config(
    {"maxPrefixTokensToMatch": 131_072}, "prefix-cache-affinity-filter", "token-load-scorer"
)
# The scorers that llm-d used to recommend, matching whole prompts.
_WEIGHTS = {"queue-scorer": 2, "kv-cache-utilization-scorer": 2, "prefix-cache-scorer": 3}
_PROFILE = {"plugins": [{"pluginRef": name, "weight": each} for name, each in _WEIGHTS.items()]}
_WEIGHTED = _llm_d_config({"maxPrefixBlocksToMatch": 0}, *_WEIGHTS)

BUILT_IN_POLICIES: Mapping[str, Callable[[Sequence[Replica], int], RoutingPolicy]] = {
    "default": partial(PickerPolicy, config=None),
    "default-no-metrics": partial(PickerPolicy, config=None, scraped=False),
    "llm-d-baseline": partial(PickerPolicy, config=_BASELINE),
    "llm-d-weights": partial(PickerPolicy, config=_WEIGHTED | {"schedulingProfiles": [_PROFILE]}),
    "round-robin": RoundRobin,
    "least-requests": LeastRequests,
    "second-block-hash": SecondBlockHash,
    "least-backlog": LeastBacklog,
}


def make_policy(spec: PolicySpec, replicas: Sequence[Replica], seed: int) -> RoutingPolicy:
    if isinstance(spec, str):
        return BUILT_IN_POLICIES[spec](replicas, seed)
    return PickerPolicy(replicas, seed, spec)
