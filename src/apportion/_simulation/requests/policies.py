"""Routing policies for a replay: the real router, and simple ones to compare it with."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from hashlib import blake2b
from random import Random
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._route.config import RouterConfig, default_config, read_config
from apportion._route.flow.controller import FlowController
from apportion._route.handlers import DisaggHandler
from apportion._route.picker import Pick, Picker
from apportion._route.plugins.filters import ROLE_LABEL
from apportion._route.plugins.interface import KnownMatch, PrefixMatch, PrefixProducer
from apportion._route.plugins.precise import PrecisePrefixProducer
from apportion._route.plugins.sources import FileDiscovery, MetricsSource, TokenProducer
from apportion._route.pool import EndpointPool
from apportion._route.values import BYTES_PER_TOKEN, Endpoint, NoEndpoint, Rejected, Request
from apportion._simulation.requests.replica import Replica, ReplicaModel
from apportion._simulation.requests.traces import BLOCK_TOKENS, TracedRequest

Config = Mapping[str, Any]  # an EndpointPickerConfig
PolicySpec = str | Config  # text names a built-in policy

_DIGEST_BYTES = 16
_NO_REPLICA = "its filters keep no replica: the only labels are the roles of --prefill-replicas"


class Route(NamedTuple):
    replica: int
    prefill: int | None = None  # if another replica prefills


class RoutingPolicy:
    """One router. Requests and replicas are identified by their index."""

    def __init__(self, replicas: Sequence[Replica], seed: int, router: int) -> None:
        self.replicas = replicas
        self.seed = seed
        self._random = Random(seed + router * 2**64)

    @property
    def next_due(self) -> float:
        """When `dispatch` has to be called, if nothing happens before."""
        return math.inf

    def arrive(self, number: int, request: TracedRequest, now: float) -> Route | None:
        """None if the request is held or rejected."""
        return Route(self.choose(number, request))

    def choose(self, number: int, request: TracedRequest) -> int:
        raise NotImplementedError

    def dispatch(self, now: float) -> Sequence[tuple[int, Route]]:
        """The held requests that go now."""
        return ()

    def first_token(self, number: int) -> None:
        pass

    def finish(self, number: int, request: TracedRequest) -> None:
        pass

    def notes(self) -> list[str]:
        return []

    def least(self, cost: Callable[[Replica], float]) -> int:
        """The replica with the lowest cost. Ties are broken at random."""
        costs = [cost(replica) for replica in self.replicas]
        lowest = min(costs)
        return self._random.choice([at for at, each in enumerate(costs) if each == lowest])


class RoundRobin(RoutingPolicy):
    _sent = 0

    def choose(self, number: int, request: TracedRequest) -> int:
        self._sent += 1
        return (self._sent - 1) % len(self.replicas)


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
            own = replica.uncached_tokens(request) / replica.model.prefill_tokens_per_second
            return replica.backlog_seconds(request.arrival) + 4 * own

        return self.least(cost)


class _SentRequest(Request, frozen=True, kw_only=True):
    traced: TracedRequest


class _ExactPrefixes(PrefixProducer):
    """Stands for the KV events of a precise producer: it reads the replicas' caches."""

    replicas: Sequence[Replica]

    def match(self, request: Request, prompt: bytes, pool: EndpointPool) -> PrefixMatch:
        traced = cast(_SentRequest, request).traced
        held = {
            pool.states[str(at)].slot: traced.prompt_tokens - replica.uncached_tokens(traced)
            for at, replica in enumerate(self.replicas)
        }
        return KnownMatch(held, traced.blocks, traced.block_tokens)


class PickerPolicy(RoutingPolicy):
    """The real picker, behind the real flow control unless `holds` is False.

    If `scraped`, it gets exact metrics before each pick; if not, none.
    """

    def __init__(
        self,
        replicas: Sequence[Replica],
        seed: int,
        router: int,
        config: Config | None,
        *,
        scraped: bool = True,
        holds: bool = True,
    ) -> None:
        super().__init__(replicas, seed, router)
        model = replicas[0].model
        self._scraped, self._holds = scraped, holds
        self._endpoints = [
            Endpoint(str(at), _labels(model, at), cache_tokens=model.cache_blocks * BLOCK_TOKENS)
            for at in range(len(replicas))
        ]
        self._picks: dict[int, Pick] = {}
        self._picker = Picker(self._read(config), seed + router * 2**64)
        self._picker.update(self._endpoints)
        self._flow = FlowController(self._picker)

    def _read(self, config: Config | None) -> RouterConfig:
        read = default_config() if config is None else read_config(config)
        plugins = {
            name: _ExactPrefixes(self.replicas)
            if isinstance(plugin, PrecisePrefixProducer)
            else plugin
            for name, plugin in read.plugins.items()
        }
        return replace(read, plugins=plugins)

    @property
    def next_due(self) -> float:
        return self._flow.next_due

    def arrive(self, number: int, request: TracedRequest, now: float) -> Route | None:
        self._scrape()
        text = prompt_text(number, request)
        sent = _SentRequest(
            "model",
            text,
            priority=request.priority,
            tenant=request.tenant,
            size=len(text),
            traced=request,
        )
        try:
            pick = (
                self._flow.submit(sent, None, now, number)
                if self._holds
                else self._picker.pick(sent)
            )
        except Rejected:
            return None
        except NoEndpoint:
            self._no_endpoint()
            return None
        return self._route(number, pick) if isinstance(pick, Pick) else None

    def dispatch(self, now: float) -> Sequence[tuple[int, Route]]:
        if not self._flow.queued:
            return ()
        self._scrape()
        left = self._flow.dispatch(now)
        if any(isinstance(each.error, NoEndpoint) for each in left):
            self._no_endpoint()
        return [(each.owner, self._route(each.owner, each.pick)) for each in left if each.pick]

    def first_token(self, number: int) -> None:
        self._picker.first_token(self._picks[number])

    def finish(self, number: int, request: TracedRequest) -> None:
        self._picker.finish(self._picks.pop(number))
        self._flow.served(
            Request(tenant=request.tenant), request.prompt_tokens, request.output_tokens
        )

    def notes(self) -> list[str]:
        config = self._picker.config
        notes = config.notes(served=(TokenProducer, FileDiscovery, MetricsSource))
        if isinstance(config.handler, DisaggHandler) and not self._endpoints[0].labels:
            notes.append("no replica has the role prefill; set --prefill-replicas")
        return notes

    def _no_endpoint(self) -> None:
        """A filter on load may keep none for a time, which rejects the request."""
        if not self._picks:
            raise InputError(_NO_REPLICA) from None

    def _route(self, number: int, pick: Pick) -> Route:
        self._picks[number] = pick
        is_apart = pick.prefill and pick.prefill != pick.endpoint
        return Route(int(pick.endpoint), int(pick.prefill) if is_apart else None)

    def _scrape(self) -> None:
        if not self._scraped:
            return
        for at, (replica, old) in enumerate(zip(self.replicas, self._endpoints, strict=True)):
            waiting, running, usage = replica.waiting, replica.running, replica.kv_cache_usage
            if (waiting, running, usage) != (old.waiting, old.running, old.kv_cache_usage):
                new = replace(old, waiting=waiting, running=running, kv_cache_usage=usage)
                self._endpoints[at] = new
        self._picker.update(self._endpoints)


def _labels(model: ReplicaModel, at: int) -> dict[str, str]:
    role = "prefill" if at < model.prefill_replicas else "decode"
    return {ROLE_LABEL: role} if model.prefill_replicas else {}


@lru_cache(1 << 16)
def _digest(key: object) -> bytes:
    return blake2b(str(key).encode(), digest_size=_DIGEST_BYTES).digest()


def prompt_text(number: int, request: TracedRequest) -> bytes:
    """A prompt of the request's length, in which equal block ids give equal text."""
    size, block = request.prompt_tokens * BYTES_PER_TOKEN, request.block_tokens * BYTES_PER_TOKEN
    repeats = -(-block // _DIGEST_BYTES)
    text = b"".join([(_digest(each) * repeats)[:block] for each in request.block_ids])
    rest = _digest(f"request {number}") * ((size - len(text)) // _DIGEST_BYTES + 1)
    return (text + rest)[:size]


def _llm_d_config(
    *plugins: str | dict[str, Any], **profiles: Mapping[str, float]
) -> dict[str, Any]:
    """A config of these plugins and of those in the profiles, which give each one's weight."""
    names = dict.fromkeys(name for weights in profiles.values() for name in weights)
    return {
        "apiVersion": "llm-d.ai/v1",
        "kind": "EndpointPickerConfig",
        "plugins": [
            {"type": each} if isinstance(each, str) else each for each in (*plugins, *names)
        ],
        "schedulingProfiles": [
            {"name": name, "plugins": [{"pluginRef": n, "weight": w} for n, w in weights.items()]}
            for name, weights in profiles.items()
        ],
    }


_AFFINITY_THEN_LOAD = {"prefix-cache-affinity-filter": 1, "token-load-scorer": 1}
_BASELINE = _llm_d_config(default=_AFFINITY_THEN_LOAD)
_DISAGGREGATED = _llm_d_config(
    "always-disagg-pd-decider",
    {
        "type": "disagg-profile-handler",
        "parameters": {"deciders": {"prefill": "always-disagg-pd-decider"}},
    },
    prefill={"prefill-filter": 1, **_AFFINITY_THEN_LOAD},
    decode={"decode-filter": 1, "active-request-scorer": 1},
)
# The scorers that llm-d used to recommend, matching whole prompts.
_WEIGHTED = _llm_d_config(
    {"type": "approx-prefix-cache-producer", "parameters": {"maxPrefixBlocksToMatch": 0}},
    default={"queue-scorer": 2, "kv-cache-utilization-scorer": 2, "prefix-cache-scorer": 3},
)

BUILT_IN_POLICIES: Mapping[str, Callable[[Sequence[Replica], int, int], RoutingPolicy]] = {
    "default": partial(PickerPolicy, config=None),
    "default-no-queue": partial(PickerPolicy, config=None, holds=False),
    "default-no-metrics": partial(PickerPolicy, config=None, scraped=False),
    "llm-d-baseline": partial(PickerPolicy, config=_BASELINE),
    "llm-d-pd": partial(PickerPolicy, config=_DISAGGREGATED),
    "llm-d-weights": partial(PickerPolicy, config=_WEIGHTED),
    "round-robin": RoundRobin,
    "least-requests": LeastRequests,
    "second-block-hash": SecondBlockHash,
    "least-backlog": LeastBacklog,
}


def make_policy(
    spec: PolicySpec, replicas: Sequence[Replica], seed: int, router: int
) -> RoutingPolicy:
    if isinstance(spec, str):
        return BUILT_IN_POLICIES[spec](replicas, seed, router)
    return PickerPolicy(replicas, seed, router, spec)
