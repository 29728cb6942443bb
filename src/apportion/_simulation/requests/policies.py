"""Routing policies for a replay: the real picker, and simple ones to compare it with."""

from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from random import Random
from typing import Any

from msgspec import Struct

from apportion._model.errors import InputError
from apportion._route.picker import Pick, Picker
from apportion._route.values import BYTES_PER_TOKEN, Endpoint, NoEndpoint, Request
from apportion._simulation.requests.replica import Replica, ReplicaModel
from apportion._simulation.requests.traces import BLOCK_TOKENS, TracedRequest

# The name of a built-in policy, or an EndpointPickerConfig.
PolicySpec = str | Mapping[str, Any]

_BLOCK_BYTES = BLOCK_TOKENS * BYTES_PER_TOKEN
_DIGEST_BYTES = 16


class PolicyContext(Struct, frozen=True):
    """The replicas that a policy chooses between, and the seed of its tie-breaks."""

    model: ReplicaModel
    replicas: Sequence[Replica]
    seed: int


class RoutingPolicy:
    """Chooses a replica for each request. Both are identified by their index."""

    def __init__(self, context: PolicyContext) -> None:
        self.replicas = context.replicas
        self.seed = context.seed
        self._random = Random(context.seed)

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
            own = replica.prefill_seconds(request, replica.hit_blocks(request))
            return replica.backlog_seconds(request.arrival) + 4 * own

        return self.least(cost)


class PickerPolicy(RoutingPolicy):
    """The real picker. If `scraped`, it gets exact metrics before each pick; if not, none."""

    def __init__(
        self, context: PolicyContext, config: Mapping[str, Any] | None, scraped: bool
    ) -> None:
        super().__init__(context)
        self._scraped = scraped
        self._cache_tokens = context.model.cache_blocks * BLOCK_TOKENS
        self._picks: dict[int, Pick] = {}
        self._picker = Picker.from_config(config, context.seed)
        names = map(str, range(len(self.replicas)))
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


def _llm_d_baseline() -> dict[str, Any]:
    """llm-d's optimized baseline, with its default match length and the replicas' block size."""
    prefix = {"blockSizeTokens": BLOCK_TOKENS, "maxPrefixTokensToMatch": 131_072}
    return {
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [
            {"type": "approx-prefix-cache-producer", "parameters": prefix},
            {"type": "prefix-cache-affinity-filter"},
            {"type": "token-load-scorer"},
        ],
    }


def _llm_d_weights() -> dict[str, Any]:
    """The scorers that llm-d used to recommend, matching whole prompts in the replicas' blocks."""
    prefix = {"blockSizeTokens": BLOCK_TOKENS, "maxPrefixBlocksToMatch": 0}
    weights = {"queue-scorer": 2, "kv-cache-utilization-scorer": 2, "prefix-cache-scorer": 3}
    producer = {"type": "approx-prefix-cache-producer", "parameters": prefix}
    return {
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [producer, *({"type": name} for name in weights)],
        "schedulingProfiles": [
            {"plugins": [{"pluginRef": name, "weight": each} for name, each in weights.items()]}
        ],
    }


_BUILT_IN: Mapping[str, Callable[[PolicyContext], RoutingPolicy]] = {
    "default": lambda context: PickerPolicy(context, None, scraped=True),
    "default-no-metrics": lambda context: PickerPolicy(context, None, scraped=False),
    "llm-d-baseline": lambda context: PickerPolicy(context, _llm_d_baseline(), scraped=True),
    "llm-d-weights": lambda context: PickerPolicy(context, _llm_d_weights(), scraped=True),
    "round-robin": RoundRobin,
    "least-requests": LeastRequests,
    "second-block-hash": SecondBlockHash,
    "least-backlog": LeastBacklog,
}
BUILT_IN_POLICIES = tuple(_BUILT_IN)


def make_policy(spec: PolicySpec, context: PolicyContext) -> RoutingPolicy:
    if not isinstance(spec, str):
        return PickerPolicy(context, spec, scraped=True)
    if spec not in _BUILT_IN:
        raise InputError(f"expected a config or one of {', '.join(_BUILT_IN)}")
    return _BUILT_IN[spec](context)
