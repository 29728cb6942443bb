"""The kinds of plugin, and what they are given. Their fields are their config's `parameters`."""

from random import Random
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from apportion._route.pool import Column, EndpointPool, EndpointSet, Scores
from apportion._route.values import Endpoint, Request, prompt_bytes

# llm-d's integers are 64 bits wide; a float holds any of these.
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Share = Annotated[float, Meta(ge=0, le=1)]


class EndpointCandidates:
    """One request, and the endpoints that no filter has dropped. Each column has a row for each."""

    __slots__ = ("_cached", "indexed", "match", "pool", "prompt_size", "request", "subset")

    def __init__(self, request: Request, pool: EndpointPool, subset: EndpointSet) -> None:
        prompt = prompt_bytes(request)
        self.request = request
        self.pool = pool
        self.subset = subset
        self.prompt_size = len(prompt)
        self.indexed = pool.index.indexed_part(prompt)
        self.match = pool.index.match(request.model, self.indexed)
        self._cached: Column | None = None

    def in_flight(self) -> Column:
        return self.subset.gather(self.pool.in_flight)

    def backlog(self) -> Column:
        return self.subset.gather(self.pool.backlog)

    def cached_bytes(self) -> Column:
        if self._cached is None:
            self._cached = self.match.cached_by_slot(len(self.pool.in_flight))
        return self._cached[self.subset.slots]

    def cached_share(self) -> Column:
        """The share of the prompt's blocks, from its start, that each endpoint has cached."""
        size = self.pool.index.block_bytes
        blocks = max(-(-len(self.indexed) // size), 1)
        return np.ceil(self.cached_bytes() / size) / blocks


class Plugin(Struct, eq=False, rename="camel"):
    """Used as it is for the plugin types that are accepted but need no behaviour."""

    def check(self) -> None:
        """Raise FieldError if the parameters have the right types but cannot be followed."""


class Filter(Plugin):
    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        """The endpoints that stay. `rng` is None when the caller only asks for scores."""
        raise NotImplementedError


class Scorer(Plugin):
    def score(self, candidates: EndpointCandidates) -> Scores:
        """A number in 0..1 for each endpoint, higher for better. It changes nothing."""
        raise NotImplementedError

    def picked(self, candidates: EndpointCandidates, to: Endpoint, reply: dict[str, str]) -> None:
        """Called once the request has been given to an endpoint. It may add headers to `reply`."""


class PickerPlugin(Plugin):
    def choose(self, totals: Scores, rng: Random) -> int:
        """The row of the endpoint that gets the request."""
        raise NotImplementedError
