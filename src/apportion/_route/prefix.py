"""Which endpoints are thought to cache which prompt prefixes.

The index behaves as one LRU of blocks per endpoint, where a block is identified by the model and
every byte up to its end, and a prompt's last blocks are evicted before its first. It is stored as
one radix tree, so a lookup compares long runs of bytes and hashes no blocks: its cost follows the
number of forks on the prompt's path, not the prompt's length.

An endpoint's LRU lists only its *tips*, the nodes where its prompts end. A block is as recent as
the newest tip at or below it, so eviction takes the oldest tip and climbs until it meets a node
that a newer tip still needs.
"""

from collections import OrderedDict, defaultdict
from typing import cast

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray


class _Node(Struct, eq=False):
    """A run of blocks that the same endpoints hold. Only a leaf may end in a short block."""

    parent: "_Node"
    key: str | bytes  # its first block; just below the root, a model's name
    text: bytes
    # For each endpoint: the children that it holds, plus one if it has a tip here.
    holders: dict[int, int] = field(default_factory=dict)
    children: "dict[str | bytes, _Node]" = field(default_factory=dict)
    slots: NDArray[np.intp] | None = None  # the keys of `holders`, made on demand


class Match(list[tuple[_Node, int]]):
    """The nodes where some endpoint's match with a text ends, each with the bytes matched."""

    __slots__ = ("block_bytes", "fork", "text")
    block_bytes: int
    text: bytes
    fork: _Node | None  # the node at whose end the text leaves the tree, if there is one

    @property
    def blocks(self) -> int:
        return -(-len(self.text) // self.block_bytes)

    def cached_at(self, slot: int) -> int:
        held = 0
        for node, length in self:
            if slot not in node.holders:
                break
            held = length
        return held

    cached_on_any_tier = offloaded = cached_at

    def cached_by_slot(self, slot_count: int) -> NDArray[np.float64]:
        held = np.zeros(slot_count)
        for node, length in self:
            if node.slots is None:
                node.slots = np.fromiter(node.holders, np.intp, len(node.holders))
            held[node.slots] = length
        return held


class _Cache(Struct):
    """One endpoint's LRU. Sizes are in blocks."""

    capacity: int = 0
    blocks: int = 0
    tips: OrderedDict[_Node, None] = field(default_factory=OrderedDict)  # oldest first


class PrefixIndex:
    """Endpoints are known by slot, a small number that indexes the arrays given back."""

    def __init__(self, block_bytes: int, max_blocks: int | None, least_bytes: int = 0) -> None:
        self.block_bytes = block_bytes
        self.shape = (block_bytes, max_blocks, least_bytes)
        self._least_bytes = least_bytes  # a shorter prompt has no blocks
        self._max_bytes = None if max_blocks is None else max_blocks * block_bytes
        self._root = _Node(cast(_Node, None), "", b"")
        self._caches = defaultdict[int, _Cache](_Cache)

    def resize(self, slot: int, capacity: int) -> None:
        """Start an endpoint's cache, or change how many blocks it holds."""
        cache = self._caches[slot]
        cache.capacity = capacity
        self._evict(slot, cache, capacity)

    def clear(self, slot: int) -> None:
        self._evict(slot, self._caches[slot], 0)

    def match(self, model: str, prompt: bytes) -> Match:
        """How much of the prompt each endpoint holds. Valid until the index changes."""
        match = Match()
        match.text = text = prompt[: self._max_bytes] if len(prompt) >= self._least_bytes else b""
        match.block_bytes = size = self.block_bytes
        match.fork, offset = None, 0
        node = self._root.children.get(model)
        node = node and node.children.get(text[:size])
        while node is not None:
            run = node.text
            if len(run) % size or not text.startswith(run, offset):
                match.append((node, offset + self._shared_bytes(run, text, offset)))
                break
            offset += len(run)
            child = node.children.get(text[offset : offset + size])
            if child is None:
                match.fork = node
            # A child's holders are among its parent's, so equal counts mean the same endpoints.
            if child is None or len(child.holders) < len(node.holders):
                match.append((node, offset))
            node = child
        return match

    def add_matched(self, model: str, match: Match, slot: int) -> None:
        """`add`, if only this match has changed the index since it was made."""
        # Most prompts only add one leaf. After that the fork is out of date.
        fork, size, match.fork = match.fork, self.block_bytes, None
        if fork is None or slot not in fork.holders or not (rest := match.text[match[-1][1] :]):
            self.add(model, match.text, slot)
            return
        cache, key = self._caches[slot], rest[:size]
        fork.children[key] = leaf = _Node(fork, key, rest, {slot: 1})
        fork.holders[slot] += 1
        cache.tips[leaf] = None
        cache.blocks -= -len(rest) // size
        if cache.blocks > cache.capacity:
            self._evict(slot, cache, cache.capacity)

    def add(self, model: str, text: bytes, slot: int) -> None:
        """The endpoint now holds all of the text's blocks, as its most recent."""
        if not text:
            return
        cache = self._caches[slot]
        tip = self._node_ending(model, text)
        if tip in cache.tips:
            cache.tips.move_to_end(tip)
            return
        cache.tips[tip] = None
        node = tip
        while node is not self._root:
            if slot in node.holders:
                node.holders[slot] += 1
                break
            node.holders[slot] = 1
            node.slots = None
            cache.blocks += self._blocks(node)
            node = node.parent
        self._evict(slot, cache, cache.capacity)

    def _blocks(self, node: _Node) -> int:
        return -(-len(node.text) // self.block_bytes)

    def _shared_bytes(self, run: bytes, text: bytes, offset: int) -> int:
        """The length of the leading blocks of `run` that the text has at `offset`."""
        size = self.block_bytes
        if text.startswith(run, offset) and (
            len(run) % size == 0 or offset + len(run) == len(text)
        ):
            return len(run)
        low, high = 0, len(run) // size
        while low < high:
            middle = (low + high + 1) // 2
            if text.startswith(run[low * size : middle * size], offset + low * size):
                low = middle
            else:
                high = middle - 1
        return low * size

    def _node_ending(self, model: str, text: bytes) -> _Node:
        """The node that ends where the text does, made if need be."""
        node = self._root.children.get(model)
        if node is None:
            node = self._root.children[model] = _Node(self._root, model, b"")
        offset = 0
        while offset < len(text):
            key = text[offset : offset + self.block_bytes]
            child = node.children.get(key)
            if child is None:
                child = node.children[key] = _Node(node, key, text[offset:])
                return child
            shared = self._shared_bytes(child.text, text, offset)
            node = child if shared == len(child.text) else self._split(child, shared)
            offset += shared
        return node

    def _split(self, node: _Node, length: int) -> _Node:
        """Move a node's first bytes to a new parent. The node keeps its end, so tips stay valid."""
        head = _Node(node.parent, node.key, node.text[:length])
        head.holders = dict.fromkeys(node.holders, 1)
        head.parent.children[head.key] = head
        node.parent = head
        node.text = node.text[length:]
        node.key = node.text[: self.block_bytes]
        head.children[node.key] = node
        return head

    def _prune(self, node: _Node) -> None:
        """Drop a node that nobody holds, or undo a split that no longer marks anything."""
        if not node.holders:
            del node.parent.children[node.key]
        elif len(node.children) == 1 and node.text:
            (child,) = node.children.values()
            same_holders = len(child.holders) == len(node.holders)
            if same_holders and sum(node.holders.values()) == len(node.holders):  # no tips
                child.parent, child.key, child.text = node.parent, node.key, node.text + child.text
                child.parent.children[child.key] = child

    def _evict(self, slot: int, cache: _Cache, capacity: int) -> None:
        size = self.block_bytes
        while (excess := cache.blocks - capacity) > 0:
            leaf = next(iter(cache.tips))
            fork = leaf.parent
            if leaf.children or len(leaf.holders) > 1 or fork.holders.get(slot, 0) <= 2:
                self._drop_oldest_tip(slot, cache, capacity)
            # The usual case: a leaf of the endpoint's own, whose parent stays as it is.
            elif (blocks := -(-len(leaf.text) // size)) > excess:
                leaf.text = leaf.text[: (blocks - excess) * size]
                cache.blocks = capacity
                return
            else:
                del cache.tips[leaf], fork.children[leaf.key]
                fork.holders[slot] -= 1
                cache.blocks -= blocks

    def _drop_oldest_tip(self, slot: int, cache: _Cache, capacity: int) -> None:
        node, _ = cache.tips.popitem(last=False)
        while node is not self._root:
            if node.holders[slot] > 1:
                node.holders[slot] -= 1
                self._prune(node)
                return
            if cache.blocks <= capacity and node.text:
                # What is left of the oldest prompt is still the oldest.
                cache.tips[node] = None
                cache.tips.move_to_end(node, last=False)
                return
            blocks = self._blocks(node)
            keep = blocks - (cache.blocks - capacity)
            if keep > 0 and node.text:
                blocks -= keep
                if len(node.holders) == 1:
                    node.text = node.text[: keep * self.block_bytes]  # nobody needs its end
                    cache.blocks -= blocks
                    continue
                self._split(node, keep * self.block_bytes)
            cache.blocks -= blocks
            del node.holders[slot]
            node.slots = None
            self._prune(node)
            node = node.parent
