"""Backends that fail, die and come back."""

import asyncio
import ssl

import pytest
import trustme

from tests.proxy.backend import STREAM, holds, sends, sized
from tests.proxy.rig import PROMPT
from tests.proxy.wire import get, request, until

NO_PROBES = {"scrape_interval": 60}
FAILURES = {
    "closes": sends(b"", then_close=True),
    "closes after the head": sends(STREAM, then_close=True),
    "garbage": sends(b"garbage\r\n"),
    "500": sends(sized(status=500)),
    "503": sends(sized(status=503)),
    "429": sends(sized(status=429)),
    "404": sends(sized(status=404)),
}


@pytest.mark.parametrize("failure", [*FAILURES.values(), holds], ids=[*FAILURES, "silent"])
async def test_a_request_that_fails_before_its_reply_goes_to_another_endpoint(rig, failure):
    bad, good = await rig.fleet(reply_timeout=0.3)
    bad.serve = failure
    reply = await rig.complete(prompt=PROMPT, stream=True)
    assert (reply.status, reply.endpoint) == (200, good.name)
    assert good.calls[0].body == bad.calls[0].body


@pytest.mark.parametrize("failure", FAILURES.values(), ids=list(FAILURES))
async def test_an_endpoint_that_fails_at_once_does_not_draw_the_traffic(rig, failure):
    async def slow(call):
        await asyncio.sleep(0.005)
        call.write(sized())

    async def client():
        wire = await rig.connect()
        return [(await wire.ask(request())).status for _ in range(25)]

    bad = await rig.backend(failure)
    await rig.start(bad, await rig.backend(slow))
    assert await asyncio.gather(*(client() for _ in range(8))) == [[200] * 25] * 8
    assert 0 < len(bad.calls) < 40


async def test_an_ejected_endpoint_is_better_than_none_and_then_trusted(rig):
    bad, good = await rig.backend(FAILURES["500"]), await rig.backend()
    await rig.start(bad, good)

    async def ejected():
        assert (await rig.complete(prompt=str(len(good.calls)))).status == 200
        return await rig.endpoints("state") == {bad.url: "ejected", good.url: "up"}

    await until(ejected)
    await rig.expect("state", {bad.url: "up", good.url: "up"})
    await until(ejected)
    assert len(bad.calls) == 4  # one more failure was enough
    bad.serve = sends(sized())
    good.stop()
    assert (await rig.complete()).status == 200
    assert (await rig.endpoints("state"))[bad.url] == "up"


@pytest.mark.parametrize(("status", "deliveries"), [(400, 1), (422, 1), (401, 2)])
async def test_a_clients_own_errors_are_relayed_and_eject_no_endpoint(rig, status, deliveries):
    backends = [await rig.backend(sends(sized(b"why", status))) for _ in range(2)]
    await rig.start(*backends)
    for _ in range(10):
        reply = await rig.complete()
        assert (reply.status, reply.body) == (status, b"why")
    assert sum(len(backend.calls) for backend in backends) == 10 * deliveries
    assert set((await rig.endpoints("state")).values()) == {"up"}


async def test_a_request_that_kills_servers_reaches_only_three(rig):
    backends = [await rig.backend(models=["m", f"only{n}"]) for n in range(6)]
    await rig.start(*backends, **NO_PROBES)
    for n, backend in enumerate(backends):
        await rig.complete(model=f"only{n}")  # leaves a pooled connection

        async def die(call, backend=backend):
            backend.stop()

        backend.serve = die
    assert (await rig.complete()).error == (503, "no_endpoint")
    assert sum(len(backend.calls) == 2 for backend in backends) == 3


async def test_any_number_of_dead_endpoints_are_passed_over(rig):
    *dead, alive = await rig.fleet(6, **NO_PROBES)
    for backend in dead:
        backend.stop()
    await asyncio.sleep(0.02)
    assert (await rig.complete(prompt=PROMPT)).endpoint == alive.name


async def test_a_stale_pooled_connection_is_not_a_death(rig):
    home, other = await rig.fleet(**NO_PROBES)

    async def times_out_as_it_is_reused(call):
        if len(home.calls) % 2:
            call.close()
        else:
            call.write(sized())

    home.serve = times_out_as_it_is_reused
    for _ in range(5):
        assert (await rig.complete(prompt=PROMPT)).endpoint == home.name
    assert (len(home.calls), other.calls) == (10, [])
    assert b"apportion_route_failures_total{" not in (await rig.admin(get("/metrics"))).body


async def test_a_connection_that_the_backend_closed_while_idle_is_not_used(rig):
    backend = await rig.behind_proxy(sends(sized(), then_close=True))
    assert [(await rig.complete()).status for _ in range(5)] == [200] * 5
    assert await rig.endpoints("state") == {backend.url: "up"}


async def test_with_none_left_the_answer_is_503_until_one_is_probed_back_in(rig):
    backend = await rig.behind_proxy()
    backend.stop()
    reply = await rig.complete()
    assert (reply.error, reply.headers["retry-after"]) == ((503, "no_endpoint"), "1")
    await rig.expect("state", {backend.url: "down"})
    assert (await rig.ask(get("/healthz"))).json == {"status": "ok", "endpoints": 1, "up": 0}
    await rig.backend(port=backend.port, models=["new"])
    await rig.expect("state", {backend.url: "up"})
    assert (await rig.complete(model="new")).status == 200


async def test_the_proxy_may_start_before_its_backend(rig):
    backend = await rig.backend()
    backend.stop()
    await rig.start(backend)
    assert (await rig.complete()).error == (503, "no_endpoint")
    await rig.backend(port=backend.port)
    await rig.expect("models", {backend.url: ["m"]})
    assert (await rig.complete()).status == 200


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.file = tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(authority.file)
    return authority


def certified(authority, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return context


@pytest.mark.parametrize(
    "serve",
    [sends(sized(b"safe")), sends(b"HTTP/1.1 200 OK\r\n\r\nsafe", then_close=True)],
    ids=["sized", "close"],
)
async def test_a_backend_is_reached_over_tls(rig, authority, serve):
    backend = await rig.backend(serve, tls=certified(authority, "127.0.0.1"))
    await rig.start(backend, ca_file=authority.file)
    assert await rig.endpoints("models") == {backend.url: ["m"]}
    assert [(await rig.complete()).body for _ in range(2)] == [b"safe"] * 2


async def test_a_client_that_leaves_cancels_its_request_over_tls(rig, authority):
    backend = await rig.backend(holds, tls=certified(authority, "127.0.0.1"))
    await rig.start(backend, ca_file=authority.file)
    wire = await rig.connect(request())
    await until(lambda: backend.calls)
    wire.close()
    await until(lambda: backend.calls[0].closed)


@pytest.mark.parametrize("fault", ["name", "issuer"])
async def test_a_backend_with_a_wrong_certificate_gets_nothing(rig, authority, fault, caplog):
    tls = certified(*(authority, "other.test") if fault == "name" else (trustme.CA(), "127.0.0.1"))
    backend = await rig.backend(tls=tls)
    await rig.start(backend, ca_file=authority.file)
    assert (await rig.complete()).error == (503, "no_endpoint")
    assert (backend.calls, backend.scrapes) == ([], 0)
    assert "certificate verify failed" in caplog.text


async def test_under_dns_discovery_the_certificate_is_for_the_name(rig, authority):
    async def resolver(name):
        return ["127.0.0.1"]

    backend = await rig.backend(tls=certified(authority, "llm.test"))
    dns = (f"https://llm.test:{backend.port}",)
    await rig.start(dns=dns, resolver=resolver, ca_file=authority.file)
    assert await rig.endpoints("models") == {backend.url: ["m"]}
    assert (await rig.complete()).endpoint == backend.name
    assert backend.calls[0].headers["host"] == f"llm.test:{backend.port}"
