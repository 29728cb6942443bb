"""The bound on the bytes held for all clients together."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from tests.proxy.backend import STREAM, holds, sends, sized
from tests.proxy.program import Router
from tests.proxy.wire import Wire, chunk, get, request, until

MIB = 1 << 20
BUDGET_FOR_THREE = {"max_body_bytes": 2 * MIB, "max_held_bytes": 8 * MIB}
LARGE_BODY = b'{"prompt": "%b"}' % (b"x" * (2 * MIB - 100))
LARGE = request(LARGE_BODY)
LARGE_CHUNKED = (
    b"POST /v1/completions HTTP/1.1\r\nHost: proxy\r\nTransfer-Encoding: chunked\r\n\r\n"
    + chunk(LARGE_BODY)
    + chunk(b"")
)


@pytest.mark.parametrize(
    ("data", "count"), [(LARGE, 12), (LARGE_CHUNKED, 4)], ids=["sized", "chunked"]
)
async def test_large_bodies_wait_their_turn_and_small_ones_pass_them(rig, data, count):
    backend = await rig.behind_proxy(holds, idle_timeout=0.5, **BUDGET_FOR_THREE)
    wires = [await rig.connect(data) for _ in range(3)]
    await until(lambda: len(backend.calls) == 3)
    for waiting in range(1, count - 2):
        wires.append(await rig.connect(data[:1000] if data is LARGE else data[: MIB + 1000]))
        await until(lambda waiting=waiting: len(rig.proxy.budget.waiting) == waiting)
        wires[-1].send(data[1000:] if data is LARGE else data[MIB + 1000 :])
    await asyncio.sleep(0.7)  # waiting is not idleness
    backend.serve = sends(sized())
    assert (await rig.complete()).status == 200
    assert len(backend.calls) == 4
    for call in backend.calls[:3]:
        call.write(sized())
    replies = await asyncio.gather(*(wire.reply() for wire in wires))
    assert [reply.status for reply in replies] == [200] * count


async def test_a_body_is_let_go_when_its_stream_begins(rig):
    await rig.behind_proxy(sends(STREAM + chunk(b"a")), **BUDGET_FOR_THREE)
    for _ in range(6):
        assert (await (await rig.connect(LARGE)).head()).status == 200


@pytest.mark.parametrize("then", ["leave", "trickle"])
async def test_uploads_that_do_not_finish_make_way(rig, then):
    await rig.behind_proxy(idle_timeout=0.5, **BUDGET_FOR_THREE)
    unfinished = [await rig.connect(LARGE[:1000]) for _ in range(3)]
    await until(lambda: rig.proxy.budget.held == 3000)
    reply = asyncio.create_task(rig.ask(LARGE))
    while not reply.done():
        for wire in unfinished:
            wire.close() if then == "leave" else wire.send(b"x")
        await asyncio.sleep(0.05)
    assert (await reply).status == 200


async def test_past_the_bound_a_request_is_told_to_try_again_and_probes_still_pass(rig):
    await rig.behind_proxy(max_body_bytes=100_000, max_held_bytes=300_000)
    data = request({"prompt": "x" * 90_000})
    unfinished = [await rig.connect(data[:75_000]) for _ in range(4)]
    await until(lambda: rig.proxy.budget.held == 300_000)
    reply = await rig.ask(data)
    assert (reply.error, reply.headers["retry-after"]) == ((503, "overloaded"), "1")
    assert (await rig.ask(get("/healthz"))).status == 200
    for wire in unfinished:
        wire.close()
    await until(lambda: rig.proxy.budget.held == 0)
    assert (await rig.ask(data)).status == 200


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_by_default_large_bodies_are_all_served_within_the_manifests_memory(rig, tmp_path):
    async def serve(call):
        call.body = b""
        await all_sent.wait()
        call.write(sized())

    async def post(data):
        wire = await Wire.open(router.port)
        rig.callback(wire.close)
        wire.send(data)
        return (await wire.reader.readline()).split()[1]

    backend, all_sent = await rig.backend(serve), asyncio.Event()
    router = await Router.start(rig, tmp_path, f"--endpoint={backend.url}")
    text = request({"prompt": "x" * 30 * MIB})
    many_values = request(b'{"messages": [%b{}]}' % (b"{}," * 10 * MIB))
    posts = asyncio.gather(*map(post, [text] * 20 + [many_values]))
    await until(lambda: len(backend.calls) >= 6, 60)
    await asyncio.sleep(1)
    all_sent.set()
    assert await asyncio.wait_for(posts, 120) == [b"200"] * 21
    status = Path(f"/proc/{router.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 640 * 1024
