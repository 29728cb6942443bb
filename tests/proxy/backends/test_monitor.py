"""The metrics that the proxy reads, and those that it serves."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from apportion._proxy.backends import monitor
from tests.proxy.backend import STREAM, sends, sized
from tests.proxy.rig import PROMPT
from tests.proxy.wire import chunk, get, request, until

BUSY = sized(b"vllm:num_requests_waiting 30\nvllm:num_requests_running 50\n")
IDLE = sized(b"vllm:num_requests_waiting 0\nvllm:num_requests_running 0\n")


async def expect_waiting(rig, backend, count):
    async def shown():
        return (await rig.endpoints("gauges"))[backend.url]["waiting"] == count

    await until(shown)


async def test_scraped_load_moves_a_prompt_off_its_endpoint(rig):
    backends = [await rig.backend(metrics=IDLE) for _ in range(2)]
    await rig.start(*backends)
    home, other = await rig.home_of_prompt(*backends)
    home.metrics = BUSY
    scrapes = home.scrapes
    await until(lambda: home.scrapes > scrapes + 2)
    assert (await rig.complete(prompt=PROMPT)).endpoint == other.name


@pytest.mark.parametrize(
    "broken",
    [
        None,
        sized(status=500),
        sized(b"\xff<html>vllm:num_requests_waiting{"),
        sized(b"vllm:num_requests_waiting NaN\n"),
        b"not HTTP\r\n\r\n",
    ],
    ids=["gone", "500", "garbage", "NaN", "not HTTP"],
)
async def test_a_backend_whose_metrics_break_still_serves_and_its_old_load_is_dropped(
    rig, monkeypatch, broken
):
    monkeypatch.setattr(monitor, "_STALE_AFTER", 0.1)
    backend = await rig.backend(metrics=BUSY)
    await rig.start(backend)
    await expect_waiting(rig, backend, 30)
    backend.metrics = broken
    await expect_waiting(rig, backend, None)
    assert (await rig.complete()).status == 200
    backend.metrics = IDLE
    await expect_waiting(rig, backend, 0)


async def test_a_redirect_does_not_lead_a_scrape_to_another_server(rig):
    other = await rig.backend()
    moved = sized(b"", 307, f"Location: {other.url}/metrics")
    backend = await rig.backend(sends(BUSY), metrics=moved)
    await rig.start(backend)
    await expect_waiting(rig, backend, 30)
    assert (backend.calls[0].target, other.scrapes) == ("/metrics/", 0)


async def test_the_operators_listener_counts_what_happened(rig):
    backends = [await rig.backend() for _ in range(2)]
    await rig.start(*backends)
    bad, good = await rig.home_of_prompt(*backends)
    bad.serve, good.serve = sends(sized(status=500)), sends(STREAM + chunk(b"a"))
    await (await rig.connect(request({"prompt": PROMPT, "stream": True}))).head()
    await rig.complete(model="unknown")
    page = (await rig.admin(get("/metrics"))).body.decode()
    samples = {
        (sample.name.removeprefix("apportion_route_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }
    expected = {
        ("failures_total", bad.name, "status"): 1,
        ("retries_total",): 1,
        ("replies_total", good.name, "200"): 1,
        ("in_flight", good.name): 1,
        ("in_flight", bad.name): 0,
        ("endpoint_up", bad.name): 1,
        ("first_token_seconds_count", good.name, "m"): 1,
        ("errors_total", "model_not_found"): 1,
    }
    assert {key: samples[key] for key in expected} == expected


async def test_the_scores_behind_a_pick_are_shown_without_its_prompt(rig):
    backends = [await rig.backend() for _ in range(2)]
    await rig.start(*backends)
    home, other = await rig.home_of_prompt(*backends)
    foreseen = (await rig.admin(request({"prompt": PROMPT}, "/scores"))).json
    assert foreseen[home.name] > foreseen[other.name]
    await rig.complete(prompt=PROMPT)
    picks = (await rig.admin(get("/picks"))).json
    assert len(picks) == 2
    assert picks[0] == {"endpoint": home.name, "uncached_tokens": 0, "scores": foreseen}
    assert (await rig.admin(request(b"{", "/scores"))).status == 400
