"""What the picker remembers from one call to the next."""

import pytest

from apportion._model.errors import InputError
from apportion.route import Endpoint, Request
from tests.route.builders import config, picker_of, plugin, serve

LONG = Request("m", "x" * 4096)


def test_a_pick_is_in_flight_until_it_finishes_however_often_that_is_said():
    picker = picker_of("a")
    idle = picker.scores(Request("m", "other"))
    first, second = picker.pick(LONG), picker.pick(Request("m", "y" * 4096))
    assert picker.in_flight("a") == 2
    for call in (picker.first_token, picker.first_token, picker.finish, picker.finish):
        call(first)
    assert picker.in_flight("a") == 1
    for call in (picker.finish, picker.first_token, picker.finish):
        call(second)
    assert picker.in_flight("a") == 0
    assert picker.scores(Request("m", "other")) == idle


def test_an_update_keeps_the_prefixes_and_picks_of_endpoints_that_stay():
    picker = picker_of("b")
    picker.pick(LONG)
    picker.update([Endpoint(f"a{number}") for number in range(40)] + [Endpoint("b", waiting=0)])
    assert picker.in_flight("b") == 1
    assert picker.pick(LONG, among={"b"}).uncached_tokens == 0


@pytest.mark.parametrize("successor", ["a", "b"])
def test_an_endpoint_that_left_passes_nothing_to_its_successor(successor):
    picker = picker_of("a")
    old = picker.pick(LONG)
    picker.update([])
    picker.update([Endpoint(successor)])
    picker.first_token(old)
    picker.finish(old)
    assert picker.in_flight(successor) == 0
    assert picker.scores(LONG) == picker_of(successor).scores(LONG)


def test_a_restarted_endpoint_holds_no_prefix_but_keeps_its_picks():
    picker = picker_of("a")
    picker.pick(LONG)
    picker.forget("a")
    assert picker.in_flight("a") == 1
    assert picker.pick(LONG).uncached_tokens == 1024


def test_a_name_that_is_not_in_the_pool_is_passed_over():
    picker = picker_of("a")
    picker.record(LONG, "gone")
    picker.forget("gone")
    assert picker.in_flight("gone") == 0
    assert picker.pick(LONG).uncached_tokens == 1024


def test_a_name_listed_twice_is_refused_and_changes_nothing():
    picker = picker_of("a")
    with pytest.raises(InputError, match="endpoint b: is listed twice"):
        picker.update([Endpoint("b"), Endpoint("b")])
    assert list(picker.scores(LONG)) == ["a"]


def test_a_pick_keeps_the_totals_that_it_was_made_from():
    picker = picker_of("ab")
    before = picker.scores(LONG)
    pick = picker.pick(LONG)
    assert picker.scores(LONG) != before
    picker.update([])
    assert pick.scores == before


def test_asking_for_scores_changes_no_later_pick():
    policy = config(
        plugin("prefix-cache-affinity-filter", explorationProbability=0.5),
        "no-hit-lru-scorer",
        "weighted-random-picker",
    )
    asked, skip_reason = picker_of("abcd", policy), picker_of("abcd", policy)
    for number in range(50):
        request = Request("m", f"{number % 7}" * 256)
        asked.scores(request)
        assert serve(asked, request).endpoint == serve(skip_reason, request).endpoint


def test_text_and_its_bytes_are_one_prompt_but_models_share_nothing():
    picker = picker_of("a")
    picker.record(Request("m", "é" * 128), "a")
    assert picker.pick(Request("m", "é".encode() * 128)).uncached_tokens == 0
    assert picker.pick(Request("n", "é" * 128)).uncached_tokens == 64


def test_half_a_surrogate_pair_is_routed_like_any_text():
    assert picker_of("a").pick(Request("m", "\ud83d" * 100)).uncached_tokens == 75
