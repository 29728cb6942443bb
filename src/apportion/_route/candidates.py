"""One request beside the endpoints that are still in the running for it."""

import numpy as np

from apportion._route.pool import Column, Group, Pool
from apportion._route.values import BYTES_PER_TOKEN, Request, prompt_bytes


class Candidates:
    """What filters and scorers see. Each column has one row for each endpoint of `group`."""

    __slots__ = ("_held", "group", "indexed", "match", "pool", "prompt_size", "request")

    def __init__(self, request: Request, pool: Pool, group: Group) -> None:
        prompt = prompt_bytes(request)
        self.request = request
        self.pool = pool
        self.group = group
        self.prompt_size = len(prompt)
        self.indexed = pool.index.indexed_part(prompt)
        self.match = pool.index.match(request.model, self.indexed)
        self._held: Column | None = None

    def in_flight(self) -> Column:
        return self.group.gather(self.pool.in_flight)

    def backlog(self) -> Column:
        return self.group.gather(self.pool.backlog)

    def held_bytes(self) -> Column:
        if self._held is None:
            self._held = self.match.held_by_all(len(self.pool.in_flight))
        return self._held[self.group.slots]

    def held_share(self) -> Column:
        """The leading blocks of the prompt that each endpoint holds, over all its blocks."""
        size = self.pool.index.block_bytes
        blocks = max(-(-len(self.indexed) // size), 1)
        return np.ceil(self.held_bytes() / size) / blocks

    def uncached_tokens(self) -> Column:
        return (self.prompt_size - self.held_bytes()) / BYTES_PER_TOKEN

    def uncached_tokens_at(self, slot: int) -> int:
        return (self.prompt_size - self.match.held_by(slot)) // BYTES_PER_TOKEN
