"""Queues, shedding and the headers of a pick, as clients and backends see them."""

import asyncio

import pytest

from tests.proxy.backend import STREAM, holds, sized
from tests.proxy.configs import (
    config,
    listing,
    metric,
    one_at_a_time,
    prefill_and_decode,
    reaches,
    written,
)
from tests.proxy.wire import chunk, get, request, until

OBJECTIVES = {"gold": 10, "batch": -1}


def named(name, *lines, **fields):
    return request(fields, "/v1/completions", f"X-Request-Id: {name}", *lines)


async def busy_backend(rig, tmp_path, **flow_control):
    path = written(tmp_path / "config", one_at_a_time(**flow_control))
    backend = await rig.behind_proxy(holds, config=path, objectives=OBJECTIVES)
    await rig.connect(named("first"))
    await until(lambda: backend.calls)
    return backend


async def queue(rig, *requests):
    wires = []
    for each in requests:
        queued = await metric(rig, "queued")
        wires.append(await rig.connect(each))
        await until(reaches(rig, "queued", queued + 1))
    return wires


async def served_in_turn(backend, count):
    for number in range(count):
        await until(lambda number=number: len(backend.calls) == number + 1)
        backend.calls[number].write(sized())
    return [call.headers["x-request-id"] for call in backend.calls]


async def test_higher_priorities_go_first_and_tenants_take_turns(rig, tmp_path):
    backend = await busy_backend(rig, tmp_path)
    await queue(
        rig,
        named("batch", "x-llm-d-inference-objective: batch"),
        *(named(name, f"x-llm-d-inference-fairness-id: {name[0]}") for name in ("a1", "a2", "b1")),
        named("gold", "X-Gateway-Inference-Objective: gold"),
    )
    assert await metric(rig, "queued", priority="0") == 3
    assert await served_in_turn(backend, 6) == ["first", "gold", "a1", "b1", "a2", "batch"]
    shown = (await rig.admin(get("/requests/b1"))).json
    assert (shown["tenant"], shown["priority"]) == ("b", 0)
    assert shown["queue_ms"] > 0


async def test_a_full_queue_and_an_expired_wait_get_429(rig, tmp_path):
    await busy_backend(rig, tmp_path, maxRequests="1", defaultRequestTTL="1s")
    (waiting,) = await queue(rig, request())
    full, expired = await rig.complete(), await waiting.reply()
    assert (full.error, expired.error) == (
        (429, "rejected_saturated"),
        (429, "rejected_ttl_expired"),
    )
    reasons = [each.headers["x-llm-d-request-dropped-reason"] for each in (full, expired)]
    assert reasons == ["rejected-saturated", "rejected-ttl-expired"]
    assert (await waiting.ask(get("/healthz"))).status == 200


async def test_a_client_that_leaves_the_queue_costs_the_backend_nothing(rig, tmp_path):
    backend = await busy_backend(rig, tmp_path)
    leaver, _ = await queue(rig, named("leaver"), named("stayer"))
    leaver.close()
    await until(reaches(rig, "queued", 1))
    assert await served_in_turn(backend, 2) == ["first", "stayer"]
    shown = (await rig.admin(get("/requests/leaver"))).json
    assert (shown["status"], shown["error"], shown["attempts"]) == (499, "client_left", [])


@pytest.mark.parametrize("joins", [True, False])
async def test_a_request_waits_for_an_empty_pool_to_fill(rig, tmp_path, joins):
    path = written(tmp_path / "config", one_at_a_time(defaultRequestTTL="60s" if joins else "1s"))
    await rig.start(endpoints_file=listing(tmp_path / "list"), config=path)
    (waiting,) = await queue(rig, request())
    if joins:
        listing(tmp_path / "list", late=(await rig.backend(), {}))
        assert (await waiting.reply()).endpoint == "late"
    else:
        reply = await waiting.reply()
        assert reply.error == (503, "no_endpoint")
        assert reply.headers["x-llm-d-request-dropped-reason"] == "rejected-no-endpoints"


async def test_an_unknown_model_is_refused_and_does_not_queue(rig, tmp_path):
    await busy_backend(rig, tmp_path)
    assert (await rig.complete(model="absent")).error == (404, "model_not_found")


async def test_our_policy_holds_requests_for_a_busy_backend_and_sends_the_cheapest(rig):
    backend = await rig.behind_proxy(holds)
    await rig.connect(named("first", prompt="a" * 400_000, stream=True))
    await until(lambda: backend.calls)
    sizes = {"long": 400_000, "short": 100_000}
    await queue(rig, *(named(name, prompt=name[0] * n, stream=True) for name, n in sizes.items()))
    backend.calls[0].write(STREAM + chunk(b"data: {}\n\n"))
    await until(lambda: len(backend.calls) > 1)
    assert backend.calls[1].headers["x-request-id"] == "short"


async def test_a_queued_request_survives_a_config_without_a_queue(rig, tmp_path):
    backend = await busy_backend(rig, tmp_path)
    await queue(rig, named("second"))
    written(tmp_path / "config", config("queue-scorer", profile=["queue-scorer"]))
    await until(lambda: len(backend.calls) == 2)


async def test_the_decode_backend_gets_the_request_with_its_prefill_peer(rig, tmp_path):
    prefill, decode = await rig.backend(), await rig.backend()
    roles = {
        "p": (prefill, {"llm-d.ai/role": "prefill"}),
        "d": (decode, {"llm-d.ai/role": "decode"}),
    }
    path = written(tmp_path / "config", prefill_and_decode())
    await rig.start(endpoints_file=listing(tmp_path / "list", **roles), config=path)
    assert (await rig.ask(named("x", "X-Prefiller-Host-Port: 10.0.0.1:1"))).endpoint == "d"
    assert decode.calls[0].headers["x-prefiller-host-port"] == f"127.0.0.1:{prefill.port}"
    shown = (await rig.admin(get("/requests/x"))).json
    assert (shown["prefill"], prefill.calls) == ("p", [])
    assert shown["attempts"][0]["profiles"]["decode"]["dropped"] == {"p": "decode-filter"}

    prefill.stop()
    await rig.expect("state", {prefill.url: "down", decode.url: "up"})
    await rig.complete()
    assert "x-prefiller-host-port" not in decode.calls[1].headers


async def test_data_parallel_ranks_are_reached_through_the_primary_port(rig, tmp_path):
    primary, rank = await rig.backend(), await rig.backend()
    handler = {"type": "data-parallel-profile-handler", "parameters": {"primaryPort": primary.port}}
    await rig.start(rank, config=written(tmp_path / "config", config(handler)))
    replies = await asyncio.gather(rig.complete(), rig.complete())
    assert [each.status for each in replies] == [200, 200]
    named_ranks = [call.headers["x-data-parallel-host-port"] for call in primary.calls]
    assert (named_ranks, rank.calls) == ([f"127.0.0.1:{rank.port}"] * 2, [])
