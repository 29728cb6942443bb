"""HTTP/1.1 on both sides of the proxy."""

import asyncio
import json
from contextlib import suppress

import pytest

from tests.proxy.backend import END, STREAM, holds, sends, sized
from tests.proxy.wire import chunk, get, request, until

BODY = b'{"model": "m", "prompt": "hi"}'
POST = b"POST /v1/completions HTTP/1.1\r\nHost: proxy\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"


async def echo(call):
    call.write(sized(call.body))


@pytest.mark.parametrize(
    "path",
    [
        "completions",
        "chat/completions",
        "responses",
        "messages",
        "messages/count_tokens",
        "embeddings",
    ],
)
async def test_each_api_reaches_a_backend_unchanged_and_the_reply_names_it(rig, path):
    backend = await rig.behind_proxy(echo)
    reply = await rig.ask(request(BODY, f"/v1/{path}?beta=true"))
    assert (reply.status, reply.body, reply.endpoint) == (200, BODY, backend.name)
    assert backend.calls[0].target == f"/v1/{path}?beta=true"


async def test_other_paths_reach_no_backend_unless_they_are_allowed(rig):
    backend = await rig.behind_proxy(allowed_paths=("/tokenize", "/v1/audio/*"))
    for path in [
        "/sleep",
        "/metrics",
        "/endpoints",
        "/tokenize/more",
        "/v1/completions/",
        "/v1/completions/../../sleep",
        "//v1/completions",
        "/v1/audio/../../sleep",
        "/v1/audio/%2e%2e/%2e%2e/sleep",
        "/v1/audio/..;/sleep",
        "/v1/audio/a\\..\\sleep",
        "/v1/audiobook",
    ]:
        assert (await rig.ask(request(BODY, path))).error == (404, "unknown_path"), path
    assert backend.calls == []
    for data in (get("/tokenize"), request(b"--form", "/v1/audio/transcriptions")):
        assert (await rig.ask(data)).status == 200


async def test_a_wrong_method_is_told_the_right_one(rig):
    await rig.behind_proxy()
    reply = await rig.ask(get("/v1/completions"))
    assert (reply.error, reply.headers["allow"]) == ((405, "method_not_allowed"), "POST")


async def test_an_endpoints_path_is_kept_and_a_host_in_the_target_is_ignored(rig):
    backend = await rig.backend(base="/team/a")
    await rig.start(endpoints=(backend.url + "/v1/",))
    await rig.ask(request(BODY, f"http://127.0.0.1:{rig.proxy.admin_listening.port}/v1/messages"))
    assert backend.calls[0].target == "/team/a/v1/messages"


async def test_connections_are_kept_alive_on_both_sides_even_after_an_error(rig):
    backend, wire = await rig.behind_proxy(), await rig.connect()
    sent = [request(), request(b"not json"), request(BODY, "/nowhere"), request()]
    assert [(await wire.ask(data)).status for data in sent] == [200, 400, 404, 200]
    assert (await rig.complete()).status == 200
    assert len({call.writer for call in backend.calls}) == 1


async def test_pipelined_requests_are_answered_in_order(rig):
    await rig.behind_proxy(echo)
    bodies = [json.dumps({"prompt": str(n) * 30_000}).encode() for n in range(30)]
    wire = await rig.connect(b"".join(request(body) + get("/healthz") for body in bodies))
    for body in bodies:
        assert (await wire.reply()).body == body
        assert (await wire.reply()).json["status"] == "ok"


async def test_a_client_that_asks_to_close_is_closed_but_its_backend_is_not(rig):
    backend = await rig.behind_proxy()
    wire = await rig.connect(request(BODY, "/v1/completions", "Connection: close") + request())
    assert (await wire.reply()).headers["connection"] == "close"
    assert await wire.ended()
    assert [call.closed for call in backend.calls] == [False]


@pytest.mark.parametrize(
    ("sent", "closes"),
    [
        (sized(b"one two"), False),
        (STREAM + chunk(b"one ") + b"3;ext=1\r\ntwo\r\n0\r\nTrailer: x\r\n\r\n", False),
        (b"HTTP/1.1 200 OK\r\n\r\none two", True),
        (b"HTTP/1.0 200 OK\r\n\r\none two", True),
        (sized(b"one two", 200, "Connection: close"), True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + sized(b"one two"), False),
        (sized(b"one two") + sized(b"a reply that nobody asked for"), False),
    ],
    ids=["sized", "chunked", "close", "1.0", "sized, close", "after 100", "surplus"],
)
async def test_each_framing_of_a_reply_is_relayed_on_a_connection_that_lasts(rig, sent, closes):
    await rig.behind_proxy(sends(sent, closes))
    wire = await rig.connect()
    for _ in range(2):
        reply = await wire.ask(request())
        assert (reply.status, reply.interim, reply.body) == (200, [], b"one two")


@pytest.mark.parametrize(
    ("method", "sent"),
    [
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n"),
        ("GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"),
        ("HEAD", STREAM),
    ],
)
async def test_a_reply_without_a_body_is_not_waited_on(rig, method, sent):
    await rig.behind_proxy(sends(sent), allowed_paths=("/page",))
    wire = await rig.connect()
    for path in ("/page", "/page"):
        reply = await wire.ask(request(b"", path, method=method))
        assert (reply.status, reply.body) == (int(sent[9:12]), b"")
    assert (await wire.ask(request(b"", "/healthz", method="HEAD"))).status == 200
    assert (await wire.ask(get("/healthz"))).json["status"] == "ok"


async def test_early_hints_are_relayed(rig):
    await rig.behind_proxy(sends(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + sized()))
    assert (await rig.complete()).interim == [103]


async def test_an_http_1_0_client_gets_a_stream_that_ends_at_the_close(rig):
    backend = await rig.behind_proxy()
    wire = await rig.connect()
    old = request(BODY, "/v1/completions", "Connection: keep-alive", version="1.0")
    assert (await wire.ask(old)).headers["connection"] == "keep-alive"
    backend.serve = sends(STREAM + chunk(b"one") + END)
    reply = await wire.ask(old)
    assert reply.body == b"one"
    assert "transfer-encoding" not in reply.headers


async def test_a_chunked_request_that_trickles_in_arrives_whole_and_sized(rig):
    backend, wire = await rig.behind_proxy(), await rig.connect()
    for byte in POST + CHUNKED + b"\r\n" + chunk(BODY[:9]) + chunk(BODY[9:]) + b"0\r\nT: 1\r\n\r\n":
        wire.send(bytes([byte]))
        await asyncio.sleep(0)
    assert (await wire.reply()).status == 200
    (call,) = backend.calls
    assert call.body == BODY
    assert call.headers.keys() == {"host", "via", "content-length"}


async def test_a_large_body_goes_both_ways(rig):
    await rig.behind_proxy(echo)
    body = json.dumps({"prompt": "0123456789" * 1_000_000}).encode()
    assert (await rig.ask(request(body))).body == body


async def test_a_client_that_expects_100_continue_gets_it_before_it_sends_the_body(rig):
    backend = await rig.behind_proxy()
    data = request(BODY, "/v1/completions", "Expect: 100-Continue")
    wire = await rig.connect(data.removesuffix(BODY))
    assert await wire.read() == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert (await wire.ask(BODY)).status == 200
    assert "expect" not in backend.calls[0].headers


async def test_an_offer_to_upgrade_is_declined_and_the_body_is_still_read(rig):
    backend = await rig.behind_proxy(echo)
    offer = ["Connection: Upgrade, HTTP2-ProxySettings", "Upgrade: h2c", "HTTP2-ProxySettings: AA"]
    wire = await rig.connect(request(BODY, "/v1/completions", *offer) * 2)
    assert [(await wire.reply()).body for _ in range(2)] == [BODY, BODY]
    assert backend.calls[0].headers.keys() == {"host", "via", "content-length"}


async def test_hop_by_hop_headers_stop_at_the_proxy_and_others_pass(rig):
    hops = ["Connection: keep-alive, X-Hop", "X-Hop: 1", "Keep-Alive: timeout=5", "TE: trailers"]
    hops += ["Proxy-Authorization: x", "Trailer: X", "X-Apportion-Endpoint: forged"]
    backend = await rig.backend(sends(sized(b"{}", 200, *hops, "X-Request-Id: 7")))
    await rig.start(backend, endpoint_key="the proxy's own")
    reply = await rig.ask(request(BODY, "/v1/messages", *hops, "Authorization: Bearer k"))
    assert backend.calls[0].headers == {
        "host": f"127.0.0.1:{backend.port}",
        "authorization": "Bearer k",
        "via": "1.1 apportion",
        "content-length": str(len(BODY)),
    }
    assert reply.headers.pop("x-apportion-request-id")
    assert reply.headers == {
        "x-request-id": "7",
        "x-apportion-endpoint": backend.name,
        "content-length": "2",
    }
    await rig.complete()
    assert "authorization" not in backend.calls[1].headers


MALFORMED, TOO_LARGE = (400, "malformed_request"), (413, "body_too_large")
REFUSED = {
    "length and chunks": (POST + b"Content-Length: 5\r\n" + CHUNKED + b"\r\n" + END, MALFORMED),
    "chunks and length": (POST + CHUNKED + b"Content-Length: 5\r\n\r\n" + END, MALFORMED),
    "two lengths": (POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ", MALFORMED),
    "a list of lengths": (POST + b"Content-Length: 2, 3\r\n\r\n{} ", MALFORMED),
    "a signed length": (POST + b"Content-Length: +2\r\n\r\n{}", MALFORMED),
    "a space before the colon": (POST + b"Content-Length : 2\r\n\r\n{}", MALFORMED),
    "a folded line": (POST + b"X: 1\r\n Content-Length: 2\r\n\r\n{}", MALFORMED),
    "a bare line feed": (POST + b"X: 1\nContent-Length: 2\r\n\r\n{}", MALFORMED),
    "chunked twice": (POST + CHUNKED * 2 + b"\r\n" + END, MALFORMED),
    "an unknown coding": (POST + b"Transfer-Encoding: identity\r\n\r\n", MALFORMED),
    "chunks in HTTP/1.0": (POST.replace(b"1.1", b"1.0") + CHUNKED + b"\r\n" + END, MALFORMED),
    "a bad chunk size": (POST + CHUNKED + b"\r\n0x2\r\n{}\r\n" + END, MALFORMED),
    "an overlong chunk": (POST + CHUNKED + b"\r\n1\r\n{}\r\n" + END, MALFORMED),
    "no host": (b"POST /v1/completions HTTP/1.1\r\n\r\n", MALFORMED),
    "two hosts": (POST + b"Host: other\r\n\r\n", MALFORMED),
    "TLS": (b"\x16\x03\x01\x02\x00\x01", MALFORMED),
    "gzip": (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n", (501, "coding_not_supported")),
    "HTTP/2": (POST.replace(b"1.1", b"2.0") + b"\r\n", (505, "http_version_not_supported")),
    "another expectation": (POST + b"Expect: more\r\n\r\n", (417, "expectation_failed")),
    "a long body": (request(b"x" * 3_000_000), TOO_LARGE),
    "long chunks": (POST + CHUNKED + b"\r\n" + chunk(b"x" * 600) * 2 + END, TOO_LARGE),
    "a long body to come": (
        POST + b"Expect: 100-continue\r\nContent-Length: 1001\r\n\r\n",
        TOO_LARGE,
    ),
    "a long header": (POST + b"X: %b\r\n\r\n" % (b"x" * 500), (431, "headers_too_large")),
    "an endless header": (POST + b"X: " + b"x" * 500, (431, "headers_too_large")),
    "a long target": (get("/" + "x" * 500), (431, "headers_too_large")),
}


@pytest.mark.parametrize(("data", "error"), REFUSED.values(), ids=list(REFUSED))
async def test_ambiguous_framing_and_excess_are_refused_and_end_the_connection(rig, data, error):
    backend = await rig.behind_proxy(max_body_bytes=1000, max_header_bytes=500)
    wire = await rig.connect(data)
    reply = await wire.reply()
    assert (reply.error, reply.interim) == (error, [])
    assert await wire.ended()
    assert backend.calls == []


async def test_a_body_of_just_the_limit_passes(rig):
    await rig.behind_proxy(max_body_bytes=len(BODY))
    assert (await rig.ask(request(BODY))).status == 200


@pytest.mark.parametrize(
    "sent",
    [
        b"SSH-2.0\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n" + CHUNKED + b"\r\n" + END,
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\nab",
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * 70_000,
    ],
    ids=["not HTTP", "length and chunks", "two lengths", "gzip", "upgrade", "endless header"],
)
async def test_an_ambiguous_reply_is_not_relayed(rig, sent):
    backend = await rig.behind_proxy(sends(sent))
    assert (await rig.complete()).error == (502, "invalid_reply")
    await until(lambda: backend.calls[0].closed)


async def test_an_idle_client_is_closed_and_one_that_stops_midway_gets_408(rig):
    await rig.behind_proxy(idle_timeout=0.1)
    idle = await rig.connect()
    for wire in [await rig.connect(data) for data in (POST, request(BODY)[:-1])]:
        assert (await wire.reply()).error == (408, "request_timeout")
    assert await idle.ended()


@pytest.mark.parametrize("start", [POST + b"X: ", b"\r\n"], ids=["a header", "blank lines"])
async def test_a_head_that_trickles_in_gets_one_timeout_in_all(rig, start):
    await rig.behind_proxy(idle_timeout=0.2)
    wire = await rig.connect(start)
    ending = asyncio.create_task(wire.read())
    await until(lambda: ending.done() or wire.writer.is_closing() or wire.send(start[-1:]))
    with suppress(ConnectionError):  # the close may cross a byte
        assert (await ending)[:12] == (b"HTTP/1.1 408" if start.strip() else b"")


async def test_waiting_for_a_backend_is_not_idleness(rig):
    backend = await rig.behind_proxy(holds, idle_timeout=0.1)
    wire = await rig.connect(request())
    await asyncio.sleep(0.4)
    backend.calls[0].write(sized())
    assert (await wire.reply()).status == 200
