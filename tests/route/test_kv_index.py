from array import array
from random import Random

import pytest

from apportion._route.kv_index import HeldPrefix, KvIndex, StoredBlocks
from apportion.route import Endpoint, Picker, Request

GPU, CPU = ("gpu", None), ("cpu", None)


def ids(text):
    return array("I", list(text.encode())).tobytes()


def blocks(text, after="", size=2, **more):
    """A block's hash is the text up to its end."""
    whole = after + text
    hashes = [whole[:end] for end in range(len(after) + size, len(whole) + 1, size)]
    return StoredBlocks(hashes, after or None, ids(text), **more)


def held(index, text, **fields):
    return {name: each.tokens for name, each in index.match(ask(text, **fields), 0).items()}


def ask(text, model="base", **fields):
    return Request(model, tokens=ids(text), **fields)


@pytest.fixture
def index():
    return KvIndex({"gpu": 1.0, "cpu": 0.5})


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_plain_sets_of_prefixes(index, seed):
    rng, caches = Random(seed), {"a": set(), "b": set()}
    for _ in range(300):
        text, name = "".join(rng.choices(["xx", "yy"], k=rng.randint(1, 5))), rng.choice("ab")
        prefixes = [text[:end] for end in range(2, len(text) + 1, 2)]
        lengths = {n: sum(2 for each in prefixes if each in c) for n, c in caches.items()}
        assert held(index, text + "z") == {n: length for n, length in lengths.items() if length}
        cache, known = caches[name], lengths[name]
        if rng.random() < 0.4:
            gone = [each for each in cache if each.startswith(text)]
            index.remove(name, gone, GPU)
            cache.difference_update(gone)
        elif known < len(text):
            index.store(name, blocks(text[known:], after=text[:known]))
            cache.update(prefixes)
        assert index.blocks(name) == len(cache)


def test_a_block_counts_for_its_best_tier_and_until_its_last_copy_goes(index):
    index.store("a", blocks("xxyy"))
    index.store("a", blocks("xx"))
    index.store("a", StoredBlocks(["xx", "xxyy", "unknown"], tier=CPU))
    index.remove("a", ["xx", "xxyy"], GPU)
    assert index.match(ask("xxyy"), 0) == {"a": HeldPrefix(4, 3.0, 4)}
    index.remove("a", ["xx", "xxyy"], CPU)
    assert index.match(ask("xxyy"), 0) == {"a": HeldPrefix(2, 2.0, 0)}


def test_engines_may_differ_in_block_size(index):
    index.store("a", blocks("uvwxyz"))
    index.store("b", blocks("uvwxyz", size=3))
    assert held(index, "uvwxy") == {"a": 4, "b": 3}


def test_adapters_salts_and_images_keep_equal_tokens_apart(index):
    index.store("plain", blocks("xxyy"))
    index.store("adapter", blocks("xxyy", adapter="sql"))
    index.store("salted", blocks("xxyy", extras=[frozenset({"s"}), frozenset()]))
    index.store("image", blocks("xxyy", extras=[frozenset(), frozenset({"cat"})]))
    assert held(index, "xxyy") == {"plain": 4, "image": 2}
    assert held(index, "xxyy", model="sql") == {"adapter": 4}
    assert held(index, "xxyy", token_extras=((0, 1, "s"),)) == {"salted": 4}
    assert held(index, "xxyy", token_extras=((3, 4, "cat"),)) == {"plain": 2, "image": 4}


def test_an_unknown_parent_is_inferred_only_if_the_prompts_sent_agree(index):
    index.store("a", blocks("zz", after="xxyy"))
    assert index.blocks("a") == 0
    index.sent("a", ask("xxyyzz"))
    index.sent("a", ask("wwwwzzvv"))
    index.store("a", blocks("zz", after="xxyy"))
    assert index.blocks("a") == 0
    index.store("a", blocks("zzvv", after="wwww"))
    assert held(index, "wwwwzzvv") == {"a": 8}
    index.remove("a", ["wwwwzzvv", "wwwwzz", "wwww"], GPU)
    assert index.blocks("a") == 0


def test_a_speculated_prompt_counts_until_its_time_and_what_was_stored_stays(index):
    index.speculate("a", ask("xxyy"), 2, until=2.0)
    index.store("a", blocks("xx"))
    assert [index.match(ask("xxyy"), now)["a"].tokens for now in (1.9, 2.0)] == [4, 2]


def test_the_producer_scores_whole_blocks_of_its_own_size():
    parameters = {"tokenProcessorConfig": {"blockSizeTokens": 4}, "speculativeIndexing": True}
    reader = {"prefixMatchInfoProducerName": "exact"}
    plugins = [
        {"type": "precise-prefix-cache-producer", "name": "exact", "parameters": parameters},
        {"type": "prefix-cache-scorer", "parameters": reader},
    ]
    profiles = [{"name": "default", "plugins": [{"pluginRef": "prefix-cache-scorer"}]}]
    head = {"apiVersion": "llm-d.ai/v1", "kind": "EndpointPickerConfig"}
    picker = Picker.from_config(head | {"plugins": plugins, "schedulingProfiles": profiles})
    picker.update([Endpoint("a"), Endpoint("b"), Endpoint("c")])
    index = picker.config.plugins["exact"].index
    index.store("a", blocks("ssttuu"))
    index.store("b", blocks("ssttuuvv", tier=CPU))
    assert picker.scores(ask("ssttuuvvw")) == pytest.approx({"a": 0.5, "b": 0.5, "c": 0})
    picker.pick(ask("ssttuuvvw"), {"c"})
    picker.forget("a")
    assert picker.scores(ask("ssttuuvvw")) == pytest.approx({"a": 0, "b": 0.5, "c": 1})
