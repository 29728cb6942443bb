import math
from collections import Counter
from random import Random

import pytest

from apportion._route import schedulers
from apportion.route import Endpoint, Request
from tests.route.builders import picker_of, serve

EIGHT = "abcdefgh"
SYSTEM = "You are a helpful assistant. " * 242  # 7 kB


@pytest.mark.parametrize("warmed", [False, True], ids=["fresh", "after heavy traffic"])
@pytest.mark.parametrize("prefix", [SYSTEM, SYSTEM * 70], ids=["7 kB", "490 kB"])
@pytest.mark.parametrize("tail", [0, 100, 8000])
def test_a_burst_between_two_scrapes_is_spread(prefix, tail, warmed):
    picker = picker_of(EIGHT)
    if warmed:
        picks = [picker.pick(Request("m", "hi"), among={"a"}) for _ in range(100)]
        for call in (picker.first_token, picker.finish):
            for pick in picks:
                call(pick)
    for name in EIGHT:
        picker.record(Request("m", prefix), name)
    counts = Counter(picker.pick(Request("m", prefix + "?" * tail)).endpoint for _ in range(64))
    assert max(counts.values()) <= 10


def test_requests_in_turn_with_a_shared_prefix_stay_on_one_endpoint():
    picker = picker_of(EIGHT)
    used = {serve(picker, Request("m", SYSTEM + f"{n} " * 300)).endpoint for n in range(50)}
    assert len(used) == 1


def test_a_scrape_that_still_shows_the_last_request_does_not_move_the_next():
    picker = picker_of(EIGHT)
    home = serve(picker, Request("m", SYSTEM + "one")).endpoint
    picker.update(Endpoint(name, waiting=0, running=int(name == home)) for name in EIGHT)
    assert picker.pick(Request("m", SYSTEM + "two")).endpoint == home


def test_a_prompt_of_128000_tokens_is_matched_to_its_end():
    picker, common = picker_of("ab"), "x" * (4 * 128_000 - 64)
    picker.record(Request("m", common + "a" * 64), "a")
    picker.record(Request("m", common + "b" * 64), "b")
    for name in "abba":
        pick = serve(picker, Request("m", common + name * 64))
        assert (pick.endpoint, pick.uncached_tokens) == (name, 0)


def test_the_index_holds_what_the_endpoint_says_its_cache_does():
    picker = picker_of([Endpoint("a", cache_tokens=1600)])
    old, new = Request("m", "o" * 4096), Request("m", "n" * 4096)
    picker.record(old, "a")
    picker.record(new, "a")
    assert picker.pick(old).uncached_tokens == 2 * 1024 - 1600


def test_a_long_prefill_repels_requests_until_its_first_token():
    picker, short = picker_of("ab"), Request("m", "hi")
    long = picker.pick(Request("m", "x" * 200_000), among={"a"})
    for _ in range(2):
        picker.first_token(picker.pick(short, among={"b"}))
    assert max("ab", key=picker.scores(short).get) == "b"
    picker.first_token(long)
    assert max("ab", key=picker.scores(short).get) == "a"


@pytest.mark.parametrize(
    "pressure", [{"kv_cache_usage": 0.95}, {"running": 40}, {"waiting": 8}], ids=str
)
def test_a_saturated_endpoint_loses_a_prefix_that_it_holds(pressure):
    calm = {"kv_cache_usage": 0.2, "running": 0, "waiting": 0}
    picker = picker_of([Endpoint("a", **calm), Endpoint("b", **calm)])
    request = Request("m", SYSTEM)
    picker.record(request, "a")
    assert serve(picker, request).endpoint == "a"
    picker.update([Endpoint("a", **calm | pressure), Endpoint("b", **calm)])
    assert picker.pick(request).endpoint == "b"


def test_an_endpoint_that_showed_its_limit_is_not_sent_more_while_another_has_room():
    picker = picker_of([Endpoint("big", running=32), Endpoint("small", running=4, waiting=2)])
    picker.update([Endpoint("big", running=12), Endpoint("small", running=4, waiting=0)])
    picker.first_token(picker.pick(Request("m", "hi"), among={"small"}))
    assert picker.pick(Request("m", "hi")).endpoint == "big"


def test_our_own_requests_are_not_counted_again_when_a_scrape_shows_them():
    picker, request = picker_of("a"), Request("m", "hi")
    for _ in range(5):
        picker.first_token(picker.pick(request))
    before = picker.scores(request)
    picker.update([Endpoint("a", running=5, waiting=0)])
    assert picker.scores(request) == before


@pytest.mark.parametrize("broken", [None, math.nan, math.inf])
def test_an_endpoint_with_broken_metrics_ranks_between_the_idle_and_the_busy(broken):
    values = {"broken": (broken, broken), "busy": (20, 0.8), "idle": (0, 0.1)}
    picker = picker_of(
        Endpoint(name, running=running, kv_cache_usage=usage, cache_tokens=broken)
        for name, (running, usage) in values.items()
    )
    scores = picker.scores(Request("m", SYSTEM))
    assert 0 < scores["busy"] < scores["broken"] < scores["idle"] <= 1


def random_traffic(seed):
    """Each pick's endpoint and scores, amid scrapes, departures and requests that end."""
    chance, picker, picks = Random(seed), picker_of(EIGHT, seed=seed), []
    for _ in range(300):
        if chance.random() < 0.1:
            picker.update(
                Endpoint(
                    name,
                    waiting=chance.choice([None, 0, 0, 2]),
                    running=chance.choice([None, math.nan, 0, 1, 5]),
                    kv_cache_usage=chance.choice([None, chance.random()]),
                    cache_tokens=4000,
                )
                for name in chance.sample(EIGHT, 7)
            )
        prompt = SYSTEM[: chance.randrange(7000)] + chance.choice("xyz") * chance.randrange(3000)
        among = chance.choice([None, set(chance.sample(EIGHT, 3))])
        picks.append(picker.pick(Request("m", prompt), among))
        for step in (picker.first_token, picker.finish):
            step(chance.choice(picks[-10:]))
    return [(pick.endpoint, pick.scores) for pick in picks]


@pytest.mark.parametrize("seed", range(5))
def test_scoring_by_columns_picks_just_as_scoring_one_by_one(monkeypatch, seed):
    one_by_one = random_traffic(seed)
    monkeypatch.setattr(schedulers, "_FEW", 0)
    assert random_traffic(seed) == one_by_one


@pytest.mark.parametrize(("meanwhile", "left"), [(3000, 7000), (50_000, 1000)])
def test_first_tokens_elsewhere_show_how_far_a_prefill_has_come(meanwhile, left):
    picker = picker_of("ab")
    picker.pick(Request("m", "x" * 4 * 10_000), among={"a"})
    picker.first_token(picker.pick(Request("m", "y" * 4 * meanwhile), among={"b"}))
    backlog = picker.pick(Request("m", "hi")).record.parts()["default"]["costs"]["backlog"]
    assert backlog == {"a": left, "b": 0}
