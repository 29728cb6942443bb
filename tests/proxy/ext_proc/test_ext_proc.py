"""The endpoint picker, as gRPC's own client sees it through Envoy's own messages."""

import asyncio
import json
import ssl

import grpc
import pytest
import trustme
from grpclib.health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from apportion._model.errors import InputError
from apportion._proxy.server import Proxy
from apportion._proxy.settings import ExtProcSettings, ProxySettings
from harness.gateway import GatewayCall, headers_set, open_channel
from tests.proxy.configs import (
    config,
    listing,
    metric,
    one_at_a_time,
    prefill_and_decode,
    reaches,
    written,
)
from tests.proxy.rig import ANY_PORT, PROMPT
from tests.proxy.wire import get, until

PLAIN = ExtProcSettings(ANY_PORT, health_listen=ANY_PORT, tls=False)
EXT_PROC = "envoy.service.ext_proc.v3.ExternalProcessor"


def body(**fields):
    return json.dumps({"model": "m", "prompt": "hi"} | fields).encode()


def address(backend):
    return f"127.0.0.1:{backend.port}"


async def start(rig, *backends, **options):
    await rig.start(*backends, ext_proc=PLAIN, **options)
    return await rig.enter_async_context(open_channel(rig.proxy.gateway.listening.port))


async def ask(channel, data, *path, **options):
    return await (await GatewayCall(channel).send(data, *path, **options)).answer()


def refused(call):
    return call.refusal.status.code, json.loads(call.refusal.body)["error"]["code"]


async def health(channel, service):
    check = channel.unary_unary("/grpc.health.v1.Health/Check")
    reply = await check(HealthCheckRequest(service=service).SerializeToString(), timeout=10)
    return HealthCheckResponse.ServingStatus.Name(HealthCheckResponse.FromString(reply).status)


async def test_a_request_gets_its_endpoint_and_its_body_back_and_the_reply_is_echoed(rig):
    backend = await rig.backend()
    channel = await start(rig, backend)
    sent = body(prompt="x" * 150_000, stream=True)
    call = await ask(channel, [sent[:10], sent[10:]], headers={"x-request-id": "abc"})
    assert call.destination == address(backend)
    assert call.metadata["envoy.lb"]["x-gateway-destination-endpoint"] == address(backend)
    assert call.head.clear_route_cache
    assert call.headers["content-length"] == str(len(sent))
    assert b"".join(call.pieces) == sent
    assert max(map(len, call.pieces)) == 62_000
    await rig.expect("in_flight", {backend.url: 1})

    added = headers_set(await call.reply_head())
    assert added == {"x-apportion-endpoint": backend.name, "x-apportion-request-id": "abc"}
    assert (await rig.endpoints("backlog_tokens"))[backend.url] == 37_500
    assert await call.reply_piece(b"data: {}\n\n") == (b"data: {}\n\n", False)
    assert (await rig.endpoints("backlog_tokens"))[backend.url] == 0
    usage = b'data: {"usage": {"prompt_tokens": 9, "completion_tokens": 4}}\n\n'
    assert await call.reply_piece(usage, end=True) == (usage, True)
    assert await call.stream.code() == grpc.StatusCode.OK
    shown = (await rig.admin(get("/requests/abc"))).json
    assert (shown["status"], shown["error"], shown["output_length"]) == (200, None, 4)
    assert await metric(rig, "first_token_seconds_count", model="m") == 1


async def test_a_shared_prefix_draws_requests_unless_the_gateway_narrows_the_choice(rig):
    backends = [await rig.backend() for _ in range(3)]
    channel = await start(rig, *backends)

    async def destination(**options):
        call = await ask(channel, body(prompt=PROMPT), **options)
        await call.reply()
        return call.destination

    home = await destination()
    assert {await destination() for _ in range(5)} == {home}
    other = next(address(each) for each in backends if address(each) != home)
    assert await destination(subset=[other, "10.0.0.1:8000"]) == other
    assert refused(await ask(channel, body(), subset=[])) == (503, "no_endpoint")


async def test_requests_without_a_body_with_trailers_or_for_an_unknown_model_are_routed(rig):
    backend = await rig.backend()
    channel = await start(rig, backend)
    listing = await ask(channel, None, "/v1/models")
    assert listing.headers == {"x-gateway-destination-endpoint": address(backend)}
    await listing.reply_head(204, end=True)
    trailed = await ask(channel, body(), trailers=True)
    assert trailed.pieces == [body()]
    await trailed.reply_head()
    await trailed.write(response_trailers={})
    assert (await trailed.stream.read()).HasField("response_trailers")
    # The server checks the key before it says which models it lacks.
    await (await ask(channel, body(model="absent"))).reply(status=404)
    assert await metric(rig, "replies_total", status="404") == 1
    assert await metric(rig, "duration_seconds_count", model="absent") is None


async def test_bad_requests_are_refused_with_an_immediate_response(rig):
    channel = await start(rig, await rig.backend(), max_body_bytes=1000)
    assert refused(await ask(channel, b"{", "/team/v1/chat/completions")) == (400, "invalid_json")
    assert refused(await ask(channel, body(prompt="x" * 1000))) == (413, "body_too_large")
    peer = body(kv_transfer_params={"remote_host": "10.0.0.1"})
    assert refused(await ask(channel, peer)) == (400, "router_only_field")
    buffered = GatewayCall(channel)
    await buffered.write(request_headers={"headers": {}}, protocol_config={"request_body_mode": 2})
    assert refused(await buffered.answer()) == (500, "gateway_misconfigured")
    assert await metric(rig, "errors_total") == 4


async def test_prefill_is_named_for_the_sidecar_and_a_clients_headers_are_removed(rig, tmp_path):
    prefill, decode = await rig.backend(), await rig.backend()
    roles = {
        "p": (prefill, {"llm-d.ai/role": "prefill"}),
        "d": (decode, {"llm-d.ai/role": "decode"}),
    }
    path = written(tmp_path / "config", prefill_and_decode())
    channel = await start(rig, endpoints_file=listing(tmp_path / "list", **roles), config=path)
    forged = ["x-prefiller-host-port", "x-encoder-hosts-ports", "x-gateway-destination-endpoint"]
    call = await ask(channel, body(), headers=dict.fromkeys(forged, "10.0.0.1:1"))
    assert (call.destination, call.headers[forged[0]]) == (address(decode), address(prefill))
    mutation = call.head.header_mutation
    assert {each.append_action for each in mutation.set_headers} == {2}  # overwrite
    assert list(mutation.remove_headers) == ["x-encoder-hosts-ports"]
    leaked = await call.reply_head(headers={forged[0]: address(prefill)}, end=True)
    assert list(leaked.remove_headers) == [forged[0]]


async def test_requests_queue_are_shed_and_leave_the_queue_with_their_stream(rig, tmp_path):
    path = written(tmp_path / "config", one_at_a_time(maxRequests="2"))
    channel = await start(rig, await rig.backend(), config=path, objectives={"gold": 5})
    first = await ask(channel, body())
    leaver = await GatewayCall(channel).send(body())
    gold = await GatewayCall(channel).send(body(), headers={"x-llm-d-inference-objective": "gold"})
    await until(reaches(rig, "queued", 2))
    shed = await ask(channel, body())
    assert refused(shed) == (429, "rejected_saturated")
    reason = headers_set(shed.refusal.headers)["x-llm-d-request-dropped-reason"]
    assert reason == "rejected-saturated"
    first.stream.cancel()
    await gold.answer()
    assert await metric(rig, "queued") == 1
    leaver.stream.cancel()
    await until(reaches(rig, "queued", 0))
    await gold.reply()


async def test_draining_fails_readiness_and_lets_a_reply_end(rig):
    channel = await start(rig, await rig.backend())
    probes = await rig.enter_async_context(open_channel(rig.proxy.gateway.health_listening.port))
    for service in ("liveness", "readiness", "inference-extension", EXT_PROC):
        assert [await health(each, service) for each in (channel, probes)] == ["SERVING"] * 2
    with pytest.raises(grpc.aio.AioRpcError, match="NOT_FOUND"):
        await health(probes, "other")
    call = await ask(channel, body())
    draining = asyncio.create_task(rig.proxy.drain())
    await until(lambda: channel.get_state() != grpc.ChannelConnectivity.READY)
    assert [await health(probes, each) for each in ("liveness", "readiness")] == [
        "SERVING",
        "NOT_SERVING",
    ]
    await call.reply_head()
    assert not draining.done()
    assert await call.reply_piece(b"{}", end=True) == (b"{}", True)
    await asyncio.wait_for(draining, 10)


async def test_tls_is_the_default_with_a_certificate_that_signs_itself(rig):
    await rig.start(await rig.backend(), ext_proc=ExtProcSettings(ANY_PORT))
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    trusting.set_alpn_protocols(["h2"])
    port = rig.proxy.gateway.listening.port
    _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trusting)
    assert writer.get_extra_info("ssl_object").selected_alpn_protocol() == "h2"
    writer.close()


async def test_a_renewed_certificate_is_taken_up_and_a_broken_one_is_not(rig, tmp_path, caplog):
    def issue():
        authority = trustme.CA()
        issued = authority.issue_cert("localhost")
        issued.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
        issued.private_key_pem.write_to_path(tmp_path / "tls.key")
        return authority.cert_pem.bytes()

    async def is_served_under(authority):
        async with open_channel(rig.proxy.gateway.listening.port, authority) as channel:
            return await health(channel, "readiness") == "SERVING"

    settings, first = ExtProcSettings(ANY_PORT, certificate=tmp_path), issue()
    backend = await rig.backend()
    await rig.start(backend, ext_proc=settings)
    assert await is_served_under(first)
    second = issue()
    await until(lambda: "reloaded the certificate" in caplog.text)
    assert await is_served_under(second)
    (tmp_path / "tls.key").write_text("half a key")
    await until(lambda: "keeping the last certificate" in caplog.text)
    assert await is_served_under(second)
    with pytest.raises(InputError, match="are not a PEM certificate and its unencrypted key"):
        Proxy(ProxySettings(listen=None, endpoints=(backend.url,), ext_proc=settings))


async def test_fallbacks_follow_the_pick_if_the_config_asks_for_several(rig, tmp_path):
    backends = [await rig.backend() for _ in range(3)]
    picker = {"type": "max-score-picker", "parameters": {"maxNumOfEndpoints": 2}}
    path = written(tmp_path / "config", config(picker, profile=["max-score-picker"]))
    call = await ask(await start(rig, *backends, config=path), body())
    first, second = call.destination.split(",")
    assert first != second
    assert {first, second} < set(map(address, backends))
    await call.reply()
