"""Settings of the prefix index, under the names of llm-d's `approx-prefix-cache-producer`."""

from typing import Annotated

from msgspec import Meta, Struct

_DEFAULT_CAPACITY = 31_250

# llm-d's integers are 64 bits wide; a float holds any of these.
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Share = Annotated[float, Meta(ge=0, le=1)]


class PrefixSettings(Struct, frozen=True, rename="camel"):
    block_size_tokens: Annotated[int, Meta(ge=1, le=2**31)] = 16
    max_prefix_blocks_to_match: Natural = 256
    max_prefix_tokens_to_match: Natural = 0
    lru_capacity_per_server: Natural = _DEFAULT_CAPACITY
    auto_tune: bool = True

    @property
    def max_blocks(self) -> int | None:
        """How many of a prompt's blocks are used; None for all."""
        if self.max_prefix_tokens_to_match:
            return self.max_prefix_tokens_to_match // self.block_size_tokens
        return self.max_prefix_blocks_to_match or None

    def capacity(self, cache_tokens: float) -> int:
        """How many blocks to remember for an endpoint. Its cache size is NaN if unknown."""
        if self.auto_tune and cache_tokens > 0:
            return int(cache_tokens // self.block_size_tokens)
        return self.lru_capacity_per_server or _DEFAULT_CAPACITY
