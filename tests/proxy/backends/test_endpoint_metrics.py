from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from apportion._proxy.backends.endpoint_metrics import EndpointMetrics, read_endpoint_metrics
from apportion._proxy.backends.model_cards import read_models
from tests.proxy.damage import damaged

VLLM = b"""\
# HELP vllm:num_requests_running Requests in batches.
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="m"} 3.0
vllm:num_requests_running{engine="1",model_name="m"} 4.0
vllm:num_requests_waiting{engine="0",model_name="m"} 1.0
vllm:num_requests_waiting{engine="1",model_name="m"} 0.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 1.0
vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.25
vllm:kv_cache_usage_perc{engine="1",model_name="m"} 0.75
vllm:gpu_cache_usage_perc{engine="0",model_name="m"} 0.25
vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="1000"} 1.0
vllm:cache_config_info{block_size="16",engine="1",num_gpu_blocks="1000"} 1.0
vllm:lora_requests_info{max_lora="4",running_lora_adapters="b,a",waiting_lora_adapters="c"} 1.8e+09
vllm:lora_requests_info{max_lora="4",running_lora_adapters="old",waiting_lora_adapters=""} 1.7e+09
"""
SGLANG = b"""\
sglang:num_running_reqs{dp_rank="0",model_name="m",tp_rank="0"} 5.0
sglang:num_running_reqs{dp_rank="0",model_name="m",tp_rank="1"} 5.0
sglang:num_running_reqs{dp_rank="1",model_name="m",tp_rank="0"} 2.0
sglang:num_queue_reqs{dp_rank="0",model_name="m",priority="",tp_rank="0"} 9.0
sglang:num_queue_reqs{dp_rank="0",model_name="m",priority="1",tp_rank="0"} 6.0
sglang:num_queue_reqs{dp_rank="0",model_name="m",priority="2",tp_rank="0"} 3.0
sglang:token_usage{dp_rank="0",model_name="m",tp_rank="0"} 0.5
sglang:max_total_num_tokens{dp_rank="0",model_name="m",tp_rank="0"} 20000.0
"""
VLLM_METRICS = EndpointMetrics(1, 7, 0.5, 16_000, ("a", "b"), ("c",), 4, engines=2)


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (VLLM, VLLM_METRICS),
        (VLLM.replace(b"\n", b"\r\n"), VLLM_METRICS),
        (b'vllm:gpu_cache_usage_perc{model_name="m"} 0.3', EndpointMetrics(kv_cache_usage=0.3)),
        (SGLANG, EndpointMetrics(9, 7, 0.5, 20_000, engines=2)),
        (SGLANG.replace(b"sglang:", b"sglang_"), EndpointMetrics(9, 7, 0.5, 20_000, engines=2)),
        (b"llamacpp:requests_processing 2\nllamacpp:requests_deferred 1\n", EndpointMetrics(1, 2)),
        (b"", EndpointMetrics()),
    ],
    ids=["vLLM", "CRLF", "older vLLM", "SGLang", "underscores", "llama.cpp", "none"],
)
def test_each_servers_names_are_read_and_its_engines_are_summed(page, expected):
    assert read_endpoint_metrics(page) == expected


@pytest.mark.parametrize(
    "rest", [b" NaN", b" +Inf", b" -1", b" 1e300", b" many", b" ", b'{a="b 1', b'{a="\xff"} 1']
)
def test_a_broken_line_spoils_no_other(rest):
    page = b"vllm:num_requests_waiting%b\nvllm:num_requests_running 2" % rest
    assert read_endpoint_metrics(page) == EndpointMetrics(running=2)


@given(st.dictionaries(st.text(st.characters(codec="utf-8")), st.integers(0, 10**6), min_size=1))
def test_the_official_clients_pages_are_summed_whatever_their_labels(waiting):
    registry = CollectorRegistry()
    gauge = Gauge("vllm:num_requests_waiting", "Waiting.", ["engine"], registry=registry)
    for engine, count in waiting.items():
        gauge.labels(engine).set(count)
    assert read_endpoint_metrics(generate_latest(registry)).waiting == sum(waiting.values())


PIECES = [
    *(bytes([byte]) for byte in b'{}"\\,= \t\n\r#-.e9\0\xff'),
    b"NaN",
    b"9" * 400,
    b"\xc2\xb2",
]


def test_a_damaged_page_gives_sound_figures_or_none():
    chance = Random(0)
    for _ in range(1500):
        gauges = read_endpoint_metrics(
            damaged(chance.choice([VLLM, SGLANG]), PIECES, chance, most=12)
        )
        counts = gauges.waiting, gauges.running, gauges.cache_tokens, gauges.max_active_models
        assert all(count is None or 0 <= count < 1e16 for count in counts)
        assert 0 <= (gauges.kv_cache_usage or 0) <= 1


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (b'{"data": [{"id": "a", "created": "today"}, {"id": "b", "parent": "a"}]}', ["a", "b"]),
        (b'{"data": null}', []),
        (b'{"data": [{"name": "a"}]}', None),
        (b"<html>", None),
        (b'{"data": [{"id": "\xff"}]}', None),
        (b'{"data": [{"id": "a", "x": ' + b"[" * 100_000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_list_of_models_needs_only_their_ids(page, names):
    cards = read_models(page)
    assert (cards and [card.id for card in cards]) == names
