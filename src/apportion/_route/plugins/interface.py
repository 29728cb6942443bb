"""The kinds of plugin, and what they are given. Their fields are their config's `parameters`."""

import re
from collections.abc import Iterable, Mapping
from random import Random
from typing import Annotated, Protocol, Self, TypeVar, cast

import numpy as np
from msgspec import Meta, Struct, field

from apportion._files.schema import FieldError
from apportion._model.durations import GO_SYNTAX, parse_duration
from apportion._route.pool import Column, EndpointPool, EndpointSet, EndpointState
from apportion._route.values import BYTES_PER_TOKEN, Request, prompt_bytes

# llm-d's integers are 64 bits wide; a float holds any of these.
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Port = Annotated[int, Meta(ge=0, le=65_535)]
Share = Annotated[float, Meta(ge=0, le=1)]
NonNegative = Annotated[float, Meta(ge=0, le=10**18)]
P = TypeVar("P", bound="Plugin")


def check_header(name: str, field: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_.-]*", name):
        raise FieldError(field, "is not a header's name")


def seconds(text: str, field: str) -> float:
    """A parameter's duration, such as `200ms`."""
    try:
        return parse_duration(text, GO_SYNTAX)
    except ValueError as error:
        raise FieldError(field, str(error)) from None


class PrefixMatch(Protocol):
    """How much of one prompt each endpoint holds, from its start. Amounts are in bytes."""

    @property
    def blocks(self) -> int:
        """How many blocks of the prompt were looked up."""

    @property
    def block_bytes(self) -> int: ...

    def cached_at(self, slot: int) -> int:
        """What the endpoint holds. A slower tier of its cache may count for less."""

    def cached_on_any_tier(self, slot: int) -> int: ...

    def offloaded(self, slot: int) -> int:
        """What a peer could pull from the endpoint."""

    def cached_by_slot(self, slot_count: int) -> Column: ...


class KnownMatch(Struct):
    """A `PrefixMatch` from the tokens that each slot holds."""

    tokens: Mapping[int, float]
    blocks: int
    block_tokens: int
    any_tier_tokens: Mapping[int, float] | None = None  # None if they are the same
    offloaded_tokens: Mapping[int, float] | None = None

    @property
    def block_bytes(self) -> int:
        return self.block_tokens * BYTES_PER_TOKEN

    def cached_at(self, slot: int) -> int:
        return self._bytes(self.tokens, slot)

    def cached_on_any_tier(self, slot: int) -> int:
        return self._bytes(self.any_tier_tokens, slot)

    def offloaded(self, slot: int) -> int:
        return self._bytes(self.offloaded_tokens, slot)

    def cached_by_slot(self, slot_count: int) -> Column:
        held = np.zeros(slot_count)
        held[list(self.tokens)] = [self.cached_at(slot) for slot in self.tokens]
        return held

    def _bytes(self, tokens: Mapping[int, float] | None, slot: int) -> int:
        return int((self.tokens if tokens is None else tokens).get(slot, 0)) * BYTES_PER_TOKEN


class EndpointCandidates:
    """One request, and the endpoints that no filter has dropped. Each column has a row for each."""

    __slots__ = (
        "_plugins",
        "detail",
        "eligible",
        "matches",
        "peer",
        "pool",
        "prompt",
        "prompt_size",
        "request",
        "subset",
    )

    def __init__(
        self,
        request: Request,
        pool: EndpointPool,
        subset: EndpointSet,
        plugins: Mapping[str, "Plugin"],
        producers: Mapping[str, "PrefixProducer"],
    ) -> None:
        self.request = request
        self.pool = pool
        self.eligible = self.subset = subset
        self.prompt = prompt = prompt_bytes(request)
        self.prompt_size = len(prompt)
        self.peer: EndpointState | None = None  # the pick of the stage that ran first
        self.detail: object = None  # what a scorer leaves for `Scorer.costs`
        self.matches: dict[str, PrefixMatch] = {}  # by the name of the producer
        for name, producer in producers.items():
            self.matches[name] = producer.match(request, prompt, pool)
        self._plugins = plugins

    def plugin(self, name: str, kind: type[P]) -> P:
        """The plugin that a parameter names. The config has checked its kind."""
        return cast(P, self._plugins[name])

    def in_flight(self) -> Column:
        return self.subset.gather(self.pool.in_flight)

    def backlog(self) -> Column:
        return self.subset.gather(self.pool.backlog)

    def cached_bytes(self, producer: str) -> Column:
        return self.matches[producer].cached_by_slot(len(self.pool.in_flight))[self.subset.slots]


class Picked(Struct):
    """Where a request goes, and the headers that plugins add."""

    target: EndpointState
    prefill: EndpointState | None
    by_profile: Mapping[str, EndpointState]
    request_headers: dict[str, str] = field(default_factory=dict)
    reply_headers: dict[str, str] = field(default_factory=dict)
    port: int = 0  # to use in place of the target's own


class Plugin(Struct, eq=False, rename="camel"):
    """Used as it is for the plugin types that are accepted but need no behaviour."""

    def check(self) -> None:
        """Raise FieldError if the parameters have the right types but cannot be followed."""

    def references(self) -> Iterable[tuple[str, str, type["Plugin"]]]:
        """The field, name and kind of each plugin that it names, other than producers."""
        return ()

    def note(self) -> str:
        """What to say at the start: the service that it lacks, and what it does without."""
        return ""

    def picked(self, candidates: EndpointCandidates, picked: Picked, rng: Random) -> None:
        """Called once the request has been given to its endpoints."""

    def adopt(self, old: Self) -> None:
        """Take over what the plugin of the same name has learnt under the last config."""


class PrefixProducer(Plugin):
    """Tells which endpoints hold a prompt."""

    def match(self, request: Request, prompt: bytes, pool: EndpointPool) -> PrefixMatch:
        raise NotImplementedError

    def add(self, request: Request, match: PrefixMatch, state: EndpointState) -> None:
        """The request, for which `match` was made, is sent to the endpoint."""

    def refresh(self, state: EndpointState) -> None:
        """The endpoint is new, or has new metrics."""

    def forget(self, state: EndpointState) -> None:
        """The endpoint has restarted or left."""


class PrefixReader(Plugin):
    prefix_match_info_producer_name: str = ""

    def match(self, candidates: EndpointCandidates) -> PrefixMatch:
        return candidates.matches[self.prefix_match_info_producer_name]

    def cached_bytes(self, candidates: EndpointCandidates) -> Column:
        return candidates.cached_bytes(self.prefix_match_info_producer_name)

    def cached_share(self, candidates: EndpointCandidates) -> Column:
        """The share of the prompt's blocks, from its start, that each endpoint has cached."""
        match = self.match(candidates)
        cached = candidates.cached_bytes(self.prefix_match_info_producer_name)
        return np.ceil(cached / match.block_bytes) / (match.blocks or 1)


class Filter(Plugin):
    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        """The endpoints that stay. `rng` is None when the caller only asks for scores."""
        raise NotImplementedError


class Scorer(Plugin):
    def score(self, candidates: EndpointCandidates) -> Column:
        """A number in 0..1 for each endpoint, higher for better. It changes nothing."""
        raise NotImplementedError

    def costs(self, detail: object, subset: EndpointSet, scores: Column) -> Mapping[str, Column]:
        """The terms that the scores were made from, if it left them in `candidates.detail`."""
        return {}


class PickerPlugin(Plugin):
    max_num_of_endpoints: Integer = 1

    def choose(self, totals: Column, rng: Random) -> int:
        """The row of the endpoint that gets the request."""
        raise NotImplementedError
