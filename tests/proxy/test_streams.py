"""Replies that take time: relaying, backpressure, and clients that leave."""

import asyncio
import socket

import h11
import pytest

from tests.proxy.backend import END, STREAM, holds, sends, sized
from tests.proxy.wire import chunk, request, until

STREAMED = request({"stream": True, "prompt": "x" * 4000})
MIB = 1 << 20


async def held_call(rig, data=STREAMED, **options):
    backend = await rig.behind_proxy(holds, **options)
    wire = await rig.connect(data)
    await until(lambda: backend.calls)
    return backend, backend.calls[0], wire


async def test_each_event_is_relayed_before_the_next_is_sent(rig):
    _, call, wire = await held_call(rig)
    call.write(STREAM + chunk(b"data: 0\n\n"))
    assert (await wire.head()).headers["content-type"] == "text/event-stream"
    for n in range(3):
        assert await wire.piece() == b"data: %d\n\n" % n
        call.write(chunk(b"data: %d\n\n" % (n + 1)))
    call.write(END)
    assert await wire.rest() == b"data: 3\n\n"


async def test_the_first_token_is_the_first_event_and_not_the_headers(rig):
    backend, call, wire = await held_call(rig)
    call.write(STREAM)
    await asyncio.sleep(0.2)
    assert await rig.endpoints("backlog_tokens") == {backend.url: 1000}
    call.write(chunk(b"data: 0\n\n"))
    await wire.head()
    assert await rig.endpoints("backlog_tokens") == {backend.url: 0}
    assert await rig.endpoints("in_flight") == {backend.url: 1}


class Flood:
    """Writes as fast as the proxy takes it."""

    TOTAL = 96

    def __init__(self):
        self.written = 0

    async def __call__(self, call):
        call.write(STREAM)
        while self.written < self.TOTAL:
            call.write(chunk(bytes([self.written]) * MIB))
            await call.writer.drain()
            self.written += 1
        call.write(END)

    async def stalled(self):
        before = self.written
        await asyncio.sleep(0.2)
        return 0 < before == self.written


async def test_a_client_that_does_not_read_holds_the_backend_back_and_loses_nothing(rig):
    flood = Flood()
    await rig.behind_proxy(flood, reply_timeout=0.5)
    wire = await rig.connect(STREAMED)
    await until(flood.stalled)
    await asyncio.sleep(0.7)  # the backend is not to blame for this silence
    assert flood.written < Flood.TOTAL / 2  # what the sockets' buffers hold
    assert (await wire.reply()).body == b"".join(bytes([n]) * MIB for n in range(Flood.TOTAL))


async def test_a_slow_but_steady_reader_gets_the_whole_reply(rig):
    """It frees too little of the kernel's buffer for the proxy to be asked for more."""
    body = bytes(16 * MIB)
    await rig.behind_proxy(sends(sized(body)), idle_timeout=0.3)
    loop, received = asyncio.get_running_loop(), bytearray()
    with socket.create_connection(("127.0.0.1", rig.proxy.clients.listening.port)) as reader:
        reader.setblocking(False)
        await loop.sock_sendall(reader, request(None, "/v1/completions", "Connection: close"))
        for _ in range(60):
            received += await loop.sock_recv(reader, 16_384)
            await asyncio.sleep(0.03)
        while piece := await loop.sock_recv(reader, MIB):
            received += piece
    assert len(received.partition(b"\r\n\r\n")[2]) == len(body)


async def test_a_client_that_never_reads_is_dropped(rig):
    backend = await rig.behind_proxy(Flood(), idle_timeout=0.2)
    await rig.connect(STREAMED)
    await until(lambda: backend.calls and backend.calls[0].closed)


@pytest.mark.parametrize("begun", [b"", STREAM, STREAM + chunk(b"a")], ids=len)
async def test_a_client_that_leaves_cancels_its_request_and_nobody_is_blamed(rig, begun):
    backend, call, wire = await held_call(rig)
    call.write(begun)
    await asyncio.sleep(0.02)
    wire.close()
    await until(lambda: call.closed)
    assert len(backend.calls) == 1
    assert await rig.endpoints("state") == {backend.url: "up"}


async def test_clients_that_leave_at_once_leave_nothing_in_flight(rig):
    backend = await rig.behind_proxy(holds)
    for turns in range(40):
        wire = await rig.connect(STREAMED)
        for _ in range(turns % 8):
            await asyncio.sleep(0)
        wire.close()
    await rig.expect("in_flight", {backend.url: 0})
    await until(lambda: all(call.closed for call in backend.calls))


async def test_a_client_that_only_finished_sending_gets_its_reply(rig):
    _, call, wire = await held_call(rig)
    wire.writer.write_eof()
    await asyncio.sleep(0.2)
    call.write(sized(b"late"))
    assert (await wire.reply()).body == b"late"
    assert await wire.ended()


@pytest.mark.parametrize("begun", [STREAM + chunk(b"ab"), sized(b"abcd")[:-2]], ids=len)
async def test_a_reply_that_breaks_off_does_not_look_whole_and_is_not_sent_again(rig, begun):
    backends = [await rig.backend(sends(begun, then_close=True)) for _ in range(2)]
    await rig.start(*backends)
    with pytest.raises(h11.RemoteProtocolError, match="without sending complete message body"):
        await rig.complete()
    assert sum(len(backend.calls) for backend in backends) == 1


async def test_an_http_1_0_client_learns_of_a_broken_reply_by_a_reset(rig):
    _, call, wire = await held_call(rig, request(version="1.0"))
    call.write(STREAM + chunk(b"ab"))
    await wire.head()
    call.close()
    with pytest.raises(ConnectionResetError):
        await wire.rest()


async def test_a_silent_backend_times_out_but_a_slow_stream_does_not(rig):
    _, call, wire = await held_call(rig, reply_timeout=0.3)
    call.write(STREAM)
    for _ in range(10):
        await asyncio.sleep(0.05)
        call.write(chunk(b"."))
    call.write(END)
    assert (await wire.reply()).body == b"." * 10
    assert (await wire.ask(STREAMED)).error == (504, "endpoint_timeout")
