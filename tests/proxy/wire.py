"""A client that sends any bytes, and reads replies with h11, which is strict."""

import asyncio
import json
from dataclasses import dataclass, field

import h11

PATIENCE = 10


def request(body=None, path="/v1/completions", *lines, method="POST", version="1.1"):
    """The bytes of a request. A body that is not bytes is sent as JSON."""
    if not isinstance(body, bytes):
        body = json.dumps({"model": "m", "prompt": "hi"} | (body or {})).encode()
    head = [f"{method} {path} HTTP/{version}", "Host: proxy", *lines]
    if body:
        head.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*head, "", ""]).encode() + body


def get(path, *lines):
    return request(b"", path, *lines, method="GET")


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


async def until(condition, seconds=PATIENCE, pause=0.01):
    """Wait for a function, plain or async, to give something true."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if await result if asyncio.iscoroutine(result) else result:
                return
            await asyncio.sleep(pause)


@dataclass
class Reply:
    status: int
    headers: dict
    interim: list = field(default_factory=list)
    body: bytes = b""

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def endpoint(self):
        return self.headers["x-apportion-endpoint"]

    @property
    def error(self):
        """The status and code of an error, which must have OpenAI's shape."""
        error = self.json["error"]
        assert error.keys() == {"message", "type", "param", "code"}
        assert self.headers["content-type"] == "application/json"
        return self.status, error["code"]


def fields_of(event):
    return {name.decode(): value.decode() for name, value in event.headers}


class Wire:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self._parser = None
        self._unread = b""

    @classmethod
    async def open(cls, port):
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    def send(self, data):
        self.writer.write(data)

    async def ask(self, data):
        self.send(data)
        return await self.reply(data.partition(b" ")[0] if data.startswith(b"HEAD") else "POST")

    async def reply(self, method="POST"):
        reply = await self.head(method)
        reply.body = await self.rest()
        return reply

    async def head(self, method="POST"):
        self._parser = parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method=method, target="/", headers=[("host", "proxy")]))
        parser.send(h11.EndOfMessage())
        if self._unread:
            parser.receive_data(self._unread)
        interim = []
        while isinstance(event := await self._event(), h11.InformationalResponse):
            interim.append(event.status_code)
        return Reply(event.status_code, fields_of(event), interim)

    async def piece(self):
        """The next piece of the body, or nothing at its end."""
        event = await self._event()
        if isinstance(event, h11.Data):
            return bytes(event.data)
        self._unread = self._parser.trailing_data[0]
        return b""

    async def rest(self):
        pieces = []
        while piece := await self.piece():
            pieces.append(piece)
        return b"".join(pieces)

    async def ended(self):
        """Whether the proxy closes without another byte."""
        return not self._unread and await self.read() == b""

    async def read(self):
        return await asyncio.wait_for(self.reader.read(1 << 18), PATIENCE)

    def close(self):
        self.writer.close()

    async def _event(self):
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(await self.read())
        return event


async def ask(port, data):
    wire = await Wire.open(port)
    try:
        return await wire.ask(data)
    finally:
        wire.close()
