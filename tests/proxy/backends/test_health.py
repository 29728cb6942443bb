"""Which failures count against a backend, hangs, long replies, and readiness."""

import asyncio
import json
from contextlib import suppress
from itertools import count

import h11
import pytest

from tests.proxy.backend import END, STREAM, holds, sends, sized
from tests.proxy.rig import PROMPT
from tests.proxy.wire import chunk, get, request, until

DIES_AFTER_A_TOKEN = sends(STREAM + chunk(b"data: 0\n\n"), then_close=True)
FAILURES = {
    "500": sends(sized(status=500)),
    "closes": sends(b"", then_close=True),
    "garbage": sends(b"garbage\r\n"),
    "breaks off": DIES_AFTER_A_TOKEN,
}


@pytest.fixture
def quick_hangs(monkeypatch):
    monkeypatch.setattr("apportion._proxy.backends.backend.HUNG_AFTER", 0.5)


async def is_served(rig, key="k", **fields):
    data = request({"stream": True} | fields, "/v1/completions", f"Authorization: Bearer {key}")
    with suppress(h11.RemoteProtocolError):
        return (await rig.ask(data)).status == 200
    return False


async def slow_stream(call):
    call.write(STREAM + chunk(b"data: 0\n\n"))
    await asyncio.sleep(0.01)
    call.write(END)


@pytest.mark.parametrize("clients", ["one key", "a key each"])
async def test_an_endpoint_that_dies_after_its_first_token_is_ejected(rig, caplog, clients):
    numbers = count()

    async def client():
        while (number := next(numbers)) < 100:
            await is_served(rig, "k" if clients == "one key" else number, prompt=str(number))

    dying = await rig.backend(DIES_AFTER_A_TOKEN)
    await rig.start(dying, await rig.backend(slow_stream))
    await asyncio.gather(*(client() for _ in range(4)))
    assert len(dying.calls) < 20
    assert f"({dying.url}) is ejected" in caplog.text


def reports_error(code):
    event = json.dumps({"error": {"message": "why", "code": code}}).encode()
    return sends(STREAM + chunk(b"data: 0\n\n") + chunk(b"data: %b\n\n" % event) + END)


@pytest.mark.parametrize(
    ("serve", "calls"),
    [(DIES_AFTER_A_TOKEN, 1), (reports_error(500), 1), (reports_error(400), 2)],
    ids=["closes", "an event with its own error", "an event with the client's error"],
)
async def test_a_client_is_not_sent_back_to_an_endpoint_that_broke_its_stream(rig, serve, calls):
    dying, _ = await rig.fleet()
    dying.serve = serve
    for _ in range(2):
        await is_served(rig, prompt=PROMPT)
    assert len(dying.calls) == calls


@pytest.mark.parametrize("failure", FAILURES.values(), ids=list(FAILURES))
async def test_one_clients_bad_requests_eject_no_endpoint(rig, caplog, failure):
    async def serve(call):
        await (failure if json.loads(call.body).get("bad") else sends(sized()))(call)

    await rig.start(*[await rig.backend(serve) for _ in range(3)])
    for number in range(30):
        assert not await is_served(rig, "careless", bad=True)
        assert set((await rig.endpoints("state")).values()) == {"up"}
        if number >= 15:
            assert await is_served(rig, "careful", prompt=PROMPT)
    assert await is_served(rig, "careless")
    assert "ejected" not in caplog.text


async def test_the_last_endpoint_that_is_up_is_not_ejected(rig):
    backend = await rig.behind_proxy(DIES_AFTER_A_TOKEN)
    for key in range(5):
        assert not await is_served(rig, key)
    assert await rig.endpoints("state") == {backend.url: "up"}


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_hung_endpoint_is_down_and_its_requests_go_to_another(rig, quick_hangs, streamed):
    hung, other = await rig.fleet()
    hung.awake.clear()
    replies = await asyncio.gather(
        *(rig.complete(prompt=PROMPT, stream=streamed) for _ in range(6))
    )
    assert {(reply.status, reply.endpoint) for reply in replies} == {(200, other.name)}
    assert (await rig.endpoints("state"))[hung.url] == "down"
    hung.awake.set()
    await rig.expect("state", {hung.url: "up", other.url: "up"})


async def test_a_retry_that_meets_a_hung_endpoint_goes_back_to_the_first(rig, quick_hangs):
    async def busy_once(call):
        call.write(sized(status=503 if len(busy.calls) == 1 else 200))

    busy, hung = await rig.fleet()
    busy.serve = busy_once
    hung.awake.clear()
    reply = await rig.complete(prompt=PROMPT)
    assert (reply.status, reply.endpoint) == (200, busy.name)


async def test_a_request_stays_with_a_silent_endpoint_if_there_is_no_other(rig, quick_hangs):
    backend = await rig.behind_proxy()
    backend.awake.clear()
    wire = await rig.connect(request())
    await rig.expect("state", {backend.url: "down"})
    assert (await rig.ask(get("/readyz"))).status == 503
    backend.awake.set()
    assert (await wire.reply()).status == 200


async def test_an_endpoint_that_streams_is_not_hung_though_it_answers_no_scrape(rig, quick_hangs):
    backend = await rig.behind_proxy(sends(STREAM))
    await rig.connect(request({"stream": True}))
    await until(lambda: backend.calls)
    backend.awake.clear()
    for _ in range(20):
        backend.calls[0].write(chunk(b"."))
        await asyncio.sleep(0.05)
    assert await rig.endpoints("state") == {backend.url: "up"}


async def test_an_endpoint_that_stops_listening_may_finish_its_replies(rig, quick_hangs):
    leaving, other = await rig.fleet()
    leaving.serve = holds
    wire = await rig.connect(request({"prompt": PROMPT}))
    await until(lambda: leaving.calls)
    leaving.stop(sparing=leaving.calls[0])
    await rig.expect("state", {leaving.url: "down", other.url: "up"})
    await asyncio.sleep(1)
    leaving.calls[0].write(sized(b"whole"))
    assert ((await wire.reply()).body, other.calls) == (b"whole", [])


async def test_a_client_that_timed_out_is_not_sent_back_to_that_endpoint(rig, monkeypatch):
    monkeypatch.setattr("apportion._proxy.exchange._CLIENT_TIMED_OUT", 0.0)
    stuck, other = await rig.fleet()
    stuck.serve = sends(STREAM)  # its engine hangs, and its HTTP server does not
    wire = await rig.connect(request({"prompt": PROMPT, "stream": True}))
    await until(lambda: stuck.calls)
    wire.close()
    await until(lambda: stuck.calls[0].closed)
    assert (await rig.complete(prompt=PROMPT, stream=True)).endpoint == other.name


def generated(tokens):
    return sized(b"vllm:generation_tokens_total %d\n" % tokens)


@pytest.mark.parametrize("has_metrics", [False, True])
async def test_a_long_unstreamed_reply_is_generated_once_and_arrives(rig, has_metrics):
    async def generates(call):
        for tokens in range(30):
            for backend in backends:
                backend.metrics = generated(tokens) if has_metrics else None
            await asyncio.sleep(0.04)
        call.write(sized(b"whole"))

    backends = [
        await rig.backend(generates, metrics=has_metrics and generated(0)) for _ in range(3)
    ]
    await rig.start(*backends, reply_timeout=0.4)
    assert (await rig.complete()).body == b"whole"
    assert sum(len(backend.calls) for backend in backends) == 1


async def test_an_unstreamed_request_times_out_on_an_engine_that_stands_still(rig):
    await rig.start(await rig.backend(holds, metrics=generated(7)), reply_timeout=0.2)
    assert (await rig.complete()).error == (504, "endpoint_timeout")


async def test_readiness_needs_an_endpoint_that_can_serve_and_liveness_does_not(rig):
    async def probes():
        return [(await rig.ask(get(path))).status for path in ("/readyz", "/healthz")]

    backend = await rig.backend(models=sized(status=503))  # still loading its model
    await rig.start(backend)
    assert await probes() == [503, 200]
    backend.models = ["m"]
    await rig.expect("state", {backend.url: "up"})
    assert await probes() == [200, 200]
    backend.stop()
    await rig.expect("state", {backend.url: "down"})
    assert await probes() == [503, 200]
