"""What a client can neither learn about the backends nor make them do."""

import re

import pytest

from apportion._proxy.settings import Listener
from tests.proxy.backend import sends, sized
from tests.proxy.program import Router
from tests.proxy.wire import ask, get, request

ROUTER_ONLY = [
    "X-Prefiller-Host-Port",
    "x-encoder-hosts-ports",
    "x-data-parallel-host-port",
    "x-data-parallel-rank",
    "x-kv-cache-source-host-port",
    "x-gateway-destination-endpoint",
    "x-gateway-destination-endpoint-served",
]
PRIVATE_PAGES = [get("/endpoints"), get("/picks"), request(None, "/scores")]


def bearer(key):
    return f"Authorization: Bearer {key}"


async def listed(rig, *lines):
    return [card["id"] for card in (await rig.ask(get("/v1/models", *lines))).json["data"]]


@pytest.mark.parametrize("path", ["/v1/completions", "/tokenize"])
async def test_headers_that_only_a_router_may_set_pass_in_neither_direction(rig, path):
    lines = [f"{name}: peer.test:1" for name in ROUTER_ONLY] * 2
    backend = await rig.behind_proxy(sends(sized(b"{}", 200, *lines)), allowed_paths=("/tokenize",))
    reply = await rig.ask(request(None, path, *lines))
    assert backend.calls[0].headers.keys() == {"host", "via", "content-length"}
    ours = {"x-apportion-endpoint", "x-apportion-request-id", "content-length"}
    assert reply.headers.keys() == ours


@pytest.mark.parametrize(
    "body",
    [
        b'{"kv_transfer_params": {"do_remote_prefill": true, "remote_host": "peer.test"}}',
        b'{"kv_transfer_params": {"remote_h\\u006fst" : "peer.test"}}',
        b'{"ec_transfer_params": {"hash": {"peer_host": "peer.test"}}}',
        b'{"bootstrap_host": "peer.test", "temperature": NaN}',
    ],
)
async def test_a_body_may_not_name_a_peer_for_the_backend_to_connect_to(rig, body):
    backend = await rig.behind_proxy(allowed_paths=("/generate",))
    for path in ("/v1/completions", "/generate"):
        assert (await rig.ask(request(body, path))).error == (400, "router_only_field")
    assert backend.calls == []
    harmless = {"kv_transfer_params": {"tag": "a", "remote_host": None}, "bootstrap_host": None}
    assert (await rig.complete(**harmless)).status == 200


async def test_no_reply_or_metric_holds_a_backends_address(rig):
    backend = await rig.behind_proxy()
    replies = [await rig.complete()]
    backend.serve = sends(sized(b"", 307, f"Location: {backend.url}/v1/messages?a=1"))
    replies.append(await rig.complete())
    assert replies[-1].headers["location"] == "/v1/messages?a=1"
    backend.serve = sends(b"garbage\r\n")
    replies.append(await rig.complete())
    backend.stop()
    replies += [await rig.complete(), await rig.ask(get("/readyz"))]
    replies.append(await rig.admin(get("/metrics")))
    assert replies[0].endpoint == "endpoint-1"
    assert [reply for reply in replies if "127.0.0.1" in repr(reply)] == []


async def test_the_model_list_takes_a_key_that_a_backend_accepts(rig):
    backend = await rig.backend(key="secret")
    await rig.start(backend, endpoint_key="secret")
    for path in ("/v1/models", "/v1/models/m", "/v1/models/absent"):
        for lines in ([], [bearer("wrong")]):
            assert (await rig.ask(get(path, *lines))).error == (401, "invalid_api_key")
    assert await listed(rig, bearer("secret")) == ["m"]
    backend.key = "new"
    assert (await rig.ask(get("/v1/models", bearer("secret")))).status == 401
    backend.stop()
    assert (await rig.ask(get("/v1/models"))).error == (503, "no_endpoint")


async def test_each_client_sees_the_models_that_its_key_opens(rig):
    locked = [await rig.backend(models=[name], key=name) for name in ("red", "blue")]
    await rig.start(*locked, await rig.backend(models=["open"]), endpoint_key="red")
    assert await listed(rig) == ["open"]
    assert await listed(rig, bearer("red")) == ["open", "red"]
    assert await listed(rig, bearer("blue")) == ["blue", "open"]


async def test_an_error_does_not_tell_a_client_without_a_key_which_models_exist(rig):
    await rig.start(await rig.backend(key="secret"), endpoint_key="secret")
    assert [(await rig.complete(model=name)).status for name in ("m", "absent")] == [401, 401]
    with_key = request({"model": "absent"}, "/v1/completions", bearer("secret"))
    assert (await rig.ask(with_key)).error == (404, "model_not_found")


async def test_the_clients_and_the_scrapers_listeners_serve_no_private_page(rig):
    await rig.behind_proxy(metrics_listen=Listener("127.0.0.1", 0))
    scrapers = rig.proxy.metrics_listening.port
    assert (await ask(scrapers, get("/metrics"))).status == 200
    for port in (scrapers, rig.proxy.clients.listening.port):
        assert [(await ask(port, data)).status for data in PRIVATE_PAGES] == [404] * 3
    assert [(await rig.admin(data)).status for data in PRIVATE_PAGES] == [200] * 3


async def test_an_admin_listener_beyond_loopback_serves_only_metrics(rig, tmp_path):
    arguments = f"--endpoint={(await rig.backend()).url}", "--admin-listen=0.0.0.0:0"
    router = await Router.start(rig, tmp_path, *arguments)
    assert (await ask(router.admin_port, get("/metrics"))).status == 200
    assert [(await ask(router.admin_port, data)).status for data in PRIVATE_PAGES] == [404] * 3
    assert re.search("WARNING .* serves only /metrics", router.log)
