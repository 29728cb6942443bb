"""Endpoint choice: the highest weighted total wins, and ties are drawn uniformly."""

import math
from collections import Counter

import pytest

from apportion.route import Endpoint, NoEndpoint, Request
from tests.route.builders import config, picker_of, plugin, serve

HELLO = Request("m", "hello")
FLEET = [
    Endpoint("a", waiting=0, kv_cache_usage=0.75),
    Endpoint("b", waiting=2, kv_cache_usage=0.25),
    Endpoint("c", waiting=8, kv_cache_usage=0.5),
]


def weighted(queue, kv_cache, *more):
    return config(
        plugin("queue-scorer", queue), plugin("kv-cache-utilization-scorer", kv_cache), *more
    )


def draws(picker, count):
    return [serve(picker, HELLO).endpoint for _ in range(count)]


def test_endpoint_choice_takes_the_highest_weighted_total():
    picker = picker_of(FLEET, weighted(2, 2))
    assert picker.scores(HELLO) == {"a": 2.5, "b": 3.0, "c": 1.0}
    assert picker.pick(HELLO).endpoint == "b"


def test_endpoint_choice_holds_when_every_total_is_negative():
    picker = picker_of(FLEET, weighted(-1, -1))
    assert picker.scores(HELLO) == {"a": -1.25, "b": -1.5, "c": -0.5}
    assert picker.pick(HELLO).endpoint == "c"


def test_endpoint_choice_draws_uniformly_when_every_total_is_zero():
    counts = Counter(draws(picker_of(FLEET, weighted(0, 0)), 1500))
    assert all(440 < counts[name] < 560 for name in "abc")


def test_endpoint_choice_repeats_for_a_seed_in_any_order_of_endpoints():
    first = draws(picker_of(FLEET, weighted(0, 0), seed=7), 40)
    assert draws(picker_of(FLEET[::-1], weighted(0, 0), seed=7), 40) == first
    assert draws(picker_of(FLEET, weighted(0, 0), seed=8), 40) != first


@pytest.mark.parametrize("broken", [None, math.nan, math.inf, -math.inf, 10**400])
@pytest.mark.parametrize(
    ("scorer", "best"),
    [
        ("queue-scorer", 1),
        ("running-requests-size-scorer", 1),
        ("kv-cache-utilization-scorer", 1),
        ("load-aware-scorer", 0.5),
    ],
)
def test_a_broken_metric_scores_zero_and_spoils_no_other(scorer, best, broken):
    values = {"a": broken, "b": 0, "c": 128}
    fleet = [Endpoint(n, waiting=v, running=v, kv_cache_usage=v) for n, v in values.items()]
    assert picker_of(fleet, config(scorer)).scores(HELLO) == {"a": 0, "b": best, "c": 0}


def test_the_random_picker_ignores_totals():
    counts = Counter(draws(picker_of(FLEET, weighted(2, 2, "random-picker")), 1500))
    assert all(440 < counts[name] < 560 for name in "abc")


def test_the_weighted_random_picker_draws_in_proportion_to_positive_totals():
    counts = Counter(draws(picker_of(FLEET, weighted(1, 0, "weighted-random-picker")), 1750))
    assert counts["c"] == 0
    assert counts["a"] == pytest.approx(1000, abs=60)


def test_the_weighted_random_picker_is_uniform_without_a_positive_total():
    counts = Counter(draws(picker_of(FLEET, weighted(-1, -1, "weighted-random-picker")), 1500))
    assert all(440 < counts[name] < 560 for name in "abc")


def test_scores_are_scaled_among_the_eligible_endpoints_only():
    picker = picker_of(FLEET, weighted(1, 0))
    assert picker.scores(HELLO, among=frozenset({"b", "c", "gone"})) == {"b": 1, "c": 0}
    assert picker.pick(HELLO, among={"c"}).endpoint == "c"


@pytest.mark.parametrize(("fleet", "among"), [([], None), (FLEET, frozenset())])
def test_there_is_no_choice_without_an_eligible_endpoint(fleet, among):
    with pytest.raises(NoEndpoint):
        picker_of(fleet).pick(HELLO, among)
