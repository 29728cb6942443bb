"""Several profiles: prefill, decode and encode, their headers, and the record of a pick."""

import pytest

from apportion.route import Endpoint, NoEndpoint, Request
from tests.route.builders import config, picker_of, plugin, serve

PREFILL, ENCODE = "x-prefiller-host-port", "x-encoder-hosts-ports"
SOURCE = "x-kv-cache-source-host-port"
ROLES = {"p": "prefill", "d": "decode", "e": "encode"}
ALWAYS = "always-disagg-pd-decider"


def server(name, **labels):
    return Endpoint(name, {"llm-d.ai/role": ROLES[name[0]], **labels}, address=f"{name}.test:8000")


def prompt(tokens, **fields):
    return Request("m", "x" * 4 * tokens, **fields)


def staged(*plugins, **profiles):
    """Each profile has its role's filter, and the plugins that are named for it."""
    profiles = {"prefill": [], "decode": [], "encode": []} | profiles
    profiles = {name: [f"{name}-filter", *more] for name, more in profiles.items()}
    listed = {each[0] if isinstance(each, tuple) else each for each in plugins}
    used = sorted({name for names in profiles.values() for name in names} - listed)
    return config(*plugins, *used) | {
        "schedulingProfiles": [
            {"name": name, "plugins": [{"pluginRef": each} for each in names]}
            for name, names in profiles.items()
        ]
    }


def handler(**deciders):
    return plugin("disagg-profile-handler", deciders=deciders)


def fleet(policy, names="p1 d1"):
    return picker_of(list(map(server, names.split())), policy)


@pytest.mark.parametrize(
    "spelling",
    [
        handler(prefill=ALWAYS),
        plugin("disagg-profile-handler", deciderPluginName=ALWAYS),
        plugin("disagg-profile-handler", stageOrder="prefill-first"),
        plugin("pd-profile-handler", deciderPluginName=ALWAYS),
    ],
    ids=str,
)
def test_the_request_goes_to_decode_and_names_prefill(spelling):
    pick = fleet(staged(spelling, ALWAYS)).pick(prompt(10))
    assert (pick.endpoint, pick.prefill) == ("d1", "p1")
    assert pick.request_headers == {PREFILL: "p1.test:8000"}


@pytest.mark.parametrize("end", ["first_token", "finish"])
def test_the_prefill_endpoint_is_free_from_the_first_token(end):
    picker = fleet(staged(handler(prefill=ALWAYS), ALWAYS))
    pick = picker.pick(prompt(10))
    assert (picker.in_flight("p1"), picker.in_flight("d1")) == (1, 1)
    for _ in range(2):
        getattr(picker, end)(pick)
    assert (picker.in_flight("p1"), picker.in_flight("d1")) == (0, end == "first_token")


def test_a_missing_prefill_endpoint_is_skipped_and_a_missing_decode_one_fails():
    policy = staged(handler(prefill=ALWAYS), ALWAYS)
    pick = fleet(policy, "d1").pick(prompt(10))
    assert (pick.prefill, pick.request_headers) == ("", {})
    picker = fleet(policy, "p1")
    with pytest.raises(NoEndpoint):
        picker.pick(prompt(10))
    assert picker.in_flight("p1") == 0


def test_the_prefill_endpoint_holds_the_prompt_afterwards():
    policy = staged(handler(prefill=ALWAYS), ALWAYS, prefill=["prefix-cache-scorer"])
    picker = fleet(policy, "p1 p2 p3 p4 d1")
    assert len({serve(picker, prompt(100)).prefill for _ in range(20)}) == 1


@pytest.mark.parametrize(
    ("parameters", "tokens", "is_apart"),
    [
        ({"nonCachedTokens": 16}, 128 + 16, True),
        ({"nonCachedTokens": 16}, 128 + 15, False),
        ({"nonCachedTokens": 16, "promptTokens": 200}, 199, False),
        ({}, 5000, False),
    ],
)
def test_prefill_is_apart_when_decode_lacks_enough_of_the_prompt(parameters, tokens, is_apart):
    decider = plugin("prefix-based-pd-decider", **parameters)
    picker = fleet(staged(handler(prefill=decider[0]), decider))
    picker.record(prompt(128), "d1")
    assert bool(picker.pick(prompt(tokens)).prefill) == is_apart


def test_media_goes_to_as_many_encoders_as_the_picker_takes():
    decider, several = (
        "always-disagg-multimodal-decider",
        plugin("max-score-picker", maxNumOfEndpoints=2),
    )
    picker = fleet(staged(handler(encode=decider), decider, several), "e1 e2 e3 d1")
    assert picker.pick(prompt(10)).request_headers == {}
    encoders = picker.pick(prompt(10, media=True)).request_headers[ENCODE].split(",")
    assert len(set(encoders)) == 2
    assert all(each.startswith("e") for each in encoders)


def test_a_header_names_the_profile():
    picker = fleet(staged("header-profile-handler"))
    assert picker.pick(prompt(1)).endpoint == "d1"
    assert picker.pick(prompt(1, headers={"EPP-Profile": " prefill "})).endpoint == "p1"
    with pytest.raises(NoEndpoint, match="must name one of prefill, decode, encode"):
        picker.pick(prompt(1, headers={"epp-profile": "other"}))


def test_a_data_parallel_rank_is_reached_through_the_primary_port():
    policy = config(plugin("data-parallel-profile-handler", primaryPort=8000))
    pick = picker_of([Endpoint("rank-3", address="10.0.0.1:8003")], policy).pick(prompt(1))
    assert (pick.port, pick.request_headers) == (
        8000,
        {"x-data-parallel-host-port": "10.0.0.1:8003"},
    )


def test_prefill_keeps_near_the_decode_pick():
    near = ["topology-affinity-filter", "topology-affinity-scorer"]
    extractor = plugin("topology-extractor", hostname="host", rack="rack", zone="zone")
    plugins = handler(prefill=ALWAYS), ALWAYS, extractor, plugin(near[0], minAffinity="zone")
    places = {
        "d1": "h1 r1 z1",
        "p1": "h1 r1 z1",
        "p2": "h2 r1 z1",
        "p3": "h3 r2 z1",
        "p4": "h4 r3 z2",
    }
    servers = [
        server(name, **dict(zip(("host", "rack", "zone"), place.split(), strict=True)))
        for name, place in places.items()
    ]
    parts = picker_of(servers, staged(*plugins, prefill=near)).pick(prompt(1)).record.parts()
    assert parts["prefill"] == {
        "picked": ["p1"],
        "dropped": {"d1": "prefill-filter", "p4": near[0]},
        "scores": {near[1]: {"p1": 1, "p2": 0.2, "p3": 0.05}},
        "totals": {"p1": 1, "p2": 0.2, "p3": 0.05},
    }


@pytest.mark.parametrize(("delta", "named"), [(128, "d2.test:8000"), (129, None)])
def test_a_peer_is_named_that_holds_enough_more_than_the_endpoint_that_prefills(delta, named):
    source = plugin("p2p-source-producer", minCachedTokenDelta=delta)
    policy = staged(handler(prefill=ALWAYS), ALWAYS, source)
    picker = fleet(policy, "p1 d1 d2")
    picker.record(prompt(256), "d2")
    picker.record(prompt(128), "p1")
    assert picker.pick(prompt(300)).request_headers.get(SOURCE) == named


def test_the_record_has_each_scorers_weighted_part():
    policy = config(plugin("queue-scorer", 2), plugin("kv-cache-utilization-scorer", 4))
    servers = [
        Endpoint("a", waiting=0, kv_cache_usage=0.5),
        Endpoint("b", waiting=3, kv_cache_usage=0.25),
    ]
    picker = picker_of(servers, policy)
    pick = picker.pick(prompt(1))
    picker.update([])
    assert pick.record.parts()["default"]["scores"] == {
        "queue-scorer": {"a": 2, "b": 0},
        "kv-cache-utilization-scorer": {"a": 2, "b": 3},
    }


@pytest.mark.parametrize("others", [0, 20], ids=["few", "many"])
def test_the_record_of_the_default_policy_has_the_terms_of_its_cost(others):
    picker = picker_of(["a", "b", *map(str, range(others))])
    picker.record(prompt(64), "b")
    picker.pick(Request("m", "y" * 4000), among={"a"})
    costs = picker.pick(prompt(100)).record.parts()["default"]["costs"]
    assert {term: (each["a"], each["b"]) for term, each in costs.items()} == {
        "backlog": (1000, 0),
        "own prefill": (400, 144),
        "requests": (10 + 100 + 8200, 0),
        "KV pressure": (0, 0),
    }


def test_another_config_keeps_the_prefixes_and_the_picks_in_flight():
    picker = picker_of("ab", config("prefix-cache-scorer"))
    pick = picker.pick(prompt(100), among={"b"})
    with pytest.raises(ValueError, match="nope"):
        picker.reconfigure(config("nope"))
    picker.reconfigure(config(plugin("prefix-cache-scorer", 3), "active-request-scorer"))
    assert picker.scores(prompt(100)) == {"a": 1, "b": 3}
    picker.finish(pick)
    assert picker.scores(prompt(100)) == {"a": 1, "b": 4}
