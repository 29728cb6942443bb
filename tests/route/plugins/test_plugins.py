"""The plugins that the recorded llm-d cases do not reach, and users' own."""

import math

import pytest

from apportion._model.errors import InputError
from apportion._route.flow.controller import FlowController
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


def test_without_a_prefix_producer_token_load_counts_whole_prompts():
    picker = picker_of("a", config(plugin("token-load-scorer", queueThresholdTokens=1024)))
    picker.record(prompt("x", 256), "a")
    assert picker.scores(prompt("x", 256)) == {"a": 0.75}


def test_estimated_output_stays_in_the_backlog_until_the_end():
    load = plugin("inflight-load-producer", addEstimatedOutputTokens=True)
    picker = picker_of("a", config(load, plugin("token-load-scorer", queueThresholdTokens=1000)))
    pick = picker.pick(prompt("x", 100))
    picker.first_token(pick)
    assert picker.scores(Request("m", "y" * 400, max_output_tokens=50)) == {"a": 0.6}
    picker.finish(pick)
    assert picker.scores(Request()) == {"a": 1}


def test_each_scorer_reads_the_producer_that_it_names():
    def tier(name, capacity):
        producer = {"type": "approx-prefix-cache-producer", "name": f"{name}-index"}
        reads = {"prefixMatchInfoProducerName": producer["name"]}
        scorer = {"type": "prefix-cache-scorer", "name": name, "parameters": reads}
        return [producer | {"parameters": {"lruCapacityPerServer": capacity}}, scorer]

    tiers = {"plugins": tier("gpu", 1) + tier("cpu", 4), "schedulingProfiles": None}
    picker = picker_of("a", config() | tiers)
    scores = [picker.pick(prompt("x", 256)) for _ in range(2)][1].record.parts()["default"][
        "scores"
    ]
    assert scores == {"gpu": {"a": 0.25}, "cpu": {"a": 1}}


def test_real_token_ids_stand_for_the_prompt():
    picker = picker_of("a")
    picker.record(Request("m", "one wording", tokens=bytes(4 * 32)), "a")
    pick = picker.pick(Request("m", "another", tokens=bytes(4 * 40)))
    assert (pick.prompt_tokens, pick.uncached_tokens) == (40, 8)


def test_equal_prompts_of_a_burst_follow_the_first_up_to_the_limit():
    burst = plugin("burst-prefix-cache-producer", maxPerReplica=3)
    scorer = plugin("prefix-cache-scorer", 2, prefixMatchInfoProducerName=burst[0])
    picker = picker_of("ab", config(burst, scorer, "active-request-scorer"))
    flow = FlowController(picker)
    sent = [flow.submit(prompt("x", 99), None, now).endpoint for now in (0, 0.01, 0.02, 0.03)]
    assert sent[0] == sent[1] == sent[2] != sent[3]
    late = flow.submit(prompt("x", 99), None, 0.1).record.parts()["default"]["scores"]
    assert late["prefix-cache-scorer"] == {"a": 0, "b": 0}


def test_without_predictions_the_latency_scorer_takes_the_mean_of_three_in_hundredths():
    fleet = [
        Endpoint("a", waiting=1, kv_cache_usage=0.5),
        Endpoint("b", waiting=4, kv_cache_usage=0),
    ]
    picker = picker_of(fleet, config("latency-scorer", "slo-headroom-tier-filter"))
    picker.record(prompt("x", 64), "b")
    assert picker.scores(prompt("x", 128)) == {"a": 0.42, "b": 0.5}


def test_without_predictions_affinity_sticks_whatever_the_backlog():
    picker = affinity_picker(ttftSource="latencyPredictor", maxTTFTPenaltyMs=1)
    picker.pick(prompt("y", 500_000), among={"a"})
    assert list(picker.scores(prompt("x", 160))) == ["a"]


GPUS = [
    Endpoint(name, attributes={"gpu": use})
    for name, use in zip("abc", (0.25, 0.5, 1.25), strict=True)
]
GPUS.append(Endpoint("d"))


@pytest.mark.parametrize(
    ("operator", "more", "kept"),
    [
        ("LessThanOrEqual", {}, "abd"),
        ("NotEqual", {"onMissing": "Fail"}, "ac"),
        ("GreaterThan", {"onMissing": "Fail"}, "c"),
    ],
)
def test_an_attribute_is_compared_with_the_threshold(operator, more, kept):
    algorithm = {"type": "threshold", "threshold": {"operator": operator, "value": 0.5}}
    policy = config(
        plugin("endpoint-attribute-filter", attribute="gpu", algorithm=algorithm, **more)
    )
    assert "".join(picker_of(GPUS, policy).scores(HELLO)) == kept


@pytest.mark.parametrize(
    ("better", "normalization", "scores"),
    [
        ("lower", {"fixedRange": {"min": 0, "max": 1}}, [0.75, 0.5, 0, 0]),
        ("lower", {}, [1, 0.75, 0, 0]),
        ("higher", {"adaptiveRange": {}}, [0, 0.25, 1, 0]),
    ],
)
def test_an_attribute_is_scored_within_its_range(better, normalization, scores):
    algorithm = {"type": f"linear_{better}_is_better", "normalization": normalization}
    policy = config(plugin("endpoint-attribute-scorer", attributeKey="gpu", algorithm=algorithm))
    assert list(picker_of(GPUS, policy).scores(HELLO).values()) == scores


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        (
            plugin("utilization-filter", conditions=[{"metric": "waiting-queue", "maxValue": 5}]),
            "abd",
        ),
        (
            plugin("utilization-filter", conditions=[{"metric": "active-requests", "maxValue": 0}]),
            "bcd",
        ),
        (plugin("utilization-detector"), "a"),
        (plugin("utilization-detector", headroom=0.1), "ab"),
        (plugin("concurrency-detector", maxConcurrency=1), "bcd"),
    ],
    ids=str,
)
def test_endpoints_past_a_limit_are_dropped(limits, kept):
    fleet = [Endpoint(name, waiting=n) for name, n in zip("abcd", (4, 5, 6, None), strict=True)]
    picker = picker_of(fleet, config(limits))
    picker.pick(HELLO, among={"a"})
    assert "".join(picker.scores(HELLO)) == kept


def test_a_session_filter_keeps_to_the_endpoint_while_it_is_there():
    picker = picker_of("abc", config("session-affinity-filter"))
    first = serve(picker, HELLO)
    again = Request("m", "more", first.reply_headers)
    assert list(picker.scores(again)) == [first.endpoint]
    assert len(picker.scores(again, among=set("abc") - {first.endpoint})) == 2


def test_a_label_that_equals_a_header_scores_one():
    policy = config(plugin("header-label-affinity-scorer", headerName="X-Zone", labelKey="zone"))
    picker = picker_of([Endpoint("a", {"zone": "east"}), Endpoint("b", {"zone": ""})], policy)
    assert picker.scores(Request("m", "", {"x-zone": "east"})) == {"a": 1, "b": 0}
    assert picker.scores(HELLO) == {"a": 0, "b": 0}


def test_the_older_precise_scorer_brings_its_own_producer():
    older = plugin("precise-prefix-cache-scorer", speculativeIndexing=True)
    picker, request = picker_of("ab", config(older)), Request("m", tokens=bytes(4 * 32))
    picker.pick(request, among={"b"})
    assert picker.scores(request) == {"a": 0, "b": 1}
