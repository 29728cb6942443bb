"""The plugins that the recorded llm-d cases do not reach, and users' own."""

import math

import pytest

from apportion._model.errors import InputError
from apportion.route import Endpoint, NoEndpoint, Request
from tests.route.builders import config, picker_of, plugin, serve

HELLO = Request("m", "hello")


def prompt(letter, tokens):
    return Request("m", letter * 4 * tokens)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, [1, 0.75, 0.5, 0]),
        ({"idleThreshold": 1, "maxBusyScore": 0.5}, [1, 1, 0.25, 0]),
        ({"idleThreshold": -3, "maxBusyScore": 7}, [1, 0.75, 0.5, 0]),
    ],
)
def test_active_requests_are_scored_against_the_busiest_endpoint(parameters, expected):
    picker = picker_of("abcd", config(plugin("active-request-scorer", **parameters)))
    for name in "bccdddd":
        picker.pick(HELLO, among={name})
    assert list(picker.scores(HELLO).values()) == expected


def test_token_load_is_the_backlog_plus_what_this_request_would_add():
    scorer = plugin("token-load-scorer", queueThresholdTokens=1024)
    picker = picker_of("abc", config(scorer, "approx-prefix-cache-producer"))
    picker.record(prompt("x", 128), "b")
    pick = picker.pick(prompt("y", 2000), among={"c"})
    assert picker.scores(prompt("x", 256)) == {"a": 0.75, "b": 0.875, "c": 0}
    picker.first_token(pick)
    assert picker.scores(prompt("x", 256))["c"] == 0.75


def test_cold_requests_go_round_the_endpoints_and_warm_ones_are_left_to_other_scorers():
    picker = picker_of("abc", config("no-hit-lru-scorer"))
    assert [serve(picker, prompt(letter, 64)).endpoint for letter in "pqrs"] == list("abca")
    assert serve(picker, prompt("p", 64)).scores == {"a": 0.5, "b": 0.5, "c": 0.5}
    assert picker.scores(prompt("t", 64)) == {"a": 0, "b": 1, "c": 0.5}


def test_endpoints_beyond_the_lru_size_count_as_never_used():
    picker = picker_of("abc", config(plugin("no-hit-lru-scorer", lruSize=1)))
    assert [serve(picker, prompt(letter, 64)).endpoint for letter in "pqrs"] == list("abab")


def affinity_picker(**parameters):
    producer = plugin("approx-prefix-cache-producer", blockSizeTokens=16)
    picker = picker_of(
        "abc", config(plugin("prefix-cache-affinity-filter", **parameters), producer)
    )
    picker.record(prompt("x", 128), "a")
    picker.record(prompt("x", 112), "b")
    return picker


def test_affinity_keeps_the_endpoints_at_its_threshold_or_all_if_there_are_none():
    assert list(affinity_picker().scores(prompt("x", 160))) == ["a"]
    assert list(affinity_picker(affinityThreshold=0.7).scores(prompt("x", 160))) == ["a", "b"]
    assert list(affinity_picker().scores(prompt("x", 176))) == ["a", "b", "c"]


@pytest.mark.parametrize(("penalty", "kept"), [(999, "abc"), (1000, "a"), (0, "a")])
def test_affinity_gives_way_when_the_backlog_costs_more_than_the_penalty(penalty, kept):
    picker = affinity_picker(maxTTFTPenaltyMs=penalty, peakPrefillThroughput=500)
    picker.pick(prompt("y", 500), among={"a"})
    assert "".join(picker.scores(prompt("x", 160))) == kept


def test_exploration_skips_affinity():
    pick = affinity_picker(explorationProbability=1).pick(prompt("x", 160))
    assert list(pick.scores) == ["a", "b", "c"]


def test_the_length_of_a_match_can_count_beside_its_share():
    scorer = plugin("prefix-cache-scorer", matchLengthWeight=0.5, matchLengthScaleTokens=256)
    picker = picker_of("a", config(scorer))
    picker.record(prompt("x", 64), "a")
    assert picker.scores(prompt("x", 128)) == {"a": 0.5 * 0.25**2 + 0.5 * 0.5}


@pytest.mark.parametrize(
    ("parameters", "name"),
    [({}, "x-session-token"), ({"encodedEndpointHeaderConfig": {"header": "X-Pod"}}, "x-pod")],
)
def test_the_token_in_a_reply_brings_the_session_back(parameters, name):
    picker = picker_of("abcdefgh", config(plugin("session-affinity-scorer", **parameters)))
    first = serve(picker, HELLO)
    again = Request("m", "more", {name.title(): first.reply_headers[name]})
    assert {serve(picker, again).endpoint for _ in range(20)} == {first.endpoint}


def test_no_reply_header_is_added_without_session_affinity():
    assert picker_of("a").pick(HELLO).reply_headers == {}


def test_label_filters_follow_an_update():
    picker = picker_of([Endpoint("a", {"llm-d.ai/role": "prefill"})], config("decode-filter"))
    with pytest.raises(NoEndpoint):
        picker.pick(HELLO)
    picker.update([Endpoint("a", {"llm-d.ai/role": "decode"})])
    assert picker.pick(HELLO).endpoint == "a"


def test_a_users_score_is_clamped_and_weighted():
    given = {"a": 7, "b": -1, "c": 0.25, "d": math.nan, "e": math.inf, "f": None, "g": True}
    picker = picker_of(given, config(), scorers=[(lambda _, endpoint: given[endpoint.name], -2)])
    assert list(picker.scores(HELLO).values()) == [-2, 0, -0.5, 0, 0, 0, -2]


def test_a_users_filter_narrows_the_default_policy():
    def same_zone(request, endpoint):
        return endpoint.labels["zone"] == request.headers["x-zone"]

    fleet = [Endpoint("a", {"zone": "east"}), Endpoint("b", {"zone": "west"}, waiting=50)]
    picker = picker_of(fleet, filters=[same_zone])
    assert picker.pick(Request("m", "hi", {"x-zone": "west"})).endpoint == "b"
    with pytest.raises(NoEndpoint):
        picker.pick(Request("m", "hi", {"x-zone": "north"}))


def test_a_users_weight_must_be_finite():
    with pytest.raises(InputError, match="finite"):
        picker_of("a", scorers=[(lambda *_: 1, math.nan)])
