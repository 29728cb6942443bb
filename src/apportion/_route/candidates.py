"""One request, and the endpoints that no filter has dropped for it."""

import numpy as np

from apportion._route.pool import Column, EndpointPool, EndpointSet
from apportion._route.values import BYTES_PER_TOKEN, Request, prompt_bytes


class EndpointCandidates:
    """What filters and scorers see. Each column has one row for each endpoint of `subset`."""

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

    def uncached_tokens(self) -> Column:
        return (self.prompt_size - self.cached_bytes()) / BYTES_PER_TOKEN

    def uncached_tokens_at(self, slot: int) -> int:
        return (self.prompt_size - self.match.cached_at(slot)) // BYTES_PER_TOKEN
