"""The radix tree against one plain LRU of blocks for each endpoint."""

from collections import OrderedDict
from random import Random

import pytest

from apportion._route.prefix import PrefixIndex

BLOCK = 2
SLOTS = 4


class PlainCache:
    def __init__(self, capacity):
        self.capacity = capacity
        self.blocks = OrderedDict()

    @staticmethod
    def keys(model, text):
        return [(model, text[: start + BLOCK]) for start in range(0, len(text), BLOCK)]

    def add(self, model, text):
        for key in reversed(self.keys(model, text)):
            self.blocks[key] = None
            self.blocks.move_to_end(key)
        self.resize(self.capacity)

    def resize(self, capacity):
        self.capacity = capacity
        while len(self.blocks) > capacity:
            self.blocks.popitem(last=False)

    def match(self, model, text):
        held = 0
        for key in self.keys(model, text):
            if key not in self.blocks:
                break
            held = len(key[1])
        return held


def nodes(node):
    return [node, *(each for child in node.children.values() for each in nodes(child))]


@pytest.mark.parametrize("seed", range(25))
def test_the_index_matches_and_evicts_as_plain_lru_caches_do(seed):
    chance = Random(seed)
    index = PrefixIndex(BLOCK, None)
    plain = [PlainCache(chance.randint(1, 40)) for _ in range(SLOTS)]
    for slot, cache in enumerate(plain):
        index.resize(slot, cache.capacity)
    texts = [b""]
    for _ in range(600):
        stem = chance.choice(texts[-12:])[: chance.randint(0, 30)]
        text = stem + bytes(chance.choices(b"ab", k=chance.randint(0, 9)))
        texts.append(text)
        model, slot, roll = chance.choice("mmmn"), chance.randrange(SLOTS), chance.random()
        match, expected = index.match(model, text), [cache.match(model, text) for cache in plain]
        assert match.cached_by_slot(SLOTS).tolist() == expected
        assert [match.cached_at(each) for each in range(SLOTS)] == expected
        if roll < 0.01:
            index.clear(slot)
            plain[slot].blocks.clear()
        elif roll < 0.04:
            plain[slot].resize(chance.randint(0, 40))
            index.resize(slot, plain[slot].capacity)
        elif roll < 0.3:
            index.add(model, text, slot)
            plain[slot].add(model, text)
        else:
            index.add_matched(model, match, slot)
            plain[slot].add(model, text)
    for slot in range(SLOTS):
        index.clear(slot)
    assert index._root.children == {}


def test_a_long_hot_prefix_is_one_run_again_once_its_forks_are_evicted():
    index, hot = PrefixIndex(BLOCK, None), bytes(range(200))
    index.resize(0, 103)
    for length in range(2, 200, 2):
        index.add("m", hot, 0)
        index.add("m", hot[:length] + b"zz", 0)
    assert len(nodes(index._root)) <= 10


def test_models_that_nobody_holds_any_more_leave_nothing_behind():
    index = PrefixIndex(BLOCK, None)
    index.resize(0, 4)
    for number in range(100):
        index.add(f"model {number}", b"abcd", 0)
    assert sorted(index._root.children) == ["model 98", "model 99"]
