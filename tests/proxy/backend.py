"""A mock model server. As a program, it prints its port and takes a moment over each request."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

import h11

from tests.proxy.wire import chunk, fields_of

STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
END = chunk(b"")


def sized(body=b"{}", status=200, *lines):
    head = [f"HTTP/1.1 {status} Status", *lines, f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(head).encode() + body


def sends(data, then_close=False):
    async def serve(call):
        call.write(data)
        if then_close:
            call.close()

    return serve


async def holds(call):
    """The test writes the reply."""


@dataclass
class Call:
    method: str
    target: str
    headers: dict
    body: bytes
    writer: asyncio.StreamWriter

    def write(self, data):
        self.writer.write(data)

    def close(self):
        self.writer.close()

    @property
    def closed(self):
        return self.writer.is_closing()


class Backend:
    def __init__(self, serve=None, models=("m",), metrics=None, key=None, tls=None, base=""):
        self.serve = serve or sends(sized())
        self.models = models
        self.metrics = metrics
        self.key = key
        self.calls = []
        self.awake = asyncio.Event()  # cleared, it accepts connections and answers nothing
        self.awake.set()
        self.scrapes = 0
        self._tls, self._base = tls, base
        self._writers = set()

    async def start(self, host="127.0.0.1", port=0):
        self._server = await asyncio.start_server(self._converse, host, port, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://{host}:{self.port}{self._base}"
        return self

    def stop(self, sparing=None):
        """Close every connection, but for that of the call to spare."""
        self._server.close()
        self.awake.set()
        for writer in self._writers - {sparing and sparing.writer}:
            writer.transport.abort()

    async def _converse(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError, h11.RemoteProtocolError):
            while call := await _read_call(reader, writer):
                await self._answer(call)
        self._writers.discard(writer)
        writer.close()

    async def _answer(self, call):
        await self.awake.wait()
        page = call.target.removeprefix(self._base)
        if self.key and call.headers.get("authorization") != f"Bearer {self.key}":
            call.write(sized(status=401))
        elif page not in ("/v1/models", "/metrics"):
            self.calls.append(call)
            await self.serve(call)
        elif page == "/metrics":
            self.scrapes += 1
            call.write(self.metrics or sized(status=404))
        elif self.models is None:
            call.write(sized(status=404))
        elif isinstance(self.models, bytes):
            call.write(self.models)
        else:
            cards = [{"id": name, "root": "/srv/weights"} for name in self.models]
            call.write(sized(json.dumps({"data": cards}).encode()))


async def _read_call(reader, writer):
    parser, head, body = h11.Connection(h11.SERVER), None, bytearray()
    while True:
        event = parser.next_event()
        if event is h11.NEED_DATA:
            parser.receive_data(await reader.read(1 << 18))
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif isinstance(event, h11.EndOfMessage):
            assert not parser.trailing_data[0], "the proxy sent bytes after a request"
            return Call(head.method.decode(), head.target.decode(), fields_of(head), body, writer)
        else:
            return None


async def _main():
    async def serve(call):
        await asyncio.sleep(0.02)
        call.write(sized())

    print((await Backend(serve).start()).port, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_main())
