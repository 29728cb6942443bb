import math
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apportion._model.errors import InputError
from apportion._route.registry import PLUGINS
from apportion.route import Endpoint, NoEndpoint, Picker, Request
from harness.machine import ROOT
from tests.route.builders import config, picker_of, plugin

PRODUCER = "approx-prefix-cache-producer"
AFFINITY = "prefix-cache-affinity-filter"


def profiles(*references):
    return {"schedulingProfiles": [{"plugins": list(each)} for each in references]}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([], "expected a mapping, got a list"),
        ({}, "apiVersion: missing; expected one of "),
        (config() | {"kind": "Pod"}, "kind: expected one of EndpointPickerConfig, got 'Pod'"),
        (config() | {"plugin": []}, "plugin: unknown field; did you mean plugins?"),
        (config() | {"plugins": "queue-scorer"}, "plugins: expected a list, got 'queue-scorer'"),
        (config() | {"flowControl": {"maxBytes": "1x"}}, "flowControl.maxBytes: "),
        (config() | profiles([], []), "two profiles are named default"),
        (config() | profiles([{"pluginRef": "x"}]), "plugins[0].pluginRef: no plugin is named x"),
        (config("queue-scorrer"), "did you mean queue-scorer?"),
        (config("queue-scorer", "queue-scorer"), "two plugins are named queue-scorer"),
        (config("random-picker", "max-score-picker"), "only one picker"),
        (config(plugin("queue-scorer", "2")), "plugins[0].weight: expected a number, got '2'"),
        (config(plugin("queue-scorer", math.nan)), "plugins[0].weight"),
        (config(plugin("queue-scorer", math.inf)), "plugins[0].weight"),
        (
            config(plugin(PRODUCER, blockSizeTokens=0)),
            "blockSizeTokens: expected a whole number from 1 to ",
        ),
        (
            config(plugin("prefix-cache-scorer", blockSizeTokens=-4)),
            "plugins[prefix-cache-scorer].parameters.blockSizeTokens",
        ),
        (
            config(plugin(PRODUCER, blockSizeToken=64)),
            "parameters.blockSizeToken: unknown parameter; did you mean blockSizeTokens?",
        ),
        (config(plugin("queue-scorer", threshold=1)), "parameters.threshold: unknown parameter"),
        (config(plugin("token-producer", vllm={"uri": "x"})), "vllm.uri: unknown parameter; did"),
        (config(plugin("token-producer", vllm={"timeout": "soon"})), "vllm.timeout: expected"),
        (
            config(plugin("prefix-cache-scorer", prefixMatchInfoProducerName="gpu")),
            "prefixMatchInfoProducerName: no plugin is named gpu",
        ),
        (
            config("queue-scorer", plugin(AFFINITY, inFlightLoadProducerName="queue-scorer")),
            "inFlightLoadProducerName: queue-scorer is a plugin of another kind",
        ),
        (config() | {"featureGates": ["flowcontrol"]}, "did you mean flowControl?"),
        (config("single-profile-handler", "header-profile-handler"), "only one profile handler"),
        (config("disagg-profile-handler"), "schedulingProfiles: no profile is named decode"),
        (
            config() | {"schedulingProfiles": [{"name": "a"}, {"name": "b"}]},
            "several profiles need a disagg-profile-handler",
        ),
        (
            config() | {"flowControl": {"priorityBands": [{"fairnessPolicyRef": "fair"}]}},
            "priorityBands[0].fairnessPolicyRef: no plugin is named fair",
        ),
        (
            config() | {"dataLayer": {"sources": [{"pluginRef": "x"}]}},
            "dataLayer.sources[0].pluginRef: no plugin is named x",
        ),
        (
            config(plugin("by-label", label="tier")),
            "plugins[by-label].parameters.validValues: keeps no",
        ),
        (
            config(plugin("by-label-selector", matchExpressions=[{"key": "a", "operator": "In"}])),
            "matchExpressions[0]: operator In needs values",
        ),
        (
            config(plugin("prefix-cache-affinity-filter", ttftSource="predictor")),
            "ttftSource: expected one of latencyPredictor, prefillThroughput, got 'predictor'",
        ),
        (
            config(plugin("session-affinity-scorer", strategy="session_id")),
            "strategy: expected one of encoded_endpoint_header",
        ),
        (config() | {"plugins": [{"type": "queue-scorer", "nme": "a"}]}, "plugins[0].nme: unknown"),
        (config(plugin("by-label", label="", allowsNoLabel=True)), "parameters.label: is empty"),
        (config(plugin("context-length-aware", label="")), "parameters.label: is empty"),
        (config(plugin("by-label-selector", matchLabels={"a": 1})), "matchLabels.a: expected text"),
        (
            config(plugin(AFFINITY, affinityThreshold=1.5)),
            "affinityThreshold: expected a number up",
        ),
        (config(plugin(AFFINITY, explorationProbability=2)), "a number from 0 to 1, got 2"),
        (config(plugin(AFFINITY, maxTTFTPenaltyMs=math.nan)), "maxTTFTPenaltyMs: expected a"),
        (config(plugin(AFFINITY, peakPrefillThroughput=0)), "peakPrefillThroughput: expected a"),
        (
            config(
                plugin("session-affinity-scorer", encodedEndpointHeaderConfig={"header": "a\n"})
            ),
            "encodedEndpointHeaderConfig.header: is not a header's name",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_is_refused_by_field_or_plugin(bad, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Picker.from_config(bad)


def test_a_config_that_contains_itself_is_refused():
    bad = config()
    bad["schedulingProfiles"] = bad
    with pytest.raises(InputError, match="schedulingProfiles: expected a list"):
        Picker.from_config(bad)


def held_share(*plugins, cache_tokens=None):
    """Of a 256-token prompt, after its first 160 tokens were recorded."""
    picker = picker_of([Endpoint("a", cache_tokens=cache_tokens)], config(*plugins))
    picker.record(Request("m", "x" * 640), "a")
    return picker.scores(Request("m", "x" * 1024))["a"]


@pytest.mark.parametrize(
    ("parameters", "share"),
    [
        ({}, 2 / 4),
        ({"blockSizeTokens": 32}, 5 / 8),
        ({"maxPrefixBlocksToMatch": 3}, 2 / 3),
        ({"maxPrefixBlocksToMatch": 3, "maxPrefixTokensToMatch": 160}, 1),
        ({"lruCapacityPerServer": 1}, 1 / 4),
    ],
)
def test_prefix_parameters_are_honoured_on_the_scorer_and_on_the_producer(parameters, share):
    assert held_share(plugin("prefix-cache-scorer", **parameters)) == share
    assert held_share("prefix-cache-scorer", plugin(PRODUCER, **parameters)) == share


def test_the_producers_parameters_win_over_the_scorers():
    scorer = plugin("prefix-cache-scorer", blockSizeTokens=128)
    assert held_share(plugin(PRODUCER, blockSizeTokens=32), scorer) == 5 / 8


@pytest.mark.parametrize(("auto_tune", "share"), [(True, 1 / 4), (False, 2 / 4)])
def test_auto_tune_takes_the_capacity_from_the_endpoint(auto_tune, share):
    assert held_share(plugin("prefix-cache-scorer", autoTune=auto_tune), cache_tokens=64) == share


def test_without_a_profile_every_plugin_runs_at_weight_one():
    policy = config(plugin("queue-scorer", 9), "load-aware-scorer") | {"schedulingProfiles": None}
    assert picker_of([Endpoint("a", waiting=0)], policy).scores(Request()) == {"a": 1.5}


@pytest.mark.parametrize("kind", PLUGINS)
def test_the_manual_lists_every_plugin(kind):
    assert f"`{kind}`" in (ROOT / "docs/llm-d.md").read_text()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@st.composite
def wild_plugins(draw):
    kind = draw(st.sampled_from(sorted(PLUGINS)))
    names = PLUGINS[kind].__struct_encode_fields__ or ["blockSizeTokens"]
    parameters = draw(st.dictionaries(st.sampled_from(names), VALUES, max_size=2))
    return plugin(kind, draw(st.none() | st.floats()), **parameters)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_parameters_are_refused_or_give_finite_totals():
    scored = []

    @settings(max_examples=300)
    @given(st.lists(wild_plugins(), min_size=1, max_size=2))
    def check(plugins):
        with suppress(InputError, NoEndpoint):
            picker = picker_of([Endpoint("a", waiting=3), Endpoint("b")], config(*plugins))
            for _ in range(2):
                assert all(map(math.isfinite, picker.pick(Request("m", "x" * 300)).scores.values()))
            scored.append(plugins)

    check()
    assert 15 < len(scored) < 300
